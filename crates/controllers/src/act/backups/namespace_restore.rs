//! Puts one namespace of a backup into its running cluster.
//!
//! A quota keeps the namespace's pods from starting until all else is in place. The namespace is not
//! deleted for this, since that would delete the cloud disks and databases that its objects stand for.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::ByteString;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{Fault, FaultKind, NamespaceRestore, NamespaceRestorePhase, text::bounded};
use stockman_store::{ignore_conflict, request_fault};
use tokio::time::{Instant, sleep};

use super::{
    cluster_objects::{Objects, as_new, is_deleting, rescheduled, text},
    namespace_claims::{Claims, classify},
    namespace_objects::{self, OWN_NAME, is_core, is_left_alone},
    restore::ensure_suits,
    scratch::Scratch,
    source::{self, Source},
};
use crate::{act::volumes, context::Context};

/// After this the task fails with what it waits for, and is tried again.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
/// They are stored in the Cluster's status.
const MOST_PROBLEMS: usize = 20;

struct BackedUp {
    namespace: Value,
    /// With each its kind, whose client is of no more use.
    objects: Vec<(Objects, Value)>,
    volumes: Vec<Value>,
}

pub async fn perform(
    context: &Context,
    namespace: &str,
    mut restore: NamespaceRestore,
) -> Result<(), Fault> {
    let client = context.cluster_client(namespace)?;
    let mut problems = Vec::new();
    let outcome = match restore.phase {
        NamespaceRestorePhase::Restoring => {
            put_back(context, namespace, &client, &restore, &mut problems).await
        }
        _ => start_pods(&client, &restore.namespace, &mut problems).await,
    };
    match outcome {
        // Trying again would keep the namespace's pods stopped for good.
        Err(fault)
            if fault.kind == FaultKind::Invalid
                && restore.phase == NamespaceRestorePhase::Restoring =>
        {
            problems.insert(0, fault.message)
        }
        other => other?,
    }
    restore.problems.extend(problems.into_iter().take(MOST_PROBLEMS).map(bounded));
    context.state.update_scope(namespace, |scope| scope.restored_namespace = Some(restore));
    Ok(())
}

/// Notes a refusal, and lets the restore go on with the other objects.
fn or_note<T>(
    result: Result<T, Fault>,
    object: &Value,
    problems: &mut Vec<String>,
) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if fault.kind == FaultKind::Invalid => {
            problems.push(format!(
                "{}/{}: {fault}",
                object["kind"].as_str().unwrap_or_default(),
                text(object, "name")
            ));
            Ok(None)
        }
        other => other.map(Some),
    }
}

async fn read(
    context: &Context,
    source: &Source,
    cluster_namespace: &str,
    name: &str,
) -> Result<BackedUp, Fault> {
    let (_scratch, client) = Scratch::reading(context, source, Some(cluster_namespace)).await?;
    let namespace =
        Objects::of(&client, "v1", "Namespace").get("", name).await.map_err(request_fault)?;
    let namespace = namespace
        .ok_or_else(|| source.naming(Fault::invalid(format!("it holds no namespace {name}"))))?;
    let mut objects = Vec::new();
    for kind in namespace_objects::kinds(&client).await.map_err(request_fault)? {
        let listed = kind.list(name, "").await.map_err(classify)?;
        objects
            .extend(listed.into_iter().filter(|it| !is_deleting(it)).map(|it| (kind.clone(), it)));
    }
    let volumes =
        Objects::of(&client, "v1", "PersistentVolume").list("", "").await.map_err(request_fault)?;
    Ok(BackedUp { namespace, objects, volumes })
}

async fn put_back(
    context: &Context,
    cluster_namespace: &str,
    client: &Client,
    restore: &NamespaceRestore,
    problems: &mut Vec<String>,
) -> Result<(), Fault> {
    let (cluster, source) =
        (context.cluster(cluster_namespace)?, source::open(context, &restore.source).await?);
    ensure_suits(context, &cluster, &source)?;
    source.check_data_unless_just_done(context).await?;
    let namespace = &restore.namespace;
    let backed_up = read(context, &source, cluster_namespace, namespace).await?;

    context.settings.leadership.check()?;
    make_namespace(client, &backed_up.namespace).await?;
    stop_pods(client, namespace).await?;
    remove_later_objects(client, namespace, &backed_up, problems).await?;
    let claims = Claims {
        client,
        source: &source,
        store: volumes::provided_to(context, &cluster).await?,
        cluster_namespace,
        request: restore.request(),
        volumes: &backed_up.volumes,
    };
    let (mut uids, mut made) = (BTreeMap::new(), Vec::new());
    for (kind, object) in backed_up.objects.iter().filter(|(_, object)| !is_left_alone(object)) {
        let kind = Objects { client: client.clone(), ..kind.clone() };
        let put = match is_core(object, "PersistentVolumeClaim") {
            true => claims.put(object).await,
            false => namespace_objects::put(&kind, object).await.map_err(classify),
        };
        if let Some(present) = or_note(put, object, problems)? {
            uids.insert(text(object, "uid").to_owned(), text(&present, "uid").to_owned());
            made.push((kind, object));
        }
    }
    // Owners come last, so that an operator finds its Secrets there when it first sees its resource.
    for (kind, object) in made {
        let related = kind.merge(object, namespace_objects::relations(object, &uids)).await;
        or_note(related.map_err(classify), object, problems)?;
    }
    let pods = backed_up.objects.iter().filter(|(_, object)| is_core(object, "Pod"));
    hold_pods(client, namespace, pods.filter_map(|(_, pod)| rescheduled(pod)).collect()).await
}

