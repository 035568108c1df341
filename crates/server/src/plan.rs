//! `stockman plan`: a dry run of the documents, the planner's forecast, and what only the clusters
//! themselves can say.
//!
//! A dry run needs the right to write. The manager makes it, so that a credential for CI needs none.

use std::{collections::BTreeSet, time::Duration};

use axum::{Extension, Json, extract::State};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{AccessRole, Digest, Object, manifest, validation};
use stockman_planner::{
    AddonChange, AddonRendering, Change, Changes, CostChange, InfrastructureChange, Snapshot,
    TemplateChange, UpgradePreview, Waiting,
    backups::{Retention, forecast_retention},
    follow_templates, forecast, forecast_addons, note_holds, preview_upgrade,
    prune::{self, FileSet, Title, applied_from},
    upgrade_queries,
};
use stockman_store::documents::{self, Effect, Sight, Verb};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    people::Person,
    refusal::{Refusal, Reply},
    server::{Server, Shared},
};

const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const PODS_TIMEOUT: Duration = Duration::from_secs(5);
/// For all clusters together. Each is checked again before its own upgrade.
const SURVEYS_TIMEOUT: Duration = Duration::from_secs(60);
const SURVEYS_AT_ONCE: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct PlanRequest {
    /// Each has its namespace, and stands beside the name of its file.
    pub documents: Vec<(String, Value)>,
    pub addons: Vec<AddonRendering>,
    pub sets: Vec<FileSet>,
    pub prune: bool,
    /// A saved plan is worked out again with the sight that it was made with.
    pub sight: Sight,
}

/// What `plan -o json` prints.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Forecast {
    pub objects: Vec<Effect>,
    /// What the files no longer hold, if that is not to be pruned.
    pub left_behind: Vec<Title>,
    /// What came with the files' objects from a place that is not among these, with that place.
    pub applied_elsewhere: Vec<(Title, String)>,
    pub machines: Vec<Change>,
    pub infrastructure: Vec<InfrastructureChange>,
    pub addon_objects: Vec<AddonChange>,
    pub backup_retention: Vec<Retention>,
    pub templates: Vec<TemplateChange>,
    pub upgrades: Vec<UpgradePreview>,
    pub costs: Vec<CostChange>,
    /// By namespace: why the effect on a cluster's machines is not known.
    pub unseen: Vec<(String, String)>,
    /// By namespace: the add-ons whose values are in a Secret that is out of sight. The command adds them.
    pub unrendered_addons: Vec<(String, String)>,
    /// It is the same for as long as the same documents would do the same.
    pub fingerprint: Option<Digest>,
}

impl Forecast {
    pub fn pruned(&self) -> impl Iterator<Item = &Effect> {
        self.objects.iter().filter(|effect| effect.change == Verb::Deleted)
    }

    pub fn has_changes(&self) -> bool {
        let changes = |effect: &Effect| !matches!(effect.change, Verb::Unchanged | Verb::Unknown);
        self.objects.iter().any(changes)
            || !(self.machines.is_empty()
                && self.infrastructure.is_empty()
                && self.addon_objects.is_empty()
                && self.templates.is_empty()
                && self.upgrades.is_empty())
    }

    /// What holds a step up, and what it costs, are left out: they change when, and never whether.
    fn substance(&self) -> Value {
        let object = |effect: &Effect| {
            let uid = effect.before.as_ref().map(|before| &before.uid);
            // Values that are not shown may still have changed.
            let is_opaque =
                effect.change == Verb::Unknown || effect.fields.iter().any(|own| own.hidden);
            json!([
                effect.title,
                effect.change,
                effect.fields,
                uid,
                is_opaque.then_some(&effect.before)
            ])
        };
        json!([
            Value::from_iter(self.objects.iter().map(object)),
            Value::from_iter(self.machines.iter().map(|own| json!(own.substance()))),
            self.infrastructure,
            self.addon_objects,
            self.backup_retention,
            self.templates,
            Value::from_iter(self.upgrades.iter().map(|own| json!([own.namespace, own.path]))),
            Value::from_iter(self.unseen.iter().map(|(namespace, _)| json!(namespace))),
        ])
    }
}

pub(crate) async fn plan(
    State(server): Shared,
    Extension(person): Extension<Person>,
    Json(mut asked): Json<PlanRequest>,
) -> Reply<Forecast> {
    let _turn = server.plans.acquire().await;
    if person.role < AccessRole::Admin {
        asked.sight = Sight::NoSecrets;
    }
    let (objects, mut applied) = dry_run(&server, &asked).await?;
    let mut found = Forecast { objects, ..Forecast::default() };
    add_left_behind(&server, &asked, &mut found).await?;

    let (snapshot, now) = (server.view.snapshot(), Timestamp::now());
    let pruned = Vec::from_iter(found.pruned().filter_map(Effect::key));
    applied.extend(prune::as_deleted(&snapshot, &pruned, now));
    found.templates =
        follow_templates(&snapshot, &mut applied, now).map_err(Refusal::bad_request)?;
    found.upgrades = check_upgrades(&server, &snapshot, &applied).await;
    let (store, renderings) = (snapshot.store.clone(), asked.addons);
    let look_ahead = move || {
        let addon_objects = forecast_addons(&snapshot, &applied, &renderings)?;
        let backup_retention = forecast_retention(&snapshot, &applied);
        let Changes { machines, infrastructure, costs, unseen } = forecast(&snapshot, applied, now);
        let whole = Forecast {
            machines,
            infrastructure,
            addon_objects,
            backup_retention,
            costs,
            unseen,
            ..found
        };
        Ok::<_, Waiting>(whole)
    };
    let found = tokio::task::spawn_blocking(look_ahead).await;
    let mut found = found.map_err(Refusal::unavailable)?.map_err(Refusal::unavailable)?;
    add_holds(&server, &mut found.machines).await;
    // With the key in it, nobody can try guesses at a Secret against a saved plan by themselves.
    let values: Vec<&Value> = asked.documents.iter().map(|(_, value)| value).collect();
    let key = &server.view.credentials.token_key.0;
    found.fingerprint = Some(Digest::of_json(&("plan", key, store, values, found.substance())));
    Ok(Json(found))
}

