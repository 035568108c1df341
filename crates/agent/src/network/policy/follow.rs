//! Watches the cluster's NetworkPolicies, pods and namespaces. It needs no manager.

use std::{collections::BTreeMap, convert::Infallible, pin::pin, sync::Arc};

use futures::{Stream, TryStreamExt, stream::select};
use k8s_openapi::api::{core::v1::Namespace, networking::v1::NetworkPolicy};
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Config, Event, watcher},
};
use tokio::sync::watch;

use super::{
    objects::PodObject,
    shared::Shared,
    view::{ObjectName, View},
};
use crate::{
    background::JobInputs,
    error::{Error, Result},
    kube_client,
};

/// A page of whole Pods is in memory while it is read.
const PAGE_SIZE: u32 = 100;
/// A pod that has ended keeps its address in its status, and another pod may have that by now.
const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";
const WATCHES: usize = 3;

/// Other nodes' pods matter only to policies, so a cluster that has none pays nothing for them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum PodScope {
    ThisNode,
    Cluster,
}

#[derive(Clone)]
enum Change {
    Policy(Box<Event<NetworkPolicy>>),
    Pod(Box<Event<PodObject>>),
    Namespace(Box<Event<Namespace>>),
}

/// Runs until something fails. The three watches fail together, so that none runs far ahead.
pub async fn follow(inputs: JobInputs, shared: Arc<Shared>) -> Result<Infallible> {
    let client = kube_client::connect(&shared.kubeconfig).await?;
    let node = inputs.node_config.borrow().name.clone();
    let mut scope = shared.view.borrow().as_ref().map_or(PodScope::ThisNode, PodScope::needed_by);
    loop {
        scope = publish(changes(&client, &node, scope), scope, &shared.view).await?;
    }
}

fn changes(
    client: &Client,
    node: &str,
    scope: PodScope,
) -> impl Stream<Item = watcher::Result<Change>> + Send + use<> {
    let paged = || Config::default().page_size(PAGE_SIZE);
    let fields = match scope {
        PodScope::ThisNode => format!("{NOT_ENDED},spec.nodeName={node}"),
        PodScope::Cluster => NOT_ENDED.to_owned(),
    };
    let policies = watcher(Api::<NetworkPolicy>::all(client.clone()), paged());
    let pods = watcher(Api::<PodObject>::all(client.clone()), paged().fields(&fields));
    let namespaces = watcher(Api::<Namespace>::all(client.clone()), paged());
    select(
        policies.map_ok(|event| Change::Policy(event.into())),
        select(
            pods.map_ok(|event| Change::Pod(event.into())),
            namespaces.map_ok(|event| Change::Namespace(event.into())),
        ),
    )
}

/// Returns the scope with which the cluster is to be listed afresh.
///
/// Only a whole view is published. Half of one would open pods, or cut connections that are allowed.
async fn publish(
    changes: impl Stream<Item = watcher::Result<Change>>,
    scope: PodScope,
    published: &watch::Sender<Option<View>>,
) -> Result<PodScope> {
    let mut changes = pin!(changes);
    let mut listing = View::default();
    let mut listed = 0;
    loop {
        let change = changes.try_next().await?.ok_or(Error::WatchEnded("NetworkPolicies"))?;
        if scope == PodScope::ThisNode && change.adds_policy() {
            return Ok(PodScope::Cluster);
        }
        if listed < WATCHES {
            listed += usize::from(change.phase() == Phase::Listed);
            change.apply(&mut listing);
            if listed == WATCHES {
                published.send_replace(Some(std::mem::take(&mut listing)));
            }
        } else if change.phase() == Phase::Listing {
            return Ok(scope);
        } else {
            published.send_if_modified(|view| view.as_mut().is_some_and(|view| change.apply(view)));
        }
        let needed = published.borrow().as_ref().map(PodScope::needed_by);
        if listed == WATCHES && needed != Some(scope) {
            return Ok(PodScope::ThisNode);
        }
    }
}

impl PodScope {
    fn needed_by(view: &View) -> Self {
        if view.policies.is_empty() { Self::ThisNode } else { Self::Cluster }
    }
}

#[derive(PartialEq)]
enum Phase {
    Listing,
    Listed,
    Watching,
}

impl Phase {
    fn of<T>(event: &Event<T>) -> Self {
        match event {
            Event::Init | Event::InitApply(_) => Self::Listing,
            Event::InitDone => Self::Listed,
            Event::Apply(_) | Event::Delete(_) => Self::Watching,
        }
    }
}

