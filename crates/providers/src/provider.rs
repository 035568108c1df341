//! The contract between the controllers and every provider.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::Client;
use stockman_api::{
    Fault, Infrastructure, InfrastructureOwner, Instance, MachineId, OwnerTags, ProviderId,
    ResolvedSpec, Site, StoreIdentity,
    agent::{LogChunk, LogRequest, UserData},
};

use tempfile::TempPath;

use crate::{Result, Survey, survey::UserEnvironment};

/// Everything that is needed to create one Machine's instance.
pub struct Order {
    pub owner: OwnerTags,
    pub resolved_spec: ResolvedSpec,
    pub user_data: UserData,
    /// The cluster's virtual address, if this machine may come to hold it.
    pub endpoint: Option<Ipv4Addr>,
    /// Set for a tenant's control-plane machine, which a provider that shares its host confines.
    pub hosting: Option<Hosting>,
    /// Set if its cluster has a firewall that [`Provider::keep_infrastructure`] has made here. The
    /// machine is behind the rules for its role from its first packet, and keeps any groups of its own.
    pub firewall: Option<InfrastructureOwner>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hosting {
    pub tenant: String,
    /// The tenant's `hostedMemoryMiB`, if the operator has set it.
    pub granted_memory_mib: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunMode {
    /// The call makes all of its checks, says what it would do, and changes nothing.
    DryRun,
    Apply,
}

/// What `site check` shows for one of the hosts that a Site lists.
#[derive(Debug, PartialEq)]
pub struct HostCheck {
    pub name: String,
    /// Its state in words, or why it cannot be used.
    pub state: Result<String>,
}

/// The instances of one Site.
///
/// Get one from the [`Registry`](crate::Registry) for each task, and do not keep it: it holds the
/// Site's settings and credentials as they were at that time.
///
/// Every provider keeps these rules.
///
/// - A call is safe to repeat, and safe to interrupt at any point.
/// - Not knowing is not absence. A provider that cannot tell whether an instance exists fails.
/// - It deletes only what it made or adopted: no copy of a server, and no disk that somebody attached.
/// - A [`Fault`]'s kind is deliberate, and its message holds no secret. `Invalid` from `create`
///   fails the Machine, so a mistake in the Site's credentials is `Denied`.
#[async_trait]
pub trait Provider: Send + Sync {
    /// All of the Site's instances, whichever store owns them. It may lag behind changes, and may
    /// leave out an instance that is out of sight, so that this one does not stop the others.
    async fn list(&self) -> Result<Vec<Instance>>;

    /// The instances that are tagged for this Machine, right now. An empty answer claims that
    /// there is none, so a provider that cannot tell must fail.
    async fn look_up(&self, machine: &MachineId) -> Result<Vec<Instance>>;

    /// Returns the Machine's instance if it has one already, and carries on with one that is
    /// unfinished. A lasting failure leaves nothing behind.
    async fn create(&self, order: Order) -> Result<Instance>;

    /// Powers on an instance that is stopped.
    async fn start(&self, instance: &Instance) -> Result<()>;

    /// Ends all that runs on the instance, and keeps its disk. Succeeds once it has stopped.
    async fn stop(&self, instance: &Instance) -> Result<()>;

    /// A power cycle, which works on a machine that has hung.
    async fn reboot(&self, instance: &Instance) -> Result<()>;

    /// Succeeds once the instance and all that was made for it are gone, or if they were already.
    async fn delete(&self, instance: &Instance) -> Result<()>;

    /// Changes the store in the instance's owner tags.
    async fn retag(&self, instance: &Instance, store: StoreIdentity) -> Result<()>;

    /// Gives the instance up, and leaves it running.
    async fn release(&self, instance: &Instance) -> Result<()> {
        self.retag(instance, StoreIdentity::nobody()).await
    }

    /// What the agent has logged, for when the agent itself does not answer.
    async fn console(&self, instance: &Instance, request: &LogRequest) -> Result<LogChunk>;

    /// Tags a server that another controller made, and says in words what it is.
    /// Fails if the server has another owner.
    async fn take_over(
        &self,
        _provider_id: &ProviderId,
        _owner: &OwnerTags,
        _mode: RunMode,
    ) -> Result<String> {
        Err(Fault::invalid("only a cloud's servers can be adopted"))
    }

    /// Makes the cluster's firewall and load balancer, or brings them to what is wanted, and returns
    /// the load balancer's address or DNS name.
    ///
    /// - It is called again every few minutes, and writes nothing if all is as wanted.
    /// - It adds whatever rules the load balancer's own health checks and traffic need.
    /// - It removes only the rules that it made. A cloud controller adds others, for its Services.
    /// - It passes over a member whose instance is gone.
    /// - A load balancer that has vanished is made again only if it can have its former `host`.
    /// - It fails if a part of that name has another owner. What a failure leaves is for
    ///   [`Self::delete_infrastructure`] to find.
    async fn keep_infrastructure(
        &self,
        _owner: &InfrastructureOwner,
        _wanted: &Infrastructure,
    ) -> Result<Option<String>> {
        Err(Fault::invalid("this provider makes no firewall or load balancer"))
    }

    /// Succeeds once every part that has this owner is gone. Parts with another owner stay.
    async fn delete_infrastructure(&self, _owner: &InfrastructureOwner) -> Result<()> {
        Ok(())
    }

    /// Gives the parts up to a cluster that is detached, so that no copy of the store deletes them.
    async fn release_infrastructure(&self, _owner: &InfrastructureOwner) -> Result<()> {
        Ok(())
    }

    /// For `site init`: what the account has. Of the Site, only `provider` and `access` are filled in.
    async fn survey(&self) -> Result<Survey> {
        Err(Fault::invalid("this provider cannot list what its account has"))
    }

    /// The same, for a cloud whose client's settings also say which part of the account to use.
    async fn survey_within(&self, _environment: &UserEnvironment) -> Result<Survey> {
        self.survey().await
    }

    /// `None` unless its machines share the kernel and the disk of the manager's host.
    fn shared_host(&self) -> Option<stockman_api::SharedHost> {
        None
    }

    /// Which account the Site's credentials lead to. `None` if the provider needs no credentials.
    fn account(&self) -> Option<&str> {
        None
    }

    /// `None` if the provider's machines share no disk on which it can make volumes.
    fn volumes(&self) -> Option<Arc<dyn VolumeStore>> {
        None
    }

    /// For `site check`: fails as creating such a machine would, and makes nothing.
    async fn dry_run(&self, _resolved_spec: &ResolvedSpec) -> Result<()> {
        Ok(())
    }

    /// For `site check`: what the account's quotas leave, in words, or `None` if the provider has
    /// no quotas. Fails if they leave room for no machine.
    async fn headroom(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// For `site check`: the state of each host that the Site lists.
    async fn check_hosts(&self) -> Result<Vec<HostCheck>> {
        Ok(Vec::new())
    }
}

/// Persistent volumes that every machine of a cluster can mount. `namespace` is the Cluster's.
/// Every call is safe to repeat.
#[async_trait]
pub trait VolumeStore: Send + Sync {
    /// A volume that exists already keeps its data. Fails with `NoCapacity` if it does not fit.
    async fn create(&self, namespace: &str, name: &str, bytes: u64) -> Result<()>;

    async fn remove(&self, namespace: &str, name: &str) -> Result<()>;

    async fn remove_all(&self, namespace: &str) -> Result<()>;

    /// Makes the place for the volumes of a cluster that has had no machine yet.
    async fn prepare(&self, namespace: &str) -> Result<()>;

    /// Fails if the cluster's volumes are out of sight.
    async fn list(&self, namespace: &str) -> Result<Vec<String>>;

    /// Copies a volume as it is at one instant. Its pods' writes wait meanwhile. Returns `None` if
    /// it has been deleted.
    async fn copy(&self, namespace: &str, name: &str) -> Result<Option<VolumeCopy>>;

    /// Fails with `NoCapacity` unless volumes of that many bytes would fit.
    async fn ensure_room(&self, bytes: u64) -> Result<()>;

    /// A file of zeros, to fill and then to [`Self::put`].
    async fn draft(&self, bytes: u64) -> Result<TempPath>;

    /// Makes the copy the volume of that name, in one step.
    async fn put(
        &self,
        namespace: &str,
        name: &str,
        copy: VolumeCopy,
        if_mounted: IfMounted,
    ) -> Result<()>;
}

/// A volume's data in one file, which goes when this is dropped.
pub struct VolumeCopy {
    pub file: TempPath,
    /// Otherwise it is the tar archive of a volume that is a plain folder.
    pub is_disk_image: bool,
}

/// What to do about a machine that has mounted a volume which is to be replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IfMounted {
    Fail,
    PowerOff,
}

/// What the registry holds for each kind of provider, for as long as the manager runs.
#[async_trait]
pub trait Factory: Send + Sync {
    async fn open(self: Arc<Self>, site: &Site) -> Result<Arc<dyn Provider>>;

    /// Called once, as the manager begins to lead, and before any Site is opened.
    fn attach(&self, _manager: &Arc<dyn Manager>) {}

    /// The store that this factory's providers give, for a cluster whose Site may be gone.
    fn volumes(&self) -> Option<Arc<dyn VolumeStore>> {
        None
    }
}

/// What a provider needs of the manager, if its machines live in the manager's own process.
pub trait Manager: Send + Sync {
    /// The order that the Machine would get now, with a new token. Such a machine boots afresh with
    /// each manager, so nothing that an earlier one told it has to hold. Fails if the Machine is gone.
    fn order(&self, machine: &MachineId) -> Result<Order>;

    /// A client of the cluster in that namespace. Fails while the cluster does not answer.
    fn cluster_client(&self, namespace: &str) -> Result<Client>;

    /// How long a silent Node of that cluster still counts as Ready.
    fn node_grace(&self, namespace: &str) -> Result<Duration>;
}
