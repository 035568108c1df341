//! Version 1 of the protocol between a manager and its agents.
//!
//! Agents outlive managers, so within a version fields are only added, each with a default.

use std::{
    collections::BTreeMap,
    fmt,
    net::{Ipv4Addr, SocketAddrV4},
    time::Duration,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use crate::revision::File;
use crate::{
    Balancer, BootSettings, ControlPlaneSettings, Digest, Foundation, IngressRule, MachineId,
    MachineType, Oidc, ProviderId, ProxyAndRegistries, Revision, Taint,
    etcd::{MemberChange, MemberList},
    shell::ShellRequest,
    text,
};

pub const ENROL: &str = "/agent/v1/enrol";
pub const SYNC: &str = "/agent/v1/sync";
pub const CERTIFICATES: &str = "/agent/v1/certificates";
/// The agent itself, for a new machine. It needs no certificate.
pub const PROGRAM: &str = "/agent/v1/program";
pub const FILES: &str = "/agent/v1/files";
pub const COMMANDS: &str = "/agent/v1/errands";
pub const UPLOADS: &str = "/agent/v1/uploads";
pub const SHELLS: &str = "/agent/v1/shells";

/// From 1, a control-plane machine's agent takes `issuers` and `keys`, and every agent `managerCa`.
pub const PROTOCOL_MINOR: u32 = DEPRECATED_APIS_SINCE_MINOR;
/// From this one, a control-plane machine's agent serves the resource metrics API.
pub const METRICS_SINCE_MINOR: u32 = 2;
/// From this one on, an agent answers [`AgentCommand::FindDeprecatedApis`].
pub const DEPRECATED_APIS_SINCE_MINOR: u32 = 3;
/// An API server that dials this gets its own machine's agent, which serves that API. RFC 7600
/// keeps the address from ever being a host's.
pub const METRICS_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 0, 8), 443);

pub const TOKEN_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// How long the manager holds a sync request open when it has nothing new.
pub const SYNC_HOLD: Duration = Duration::from_secs(20);

