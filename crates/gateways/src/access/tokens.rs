//! The manager's own tokens. Each works only while its Tenant lists it.

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, ResourceExt, api::PostParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use stockman_api::{
    Digest, Grant, IssuedToken, Tenant, TenantSpec, TenantStatus, agent::Sensitive, validation,
};

use super::{
    caller::{Caller, Principal},
    jwt::{refusal, strict},
};
use crate::{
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

impl Gateway {
    pub(super) fn own_issuer(&self) -> String {
        format!("stockman:{}", self.view.unscoped().store.id)
    }

    /// Apart from the key of enrolment tokens, so that neither kind can pass for the other.
    fn key(&self) -> String {
        Digest::of(format!("tenants/{}", self.view.credentials.token_key.0)).to_string()
    }

    pub(super) fn check_own(&self, token: &str) -> Result<Caller> {
        let mut rules = strict(Validation::new(Algorithm::HS256), &self.own_issuer(), AUDIENCE);
        rules.leeway = 0;
        let key = DecodingKey::from_secret(self.key().as_bytes()).map_err(refusal)?;
        let claims = jsonwebtoken::decode::<Claims>(token, &key, &rules).map_err(refusal)?.claims;
        let revoked = || Cause::Unauthenticated.with("the token has been revoked");
        let tenant = self.view.unscoped().tenants.get(&claims.tenant).cloned();
        let tenant = tenant.ok_or_else(revoked)?;
        let issued = tenant.tokens().iter().find(|issued| issued.id == claims.jti).cloned();
        let IssuedToken { id, subject, grant, .. } = issued.ok_or_else(revoked)?;
        Ok(Caller {
            principal: Principal::Tenant(Box::new(tenant)),
            subject,
            token: Some(id),
            grants: vec![grant],
        })
    }

    /// Creates the Tenant too, if there is none.
    pub async fn create_token(&self, asked: TokenRequest) -> Result<NewToken> {
        validation::dns_label("--tenant", &asked.tenant, 63)?;
        let id = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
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
        let key = EncodingKey::from_secret(self.key().as_bytes()).map_err(refusal)?;
        let token = jsonwebtoken::encode(&Header::default(), &claims, &key).map_err(refusal)?;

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
        };
        self.edit_tokens(&asked.tenant, |tokens| tokens.push(issued)).await?;
        Ok(NewToken { id, token: Sensitive(token) })
    }

    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let holds = |tenant: &&Tenant| tenant.tokens().iter().any(|issued| issued.id == id);
        let holder = self.view.unscoped().tenants.values().find(holds).map(Tenant::name_any);
        // What was typed is not repeated, since it may be a token itself.
        let holder = holder.ok_or(
            Cause::NotFound.with("no token has that id; `stockman token list` shows them"),
        )?;
        let _turn = self.turn(&holder).await?;
        self.edit_tokens(&holder, |tokens| tokens.retain(|issued| issued.id != id)).await
    }

    /// The change holds from the next request on.
    async fn edit_tokens(
        &self,
        name: &str,
        edit: impl FnOnce(&mut Vec<IssuedToken>),
    ) -> Result<()> {
        let tenants = Api::<Tenant>::all(self.view.store.clone());
        let tenant = tenants.get(name).await?;
        let mut tokens = tenant.tokens().to_vec();
        tokens.retain(|issued| issued.expires.0 > Timestamp::now());
        edit(&mut tokens);
        if tokens.len() > MOST_TOKENS {
            return Err(Cause::OverQuota
                .with(format!("a tenant has at most {MOST_TOKENS} tokens; revoke one")));
        }
        let tenant = Tenant { status: Some(TenantStatus { tokens }), ..tenant };
        let stored = tenants.replace_status(name, &PostParams::default(), &tenant).await?;
        self.view.wrote(stored.into());
        Ok(())
    }
}
