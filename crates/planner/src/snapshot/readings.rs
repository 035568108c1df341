//! What tasks and agents have found out. No store holds it, so a new manager has to ask again.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use stockman_api::{
    Addon, AddonObject, Digest, MachineId, Version,
    agent::DeprecatedApiUse,
    agent::{File, Health, Report},
    etcd::MemberList,
};

use super::NodeCondition;

/// All but a ConfigMap's or a Secret's values.
#[derive(Clone, Debug)]
pub struct SourceOutline {
    pub digest: Digest,
    pub keys: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct AddonReport {
    pub at: Timestamp,
    /// What was to be installed. `None` for a removal.
    pub about: Option<Digest>,
    pub finding: AddonFinding,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AddonFinding {
    Healthy,
    /// It is installed, and this object of it is not ready.
    Unhealthy(String),
    /// Helm is still at work, and has waited a while for this hook.
    HookRunning(String),
    Failed(String),
    Unreachable(String),
    Removed,
}

/// The objects of one release of an add-on.
#[derive(Clone, Debug, Default)]
pub struct AddonSurvey {
    pub namespace: String,
    /// What `rendered` follows from. `None` for a release that is to go.
    pub about: Option<Digest>,
    /// All that Helm would delete with the release.
    pub installed: Vec<AddonObject>,
    /// `None` if it does not render without its cluster, which need not keep it from installing.
    pub rendered: Option<Vec<AddonObject>>,
}

/// What can be told of a stored object that does not parse.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unreadable {
    pub cause: String,
    /// The uid of the object that controls it.
    pub controller: Option<String>,
    /// The message of its Ready condition.
    pub says: Option<String>,
}

/// A provider's claim that a Machine has no instance, unbroken by any sight of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Absence {
    pub since: Timestamp,
    /// The latest look-up.
    pub confirmed: Timestamp,
    /// The Machine has had an instance, and is not being deleted.
    pub is_unexpected: bool,
    /// This manager has just deleted the instance.
    pub follows_deletion: bool,
}

/// The state of the cluster for which DNS and the like were installed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Addons {
    pub restore_generation: u32,
}

/// A backup that has been checked, and whose snapshot is at hand for a restore.
#[derive(Clone, Debug, PartialEq)]
pub struct StagedBackup {
    /// From [`stockman_api::Restore::request`].
    pub request: String,
    pub snapshot: File,
    /// The release whose API server wrote it.
    pub version: Version,
}

#[derive(Clone, Copy, Debug)]
pub struct Signing {
    pub generation: u32,
    pub since: Timestamp,
    /// The newest generation of the service-account and encryption keys that is stored.
    pub keys: u32,
}

/// The keys with which a cluster's Secrets are written anew, and the etcd that holds them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rewrite {
    pub keys: u32,
    pub restore_generation: u32,
}

#[derive(Clone, Debug)]
pub struct MemberListReading {
    pub at: Timestamp,
    pub restore_generation: u32,
    pub member_list: MemberList,
}

#[derive(Clone, Debug)]
pub struct Heard {
    pub at: Timestamp,
    /// When this unbroken run of calls began.
    pub since: Timestamp,
    /// Since when it has been saying of this revision that it is healthy, or that it is not.
    pub health_since: Timestamp,
    pub report: Report,
}

impl Heard {
    /// An agent calls at least every 20 seconds.
    pub const SILENCE: SignedDuration = SignedDuration::from_secs(45);

    pub fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.at).abs() < Self::SILENCE
    }

    pub fn is_healthy(&self) -> bool {
        self.report.health == Health::Healthy
    }

    /// The last moment at which the machine may have been well.
    pub fn last_healthy(&self) -> Timestamp {
        if self.is_healthy() { self.at } else { self.health_since }
    }
}

#[derive(Clone, Debug)]
pub struct NodeReading {
    pub at: Timestamp,
    /// `None` when there is no such Node.
    pub conditions: Option<Vec<NodeCondition>>,
}

#[derive(Clone, Debug)]
pub struct AgentLogReading {
    pub at: Timestamp,
    pub end: u64,
    /// What the new agent said as it failed to start, since the reading before.
    pub failure: Option<String>,
}

/// A request that keeps failing, though no task makes it: a write to the store, or a watch.
#[derive(Clone, Debug)]
pub struct Setback {
    pub cause: String,
    pub at: Timestamp,
}

impl Setback {
    /// Whatever still fails has been tried again within this time.
    pub const RECENT: jiff::SignedDuration = jiff::SignedDuration::from_secs(15);
}

/// What has to be looked at inside a cluster before it goes to a release.
#[derive(Clone, Debug, PartialEq)]
pub struct UpgradeQuery {
    pub to: Version,
    /// Those that it is to have then.
    pub addons: Vec<Addon>,
    /// The agents of its API servers.
    pub agents: Vec<MachineId>,
}

#[derive(Clone, Debug)]
pub struct UpgradeSurvey {
    pub at: Timestamp,
    pub query: UpgradeQuery,
    pub findings: UpgradeFindings,
}

#[derive(Clone, Debug, Default)]
pub struct UpgradeFindings {
    pub deprecated_apis: Vec<DeprecatedApiUse>,
    /// Each add-on that does not render for the release, with Helm's words.
    pub unsupported_addons: Vec<(String, String)>,
    /// As `namespace/name`: the PodDisruptionBudgets that allow no eviction with every pod healthy.
    pub rigid_budgets: Vec<String>,
}
