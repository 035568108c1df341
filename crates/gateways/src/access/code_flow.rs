//! Signing in to the console with OpenID Connect's authorization code flow, as a public client.
//!
//! The browser makes and keeps `state`, the nonce and PKCE's verifier, so nothing is kept here.

use jsonwebtoken::dangerous::insecure_decode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockman_api::{Tenant, TenantIssuer};

use super::{
    caller::{Caller, Principal},
    issuers::{self, FetchError},
    jwt::refusal,
};
use crate::{
    failure::{Cause, Failure, Result},
    gateway::Gateway,
};

/// Anyone may ask, and each time the manager calls a provider.
const SIGN_INS_PER_SECOND: u32 = 5;
/// Providers put a person's groups into the token under one of these.
const WANTED_SCOPES: [&str; 2] = ["profile", "groups"];

/// Whose provider it is.
pub struct Realm {
    provider: TenantIssuer,
    principal: Principal,
}

impl Realm {
    pub fn of_operators(provider: TenantIssuer) -> Self {
        Self { provider, principal: Principal::Operator }
    }

    pub fn of_tenant(tenant: &Tenant) -> Option<Self> {
        stockman_api::validation::tenant(tenant).ok()?;
        let principal = Principal::Tenant(Box::new(tenant.clone()));
        Some(Self { provider: tenant.spec.oidc.clone()?, principal })
    }
}

/// Where to send the browser.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
    endpoint: url::Url,
    client_id: String,
    scope: String,
}

/// What the browser has come back with.
#[derive(Deserialize)]
pub struct Returned {
    code: String,
    verifier: String,
    nonce: String,
}

/// The cause may name the operator's network, and the caller is a stranger.
fn away(provider: &TenantIssuer, error: FetchError) -> Failure {
    tracing::warn!("cannot sign someone in with {}: {error}", provider.issuer);
    match error.is_refusal() {
        true => {
            Cause::Unauthenticated.with("the OpenID provider has refused the code; sign in again")
        }
        false => Cause::Unavailable.with("the OpenID provider does not answer as it should"),
    }
}

impl Gateway {
    fn take_turn_to_sign_in(&self) -> Result<()> {
        let has_turn = self.sign_ins.lock().take(SIGN_INS_PER_SECOND);
        has_turn.then_some(()).ok_or(Cause::Throttled.with("too many are signing in; try again"))
    }

    pub async fn begin_code_flow(&self, Realm { provider, .. }: &Realm) -> Result<Authorization> {
        self.take_turn_to_sign_in()?;
        let found = issuers::discover(provider).await.map_err(|error| away(provider, error))?;
        let endpoint =
            found.endpoint("authorization_endpoint").map_err(|error| away(provider, error))?;
        let scopes = WANTED_SCOPES.into_iter().filter(|scope| found.offers_scope(scope));
        let scope = ["openid"].into_iter().chain(scopes).collect::<Vec<_>>().join(" ");
        Ok(Authorization { endpoint, client_id: provider.client_id.clone(), scope })
    }

    /// `redirect` is the address that the browser came back to.
    pub async fn finish_code_flow(
        &self,
        realm: Realm,
        returned: Returned,
        redirect: &str,
    ) -> Result<Caller> {
        self.take_turn_to_sign_in()?;
        let Realm { provider, principal } = realm;
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", &provider.client_id),
            ("code", &returned.code),
            ("code_verifier", &returned.verifier),
            ("redirect_uri", redirect),
        ];
        let exchanged = async { issuers::discover(&provider).await?.exchange(&form).await };
        let reply = exchanged.await.map_err(|error| away(&provider, error))?;
        let token = reply["id_token"].as_str().unwrap_or_default();
        let unchecked = insecure_decode::<Value>(token).map_err(refusal)?;
        if unchecked.claims["nonce"] != returned.nonce {
            return Err(Cause::Unauthenticated.with("the token is for another sign-in"));
        }
        self.check_with(&provider, principal, token, &unchecked.header).await
    }
}
