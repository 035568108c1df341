//! Why something is not done yet. One value becomes the condition and the command line's text.

use jiff::Timestamp;
use stockman_api::{
    Condition, Fault, FaultKind, MachineUid, ProviderId, Rejection, Version, validation::Problem,
};

/// `Ok` when there is nothing left to wait for.
pub type Outcome = Result<(), Waiting>;

/// The messages hold no times or counts that tick, since each change is a write.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Waiting {
    #[error("{0}")]
    Invalid(#[from] Problem),
    #[error("{0}")]
    Failed(String),
    #[error("cannot {step}: {fault}")]
    StepFailed { step: &'static str, fault: Fault },
    #[error("machine {name}: {cause}")]
    OnMachine { name: String, cause: Box<Waiting> },
    #[error("pool {name}: {cause}")]
    OnPool { name: String, cause: Box<Waiting> },
    #[error("add-on {name}: {cause}")]
    OnAddon { name: String, cause: Box<Waiting> },
    #[error("{0}; create it in the Cluster's namespace")]
    SourceMissing(String),

    #[error("{object} cannot be read: {cause}")]
    Unreadable { object: String, cause: String },
    #[error("the manager fails whenever it plans this cluster, so nothing in it is managed")]
    PlanningFails,

    #[error("installing")]
    Installing,
    #[error("Helm waits for its hook {0} to end")]
    HookRunning(String),
    #[error("its objects are still being listed")]
    SurveyingAddon,
    #[error("deleting {0}")]
    Discarding(String),
    #[error("uninstalling")]
    Uninstalling,
    #[error("waiting for add-on {0}")]
    AfterAddon(String),
    #[error("{0} is not ready")]
    AddonUnhealthy(String),
    #[error("{0}")]
    AddonFailed(String),
    #[error("handing the cluster to its owner")]
    Detaching,

    #[error("this namespace has no Cluster; create one")]
    NoCluster,
    #[error("preparing the cluster")]
    Preparing,
    #[error("setting up the cluster's firewall or load balancer")]
    SettingUpInfrastructure,
    #[error("removing the cluster's firewall or load balancer")]
    RemovingInfrastructure,
    #[error("waiting for the load balancer to send requests to machine {0}")]
    NotBalanced(String),
    #[error("fetching Kubernetes {0}")]
    Fetching(Version),
    #[error("the cluster's credentials are gone from the store; restore their Secret")]
    CredentialsLost,
    #[error("every control-plane machine is missing, and a new one would start with no data")]
    ControlPlaneLost,
    #[error("the cluster's API server does not answer: {0}")]
    ClusterUnreachable(String),
    #[error("cannot reach Site {site}: {cause}")]
    SiteUnreachable { site: String, cause: String },
    #[error("{0}")]
    Impaired(String),
    #[error("still in use by {0}")]
    InUse(String),

    #[error("this store was restored from a backup, and does nothing until its plan is confirmed")]
    Unconfirmed,
    #[error("a restored copy of this store has taken over its machines, so it does nothing")]
    Superseded,
    #[error("taking over the instance")]
    Adopting,
    #[error("it cannot be adopted: {0}")]
    NotAdoptable(String),
    #[error("devices need Kubernetes 1.34 or later; upgrade the cluster")]
    NoDeviceApi,
    #[error("driverName: no machine type of the Site has devices of {driver}; {fix}")]
    UnknownDriver { driver: String, fix: String },
    #[error("removing its DeviceClass")]
    Withdrawing,
    #[error("backing up")]
    BackingUp,
    #[error("backup {backup} cannot be restored: {cause}")]
    BackupDamaged { backup: String, cause: String },
    #[error("taking a backup first, so that this can be undone")]
    Safeguarding,
    #[error("taking the cluster's last backup")]
    LastBackup,
    #[error("its last backup cannot be taken: {0}")]
    NoLastBackup(String),
    #[error("erasing its backups")]
    Erasing,
    #[error("its namespace is being deleted, and deletionProtection keeps the Cluster from going")]
    Protected,
    #[error("restoring a backup")]
    Restoring,
    #[error("restoring namespace {0}")]
    RestoringNamespace(String),
    #[error("rotating the certificate authorities")]
    Rotating,
    #[error("its certificates are still from the old authorities")]
    Reissuing,
    #[error("rotating the service-account and encryption keys")]
    RotatingKeys,
    #[error("its agent has to be updated first")]
    AgentFirst,
    #[error("replacing every credential, because of a leak")]
    ClosingLeak,
    #[error("it has keys from before the leak, until it is replaced")]
    LeakedKeys,
    #[error("changing who may reach its API server")]
    Filtering,
    #[error("the control plane is upgraded first")]
    ControlPlaneFirst,
    #[error("machine {name} runs {version}, which a control plane of {to} does not support")]
    NodeTooOld { name: String, version: Version, to: Version },

    #[error("checking whether it can be upgraded")]
    CheckingUpgrade,
    #[error("the upgrade to {to} is held up: {causes}")]
    UpgradeBlocked { to: Version, causes: String },
    #[error("a maintenance freeze lasts through {0}")]
    Frozen(jiff::civil::Date),
    #[error("waiting for its maintenance window")]
    OutsideMaintenance,
    #[error("going into hibernation")]
    Hibernating,
    #[error("the cluster is hibernated")]
    Hibernated,
    #[error("waking from hibernation")]
    Waking,

    #[error("taking up its template")]
    TakingTemplate,
    #[error("the template is paused")]
    TemplatePaused,
    #[error("it takes revision {revision} of template {template} in wave {wave}")]
    AwaitingWave { template: String, revision: String, wave: usize },
    #[error("wave {wave}: waiting for cluster {cluster}{}", .cause.as_ref().map(|text| format!(": {text}")).unwrap_or_default())]
    WaveUnfinished { wave: usize, namespace: String, cluster: String, cause: Option<String> },
    #[error("wave {wave} has to stay healthy until {until}")]
    Soaking { wave: usize, until: Timestamp },
    #[error("the rollout has stopped, because cluster {cluster} fails: {cause}")]
    RolloutStopped { namespace: String, cluster: String, cause: String, needs_attention: bool },
    #[error("the manager has just started, and looks at the clusters first")]
    JustStarted,

    #[error("asking etcd for its members")]
    AskingEtcd,
    #[error("etcd has no quorum, or none of its agents answers: {0}")]
    NoQuorum(String),
    #[error("etcd would be left with {healthy} healthy members, and needs {needed}")]
    Quorum { healthy: u32, needed: u32 },
    #[error("the etcd member of machine {0} is down")]
    MemberDown(String),
    #[error("etcd's member {0} has no Machine, so no member is added or removed")]
    UnknownMember(String),
    #[error("etcd: {0}")]
    ChangingEtcd(&'static str),
    #[error(
        "etcd has run out of space and rejects writes; Stockman is compacting and defragmenting it"
    )]
    EtcdAlarm,
    #[error("etcd rejects writes, because live data fills its quota of {0} MiB")]
    EtcdFull(u64),
    #[error("etcd rejects writes, because the data of {0} is corrupt")]
    EtcdCorrupt(String),
    #[error("Stockman removes its etcd member once the others have a quorum without it")]
    StillAMember,
    #[error(
        "it is still unreachable after a reboot, which may be a network fault, so Stockman does not replace it"
    )]
    OutOfSight,
    #[error("{0}")]
    Degraded(Degradation),
    #[error("it is Inactive, so Stockman reports its status and changes no machine")]
    Inactive,
    #[error("outdated machines are replaced as you delete them")]
    OnDelete,

    #[error("creating machines")]
    Creating,
    #[error("its ControlPlaneMachineSet, named cluster, has not been applied yet")]
    NoSuppliedSet,
    #[error("no host {0} is free")]
    NoFreeHost(String),
    #[error("creating the instance")]
    Provisioning,
    #[error("spec.providerID names none of this Machine's instances")]
    WrongInstance,
    #[error("its provider does not find the instance, and {0}")]
    InstanceMissing(Doubt),
    #[error("Site {0} reports too many instances missing at once, so Stockman treats none as lost")]
    ManyMissing(String),
    #[error("instance {instance} has no Machine, and is kept because {cause}")]
    InstanceKept { instance: ProviderId, uid: MachineUid, cause: &'static str },
    #[error("starting the instance")]
    Stopped,
    #[error("starting etcd and the API server")]
    ControlPlaneStarting,
    #[error("the agent has stopped reporting")]
    AgentSilent,
    #[error("{0}")]
    ComponentFailing(String),
    #[error("joining the cluster")]
    Joining,
    #[error(
        "joining the cluster is overdue, as its agent has not called; its image needs cloud-init \
         and curl and has to be for x86-64, and it has to reach the manager"
    )]
    NotEnrolled,
    #[error("the node is not ready: {0}")]
    NodeNotReady(String),
    #[error("the node has joined, and waits for its startup taint {0} to be removed")]
    StartupTaint(String),
    #[error("the node has joined, and turns Ready once you install a CNI plugin")]
    NoPodNetwork,
    #[error("the node has joined, and takes pods once your cloud controller has initialised it")]
    NoCloudController,
    #[error("the node has not been Ready for minReadySeconds yet")]
    Warming,
    #[error("replacing outdated machines")]
    Rolling,
    #[error("upgrading it in place")]
    UpgradingInPlace,
    #[error("the pool is paused")]
    Paused,
    #[error("outdated machines wait for a maintenance window")]
    OutsideWindow,
    #[error("at this size, maxSurge and maxUnavailable both resolve to 0")]
    NoBudget,
    #[error("its providerSpec is another controller's, which has not produced a Ready node")]
    OutsideController,
    #[error("rebooting")]
    Rebooting,
    #[error("its reboot waits for that of machine {0}")]
    RebootQueued(String),

    #[error("updating its agent and programs")]
    Updating,
    #[error("rolling back to its previous programs")]
    RollingBack,
    #[error("new programs failed on {by}, so Stockman rolled them back: {cause}")]
    RevisionRejected { by: String, cause: String },
    #[error("other clusters are updated first")]
    OthersUpdateFirst,
    #[error("Stockman updates it once it and its peers are healthy and have no change in progress")]
    UpdatePostponed,

    #[error("it is unhealthy, and Stockman repairs it unless it recovers in time")]
    Suspect,
    #[error("repairing")]
    Repairing,
    #[error("it could not be repaired, and is being replaced")]
    Replacing,
    #[error("it is unhealthy, and an outside controller has been asked to repair it")]
    OutsideRepair,
    #[error("{unhealthy} machines are unhealthy and maxUnhealthy is {limit}, so none is repaired")]
    TooManyUnhealthy { unhealthy: u32, limit: u32 },
    #[error(
        "most nodes of {0} are unreachable, which looks like a network partition, so Stockman replaces none"
    )]
    SuspectedPartition(String),
    #[error("new machines keep failing, so each replacement waits longer")]
    BackingOff,
    #[error("{0} new machines in a row failed to join, so no more are tried")]
    GaveUp(u32),
    #[error("it is unhealthy, and nothing would replace it if it were deleted")]
    NoController,

    #[error("its cloud is taking this spot machine away")]
    Interrupted,
    #[error("removing machines")]
    Removing,
    #[error("{stage} hook {name} is set; {owner} must remove it")]
    Hook { stage: &'static str, name: String, owner: String },
    #[error("draining the node")]
    Draining,
    #[error("the control plane has just changed, so evictions wait for its controller manager")]
    ControllersHandover,
    #[error("pod {pod} may not be evicted: {cause}")]
    EvictionRefused { pod: String, cause: String },
    #[error("{object} has the annotation {annotation}, which holds the drain")]
    DoNotDisrupt { object: String, annotation: &'static str },
    #[error("pod {pod} is being deleted, and waits for its finalizer {finalizer}")]
    PodFinalizer { pod: String, finalizer: String },
    #[error("pod {0} is using its grace period")]
    PodEnding(String),
    #[error("pod {0} has not ended, though its grace period is over")]
    PodStuck(String),
    #[error(
        "pod {pod} keeps returning to the cordoned node, and PodDisruptionBudget {budget} cannot do without it"
    )]
    PodReturns { pod: String, budget: String },
    #[error("waiting for the node's volumes to detach")]
    VolumesAttached,
    #[error("volume {volume} of claim {claim} lives on its disk, and would be lost")]
    HoldsVolume { volume: String, claim: String },
    #[error("listing the cluster's volumes")]
    ListingVolumes,
    #[error("waiting for the workers to be deleted")]
    WorkersFirst,
    #[error("deleting the instance")]
    Terminating,
}

