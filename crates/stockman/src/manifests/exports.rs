//! Refuses an export from another store, where applying it would delete or duplicate servers.

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, GroupVersionKind},
    core::{Selector, SelectorExt},
    discovery::{self, Scope},
    error::DiscoveryError,
};
use serde::Deserialize;
use stockman_api::{Machine, MachineSet, Object};
use stockman_store::documents::stored;

use super::collection::{Entry, Manifests};

const ADOPT: &str = "to take over another controller's servers, run `stockman adopt -f` instead";

impl Entry {
    fn owners(&self) -> Result<Vec<OwnerReference>> {
        let given = &self.document.value["metadata"]["ownerReferences"];
        let owners = Option::<Vec<OwnerReference>>::deserialize(given)
            .with_context(|| format!("{}: metadata.ownerReferences", self.place()))?;
        Ok(owners.unwrap_or_default())
    }
}

/// An owner of the same name with another uid is not the owner, to the garbage collector.
async fn exists(store: &Client, owner: &OwnerReference, namespace: Option<&str>) -> Result<bool> {
    let (group, version) = owner.api_version.split_once('/').unwrap_or(("", &owner.api_version));
    let kind = GroupVersionKind::gvk(group, version, &owner.kind);
    let (resource, capabilities) = match discovery::pinned_kind(store, &kind).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(false),
        Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => return Ok(false),
        served => served?,
    };
    let api: Api<DynamicObject> = match (capabilities.scope, namespace) {
        (Scope::Cluster, _) => Api::all_with(store.clone(), &resource),
        (Scope::Namespaced, Some(namespace)) => {
            Api::namespaced_with(store.clone(), namespace, &resource)
        }
        (Scope::Namespaced, None) => return Ok(false),
    };
    let found = api.get_metadata_opt(&owner.name).await?;
    Ok(found.is_some_and(|found| found.uid().as_ref() == Some(&owner.uid)))
}

fn selects(set: &MachineSet, machine: &Machine) -> bool {
    let selector = Selector::try_from(set.spec.selector.clone());
    set.namespace() == machine.namespace()
        && selector.is_ok_and(|selector| selector.matches(machine.labels()))
}

impl Manifests {
    pub async fn refuse_exports(&self, store: &Client) -> Result<()> {
        for entry in &self.entries {
            self.require_owners(store, entry).await?;
        }
        self.refuse_sets_beside_their_servers(store).await
    }

    /// For a store that does not exist yet, and so holds no owner and no Machine.
    pub(super) fn refuse_exports_for_new_store(&self) -> Result<()> {
        for entry in &self.entries {
            if let Some(owner) = entry.owners()?.first() {
                return Err(self.missing_owner(entry, owner));
            }
        }
        match self.servers_with_sets().next() {
            Some((entry, set)) => Err(unadopted(entry, set)),
            None => Ok(()),
        }
    }

    /// The garbage collector deletes an object whose owners it cannot find.
    async fn require_owners(&self, store: &Client, entry: &Entry) -> Result<()> {
        let owners = entry.owners()?;
        if owners.is_empty() {
            return Ok(());
        }
        let before = stored(store, &entry.document).await.with_context(|| entry.place())?;
        let present = before.as_ref().map_or(&[][..], ResourceExt::owner_references);
        let namespace = entry.document.namespace().filter(|_| entry.document.is_namespaced());
        for owner in owners.iter().filter(|owner| !present.contains(owner)) {
            if !exists(store, owner, namespace).await.with_context(|| entry.place())? {
                bail!(self.missing_owner(entry, owner));
            }
        }
        Ok(())
    }

    /// A set makes new servers for the Machines that are not stored yet, and cannot run the rest.
    async fn refuse_sets_beside_their_servers(&self, store: &Client) -> Result<()> {
        let pairs: Vec<_> = self.servers_with_sets().collect();
        for (entry, set) in pairs {
            if stored(store, &entry.document).await.with_context(|| entry.place())?.is_none() {
                bail!(unadopted(entry, set));
            }
        }
        Ok(())
    }

    /// Each Machine that has a server already, with a MachineSet of these files that selects it.
    fn servers_with_sets(&self) -> impl Iterator<Item = (&Entry, &MachineSet)> {
        let sets: Vec<&MachineSet> = self
            .objects()
            .filter_map(|object| match object {
                Object::MachineSet(set) => Some(&**set),
                _ => None,
            })
            .collect();
        self.entries.iter().filter_map(move |entry| match &entry.document.object {
            Some(Object::Machine(machine)) if machine.spec.provider_id.is_some() => {
                Some((entry, *sets.iter().find(|set| selects(set, machine))?))
            }
            _ => None,
        })
    }

    fn missing_owner(&self, entry: &Entry, owner: &OwnerReference) -> anyhow::Error {
        let has_machines = self.objects().any(|object| matches!(object, Object::Machine(_)));
        let otherwise = "leave this object out and let its owner make it, or remove the field";
        let fix =
            if has_machines { format!("{ADOPT}. Otherwise {otherwise}") } else { otherwise.into() };
        let OwnerReference { kind, name, uid, .. } = owner;
        anyhow!(
            "{}: metadata.ownerReferences: the store has no {kind} {name} with uid {uid}, and \
             deletes what has no owner; {fix}",
            entry.place()
        )
    }
}

fn unadopted(entry: &Entry, set: &MachineSet) -> anyhow::Error {
    anyhow!(
        "{}: spec.providerID: it has a server already, and machineset/{} would make another; {ADOPT}",
        entry.place(),
        set.name_any()
    )
}
