//! Sign-in links. A link stays in a terminal and a browser's history, so it works once, and soon.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use stockman_api::{Digest, agent::Sensitive};
use stockman_gateways::{Cause, Result};
use tokio::time::Instant;

const LIFETIME: Duration = Duration::from_mins(10);

struct Open {
    token: Sensitive,
    made: Instant,
    /// A secret of the page that first used it.
    used_by: Option<Digest>,
}

/// By the digest of their link's code.
#[derive(Default)]
pub struct Invitations(Mutex<BTreeMap<Digest, Open>>);

impl Invitations {
    /// Returns the link, from the manager's URL on. Browsers send a fragment to no server.
    pub fn add(&self, token: Sensitive) -> Sensitive {
        let code = uuid::Uuid::new_v4().simple();
        let mut all = self.0.lock();
        all.retain(|_, open| open.made.elapsed() < LIFETIME);
        all.insert(
            Digest::of(code.to_string()),
            Open { token, made: Instant::now(), used_by: None },
        );
        Sensitive(format!("/console/#/sign-in/{code}"))
    }

    /// The same page may ask again, since the first reply may have been lost.
    pub fn redeem(&self, code: &str, page: &str) -> Result<Sensitive> {
        let (mut all, page) = (self.0.lock(), Digest::of(page));
        let open = all.get_mut(&Digest::of(code)).filter(|open| open.made.elapsed() < LIFETIME);
        let token = open.and_then(|open| {
            (*open.used_by.get_or_insert(page) == page).then(|| open.token.clone())
        });
        token.ok_or(Cause::Unauthenticated.with("the link has been used, or has expired"))
    }
}
