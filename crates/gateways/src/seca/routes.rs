//! SECA's routes, and the role that each needs.

use std::sync::{Arc, LazyLock};

use axum::{Extension, Router, http::Method, response::Response, routing::any};
use stockman_api::TenantRole;

use super::{
    catalogue, clusters,
    errors::{self, unknown_path},
    place::{Place, Provider, SKU_TENANT},
    pools, regions, roles, workspaces,
};
use crate::{
    call::TenantCall,
    failure::{Failure, Result},
    front::{Api, Incoming},
    routing::{Params, dispatch},
};

/// A path may start with `/regions/{region}`, which no route repeats. The handlers check the method
/// themselves, because a wrong one is refused in words that depend on the resource.
static ROUTES: LazyLock<Router> = LazyLock::new(|| {
    let mut routes = Router::new()
        .nest("/providers/seca.region/v1", region_routes())
        .nest(&tenant_path(Provider::Authorization), authorization_routes())
        .nest(&tenant_path(Provider::Workspace), workspace_routes())
        .nest(&tenant_path(Provider::Kubernetes), kubernetes_routes())
        .nest(&tenant_path(Provider::Network), network_routes());
    for provider in [Provider::Kubernetes, Provider::Compute, Provider::Storage, Provider::Network]
    {
        routes = routes.nest(&tenant_path(provider), sku_routes());
    }
    routes.fallback(async || unknown_path())
});

fn tenant_path(provider: Provider) -> String {
    format!("/providers/{}/tenants/{{tenant}}", provider.id())
}

fn region_routes() -> Router {
    Router::new().route("/regions", any(async |at: At| regions::read(&at.call, None))).route(
        "/regions/{name}",
        any(async |at: At, Params([name]): Params<1>| regions::read(&at.call, Some(&name))),
    )
}

fn authorization_routes() -> Router {
    Router::new()
        .route("/roles", any(async |at: At| roles::roles(&at.call, None)))
        .route(
            "/roles/{name}",
            any(async |at: At, Params([name]): Params<1>| roles::roles(&at.call, Some(&name))),
        )
        .route("/role-assignments", any(async |at: At| roles::role_assignments(&at.call, None)))
        .route(
            "/role-assignments/{name}",
            any(async |at: At, Params([name]): Params<1>| {
                roles::role_assignments(&at.call, Some(&name))
            }),
        )
}

fn sku_routes() -> Router {
    Router::new().route("/skus", any(async |at: At| catalogue::skus(&at.region()?, None))).route(
        "/skus/{name}",
        any(async |at: At, Params([name]): Params<1>| catalogue::skus(&at.region()?, Some(&name))),
    )
}

fn workspace_routes() -> Router {
    Router::new()
        .route("/workspaces", any(async |at: At| workspaces::list(&at.region()?).await))
        .route(
            "/workspaces/{workspace}",
            any(async |at: At, Params([name]): Params<1>| {
                workspaces::one(&at.region()?, &name).await
            }),
        )
}

fn kubernetes_routes() -> Router {
    Router::new()
        .route(
            "/workspaces/{workspace}/clusters",
            any(async |at: At, Params([workspace]): Params<1>| {
                clusters::list(&at.workspace(&workspace)?).await
            }),
        )
        .route(
            "/workspaces/{workspace}/clusters/{cluster}",
            any(async |at: At, Params([workspace, name]): Params<2>| {
                clusters::one(&at.workspace(&workspace)?, &name).await
            }),
        )
        .route(
            "/workspaces/{workspace}/clusters/{cluster}/node-pools",
            any(async |at: At, Params([workspace, cluster]): Params<2>| {
                pools::list(&at.workspace(&workspace)?, &cluster).await
            }),
        )
        .route(
            "/workspaces/{workspace}/clusters/{cluster}/node-pools/{pool}",
            any(async |at: At, Params([workspace, cluster, name]): Params<3>| {
                pools::one(&at.workspace(&workspace)?, &cluster, &name).await
            }),
        )
}

