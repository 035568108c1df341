//! What a machine is told to run, gathered from its Machine and its Cluster.

use kube::ResourceExt;
use stockman_api::{
    Cluster, ControlPlaneSettings, Digest, EtcdMembership, Kind, Machine, MachineId, ProviderKind,
    ResolvedSpec, Revision, Source,
    agent::{
        ControlPlaneConfig, NodeConfig, Origin, ResolvedProxyAndRegistries, RoleConfig, Sensitive,
        VersionedNodeConfig, WorkerConfig,
    },
    keys, validation,
};
use stockman_controllers::State;

use crate::Server;

/// `None` until every part is known.
pub fn current(server: &Server, id: &MachineId) -> Option<VersionedNodeConfig> {
    let state = server.fleet.state();
    let scope = state.snapshot.scopes.get(&id.namespace).filter(|_| !state.snapshot.paused)?;
    let machine = scope.machines.get(&id.name).filter(|machine| machine.id() == *id)?;
    let (cluster, resolved_spec) = (scope.cluster()?, machine.resolved_spec()?);
    // Settings that cannot be read would pass for settings that were removed.
    let sites = state.snapshot.scopes.get(stockman_planner::GLOBAL)?;
    let is_unreadable = |site: &String| sites.is_unreadable(Kind::Site, Some(site));
    if scope.is_unreadable(Kind::NodePool, machine.pool_name())
        || [&resolved_spec.site, &cluster.spec.site].into_iter().any(is_unreadable)
    {
        return None;
    }
    let revision = resolved_spec.revision.as_deref();
    let trusted = resolved_spec
        .etcd_membership
        .map_or(cluster.trusted_authority(), |etcd_membership| etcd_membership.authority);
    let (endpoint, cluster_ca) = state.server(cluster, trusted)?;
    let role_config = match resolved_spec.etcd_membership {
        Some(etcd_membership) => {
            RoleConfig::ControlPlane(control_plane(&state, cluster, machine, etcd_membership)?)
        }
        None => {
            let mut role_config = worker(&state, cluster, machine, resolved_spec)?;
            let loaded = server.fleet.settings.images.list(&cluster.uid()?).ok()?;
            role_config.images = (revision.and_then(|revision| revision.images))
                .into_iter()
                .chain(loaded.iter().map(|image| image.archive))
                .collect();
            RoleConfig::Worker(role_config)
        }
    };
    let restore_generation = resolved_spec
        .etcd_membership
        .map_or(cluster.restore_generation(), |etcd_membership| etcd_membership.restore_generation);
    let etcd_members = scope.machines.values().filter(|m| {
        m.etcd_membership()
            .is_some_and(|etcd_membership| etcd_membership.restore_generation == restore_generation)
    });
    let node_config = NodeConfig {
        name: id.name.clone(),
        address: machine.internal_address()?,
        cluster: cluster.foundation()?.clone(),
        server: endpoint,
        control_plane: etcd_members.filter_map(Machine::internal_address).collect(),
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
        managers: match state.snapshot.sites.get(&resolved_spec.site).map(|site| &site.spec) {
            Some(site) if site.provider.is_remote() => Vec::from_iter(
                site.manager_address().map(|(host, port)| format!("https://{host}:{port}")),
            ),
            _ => state.managers.clone(),
        },
        revision: revision.map(Revision::id),
        agent: revision.map(|revision| revision.agent),
        built_in_network: cluster.has_built_in_network(),
        firewall: super::firewall::of(&state, scope, machine, resolved_spec),
        files: revision.map(|revision| revision.files.clone()).unwrap_or_default(),
        role_config,
    };
    Some(VersionedNodeConfig { id: Digest::of_json(&node_config), node_config })
}

fn control_plane(
    state: &State,
    cluster: &Cluster,
    machine: &Machine,
    etcd_membership: EtcdMembership,
) -> Option<ControlPlaneConfig> {
    let founds = etcd_membership.bootstrap_member
        && etcd_membership.restore_generation == cluster.restore_generation()
        && !cluster.is_founded();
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
    Some(ControlPlaneConfig {
        origin,
        first_etcd_revision: cluster
            .restore()
            .filter(|_| founds)
            .map_or(0, |own| own.etcd_revision),
        serves: !machine.annotations().contains_key(keys::STANDING_DOWN),
        oidc: cluster.spec.oidc.clone().filter(|oidc| validation::oidc(oidc).is_ok()).map(Box::new),
        settings: Box::new(settings(state, cluster, machine)),
        node_grace_seconds: state.snapshot.node_grace_seconds(cluster),
        ..state
            .credentials(cluster)?
            .role_config(machine.id().member_name(), etcd_membership.authority)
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
    resolved_spec: &ResolvedSpec,
) -> Option<WorkerConfig> {
    let provider = state.snapshot.sites.get(&resolved_spec.site)?.spec.provider;
    Some(WorkerConfig {
        provider_id: machine.spec.provider_id.clone()?,
        machine_type: resolved_spec.machine_type.clone(),
        shares_host: provider == ProviderKind::Local,
        tunnels_pods: provider.is_remote() && provider != ProviderKind::BareMetal,
        runs_proxy: !cluster.is_external() || cluster.has_built_in_network(),
        taints: stockman_planner::first_taints(),
        marks: (resolved_spec.machine_type.devices.first().and_then(|_| marks(state, machine)))
            .unwrap_or_default(),
        images: Vec::new(),
        boot: Box::new(machine.spec.provider_spec.boot_settings()),
        proxy_and_registries: proxy_and_registries(state, machine).map(Box::new),
        balancers: cluster
            .status
            .as_ref()
            .map(|own| own.load_balancers.clone())
            .unwrap_or_default(),
    })
}

fn proxy_and_registries(state: &State, machine: &Machine) -> Option<ResolvedProxyAndRegistries> {
    let (namespace, pool) = (machine.namespace()?, machine.labels().get(keys::POOL_LABEL)?);
    let settings = state
        .snapshot
        .scopes
        .get(&namespace)?
        .pools
        .get(pool)?
        .spec
        .node
        .proxy_and_registries
        .clone();
    validation::proxy_and_registries("", &settings).ok()?;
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
    Some(ResolvedProxyAndRegistries {
        logins: settings.secrets().map(login).collect::<Option<_>>()?,
        settings,
    })
}

/// Absent while the cluster is out of sight, and with them the devices of those classes.
fn marks(state: &State, machine: &Machine) -> Option<Vec<String>> {
    let (scope, name) = (state.snapshot.scopes.get(&machine.namespace()?)?, machine.name_any());
    let stockman_planner::Workload::Seen(nodes) = &scope.workload else { return None };
    Some(stockman_planner::marks(scope, &name, &nodes.get(&name)?.shape.labels))
}