impl Change {
    fn phase(&self) -> Phase {
        match self {
            Self::Policy(event) => Phase::of(event),
            Self::Pod(event) => Phase::of(event),
            Self::Namespace(event) => Phase::of(event),
        }
    }

    fn adds_policy(&self) -> bool {
        matches!(self, Self::Policy(event) if matches!(**event, Event::InitApply(_) | Event::Apply(_)))
    }

    /// Returns whether the view differs. Most changes of a pod are to fields that it does not hold.
    fn apply(self, view: &mut View) -> bool {
        match self {
            Self::Policy(event) => {
                update(&mut view.policies, *event, |name| name, |policy| Some(policy.into()))
            }
            Self::Pod(event) => update(&mut view.pods, *event, |name| name, PodObject::into_pod),
            Self::Namespace(event) => {
                let labels = |given: Namespace| Some(given.metadata.labels.unwrap_or_default());
                update(&mut view.namespaces, *event, |name| name.name, labels)
            }
        }
    }
}

fn update<T: Resource, K: Ord, V: PartialEq>(
    map: &mut BTreeMap<K, Arc<V>>,
    event: Event<T>,
    key: impl Fn(ObjectName) -> K,
    reduce: impl Fn(T) -> Option<V>,
) -> bool {
    let (name, value) = match event {
        Event::Init | Event::InitDone => return false,
        Event::InitApply(object) | Event::Apply(object) => {
            (ObjectName::of(object.meta()), reduce(object))
        }
        Event::Delete(object) => (ObjectName::of(object.meta()), None),
    };
    match value.map(Arc::new) {
        Some(value) => map.insert(key(name), value.clone()) != Some(value),
        None => map.remove(&key(name)).is_some(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn policy(event: fn(NetworkPolicy) -> Event<NetworkPolicy>) -> Change {
        Change::Policy(event(from_value(json!({ "metadata": { "name": "p" } })).unwrap()).into())
    }

    fn pod(event: fn(PodObject) -> Event<PodObject>, name: &str) -> Change {
        let pod = json!({ "metadata": { "name": name, "uid": name }, "spec": { "nodeName": "a" } });
        Change::Pod(event(from_value(pod).unwrap()).into())
    }

    fn listed() -> Vec<Change> {
        vec![
            Change::Policy(Event::InitDone.into()),
            Change::Namespace(Event::InitDone.into()),
            Change::Pod(Event::InitDone.into()),
        ]
    }

    /// The next scope, if the stream did not end first, and the numbers of policies and of pods.
    async fn after(
        scope: PodScope,
        changes: &[&[Change]],
    ) -> (Option<PodScope>, Option<(usize, usize)>) {
        let published = watch::Sender::new(None);
        let changes = futures::stream::iter(changes.concat().into_iter().map(Ok));
        let next = publish(changes, scope, &published).await.ok();
        (next, published.send_replace(None).map(|view| (view.policies.len(), view.pods.len())))
    }

    #[tokio::test]
    async fn a_view_is_published_once_all_three_listings_are_whole() {
        let first = [policy(Event::InitApply), pod(Event::InitApply, "a")];
        assert_eq!(after(PodScope::Cluster, &[&first, &listed()[..2]]).await, (None, None));
        let later = [pod(Event::Apply, "b"), pod(Event::Apply, "c"), pod(Event::Delete, "a")];
        let seen = after(PodScope::Cluster, &[&first, &listed(), &later]).await;
        assert_eq!(seen, (None, Some((1, 2))));
        let again = [Change::Pod(Event::Init.into()), pod(Event::InitApply, "b")];
        let seen = after(PodScope::Cluster, &[&first, &listed(), &again]).await;
        assert_eq!(seen, (Some(PodScope::Cluster), Some((1, 1))));
    }

    #[tokio::test]
    async fn other_nodes_pods_are_watched_from_the_first_policy_to_the_last() {
        // The first policy is not published with this node's pods alone, which would cut the others off.
        let seen = after(PodScope::ThisNode, &[&listed(), &[policy(Event::Apply)]]).await;
        assert_eq!(seen, (Some(PodScope::Cluster), Some((0, 0))));
        let changes = [&[policy(Event::InitApply)][..], &listed(), &[policy(Event::Delete)]];
        let seen = after(PodScope::Cluster, &changes).await;
        assert_eq!(seen, (Some(PodScope::ThisNode), Some((0, 0))));
    }
}
