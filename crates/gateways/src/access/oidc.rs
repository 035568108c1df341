//! Tokens from a tenant's own OpenID Connect provider.

use jsonwebtoken::{Header, TokenData, Validation};
use kube::ResourceExt;
use serde_json::Value;
use stockman_api::{Member, Tenant, TenantIssuer, validation};

use super::{
    caller::{Caller, Principal},
    jwt::{refusal, strict},
};
use crate::{
    failure::{Cause, Result},
    gateway::Gateway,
};

impl Gateway {
    pub(super) async fn check_foreign(
        &self,
        token: &str,
        unchecked: &TokenData<Value>,
        wanted: Option<&str>,
    ) -> Result<Caller> {
        let claims = &unchecked.claims;
        let trusts = |tenant: &&Tenant| {
            tenant.spec.oidc.as_ref().is_some_and(|own| claims["iss"] == own.issuer)
        };
        let fit = |tenant: &&Tenant| {
            let is_addressed =
                tenant.spec.oidc.iter().any(|own| holds(&claims["aud"], &own.client_id));
            (
                is_addressed,
                tenant.spec.oidc.iter().any(|own| !members(own, claims).is_empty()),
                wanted == Some(&tenant.name_any()),
            )
        };
        let tenant = self.view.unscoped().tenants.values().filter(trusts).max_by_key(fit).cloned();
        let usable = tenant.filter(|tenant| validation::tenant(tenant).is_ok());
        let Some((provider, tenant)) = usable.and_then(|t| Some((t.spec.oidc.clone()?, t))) else {
            return Err(Cause::Unauthenticated.with("no tenant trusts the token's issuer"));
        };
        self.check_with(&provider, Principal::Tenant(Box::new(tenant)), token, &unchecked.header)
            .await
    }

    pub(super) async fn check_with(
        &self,
        provider: &TenantIssuer,
        principal: Principal,
        token: &str,
        header: &Header,
    ) -> Result<Caller> {
        let rules = strict(Validation::new(header.alg), &provider.issuer, &provider.client_id);
        let mut checked =
            Err(Cause::Unauthenticated.with("its issuer does not list the token's key"));
        for key in self.issuers.keys(provider, header.kid.as_ref()).await? {
            checked =
                checked.or(jsonwebtoken::decode::<Value>(token, &key, &rules).map_err(refusal));
        }
        let claims = checked?.claims;
        let members = members(provider, &claims);
        if members.is_empty() {
            return Err(Cause::Forbidden.with("the token's subject and groups have no role here"));
        }
        let subject = format!("oidc:{}", claims["sub"].as_str().unwrap_or_default());
        Ok(Caller {
            subject,
            token: None,
            expires: None,
            memberships: members.iter().map(|member| provider.membership(member)).collect(),
            grants: members.iter().map(|member| member.grant.clone()).collect(),
            principal,
        })
    }
}

/// A claim may be one text or a list of them.
fn holds(claim: &Value, text: &str) -> bool {
    claim == text || claim.as_array().is_some_and(|items| items.iter().any(|item| item == text))
}

fn members<'a>(provider: &'a TenantIssuer, claims: &Value) -> Vec<&'a Member> {
    let groups = &claims[provider.groups_claim.as_deref().unwrap_or("groups")];
    let applies = |member: &&Member| {
        member.subject.as_ref().is_some_and(|subject| claims["sub"] == **subject)
            || member.group.as_ref().is_some_and(|group| holds(groups, group))
    };
    provider.members.iter().filter(applies).collect()
}
