//! The console's routes and errors.

use std::sync::{Arc, LazyLock};

use axum::{
    Extension, Json, Router,
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::json;
use stockman_api::agent::Sensitive;
use stockman_gateways::{
    Call, Cause, Failure, Gateway, Guests, Invitation, Result,
    front::{self, Api, Incoming},
    routing::{Params, dispatch},
};

use stockman_state::Revivals;

use crate::{
    changes, deleted, invitations::Invitations, pages, planning::PlannerQueue, templates, views,
};

static ROUTES: LazyLock<Router> = LazyLock::new(|| {
    let unknown = async || Cause::NotFound.with("there is no such page");
    Router::new()
        .route("/console/api/fleet", get(async |visit: SignedIn| Json(views::fleet(&visit.call))))
        .route(
            "/console/api/clusters/{namespace}",
            get(async |visit: SignedIn, Params([namespace]): Params<1>| {
                views::cluster(&visit.call, &namespace).map(Json)
            }),
        )
        .route(
            "/console/api/clusters/{namespace}/why/{kind}/{name}",
            get(async |visit: SignedIn, Params([namespace, kind, name]): Params<3>| {
                views::why(&visit.call, &visit.planner, namespace, &kind, name).await.map(Json)
            }),
        )
        .route(
            "/console/api/clusters/{namespace}/kubeconfig",
            post(async |visit: SignedIn, Params([namespace]): Params<1>| {
                views::kubeconfig(&visit.call, &namespace).await.map(Json)
            }),
        )
        .route(
            "/console/api/clusters/{namespace}/finish-deletion",
            post(async |visit: SignedIn, Params([namespace]): Params<1>| {
                deleted::finish_deletion(&visit.call, &namespace).await.map(Json)
            }),
        )
        .route(
            "/console/api/deleted/{id}/restore",
            post(async |visit: SignedIn, Params([id]): Params<1>| {
                deleted::restore(&visit.call, &*visit.revivals, &id).await.map(Json)
            }),
        )
        .route(
            "/console/api/deleted/{id}/purge",
            post(async |visit: SignedIn, Params([id]): Params<1>| {
                deleted::purge(&visit.call, &id).await.map(Json)
            }),
        )
        .route(
            "/console/api/templates/{name}/why",
            get(async |visit: SignedIn, Params([name]): Params<1>| {
                templates::why(&visit.call, &visit.planner, name).await.map(Json)
            }),
        )
        .route(
            "/console/api/templates/{name}/pause",
            post(async |visit: SignedIn, Params([name]): Params<1>| {
                templates::set_paused(&visit.call, &name, true).await.map(Json)
            }),
        )
        .route(
            "/console/api/templates/{name}/resume",
            post(async |visit: SignedIn, Params([name]): Params<1>| {
                templates::set_paused(&visit.call, &name, false).await.map(Json)
            }),
        )
        .route(
            "/console/api/templates/{name}/plan-undo",
            post(async |visit: SignedIn, Params([name]): Params<1>| {
                templates::plan_undo(&visit.call, &visit.planner, &name).await.map(Json)
            }),
        )
        .route(
            "/console/api/templates/{name}/undo",
            post(async |visit: SignedIn, Params([name]): Params<1>| {
                templates::undo(&visit.call, &name).await.map(Json)
            }),
        )
        .route(
            "/console/api/plan",
            post(async |visit: SignedIn| {
                changes::plan(&visit.call, &visit.planner).await.map(Json)
            }),
        )
        .route(
            "/console/api/apply",
            post(async |visit: SignedIn| changes::apply(&visit.call).await.map(Json)),
        )
        .method_not_allowed_fallback(unknown)
        .fallback(unknown)
});

struct Visit {
    call: Call,
    planner: Arc<PlannerQueue>,
    revivals: Arc<dyn Revivals>,
}

type SignedIn = Extension<Arc<Visit>>;

/// Clones share their sign-in links, so a link works at every address that admits its guest.
#[derive(Clone)]
pub struct Console {
    gateway: Arc<Gateway>,
    invitations: Arc<Invitations>,
    planner: Arc<PlannerQueue>,
    revivals: Arc<dyn Revivals>,
}

impl Console {
    pub fn new(gateway: Arc<Gateway>, revivals: Arc<dyn Revivals>) -> Self {
        let planner = Arc::new(PlannerQueue::new(gateway.view.clone()));
        Self { gateway, invitations: Arc::default(), planner, revivals }
    }

    /// Returns a sign-in link, from the manager's URL on.
    pub async fn invite(&self, invitation: Invitation) -> Result<Sensitive> {
        Ok(self.invitations.add(self.gateway.token_for(invitation).await?))
    }

    /// Serves `/` and `/console`. The router has no fallback, so it merges with the gateway's.
    pub fn routes(&self, guests: Guests) -> Router {
        let api = front::serve(self.gateway.clone(), ConsoleApi { console: self.clone(), guests });
        pages::routes().route("/console/api/", api.clone()).route("/console/api/{*rest}", api)
    }
}

#[derive(Clone)]
struct ConsoleApi {
    console: Console,
    guests: Guests,
}

impl Api for ConsoleApi {
    const NAME: &str = "console";

    async fn answer(&self, incoming: &mut Incoming<'_>, path: &[&str]) -> Result<Response> {
        // No cookie is used, so another origin has no credential to borrow. This holds even if it had.
        if incoming.parts.headers.get(header::ORIGIN).is_some_and(|origin| *origin != incoming.base)
        {
            return Err(Cause::Forbidden.with("this came from another site"));
        }
        let method = incoming.parts.method.clone();
        if method == Method::POST && path == ["console", "api", "sign-in"] {
            let code: String =
                serde_json::from_slice(&incoming.read_body().await?).unwrap_or_default();
            let token = self.console.invitations.redeem(&code)?;
            return Ok(Json(json!({ "token": token })).into_response());
        }
        let call = incoming.admit(self.guests).await?;
        let Console { planner, revivals, .. } = self.console.clone();
        let visit = Visit { call, planner, revivals };
        dispatch(&ROUTES, method, path, None, visit).await
    }

    fn refuse(failure: &Failure, _path: &str) -> Response {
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

    /// An open console reads every second or two, which would drown the log.
    fn is_audited(method: &Method, status: StatusCode) -> bool {
        !(method == Method::GET && status.is_success())
    }
}
