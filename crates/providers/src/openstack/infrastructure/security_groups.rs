//! The firewall: one security group for the control plane, and one for the workers.

use serde_json::json;
use stockman_api::{Fault, FaultKind, FirewallRule, Role};

use super::{Parts, security_rules};
use crate::{
    Result,
    cloud::tags,
    openstack::{
        api::query,
        replies::{Port, SecurityGroup},
    },
};

const ROLES: [Role; 2] = [Role::ControlPlane, Role::Worker];

impl Parts<'_> {
    fn group_name(&self, role: Role) -> String {
        let suffix = if role == Role::ControlPlane { "control-plane" } else { "worker" };
        format!("{}-{suffix}", self.name)
    }

    async fn all_groups(&self) -> Result<Vec<SecurityGroup>> {
        self.all_in_neutron().await?.ok_or(Fault::invalid(
            "the cloud has no security groups; set the Site's spec.firewall to Supplied",
        ))
    }

    /// The id of the group for a new machine's ports.
    pub async fn group_for(&self, role: Role) -> Result<String> {
        let name = self.group_name(role);
        let mut all = self.all_groups().await?.into_iter();
        // A group is tagged only once its rules are as wanted.
        let is_ready = |group: &SecurityGroup| group.marks.tags.contains(&self.owner_tag);
        match all.find(|group| group.marks.name == name && self.owns(&group.marks)) {
            Some(group) if is_ready(&group) => Ok(group.id),
            _ => Err(Fault::transient(format!("its cluster's security group {name} is not ready"))),
        }
    }

    pub(super) async fn keep_firewall(
        &self,
        rules: &[FirewallRule],
        user_tags: &[String],
    ) -> Result<()> {
        let all = self.all_groups().await?;
        let mut groups = Vec::new();
        for role in ROLES {
            groups.extend(self.groups_of(role, &all).await?.into_iter().map(|group| (role, group)));
        }
        let ids: Vec<&str> = groups.iter().map(|(_, group)| group.id.as_str()).collect();
        let mut outcome = Ok(());
        for (role, group) in &groups {
            let is_tagged = group.marks.tags.contains(&self.owner_tag);
            // A cloud can make stateless groups by default, which drop the replies to what goes out.
            if !is_tagged && group.stateful == Some(false) {
                self.api.update::<SecurityGroup>(&group.id, json!({ "stateful": true })).await?;
            }
            let wanted = security_rules::wanted(rules, *role, &ids);
            match security_rules::keep(self.api, &group.id, &wanted, is_tagged).await {
                Ok(()) => self.tag(group, user_tags).await?,
                // The quota is the project's, so what the next group gives up may make room.
                Err(fault) if fault.kind == FaultKind::Quota => outcome = Err(fault),
                Err(fault) => return Err(fault),
            }
        }
        outcome
    }

    /// Returns at least one. A request that arrives late can make a second group of the same name.
    /// That one is deleted, unless machines have come to use it.
    async fn groups_of(&self, role: Role, all: &[SecurityGroup]) -> Result<Vec<SecurityGroup>> {
        let name = self.group_name(role);
        let mut owned =
            all.iter().filter(|group| group.marks.name == name && self.owns(&group.marks));
        let Some(oldest) = owned.next() else {
            return Ok(vec![self.create_group(&name, all).await?]);
        };
        let mut kept = vec![oldest.clone()];
        for duplicate in owned {
            let by = query([("security_groups", &duplicate.id)]);
            if self.api.list::<Port>(by).await?.is_empty() {
                self.api.delete::<SecurityGroup>(&duplicate.id).await?;
            } else {
                kept.push(duplicate.clone());
            }
        }
        Ok(kept)
    }

    async fn create_group(&self, name: &str, all: &[SecurityGroup]) -> Result<SecurityGroup> {
        if all.iter().any(|group| group.marks.name == name) {
            return Err(tags::has_another_owner(&format!("security group {name}")));
        }
        // A new group would take its place in the other group's rules, and cut its machines off.
        let names = ROLES.map(|role| self.group_name(role));
        let is_renamed =
            |group: &&SecurityGroup| self.owns(&group.marks) && !names.contains(&group.marks.name);
        if let Some(renamed) = all.iter().find(is_renamed) {
            return Err(Fault::invalid(format!(
                "the cluster's security group {} was renamed; name it {name} again",
                renamed.id
            )));
        }
        self.api.create(json!({ "name": name, "description": self.owner_tag })).await
    }
}
