//! Steps outside Stockman's own kinds, which the controllers run in the background.

use std::{net::Ipv4Addr, sync::Arc};

use k8s_openapi::api::core::v1::ObjectReference;
use serde_json::Value;
use stockman_api::{
    Addon, AddonObject, BackupName, ClusterId, ClusterUid, Condition, CredentialStanding, Digest,
    Infrastructure, Instance, MachineId, MachineUid, NamespaceRestore, ObjectKey, ProviderId,
    ResolvedSpec, Restore, Version,
    etcd::{MemberChange, MemberList},
};

use crate::{Addons, Claim, ManagedNodeFields, Occasion, Pod, Rewrite, UpgradeQuery};

/// A step outside Stockman's own kinds. Each is safe to repeat.
#[derive(Clone, Debug, strum::EnumDiscriminants)]
#[strum_discriminants(
    name(TaskKind),
    derive(PartialOrd, Ord, strum::Display, strum::IntoStaticStr),
    doc = "A [`Task`] without its arguments. Events and metrics show its name."
)]
pub enum Task {
    FetchPrograms(Version),
    CreateCredentials {
        cluster: String,
        uid: ClusterUid,
    },
    DeleteCredentials {
        uid: ClusterUid,
        /// The volumes that a provider holds for the cluster go too.
        with_volumes: bool,
    },
    ReadKubeconfig {
        uid: ClusterUid,
        secret: String,
    },
    /// Does nothing unless the stored authorities are still of the generation `from`.
    RotateAuthorities {
        cluster: String,
        uid: ClusterUid,
        from: u32,
        generation: u32,
    },
    /// Stores the next generation of keys, unless the newest is no longer `from`.
    AddKeys {
        uid: ClusterUid,
        from: u32,
    },
    /// Has every Secret encrypted anew, and every token in one signed anew.
    RewriteSecrets(Rewrite),
    /// Takes whatever is no longer trusted off the list of issuers that aggregated APIs read.
    PruneIssuers {
        /// Of all that the list follows from.
        source: Digest,
        issuers: Vec<String>,
    },
    /// Records which credentials work, beside a policy's backups of the store.
    ListCredentials {
        policy: String,
        standing: CredentialStanding,
    },
    /// Makes a cluster's firewall and load balancer on that Site, or brings them to what is wanted.
    KeepInfrastructure {
        site: String,
        cluster: ClusterId,
        wanted: Arc<Infrastructure>,
    },
    DeleteInfrastructure {
        site: String,
        cluster: ClusterId,
    },
    /// Deletes them once the store itself confirms that their Cluster is gone.
    SweepInfrastructure {
        site: String,
        cluster: ClusterId,
    },
    /// Takes this store's tags off them, and leaves them in place.
    ReleaseInfrastructure {
        site: String,
        cluster: ClusterId,
    },
    InstallAddons(Addons),
    SurveyUpgrade(UpgradeQuery),
    /// Lists the objects that a release has, and those that it is to have.
    SurveyAddon {
        name: String,
        namespace: String,
        /// With its digest. `None` for one that is to go.
        wanted: Option<(Box<Addon>, Digest)>,
    },
    /// Installs or upgrades it if need be, undoes drift, and reports its health.
    KeepAddon {
        addon: Box<Addon>,
        about: Digest,
        /// An upgrade does not delete these, even if the add-on no longer has them.
        spare: Vec<AddonObject>,
        /// These are in the cluster already, and become this add-on's.
        take_over: Vec<AddonObject>,
    },
    RemoveAddon {
        name: String,
        namespace: String,
        /// These stay.
        spare: Vec<AddonObject>,
    },
    /// Deletes an object that left its add-on, and that the user has named.
    DiscardAddonObject(AddonObject),
    /// Sets the Ready condition of an object that cannot be read, and so cannot be written whole.
    MarkUnreadable {
        key: ObjectKey,
        condition: Condition,
    },
    ProvideVolume(Claim),
    DeleteVolume(String),
    PublishAddress {
        namespace: String,
        name: String,
        /// `None` takes back the one that it has.
        address: Option<Ipv4Addr>,
    },
    /// Raises an Event on a Service that does not get the address that it asks for.
    WarnService {
        namespace: String,
        name: String,
        uid: String,
        message: String,
    },
    /// Signs that CertificateSigningRequest, or marks it as failed if its signer's rules forbid it.
    SignRequest(String),
    /// Registers the built-in resource metrics API, or withdraws it. It leaves a user's own alone.
    SetMetricsApi {
        is_served: bool,
    },
    /// Gives a pod range to each Node that a fresh listing shows to have none.
    AssignPodRanges,
    /// Takes this store's tags off an instance, and leaves it running.
    ReleaseInstance {
        site: String,
        instance: Instance,
    },
    /// Asks these agents in turn, until one answers.
    ReadMemberList {
        via: Vec<MachineId>,
        restore_generation: u32,
    },
    /// Like a write, it holds only if the members are still as the planner saw them.
    ChangeMembers {
        via: Vec<MachineId>,
        expected: MemberList,
        change: MemberChange,
    },
    /// Backs up a namespace's cluster, or with no namespace the store.
    BackUp {
        policy: String,
        folder: String,
        namespace: Option<String>,
        fingerprint: String,
    },
    ListBackups {
        policy: String,
    },
    /// Starts a scratch etcd from it, and reads all of its volumes.
    VerifyBackup {
        policy: String,
        backup: BackupName,
    },
    /// Removes those backups of one folder, and the data that only they use.
    ExpireBackups {
        policy: String,
        folder: String,
        backups: Vec<BackupName>,
    },
    /// Removes every backup of the deleted cluster whose latest uid that is.
    EraseBackups {
        policy: String,
        folder: String,
        uid: ClusterUid,
    },
    /// Backs the cluster up under the first of those policies that works.
    Safeguard {
        uid: ClusterUid,
        occasion: Occasion,
        policies: Vec<String>,
    },
    /// Looks under those policies for the newest whole backup, to serve in place of a last one.
    FindLatestBackup {
        policies: Vec<String>,
    },
    /// Gives a new Cluster the keys, images, pools and add-ons' inputs of a backup.
    Inherit(Restore),
    /// Puts a backup's volumes in place. It powers off each machine that has mounted one which it
    /// overwrites, so it is for a cluster whose control plane is down.
    RestoreVolumes(Restore),
    /// Carries out the phase that it names.
    RestoreNamespace(NamespaceRestore),
    /// Sets or removes the label for which the store refuses to delete the namespace.
    ProtectNamespace(bool),
    /// Fetches and checks a backup, and holds it ready for the machine that will start from it.
    StageBackup(Restore),
    /// Gives an instance the tags of the store's present epoch.
    AdoptInstance {
        site: String,
        instance: Instance,
    },
    /// Gives this store's tags to a server that another controller made.
    TakeOverServer {
        machine: MachineId,
        cluster: String,
        site: String,
        provider_id: ProviderId,
    },
    /// Applies some objects inside the cluster and deletes others, for the object with that uid.
    Keep {
        uid: String,
        /// Of all that they follow from.
        source: Digest,
        wanted: Vec<Value>,
        unwanted: Vec<Value>,
    },
    /// Removes a Node that has no Machine.
    ForgetNode {
        machine: MachineId,
        provider_id: Option<ProviderId>,
    },
    CreateInstance {
        machine: MachineId,
        cluster: String,
        resolved_spec: Box<ResolvedSpec>,
    },
    LookUpInstance {
        machine: MachineId,
        site: String,
    },
    StartInstance {
        site: String,
        instance: Instance,
    },
    StopInstance {
        site: String,
        instance: Instance,
    },
    RebootInstance {
        site: String,
        instance: Instance,
    },
    DeleteInstance {
        site: String,
        instance: Instance,
    },
    /// Deletes an instance and its Node, once the store itself confirms that its Machine is gone.
    SweepInstance {
        site: String,
        instance: Instance,
    },
    UpdateNode {
        machine: MachineId,
        node: String,
        resource_version: String,
        from: ManagedNodeFields,
        to: ManagedNodeFields,
    },
    /// Asks the cluster itself, and no cache.
    ReadNode {
        machine: MachineId,
        node: String,
    },
    /// Looks for why an agent has not become the program that it was told to.
    ReadAgentLog {
        machine: MachineId,
        /// Where the last reading ended.
        offset: Option<u64>,
    },
    ListPods {
        machine: MachineId,
    },
    Evict(Pod),
    /// Deletes a pod with its grace period, whatever its budget says, since the whole cluster stops.
    EndPod(Pod),
    /// Creates or deletes the object that asks an outside controller to repair the Machine.
    Remediation {
        machine: MachineId,
        template: ObjectReference,
        wanted: bool,
    },
    /// Removes the Machine's Node, then its finalizer.
    ReleaseWithNode {
        machine: MachineId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Programs,
    Cluster,
    /// With its Site.
    Infrastructure(ClusterId, String),
    /// Readings and changes take turns, so no reading is older than the last change.
    Etcd,
    Backup(String),
    /// These three are by policy, or by policy and folder. A failure of one hides no other's.
    BackupListing(String),
    BackupVerification(String),
    BackupRemoval(String),
    Safeguard(Occasion),
    LatestBackup,
    UpgradeSurvey,
    Restore,
    NamespaceRestore,
    Namespace,
    Machine(MachineUid),
    /// By Machine. A reading must not erase the record of that Machine's failing steps.
    Node(MachineUid),
    Pod(String),
    Kept(String),
    Addon(String),
    AddonObject(AddonObject),
    Unreadable(ObjectKey),
    Volume(String),
    Service(String, String),
    SigningRequest(String),
    MetricsApi,
    PodRanges,
    Secrets,
    Issuers,
}

impl Task {
    pub fn step(&self) -> TaskKind {
        self.into()
    }