/// Text that `Debug` does not show, so that it cannot reach a log by accident.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Sensitive(pub String);

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// All that a new machine is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UserData {
    pub manager_url: String,
    /// Managers that may take over before the agent has enrolled.
    #[serde(default)]
    pub other_managers: Vec<String>,
    /// The only certificate authority that the agent trusts, until a node configuration names another.
    pub manager_ca: String,
    pub machine: MachineId,
    pub token: Sensitive,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EnrolRequest {
    pub machine: MachineId,
    pub token: Sensitive,
    pub csr: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Enrolment {
    pub certificate: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncRequest {
    /// The version of the node configuration that the agent holds.
    pub revision: Option<Digest>,
    pub report: Report,
    /// The commands that it has received and not yet answered.
    #[serde(default)]
    pub working_on: Vec<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncResponse {
    /// Present when the agent's is out of date.
    pub update: Option<VersionedNodeConfig>,
    /// Each an [`AgentCommand`], unparsed, so that an agent can refuse one that is newer than itself.
    #[serde(rename = "errands")]
    pub commands: Vec<(u64, Value)>,
}

/// A question or a single step, whose answer the manager waits for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AgentCommand {
    /// Answered with a [`LogChunk`].
    ReadLog(LogRequest),
    /// Answered with a [`MemberList`].
    #[serde(rename = "readRoster")]
    ReadMemberList,
    /// Refused unless the members are still as expected.
    ChangeMembers { expected: MemberList, change: MemberChange },
    /// A snapshot of etcd is uploaded under the command's id before the answer.
    UploadSnapshot,
    /// The agent dials the manager under the command's id, and runs the program over that connection.
    OpenShell(ShellRequest),
    /// Answered with each [`DeprecatedApiUse`] that the audit log shows since then.
    FindDeprecatedApis { since: jiff::Timestamp },
}

/// One client's requests to an API that a later Kubernetes release no longer serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeprecatedApiUse {
    /// Like `1.32`.
    pub removed_in: String,
    /// Like `flowschemas.v1beta3.flowcontrol.apiserver.k8s.io`.
    pub api: String,
    pub user: String,
    /// The start of its user agent.
    pub program: String,
}

impl DeprecatedApiUse {
    /// An agent reports no more than this many, those that are removed soonest first.
    pub const MOST: usize = 100;

    /// A client chooses its own user agent, and a cluster's owner its users' names.
    pub fn bounded(self) -> Self {
        let cut = |text: String| text.chars().filter(|own| !own.is_control()).take(128).collect();
        let Self { api, removed_in, user, program } = self;
        Self { api: cut(api), removed_in: cut(removed_in), user: cut(user), program: cut(program) }
    }
}

pub type CommandReply = Result<Value, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionedNodeConfig {
    pub id: Digest,
    #[serde(rename = "assignment")]
    pub node_config: NodeConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub health: Health,
    /// The generation of the authorities that signed the certificates in use.
    #[serde(default)]
    pub authority: u32,
    /// The image archives that were tried, each with the error that it gave, if any.
    pub images: BTreeMap<Digest, Option<String>>,
    /// The clients that its API server is limited to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clients: Option<Vec<IpNet>>,
    /// It has its last certificates, and takes no more orders.
    #[serde(default)]
    pub detached: bool,
    /// The id of the revision that `health` is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Digest>,
    /// The failure in `health` is of a program that exits as soon as it starts, again and again.
    #[serde(default, rename = "crashLoop")]
    pub crash_loop: bool,
    /// What it runs, while its node configuration lists no programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<Revision>,
    /// Its etcd member has raised or heard an alarm.
    #[serde(default, rename = "etcdAlarm")]
    pub etcd_alarm: bool,
    /// The agent's [`PROTOCOL_MINOR`].
    #[serde(default, rename = "protocolMinor")]
    pub protocol_minor: u32,
    /// The digest of the `issuers` that its API server has been seen to trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuers: Option<Digest>,
    /// The digest of the `managerCa` that it has stored.
    #[serde(default, rename = "managerCa", skip_serializing_if = "Option::is_none")]
    pub manager_ca: Option<Digest>,
    /// Its cloud has given notice that this spot machine is about to be taken away.
    #[serde(default, skip_serializing_if = "crate::schema::is_default")]
    pub interrupted: bool,
    /// What keeps it from doing its job, though its programs may all run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// The digest of an old certificate that its kubelet still shows to whoever dials its address.
    #[serde(default, rename = "staleCertificate", skip_serializing_if = "Option::is_none")]
    pub stale_certificate: Option<Digest>,
}

impl Report {
    /// Far more images, clients or programs than a machine has.
    const MOST_ENTRIES: usize = 1000;
    /// What is installed is stored on the Machine, so it has to be small.
    const MOST_INSTALLED_BYTES: usize = 16 << 10;

    /// An agent runs on a tenant's machine, so nothing in its report may be large.
    pub fn bounded(mut self) -> Self {
        if let Health::Failing(cause) = self.health {
            self.health = Health::Failing(text::bounded(cause));
        }
        self.obstacle = self.obstacle.map(text::bounded);
        let images = self.images.into_iter().take(Self::MOST_ENTRIES);
        self.images = images.map(|(image, error)| (image, error.map(text::bounded))).collect();
        self.clients.iter_mut().for_each(|clients| clients.truncate(Self::MOST_ENTRIES));
        self.installed.take_if(|found| json!(found).to_string().len() > Self::MOST_INSTALLED_BYTES);
        self
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    #[default]
    Starting,
    Healthy,
    Failing(String),
}

/// What a machine is to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeConfig {
    pub name: String,
    pub address: Ipv4Addr,
    pub cluster: Foundation,
    /// The endpoint's URL.
    pub server: String,
    /// The control-plane machines. Empty in a cluster that someone else runs.
    pub control_plane: Vec<Ipv4Addr>,
    pub cluster_ca: String,
    /// The generation of the authorities that sign. Older certificates are replaced at once.
    pub authority: u32,
    pub certificate_seconds: u64,
    /// How many restores have finished. After one, the cluster may have forgotten this node.
    pub restores: u32,
    /// The URL of every manager of this store.
    pub managers: Vec<String>,
    /// Present once the managers' authority has been rotated. The agent then trusts no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager_ca: Option<String>,
    /// The id of the revision that is pinned on its Machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Digest>,
    /// The program that the agent replaces itself with. Absent: the one that the machine boots.
    pub agent: Option<File>,
    pub built_in_network: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firewall: Option<Firewall>,
    /// The address that the provider gives for each machine with an agent, this one included. No
    /// Node's word counts against it. Empty: not known.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub machines: BTreeMap<String, Ipv4Addr>,
    /// This node configuration is the last.
    #[serde(default)]
    pub detached: bool,
    /// Programs and libraries, by their path under the install folder. Empty: those that it has.
    pub files: BTreeMap<String, File>,
    #[serde(rename = "duty")]
    pub role_config: RoleConfig,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Firewall {
    /// The cluster's own machines, which are always let in.
    pub peers: Vec<Ipv4Addr>,
    pub admits: Admitted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Admitted {
    ToApiServer { clients: Vec<IpNet>, managers: Vec<Ipv4Addr> },
    ToWorker(Vec<IngressRule>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RoleConfig {
    ControlPlane(ControlPlaneConfig),
    Worker(WorkerConfig),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneConfig {
    pub member_name: String,
    pub origin: Origin,
    /// An etcd that starts from a snapshot counts on from at least this revision.
    #[serde(default, skip_serializing_if = "crate::schema::is_default")]
    pub first_etcd_revision: u64,
    /// False once its API server is to stop.
    pub serves: bool,
    /// Whatever its components dial is dialled by one of the cluster's nodes.
    #[serde(default, skip_serializing_if = "crate::schema::is_default")]
    pub dials_through_nodes: bool,
    pub oidc: Option<Box<Oidc>>,
    pub etcd_ca: String,
    pub front_proxy_ca: String,
    #[serde(flatten)]
    pub keys: Box<ApiServerKeys>,
    /// A certificate for each personal kubeconfig that works. The API server trusts them for clients.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub issuers: Vec<String>,
    /// How long a silent Node still counts as Ready.
    pub node_grace_seconds: u32,
    #[serde(default)]
    pub settings: Box<ControlPlaneSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiServerKeys {
    /// It signs service accounts' tokens.
    pub service_account_key: Sensitive,
    /// It encrypts Secrets.
    pub encryption_key: Sensitive,
    /// The generation of those two.
    #[serde(default = "crate::schema::one")]
    pub key_generation: u32,
    /// The public keys of other generations whose tokens are accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verifying_keys: Vec<String>,
    /// Other generations' encryption keys. The earliest stay, since a backup may need them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decrypting_keys: Vec<(u32, Sensitive)>,
}

/// Where a member that has no data yet gets it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Empty,
    Snapshot(File),
    /// From the other members, once it has been added to them.
    Peers,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerConfig {
    pub provider_id: ProviderId,
    pub machine_type: MachineType,
    /// The kernel and disk are shared with other machines, so the kubelet sees more than it has.
    pub shares_host: bool,
    /// Its network drops packets from pods' addresses, so they are all sent through VXLAN.
    #[serde(default)]
    pub tunnels_pods: bool,
    /// False where the cluster runs kube-proxy, or its like, in pods of its own.
    pub runs_proxy: bool,
    /// Set as the Node registers, so that no pod slips in before the manager has seen it.
    pub taints: Vec<Taint>,
    /// The marks of the `suitableNodes` that its Node meets, for its devices to carry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// Image archives, to be imported in this order.
    pub images: Vec<File>,
    #[serde(default)]
    pub boot: Box<BootSettings>,
    /// Absent while it is invalid or a Secret is missing, and the machine then keeps what it has.
    #[serde(default, rename = "reach")]
    pub proxy_and_registries: Option<Box<ResolvedProxyAndRegistries>>,
    #[serde(default)]
    pub balancers: Vec<Balancer>,
    /// The kubelet leaves its Node to a cloud controller to initialise.
    #[serde(default, skip_serializing_if = "crate::schema::is_default")]
    pub external_cloud_provider: bool,
    /// The kubelet restarts when this changes. It is the certificate that it was last restarted for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_restart: Option<Digest>,
    /// Set on a spot machine. No other machine's agent asks a metadata service for anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interruption_notices: Option<InterruptionNotices>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InterruptionNotices {
    pub protocol: NoticeProtocol,
    /// Takes the place of the metadata service's usual address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
}

/// The part of a cloud's metadata service that announces the end of a spot machine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NoticeProtocol {
    Ec2InstanceAction,
    GcePreemption,
    AzureScheduledEvents,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResolvedProxyAndRegistries {
    pub settings: ProxyAndRegistries,
    /// By Secret: its user and password.
    pub logins: BTreeMap<String, (String, Sensitive)>,
}

/// A certificate that a machine may ask for. The manager alone decides what it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Identity {
    Etcd,
    EtcdClient,
    ApiServer,
    ApiServerClient,
    FrontProxyClient,
    ControllerManager,
    Scheduler,
    KubeletClient,
    KubeletServer,
    KubeProxy,
}

impl RoleConfig {
    pub fn identities(&self) -> &'static [Identity] {
        use Identity::*;
        match self {
            RoleConfig::Worker(role_config) if role_config.runs_proxy => {
                &[KubeletClient, KubeletServer, KubeProxy]
            }
            RoleConfig::Worker(_) => &[KubeletClient, KubeletServer],
            // It reads the Nodes as kube-proxy, to learn which tunnel leads to which pods.
            RoleConfig::ControlPlane(_) => &[
                Etcd,
                EtcdClient,
                ApiServer,
                ApiServerClient,
                FrontProxyClient,
                ControllerManager,
                Scheduler,
                KubeProxy,
            ],
        }
    }
}

/// Signing requests on the way in, certificates on the way out.
pub type PemByIdentity = BTreeMap<Identity, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRequest {
    pub component: String,
    /// Where the previous chunk ended. Without it, the last `lines` lines are read.
    pub offset: Option<u64>,
    pub lines: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogChunk {
    pub text: String,
    pub end: u64,
}

/// The APIService of the resource metrics API.
pub const METRICS_API: &str = "v1beta1.metrics.k8s.io";
/// The Service in `kube-system` that leads to [`METRICS_ADDRESS`].
pub const METRICS_SERVICE: &str = "stockman-metrics";

/// The images that Stockman builds. Their host is `localhost`, so no registry is ever asked.
pub mod image {
    pub const PAUSE: &str = "localhost/stockman/pause:builtin";
    pub const COREDNS: &str = "localhost/stockman/coredns:builtin";
    pub const BUSYBOX: &str = "localhost/stockman/busybox:builtin";
}

/// Where every machine keeps the programs of its [`NodeConfig`].
pub const INSTALL_DIR: &str = "/opt/stockman";
/// A machine may come with files here, named by checksum. The agent downloads the rest.
pub const PRELOADED_DIR: &str = "/opt/stockman/preloaded";
/// The agent that a machine starts when it boots, and again whenever its agent exits.
pub const BOOT_AGENT: &str = "/opt/stockman/stockman";
/// Where a machine keeps one log for each of its programs.
pub const LOG_DIR: &str = "/var/log/stockman";
pub const USER_DATA_FILE: &str = "/etc/stockman/user-data.json";
/// On `local`: a folder that all of a cluster's machines share. It holds a folder for each volume.
pub const VOLUMES_DIR: &str = "/var/lib/stockman-volumes";
/// In a volume's folder there: the id of the boot that has it mounted, and the name of its node.
pub const VOLUME_HOLDER: &str = "holder.json";
/// Where a machine mounts each volume's image.
pub const VOLUME_MOUNTS_DIR: &str = "/run/stockman-volumes";
/// Among the volumes: a file for each boot of a machine, named by its boot id and locked until it ends.
pub const BOOTS: &str = ".boots";