/// Why a provider's claim that an instance is gone is not believed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Doubt {
    #[error("Stockman treats it as lost if it stays missing")]
    TooRecent,
    #[error("yet its agent still reports")]
    AgentCalls,
    #[error("yet its Node still reports")]
    NodeReports,
    #[error("its Node cannot confirm that: {0}")]
    ClusterUnseen(String),
    #[error("yet its etcd member is healthy")]
    MemberHealthy,
    #[error("it may hold the only copy of etcd's data")]
    NoQuorum,
}

impl Waiting {
    pub fn root(&self) -> &Waiting {
        match self {
            Waiting::OnMachine { cause, .. }
            | Waiting::OnPool { cause, .. }
            | Waiting::OnAddon { cause, .. } => cause.root(),
            other => other,
        }
    }

    pub fn on_machine(&self, name: &str) -> Waiting {
        Waiting::OnMachine { name: name.to_owned(), cause: Box::new(self.clone()) }
    }

    /// Waiting will not help: a person has to change something.
    pub fn needs_attention(&self) -> bool {
        match self.root() {
            Waiting::StepFailed { fault, .. } => {
                matches!(
                    fault.kind,
                    FaultKind::Invalid
                        | FaultKind::NoCapacity
                        | FaultKind::Quota
                        | FaultKind::Denied
                )
            }
            Waiting::RolloutStopped { needs_attention, .. } => *needs_attention,
            root => matches!(
                root,
                Waiting::Invalid(_)
                    | Waiting::UpgradeBlocked { .. }
                    | Waiting::Failed(_)
                    | Waiting::NotAdoptable(_)
                    | Waiting::NoDeviceApi
                    | Waiting::UnknownDriver { .. }
                    | Waiting::CredentialsLost
                    | Waiting::BackupDamaged { .. }
                    | Waiting::NoLastBackup(_)
                    | Waiting::Protected
                    | Waiting::ControlPlaneLost
                    | Waiting::Unconfirmed
                    | Waiting::Superseded
                    | Waiting::NodeTooOld { .. }
                    | Waiting::NoBudget
                    | Waiting::SourceMissing(_)
                    | Waiting::AddonFailed(_)
                    | Waiting::HoldsVolume { .. }
                    | Waiting::GaveUp(_)
                    | Waiting::Unreadable { .. }
                    | Waiting::PlanningFails
                    | Waiting::EtcdFull(_)
                    | Waiting::EtcdCorrupt(_)
                    | Waiting::ManyMissing(_)
                    | Waiting::Degraded(Degradation::FailedReplacement(_))
                    | Waiting::InstanceKept { .. }
                    | Waiting::RevisionRejected { .. }
            ),
        }
    }

