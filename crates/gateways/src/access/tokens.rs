//! The manager's own tokens. Each works only while its Tenant lists it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation, dangerous::insecure_decode,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, api::PostParams};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{Digest, Grant, IssuedToken, Tenant, TenantSpec, agent::Sensitive, validation};

use super::{
    caller::{Caller, Principal},
    jwt::{check_recorded, refusal, strict},
};
use crate::{
    audit::{self, Change},
    failure::{Cause, Result},
    gateway::Gateway,
};

const AUDIENCE: &str = "stockman";
const MOST_TOKENS: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct TokenRequest {
    pub tenant: String,
    /// Default: one made from the token's id.
    pub subject: Option<String>,
    pub grant: Grant,
    pub expires: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct NewToken {
    pub id: String,
    pub token: Sensitive,
}

#[derive(Deserialize)]
struct Claims {
    tenant: String,
    jti: String,
}

fn derived_key(secret: &Sensitive) -> String {
    Digest::of(format!("tenants/{}", secret.0)).to_string()
}

impl Gateway {
    pub(super) fn own_issuer(&self) -> String {
        format!("stockman:{}", self.view.unscoped().store.id)
    }

    /// The key is apart from that of enrolment tokens, so that neither kind can pass for the other.
    pub(crate) fn sign(&self, claims: &Value) -> Result<Sensitive> {
        let key = derived_key(&self.view.credentials.token_key);
        let key = EncodingKey::from_secret(key.as_bytes()).map_err(refusal)?;
        jsonwebtoken::encode(&Header::default(), claims, &key).map(Sensitive).map_err(refusal)
    }

    fn check_signature(&self, token: &str) -> Result<()> {
        let mut rules = strict(Validation::new(Algorithm::HS256), &self.own_issuer(), AUDIENCE);
        rules.leeway = 0;
        let check = |secret: &Sensitive| {
            let key = DecodingKey::from_secret(derived_key(secret).as_bytes())?;
            jsonwebtoken::decode::<Value>(token, &key, &rules).map(drop)
        };
        let credentials = &self.view.credentials;
        let by_previous = |error| credentials.previous_token_key.as_ref().map_or(Err(error), check);
        check(&credentials.token_key).or_else(by_previous).map_err(refusal)
    }

    pub(super) fn check_own(&self, token: &str) -> Result<Caller> {
        let claims = insecure_decode::<Claims>(token).map_err(refusal)?.claims;
        let tenant = self.view.unscoped().tenants.get(&claims.tenant).cloned();
        let listed = tenant.iter().flat_map(Tenant::tokens).find(|issued| issued.id == claims.jti);
        let (Some(issued), Some(tenant)) = (listed.cloned(), tenant) else {
            // Only the holder of a real token learns that it has been revoked.
            self.check_signature(token)?;
            return Err(Cause::Unauthenticated.with("the token has been revoked"));
        };
        match issued.checksum {
            Some(checksum) => check_recorded(token, &checksum.to_string(), issued.expires.0)?,
            // Tokens that were stored without a checksum rest on the key.
            None => self.check_signature(token)?,
        }
        Ok(Caller {
            principal: Principal::Tenant(Box::new(tenant)),
            subject: issued.subject,
            token: Some(issued.id),
            expires: Some(issued.expires.0),
            memberships: BTreeSet::new(),
            grants: vec![issued.grant],
        })
    }

    /// Creates the Tenant too, if there is none.
    pub async fn create_token(&self, asked: TokenRequest) -> Result<NewToken> {
        validation::dns_label("--tenant", &asked.tenant, 63)?;
        let id = stockman_store::access::new_id();
        let subject = asked.subject.unwrap_or_else(|| format!("token-{id}"));
        if !(1..=128).contains(&subject.len()) || subject.contains(char::is_control) {
            return Err(Cause::Invalid.at("--subject", "write 1 to 128 plain characters"));
        }
        for workspace in &asked.grant.workspaces {
            validation::subdomain("--workspace", workspace)?;
        }
        let claims = json!({
            "iss": self.own_issuer(), "aud": AUDIENCE, "sub": subject, "jti": id, "tenant": asked.tenant,
            "iat": Timestamp::now().as_second(), "exp": asked.expires.as_second(),
        });
        let token = self.sign(&claims)?;

        let _turn = self.turn(&asked.tenant).await?;
        let tenants = Api::<Tenant>::all(self.view.store.clone());
        if tenants.get_opt(&asked.tenant).await?.is_none() {
            let tenant = Tenant::new(&asked.tenant, TenantSpec::default());
            stockman_store::create(&self.view.store, &tenant.into()).await?;
        }
        let issued = IssuedToken {
            id: id.clone(),
            subject,
            grant: asked.grant,
            expires: Time(asked.expires),
            checksum: Some(Digest::of(&token.0)),
        };
        self.edit_tokens(&asked.tenant, |tokens| tokens.push(issued.clone())).await?;
        audit::note(Change::of("create", "Credential", &id));
        Ok(NewToken { id, token })
    }

    pub(super) async fn revoke_tokens(&self, tenant: &str, ids: &BTreeSet<String>) -> Result<()> {
        let _turn = self.turn(tenant).await?;
        self.edit_tokens(tenant, |tokens| tokens.retain(|issued| !ids.contains(&issued.id))).await
    }

    /// The change holds from the next request on.
    async fn edit_tokens(&self, name: &str, edit: impl Fn(&mut Vec<IssuedToken>)) -> Result<()> {
        let tenants = Api::<Tenant>::all(self.view.store.clone());
        loop {
            let mut tenant = tenants.get(name).await?;
            let tokens = &mut tenant.status.get_or_insert_default().tokens;
            tokens.retain(|issued| issued.expires.0 > Timestamp::now());
            edit(tokens);
            if tokens.len() > MOST_TOKENS {
                return Err(Cause::OverQuota
                    .with(format!("a tenant has at most {MOST_TOKENS} tokens; revoke one")));
            }
            match tenants.replace_status(name, &PostParams::default(), &tenant).await {
                // The planner writes the tenant's cost into the same status.
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                stored => {
                    self.view.wrote(stored?.into());
                    return Ok(());
                }
            }
        }
    }
}
