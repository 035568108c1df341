//! `stockman plan`: the planner's forecast, with what only the clusters themselves can say.

use std::{collections::BTreeSet, time::Duration};

use axum::{Json, extract::State};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockman_api::{Kind, Object};
use stockman_planner::{
    AddonChange, AddonRendering, Change, Changes, CostChange, InfrastructureChange, Snapshot,
    TemplateChange, UpgradePreview, Waiting,
    backups::{Retention, forecast_retention},
    follow_templates, forecast, forecast_addons, note_holds, preview_upgrade, upgrade_queries,
};
use tokio::time::{Instant, timeout_at};

use crate::{
    refusal::{Refusal, Reply},
    server::{Server, Shared},
};

const PODS_TIMEOUT: Duration = Duration::from_secs(5);
/// For all clusters together. Each is checked again before its own upgrade.
const SURVEYS_TIMEOUT: Duration = Duration::from_secs(60);
const SURVEYS_AT_ONCE: usize = 8;

/// What `plan` is to look at.
#[derive(Serialize, Deserialize)]
pub struct PlanRequest {
    /// As the store would hold them.
    pub applied: Vec<(Kind, Value)>,
    pub addons: Vec<AddonRendering>,
}

#[derive(Serialize, Deserialize)]
pub struct Forecast {
    pub machines: Vec<Change>,
    #[serde(default)]
    pub infrastructure: Vec<InfrastructureChange>,
    pub addons: Vec<AddonChange>,
    #[serde(default)]
    pub retention: Vec<Retention>,
    #[serde(default)]
    pub templates: Vec<TemplateChange>,
    #[serde(default)]
    pub upgrades: Vec<UpgradePreview>,
    #[serde(default)]
    pub costs: Vec<CostChange>,
    /// By namespace: why a template's effect on a cluster's machines is not known.
    #[serde(default)]
    pub unseen: Vec<(String, String)>,
}

pub(crate) async fn plan(State(server): Shared, Json(asked): Json<PlanRequest>) -> Reply<Forecast> {
    let applied: Result<Vec<_>, _> =
        asked.applied.iter().map(|(kind, object)| kind.parse(object)).collect();
    let mut applied = applied.map_err(Refusal::bad_request)?;
    let snapshot = server.view.snapshot();
    let templates = follow_templates(&snapshot, &mut applied, Timestamp::now())
        .map_err(Refusal::bad_request)?;
    let upgrades = check_upgrades(&server, &snapshot, &applied).await;
    let look_ahead = move || {
        let addons = forecast_addons(&snapshot, &applied, &asked.addons)?;
        let retention = forecast_retention(&snapshot, &applied);
        let Changes { machines, infrastructure, costs, unseen } =
            forecast(&snapshot, applied, Timestamp::now())?;
        Ok::<_, Waiting>(Forecast {
            machines,
            infrastructure,
            addons,
            retention,
            templates,
            upgrades,
            costs,
            unseen,
        })
    };
    let found = tokio::task::spawn_blocking(look_ahead).await;
    let mut forecast = found.map_err(Refusal::unavailable)?.map_err(Refusal::unavailable)?;
    add_holds(&server, &mut forecast.machines).await;
    Ok(Json(forecast))
}

/// A cluster that is away or slow costs `plan` only this part of its answer.
async fn add_holds(server: &Server, changes: &mut [Change]) {
    let drained = changes.iter().filter(|change| change.drains());
    let namespaces: BTreeSet<String> = drained.map(|change| change.namespace.clone()).collect();
    let list = |namespace: String| async {
        let listed =
            tokio::time::timeout(PODS_TIMEOUT, server.operations.pods_asking_to_stay(&namespace))
                .await;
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