    /// Something is broken, though it may mend by itself.
    pub fn is_trouble(&self) -> bool {
        use Waiting::*;
        self.needs_attention()
            || matches!(
                self.root(),
                StepFailed { .. }
                    | AddonUnhealthy(_)
                    | ClusterUnreachable(_)
                    | SiteUnreachable { .. }
                    | Impaired(_)
                    | NoQuorum(_)
                    | MemberDown(_)
                    | EtcdAlarm
                    | OutOfSight
                    | Degraded(_)
                    | InstanceMissing(_)
                    | Stopped
                    | AgentSilent
                    | ComponentFailing(_)
                    | NotEnrolled
                    | NodeNotReady(_)
                    | Repairing
                    | Replacing
                    | RollingBack
            )
    }

    /// The one of several that a person would most want to read.
    pub fn most_telling(all: impl IntoIterator<Item = Waiting>) -> Outcome {
        let rank = |waiting: &Waiting| match waiting.root() {
            _ if waiting.needs_attention() => 0,
            Waiting::StepFailed { .. }
            | Waiting::ComponentFailing(_)
            | Waiting::NotEnrolled
            | Waiting::Hook { .. }
            | Waiting::EvictionRefused { .. }
            | Waiting::DoNotDisrupt { .. }
            | Waiting::PodFinalizer { .. }
            | Waiting::PodStuck(_)
            | Waiting::PodReturns { .. }
            | Waiting::Impaired(_)
            | Waiting::NoFreeHost(_)
            | Waiting::NoQuorum(_)
            | Waiting::EtcdAlarm
            | Waiting::UnknownMember(_)
            | Waiting::OutOfSight
            | Waiting::SuspectedPartition(_)
            | Waiting::TooManyUnhealthy { .. } => 1,
            Waiting::Creating
            | Waiting::Removing
            | Waiting::Rolling
            | Waiting::StillAMember
            | Waiting::AskingEtcd
            | Waiting::Filtering
            | Waiting::ClosingLeak
            | Waiting::AfterAddon(_)
            | Waiting::Detaching
            | Waiting::Hibernating
            | Waiting::Waking
            | Waiting::UpgradingInPlace
            | Waiting::ControlPlaneFirst => 3,
            Waiting::NoPodNetwork
            | Waiting::NoCloudController
            | Waiting::Paused
            | Waiting::OutsideWindow
            | Waiting::Frozen(_)
            | Waiting::Hibernated
            | Waiting::OnDelete => 4,
            _ => 2,
        };
        all.into_iter().min_by_key(rank).map_or(Ok(()), Err)
    }
}

