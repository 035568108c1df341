//! A server that Nova does not list may still exist. These checks come before anything relies on
//! its absence.

use stockman_api::Fault;

use super::{
    api::Api,
    owned_resources::OwnedResources,
    replies::{PlainServers, Server, ServerStatus, Service},
};
use crate::Result;

/// `owned` is what is left of one Machine, with no server among it.
pub async fn confirm(api: &Api, owned: &OwnedResources) -> Result<()> {
    // Nova leaves a cell that is down out of any listing that has a filter or a page size. Only
    // the plain one shows its servers, and with nothing that says whose they are.
    let Some(PlainServers { servers }) = api.get(Service::Nova, "servers").await? else {
        return Err(Fault::transient("Nova lists no servers"));
    };
    if servers.iter().any(|server| server.status == ServerStatus::Unknown) {
        return Err(Fault::transient(
            "one of Nova's cells is down, and the server may be in it; wait until it is back",
        ));
    }
    // This finds one that lost its metadata, or whose cell came back between the two listings.
    for (_, port) in &owned.ports {
        if let Some(server) = &port.device_id
            && api.show::<Server>(server).await?.is_some()
        {
            return Err(Fault::transient(format!(
                "server {server} uses its port {}; restore that server's owner tags if it is this Machine's, or else detach the port",
                port.id
            )));
        }
    }
    Ok(())
}
