//! The whole agent on a simulated machine, whose programs are shell scripts.

use serde_json::json;
use stockman_api::{
    Digest,
    agent::{File, Health, NodeConfig, Origin, PRELOADED_DIR, SyncResponse},
};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::{
    protocol::Storage,
    testing::{
        HttpsServer, SimulatedMachine, SimulatedManager, control_plane_role, file_of, spawn, until,
        versioned, worker_role,
    },
};

/// It notes its flags, and then runs under its own name until the test's folder is gone.
const SERVER: &str = r#"echo "$@" >> "$0.args"
    exec -a "$0" /bin/sh -c 'while [ -e "$0.args" ]; do sleep 0.1; done' "$0""#;
const SERVERS: [&str; 7] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "containerd",
    "kubelet",
    "kube-proxy",
];

struct Setup {
    machine: SimulatedMachine,
    manager: SimulatedManager,
    api_server: HttpsServer,
}

impl Setup {
    async fn new() -> Self {
        let mut machine = SimulatedMachine::new();
        let manager = SimulatedManager::start(&machine).await;
        let api_server =
            machine.serve(|request| (request.path == "/readyz").then(|| (200, Vec::new()))).await;
        machine.layout.ports.api = api_server.port;
        // To the agent this is an etcd that listens, and that gives no status.
        machine.layout.ports.etcd = api_server.port;
        machine.write(USER_DATA_FILE, &json!(manager.user_data()).to_string());
        machine.write("/proc/self/exe", "agent");
        Self { machine, manager, api_server }
    }

    fn preload(&self, script: &str) -> File {
        self.machine.write_script("/draft", script);
        let draft = self.machine.layout.path("/draft");
        let file = disk::measure(&draft).unwrap();
        let folder = self.machine.layout.path(PRELOADED_DIR);
        fs_err::create_dir_all(&folder).unwrap();
        fs_err::rename(draft, folder.join(file.sha256.to_string())).unwrap();
        file
    }

