//! What the command line needs that is not in the store. These routes are not a public interface.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Extension, Path, Query, State},
    middleware,
    routing::{get, post},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stockman_api::{
    AccessRole, AddonObject, Instance, Machine, ObjectKey, Version,
    agent::{LogChunk, LogRequest, Sensitive},
    keys, manifest, validation,
};
use stockman_gateways::{Invitation, NewToken, TokenRequest};
use stockman_planner::{Explanation, explain, explain_pod};
use stockman_state::{AddonDryRun, Finding, LogError};

use crate::{
    access, images,
    people::{self, Person},
    recovery,
    refusal::{Refusal, Reply},
    server::{Server, Shared},
};

pub const ABOUT: &str = "/internal/about";
pub const INSTANCES: &str = "/internal/instances";
pub const LOGS: &str = "/internal/logs";
pub const PLAN: &str = "/internal/plan";
pub const WHY: &str = "/internal/why";
pub const WHY_POD: &str = "/internal/why-pod";
pub const SITE_CHECK: &str = "/internal/site-check";
pub const ADOPTION: &str = "/internal/adoption";
pub const ADDON_CHECK: &str = "/internal/addon-check";
pub const TOKENS: &str = "/internal/tokens";
pub const INVITATIONS: &str = "/internal/invitations";

const CONSOLE_LINES: usize = 20;
const CONSOLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A command asks this first, so it also shows that the manager is there.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub role: AccessRole,
    /// Why it is not ready, if it is not.
    pub waiting: Option<String>,
    pub releases: Vec<Version>,
    /// Those of them that the manager neither has nor can download.
    pub out_of_reach: BTreeSet<Version>,
}

pub(crate) fn routes() -> Router<Arc<Server>> {
    let large = DefaultBodyLimit::max(4 * manifest::MAX_BYTES);
    let for_viewers = Router::new()
        .route(ABOUT, get(about))
        .route(PLAN, post(crate::plan::plan).layer(large))
        .route(WHY, get(why))
        .route(WHY_POD, post(why_pod))
        .route(ADDON_CHECK, post(check_addon).layer(large))
        .merge(recovery::for_viewers());
    let for_editors = Router::new()
        .route(SITE_CHECK, post(check_site))
        .route(ADOPTION, post(check_adoption))
        .route(&format!("{LOGS}/{{namespace}}/{{name}}"), get(logs))
        .merge(images::routes())
        .merge(recovery::for_editors());
    let for_admins = Router::new()
        .route(INSTANCES, get(instances))
        .route(TOKENS, post(create_token))
        .route(INVITATIONS, post(invite))
        .merge(access::routes())
        .merge(crate::admissions::routes())
        .merge(recovery::for_admins())
        .merge(crate::shell::routes());
    let needs = |role| middleware::from_fn_with_state(role, people::require);
    for_viewers
        .route_layer(needs(AccessRole::View))
        .merge(for_editors.route_layer(needs(AccessRole::Edit)))
        .merge(for_admins.route_layer(needs(AccessRole::Admin)))
}

async fn about(State(server): Shared, Extension(person): Extension<Person>) -> Json<About> {
    let fleet = server.view.unscoped();
    Json(About {
        role: person.role,
        waiting: server.view.readiness().err().map(|cause| cause.to_string()),
        releases: fleet.releases,
        out_of_reach: fleet.out_of_reach,
    })
}

async fn instances(State(server): Shared) -> Reply<Vec<Instance>> {
    server.operations.instances().await.map(Json).map_err(Refusal::unavailable)
}

async fn why(
    State(server): Shared,
    Extension(person): Extension<Person>,
    Query(key): Query<ObjectKey>,
) -> Json<Explanation> {
    let mut explanation = explain(&server.view.snapshot(), &key, Timestamp::now());
    let machine =
        explanation.chain.iter().rev().find_map(|link| link.object.strip_prefix("machine/"));
    // A console may show what cloud-init was given, so it needs the same role as `logs`.
    let machine = machine.filter(|_| person.role >= AccessRole::Edit);
    if let Some((namespace, name)) = key.scope.namespace().zip(machine) {
        explanation.console = console_of_unenrolled(&server, namespace, name).await;
    }
    Json(explanation)
}

