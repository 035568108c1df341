//! The requests of someone who is not signed in yet.

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::TenantIssuer;
use stockman_gateways::{Cause, Gateway, Realm, Result, front::Incoming};

use crate::invitations::Invitations;

pub struct Door<'a> {
    pub gateway: &'a Gateway,
    pub invitations: &'a Invitations,
    /// Absent too at an address that admits no operator.
    pub operators_issuer: Option<&'a TenantIssuer>,
}

fn malformed(error: serde_json::Error) -> stockman_gateways::Failure {
    Cause::Malformed.with(error.to_string())
}

impl Door<'_> {
    pub async fn answer(&self, incoming: &mut Incoming<'_>, way: &str) -> Result<Value> {
        let body: Value =
            serde_json::from_slice(&incoming.read_body().await?).map_err(malformed)?;
        match way {
            "ways" => Ok(json!({ "operatorsHaveOidc": self.operators_issuer.is_some() })),
            "link" => {
                let (code, page) = <(String, String)>::deserialize(body).map_err(malformed)?;
                Ok(json!({ "token": self.invitations.redeem(&code, &page)? }))
            }
            "oidc-begin" => Ok(json!(self.gateway.begin_code_flow(&self.realm(&body)?).await?)),
            "oidc-finish" => {
                let (realm, redirect) = (self.realm(&body)?, format!("{}/console/", incoming.base));
                let returned = Deserialize::deserialize(body).map_err(malformed)?;
                let caller = self.gateway.finish_code_flow(realm, returned, &redirect).await?;
                incoming.count(&caller)?;
                Ok(json!({ "token": self.gateway.sign_in(&caller).await? }))
            }
            _ => Err(Cause::NotFound.with("there is no such page")),
        }
    }

    /// A stranger does not learn whether a tenant without a provider exists.
    fn realm(&self, body: &Value) -> Result<Realm> {
        let realm = match body["tenant"].as_str() {
            Some(name) => self.gateway.view.unscoped().tenants.get(name).and_then(Realm::of_tenant),
            None => self.operators_issuer.cloned().map(Realm::of_operators),
        };
        realm.ok_or(Cause::NotFound.with("nobody of that name signs in with OpenID Connect here"))
    }
}
