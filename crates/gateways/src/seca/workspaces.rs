//! Workspaces. Each belongs to one region, and its clusters go with it.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stockman_api::{Cluster, TenantRole};
use stockman_planner::garbage::{self, WorkspaceStep};

use super::{
    document::{self, Notes, Request, Verb},
    listing,
    place::Place,
    status,
};
use crate::{
    audit::Change,
    failure::{Cause, Failure, Result},
    gateway::Gateway,
    model::{Address, Stamp, TenantRecord, Write, ensure_unprotected},
};

/// The longest that a cluster's path can hold.
const LONGEST_NAME: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
struct Workspace {
    tenant: String,
    region: String,
    name: String,
    stamp: Stamp,
    notes: Notes,
    spec: Map<String, Value>,
}

impl TenantRecord for Workspace {
    const KIND: &str = "workspace";

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn id(&self) -> String {
        format!("{}/{}", self.region, self.name)
    }

    fn change(&self) -> Option<Change> {
        Some(Change::of(self.stamp.action(), "Workspace", &self.id()))
    }

    fn is_unfinished(&self) -> bool {
        self.stamp.deleted.is_some()
    }
}

impl Workspace {
    fn clusters<'c>(&self, all: &'c [(Address, Cluster)]) -> Vec<&'c Cluster> {
        let is_here = |address: &Address| {
            address.site == self.region && address.workspace.as_ref() == Some(&self.name)
        };
        all.iter().filter(|(address, _)| is_here(address)).map(|(_, cluster)| cluster).collect()
    }

    fn view(&self, place: &Place<'_>, all: &[(Address, Cluster)]) -> Value {
        let mut view = json!(self.notes);
        view["metadata"] =
            place.metadata("workspace", &format!("workspaces/{}", self.name), Some(self.stamp));
        view["spec"] = json!(self.spec);
        view["status"] = match self.stamp.deleted {
            Some(since) => status::plain("deleting", since),
            None => status::plain("active", self.stamp.created),
        };
        view["status"]["resourceCount"] = json!(self.clusters(all).len());
        view
    }

    /// Takes the next step of its deletion, if a user has asked for that.
    async fn empty(&self, gateway: &Gateway) -> Result<()> {
        let all = gateway.clusters(&self.tenant).await?;
        let clusters = self.clusters(&all);
        match garbage::workspace_step(self.is_unfinished(), clusters.len()) {
            WorkspaceStep::Keep => {}
            WorkspaceStep::DeleteClusters => {
                for cluster in clusters {
                    gateway.delete(cluster, cluster).await?;
                }
            }
            WorkspaceStep::DeleteRecord => gateway.delete_record(self).await?,
        }
        Ok(())
    }
}

async fn find(place: &Place<'_>, name: &str) -> Result<Option<Workspace>> {
    place.call.gateway.record(place.call.tenant(), &format!("{}/{name}", place.region)).await
}

/// A cluster may be written there.
pub async fn ensure_open(place: &Place<'_>) -> Result<()> {
    let name = place.workspace.unwrap_or_default();
    match find(place, name).await? {
        None => Err(Cause::NotFound
            .with(format!("region {} has no workspace {name:?}; create it first", place.region))),
        Some(found) if found.is_unfinished() => Err(being_deleted()),
        Some(_) => Ok(()),
    }
}

fn being_deleted() -> Failure {
    Cause::WrongState.with("the workspace is being deleted; wait until it is gone")
}

pub async fn list(place: &Place<'_>) -> Result<Response> {
    let call = place.call;
    let (mut own, clusters) = (
        call.gateway.records::<Workspace>(call.tenant()).await?,
        call.gateway.clusters(call.tenant()).await?,
    );
    own.retain(|own| {
        own.region == place.region && call.caller.may(TenantRole::Viewer, Some(&own.name))
    });
    let views = own.iter().map(|workspace| workspace.view(place, &clusters)).collect();
    listing::list(call, place.provider, &place.resource("workspaces"), views)
}

pub async fn one(place: &Place<'_>, name: &str) -> Result<Response> {
    let (call, gateway) = (place.call, &place.call.gateway);
    let request = Request::begin(call, name).await?;
    let (stored, clusters) = (find(place, name).await?, gateway.clusters(call.tenant()).await?);
    if request.verb == Verb::Put {
        let saved = put(place, &request, name, stored.as_ref()).await?;
        return Ok(document::written(stored.is_none(), saved.view(place, &clusters)));
    }
    let mut workspace = stored.ok_or_else(|| document::missing("workspace", name))?;
    if request.verb == Verb::Get {
        return Ok(Json(workspace.view(place, &clusters)).into_response());
    }
    if !workspace.is_unfinished() {
        request.check(Some(workspace.stamp))?;
        workspace.clusters(&clusters).into_iter().try_for_each(ensure_unprotected)?;
        workspace.stamp = Stamp::after(Some(workspace.stamp));
        workspace.stamp.deleted = Some(workspace.stamp.modified);
        gateway.put_record(&workspace).await?;
    }
    workspace.empty(gateway).await?;
    Ok(document::accepted())
}

async fn put(
    place: &Place<'_>,
    request: &Request,
    name: &str,
    stored: Option<&Workspace>,
) -> Result<Workspace> {
    let call = place.call;
    if name.len() > LONGEST_NAME {
        return Err(Cause::Malformed.at("name", format!("use at most {LONGEST_NAME} characters")));
    }
    let (notes, spec) = document::parse(call)?;
    let before = stored.map(|stored| stored.stamp);
    match (stored, request.check(before)?) {
        (Some(stored), _) if stored.is_unfinished() => return Err(being_deleted()),
        (Some(stored), Write::IfChanged) if stored.notes == notes && stored.spec == spec => {
            return Ok(stored.clone());
        }
        _ => {}
    }
    let workspace = Workspace {
        tenant: call.tenant().to_owned(),
        region: place.region.to_owned(),
        name: name.to_owned(),
        stamp: Stamp::after(before),
        notes,
        spec,
    };
    call.check_quota_for_record(stored, &workspace).await?;
    call.gateway.put_record(&workspace).await?;
    Ok(workspace)
}

pub async fn finish_deletions(gateway: &Gateway) -> Result<()> {
    for listed in gateway.unfinished::<Workspace>().await? {
        // One workspace's failure must not hold up the others, and the next round tries it again.
        continue_deletion(gateway, &listed).await.ok();
    }
    Ok(())
}

async fn continue_deletion(gateway: &Gateway, listed: &Workspace) -> Result<()> {
    let _turn = gateway.turn(&listed.tenant).await?;
    // It may have gone, and a new one of its name have come, while this waited for the turn.
    match gateway.record::<Workspace>(&listed.tenant, &listed.id()).await? {
        Some(workspace) => workspace.empty(gateway).await,
        None => Ok(()),
    }
}