    /// Gives the node configuration its agent and its programs.
    fn pinned(&self, mut node_config: NodeConfig) -> NodeConfig {
        let server = self.preload(SERVER);
        node_config.files = SERVERS.map(|name| (format!("bin/{name}"), server)).into();
        node_config.files.insert("bin/nft".into(), self.preload(r#"cat > "$0.args""#));
        node_config.files.insert("cni/ptp".into(), self.manager.offer("ptp"));
        node_config.agent = Some(file_of("agent"));
        node_config.revision = Some(Digest::of("first"));
        node_config.server = self.api_server.url();
        node_config
    }

    fn start(&self) -> AbortOnDropHandle<Result<Infallible>> {
        spawn(run_in(self.machine.layout.clone()))
    }

    /// Gives the agent a node configuration, and waits for a report that meets the condition.
    async fn send(&self, node_config: &NodeConfig, condition: impl Fn(&Report) -> bool) -> Report {
        let update = versioned(node_config.clone());
        let last = || self.manager.syncs().pop().filter(|sync| sync.revision == Some(update.id));
        until(|| {
            // An answer is lost if the agent has just dropped its request for a newer report.
            let sync = last();
            let answer = SyncResponse { update: Some(update.clone()), commands: Vec::new() };
            self.manager.state.lock().sync_responses =
                sync.is_none().then_some(answer).into_iter().collect();
            sync.is_some_and(|sync| condition(&sync.report))
        })
        .await;
        last().unwrap().report
    }

    fn args(&self, program: &str) -> String {
        self.machine.read(&format!("/opt/stockman/bin/{program}.args"))
    }

    async fn until_started(&self, programs: &[&str]) {
        until(|| programs.iter().all(|program| !self.args(program).is_empty())).await;
    }

    fn is_running(&self, program: &str) -> bool {
        let layout = &self.machine.layout;
        let supervisor =
            stockman_supervisor::Supervisor::new(layout.programs_dir(), layout.log_dir());
        supervisor.is_running(program).unwrap()
    }
}

fn is_healthy(report: &Report) -> bool {
    report.health == Health::Healthy
}

fn is_failing(report: &Report) -> bool {
    matches!(report.health, Health::Failing(_))
}

#[tokio::test]
async fn the_agent_runs_only_on_a_machine_with_user_data() {
    let machine = SimulatedMachine::new();
    assert!(matches!(run_in(machine.layout.clone()).await, Err(Error::NoUserData)));
}

#[tokio::test]
async fn a_worker_installs_its_programs_runs_them_and_reports_its_revision() {
    let setup = Setup::new().await;
    let _agent = setup.start();
    let node_config = setup.pinned(setup.machine.worker());
    let report = setup.send(&node_config, is_healthy).await;
    let expected = Report {
        health: Health::Healthy,
        authority: 1,
        revision: node_config.revision,
        protocol_minor: stockman_api::agent::PROTOCOL_MINOR,
        ..Report::default()
    };
    assert_eq!(report, expected);
    setup.until_started(&["containerd", "kubelet", "kube-proxy"]).await;
    assert!(setup.args("kubelet").ends_with("--hostname-override=node --node-ip=127.0.0.1\n"));
    assert_eq!(setup.machine.read("/opt/cni/bin/ptp"), "ptp");
    assert_eq!(setup.machine.read("/proc/sys/net/ipv4/ip_forward"), "1");
    assert!(setup.machine.read("/etc/protocols").contains("tcp 6"));
    assert_eq!(setup.args("nft"), "");

    // A Machine that has no revision keeps its programs, and tells the manager which they are.
    let unpinned = NodeConfig { files: Default::default(), revision: None, ..node_config.clone() };
    let report = setup.send(&unpinned, |report| report.installed.is_some()).await;
    assert_eq!(report.installed.unwrap().files, node_config.files);
}

#[tokio::test]
async fn a_machine_boots_from_its_stored_node_configuration_while_the_manager_is_away() {
    let setup = Setup::new().await;
    let mut node_config = setup.pinned(setup.machine.worker());
    node_config.files.insert("cni/ptp".into(), setup.preload(""));
    setup.machine.issue_certificates(&node_config);
    StateDir::of(&setup.machine.layout).store_node_config(&versioned(node_config)).unwrap();
    setup.manager.state.lock().refusal = Some(503);
    let _agent = setup.start();
    setup.until_started(&["containerd", "kubelet"]).await;
    assert!(setup.manager.syncs().is_empty());
}

#[tokio::test]
async fn new_programs_wait_for_their_agent_and_the_machine_works_meanwhile() {
    let setup = Setup::new().await;
    let _agent = setup.start();
    let first = setup.pinned(setup.machine.worker());
    setup.send(&first, is_healthy).await;
    let mut second = first.clone();
    second.agent = Some(file_of("an agent that the manager lacks"));
    second.revision = Some(Digest::of("second"));
    second.files.insert("bin/new".into(), setup.manager.offer("new"));
    second.authority = 2;
    let report = setup.send(&second, |report| report.authority == 2).await;
    assert_eq!((report.revision, report.health), (first.revision, Health::Healthy));
    assert_eq!(setup.machine.read("/opt/stockman/bin/new"), "");
}

#[tokio::test]
async fn a_step_that_fails_is_reported_and_holds_up_the_kubelet_but_not_the_ssh_keys() {
    let setup = Setup::new().await;
    let _agent = setup.start();
    let mut node_config = setup.pinned(setup.machine.worker());
    let role_config = worker_role(&mut node_config);
    role_config.boot.commands = vec!["echo no disk; false".to_owned()];
    role_config.proxy_and_registries.get_or_insert_default().settings.ssh_keys = vec!["key".into()];
    let report = setup.send(&node_config, is_failing).await;
    assert_eq!(
        report.health,
        Health::Failing("commands[0] ended with exit status: 1: no disk".into())
    );
    assert!(setup.machine.read("/root/.ssh/authorized_keys").starts_with("key "));
    assert_eq!(setup.args("kubelet"), "");
}

#[tokio::test]
async fn a_control_plane_machine_serves_behind_its_firewall_until_it_is_told_to_stop() {
    let setup = Setup::new().await;
    setup.machine.write("/var/lib/etcd/member/wal/0", "");
    let _agent = setup.start();
    let mut node_config = setup.pinned(setup.machine.control_plane());
    let admits = json!({ "toApiServer": { "clients": ["192.0.2.0/24"], "managers": [] } });
    node_config.firewall =
        serde_json::from_value(json!({ "peers": [], "admits": admits })).unwrap();
    let report = setup.send(&node_config, is_healthy).await;
    assert_eq!(json!(report.clients), json!(["192.0.2.0/24"]));
    assert!(setup.args("nft").contains("ip saddr 192.0.2.0/24 accept"));
    until(|| SERVERS[..4].iter().all(|program| setup.is_running(program))).await;

    control_plane_role(&mut node_config).serves = false;
    node_config.firewall = None;
    let report = setup.send(&node_config, |report| report.health == Health::Starting).await;
    assert_eq!(report.clients, None);
    assert!(!setup.args("nft").contains("accept"));
    assert!(setup.is_running("etcd") && !setup.is_running("kube-apiserver"));
}

#[tokio::test]
async fn a_member_that_has_voted_and_lost_its_data_never_starts_afresh() {
    let setup = Setup::new().await;
    let _agent = setup.start();
    // The simulated etcd writes no data, so each pass after the first finds it gone.
    let mut node_config = setup.pinned(setup.machine.control_plane());
    setup.send(&node_config, |report| report.authority == 1).await;
    node_config.restores += 1;
    let report = setup.send(&node_config, is_failing).await;
    assert!(json!(report.health).to_string().contains("etcd is gone; replace this machine"));
    assert!(setup.machine.layout.state_file("etcd-voted").exists());
}

#[tokio::test]
async fn a_joining_member_waits_to_be_added_and_serves_nothing_until_it_votes() {
    let setup = Setup::new().await;
    let _agent = setup.start();
    let mut node_config = setup.pinned(setup.machine.control_plane());
    control_plane_role(&mut node_config).origin = Origin::Peers;
    let report = setup.send(&node_config, |report| report.authority == 1).await;
    assert_eq!((report.health, setup.args("etcd")), (Health::Starting, String::new()));

    setup.machine.write("/var/lib/stockman/etcd-peers.json", r#"["first=https://first"]"#);
    node_config.authority = 2;
    setup.send(&node_config, |report| report.authority == 2).await;
    setup.until_started(&["etcd"]).await;
    assert!(setup.args("etcd").contains("--initial-cluster=first=https://first,node="));
    assert!(!setup.machine.layout.state_file("etcd-voted").exists());
}

#[tokio::test]
async fn a_restored_member_starts_from_its_snapshot_which_is_then_removed() {
    let setup = Setup::new().await;
    let _agent = setup.start();
    let mut node_config = setup.pinned(setup.machine.control_plane());
    let etcdutl = r#"[ $2 = status ] && echo '{"revision": 1}' && exit
        mkdir -p "$5/member" && cp "$3" "$5/member/wal""#;
    node_config.files.insert("bin/etcdutl".into(), setup.preload(etcdutl));
    let snapshot = setup.manager.offer("snapshot");
    control_plane_role(&mut node_config).origin = Origin::Snapshot(snapshot);
    setup.send(&node_config, is_healthy).await;
    assert_eq!(setup.machine.read("/var/lib/etcd/member/wal"), "snapshot");
    assert_eq!(setup.machine.read(&format!("/opt/stockman/downloaded/{}", snapshot.sha256)), "");
}
