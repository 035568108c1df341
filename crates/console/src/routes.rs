//! The console's routes and errors.

use std::sync::{Arc, LazyLock};

use axum::{
    Extension, Json, Router,
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use stockman_api::{TenantIssuer, TenantRole, agent::Sensitive};
use stockman_gateways::{
    Call, Cause, Failure, Gateway, Guests, Invitation, Result, Revocation,
    front::{self, Api, Incoming},
    routing::{Params, dispatch},
};
use stockman_state::MachineLogs;

use crate::{
    changes,
    invitations::Invitations,
    pages,
    planning::PlannerQueue,
    sign_in::Door,
    views,
    visibility::cluster_in,
    visit::{Shared, Visit},
};

type SignedIn = Extension<Arc<Visit>>;

static ROUTES: LazyLock<Router> = LazyLock::new(|| {
    let unknown = async || Cause::NotFound.with("there is no such page");
    Router::new()
        .route("/console/api/fleet", get(async |visit: SignedIn| Json(views::fleet(&visit.call))))
        .route("/console/api/access", get(async |visit: SignedIn| Json(views::access(&visit.call))))
        .route(
            "/console/api/why/{kind}/{name}",
            get(async |visit: SignedIn, Params([kind, name]): Params<2>| {
                views::why_in_fleet(&visit, &kind, name).await.map(Json)
            }),
        )
        .route(
            "/console/api/clusters/{namespace}",
            get(async |visit: SignedIn, Params([namespace]): Params<1>| {
                views::cluster(&visit.call, &namespace).await.map(Json)
            }),
        )
        .route(
            "/console/api/clusters/{namespace}/why/{kind}/{name}",
            get(async |visit: SignedIn, Params([namespace, kind, name]): Params<3>| {
                views::why_in_cluster(&visit, namespace, &kind, name).await.map(Json)
            }),
        )
        .route(
            "/console/api/clusters/{namespace}/logs/{machine}/{component}",
            get(async |visit: SignedIn, Params([namespace, machine, component]): Params<3>| {
                views::logs(&visit, &namespace, &machine, component).await.map(Json)
            }),
        )
        .route(
            "/console/api/clusters/{namespace}/kubeconfig",
            post(async |visit: SignedIn, Params([namespace]): Params<1>| {
                kubeconfig(&visit.call, &namespace).await.map(Json)
            }),
        )
        .route(
            "/console/api/plan",
            post(async |visit: SignedIn| changes::plan(&visit).await.map(Json)),
        )
        .route(
            "/console/api/apply",
            post(async |visit: SignedIn| changes::apply(&visit).await.map(Json)),
        )
        .route(
            "/console/api/exchange-token",
            post(async |visit: SignedIn| exchange_token(&visit.call).await.map(Json)),
        )
        .route(
            "/console/api/sign-out",
            post(async |visit: SignedIn| sign_out(&visit.call).await.map(Json)),
        )
        .method_not_allowed_fallback(unknown)
        .fallback(unknown)
});

/// It goes by the cluster's namespace, since two clusters may have one name.
async fn kubeconfig(call: &Call, namespace: &str) -> Result<Value> {
    let cluster = cluster_in(call, namespace, TenantRole::Editor)?;
    let none =
        Cause::WrongState.with("its API server has not answered yet, or is not Stockman's own");
    Ok(json!({ "kubeconfig": call.kubeconfig_named(&cluster, namespace).await?.ok_or(none)? }))
}

/// A browser keeps no token that programs use too.
async fn exchange_token(call: &Call) -> Result<Value> {
    Ok(json!({ "token": call.gateway.sign_in(&call.caller).await? }))
}

async fn sign_out(call: &Call) -> Result<Value> {
    if let Some(id) = call.caller.token.clone() {
        call.gateway.revoke(Revocation::Id(id)).await?;
    }
    Ok(json!({}))
}

/// Clones share their sign-in links, so a link works at every address that admits its guest.
#[derive(Clone)]
pub struct Console {
    gateway: Arc<Gateway>,
    invitations: Arc<Invitations>,
    operators_issuer: Option<Arc<TenantIssuer>>,
    shared: Arc<Shared>,
}

impl Console {
    pub fn new(
        gateway: Arc<Gateway>,
        logs: MachineLogs,
        operators_issuer: Option<TenantIssuer>,
    ) -> Self {
        let planner = PlannerQueue::new(gateway.view.clone());
        let shared = Arc::new(Shared { planner, logs, backups_asked: Default::default() });
        Self {
            gateway,
            invitations: Arc::default(),
            operators_issuer: operators_issuer.map(Arc::new),
            shared,
        }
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
        let Console { gateway, invitations, operators_issuer, shared } = &self.console;
        if let (&Method::POST, ["console", "api", "sign-in", way]) = (&method, path) {
            let operators_issuer =
                operators_issuer.as_deref().filter(|_| self.guests == Guests::TenantsAndOperators);
            let door = Door { gateway, invitations, operators_issuer };
            return Ok(Json(door.answer(incoming, way).await?).into_response());
        }
        let visit = Visit { call: incoming.admit(self.guests).await?, shared: shared.clone() };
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
