//! Owner tags, as pairs and as one text.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{
    ClusterId, Digest, Fault, InfrastructureOwner, Instance, MachineId, OwnerTags, Power,
    ProviderId, Site, StoreIdentity, StringMap, keys,
};

use crate::Result;

pub const OWNER: &str = "stockman-owner";
pub const CLUSTER: &str = "stockman-cluster";
pub const MACHINE: &str = keys::MACHINE_TAG;
/// On a server that was taken over: its provider ID, which no copy of it shares.
pub const ADOPTED: &str = "stockman-adopted";
/// Both by the manager's clock. No cloud says when a server last booted.
pub const CREATED: &str = "stockman-created";
pub const BOOTED: &str = "stockman-booted";

/// Tells the instances of Sites that share an account apart.
pub struct Tagger(String);

impl Tagger {
    pub fn new(site: &Site) -> Self {
        Self(format!("{:.8}", Digest::of(site.name_any()).to_string()))
    }

    /// Under 255 characters, the most that clouds allow.
    pub fn text(&self, owner: &OwnerTags) -> String {
        let StoreIdentity { id, epoch } = &owner.store;
        let MachineId { namespace, name, uid } = &owner.machine;
        format!("stockman:{id}:{epoch}:{}:{namespace}:{name}:{uid}", self.0)
    }

    /// `None` for any text that is not this Site's owner tag. The text does not name the cluster.
    pub fn owner(&self, text: &str) -> Option<OwnerTags> {
        let ["stockman", id, epoch, site, namespace, name, uid] =
            text.split(':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let [namespace, name] = [namespace, name].map(str::to_owned);
        let store = StoreIdentity { id: id.into(), epoch: epoch.parse().ok()? };
        (site == self.0).then_some(OwnerTags {
            store,
            cluster: String::new(),
            machine: MachineId { namespace, name, uid: uid.into() },
        })
    }

    pub fn pairs(&self, owner: &OwnerTags) -> StringMap {
        let pairs = [
            (OWNER, self.text(owner)),
            (CLUSTER, owner.cluster.clone()),
            (MACHINE, owner.machine.uid.to_string()),
            now(CREATED),
        ];
        pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// The owner tag of a firewall or a load balancer. It is under 255 characters, and no instance's.
    pub fn infrastructure_text(&self, owner: &InfrastructureOwner) -> String {
        let ClusterId { namespace, name, uid } = &owner.cluster;
        format!("stockman:{}:{}:{namespace}:{name}:{uid}", owner.store, self.0)
    }

    /// What takes the place of that tag when the cluster is detached.
    pub fn released_text(&self, owner: &InfrastructureOwner) -> String {
        let store = StoreIdentity::nobody().id;
        self.infrastructure_text(&InfrastructureOwner { store, cluster: owner.cluster.clone() })
    }

    /// What the names of a cluster's firewall and load balancer start with. It is a DNS label of at
    /// most 28 characters that starts with a letter, and no other cluster or Site gives the same.
    pub fn infrastructure_name(&self, owner: &InfrastructureOwner) -> String {
        let ClusterId { name, uid, .. } = &owner.cluster;
        let digest = Digest::of(format!("{}/{uid}", self.0)).to_string();
        format!("sm-{name:.12}-{digest:.12}")
    }

    /// The tags for a server that has these now. Refused if it has another owner.
    pub fn adopting(
        &self,
        provider_id: &ProviderId,
        present: &StringMap,
        owner: &OwnerTags,
    ) -> Result<StringMap> {
        if present.get(OWNER).is_some_and(|other| *other != self.text(owner)) {
            return Err(Fault::invalid(format!(
                "its server is another Machine's, by its tag {OWNER}"
            )));
        }
        let mut all = self.pairs(owner);
        // Whatever its Node says is of this boot.
        all.insert(BOOTED.to_owned(), Timestamp::UNIX_EPOCH.to_string());
        all.insert(ADOPTED.to_owned(), provider_id.to_string());
        Ok(all)
    }

    /// `runs` is `None` while it is being made.
    pub fn instance(
        &self,
        provider_id: ProviderId,
        tags: &StringMap,
        address: Option<Ipv4Addr>,
        runs: Option<bool>,
    ) -> Option<Instance> {
        let mut owner = self.owner(tags.get(OWNER)?)?;
        owner.cluster = tags.get(CLUSTER).cloned().unwrap_or_default();
        let time = |key: &str| tags.get(key).and_then(|text| text.parse::<Timestamp>().ok());
        let created = time(CREATED).unwrap_or_default();
        let power = match runs.filter(|_| address.is_some()) {
            Some(true) => Power::Running { since: time(BOOTED).unwrap_or(created) },
            Some(false) => Power::Stopped,
            None => Power::Unfinished,
        };
        Some(Instance {
            provider_id,
            owner,
            address: address.unwrap_or(Ipv4Addr::UNSPECIFIED),
            created,
            power,
        })
    }
}

pub fn has_another_owner(part: &str) -> Fault {
    Fault::invalid(format!("{part} exists, and is not this cluster's by its tag {OWNER}"))
}

pub fn now(key: &'static str) -> (&'static str, String) {
    (key, Timestamp::now().to_string())
}

/// Stands for the ports and volumes of a Machine that has no server, so that they get deleted.
pub fn leaked_resources(owner: OwnerTags) -> Instance {
    let provider_id = format!("{}{}", Instance::REMAINS, owner.machine.uid).into();
    Instance {
        provider_id,
        owner,
        address: Ipv4Addr::UNSPECIFIED,
        created: Timestamp::UNIX_EPOCH,
        power: Power::Unfinished,
    }
}

/// Of one Machine of one store, in whichever epoch.
pub fn is_same(one: &OwnerTags, other: &OwnerTags) -> bool {
    one.machine == other.machine && one.store.id == other.store.id
}

/// Whether `former` is of an earlier Machine that had the same name. Its instance is about to be swept.
pub fn is_namesake(former: &OwnerTags, owner: &OwnerTags) -> bool {
    former.store.id == owner.store.id
        && former.machine.namespace == owner.machine.namespace
        && former.machine.name == owner.machine.name
}

pub fn no_such_server(provider_id: &ProviderId) -> Fault {
    Fault::invalid(format!("the Site's account has no server {provider_id} with an IPv4 address"))
}
