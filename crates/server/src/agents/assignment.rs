//! What a machine is told to run, gathered from its Machine and its Cluster.

use kube::ResourceExt;
use stockman_api::{
    Admission, Cluster, ControlPlaneSettings, Digest, Kind, Machine, MachineId, ProviderKind,
    Revision, Seat, Source,
    agent::{
        Assignment, ControlPlaneDuty, Duty, Origin, Sensitive, UnlockedReach, VersionedAssignment,
        WorkerDuty,
    },
    keys, validation,
};
use stockman_controllers::State;

use crate::Server;

/// `None` until every part is known.
pub fn current(server: &Server, id: &MachineId) -> Option<VersionedAssignment> {
    let state = server.fleet.state();
    let scope = state.snapshot.scopes.get(&id.namespace).filter(|_| !state.snapshot.paused)?;
    let machine = scope.machines.get(&id.name).filter(|machine| machine.id() == *id)?;
    let (cluster, admission) = (scope.cluster()?, machine.admission()?);
    // Settings that cannot be read would pass for settings that were removed.
    let sites = state.snapshot.scopes.get(stockman_planner::GLOBAL)?;
    let is_unreadable = |site: &String| sites.is_unreadable(Kind::Site, Some(site));
    if scope.is_unreadable(Kind::NodePool, machine.pool_name())
        || [&admission.site, &cluster.spec.site].into_iter().any(is_unreadable)
    {
        return None;
    }
    let revision = admission.revision.as_deref();
    let trusted = admission.seat.map_or(cluster.trusted_authority(), |seat| seat.authority);
    let (endpoint, cluster_ca) = state.server(cluster, trusted)?;
    let duty = match admission.seat {
        Some(seat) => Duty::ControlPlane(control_plane(&state, cluster, machine, seat)?),
        None => {
            let mut duty = worker(&state, cluster, machine, admission)?;
            let loaded = server.fleet.settings.images.list(&cluster.uid()?).ok()?;
            duty.images = (revision.and_then(|revision| revision.images))
                .into_iter()
                .chain(loaded.iter().map(|image| image.archive))
                .collect();
            Duty::Worker(duty)
        }
    };
    let lineage = admission.seat.map_or(cluster.lineage(), |seat| seat.lineage);
    let seated =
        scope.machines.values().filter(|m| m.seat().is_some_and(|seat| seat.lineage == lineage));
    let assignment = Assignment {
        name: id.name.clone(),
        address: machine.internal_address()?,
        cluster: cluster.foundation()?.clone(),
        server: endpoint,
        control_plane: seated.filter_map(Machine::internal_address).collect(),
        cluster_ca,
        authority: scope.authority().map_or(1, |signing| signing.generation),
        certificate_seconds: match cluster.is_detaching() {
            true => stockman_pki::YEAR.as_secs(),
            false => cluster.spec.certificates.usable_lifetime().as_secs(),
        },
        detached: cluster.is_detaching(),
        restores: cluster
            .restore()
            .map_or(0, |restore| restore.number.saturating_sub((!restore.done).into())),
        managers: match state.snapshot.sites.get(&admission.site).map(|site| &site.spec) {
            Some(site) if site.provider.is_remote() => Vec::from_iter(
                site.manager_address().map(|(host, port)| format!("https://{host}:{port}")),
            ),
            _ => state.managers.clone(),
        },
        revision: revision.map(Revision::id),
        agent: revision.map(|revision| revision.agent),
        built_in_network: cluster.has_built_in_network(),
        firewall: super::firewall::of(&state, scope, machine, admission),
        files: revision.map(|revision| revision.files.clone()).unwrap_or_default(),
        duty,
    };
    Some(VersionedAssignment { id: Digest::of_json(&assignment), assignment })
}