async fn from_store<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    let answer = timeout(STORE_TIMEOUT, request).await.map_err(|_| "the store does not answer")?;
    answer.map_err(|error| stockman_store::describe(&error))
}

/// Returns each document's effect, and Stockman's own objects as the store would hold them.
async fn dry_run(
    server: &Server,
    asked: &PlanRequest,
) -> Result<(Vec<Effect>, Vec<Object>), Refusal> {
    if asked.documents.len() > manifest::MAX_DOCUMENTS {
        return Err(Refusal::bad_request(manifest::Error::TooMany));
    }
    let (mut effects, mut applied) = (Vec::new(), Vec::new());
    for (file, value) in &asked.documents {
        for document in manifest::documents(vec![value.clone()]).map_err(Refusal::bad_request)? {
            let refuse = |cause: String| {
                Refusal::bad_request(format!("{file}: {}: {cause}", document.title()))
            };
            if document.is_namespaced() {
                let namespace = document.namespace().unwrap_or_default();
                let checked = validation::dns_label("metadata.namespace", namespace, 63);
                checked.map_err(|problem| refuse(problem.to_string()))?;
            }
            let tried = documents::dry_run(&server.view.store, &document, asked.sight);
            let tried = from_store(tried).await.map_err(refuse)?;
            if let Some(kind) = document.object.as_ref().map(Object::kind) {
                applied.push(
                    kind.parse(&json!(tried.result)).map_err(|error| refuse(error.to_string()))?,
                );
            }
            effects.push(tried.effect);
        }
    }
    Ok((effects, applied))
}

async fn add_left_behind(
    server: &Server,
    asked: &PlanRequest,
    found: &mut Forecast,
) -> Result<(), Refusal> {
    if asked.sets.is_empty() {
        return Ok(());
    }
    let all =
        from_store(documents::applied(&server.view.store)).await.map_err(Refusal::unavailable)?;
    let present: BTreeSet<Title> =
        found.objects.iter().map(|effect| effect.title.clone()).collect();
    let of_present = all.iter().filter(|(title, _)| present.contains(title));
    let earlier_files: BTreeSet<&str> =
        of_present.filter_map(|(_, own)| applied_from(own)).collect();
    let is_covered = |file: &str| asked.sets.iter().any(|set| set.covers(file));
    for (title, stored) in &all {
        let file = applied_from(stored).unwrap_or_default();
        if !prune::is_left_behind(title, stored, &asked.sets, &present) {
            if !present.contains(title) && earlier_files.contains(file) && !is_covered(file) {
                found.applied_elsewhere.push((title.clone(), file.to_owned()));
            }
        } else if !asked.prune {
            found.left_behind.push(title.clone());
        } else if earlier_files.iter().any(|file| is_covered(file)) {
            found.objects.push(Effect::deletion(title.clone(), stored));
        } else {
            // Two teams' jobs may each check out their own files at the same path.
            return Err(Refusal::bad_request(format!(
                "{file} and the files beside it have applied none of these objects before, so these may be other files, and --prune would delete all that those applied; if they are the same, apply them once without --prune"
            )));
        }
    }
    Ok(())
}

/// A cluster that is away or slow costs `plan` only this part of its answer.
async fn add_holds(server: &Server, changes: &mut [Change]) {
    let drained = changes.iter().filter(|change| change.drains());
    let namespaces: BTreeSet<String> = drained.map(|change| change.namespace.clone()).collect();
    let list = |namespace: String| async {
        let listed = timeout(PODS_TIMEOUT, server.operations.pods_asking_to_stay(&namespace)).await;
        (namespace, listed.ok().and_then(Result::ok).unwrap_or_default())
    };
    let listings = futures::future::join_all(namespaces.into_iter().map(list)).await;
    let snapshot = server.view.snapshot();
    for (namespace, pods) in listings {
        note_holds(&snapshot, &namespace, &pods, changes);
    }
}

/// A cluster that is away or slow costs `plan` only the checks inside it.
async fn check_upgrades(
    server: &Server,
    snapshot: &Snapshot,
    applied: &[Object],
) -> Vec<UpgradePreview> {
    let (after, queries) = upgrade_queries(snapshot, applied, Timestamp::now());
    let (after, deadline) = (&after, Instant::now() + SURVEYS_TIMEOUT);
    let surveys =
        stream::iter(queries).map(|(namespace, query)| async move {
            let findings =
                match timeout_at(deadline, server.operations.survey_upgrade(&namespace, &query))
                    .await
                {
                    Ok(findings) => findings.map_err(|fault| fault.message),
                    Err(_) => Err("the time for the checks ran out".to_owned()),
                };
            preview_upgrade(after, &namespace, query.to, findings, Timestamp::now())
        });
    let previews: Vec<_> = surveys.buffered(SURVEYS_AT_ONCE).collect().await;
    previews.into_iter().flatten().collect()
}
