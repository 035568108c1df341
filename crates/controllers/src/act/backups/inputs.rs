//! Remembers what users have put beside each Cluster: its pools, its add-ons' inputs and the like.
//!
//! Deleting a namespace removes most of these at once, before the cluster's last backup can hold
//! them. So a copy is kept in the home, encrypted, where it outlives a manager that is killed.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{ClusterUid, Digest, Fault, Object, Source, SourceData};
use stockman_backups::ClusterInputs;
use stockman_disk as disk;
use stockman_planner::Scope;

use super::destinations::backup_fault;
use crate::context::Context;

/// What was deleted this shortly before its Cluster was deleted with it, as by `kubectl delete -f`.
const TOGETHER: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Remembered(BTreeMap<String, Entry>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    input: Input,
    removed: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Input {
    Manifest(Value),
    Source(Source, SourceData),
}

/// Those that a user has written. Stockman makes the others again from these.
fn users_objects(scope: &Scope) -> Vec<Object> {
    fn all<'a, K: Clone + Into<Object> + 'a>(objects: impl Iterator<Item = &'a K>) -> Vec<Object> {
        objects.cloned().map(Into::into).collect()
    }
    fn is_unowned(object: &impl ResourceExt) -> bool {
        object.owner_references().iter().all(|owner| owner.controller != Some(true))
    }
    let is_supplied =
        scope.cluster().is_some_and(|cluster| cluster.spec.control_plane.supplied_set);
    [
        all(scope.pools.values()),
        all(scope.sets.values().filter(|set| is_unowned(*set))),
        all(scope.control_planes.values().filter(|_| is_supplied)),
        all(scope.checks.values().filter(|check| is_unowned(*check))),
        all(scope.autoscalers.values()),
        all(scope.classes.values()),
        all(scope.class_parameters.values()),
    ]
    .concat()
}

fn entry_of(object: &Object) -> (String, Entry) {
    let (meta, whole) = (object.meta(), json!(object));
    let metadata =
        json!({ "name": meta.name, "labels": meta.labels, "annotations": meta.annotations });
    let manifest = json!({
        "apiVersion": whole["apiVersion"], "kind": whole["kind"], "metadata": metadata, "spec": whole["spec"],
    });
    let removed = meta.deletion_timestamp.as_ref().map(|time| time.0);
    (object.key().to_string(), Entry { input: Input::Manifest(manifest), removed })
}

impl Remembered {
    /// `unknown` names what is not there and was not removed, such as an object that cannot be read.
    /// `ended` is when the Cluster's deletion began.
    fn updated(
        &self,
        mut present: BTreeMap<String, Entry>,
        unknown: &[String],
        ended: Option<Timestamp>,
        now: Timestamp,
    ) -> Self {
        for (name, earlier) in &self.0 {
            let removed = earlier.removed.or((!unknown.contains(name)).then_some(now));
            present.entry(name.clone()).or_insert(Entry { removed, ..earlier.clone() });
        }
        let is_recent = |removed| ended.unwrap_or(now).duration_since(removed) < TOGETHER;
        present.retain(|_, entry| entry.removed.is_none_or(is_recent));
        Self(present)
    }

    fn into_inputs(self, has_ended: bool) -> ClusterInputs {
        let mut inputs = ClusterInputs::default();
        for entry in self.0.into_values().filter(|entry| has_ended || entry.removed.is_none()) {
            match entry.input {
                Input::Manifest(manifest) => inputs.objects.push(manifest),
                Input::Source(source, data) => inputs.sources.push((source, data)),
            }
        }
        inputs
    }
}

/// `uid` may come from a label that a user wrote, so it is not used as a path.
fn file(context: &Context, namespace: &str, uid: &ClusterUid) -> PathBuf {
    let name = format!(".inputs/{}.age", Digest::of_json(&(namespace, uid)));
    context.settings.home_backups.join(name)
}

pub async fn forget(context: &Context, namespace: &str, uid: &ClusterUid) -> Result<(), Fault> {
    let _alone = context.backup_turns.inputs.lock().await;
    disk::remove(&file(context, namespace, uid)).map_err(Fault::transient)
}

/// Brings the copy up to date, and returns it with whether that could be written.
async fn remember(
    context: &Context,
    namespace: &str,
) -> Result<(ClusterInputs, Result<(), Fault>), Fault> {
    let key = stockman_store::backup_key(&context.store).await?;
    let _alone = context.backup_turns.inputs.lock().await;
    let no_cluster = || Fault::transient(format!("namespace {namespace} has no Cluster"));
    let (snapshot, secrets) = context.state.cluster(namespace).ok_or_else(no_cluster)?;
    let scope = snapshot.scopes.get(namespace).ok_or_else(no_cluster)?;
    let cluster = scope.cluster().ok_or_else(no_cluster)?;

    let mut present: BTreeMap<_, _> = users_objects(scope).iter().map(entry_of).collect();
    let mut unknown: Vec<String> = scope.unreadable.keys().map(ToString::to_string).collect();
    for source in scope.wanted_sources() {
        if !scope.sources.contains_key(&source) {
            return Err(Fault::transient(format!("{source} has not been read yet")));
        }
        unknown.push(source.to_string());
        let input = secrets.source(&source).map(|data| Input::Source(source.clone(), data.clone()));
        present.extend(input.map(|input| (source.to_string(), Entry { input, removed: None })));
    }
    let path = file(context, namespace, cluster.cluster_uid());
    // A copy that cannot be opened is replaced, and costs only what had gone since it was written.
    let stored = disk::optional(fs_err::File::open(&path)).map_err(Fault::transient)?;
    let before: Remembered =
        stored.and_then(|file| stockman_backups::read_sealed(&key, file).ok()).unwrap_or_default();
    let deleted = cluster.metadata.deletion_timestamp.as_ref().map(|time| time.0);
    let ended = deleted.into_iter().chain(snapshot.namespace(namespace).deleted).min();
    let after = before.updated(present, &unknown, ended, Timestamp::now());

    let write = || {
        let mut sealed = Vec::new();
        stockman_backups::write_sealed(&key, &after, &mut sealed)?;
        disk::create_dir(&context.settings.home_backups, disk::PRIVATE)?;
        Ok(disk::write(&path, sealed)?)
    };
    // The copy is removed with the cluster's keys, and must not come back.
    let has_keys = scope.credentials.contains(cluster.cluster_uid());
    let written = if after != before && has_keys { write().map_err(backup_fault) } else { Ok(()) };
    Ok((after.into_inputs(ended.is_some()), written))
}

/// A home whose disk is full still backs up to another place.
pub async fn for_backup(context: &Context, namespace: &str) -> Result<ClusterInputs, Fault> {
    Ok(remember(context, namespace).await?.0)
}

/// Holds the digest of what has been remembered, or is being.
#[derive(Default)]
pub struct Observer(Arc<Mutex<Option<Digest>>>);

impl Observer {
    pub fn follow(&self, context: &Arc<Context>, namespace: &str) {
        let Some(scope) = context.state.scope(namespace) else { return };
        let has_keys = |uid| scope.credentials.contains(uid);
        let Some(cluster) =
            scope.cluster().filter(|it| !it.is_external() && has_keys(it.cluster_uid()))
        else {
            return;
        };
        let objects: Vec<_> = users_objects(&scope).iter().map(entry_of).collect();
        let sources: Vec<_> =
            scope.sources.values().map(|found| found.as_ref().map(|it| it.digest)).collect();
        let digest = Some(Digest::of_json(&(cluster.cluster_uid(), objects, sources)));
        if std::mem::replace(&mut *self.0.lock(), digest) == digest {
            return;
        }
        let (context, namespace, remembered) =
            (context.clone(), namespace.to_owned(), self.0.clone());
        tokio::spawn(async move {
            if let Err(fault) =
                remember(&context, &namespace).await.and_then(|(_, written)| written)
            {
                tracing::debug!("{namespace}: cannot remember the cluster's inputs: {fault}");
                *remembered.lock() = None;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn entries(names: &[&str]) -> BTreeMap<String, Entry> {
        let entry = |name: &&str| {
            (name.to_string(), Entry { input: Input::Manifest(json!(name)), removed: None })
        };
        names.iter().map(entry).collect()
    }

    #[test]
    fn what_went_with_the_cluster_is_in_its_last_backup_and_what_went_earlier_is_not() {
        let all = Remembered(entries(&["early", "late", "after", "unreadable"]));
        let unknown = ["unreadable".to_owned()];
        let living = all.updated(entries(&["late", "after"]), &unknown, None, at(0));
        let living = living.updated(entries(&["after"]), &unknown, None, at(95));
        let ended = living.updated(entries(&[]), &[], Some(at(100)), at(5000));
        assert_eq!(living.into_inputs(false).objects, ["after", "unreadable"]);
        assert_eq!(ended.into_inputs(true).objects, ["after", "late", "unreadable"]);
    }
}
