//! Who a request is from, and what they may do.

pub mod limits;
pub mod oidc;
mod operator;
pub mod tokens;

use axum::http::{HeaderMap, header};
use jsonwebtoken::{Validation, dangerous::insecure_decode, errors::ErrorKind};
use serde_json::Value;
use stockman_api::{Grant, Tenant, TenantRole};

use crate::{
    Gateway,
    failure::{Cause, Failure, Result},
};

pub struct Caller {
    pub tenant: Tenant,
    pub subject: String,
    /// The id of a token that this manager issued.
    pub token: Option<String>,
    grants: Vec<Grant>,
}

impl Caller {
    /// The tenant's.
    pub fn name(&self) -> &str {
        self.tenant.metadata.name.as_deref().unwrap_or_default()
    }

    /// Of the whole fleet, in the console. No Tenant can have its empty name.
    pub fn is_operator(&self) -> bool {
        self.name().is_empty()
    }

    /// With no workspace, the role has to hold in all of the tenant.
    pub fn may(&self, role: TenantRole, workspace: Option<&str>) -> bool {
        let reaches = |grant: &Grant| {
            grant.workspaces.is_empty()
                || grant.workspaces.iter().any(|own| Some(&**own) == workspace)
        };
        self.grants.iter().any(|grant| grant.role >= role && reaches(grant))
    }

    pub fn require(&self, role: TenantRole, workspace: Option<&str>) -> Result<()> {
        if self.may(role, workspace) {
            return Ok(());
        }
        let place = workspace.map_or("the whole tenant".to_owned(), |w| format!("workspace {w:?}"));
        Err(Cause::Forbidden.with(format!("this needs the role {} in {place}", role.names()[0])))
    }
}

impl Gateway {
    /// `wanted` picks among tenants that share an OpenID provider.
    pub(crate) async fn identify(
        &self,
        headers: &HeaderMap,
        wanted: Option<&str>,
    ) -> Result<Caller> {
        let missing =
            || Cause::Unauthenticated.with("send a token, as `Authorization: Bearer TOKEN`");
        let token = bearer(headers).ok_or_else(missing)?;
        // Until the signature is checked, this only says whose key to check it with.
        let unchecked = insecure_decode::<Value>(token).map_err(refusal)?;
        if unchecked.claims["iss"] == self.own_issuer() {
            self.check_own(token)
        } else {
            self.check_foreign(token, &unchecked, wanted).await
        }
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn strict(mut rules: Validation, issuer: &str, audience: &str) -> Validation {
    rules.set_issuer(&[issuer]);
    rules.set_audience(&[audience]);
    rules.set_required_spec_claims(&["iss", "aud", "sub", "exp"]);
    rules.validate_nbf = true;
    rules
}

fn refusal(error: jsonwebtoken::errors::Error) -> Failure {
    Cause::Unauthenticated.with(match error.kind() {
        ErrorKind::ExpiredSignature => "the token has expired",
        ErrorKind::ImmatureSignature => "the token is not valid yet",
        ErrorKind::InvalidAudience => "the token is for another audience",
        _ => "the token is not valid",
    })
}
