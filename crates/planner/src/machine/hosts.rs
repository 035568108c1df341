//! Which of a bare-metal Site's hosts a new Machine may take.

use std::{collections::BTreeMap, net::Ipv4Addr};

use kube::ResourceExt;
use serde_json::json;
use stockman_api::{
    Cluster, Host, Instance, ResolvedSpec, Role, Site, SiteStatus, keys, native::Candidates,
};

use super::lifecycle::Lifecycle;
use crate::{Snapshot, Waiting};

/// By a host's address: the tenants that list it in a pool or a control plane. `None` is the operator.
type Listings<'a> = BTreeMap<Ipv4Addr, Vec<Option<&'a str>>>;

fn listings<'a>(snapshot: &'a Snapshot, site: &str) -> Listings<'a> {
    let mut all = Listings::new();
    for scope in snapshot.scopes.values() {
        if let Some(cluster) = scope.cluster().filter(|cluster| cluster.uses_site(site)) {
            let of_pools = scope.pools.values().flat_map(|pool| &pool.spec.hosts);
            for address in cluster.spec.control_plane.hosts.iter().chain(of_pools) {
                all.entry(*address).or_default().push(cluster.tenant_name());
            }
        }
    }
    all
}

/// A host that is not claimed, as one tenant finds it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// It last served this tenant. These are taken first, which leaves the unused ones to others.
    Own,
    Unused,
    /// It holds something of another's, and its installer will erase that.
    ToBeInstalled,
    Withheld,
}

