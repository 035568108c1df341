//! The connection to a cluster's own API server, and the watches that last as long as it answers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{Client, config::Kubeconfig};
use stockman_api::{ClusterUid, Fault, Machine, Power, Role, validation};
use stockman_pki::Profile;
use stockman_planner::Workload;
use stockman_tasks::supervise;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{allowance, contents, demand, nodes, watch::probe};
use crate::{context::Context, external};

const PROBE_EVERY: Duration = Duration::from_secs(5);
/// The client's certificate is made anew with each connection, long before it could expire.
const RECONNECT_AFTER: Duration = stockman_pki::DAY;

#[derive(Default)]
pub struct Observer(Option<(Target, AbortOnDropHandle<()>)>);

#[derive(Clone, PartialEq)]
struct Target {
    uid: ClusterUid,
    /// The Secret with its kubeconfig, for a cluster that exists already.
    secret: Option<String>,
    /// Its endpoint admits only some clients.
    restricted: bool,
}

impl Observer {
    /// Starts or stops observing, to match the namespace as it now is.
    pub fn follow(&mut self, context: &Arc<Context>, namespace: &str) {
        let target = target(context, namespace);
        if target.is_some() && target.as_ref() == self.0.as_ref().map(|(observed, _)| observed) {
            return;
        }
        // The last observer is stopped first, or it could put back what is cleared here.
        self.0 = None;
        context.cluster_clients.lock().remove(namespace);
        let fleet = context.state.unscoped();
        let are_sites_listed = fleet.sites.keys().all(|site| fleet.inventories.contains_key(site));
        context.state.update_scope(namespace, |scope| {
            scope.addons = None;
            scope.workload = if target.is_none() && are_sites_listed {
                Workload::Unreachable("its control-plane machine is not running".to_owned())
            } else {
                Workload::NotTried
            };
        });
        self.0 = target.map(|target| {
            let context = context.clone();
            let namespace = namespace.to_owned();
            let observed = target.clone();
            let start = move || observe(context.clone(), namespace.clone(), observed.clone());
            (target, AbortOnDropHandle::new(supervise("watches a cluster", start)))
        });
    }
}

/// Only while a control-plane machine runs. Before that, the host may have no route to the
/// endpoint, and would send the requests to its default gateway.
fn target(context: &Context, namespace: &str) -> Option<Target> {
    let (snapshot, secrets) = context.state.cluster(namespace)?;
    let scope = snapshot.scopes.get(namespace)?;
    let cluster = scope.cluster()?;
    let target = Target {
        uid: cluster.cluster_uid().clone(),
        secret: cluster.spec.kubeconfig_secret.clone(),
        restricted: cluster.allowed_clients().is_some(),
    };
    secrets.api_server(cluster, cluster.trusted_authority())?;
    let Some(endpoint) = cluster.endpoint() else { return Some(target) };
    let instances = &snapshot.inventories.get(&endpoint.site)?.instances;
    let serves =
        |machine: &&Machine| machine.resolved_spec().is_some_and(|a| a.role == Role::ControlPlane);
    let mut instances = scope
        .machines
        .values()
        .filter(serves)
        .filter_map(|machine| instances.get(machine.machine_uid()))
        .flatten();
    instances.find(|instance| matches!(instance.power, Power::Running { .. }))?;
    Some(target)
}

async fn observe(context: Arc<Context>, namespace: String, target: Target) {
    // After a panic, what the last run saw must not pass for the present.
    if context
        .state
        .scope(&namespace)
        .is_some_and(|scope| matches!(scope.workload, Workload::Seen(_)))
    {
        record_unreachable(&context, &namespace, Fault::transient("its watch has failed"));
    }
    loop {
        let client = connect_when_ready(&context, &namespace, &target).await;
        context.cluster_clients.lock().insert(namespace.clone(), client.clone());
        let answering = async {
            loop {
                sleep(PROBE_EVERY).await;
                probe(&client).await?;
            }
        };
        let Err(cause): Result<Infallible, Fault> = tokio::select! {
            failed = answering => failed,
            failed = nodes::follow(&context, &namespace, &client) => failed,
            failed = demand::follow(&context, &namespace, &client) => failed,
            failed = contents::follow(&context, &namespace, &client) => failed,
            () = sleep(RECONNECT_AFTER) => continue,
        };
        if allowance::is_exceeded(&cause) {
            record_unreachable(&context, &namespace, cause);
            sleep(allowance::RETRY_AFTER).await;
        } else if let Err(cause) = probe(&client).await {
            context.cluster_clients.lock().remove(&namespace);
            record_unreachable(&context, &namespace, cause);
        } else {
            context.note_setback(&namespace, "follow the cluster", &cause);
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn connect_when_ready(context: &Arc<Context>, namespace: &str, target: &Target) -> Client {
    let began = Instant::now();
    loop {
        // With credentials made or read afresh, since they may be what is wrong.
        let tried = Instant::now();
        let cause = match connect(context, namespace, target).await {
            Ok(client) => match probe(&client).await {
                Ok(()) => return client,
                Err(cause) => cause,
            },
            Err(cause) => cause,
        };
        record_unreachable(context, namespace, cause);
        // Eager while the cluster is likely to be starting, unless asking is what slows it down.
        let pause = (began.elapsed() / 50).max(tried.elapsed().min(Duration::from_millis(200)) * 2);
        sleep(pause.clamp(Duration::from_millis(100), PROBE_EVERY)).await;
    }
}

async fn connect(context: &Context, namespace: &str, target: &Target) -> Result<Client, Fault> {
    let kubeconfig = match &target.secret {
        Some(secret) => {
            external::read(context, namespace, &target.uid, secret).await?.kubeconfig.clone()
        }
        None => managers_kubeconfig(context, namespace)?,
    };
    let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig).map_err(Fault::transient)?;
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    let mut config = config.map_err(Fault::transient)?;
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(1));
    // A refused eviction is an answer, and the planner decides when to ask again.
    config.default_retry = false;
    Client::try_from(config).map_err(Fault::transient)
}

fn managers_kubeconfig(context: &Context, namespace: &str) -> Result<serde_json::Value, Fault> {
    let gone = || Fault::transient("its credentials are gone");
    let cluster = context.cluster(namespace)?;
    // A stored endpoint is checked too, since every use of the cluster begins here.
    if cluster.tenant_name().is_some() {
        let site = context.site(&cluster.spec.site)?;
        validation::tenant_endpoint(&cluster, &site)
            .map_err(|problem| Fault::invalid(problem.to_string()))?;
    }
    let secrets = context.state.secrets(namespace).ok_or_else(gone)?;
    let api_server = secrets.api_server_for_manager(&cluster).ok_or_else(gone)?;
    let credentials = context.cluster_credentials(namespace)?;
    let profile = Profile::client(stockman_api::user::MANAGER).in_group("system:masters");
    let user = credentials.ca.issue(&profile).map_err(Fault::transient)?;
    let roots = credentials.roots_for_clients(cluster.trusted_authority());
    Ok(stockman_pki::kubeconfig::new("cluster", &api_server.url, &roots, &user))
}

fn record_unreachable(context: &Context, namespace: &str, cause: Fault) {
    context.state.observed(namespace, Workload::Unreachable(cause.message), Timestamp::now());
}
