//! Keeps the deletion of a server from destroying what Stockman did not make.

use serde_json::Value;
use stockman_api::{Fault, Instance};

use super::{
    OpenStack,
    api::{Service::Nova, items, text},
};
use crate::{
    Result,
    cloud::{tags, wait},
};

/// In a server's metadata: its own id, which a copy of the server does not share.
pub const SERVER_ID: &str = "stockman-server";

/// A backup tool restores a server's metadata along with its disk.
pub fn is_copy(server: &Value) -> bool {
    let metadata = &server["metadata"];
    let noted = metadata[SERVER_ID].as_str().or(metadata[tags::ADOPTED].as_str());
    noted.is_some_and(|id| id.rsplit('/').next() != server["id"].as_str())
}

/// A server of an earlier release has no noted id. Its address is then the only sign.
pub fn ensure_original(instance: &Instance, server: &Value) -> Result<()> {
    let metadata = &server["metadata"];
    let networks = server["addresses"].as_object().into_iter().flat_map(|all| all.values());
    let addresses: Vec<&str> = networks.flat_map(items).map(|one| text(one, "addr")).collect();
    if metadata[SERVER_ID].is_string()
        || metadata[tags::ADOPTED].is_string()
        || addresses.is_empty()
        || addresses.contains(&instance.address.to_string().as_str())
    {
        return Ok(());
    }
    Err(Fault::transient(format!(
        "server {} lacks the address that its tags name, so it may be a copy; delete it yourself, or remove {} from its metadata",
        text(server, "id"),
        tags::OWNER
    )))
}

impl OpenStack {
    /// Nova would delete a volume that somebody attached with `delete_on_termination`. An adopted
    /// server's volumes carry no tags, and were adopted with it.
    pub(super) async fn detach_foreign_volumes(
        &self,
        instance: &Instance,
        server: &Value,
    ) -> Result<()> {
        let mut attached = items(&server["os-extended-volumes:volumes_attached"]);
        let goes_with_server = |volume: &Value| volume["delete_on_termination"] == true;
        if server["metadata"][tags::ADOPTED].is_string() || !attached.any(goes_with_server) {
            return Ok(());
        }
        let own = self.owned_resources_of(&instance.owner).await?.volumes;
        let path = format!("servers/{}/os-volume_attachments", text(server, "id"));
        let attachments = self.get(Nova, &path).await?.unwrap_or_default();
        for attachment in items(&attachments["volumeAttachments"]) {
            let id = text(attachment, "volumeId");
            // The root device, such as /dev/vda, came with the server, and cannot be detached.
            let is_own = own.iter().any(|(_, volume)| volume["id"] == id)
                || text(attachment, "device").ends_with("da");
            if is_own || !goes_with_server(attachment) {
                continue;
            }
            let path = format!("{path}/{id}");
            self.remove(Nova, &path).await?;
            wait(|| async { Ok(self.get(Nova, &path).await?.is_none().then_some(())) }).await?;
        }
        Ok(())
    }
}
