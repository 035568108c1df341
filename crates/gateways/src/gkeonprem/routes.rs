//! The GKE On-Prem API's routes, and the role that each needs.

use std::sync::{Arc, LazyLock};

use axum::{
    Extension, Json, Router,
    http::Method,
    response::Response,
    routing::{delete, get, post},
};
use stockman_api::TenantRole;

use super::{
    admin, clusters, errors, flavour::Flavour, locations, messages, operation::Operation,
    operations, pools, request::Request,
};
use crate::{
    failure::{Cause, Failure, Result},
    front::{Api, Incoming},
    routing::{Params, dispatch, with_verb},
};

/// Every route is below `/v1/projects/{project}`.
const LOCATION: &str = "/locations/{location}";

static ROUTES: LazyLock<Router> = LazyLock::new(|| {
    let mut routes = Router::new()
        .route("/locations", get(async |request: Authorized| locations::list(&request).map(Json)))
        .route(LOCATION, get(async |request: Authorized| locations::get(&request).map(Json)))
        .merge(operation_routes());
    for flavour in Flavour::ALL {
        routes = routes
            .merge(cluster_routes(flavour))
            .merge(pool_routes(flavour))
            .merge(admin_routes(flavour));
    }
    let unserved = async || Cause::Unserved.with("this method is not served");
    routes.method_not_allowed_fallback(unserved).fallback(unserved)
});

type Authorized = Extension<Arc<Request>>;

fn cluster_routes(flavour: Flavour) -> Router {
    let all = format!("{LOCATION}/{}Clusters", flavour.prefix);
    let one = format!("{all}/{{cluster}}");
    Router::new()
        .route(
            &all,
            get(async |request: Authorized| clusters::list(&request).await.map(Json)).post(
                async |request: Authorized| {
                    begun(&request, clusters::create(&request).await?).await
                },
            ),
        )
        .route(
            &with_verb(&all, "queryVersionConfig"),
            post(async |request: Authorized| clusters::versions(&request).await.map(Json)),
        )
        .route(
            &one,
            get(async |request: Authorized, Params([name]): Params<1>| {
                clusters::get(&request, &name).await.map(Json)
            })
            .patch(async |request: Authorized, Params([name]): Params<1>| {
                begun(&request, clusters::update(&request, &name).await?).await
            })
            .delete(async |request: Authorized, Params([name]): Params<1>| {
                begun(&request, clusters::delete(&request, &name).await?).await
            }),
        )
        .route(
            &with_verb(&one, "kubeconfig"),
            get(async |request: Authorized, Params([name]): Params<1>| {
                clusters::kubeconfig(&request, &name).await.map(Json)
            }),
        )
}

fn pool_routes(flavour: Flavour) -> Router {
    let all = format!("{LOCATION}/{0}Clusters/{{cluster}}/{0}NodePools", flavour.prefix);
    let one = format!("{all}/{{pool}}");
    Router::new()
        .route(
            &all,
            get(async |request: Authorized, Params([cluster]): Params<1>| {
                pools::list(&request, &cluster).await.map(Json)
            })
            .post(async |request: Authorized, Params([cluster]): Params<1>| {
                begun(&request, pools::create(&request, &cluster).await?).await
            }),
        )
        .route(
            &one,
            get(async |request: Authorized, Params([cluster, name]): Params<2>| {
                pools::get(&request, &cluster, &name).await.map(Json)
            })
            .patch(async |request: Authorized, Params([cluster, name]): Params<2>| {
                begun(&request, pools::update(&request, &cluster, &name).await?).await
            })
            .delete(
                async |request: Authorized, Params([cluster, name]): Params<2>| {
                    begun(&request, pools::delete(&request, &cluster, &name).await?).await
                },
            ),
        )
}