fn control_plane(
    state: &State,
    cluster: &Cluster,
    machine: &Machine,
    seat: Seat,
) -> Option<ControlPlaneDuty> {
    let founds = seat.founder && seat.lineage == cluster.lineage() && !cluster.is_founded();
    let origin = match cluster.restore() {
        _ if !founds => Origin::Peers,
        None => Origin::Empty,
        Some(restore) => {
            let namespace = cluster.namespace()?;
            state
                .snapshot
                .scopes
                .get(&namespace)?
                .staged
                .as_ref()
                .filter(|staged| **staged == restore.request())?;
            Origin::Snapshot(state.staged.get(&namespace)?.file)
        }
    };
    Some(ControlPlaneDuty {
        origin,
        first_etcd_revision: cluster
            .restore()
            .filter(|_| founds)
            .map_or(0, |own| own.etcd_revision),
        serves: !machine.annotations().contains_key(keys::STANDING_DOWN),
        oidc: cluster.spec.oidc.clone().filter(|oidc| validation::oidc(oidc).is_ok()).map(Box::new),
        settings: Box::new(settings(state, cluster, machine)),
        node_grace_seconds: state.snapshot.node_grace_seconds(cluster),
        ..state.credentials(cluster)?.duty(machine.id().member_name(), seat.authority)
    })
}

/// On `sim`, two parts of Kubernetes are left out that write each of thousands of Nodes again for a
/// kubelet's sake. The user's own arguments take their place.
fn settings(state: &State, cluster: &Cluster, machine: &Machine) -> ControlPlaneSettings {
    let mut settings = machine.spec.provider_spec.control_plane_settings();
    let site = state.snapshot.sites.get(&cluster.spec.site);
    if site.is_some_and(|site| site.spec.provider == ProviderKind::Sim) {
        let args = &mut settings.extra_args;
        for (own, name, value) in [
            (&mut args.api_server, "disable-admission-plugins", "TaintNodesByCondition"),
            (&mut args.controller_manager, "controllers", "*,-ttl"),
        ] {
            own.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    settings
}

fn worker(
    state: &State,
    cluster: &Cluster,
    machine: &Machine,
    admission: &Admission,
) -> Option<WorkerDuty> {
    let provider = state.snapshot.sites.get(&admission.site)?.spec.provider;
    Some(WorkerDuty {
        provider_id: machine.spec.provider_id.clone()?,
        machine_type: admission.machine_type.clone(),
        shares_host: provider == ProviderKind::Local,
        tunnels_pods: provider.is_remote() && provider != ProviderKind::BareMetal,
        runs_proxy: !cluster.is_external() || cluster.has_built_in_network(),
        taints: stockman_planner::first_taints(),
        marks: (admission.machine_type.devices.first().and_then(|_| marks(state, machine)))
            .unwrap_or_default(),
        images: Vec::new(),
        boot: Box::new(machine.spec.provider_spec.boot_settings()),
        reach: reach(state, machine).map(Box::new),
        balancers: cluster
            .status
            .as_ref()
            .map(|own| own.load_balancers.clone())
            .unwrap_or_default(),
    })
}

fn reach(state: &State, machine: &Machine) -> Option<UnlockedReach> {
    let (namespace, pool) = (machine.namespace()?, machine.labels().get(keys::POOL_LABEL)?);
    let settings = state.snapshot.scopes.get(&namespace)?.pools.get(pool)?.spec.node.reach.clone();
    validation::reach("", &settings).ok()?;
    let login = |name: &String| {
        let data = state.sources.get(&(namespace.clone(), Source::Secret(name.clone())))?;
        // `--from-file` keeps the end of a line.
        let text = |key: &str| {
            Some(
                String::from_utf8_lossy(&data.get(key)?.0)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned(),
            )
        };
        Some((name.clone(), (text("username")?, Sensitive(text("password")?))))
    };
    Some(UnlockedReach { logins: settings.secrets().map(login).collect::<Option<_>>()?, settings })
}

/// Absent while the cluster is out of sight, and with them the devices of those classes.
fn marks(state: &State, machine: &Machine) -> Option<Vec<String>> {
    let (scope, name) = (state.snapshot.scopes.get(&machine.namespace()?)?, machine.name_any());
    let stockman_planner::Workload::Seen(nodes) = &scope.workload else { return None };
    Some(stockman_planner::marks(scope, &name, &nodes.get(&name)?.shape.labels))
}
