//! The operator's sign-in to the console. It opens neither of the two APIs.

use axum::http::HeaderMap;
use jiff::Timestamp;
use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation, dangerous::insecure_decode,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{Digest, Grant, TenantRole, agent::Sensitive};

use super::{
    caller::{Caller, Principal},
    jwt::{bearer, refusal, strict},
    tokens::TokenRequest,
};
use crate::{failure::Result, gateway::Gateway};

const AUDIENCE: &str = "stockman-console";
const SUBJECT: &str = "operator";

/// Whom a link to the console signs in.
#[derive(Serialize, Deserialize)]
pub enum Invitation {
    Operator {
        expires: Timestamp,
        /// Who asked for the link, for the audit log.
        #[serde(default)]
        person: Option<String>,
    },
    Tenant(TokenRequest),
}

impl Gateway {
    pub async fn token_for(&self, invitation: Invitation) -> Result<Sensitive> {
        match invitation {
            Invitation::Operator { expires, person } => self.operators_token(expires, person),
            Invitation::Tenant(asked) => Ok(self.create_token(asked).await?.token),
        }
    }

    /// Apart from the key of tenants' tokens, so that neither kind can pass for the other.
    fn operators_key(&self) -> String {
        Digest::of(format!("console/{}", self.view.credentials.token_key.0)).to_string()
    }

    fn operators_token(&self, expires: Timestamp, person: Option<String>) -> Result<Sensitive> {
        let subject = person.map_or(SUBJECT.to_owned(), |person| format!("{SUBJECT}:{person}"));
        let claims = json!({ "iss": self.own_issuer(), "aud": AUDIENCE, "sub": subject, "exp": expires.as_second() });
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
            let claims =
                jsonwebtoken::decode::<Value>(token, &key, &rules).map_err(refusal)?.claims;
            Ok(Caller {
                principal: Principal::Operator,
                subject: claims["sub"].as_str().unwrap_or(SUBJECT).to_owned(),
                token: None,
                grants: vec![Grant { role: TenantRole::Admin, workspaces: Vec::new() }],
            })
        })
    }
}
