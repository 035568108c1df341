//! Keeps the deletion of a server from destroying what Stockman did not make.

use stockman_api::{Fault, Instance};

use super::replies::{Attachment, Server};
use crate::{Result, cloud::tags};

/// In a server's metadata: its own id, which a copy of the server does not share.
pub const SERVER_ID: &str = "stockman-server";

/// The id that the server had when it was made or adopted.
fn noted_id(server: &Server) -> Option<&str> {
    let noted = server.metadata.get(SERVER_ID).or(server.metadata.get(tags::ADOPTED))?;
    noted.rsplit('/').next()
}

/// A backup tool restores a server's metadata along with its disk.
pub fn is_copy(server: &Server) -> bool {
    noted_id(server).is_some_and(|id| id != server.id)
}

/// A server of an earlier release has no noted id. Its address is then the only sign.
pub fn ensure_original(instance: &Instance, server: &Server) -> Result<()> {
    let addresses: Vec<&String> =
        server.addresses.values().flatten().map(|one| &one.addr).collect();
    if noted_id(server).is_some()
        || addresses.is_empty()
        || addresses.contains(&&instance.address.to_string())
    {
        return Ok(());
    }
    Err(Fault::transient(format!(
        "server {} lacks the address that its tags name, so it may be a copy; delete it yourself, or remove {} from its metadata",
        server.id,
        tags::OWNER
    )))
}

/// Nova would delete a volume that somebody attached with `delete_on_termination`. An adopted
/// server's volumes carry no tags, and were adopted with it.
pub fn may_hold_foreign_volumes(server: &Server) -> bool {
    !server.metadata.contains_key(tags::ADOPTED)
        && server.volumes_attached.iter().any(|volume| volume.delete_on_termination)
}

/// Whether the volume would go with the server although Stockman did not make it.
pub fn must_detach(attachment: &Attachment, owned_volume_ids: &[&String]) -> bool {
    // The root device, such as /dev/vda, came with the server, and cannot be detached.
    let is_root = attachment.device.ends_with("da");
    attachment.delete_on_termination
        && !is_root
        && !owned_volume_ids.contains(&&attachment.volume_id)
}