async fn until(
    what: &str,
    mut holds: impl AsyncFnMut() -> kube::Result<bool>,
) -> Result<(), Fault> {
    let began = Instant::now();
    while !holds().await.map_err(classify)? {
        if began.elapsed() > WAIT_TIMEOUT {
            return Err(Fault::transient(format!("still waiting until {what}")));
        }
        sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

async fn make_namespace(client: &Client, backed_up: &Value) -> Result<(), Fault> {
    let (namespaces, name) =
        (Objects::of(client, "v1", "Namespace"), text(backed_up, "name").to_owned());
    let looking = namespaces.clone();
    let is_not_going =
        async move || Ok(!looking.get("", &name).await?.is_some_and(|found| is_deleting(&found)));
    until("the namespace's deletion has finished", is_not_going).await?;
    ignore_conflict(namespaces.create(&as_new(backed_up)).await).map_err(classify)
}

fn own_object(kind: &str, namespace: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": kind, "metadata": { "namespace": namespace, "name": OWN_NAME } })
}

async fn stop_pods(client: &Client, namespace: &str) -> Result<(), Fault> {
    let (quotas, pods) =
        (Objects::of(client, "v1", "ResourceQuota"), Objects::of(client, "v1", "Pod"));
    let mut quota = own_object("ResourceQuota", namespace);
    quota["spec"] = json!({ "hard": { "pods": "0" } });
    ignore_conflict(quotas.create(&quota).await).map_err(classify)?;
    let namespace = namespace.to_owned();
    let have_stopped = async move || {
        // A quota is enforced only once its controller has written its status.
        let stored = quotas.get(&namespace, OWN_NAME).await?;
        if stored.is_none_or(|quota| quota["status"]["hard"].is_null()) {
            return Ok(false);
        }
        let running = pods.list(&namespace, "status.phase!=Succeeded,status.phase!=Failed").await?;
        for pod in &running {
            if !is_deleting(pod) {
                pods.delete(pod).await?;
            }
        }
        Ok(running.is_empty())
    };
    until("its pods have stopped", have_stopped).await
}

/// Claims stay, since their data may be in no backup. What has an owner goes or stays with that.
async fn remove_later_objects(
    client: &Client,
    namespace: &str,
    backed_up: &BackedUp,
    problems: &mut Vec<String>,
) -> Result<(), Fault> {
    for kind in namespace_objects::kinds(client).await.map_err(request_fault)? {
        let (group, plural) = (&kind.resource.group, &kind.resource.plural);
        let about = json!({ "kind": kind.resource.kind, "metadata": { "name": "*" } });
        let listed = or_note(kind.list(namespace, "").await.map_err(classify), &about, problems)?;
        for object in listed.into_iter().flatten() {
            let is_backed_up = backed_up.objects.iter().any(|(its_kind, found)| {
                (&its_kind.resource.group, &its_kind.resource.plural) == (group, plural)
                    && text(found, "name") == text(&object, "name")
            });
            let stays = is_left_alone(&object)
                || is_core(&object, "PersistentVolumeClaim")
                || !object["metadata"]["ownerReferences"].is_null();
            if !is_backed_up && !stays {
                or_note(kind.delete(&object).await.map_err(classify), &object, problems)?;
            }
        }
    }
    Ok(())
}

/// The pods that no controller owns wait in a Secret for the next phase, whichever manager does that.
async fn hold_pods(client: &Client, namespace: &str, pods: Vec<Value>) -> Result<(), Fault> {
    let (secrets, mut secret) =
        (Objects::of(client, "v1", "Secret"), own_object("Secret", namespace));
    secrets.delete(&secret).await.map_err(classify)?;
    secret["stringData"] = json!({ "pods": json!(pods).to_string() });
    secrets.create(&secret).await.map(drop).map_err(classify)
}

async fn start_pods(
    client: &Client,
    namespace: &str,
    problems: &mut Vec<String>,
) -> Result<(), Fault> {
    let quota = own_object("ResourceQuota", namespace);
    Objects::of(client, "v1", "ResourceQuota").delete(&quota).await.map_err(request_fault)?;
    let (secrets, pods) = (Objects::of(client, "v1", "Secret"), Objects::of(client, "v1", "Pod"));
    let Some(held) = secrets.get(namespace, OWN_NAME).await.map_err(request_fault)? else {
        return Ok(());
    };
    let bytes = ByteString::deserialize(&held["data"]["pods"]).unwrap_or_default().0;
    for pod in serde_json::from_slice::<Vec<Value>>(&bytes).unwrap_or_default() {
        // One of that name may have ended as it was stopped.
        if let Some(ended) = pods
            .get(namespace, text(&pod, "name"))
            .await
            .map_err(request_fault)?
            .filter(is_deleting)
        {
            namespace_objects::await_removal(&pods, &ended).await.map_err(request_fault)?;
        }
        let created = ignore_conflict(pods.create(&pod).await).map_err(classify);
        // The API server takes a moment to see that the quota has gone.
        if let Err(fault) = &created
            && fault.message.contains(&format!("quota: {OWN_NAME}"))
        {
            return Err(Fault::transient("its pods may not start yet"));
        }
        or_note(created, &pod, problems)?;
    }
    secrets.delete(&held).await.map_err(request_fault)
}
