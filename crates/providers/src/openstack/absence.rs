//! A server that Nova does not list may still exist. These checks come before anything relies on
//! its absence.

use stockman_api::Fault;

use super::{
    OpenStack,
    api::{Service::Nova, items, text},
    owned_resources::OwnedResources,
};
use crate::Result;

impl OpenStack {
    /// `held` is what is left of one Machine, with no server among it.
    pub(super) async fn confirm_absence(&self, held: &OwnedResources) -> Result<()> {
        // Nova leaves a cell that is down out of any listing that has a filter or a page size. Only
        // the plain one shows its servers, and with nothing that says whose they are.
        let plain = self.get(Nova, "servers").await?.unwrap_or_default();
        if !plain["servers"].is_array() {
            return Err(Fault::transient("Nova lists no servers"));
        }
        if items(&plain["servers"]).any(|server| server["status"] == "UNKNOWN") {
            return Err(Fault::transient(
                "one of Nova's cells is down, and the server may be in it; wait until it is back",
            ));
        }
        // This finds one that lost its metadata, or whose cell came back between the two listings.
        for (_, port) in &held.ports {
            let (id, user) = (text(port, "id"), text(port, "device_id"));
            if !user.is_empty() && self.get(Nova, &format!("servers/{user}")).await?.is_some() {
                return Err(Fault::transient(format!(
                    "server {user} uses its port {id}; restore that server's owner tags if it is this Machine's, or else detach the port"
                )));
            }
        }
        Ok(())
    }
}