fn standing(
    status: &SiteStatus,
    host: &Host,
    tenant: Option<&str>,
    by: &[Option<&str>],
) -> Standing {
    if status.host_admits(host, tenant) {
        let is_used = status.uses_of(host).next().is_some();
        return if is_used { Standing::Own } else { Standing::Unused };
    }
    // Its tenant may be between two machines on it.
    let is_still_wanted = status.uses_of(host).any(|used| {
        let last = used.tenant.as_deref();
        last != tenant && by.contains(&last)
    });
    if host.install_image().is_some() && !is_still_wanted {
        Standing::ToBeInstalled
    } else {
        Standing::Withheld
    }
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
        let tenant = self.pass.cluster.and_then(Cluster::tenant_name);
        let listings = listings(self.pass.snapshot, &self.resolved_spec.site);
        let listers = |host: &Host| listings.get(&host.address).map_or(&[][..], Vec::as_slice);
        let empty = SiteStatus::default();
        let status = site.status.as_ref().unwrap_or(&empty);
        let standing = |host: &Host| standing(status, host, tenant, listers(host));
        // Listing a host that stays with another tenant does not take it from that tenant.
        let is_reserved = |host: &Host| match standing(host) {
            Standing::Own => listers(host).contains(&tenant),
            _ => !listers(host).is_empty(),
        };
        // A control plane grows before it shrinks, so it needs a host besides its own.
        let takes_others = listed.is_empty() || self.resolved_spec.role == Role::ControlPlane;
        let wanted = &self.resolved_spec.machine_type.name;
        let suits = |host: &Host| {
            listed.contains(&host.address)
                || takes_others && !is_reserved(host) && site.spec.type_of(host) == Some(wanted)
        };
        let mut free = Vec::new();
        let mut withheld = 0;
        for host in &site.spec.hosts {
            match status.claims.get(&host.name).map(|tags| tags.get(keys::MACHINE_TAG)) {
                Some(Some(uid)) if uid == self.machine.machine_uid().as_str() => free.push(host),
                Some(_) => {}
                None if !suits(host) => {}
                None if standing(host) == Standing::Withheld => withheld += 1,
                None => free.push(host),
            }
        }
        if free.is_empty() {
            let mut whose = if takes_others {
                format!("of type {wanted}")
            } else {
                "that its pool lists".to_owned()
            };
            if withheld > 0 {
                whose += &format!(" ({withheld} kept back until reinstalled or freed)");
            }
            return Err(Waiting::NoFreeHost(whose));
        }
        free.sort_by_cached_key(|host| {
            (
                !listed.contains(&host.address),
                site.spec.zone_of(host) != Some(&self.resolved_spec.zone),
                standing(host),
            )
        });
        let hosts = free.into_iter().map(|host| host.name.clone()).collect();
        Ok(ResolvedSpec {
            native: Some(json!(Candidates { hosts, tenant: tenant.map(str::to_owned) })),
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

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{Task, fixtures::*};

    /// The hosts offered to a new Machine of `acme`, whose pool lists `listed`. Tenant `rival`
    /// lists `theirs`. Of r1, r2 and r3, only the last has an installer.
    fn offered(used: Value, listed: &[&str], theirs: &[&str]) -> String {
        let host = |n: u8| json!({ "name": format!("r{n}"), "address": format!("10.0.1.{n}"), "hostKey": "" });
        let mut hosts = [1, 2, 3].map(host);
        hosts[2]["bmc"] = json!({ "url": "https://10.0.9.3/s", "image": "http://10.0.9.1/i.iso" });
        let spec = json!({ "provider": "baremetal", "hosts": hosts });
        let mut fleet = Fleet::new();
        fleet.add(site(json!({ "spec": spec, "status": { "account": "a", "usedHosts": used } })));
        fleet.add(cluster(json!({ "metadata": { "labels": { keys::TENANT_LABEL: "acme" } } })));
        fleet.add(pool(json!({ "spec": { "hosts": listed } })));
        let rival = json!({ "namespace": "rival", "labels": { keys::TENANT_LABEL: "rival" } });
        fleet.add(cluster(
            json!({ "metadata": rival, "spec": { "controlPlane": { "hosts": theirs } } }),
        ));
        let unmade = json!({ "phase": "Provisioning", "nodeRef": null, "providerStatus": { "agentKey": null } });
        fleet.add(worker("w", 9, json!({ "spec": { "providerID": null }, "status": unmade })));
        let plan = fleet.plan(NAMESPACE);
        for task in &plan.tasks {
            if let Task::CreateInstance { machine, resolved_spec, .. } = task
                && machine.name == "w"
            {
                let candidates: Candidates = parse(resolved_spec.native.clone().unwrap());
                assert_eq!(candidates.tenant.as_deref(), Some("acme"));
                return candidates.hosts.join(" ");
            }
        }
        let mut waits = plan.waiting.values();
        waits.find(|waiting| matches!(waiting, Waiting::NoFreeHost(_))).unwrap().to_string()
    }

    fn used(n: u8, tenant: Option<&str>) -> Value {
        json!({ "address": format!("10.0.1.{n}"), "tenant": tenant })
    }

    #[test]
    fn a_used_host_is_offered_to_its_own_tenant_first_and_to_no_other() {
        assert_eq!(offered(json!({}), &[], &[]), "r1 r2 r3");
        assert_eq!(offered(json!({ "r2": used(2, Some("acme")) }), &[], &[]), "r2 r1 r3");
        for last in [Some("rival"), None] {
            assert_eq!(offered(json!({ "r1": used(1, last) }), &[], &[]), "r2 r3");
            assert_eq!(offered(json!({ "renamed": used(1, last) }), &[], &[]), "r2 r3");
        }
        let suspect =
            json!({ "r1": { "address": "10.0.1.1", "tenant": "acme", "quarantine": "q" } });
        assert_eq!(offered(suspect, &[], &[]), "r2 r3");
    }

    #[test]
    fn listing_another_tenants_host_neither_gets_it_nor_takes_it_from_that_tenant() {
        let refusal = offered(json!({ "r1": used(1, Some("rival")) }), &["10.0.1.1"], &[]);
        assert!(refusal.contains("1 kept back") && !refusal.contains("rival"), "{refusal}");
        let own = json!({ "r1": used(1, Some("acme")) });
        assert_eq!(offered(own, &[], &["10.0.1.1", "10.0.1.2"]), "r1 r3");
    }

    #[test]
    fn a_host_with_an_installer_changes_hands_once_its_tenant_no_longer_lists_it() {
        let rivals = || json!({ "r3": used(3, Some("rival")) });
        assert_eq!(offered(rivals(), &["10.0.1.3"], &[]), "r3");
        assert!(offered(rivals(), &["10.0.1.3"], &["10.0.1.3"]).contains("1 kept back"));
    }
}
