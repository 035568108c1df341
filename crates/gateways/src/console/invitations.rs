//! Sign-in links. A link stays in a terminal and a browser's history, so it works once, and soon.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use stockman_api::{Digest, agent::Sensitive};

use super::Console;
use crate::{
    Gateway, TokenRequest,
    failure::{Cause, Result},
};

const LIFETIME: Duration = Duration::from_mins(10);

#[derive(Serialize, Deserialize)]
pub enum Invitation {
    Operator { expires: Timestamp },
    Tenant(TokenRequest),
}

/// Tokens, by the digest of their link's code.
#[derive(Default)]
pub struct Open(Mutex<BTreeMap<Digest, (Sensitive, Instant)>>);

impl Gateway {
    /// Returns the link, from the manager's URL on. Browsers send a fragment to no server.
    pub async fn invite(&self, invitation: Invitation) -> Result<Sensitive> {
        let token = match invitation {
            Invitation::Operator { expires } => self.operators_token(expires)?,
            Invitation::Tenant(asked) => self.create_token(asked).await?.token,
        };
        let (code, mut open) = (uuid::Uuid::new_v4().simple(), self.console.invitations.0.lock());
        open.retain(|_, (_, made)| made.elapsed() < LIFETIME);
        open.insert(Digest::of(code.to_string()), (token, Instant::now()));
        Ok(Sensitive(format!("/console/#/sign-in/{code}")))
    }
}

impl Console {
    pub fn redeem(&self, body: &[u8]) -> Result<Response> {
        let code: String = serde_json::from_slice(body).unwrap_or_default();
        let found = self.invitations.0.lock().remove(&Digest::of(code));
        let (token, _) = found
            .filter(|(_, made)| made.elapsed() < LIFETIME)
            .ok_or(Cause::Unauthenticated.with("the link has been used, or has expired"))?;
        Ok(Json(json!({ "token": token })).into_response())
    }
}