    /// Returns true if the task is a request or two to the cluster, and waits for no provider.
    pub fn is_brief(&self) -> bool {
        match self {
            Task::CreateInstance { resolved_spec, .. } => resolved_spec.simulated,
            Task::UpdateNode { .. }
            | Task::ListPods { .. }
            | Task::Evict(_)
            | Task::EndPod(_)
            | Task::ReleaseWithNode { .. } => true,
            _ => false,
        }
    }

    pub fn machine(&self) -> Option<&MachineId> {
        match self {
            Task::CreateInstance { machine, .. }
            | Task::TakeOverServer { machine, .. }
            | Task::LookUpInstance { machine, .. }
            | Task::UpdateNode { machine, .. }
            | Task::ForgetNode { machine, .. }
            | Task::ReadNode { machine, .. }
            | Task::ReadAgentLog { machine, .. }
            | Task::ListPods { machine }
            | Task::Remediation { machine, .. }
            | Task::ReleaseWithNode { machine } => Some(machine),
            Task::StartInstance { instance, .. }
            | Task::AdoptInstance { instance, .. }
            | Task::ReleaseInstance { instance, .. }
            | Task::StopInstance { instance, .. }
            | Task::RebootInstance { instance, .. }
            | Task::DeleteInstance { instance, .. }
            | Task::SweepInstance { instance, .. } => Some(&instance.owner.machine),
            _ => None,
        }
    }

