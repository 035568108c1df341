//! The steps of a change: how each is shown, forecast and carried out.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};
use stockman_api::{
    BackupPolicy, Cluster, ClusterSpec, Machine, NodePool, NodePoolSpec, Object, diff,
};
use stockman_gateways::{
    Cause, Result,
    audit::{self, Change},
    model::{Write, ensure_deletable, outside_name},
};
use stockman_state::NewCluster;
use stockman_store::store_api;
use tokio::time::Instant;

use crate::{views::Place, visit::Visit};

/// Each backup costs the operator a snapshot, and pushes an older one out.
const BETWEEN_TENANTS_BACKUPS: Duration = Duration::from_mins(5);

pub struct Draft {
    /// Absent for a template.
    pub cluster: Option<Place>,
    pub steps: Vec<Step>,
    /// What the fields and the machines do not say.
    pub notes: Vec<String>,
}

impl Draft {
    pub fn on(cluster: &Cluster, step: Step) -> Self {
        Self { cluster: Some(Place::of(cluster)), steps: vec![step], notes: Vec::new() }
    }

    pub fn noting(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn namespace(&self) -> Option<String> {
        self.cluster.as_ref().map(|place| place.namespace.clone())
    }
}

/// The first Cluster of a step is the one that it belongs to. An object that is absent is to be made.
pub enum Step {
    SaveCluster(Option<Box<Cluster>>, Box<Cluster>),
    SavePool(Box<Cluster>, Option<Box<NodePool>>, Box<NodePool>),
    DeleteCluster(Box<Cluster>),
    DeletePool(Box<Cluster>, Box<NodePool>),
    DeleteMachine(Box<Cluster>, Box<Machine>),
    Amend(Box<Amendment>),
    BackUp(Box<Cluster>, Box<BackupPolicy>),
    Revive(Box<Cluster>, NewCluster),
}

/// An edit that no quota or template has a say in, such as an annotation that asks for a reboot.
pub struct Amendment {
    before: Object,
    after: Object,
    logged: Change,
    is_forecast: bool,
}

impl Step {
    /// `is_forecast` is false where a forecast would show only what happens in any case.
    pub fn amend<K>(
        cluster: Option<&Cluster>,
        before: K,
        is_forecast: bool,
        edit: impl FnOnce(&mut K),
    ) -> Self
    where
        K: Resource<DynamicType = ()> + Serialize + Clone + Into<Object>,
    {
        let mut after = before.clone();
        edit(&mut after);
        let mut logged = Change::between(Some(&before), &after);
        if let Some(cluster) = cluster {
            logged = logged.on_cluster(outside_name(cluster));
        }
        Self::Amend(
            Amendment { before: before.into(), after: after.into(), logged, is_forecast }.into(),
        )
    }

    /// The object's title, what happens to it, and its changed fields.
    pub fn in_words(&self) -> Option<Value> {
        let of_spec = |old: Value, new: Value| diff::between("spec", &old, &new);
        // Of a new object, only what the user has chosen is shown.
        let chosen = |defaults: Value, new: Value| {
            let fields = of_spec(defaults, new).into_iter();
            fields.map(|field| diff::FieldChange { old: Value::Null, ..field }).collect()
        };
        let (kind, name, verb, fields) = match self {
            Self::SaveCluster(None, new) => (
                "cluster",
                outside_name(&**new),
                "create",
                chosen(json!(ClusterSpec::default()), json!(new.spec)),
            ),
            Self::SaveCluster(Some(old), new) => (
                "cluster",
                outside_name(&**new),
                "change",
                of_spec(json!(old.spec), json!(new.spec)),
            ),
            Self::SavePool(_, None, new) => {
                let defaults = NodePoolSpec { replicas: u32::MAX, ..NodePoolSpec::default() };
                ("pool", outside_name(&**new), "create", chosen(json!(defaults), json!(new.spec)))
            }
            Self::SavePool(_, Some(old), new) => {
                ("pool", outside_name(&**new), "change", of_spec(json!(old.spec), json!(new.spec)))
            }
            Self::DeleteCluster(cluster) => {
                ("cluster", outside_name(&**cluster), "delete", Vec::new())
            }
            Self::DeletePool(_, pool) => ("pool", outside_name(&**pool), "delete", Vec::new()),
            Self::Amend(own) => {
                let fields =
                    of_spec(json!(own.before)["spec"].take(), json!(own.after)["spec"].take());
                let kind = match own.after {
                    Object::ClusterTemplate(_) => "template",
                    Object::Cluster(_) if !fields.is_empty() => "cluster",
                    _ => return None,
                };
                (kind, own.after.key().name, "change", fields)
            }
            Self::DeleteMachine(..) | Self::BackUp(..) | Self::Revive(..) => return None,
        };
        Some(json!({ "kind": kind, "name": name, "verb": verb, "fields": fields }))
    }

