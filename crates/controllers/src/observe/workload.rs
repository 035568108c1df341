//! The connection to a cluster's own API server, and the watches that last as long as it answers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{Client, ResourceExt, config::Kubeconfig, runtime::watcher};
use stockman_api::{Machine, Power, Role};
use stockman_pki::Profile;
use stockman_planner::Workload;
use stockman_tasks::supervise;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Fleet, act::simulated, describe, external, fleet::State};

const PROBE_EVERY: Duration = Duration::from_secs(5);
/// The client's certificate is made anew with each connection, long before it could expire.
const RECONNECT_AFTER: Duration = stockman_pki::DAY;

#[derive(Default)]
pub struct Observer(Option<(Target, AbortOnDropHandle<()>)>);

#[derive(Clone, PartialEq)]
struct Target {
    uid: String,
    /// The Secret with its kubeconfig, for a cluster that exists already.
    secret: Option<String>,
    /// Its endpoint admits only some clients.
    restricted: bool,
}

impl Observer {
    /// Starts or stops observing, to match the namespace as it now is.
    pub fn follow(&mut self, fleet: &Arc<Fleet>, namespace: &str) {
        let mut state = fleet.state();
        let target = target(&state, namespace);
        if target.is_some() && target.as_ref() == self.0.as_ref().map(|(observed, _)| observed) {
            return;
        }
        state.cluster_clients.remove(namespace);
        let listed =
            state.snapshot.sites.keys().all(|site| state.snapshot.inventories.contains_key(site));
        let scope = state.scope(namespace);
        scope.addons = None;
        scope.workload = if target.is_none() && listed {
            Workload::Unreachable("its control-plane machine is not running".to_owned())
        } else {
            Workload::NotTried
        };
        self.0 = target.map(|target| {
            let (fleet, namespace, observed) =
                (fleet.clone(), namespace.to_owned(), target.clone());
            let start = move || observe(fleet.clone(), namespace.clone(), observed.clone());
            (target, AbortOnDropHandle::new(supervise("watches a cluster", start)))
        });
    }
}

/// Only while a control-plane machine runs. Before that, the host may have no route to the
/// endpoint, and would send the requests to its default gateway.
fn target(state: &State, namespace: &str) -> Option<Target> {
    let scope = state.snapshot.scopes.get(namespace)?;
    let cluster = scope.cluster()?;
    let target = Target {
        uid: cluster.uid()?,
        secret: cluster.spec.kubeconfig_secret.clone(),
        restricted: cluster.allowed_clients().is_some(),
    };
    state.server(cluster, cluster.trusted_authority())?;
    let Some(endpoint) = cluster.endpoint() else { return Some(target) };
    let instances = &state.snapshot.inventories.get(&endpoint.site)?.instances;
    let serves =
        |machine: &&Machine| machine.resolved_spec().is_some_and(|a| a.role == Role::ControlPlane);
    let mut instances =
        scope.machines.values().filter(serves).filter_map(|m| instances.get(&m.uid()?)).flatten();
    instances.find(|instance| matches!(instance.power, Power::Running { .. }))?;
    Some(target)
}

async fn observe(fleet: Arc<Fleet>, namespace: String, target: Target) {
    let mut renewals = simulated::Renewals::new();
    // After a panic, what the last run saw must not pass for the present.
    if matches!(fleet.state().scope(&namespace).workload, Workload::Seen(_)) {
        record(&fleet, &namespace, Workload::Unreachable("its watch has failed".to_owned()));
    }
    loop {
        let client = reach(&fleet, &namespace, &target).await;
        fleet.state().cluster_clients.insert(namespace.clone(), client.clone());
        let answering = async {
            loop {
                sleep(PROBE_EVERY).await;
                probe(&client).await?;
            }
        };
        let Err(cause): Result<Infallible, String> = tokio::select! {
            failed = answering => failed,
            failed = super::nodes::follow(&fleet, &namespace, &client) => failed,
            never = simulated::keep_alive(&fleet, &namespace, &client, &mut renewals) => Ok(never),
            never = super::demand::follow(&fleet, &namespace, &client) => Ok(never),
            never = super::contents::follow(&fleet, &namespace, &client) => Ok(never),
            () = sleep(RECONNECT_AFTER) => continue,
        };
        if probe(&client).await.is_err() {
            fleet.state().cluster_clients.remove(&namespace);
            record(&fleet, &namespace, Workload::Unreachable(cause));
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn reach(fleet: &Arc<Fleet>, namespace: &str, target: &Target) -> Client {
    let began = Instant::now();
    loop {
        // With credentials made or read afresh, since they may be what is wrong.
        let tried = Instant::now();
        let cause = match connect(fleet, namespace, target).await {
            Ok(client) => match probe(&client).await {
                Ok(()) => return client,
                Err(cause) => cause,
            },
            Err(cause) => cause.to_string(),
        };
        record(fleet, namespace, Workload::Unreachable(cause));
        // Eager while the cluster is likely to be starting, unless asking is what slows it down.
        let pause = (began.elapsed() / 50).max(tried.elapsed().min(Duration::from_millis(200)) * 2);
        sleep(pause.clamp(Duration::from_millis(100), PROBE_EVERY)).await;
    }
}

async fn connect(
    fleet: &Fleet,
    namespace: &str,
    target: &Target,
) -> Result<Client, Box<dyn std::error::Error + Send + Sync>> {
    let kubeconfig = if let Some(secret) = &target.secret {
        external::read(fleet, namespace, &target.uid, secret).await?.kubeconfig.clone()
    } else {
        let state = fleet.state();
        let cluster = state.snapshot.scopes.get(namespace).and_then(|scope| scope.cluster());
        let known = cluster.and_then(|cluster| {
            let trusted = cluster.trusted_authority();
            Some((state.managers_server(cluster)?.0, state.credentials(cluster)?, trusted))
        });
        let (server, credentials, trusted) = known.ok_or("its credentials are gone")?;
        let user = credentials
            .ca
            .issue(&Profile::client("stockman:manager").in_group("system:masters"))?;
        stockman_pki::kubeconfig::new(
            "cluster",
            &server,
            &credentials.roots_for_clients(trusted),
            &user,
        )
    };
    let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig)?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.proxy_url = None;
    config.connect_timeout = Some(Duration::from_secs(1));
    // A refused eviction is an answer, and the planner decides when to ask again.
    config.default_retry = false;
    Ok(config.try_into()?)
}

pub(crate) async fn probe(client: &Client) -> Result<(), String> {
    let request =
        http::Request::get("/readyz").body(Vec::new()).map_err(|error| error.to_string())?;
    match timeout(PROBE_EVERY, client.request_text(request)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(kube::Error::Api(_))) => Err("it is not ready".to_owned()),
        Ok(Err(error)) => Err(describe(&error)),
        Err(_) => Err("the request timed out".to_owned()),
    }
}

pub fn record(fleet: &Arc<Fleet>, namespace: &str, workload: Workload) {
    let is_seen = matches!(workload, Workload::Seen(_));
    fleet.state().observed(namespace, workload, Timestamp::now());
    if is_seen {
        fleet.node_configs.send_replace(());
    }
    fleet.wake(namespace);
}

/// When the endpoint moves, an idle watch falls silent and no error says so. Short ones bound that.
pub fn watch_config() -> watcher::Config {
    watcher::Config::default().timeout(8)
}