fn network_routes() -> Router {
    Router::new()
        .route(
            "/workspaces/{workspace}/networks",
            any(async |at: At, Params([workspace]): Params<1>| {
                catalogue::networks(&at.workspace(&workspace)?, None)
            }),
        )
        .route(
            "/workspaces/{workspace}/networks/{network}",
            any(async |at: At, Params([workspace, name]): Params<2>| {
                catalogue::networks(&at.workspace(&workspace)?, Some(&name))
            }),
        )
        .route(
            "/workspaces/{workspace}/networks/{network}/subnets",
            any(async |at: At, Params([workspace, network]): Params<2>| {
                catalogue::subnets(&at.workspace(&workspace)?, &network, None)
            }),
        )
        .route(
            "/workspaces/{workspace}/networks/{network}/subnets/{subnet}",
            any(async |at: At, Params([workspace, network, name]): Params<3>| {
                catalogue::subnets(&at.workspace(&workspace)?, &network, Some(&name))
            }),
        )
        .route(
            "/workspaces/{workspace}/security-groups",
            any(async |at: At, Params([workspace]): Params<1>| {
                catalogue::security_groups(&at.workspace(&workspace)?, None)
            }),
        )
        .route(
            "/workspaces/{workspace}/security-groups/{group}",
            any(async |at: At, Params([workspace, name]): Params<2>| {
                catalogue::security_groups(&at.workspace(&workspace)?, Some(&name))
            }),
        )
}

/// A call that the caller's role allows, with the provider and the region that its path names.
struct Authorized {
    call: TenantCall,
    provider: Provider,
    region: Option<String>,
}

type At = Extension<Arc<Authorized>>;

impl Authorized {
    fn region(&self) -> Result<Place<'_>> {
        Place::new(&self.call, self.provider, self.region.as_deref())
    }

    fn workspace<'a>(&'a self, name: &'a str) -> Result<Place<'a>> {
        Ok(Place { workspace: Some(name), ..self.region()? })
    }
}

#[derive(Clone)]
pub struct Seca;

impl Api for Seca {
    const NAME: &str = "seca";

    async fn answer(&self, incoming: &mut Incoming<'_>, path: &[&str]) -> Result<Response> {
        let method = incoming.parts.method.clone();
        if method == Method::GET && matches!(path, [".wellknown" | ".well-known", "secapi"]) {
            return Ok(regions::discovery(&incoming.base));
        }
        let (region, path) = match path {
            ["regions", region, rest @ ..] => (Some((*region).to_owned()), rest),
            _ => (None, path),
        };
        let call = incoming.admit_tenant(named_tenant(path)).await?;
        let ["providers", name, version, rest @ ..] = path else { return Err(unknown_path()) };
        let provider = Provider::ALL.into_iter().find(|known| known.name() == (*name, *version));
        let provider = provider.ok_or_else(unknown_path)?;
        let authorized = Authorized { call, provider, region };
        if let ["tenants", _, below_tenant @ ..] = rest {
            authorize(&authorized.call, provider, below_tenant)?;
            // An unknown region is named before an unknown path in it.
            if provider != Provider::Authorization {
                authorized.region()?;
            }
        }
        dispatch(&ROUTES, method, path, None, authorized).await
    }

    fn refuse(failure: &Failure, path: &str) -> Response {
        errors::refuse(failure, path)
    }
}

fn named_tenant<'a>(path: &[&'a str]) -> Option<&'a str> {
    match path {
        ["providers", _, _, "tenants", SKU_TENANT, "skus", ..] => None,
        ["providers", _, _, "tenants", tenant, ..] => Some(tenant),
        _ => None,
    }
}

/// This runs before any route, so that none can forget it. `path` starts below the tenant.
fn authorize(call: &TenantCall, provider: Provider, path: &[&str]) -> Result<()> {
    let reads = call.parts.method == Method::GET;
    let role = match (provider, path) {
        (Provider::Authorization, ["role-assignments", ..]) => TenantRole::Admin,
        // These are the same for the whole tenant, or are filtered by role.
        (_, ["skus" | "roles", ..] | ["workspaces"]) if reads => return Ok(()),
        _ if reads => TenantRole::Viewer,
        (Provider::Workspace, _) => TenantRole::WorkspaceAdmin,
        _ => TenantRole::Editor,
    };
    let workspace = if let ["workspaces", name, ..] = path { Some(*name) } else { None };
    call.caller.require(role, workspace)
}
