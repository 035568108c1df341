//! Which of a bare-metal Site's hosts a new Machine may take.

use std::{collections::BTreeSet, net::Ipv4Addr};

use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Host, Instance, ResolvedSpec, Role, Site, keys, native::Candidates};

use super::lifecycle::Lifecycle;
use crate::{Snapshot, Waiting};

/// Returns the addresses of the hosts that some pool or control plane on the Site lists.
fn reserved(snapshot: &Snapshot, site: &str) -> BTreeSet<Ipv4Addr> {
    let mut all = BTreeSet::new();
    for scope in snapshot.scopes.values() {
        if let Some(cluster) = scope.cluster().filter(|cluster| cluster.uses_site(site)) {
            all.extend(&cluster.spec.control_plane.hosts);
            all.extend(scope.pools.values().flat_map(|pool| &pool.spec.hosts));
        }
    }
    all
}

impl<'a> Lifecycle<'a, '_> {
    fn rack(&self) -> Option<&'a Site> {
        let site = self.pass.snapshot.sites.get(&self.resolved_spec.site);
        site.filter(|site| site.capabilities().takes_listed_hosts)
    }

    fn listed_hosts(&self) -> &'a [Ipv4Addr] {
        let pool = self
            .machine
            .labels()
            .get(keys::POOL_LABEL)
            .and_then(|name| self.pass.scope.pools.get(name));
        match (self.resolved_spec.role, self.pass.cluster) {
            (Role::ControlPlane, Some(cluster)) => &cluster.spec.control_plane.hosts,
            _ => pool.map_or(&[], |pool| &pool.spec.hosts),
        }
    }

    /// Returns the Machine's resolved spec, with the hosts that are free for it right now.
    pub(super) fn with_candidates(&self) -> Result<ResolvedSpec, Waiting> {
        let Some(site) = self.rack() else { return Ok(ResolvedSpec::clone(&self.resolved_spec)) };
        let listed = self.listed_hosts();
        let reserved = reserved(self.pass.snapshot, &self.resolved_spec.site);
        // A control plane grows before it shrinks, so it needs a host besides its own.
        let takes_others = listed.is_empty() || self.resolved_spec.role == Role::ControlPlane;
        let wanted = &self.resolved_spec.machine_type.name;
        let suits = |host: &Host| {
            listed.contains(&host.address)
                || takes_others
                    && !reserved.contains(&host.address)
                    && site.spec.type_of(host) == Some(wanted)
        };
        let claims = site.status.as_ref().map(|status| &status.claims);
        let is_open = |host: &&Host| match claims.and_then(|claims| claims.get(&host.name)) {
            Some(tags) => tags
                .get(keys::MACHINE_TAG)
                .is_some_and(|uid| uid == self.machine.machine_uid().as_str()),
            None => suits(host),
        };
        let mut free: Vec<&Host> = site.spec.hosts.iter().filter(is_open).collect();
        if free.is_empty() {
            let whose = if takes_others {
                format!("of type {wanted}")
            } else {
                "that its pool lists".to_owned()
            };
            return Err(Waiting::NoFreeHost(whose));
        }
        free.sort_by_key(|host| {
            (
                !listed.contains(&host.address),
                site.spec.zone_of(host) != Some(&self.resolved_spec.zone),
            )
        });
        let hosts = free.into_iter().map(|host| host.name.clone()).collect();
        Ok(ResolvedSpec {
            native: Some(json!(Candidates { hosts })),
            ..ResolvedSpec::clone(&self.resolved_spec)
        })
    }

    /// Records the zone and type of the host that the Machine got, which may not be those it asked
    /// for.
    pub(super) fn note_host(&mut self, instance: &Instance) {
        let Some((site, host)) =
            self.rack().and_then(|site| Some((&site.spec, site.spec.host_at(instance.address)?)))
        else {
            return;
        };
        let size = site.type_of(host).and_then(|name| site.machine_type(name));
        if let Some((zone, size)) = site.zone_of(host).zip(size) {
            let resolved_spec = self.resolved_spec.to_mut();
            resolved_spec.zone = zone.clone();
            resolved_spec.machine_type = size;
            self.status.provider_status = Some(resolved_spec.clone().into());
        }
    }
}
