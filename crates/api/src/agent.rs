//! Version 1 of the protocol between a manager and its agents.
//!
//! Agents outlive managers, so within a version fields are only added, each with a default.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Digest, Foundation, MachineId, MachineType, Taint};

pub const ENROL: &str = "/agent/v1/enrol";
pub const SYNC: &str = "/agent/v1/sync";
pub const CERTIFICATES: &str = "/agent/v1/certificates";
pub const FILES: &str = "/agent/v1/files";
pub const LOGS: &str = "/agent/v1/logs";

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
    /// The only certificate authority that the agent trusts.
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
pub struct SyncRequest {
    /// The revision of the assignment that the agent holds.
    pub revision: Option<Digest>,
    pub report: Report,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncResponse {
    /// Present when the agent's is out of date.
    pub update: Option<Revision>,
    pub log_requests: Vec<(u64, LogRequest)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub id: Digest,
    pub assignment: Assignment,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub health: Health,
    /// The image archives that were tried, each with the error that it gave, if any.
    pub images: BTreeMap<Digest, Option<String>>,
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
pub struct Assignment {
    pub name: String,
    pub address: Ipv4Addr,
    pub cluster: Foundation,
    /// The API server's URL.
    pub server: String,
    pub cluster_ca: String,
    pub built_in_network: bool,
    /// Programs and libraries, by their path under the install folder.
    pub files: BTreeMap<String, File>,
    pub duty: Duty,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Duty {
    ControlPlane(ControlPlaneDuty),
    Worker(WorkerDuty),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneDuty {
    pub etcd_ca: String,
    pub front_proxy_ca: String,
    pub service_account_key: Sensitive,
    pub encryption_key: Sensitive,
    /// How long a silent Node still counts as Ready.
    pub node_grace_seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerDuty {
    pub provider_id: String,
    pub machine_type: MachineType,
    /// The kernel and disk are shared with other machines, so the kubelet sees more than it has.
    pub shares_host: bool,
    /// False where the cluster runs kube-proxy, or its like, in pods of its own.
    pub runs_proxy: bool,
    /// Set as the Node registers, so that no pod slips in before the manager has seen it.
    pub taints: Vec<Taint>,
    /// Image archives, to be imported in this order.
    pub images: Vec<File>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub sha256: Digest,
    pub size: u64,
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

impl Duty {
    pub fn identities(&self) -> &'static [Identity] {
        use Identity::*;
        match self {
            Duty::Worker(duty) if duty.runs_proxy => &[KubeletClient, KubeletServer, KubeProxy],
            Duty::Worker(_) => &[KubeletClient, KubeletServer],
            // It keeps routes to pods, and reads the Nodes for that as kube-proxy.
            Duty::ControlPlane(_) => &[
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

pub type LogReply = Result<LogChunk, String>;

/// The images that Stockman builds. Their host is `localhost`, so no registry is ever asked.
pub mod image {
    pub const PAUSE: &str = "localhost/stockman/pause:builtin";
    pub const COREDNS: &str = "localhost/stockman/coredns:builtin";
    pub const BUSYBOX: &str = "localhost/stockman/busybox:builtin";
}

/// Where every machine keeps the programs of its [`Assignment`].
pub const INSTALL_DIR: &str = "/opt/stockman";
/// A machine may come with files here, named by checksum. The agent downloads the rest.
pub const PRELOADED_DIR: &str = "/opt/stockman/preloaded";
pub const USER_DATA_FILE: &str = "/etc/stockman/user-data.json";
