//! The console's pages, and the requests that they make. Those are not a public interface.

mod changes;
mod invitations;
mod machines;
mod views;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{Cluster, Kind, ObjectKey, TenantRole};
use stockman_planner::Snapshot;

pub use invitations::Invitation;

use crate::{
    Gateway,
    call::Call,
    failure::{Cause, Failure, Result},
    model::Address,
};

/// Nothing comes from another host, no other page may frame these, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const LONGEST_QUEUE: Duration = Duration::from_secs(15);

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: [(&str, &str); 11] = files!(
    "index.html",
    "console.css",
    "icon.svg",
    "main.js",
    "api.js",
    "dom.js",
    "parts.js",
    "fleet.js",
    "cluster.js",
    "machines.js",
    "dialogs.js"
);

#[derive(Default)]
pub struct Console {
    invitations: invitations::Open,
    planning: Arc<tokio::sync::Mutex<()>>,
}

pub fn pages() -> Router<Arc<Gateway>> {
    let home = get(Redirect::temporary("/console/"));
    let mut routes = Router::new().route("/", home.clone()).route("/console", home);
    for (name, content) in FILES {
        let (path, kind) = match name.rsplit('.').next() {
            Some("html") => ("", "text/html; charset=utf-8"),
            Some("css") => (name, "text/css"),
            Some("svg") => (name, "image/svg+xml"),
            _ => (name, "text/javascript"),
        };
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.route(&format!("/console/{path}"), get((headers, content)));
    }
    routes
}

/// No cookie is used, so another origin has no credential to borrow. This holds even if it had.
pub fn ensure_same_origin(parts: &Parts, base: &str) -> Result<()> {
    match parts.headers.get(header::ORIGIN) {
        Some(origin) if origin != base => Err(Cause::Forbidden.with("this came from another site")),
        _ => Ok(()),
    }
}

pub fn refuse(failure: &Failure) -> Response {
    let status = match failure.cause {
        Cause::Unauthenticated => StatusCode::UNAUTHORIZED,
        Cause::Forbidden | Cause::OverQuota => StatusCode::FORBIDDEN,
        Cause::NotFound | Cause::Unserved => StatusCode::NOT_FOUND,
        Cause::Malformed | Cause::Invalid | Cause::TooLarge => StatusCode::BAD_REQUEST,
        Cause::AlreadyExists | Cause::WrongState | Cause::Stale | Cause::Raced => {
            StatusCode::CONFLICT
        }
        Cause::Throttled => StatusCode::TOO_MANY_REQUESTS,
        Cause::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, Json(json!({ "message": failure.to_string() }))).into_response()
}

pub async fn answer(call: &Call<'_>, path: &[&str]) -> Result<Response> {
    let reply = match (call.parts.method.as_str(), path) {
        ("GET", ["fleet"]) => views::fleet(call),
        ("GET", ["clusters", namespace]) => views::cluster(call, namespace)?,
        ("GET", ["clusters", namespace, "why", kind, name]) => {
            why(call, namespace, kind, name).await?
        }
        ("POST", ["clusters", namespace, "kubeconfig"]) => kubeconfig(call, namespace)?,
        ("POST", ["plan"]) => changes::plan(call).await?,
        ("POST", ["apply"]) => changes::apply(call).await?,
        _ => return Err(Cause::NotFound.with("there is no such page")),
    };
    Ok(Json(reply).into_response())
}

impl Call<'_> {
    fn may_on(&self, cluster: &Cluster, role: TenantRole) -> bool {
        let is_own = |address: Address| {
            address.tenant == self.tenant()
                && self.sites().any(|(name, _)| *name == address.site)
                && self.caller.may(role, address.workspace.as_deref())
        };
        self.caller.is_operator() || Address::of(cluster).is_some_and(is_own)
    }

    /// Another tenant's cluster is told from one that does not exist by nothing.
    fn cluster_in<'s>(
        &self,
        snapshot: &'s Snapshot,
        namespace: &str,
        role: TenantRole,
    ) -> Result<&'s Cluster> {
        let found = snapshot.scopes.get(namespace).and_then(|scope| scope.cluster());
        let cluster = found.filter(|cluster| self.may_on(cluster, TenantRole::Viewer));
        let cluster = cluster.ok_or(Cause::NotFound.with("there is no such cluster"))?;
        if !self.may_on(cluster, role) {
            return Err(Cause::Forbidden.with(format!("this needs the role {}", role.names()[0])));
        }
        Ok(cluster)
    }

    /// For work that runs the planner. All consoles together get a quarter of a core for that.
    async fn with_planner<T: Send + 'static>(
        &self,
        work: impl FnOnce(&stockman_state::View) -> T + Send + 'static,
    ) -> Result<T> {
        let turn = self.gateway.console.planning.clone().lock_owned();
        let turn = tokio::time::timeout(LONGEST_QUEUE, turn).await;
        let turn = turn.map_err(|_| Cause::Throttled.with("the planner is busy; try again"))?;
        let (view, began) = (self.gateway.view.clone(), Instant::now());
        let done = tokio::task::spawn_blocking(move || work(&view)).await;
        tokio::spawn(async move {
            tokio::time::sleep(began.elapsed() * 3).await;
            drop(turn);
        });
        done.map_err(|_| Cause::Unavailable.with("the manager is stopping"))
    }
}

async fn why(call: &Call<'_>, namespace: &str, kind: &str, name: &str) -> Result<Value> {
    call.cluster_in(&call.gateway.view.snapshot(), namespace, TenantRole::Viewer)?;
    let kind = Kind::ALL.iter().find(|own| own.is_namespaced() && own.to_string() == kind);
    let kind = *kind.ok_or(Cause::NotFound.with("there is no such kind"))?;
    let key = ObjectKey { kind, namespace: namespace.to_owned(), name: name.to_owned() };
    call.with_planner(move |view| {
        json!(stockman_planner::explain(&view.snapshot(), &key, Timestamp::now()))
    })
    .await
}

fn kubeconfig(call: &Call<'_>, namespace: &str) -> Result<Value> {
    let cluster =
        call.cluster_in(&call.gateway.view.snapshot(), namespace, TenantRole::Editor)?.clone();
    let none =
        Cause::WrongState.with("its API server has not answered yet, or is not Stockman's own");
    Ok(json!({ "kubeconfig": call.kubeconfig(&cluster).ok_or(none)? }))
}
