//! Looks inside a cluster for what would be in the way of an upgrade. The planner judges it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Api, Client, ResourceExt, api::ListParams};
use stockman_api::{
    Fault, FaultKind, MachineId, Version,
    agent::{AgentCommand, DeprecatedApiUse},
    text,
};
use stockman_planner::{UpgradeFindings, UpgradeQuery, UpgradeSurvey};
use stockman_state::AddonDryRun;
use stockman_store::request_fault;

use super::{addon_trial, limits::limited};
use crate::context::Context;

/// A client that runs once a day is still found.
const CLIENTS_COUNT_FOR: SignedDuration = SignedDuration::from_hours(24);
/// An agent may have a gigabyte of logs to read.
const READING_TIMEOUT: Duration = Duration::from_secs(60);
/// A cluster's users decide how many budgets it has.
const MOST_BUDGETS_NAMED: usize = 20;
const PAGE: u32 = 500;

pub async fn record(
    context: &Arc<Context>,
    namespace: &str,
    query: UpgradeQuery,
) -> Result<(), Fault> {
    let findings = look(context, namespace, &query).await?;
    let survey = UpgradeSurvey { at: Timestamp::now(), query, findings };
    context.state.update_scope(namespace, |scope| scope.upgrade_survey = Some(survey));
    Ok(())
}

pub async fn look(
    context: &Arc<Context>,
    namespace: &str,
    query: &UpgradeQuery,
) -> Result<UpgradeFindings, Fault> {
    let client = context.cluster_client(namespace)?;
    Ok(UpgradeFindings {
        rigid_budgets: limited(rigid_budgets(client)).await?,
        deprecated_apis: deprecated_apis(context, &query.agents).await?,
        unsupported_addons: unsupported_addons(context, namespace, query).await?,
    })
}

/// Each API server logs only the requests that it has served, so every one is asked.
async fn deprecated_apis(
    context: &Context,
    agents: &[MachineId],
) -> Result<Vec<DeprecatedApiUse>, Fault> {
    if agents.is_empty() {
        return Err(Fault::transient("no control-plane machine is in touch"));
    }
    let since = Timestamp::now() - CLIENTS_COUNT_FOR;
    let mut all = BTreeSet::new();
    for agent in agents {
        let command = AgentCommand::FindDeprecatedApis { since };
        let answer = context.commands.ask(agent, command, None, READING_TIMEOUT).await;
        let found: Vec<DeprecatedApiUse> =
            answer.map_err(|fault| Fault::transient(fault.message))?;
        all.extend(found.into_iter().take(DeprecatedApiUse::MOST).map(DeprecatedApiUse::bounded));
    }
    Ok(all.into_iter().collect())
}

/// A budget that is only used up for the moment holds a drain for a while, and is no obstacle.
fn is_rigid(budget: &PodDisruptionBudget) -> bool {
    budget.status.as_ref().is_some_and(|status| {
        let (expected, needed): (Option<i32>, Option<i32>) =
            (status.expected_pods.into(), status.desired_healthy.into());
        expected > Some(0) && needed >= expected
    })
}

async fn rigid_budgets(client: Client) -> Result<Vec<String>, Fault> {
    let (api, mut params) =
        (Api::<PodDisruptionBudget>::all(client), ListParams::default().limit(PAGE));
    let mut found = Vec::new();
    loop {
        let page = api.list(&params).await.map_err(request_fault)?;
        let title = |budget: &PodDisruptionBudget| {
            format!("{}/{}", budget.namespace().unwrap_or_default(), budget.name_any())
        };
        found.extend(page.iter().filter(|budget| is_rigid(budget)).map(title));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() || found.len() >= MOST_BUDGETS_NAMED {
            found.truncate(MOST_BUDGETS_NAMED);
            return Ok(found);
        }
    }
}

/// Helm refuses a chart whose `kubeVersion` excludes the release. An add-on that does not render for
/// the present release either is broken in another way, which its own status tells.
async fn unsupported_addons(
    context: &Arc<Context>,
    namespace: &str,
    query: &UpgradeQuery,
) -> Result<Vec<(String, String)>, Fault> {
    let Some(present) = context.cluster(namespace)?.foundation().map(|own| own.version) else {
        return Ok(Vec::new());
    };
    let mut found = Vec::new();
    // Plain manifests render alike for every release.
    for addon in query.addons.iter().filter(|addon| addon.manifests.is_none()) {
        let render = |version: Version| {
            let others =
                query.addons.iter().filter(|other| other.name != addon.name).cloned().collect();
            let (namespace, addon) = (namespace.to_owned(), addon.clone());
            addon_trial::dry_run(
                context,
                AddonDryRun { namespace, version, addon, others, sources: Vec::new() },
            )
        };
        match render(query.to).await {
            Ok(_) => {}
            Err(fault) if fault.kind != FaultKind::Invalid => return Err(fault),
            // A repository that was away for a moment must not pass for a verdict.
            Err(_) if render(present).await.is_err() => {}
            Err(_) => found.extend(
                render(query.to)
                    .await
                    .err()
                    .map(|fault| (addon.name.clone(), text::bounded(fault.message))),
            ),
        }
    }
    Ok(found)
}
