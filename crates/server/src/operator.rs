//! What the command line needs that is not in the store. These routes are not a public interface.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Extension, Path, Query, Request, State},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use jiff::Timestamp;
use stockman_api::{
    AddonObject, FaultKind, Instance, Machine, ObjectKey, ResolvedSpec,
    agent::{AgentCommand, LogChunk, LogRequest, Sensitive},
    manifest,
};
use stockman_gateways::{Invitation, NewToken, TokenRequest};
use stockman_pki::ManagerCredentials;
use stockman_planner::{Explanation, explain, explain_pod};
use stockman_state::{AddonDryRun, Finding};

use crate::{
    access, images,
    peer::Peer,
    recovery,
    refusal::{Refusal, Reply},
    server::Server,
    server::Shared,
};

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

pub(crate) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route(INSTANCES, get(instances))
        .route(PLAN, post(crate::plan::plan).layer(DefaultBodyLimit::max(4 * manifest::MAX_BYTES)))
        .route(WHY, get(why))
        .route(WHY_POD, post(why_pod))
        .route(SITE_CHECK, post(check_site))
        .route(ADOPTION, post(check_adoption))
        .route(ADDON_CHECK, post(check_addon).layer(DefaultBodyLimit::max(4 * manifest::MAX_BYTES)))
        .route(TOKENS, post(create_token))
        .route(INVITATIONS, post(invite))
        .route(&format!("{LOGS}/{{namespace}}/{{name}}"), get(logs))
        .merge(access::routes())
        .merge(crate::admissions::routes())
        .merge(images::routes())
        .merge(recovery::routes())
        .merge(crate::shell::routes())
        .route_layer(middleware::from_fn(operators_only))
}

async fn operators_only(
    Extension(Peer(holder)): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    match holder.and_then(|holder| holder.group).as_deref() {
        Some(ManagerCredentials::OPERATOR_GROUP) => Ok(next.run(request).await),
        _ => Err(Refusal::forbidden("this needs an operator's certificate")),
    }
}

async fn instances(State(server): Shared) -> Reply<Vec<Instance>> {
    server.operations.instances().await.map(Json).map_err(Refusal::unavailable)
}

async fn why(State(server): Shared, Query(key): Query<ObjectKey>) -> Json<Explanation> {
    let mut explanation = explain(&server.view.snapshot(), &key, Timestamp::now());
    let machine =
        explanation.chain.iter().rev().find_map(|link| link.object.strip_prefix("machine/"));
    if let Some((namespace, name)) = key.scope.namespace().zip(machine) {
        explanation.console = console_of_unenrolled(&server, namespace, name).await;
    }
    Json(explanation)
}

/// A provider that has no console, or is slow, costs `why` only this part of its answer.
async fn console_of_unenrolled(server: &Server, namespace: &str, name: &str) -> Option<String> {
    let (instance, resolved_spec) = instance_of(server, namespace, name)?;
    if resolved_spec.agent_key.is_some() || !resolved_spec.runs_programs() {
        return None;
    }
    let request = LogRequest { component: "agent".to_owned(), offset: None, lines: CONSOLE_LINES };
    let read = server.operations.console_log(&resolved_spec.site, &instance, &request);
    let chunk = tokio::time::timeout(CONSOLE_TIMEOUT, read).await.ok()?.ok()?;
    Some(chunk.text).filter(|text| !text.trim().is_empty())
}

fn instance_of(server: &Server, namespace: &str, name: &str) -> Option<(Instance, ResolvedSpec)> {
    let scope = server.view.scope(namespace)?;
    let machine = scope.machines.get(name)?;
    let resolved_spec = machine.resolved_spec()?.clone();
    let fleet = server.view.unscoped();
    let instances =
        fleet.inventories.get(&resolved_spec.site)?.instances.get(machine.machine_uid())?;
    Some((instances.first()?.clone(), resolved_spec))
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
    Json(asked): Json<AddonDryRun>,
) -> Reply<Vec<AddonObject>> {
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
    let (instance, resolved_spec) = instance_of(&server, &namespace, &name)
        .ok_or_else(|| Refusal::not_found(format!("machine {name} has no instance")))?;
    if resolved_spec.agent_key.is_some() {
        let command = AgentCommand::ReadLog(request.clone());
        match server
            .commands
            .ask(&instance.owner.machine, command, None, Duration::from_secs(3))
            .await
        {
            Err(silence) if silence.kind == FaultKind::Transient => {}
            reply => return reply.map(Json).map_err(Refusal::not_found),
        }
    }
    if request.component != "agent" {
        return Err(Refusal::unavailable(format!(
            "the agent does not answer; see `stockman logs {name} agent`"
        )));
    }
    let chunk = server.operations.console_log(&resolved_spec.site, &instance, &request).await;
    chunk.map(Json).map_err(Refusal::unavailable)
}
