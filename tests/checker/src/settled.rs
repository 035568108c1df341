//! What a fleet has to look like once its faults have stopped.

use kube::ResourceExt;
use stockman_api::{Cluster, Machine, NodePool, Role};

use crate::{
    Facts, Server, Violation, infrastructure,
    trace::is_leaving,
    violation::{Verdict, require},
};

/// Returns the first thing that is still not as it was asked for.
pub fn unsettled(facts: &Facts<'_>) -> Option<Violation> {
    let mut found = check(facts).err()?;
    if facts.has_unreadable_object && found.invariant == 8 {
        found.invariant = 10;
        found.what.push_str(", beside an object that cannot be read");
    }
    Some(found)
}

fn check(facts: &Facts<'_>) -> Verdict {
    let ours: Vec<&Server<'_>> =
        facts.servers.iter().filter(|server| server.instance.owner.store == facts.store).collect();
    let is_claimed = |server: &&Server<'_>| {
        facts.machine_of(server).is_some_and(|machine| {
            machine.spec.provider_id.as_ref() == Some(&server.instance.provider_id)
        })
    };
    require(ours.iter().all(is_claimed), 1, || {
        "a duplicate or an orphan was never removed".to_owned()
    })?;
    infrastructure::is_settled(facts, &ours)?;
    let Some((cluster, pool)) = facts.living_cluster().zip(facts.pool()) else {
        let is_purged = facts.deleted_cluster().is_some_and(|record| record.spec.purge);
        let remains = facts.objects.keys().any(|key| key.kind.is_namespaced())
            || facts.has_credentials
            || is_purged;
        return require(!remains, 8, || "the deleted cluster left something behind".to_owned());
    };
    control_plane(facts, cluster, &ours)?;
    require(
        ours.iter().all(|server| server.runs_newest_programs && !server.programs_are_down),
        8,
        || "a machine never got the newest programs".to_owned(),
    )?;
    require((facts.backups)().iter().any(|backup| !backup.is_damaged), 12, || {
        "the cluster never got a good backup".to_owned()
    })?;
    require(facts.missing_addon_objects == 0, 8, || "an add-on was never installed".to_owned())?;
    if let Some(template) = facts.template().filter(|_| cluster.spec.template.is_some()) {
        let taken = cluster.followed_template().map(|followed| &followed.revision);
        let says_ready = template.status.as_ref().is_some_and(|own| own.conditions.holds("Ready"));
        require(taken == Some(&template.spec.revision().id) && says_ready, 8, || {
            "the template's change never reached the cluster".to_owned()
        })?;
    }
    workers(facts, pool)
}

fn control_plane(facts: &Facts<'_>, cluster: &Cluster, ours: &[&Server<'_>]) -> Verdict {
    let says_ready = cluster.status.as_ref().is_some_and(|status| status.conditions.holds("Ready"));
    require(!(says_ready && facts.etcd.has_alarm), 11, || {
        "the cluster takes no write, and says that it is Ready".to_owned()
    })?;
    let sizes = [
        ours.iter().filter(|server| server.serves_the_api).count(),
        ours.iter().filter(|server| server.role == Role::ControlPlane).count(),
        facts.etcd.members,
    ];
    // A cluster that is brought back may name its patch release too.
    let minor = cluster.spec.version.split('.').nth(1);
    let has_version = |server: &&Server<'_>| minor == Some(&server.minor_version.to_string());
    let after_leak = cluster.leak().map_or(0, |leak| leak.authority);
    let is_as_asked = sizes == [cluster.spec.control_plane.replicas as usize; 3]
        && ours.iter().all(has_version)
        && cluster.trusted_authority() == cluster.spec.certificates.authority.max(after_leak)
        && cluster.annotations().get("stockman.dev/leak")
            == cluster.leak().filter(|leak| leak.closed).map(|leak| &leak.id)
        && !cluster.annotations().contains_key("stockman.dev/restore")
        && !cluster.annotations().contains_key("stockman.dev/restore-namespace");
    require(is_as_asked && says_ready, 8, || {
        "the control plane or the version never became what was asked for".to_owned()
    })
}

fn workers(facts: &Facts<'_>, pool: &NodePool) -> Verdict {
    let is_as_asked = |machine: &Machine| {
        let node = facts.nodes.get(&*machine.name_any());
        let requests = ["stockman.dev/replace", "stockman.dev/reboot"];
        !is_leaving(machine)
            && node.is_some_and(|node| {
                node.is_ready
                    && node.is_open
                    && node.labels.get("team") == pool.spec.labels.get("team")
            })
            && machine
                .resolved_spec()
                .is_some_and(|resolved| resolved.machine_type.name == pool.spec.machine_type)
            && !requests.iter().any(|key| machine.annotations().contains_key(*key))
    };
    let scaling = pool.spec.autoscaling.as_ref();
    let wanted = scaling
        .map_or(pool.spec.replicas, |bounds| facts.nodes_needed.clamp(bounds.min, bounds.max))
        as usize;
    let says_ready = pool.status.as_ref().is_some_and(|status| status.conditions.holds("Ready"));
    let is_whole = facts.workers().count() == wanted
        && facts.nodes.len() == wanted
        && facts.workers().all(is_as_asked);
    require(is_whole && says_ready, 8, || "the pool never became what was asked for".to_owned())
}