    /// Another object may have taken the name of the one that was planned.
    pub fn rests_on(&self) -> Option<String> {
        match self {
            Self::SaveCluster(None, new) => new.namespace(),
            Self::SaveCluster(Some(cluster), _)
            | Self::SavePool(cluster, None, _)
            | Self::DeleteCluster(cluster)
            | Self::BackUp(cluster, _) => cluster.uid(),
            Self::SavePool(_, Some(pool), _) | Self::DeletePool(_, pool) => pool.uid(),
            Self::DeleteMachine(_, machine) => machine.uid(),
            Self::Amend(own) => own.before.meta().uid.clone(),
            Self::Revive(_, asked) => Some(asked.source.backup.clone()),
        }
    }

    pub fn for_forecast(&self) -> Option<Object> {
        let deleted = |mut object: Object| {
            object.meta_mut().deletion_timestamp.get_or_insert(Time(Timestamp::now()));
            object
        };
        Some(match self {
            Self::SaveCluster(_, new) => Object::Cluster(new.clone()),
            Self::SavePool(_, _, new) => Object::NodePool(new.clone()),
            Self::DeleteCluster(cluster) => deleted(Object::Cluster(cluster.clone())),
            Self::DeletePool(_, pool) => deleted(Object::NodePool(pool.clone())),
            Self::DeleteMachine(_, machine) => deleted(Object::Machine(machine.clone())),
            Self::Amend(own) if own.is_forecast => own.after.clone(),
            Self::Amend(_) | Self::BackUp(..) | Self::Revive(..) => return None,
        })
    }

    /// With [`Write::Never`] it only refuses what would be refused.
    pub async fn carry_out(&self, visit: &Visit, write: Write) -> Result<()> {
        let (call, is_dry) = (&visit.call, write == Write::Never);
        let (view, operations) = (&call.gateway.view, &visit.shared.logs.operations);
        match self {
            Self::SaveCluster(old, new) => {
                drop(call.save_cluster(old.as_deref(), Cluster::clone(new), write).await?)
            }
            Self::SavePool(cluster, old, new) => {
                call.save_pool(cluster, old.as_deref(), NodePool::clone(new), write).await?;
            }
            Self::DeleteCluster(cluster) if is_dry => ensure_deletable(cluster, &**cluster)?,
            Self::DeletePool(cluster, pool) if is_dry => ensure_deletable(cluster, &**pool)?,
            Self::BackUp(cluster, _) if is_dry => ensure_rested(visit, cluster, false)?,
            _ if is_dry => {}
            Self::DeleteCluster(cluster) => call.gateway.delete(cluster, &**cluster).await?,
            Self::DeletePool(cluster, pool) => call.gateway.delete(cluster, &**pool).await?,
            Self::DeleteMachine(cluster, machine) => {
                let only = Preconditions { uid: machine.uid(), resource_version: None };
                let api =
                    kube::Api::<Machine>::namespaced(view.store.clone(), &machine.id().namespace);
                api.delete(&machine.name_any(), &DeleteParams::background().preconditions(only))
                    .await?;
                audit::note(Change::deletion(&**machine).on_cluster(outside_name(&**cluster)));
            }
            Self::Amend(own) => {
                let (key, mut patch) =
                    (own.before.key(), diff::merge_patch(&json!(own.before), &json!(own.after)));
                patch["metadata"]["uid"] = json!(own.before.meta().uid);
                let api = store_api(&view.store, key.kind, key.scope.namespace());
                let stored =
                    api.patch(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
                audit::note(own.logged.clone());
                key.kind.parse(&json!(stored)).into_iter().for_each(|object| view.wrote(object));
            }
            Self::BackUp(cluster, policy) => {
                ensure_rested(visit, cluster, true)?;
                let namespace = cluster.namespace();
                let taken =
                    operations.back_up(policy, cluster.backup_folder(), namespace.as_deref()).await;
                let name = taken.map_err(|fault| visit.refusal("backed up", fault))?.to_string();
                audit::note(
                    Change::of("create", "Backup", &name).on_cluster(outside_name(&**cluster)),
                );
            }
            Self::Revive(cluster, asked) => {
                let made = operations.create_from_backup(asked).await;
                made.map_err(|fault| visit.refusal("brought back", fault))?;
                let name = outside_name(&**cluster);
                audit::note(Change::of("create", "Cluster", &name).on_cluster(name.clone()));
            }
        }
        Ok(())
    }
}

fn ensure_rested(visit: &Visit, cluster: &Cluster, begins: bool) -> Result<()> {
    if visit.call.caller.is_operator() {
        return Ok(());
    }
    let (mut asked, namespace) =
        (visit.shared.backups_asked.lock(), cluster.namespace().unwrap_or_default());
    asked.retain(|_, at| at.elapsed() < BETWEEN_TENANTS_BACKUPS);
    if asked.contains_key(&namespace) {
        return Err(Cause::WrongState
            .with("a tenant may ask for one backup of a cluster in 5 minutes; try later"));
    }
    asked.extend(begins.then(|| (namespace, Instant::now())));
    Ok(())
}
