//! Starts, stops and restarts an instance. SECA answers 409 unless the instance is `active`, and its
//! power is what the action starts from.

use std::sync::atomic::{AtomicBool, Ordering};

use stockman_api::{Fault, OwnerTags};
use tokio::time::Instant;

use super::{
    api::Written,
    lifecycle::CLOUD_RETRIES_FOR,
    messages::{Condition, PowerState, Resource, State},
    owned_resources::no_longer_owned,
    paths::Kind,
    refusals,
    session::Seca,
};
use crate::{Result, cloud::wait, faults::is_lasting};

/// The reference implementation keeps the state `active` when an action fails, and adds this.
fn power_failure(server: &Resource) -> Option<&Condition> {
    server.status.conditions.first().filter(|newest| newest.reason == "PowerOperationFailed")
}

impl Seca {
    async fn own_server(&self, owner: &OwnerTags, name: &str) -> Result<Resource> {
        let server = self.api.existing(Kind::Instance, name).await?;
        match self.belongs_to(&server, owner) {
            true => Ok(server),
            false => Err(no_longer_owned(Kind::Instance, name)),
        }
    }

    /// Returns once the power is as wanted.
    pub(super) async fn switch(
        &self,
        owner: &OwnerTags,
        name: &str,
        wanted: PowerState,
    ) -> Result<()> {
        let action = if wanted == PowerState::On { "start" } else { "stop" };
        let was_accepted = AtomicBool::new(false);
        let began = Instant::now();
        wait(|| async {
            let server = self.own_server(owner, name).await?;
            if server.is_busy() {
                return Ok(None);
            }
            if server.status.power_state == wanted {
                return Ok(Some(()));
            }
            if !was_accepted.load(Ordering::Relaxed) {
                match self.api.act(name, action).await? {
                    Written::Conflict(fault) if is_lasting(&fault) => {
                        return Err(fault);
                    }
                    // The cloud may be at work on an earlier request for the same.
                    Written::Conflict(_) | Written::Outdated => {}
                    Written::Accepted => {
                        was_accepted.store(true, Ordering::Relaxed);
                        return Ok(None);
                    }
                }
            }
            if began.elapsed() < CLOUD_RETRIES_FOR {
                return Ok(None);
            }
            if server.status.state == State::Error {
                return Err(refusals::of_state(Kind::Instance, &server));
            }
            match power_failure(&server) {
                None => Ok(None),
                failed => Err(refusals::of_condition(Kind::Instance, &server, failed)),
            }
        })
        .await
    }

    /// Returns once the instance is on again.
    pub(super) async fn restart(&self, owner: &OwnerTags, name: &str) -> Result<()> {
        self.api.settled(Kind::Instance, name).await?;
        let before = self.own_server(owner, name).await?.status;
        if before.power_state == PowerState::Off {
            return self.switch(owner, name, PowerState::On).await;
        }
        if let Written::Conflict(fault) = self.api.act(name, "restart").await? {
            return Err(Fault::transient(fault.message));
        }
        wait(|| async {
            let server = self.own_server(owner, name).await?;
            let now = &server.status;
            if now.state == State::Error && before.state != State::Error {
                return Err(refusals::of_state(Kind::Instance, &server));
            }
            // It is still on for a while after the request. Only this time shows that it was off.
            let has_cycled = now.power_state_since.is_none()
                || now.power_state_since != before.power_state_since;
            Ok((has_cycled && now.power_state == PowerState::On && !server.is_busy()).then_some(()))
        })
        .await
    }
}