pub(crate) fn condition(type_: &str, outcome: &Outcome, now: Timestamp) -> Condition {
    match outcome {
        Ok(()) => Condition::new(type_, true, "AsExpected", String::new(), now),
        Err(waiting) => Condition {
            severity: waiting.needs_attention().then(|| "Error".to_owned()),
            ..Condition::new(type_, false, waiting.root().into(), waiting.to_string(), now)
        },
    }
}

/// A state in which a set changes nothing more until a person has looked.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Degradation {
    #[error("none of its Machines is ready")]
    NoReadyMachines,
    #[error("control-plane node {0} belongs to none of its Machines")]
    UnmanagedNodes(String),
    #[error("its Machines have more indexes than it has replicas; delete the surplus")]
    ExcessIndexes,
    #[error("index {0} has several up-to-date Machines; delete one")]
    ExcessUpdatedReplicas(usize),
    #[error("the replacement {0} has failed; fix the cause, and delete it")]
    FailedReplacement(String),
    #[error("machine {0} has another controller")]
    MachinesAlreadyOwned(String),
}

impl From<&Rejection> for Waiting {
    fn from(rejection: &Rejection) -> Self {
        Waiting::RevisionRejected { by: rejection.by.clone(), cause: rejection.cause.clone() }
    }
}
