//! The operator's sign-in to the console. It opens neither of the two APIs.

use std::collections::BTreeSet;

use axum::http::HeaderMap;
use jiff::Timestamp;
use jsonwebtoken::dangerous::insecure_decode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{
    AccessRole, Digest, Grant, IssuedCredentialSpec, Opens, TenantRole, agent::Sensitive,
};
use stockman_store::access;

use super::{
    caller::{Caller, Principal},
    jwt::{bearer, check_recorded},
    tokens::TokenRequest,
};
use crate::{
    failure::{Cause, Result},
    gateway::Gateway,
};

const AUDIENCE: &str = "stockman-console";
/// In the audit log it comes before the login name of whoever asked for the link.
pub(super) const SUBJECT_PREFIX: &str = "operator:";

/// Whom a link to the console signs in.
#[derive(Serialize, Deserialize)]
pub enum Invitation {
    Operator { user: String, expires: Timestamp },
    Tenant(TokenRequest),
}

impl Gateway {
    pub async fn token_for(&self, invitation: Invitation) -> Result<Sensitive> {
        match invitation {
            Invitation::Operator { user, expires } => self.operators_token(user, expires).await,
            Invitation::Tenant(asked) => Ok(self.create_token(asked).await?.token),
        }
    }

    async fn operators_token(&self, user: String, expires: Timestamp) -> Result<Sensitive> {
        let id = access::new_id();
        let token = self.sign(&json!({
            "iss": self.own_issuer(), "aud": AUDIENCE, "sub": user, "jti": id, "exp": expires.as_second(),
        }))?;
        let spec = IssuedCredentialSpec {
            user,
            role: AccessRole::Admin,
            opens: Opens::Console,
            cluster: None,
            expires: access::expiry(expires),
            verifier: Digest::of(&token.0).to_string(),
            fetched_with: None,
        };
        self.view.wrote(access::record(&self.view.store, &id, spec).await?.into());
        Ok(token)
    }

    /// `None` unless the token claims to be an operator's.
    pub(crate) fn identify_operator(&self, headers: &HeaderMap) -> Option<Result<Caller>> {
        let token = bearer(headers)?;
        let claimed = insecure_decode::<Value>(token).ok()?.claims;
        (claimed["aud"] == AUDIENCE && claimed["iss"] == self.own_issuer()).then(|| {
            let fleet = self.view.unscoped();
            let record = claimed["jti"].as_str().and_then(|id| fleet.issued.get(id));
            let record = record
                .filter(|record| record.spec.opens == Opens::Console)
                .filter(|record| record.metadata.deletion_timestamp.is_none())
                .ok_or(
                    Cause::Unauthenticated.with("the sign-in has expired, or has been revoked"),
                )?;
            check_recorded(token, &record.spec.verifier, record.spec.expires.0)?;
            Ok(Caller {
                principal: Principal::Operator,
                subject: format!("{SUBJECT_PREFIX}{}", record.spec.user),
                token: Some(record.id().to_owned()),
                expires: Some(record.spec.expires.0),
                memberships: BTreeSet::new(),
                grants: vec![Grant { role: TenantRole::Admin, workspaces: Vec::new() }],
            })
        })
    }
}
