//! The operator's sign-in to the console. It opens neither of the two APIs.

use axum::http::HeaderMap;
use jiff::Timestamp;
use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation, dangerous::insecure_decode,
};
use serde_json::{Value, json};
use stockman_api::{Digest, Grant, Tenant, TenantRole, TenantSpec, agent::Sensitive};

use super::{Caller, bearer, refusal, strict};
use crate::{Gateway, failure::Result};

const AUDIENCE: &str = "stockman-console";
const SUBJECT: &str = "operator";

impl Gateway {
    /// Apart from the key of tenants' tokens, so that neither kind can pass for the other.
    fn operators_key(&self) -> String {
        Digest::of(format!("console/{}", self.view.credentials.token_key.0)).to_string()
    }

    pub(crate) fn operators_token(&self, expires: Timestamp) -> Result<Sensitive> {
        let claims = json!({ "iss": self.own_issuer(), "aud": AUDIENCE, "sub": SUBJECT, "exp": expires.as_second() });
        let key = EncodingKey::from_secret(self.operators_key().as_bytes()).map_err(refusal)?;
        jsonwebtoken::encode(&Header::default(), &claims, &key).map(Sensitive).map_err(refusal)
    }

    /// `None` unless the token claims to be an operator's.
    pub(crate) fn identify_operator(&self, headers: &HeaderMap) -> Option<Result<Caller>> {
        let token = bearer(headers)?;
        let claimed = insecure_decode::<Value>(token).ok()?.claims;
        (claimed["aud"] == AUDIENCE && claimed["iss"] == self.own_issuer()).then(|| {
            let mut rules = strict(Validation::new(Algorithm::HS256), &self.own_issuer(), AUDIENCE);
            rules.leeway = 0;
            let key = DecodingKey::from_secret(self.operators_key().as_bytes()).map_err(refusal)?;
            jsonwebtoken::decode::<Value>(token, &key, &rules).map_err(refusal)?;
            Ok(Caller {
                tenant: Tenant::new("", TenantSpec::default()),
                subject: SUBJECT.to_owned(),
                token: None,
                grants: vec![Grant { role: TenantRole::Admin, workspaces: Vec::new() }],
            })
        })
    }
}