fn admin_routes(flavour: Flavour) -> Router {
    let all = format!("{LOCATION}/{}AdminClusters", flavour.prefix);
    let one = format!("{all}/{{cluster}}");
    Router::new()
        .route(&all, get(async |request: Authorized| admin::list(&request).await.map(Json)))
        .route(
            &with_verb(&all, "enroll"),
            post(async |request: Authorized| begun(&request, admin::enrol(&request).await?).await),
        )
        .route(
            &one,
            get(async |request: Authorized, Params([name]): Params<1>| {
                admin::get(&request, &name).await.map(Json)
            })
            .patch(async |request: Authorized, Params([name]): Params<1>| {
                begun(&request, admin::update(&request, &name).await?).await
            }),
        )
        .route(
            &with_verb(&one, "unenroll"),
            delete(async |request: Authorized, Params([name]): Params<1>| {
                begun(&request, admin::unenrol(&request, &name).await?).await
            }),
        )
}

/// Operations are found below a location, below any kind of cluster, and below a pool.
fn operation_routes() -> Router {
    let cluster = format!("{LOCATION}/{{clusters}}/{{cluster}}");
    let pool = format!("{cluster}/{{pools}}/{{pool}}");
    let mut routes = Router::new()
        .route(&format!("{LOCATION}/operations"), get(list_operations::<0>))
        .route(&format!("{cluster}/operations"), get(list_operations::<2>))
        .route(&format!("{pool}/operations"), get(list_operations::<4>));
    for parent in [LOCATION, &cluster, &pool] {
        routes = routes.route(
            &format!("{parent}/operations/{{id}}"),
            get(async |request: Authorized, Params([id]): Params<1>| {
                operations::get(&request, &id).await.map(Json)
            }),
        );
    }
    routes
}

async fn list_operations<const N: usize>(
    request: Authorized,
    Params(resource): Params<N>,
) -> Result<Json<messages::Page<messages::Operation>>> {
    operations::list(&request, &resource).await.map(Json)
}

async fn begun(request: &Request, operation: Operation) -> Result<Json<messages::Operation>> {
    operations::with_resource(request, &operation, "").await.map(Json)
}

#[derive(Clone)]
pub struct GkeOnPrem;

impl Api for GkeOnPrem {
    const NAME: &str = "gke-on-prem";

    async fn answer(&self, incoming: &mut Incoming<'_>, path: &[&str]) -> Result<Response> {
        let project =
            if let ["v1", "projects", project, ..] = path { Some(*project) } else { None };
        let call = incoming.admit_tenant(project).await?;
        let ["v1", "projects", _, "locations", ..] = path else {
            return Err(Cause::NotFound.with("paths start with /v1/projects/PROJECT/locations"));
        };
        let (path, verb) = split_verb(&path[3..]);

        // The role is checked before any route, so that none can forget it.
        let method = call.parts.method.clone();
        let reads = method == Method::GET || verb == Some("queryVersionConfig");
        let role = if reads && verb != Some("kubeconfig") {
            TenantRole::Viewer
        } else {
            TenantRole::Editor
        };
        call.caller.require(role, None)?;
        let _turn = if reads { None } else { Some(call.gateway.turn(call.tenant()).await?) };

        let location = path.get(1).copied().unwrap_or("-");
        let is_named = |flavour: &Flavour| {
            path.get(2).is_some_and(|collection| collection.starts_with(flavour.prefix))
        };
        let flavour = Flavour::ALL.into_iter().find(is_named).unwrap_or(Flavour::VMWARE);
        let request = Request::new(Arc::new(call), flavour, location)?;
        dispatch(&ROUTES, method, &path, verb, request)
            .await
            .map_err(|failure| flavour.rename(failure))
    }

    fn refuse(failure: &Failure, _path: &str) -> Response {
        errors::refuse(failure)
    }
}

/// Takes a custom method's `:verb` off the last segment.
fn split_verb<'a>(path: &[&'a str]) -> (Vec<&'a str>, Option<&'a str>) {
    let mut path = path.to_vec();
    let mut verb = None;
    if let Some(last) = path.last_mut()
        && let Some((name, suffix)) = last.split_once(':')
    {
        *last = name;
        verb = Some(suffix);
    }
    (path, verb)
}
