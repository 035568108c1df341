//! Makes a machine: first its NIC and its disk, and then the instance that uses them.
//!
//! Each of them carries the owner tags from its first write, and has a name that follows from the
//! Machine. So a call that was cut short leaves nothing that the next one cannot find.

use stockman_api::{Fault, FaultKind, Instance, OwnerTags, Power};

use super::{
    messages::{Document, NicSpec, PowerState, Reference, Resource, State},
    owned_resources::{ADDRESS, has_lost_its_tags, lost_tags, resource_name, tag},
    paths::Kind,
    plan::{self, Plan},
    session::Seca,
    spec::Spec,
};
use crate::{
    Order, Result,
    cloud::{boot, provider_spec},
    faults::is_lasting,
};

/// Whether its system may have started, so that it may have become a node or an etcd member.
fn may_have_booted(server: &Resource) -> bool {
    let status = &server.status;
    // A cloud may show the power that is wanted on an instance that it has never started.
    let was_started = status.state != State::Error || status.power_state_since.is_some();
    status.power_state == PowerState::On && was_started
}

fn name_is_taken(kind: Kind, name: &str) -> Fault {
    Fault::invalid(format!("{kind} {name} exists, and is not this Machine's by its annotations"))
}

impl Seca {
    pub(super) async fn build(&self, order: &Order) -> Result<Instance> {
        let name = resource_name(&order.owner.machine);
        let fault = match self.carry_on(order, &name).await {
            Err(fault) if is_lasting(&fault) => fault,
            outcome => return outcome,
        };
        match self.delete_unfinished(&order.owner, &name).await {
            // Until nothing is left, the failure must not look final. These two never are.
            Err(cause) if !matches!(fault.kind, FaultKind::Denied | FaultKind::Quota) => {
                Err(Fault::transient(format!("{}; {}", fault.message, cause.message)))
            }
            _ => Err(fault),
        }
    }

    async fn carry_on(&self, order: &Order, name: &str) -> Result<Instance> {
        let owner = &order.owner;
        match self.api.find(Kind::Instance, name).await? {
            Some(server) if has_lost_its_tags(&server) => return Err(lost_tags(name)),
            Some(server) if !self.belongs_to(&server, owner) => {
                return Err(name_is_taken(Kind::Instance, name));
            }
            Some(server) if !server.is_deleting() => {
                if let Some(found) = self.instance(&server)
                    && found.power != Power::Unfinished
                {
                    return Ok(found);
                }
            }
            Some(_) => {
                self.remove_if_owned(Kind::Instance, name, owner).await?;
                self.order_instance(order, name).await?;
            }
            None => self.order_instance(order, name).await?,
        }
        self.finish(owner, name).await
    }

    async fn order_instance(&self, order: &Order, name: &str) -> Result<()> {
        let owner = &order.owner;
        let spec: Spec = provider_spec(&order.resolved_spec)?;
        let Plan { disk, mut nic, mut instance } = plan::machine(&self.api, &spec).await?;
        if let Some(firewall) = &order.firewall {
            let groups = self.firewall_groups(firewall, order.resolved_spec.role).await?;
            nic.security_group_refs.extend(groups);
        }
        let mut tagged = Document { labels: spec.labels, ..Document::default() };
        tag(&mut tagged, &self.tagger.pairs(owner), name, name);

        // The planner may have moved the Machine to another zone since an earlier try.
        let workspace = &self.api.workspace;
        let is_in_subnet = |earlier: &Resource| {
            earlier.spec::<NicSpec>().is_ok_and(|earlier| {
                earlier.subnet_ref.name_in(workspace) == nic.subnet_ref.name_in(workspace)
            })
        };
        self.order_part(Kind::Nic, name, owner, tagged.clone().with_spec(&nic), is_in_subnet)
            .await?;
        // Copying the image is the costly part, so a full subnet has to show before that.
        self.api.active(Kind::Nic, name).await?;
        self.order_part(Kind::Disk, name, owner, tagged.clone().with_spec(&disk), |_| true).await?;
        self.api.active(Kind::Disk, name).await?;

        instance.primary_nic_ref = Some(Reference::to(Kind::Nic, name));
        instance.boot_volume.device_ref = Reference::to(Kind::Disk, name);
        instance.user_data = boot::user_data(&order.user_data);
        // The disk can take minutes, which is too long to rely on the first look.
        if self.api.find(Kind::Instance, name).await?.is_some() {
            return Err(Fault::transient(format!("instance {name} has appeared meanwhile")));
        }
        self.api.make(Kind::Instance, name, &tagged.with_spec(instance)).await
    }

    async fn order_part(
        &self,
        kind: Kind,
        name: &str,
        owner: &OwnerTags,
        document: Document,
        still_fits: impl Fn(&Resource) -> bool,
    ) -> Result<()> {
        if let Some(earlier) = self.api.find(kind, name).await? {
            if !self.belongs_to(&earlier, owner) {
                return Err(name_is_taken(kind, name));
            }
            if !earlier.is_deleting() && still_fits(&earlier) {
                return Ok(());
            }
            self.remove_if_owned(kind, name, owner).await?;
        }
        self.api.make(kind, name, &document).await
    }

    async fn finish(&self, owner: &OwnerTags, name: &str) -> Result<Instance> {
        if !may_have_booted(&self.api.settled(Kind::Instance, name).await?) {
            self.api.active(Kind::Instance, name).await?;
            // The conformance suite starts a new instance, and the guide shows one that is on.
            self.switch(owner, name, PowerState::On).await?;
        }
        // A cloud may give the address only once the NIC is in use.
        let Some(address) = self.api.existing(Kind::Nic, name).await?.address() else {
            return Err(Fault::transient(format!("the cloud shows no IPv4 address on NIC {name}")));
        };
        self.annotate(Kind::Instance, name, owner, &[(ADDRESS, address.to_string())]).await?;
        let server = self.api.existing(Kind::Instance, name).await?;
        self.instance(&server).ok_or_else(|| lost_tags(name))
    }

    async fn delete_unfinished(&self, owner: &OwnerTags, name: &str) -> Result<()> {
        let may_delete = |server: &Resource| {
            let is_own = self.belongs_to(server, owner);
            // An instance that is off now has a time for that only if it has been on.
            let was_started = server.status.power_state_since.is_some() || may_have_booted(server);
            let has_data = server.annotation(ADDRESS).is_some() || was_started;
            if is_own && has_data && !server.is_deleting() {
                return Err(Fault::transient("its instance has booted, and is kept"));
            }
            Ok(is_own)
        };
        self.api.remove(Kind::Instance, name, may_delete).await?;
        self.delete_parts(owner).await
    }
}
