//! Sign-ins to the console. Each has a token of its own, which opens neither of the two APIs, so
//! signing out ends nothing else.

use std::collections::BTreeSet;

use axum::http::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::dangerous::insecure_decode;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{
    AccessRole, Digest, FetchedWith, Grant, IssuedCredential, IssuedCredentialSpec, Opens, Tenant,
    TenantRole, agent::Sensitive,
};
use stockman_store::access;

use super::{
    caller::{Caller, Guests, Principal},
    jwt::{bearer, check_recorded},
    tokens::TokenRequest,
};
use crate::{
    audit::{self, Change},
    failure::{Cause, Failure, Result},
    gateway::Gateway,
};

const OPERATORS_AUDIENCE: &str = "stockman-console";
/// It differs, so that no release can take a tenant's sign-in for an operator's.
const TENANTS_AUDIENCE: &str = "stockman-tenants-console";
/// In the audit log it comes before the login name of whoever asked for the link.
pub(super) const SUBJECT_PREFIX: &str = "operator:";

const LIFETIME: SignedDuration = SignedDuration::from_hours(8);
/// Past this, a person's oldest sign-in ends.
const MOST_OF_ONE_PERSON: usize = 20;

/// Whom a link to the console signs in.
#[derive(Serialize, Deserialize)]
pub enum Invitation {
    Operator { user: String, expires: Timestamp },
    Tenant(TokenRequest),
}

fn has_ended() -> Failure {
    Cause::Unauthenticated.with("the sign-in has expired, or has been revoked")
}

impl Gateway {
    pub async fn token_for(&self, invitation: Invitation) -> Result<Sensitive> {
        match invitation {
            Invitation::Operator { user, expires } => {
                self.record_sign_in(user, AccessRole::Admin, expires, None).await
            }
            Invitation::Tenant(asked) => Ok(self.create_token(asked).await?.token),
        }
    }

    /// For someone who has shown a tenant's token, or an OpenID provider's. It ends with that token,
    /// or with the Tenant's `members` that gave the right.
    pub async fn sign_in(&self, caller: &Caller) -> Result<Sensitive> {
        let fleet = self.view.unscoped();
        if caller.token.as_ref().is_some_and(|id| fleet.issued.contains_key(id)) {
            return Err(Cause::Forbidden.with("that is a sign-in already, and gives no other"));
        }
        let origin = caller.tenant().map(|tenant| FetchedWith {
            tenant: Some(tenant.name_any()),
            token: caller.token.clone(),
            memberships: caller.memberships.clone(),
        });
        let is_theirs = |record: &&IssuedCredential| {
            let spec = &record.spec;
            spec.opens == Opens::Console
                && spec.user == caller.subject
                && spec.fetched_with == origin
        };
        let mut earlier: Vec<_> = fleet.issued.values().filter(is_theirs).collect();
        earlier.sort_by_key(|record| std::cmp::Reverse(record.spec.expires.0));
        for record in earlier.iter().skip(MOST_OF_ONE_PERSON - 1) {
            access::revoke(&self.view.store, record.id()).await?;
        }
        let role = match caller.grants.iter().map(|grant| grant.role).max() {
            None | Some(TenantRole::Viewer) => AccessRole::View,
            Some(TenantRole::Admin) => AccessRole::Admin,
            Some(_) => AccessRole::Edit,
        };
        let end = Timestamp::now() + LIFETIME;
        let expires = caller.expires.map_or(end, |own| own.min(end));
        self.record_sign_in(caller.subject.clone(), role, expires, origin).await
    }

    async fn record_sign_in(
        &self,
        user: String,
        role: AccessRole,
        expires: Timestamp,
        fetched_with: Option<FetchedWith>,
    ) -> Result<Sensitive> {
        let id = access::new_id();
        let audience = if fetched_with.is_some() { TENANTS_AUDIENCE } else { OPERATORS_AUDIENCE };
        let token = self.sign(&json!({
            "iss": self.own_issuer(), "aud": audience, "sub": user, "jti": id, "exp": expires.as_second(),
        }))?;
        let spec = IssuedCredentialSpec {
            user,
            role,
            opens: Opens::Console,
            cluster: None,
            expires: access::expiry(expires),
            verifier: Digest::of(&token.0).to_string(),
            fetched_with,
        };
        self.view.wrote(access::record(&self.view.store, &id, spec).await?.into());
        audit::note(Change::of("create", "Credential", &id));
        Ok(token)
    }

    /// `None` unless the token claims to be a sign-in that those guests may have.
    pub(crate) fn identify_sign_in(
        &self,
        headers: &HeaderMap,
        guests: Guests,
    ) -> Option<Result<Caller>> {
        let token = bearer(headers)?;
        let claimed = insecure_decode::<Value>(token).ok()?.claims;
        let is_admitted = claimed["aud"] == TENANTS_AUDIENCE
            || claimed["aud"] == OPERATORS_AUDIENCE && guests == Guests::TenantsAndOperators;
        (is_admitted && claimed["iss"] == self.own_issuer()).then(|| {
            let fleet = self.view.unscoped();
            let record = claimed["jti"].as_str().and_then(|id| fleet.issued.get(id));
            let record = record
                .filter(|record| record.spec.opens == Opens::Console)
                .filter(|record| record.metadata.deletion_timestamp.is_none())
                .ok_or_else(has_ended)?;
            check_recorded(token, &record.spec.verifier, record.spec.expires.0)?;
            let (principal, subject, grants) = match &record.spec.fetched_with {
                None => {
                    let all = Grant { role: TenantRole::Admin, workspaces: Vec::new() };
                    (
                        Principal::Operator,
                        format!("{SUBJECT_PREFIX}{}", record.spec.user),
                        vec![all],
                    )
                }
                Some(origin) => {
                    let tenant = origin.tenant.as_ref().and_then(|name| fleet.tenants.get(name));
                    let tenant = tenant.ok_or_else(has_ended)?;
                    let grants = grants_from(tenant, origin).ok_or_else(has_ended)?;
                    (Principal::Tenant(Box::new(tenant.clone())), record.spec.user.clone(), grants)
                }
            };
            Ok(Caller {
                principal,
                subject,
                token: Some(record.id().to_owned()),
                expires: Some(record.spec.expires.0),
                memberships: BTreeSet::new(),
                grants,
            })
        })
    }
}

/// Returns `None` if any of what gave the sign-in its rights has been withdrawn.
fn grants_from(tenant: &Tenant, origin: &FetchedWith) -> Option<Vec<Grant>> {
    if let Some(id) = &origin.token {
        return Some(vec![tenant.tokens().iter().find(|token| token.id == *id)?.grant.clone()]);
    }
    let issuer = tenant.spec.oidc.as_ref()?;
    let grant = |membership: &Digest| {
        let member = issuer.members.iter().find(|member| issuer.membership(member) == *membership);
        member.map(|member| member.grant.clone())
    };
    origin.memberships.iter().map(grant).collect()
}
