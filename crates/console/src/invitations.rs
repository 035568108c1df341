//! Sign-in links. A link stays in a terminal and a browser's history, so it works once, and soon.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use stockman_api::{Digest, agent::Sensitive};
use stockman_gateways::{Cause, Result};
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_mins(10);

/// Tokens, by the digest of their link's code.
#[derive(Default)]
pub struct Invitations(Mutex<BTreeMap<Digest, (Sensitive, Instant)>>);

impl Invitations {
    /// Returns the link, from the manager's URL on. Browsers send a fragment to no server.
    pub fn add(&self, token: Sensitive) -> Sensitive {
        let code = uuid::Uuid::new_v4().simple();
        let mut open = self.0.lock();
        open.retain(|_, (_, made)| made.elapsed() < LIFETIME);
        open.insert(Digest::of(code.to_string()), (token, Instant::now()));
        Sensitive(format!("/console/#/sign-in/{code}"))
    }

    pub fn redeem(&self, code: &str) -> Result<Sensitive> {
        match self.0.lock().remove(&Digest::of(code)) {
            Some((token, made)) if made.elapsed() < LIFETIME => Ok(token),
            _ => Err(Cause::Unauthenticated.with("the link has been used, or has expired")),
        }
    }
}