    pub fn subject(&self) -> Subject {
        match (self, self.machine()) {
            (Task::ReadNode { machine, .. } | Task::ReadAgentLog { machine, .. }, _) => {
                Subject::Node(machine.uid.clone())
            }
            (_, Some(machine)) => Subject::Machine(machine.uid.clone()),
            (Task::FetchPrograms(_), _) => Subject::Programs,
            (
                Task::KeepInfrastructure { site, cluster, .. }
                | Task::DeleteInfrastructure { site, cluster }
                | Task::SweepInfrastructure { site, cluster }
                | Task::ReleaseInfrastructure { site, cluster },
                _,
            ) => Subject::Infrastructure(cluster.clone(), site.clone()),
            (Task::ReadMemberList { .. } | Task::ChangeMembers { .. }, _) => Subject::Etcd,
            (Task::BackUp { policy, folder, .. }, _) => {
                Subject::Backup(format!("{policy}/{folder}"))
            }
            (Task::StageBackup(restore), _) => Subject::Backup(restore.request()),
            (Task::ListBackups { policy }, _) => Subject::BackupListing(policy.clone()),
            (Task::VerifyBackup { policy, backup }, _) => {
                Subject::BackupVerification(format!("{policy}/{}", backup.folder))
            }
            (
                Task::ExpireBackups { policy, folder, .. }
                | Task::EraseBackups { policy, folder, .. },
                _,
            ) => Subject::BackupRemoval(format!("{policy}/{folder}")),
            (Task::Safeguard { occasion, .. }, _) => Subject::Safeguard(occasion.clone()),
            (Task::FindLatestBackup { .. }, _) => Subject::LatestBackup,
            (Task::Inherit(_) | Task::RestoreVolumes(_), _) => Subject::Restore,
            (Task::RestoreNamespace(_), _) => Subject::NamespaceRestore,
            (Task::ProtectNamespace(_), _) => Subject::Namespace,
            (Task::Keep { uid, .. }, _) => Subject::Kept(uid.clone()),
            (Task::SurveyUpgrade(_), _) => Subject::UpgradeSurvey,
            (Task::Evict(pod) | Task::EndPod(pod), _) => Subject::Pod(pod.uid.clone()),
            (Task::KeepAddon { addon, .. }, _) => Subject::Addon(addon.name.clone()),
            (Task::SurveyAddon { name, .. } | Task::RemoveAddon { name, .. }, _) => {
                Subject::Addon(name.clone())
            }
            (Task::DiscardAddonObject(object), _) => Subject::AddonObject(object.clone()),
            (Task::MarkUnreadable { key, .. }, _) => Subject::Unreadable(key.clone()),
            (Task::ProvideVolume(claim), _) => Subject::Volume(claim.volume_name()),
            (Task::DeleteVolume(name), _) => Subject::Volume(name.clone()),
            (
                Task::PublishAddress { namespace, name, .. }
                | Task::WarnService { namespace, name, .. },
                _,
            ) => Subject::Service(namespace.clone(), name.clone()),
            (Task::SignRequest(name), _) => Subject::SigningRequest(name.clone()),
            (Task::SetMetricsApi { .. }, _) => Subject::MetricsApi,
            (Task::AssignPodRanges, _) => Subject::PodRanges,
            (Task::RewriteSecrets(_), _) => Subject::Secrets,
            (Task::PruneIssuers { .. }, _) => Subject::Issuers,
            (Task::ListCredentials { policy, .. }, _) => Subject::Backup(policy.clone()),
            _ => Subject::Cluster,
        }
    }
}