/// A provider that has no console, or is slow, costs `why` only this part of its answer.
async fn console_of_unenrolled(server: &Server, namespace: &str, name: &str) -> Option<String> {
    let (instance, resolved_spec) = server.logs.instance_of(namespace, name).ok()?;
    if resolved_spec.agent_key.is_some() || !resolved_spec.runs_programs() {
        return None;
    }
    let request = LogRequest { component: "agent".to_owned(), offset: None, lines: CONSOLE_LINES };
    let read = server.operations.console_log(&resolved_spec.site, &instance, &request);
    let chunk = tokio::time::timeout(CONSOLE_TIMEOUT, read).await.ok()?.ok()?;
    Some(chunk.text).filter(|text| !text.trim().is_empty())
}

/// The namespace may be the pod's, or its cluster's.
async fn why_pod(
    State(server): Shared,
    Json((name, within)): Json<(String, Option<String>)>,
) -> Reply<Explanation> {
    let snapshot = &server.view.snapshot();
    let mut found = Vec::new();
    for (cluster, scope) in &snapshot.scopes {
        for (key, pod) in scope.demand.iter().flat_map(|demand| &demand.pods) {
            let is_within = |asked: &String| {
                asked == cluster
                    || *asked == pod.namespace
                    || *asked == format!("{cluster}/{}", pod.namespace)
            };
            if pod.name == name && within.as_ref().is_none_or(is_within) {
                found.push((cluster, key, &pod.namespace));
            }
        }
    }
    if found.len() > 1 {
        let places: Vec<String> =
            found.iter().map(|(cluster, _, namespace)| format!("{cluster}/{namespace}")).collect();
        return Err(Refusal::bad_request(format!(
            "there are several pods {name}; pick one with -n: {}",
            places.join(", ")
        )));
    }
    let explained = found
        .first()
        .and_then(|(cluster, key, _)| explain_pod(snapshot, cluster, key, Timestamp::now()));
    explained.map(Json).ok_or_else(|| {
        Refusal::not_found(format!("no reachable cluster with an autoscaled pool has a pod {name}"))
    })
}

async fn check_site(State(server): Shared, Json(name): Json<String>) -> Reply<Vec<Finding>> {
    server.operations.check_site(&name).await.map(Json).map_err(Refusal::unavailable)
}

async fn check_adoption(State(server): Shared, Json(machine): Json<Machine>) -> Json<Finding> {
    Json(server.operations.check_adoption(&machine).await)
}

async fn check_addon(
    State(server): Shared,
    Extension(person): Extension<Person>,
    Json(mut asked): Json<AddonDryRun>,
) -> Reply<Vec<AddonObject>> {
    // These names become parts of URLs.
    validation::dns_label("namespace", &asked.namespace, 63).map_err(Refusal::bad_request)?;
    for source in asked.others.iter().chain([&asked.addon]).flat_map(|addon| addon.sources()) {
        validation::subdomain("name", source.parts().1).map_err(Refusal::bad_request)?;
    }
    if person.role < AccessRole::Admin {
        // A chart can print its values.
        if asked.addon.values_secret.is_some() || asked.namespace == keys::SYSTEM_NAMESPACE {
            return Err(Refusal::forbidden("this needs a credential that can read Secrets"));
        }
        asked.others.retain(|other| other.values_secret.is_none());
    }
    let _turn = server.plans.acquire().await;
    server.operations.render_addon(asked).await.map(Json).map_err(Refusal::bad_request)
}

async fn create_token(State(server): Shared, Json(asked): Json<TokenRequest>) -> Reply<NewToken> {
    server.gateway.create_token(asked).await.map(Json).map_err(Refusal::bad_request)
}

async fn invite(State(server): Shared, Json(asked): Json<Invitation>) -> Reply<Sensitive> {
    server.console.invite(asked).await.map(Json).map_err(Refusal::bad_request)
}

async fn logs(
    State(server): Shared,
    Path((namespace, name)): Path<(String, String)>,
    Query(request): Query<LogRequest>,
) -> Reply<LogChunk> {
    let read = server.logs.read(&namespace, &name, &request).await;
    read.map(Json).map_err(|error| match error {
        LogError::NoInstance(_) | LogError::NoSuchLog(_) => Refusal::not_found(error),
        LogError::Provider(_) => Refusal::unavailable(error),
        LogError::AgentSilent => Refusal::unavailable(format!(
            "the agent does not answer; see `stockman logs {name} agent`"
        )),
    })
}
