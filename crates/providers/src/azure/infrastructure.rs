//! What a cluster's firewall and its load balancer share: owners, comparison and removal.

use serde_json::{Value, json};
use stockman_api::{Infrastructure, InfrastructureOwner, StringMap};

use super::{
    api::Condition,
    ids::{APPLICATION_GROUP, Id, LOAD_BALANCER, PUBLIC_ADDRESS, SECURITY_GROUP},
    plan::Network,
    replies::Resource,
    session::Azure,
    spec::Spec,
};
use crate::{
    Result,
    cloud::{first_zones_spec, tags, wait},
};

/// The tag that names a firewall's virtual network. An application security group can hold the
/// interfaces of only one.
pub const NETWORK: &str = "stockman-network";

/// The IDs of all that a cluster may have.
pub struct Parts {
    pub load_balancer: Id,
    pub public_address: Id,
    pub security_group: Id,
    /// These three are application security groups.
    pub machines: Id,
    pub control_plane: Id,
    pub workers: Id,
}

impl Parts {
    /// Each comes before those that it uses.
    fn in_order_of_deletion(&self) -> [&Id; 6] {
        [
            &self.load_balancer,
            &self.public_address,
            &self.security_group,
            &self.machines,
            &self.control_plane,
            &self.workers,
        ]
    }
}

/// One call to bring a cluster's infrastructure to what is wanted.
pub struct Reconciliation<'a> {
    pub cloud: &'a Azure,
    pub owner: &'a InfrastructureOwner,
    pub parts: Parts,
    pub network: Network,
    /// The user's own, and the owner's.
    pub tags: StringMap,
}

/// Whether `present` has all that `wanted` has. Azure adds fields, and changes the case of IDs.
pub fn includes(present: &Value, wanted: &Value) -> bool {
    match (present, wanted) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, field)| includes(&present[name], field))
        }
        (Value::Array(present), Value::Array(wanted)) => {
            present.len() == wanted.len()
                && wanted.iter().all(|item| present.iter().any(|other| includes(other, item)))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::String(present), Value::String(wanted)) => {
            present.to_lowercase() == wanted.to_lowercase()
        }
        _ => present == wanted,
    }
}

impl Reconciliation<'_> {
    /// Fails if something of that name has another owner.
    pub async fn own(&self, id: &Id) -> Result<Option<Resource>> {
        match self.cloud.await_resource(id).await? {
            Some(present) if !self.cloud.owns(self.owner, &present) => {
                Err(tags::has_another_owner(id.name()))
            }
            present => Ok(present),
        }
    }

    /// Keeps the tags that others have added, and fails if `present` has changed since it was read.
    pub async fn put(&self, id: &Id, mut body: Value, present: Option<&Resource>) -> Result<()> {
        let mut pairs = present.map(|present| present.tags.clone()).unwrap_or_default();
        pairs.extend(self.tags.clone());
        body["location"] = json!(self.cloud.region);
        body["tags"] = json!(pairs);
        let condition = Condition::unchanged(present.and_then(|present| present.etag.as_ref()));
        Ok(self.cloud.api.put(id, &body, condition).await?)
    }
}

/// One whose last operation failed recovers when it is written again.
pub fn is_sound(present: Option<&Resource>) -> bool {
    present.is_some_and(|present| present.provisioning_state() == "Succeeded")
}

impl Azure {
    pub(super) fn infrastructure_parts(&self, owner: &InfrastructureOwner) -> Parts {
        let prefix = self.tagger.infrastructure_name(owner);
        let id = |kind, suffix: &str| self.id(kind, &format!("{prefix}-{suffix}"));
        Parts {
            load_balancer: id(LOAD_BALANCER, "api"),
            public_address: id(PUBLIC_ADDRESS, "api"),
            security_group: id(SECURITY_GROUP, "nsg"),
            machines: id(APPLICATION_GROUP, "machines"),
            control_plane: id(APPLICATION_GROUP, "control-plane"),
            workers: id(APPLICATION_GROUP, "workers"),
        }
    }

    pub(super) fn owns(&self, owner: &InfrastructureOwner, part: &Resource) -> bool {
        part.tags.get(tags::OWNER) == Some(&self.tagger.infrastructure_text(owner))
    }

    /// A network resource, once no operation runs on it. Azure refuses a second one meanwhile.
    pub(super) async fn await_resource(&self, id: &Id) -> Result<Option<Resource>> {
        wait(|| async {
            let present: Option<Resource> = self.api.get(id, &[]).await?;
            let state = present.as_ref().map(Resource::provisioning_state);
            let is_busy = matches!(state, Some("Creating" | "Updating" | "Deleting"));
            Ok((!is_busy).then_some(present))
        })
        .await
    }

    pub(super) async fn reconcile(
        &self,
        owner: &InfrastructureOwner,
        wanted: &Infrastructure,
    ) -> Result<Option<String>> {
        // A subnet spans the zones, so the specs differ in nothing that matters here.
        let spec: Spec = first_zones_spec(wanted)?;
        self.ensure_fits(&spec)?;
        let network = self.network(&spec).await?;
        let mut pairs = spec.tags;
        pairs.insert(tags::OWNER.to_owned(), self.tagger.infrastructure_text(owner));
        pairs.insert(tags::CLUSTER.to_owned(), owner.cluster.name.clone());
        pairs.insert(NETWORK.to_owned(), network.name.clone());
        let parts = self.infrastructure_parts(owner);
        let reconciliation = Reconciliation { cloud: self, owner, parts, network, tags: pairs };
        if let Some(rules) = &wanted.firewall {
            reconciliation.firewall(rules).await?;
        }
        match &wanted.load_balancer {
            Some(balancer) => reconciliation.load_balancer(balancer).await.map(Some),
            None => Ok(None),
        }
    }

    async fn owned_parts(&self, owner: &InfrastructureOwner) -> Result<Vec<Id>> {
        let mut owned = Vec::new();
        for id in self.infrastructure_parts(owner).in_order_of_deletion() {
            if self.await_resource(id).await?.is_some_and(|present| self.owns(owner, &present)) {
                owned.push(id.clone());
            }
        }
        Ok(owned)
    }

    pub(super) async fn remove_infrastructure(&self, owner: &InfrastructureOwner) -> Result<()> {
        for id in self.owned_parts(owner).await? {
            self.api.delete(&id).await?;
        }
        Ok(())
    }

    pub(super) async fn disown_infrastructure(&self, owner: &InfrastructureOwner) -> Result<()> {
        let released = [(tags::OWNER.to_owned(), self.tagger.released_text(owner))].into();
        for id in self.owned_parts(owner).await? {
            self.api.add_tags(&id, &released).await?;
        }
        Ok(())
    }
}
