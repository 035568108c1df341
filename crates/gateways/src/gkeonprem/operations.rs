//! Long-running operations. One only watches its resource, so no manager has to outlive it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::{Cluster, NodePool};

use super::{
    admin, clusters,
    flavour::Flavour,
    pools,
    request::{Request, missing},
};
use crate::{
    Gateway,
    failure::Result,
    model::{Record, Standing, Stored},
};

const TYPES: &str = "type.googleapis.com/google.cloud.gkeonprem.v1";
const KEEP_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);
const MOST_KEPT: usize = 1000;
/// gRPC's codes.
const FAILED_PRECONDITION: u8 = 9;
const ABORTED: u8 = 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Action {
    Create,
    Update,
    Upgrade,
    Delete,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    id: String,
    tenant: String,
    location: String,
    /// The resource's name, and its message's.
    target: String,
    message: String,
    action: Action,
    created: Timestamp,
    awaited: Option<Awaited>,
    /// Stored once it is known, so that a later change does not reopen it.
    end: Option<End>,
}

#[derive(Serialize, Deserialize)]
struct Awaited {
    namespace: String,
    name: String,
    uid: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct End {
    at: Timestamp,
    error: Option<(u8, String)>,
}

enum Progress {
    Waiting(String),
    Done,
    Failed(u8, String),
}

impl Record for Operation {
    const KIND: &str = "operation";

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn id(&self) -> String {
        self.id.clone()
    }

    fn is_unfinished(&self) -> bool {
        self.end.is_none()
    }
}

fn progress(action: Action, object: Option<&impl Stored>) -> Progress {
    let message =
        object.and_then(Stored::ready).map(|ready| ready.message.clone()).unwrap_or_default();
    match (action, object.map(Stored::standing)) {
        (Action::Delete, None) => Progress::Done,
        (Action::Delete, Some(_)) => Progress::Waiting(message),
        (_, None | Some(Standing::Deleting)) => {
            Progress::Failed(ABORTED, "it was deleted meanwhile".to_owned())
        }
        (_, Some(Standing::Active)) => Progress::Done,
        (_, Some(Standing::Failed)) => Progress::Failed(FAILED_PRECONDITION, message),
        (_, Some(_)) => Progress::Waiting(message),
    }
}

impl Operation {
    pub fn new(request: &Request<'_>, kind: &str, target: String, action: Action) -> Self {
        let created = Timestamp::now();
        Self {
            id: format!(
                "operation-{}-{:.8}",
                created.as_microsecond(),
                uuid::Uuid::new_v4().to_string()
            ),
            tenant: request.call.tenant().to_owned(),
            location: request.location.to_owned(),
            target,
            message: request.message(kind),
            action,
            created,
            awaited: None,
            end: None,
        }
    }

    /// Without an object, it is done at once.
    pub fn awaiting(self, object: Option<&impl Stored>) -> Self {
        let awaited = object.map(|object| Awaited {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid(),
        });
        Self { awaited, ..self }
    }

    pub async fn begin(mut self, request: &Request<'_>) -> Result<Value> {
        if request.validate_only || self.awaited.is_none() {
            self.end = Some(End { at: self.created, error: None });
        }
        request.call.gateway.put_record(&self).await?;
        request.call.gateway.operated.lock().insert(self.tenant.clone());
        self.in_full(request, "").await
    }

    async fn look(&self, gateway: &Gateway) -> Result<Progress> {
        let Some(Awaited { namespace, name, uid }) = &self.awaited else {
            return Ok(Progress::Done);
        };
        let store = gateway.view.store.clone();
        if self.message.ends_with("NodePool") {
            let pool = Api::<NodePool>::namespaced(store, namespace).get_opt(name).await?;
            return Ok(progress(self.action, pool.as_ref().filter(|pool| pool.uid() == *uid)));
        }
        let cluster = Api::<Cluster>::namespaced(store, namespace).get_opt(name).await?;
        let cluster = cluster.filter(|cluster| cluster.uid() == *uid);
        match (progress(self.action, cluster.as_ref()), cluster) {
            (Progress::Done, Some(cluster)) if self.action == Action::Upgrade => {
                let pools = gateway.pools(&cluster).await?;
                let staying = pools.iter().filter(|pool| !pool.is_deleting());
                let mut each = staying.map(|pool| progress(self.action, Some(pool)));
                Ok(each
                    .find(|progress| !matches!(progress, Progress::Done))
                    .unwrap_or(Progress::Done))
            }
            (progress, _) => Ok(progress),
        }
    }

    /// Returns what it still waits for.
    async fn follow(&mut self, gateway: &Gateway) -> Result<String> {
        if self.end.is_none() {
            let error = match self.look(gateway).await? {
                Progress::Waiting(message) => return Ok(message),
                Progress::Done => None,
                Progress::Failed(code, message) => Some((code, message)),
            };
            self.end = Some(End { at: Timestamp::now(), error });
            gateway.put_record(self).await?;
        }
        Ok(String::new())
    }

    fn view(&self, waiting: &str) -> Value {
        let verb = match self.action {
            Action::Create => "create",
            Action::Update | Action::Upgrade => "update",
            Action::Delete => "delete",
        };
        let mut view = json!({
            "name": format!("projects/{}/locations/{}/operations/{}", self.tenant, self.location, self.id),
            "done": self.end.is_some(),
            "metadata": {
                "@type": format!("{TYPES}.OperationMetadata"),
                "apiVersion": "v1",
                "createTime": self.created,
                "target": self.target,
                "type": self.action,
                "verb": verb,
                "statusMessage": waiting,
            },
        });
        let Some(End { at, error }) = &self.end else { return view };
        view["metadata"]["endTime"] = json!(at);
        match (error, self.action) {
            (Some((code, message)), _) => {
                view["error"] = json!({ "code": code, "message": message })
            }
            (None, Action::Delete) => {
                view["response"] = json!({ "@type": "type.googleapis.com/google.protobuf.Empty" })
            }
            (None, _) => {
                view["response"] =
                    json!({ "@type": format!("{TYPES}.{}", self.message), "name": self.target })
            }
        }
        view
    }

    /// With the resource as it is now, if there is one.
    async fn in_full(&self, request: &Request<'_>, waiting: &str) -> Result<Value> {
        let mut view = self.view(waiting);
        if view["response"]["name"].is_null() {
            return Ok(view);
        }
        let flavour = Flavour::ALL.into_iter().find(|own| self.message.starts_with(own.title));
        let request =
            Request::new(request.call, flavour.unwrap_or(request.flavour), request.location)?;
        let resource = match self.target.split('/').skip(5).collect::<Vec<_>>()[..] {
            [cluster, _, pool] => pools::get(&request, cluster, pool).await,
            [name] if self.message.ends_with("AdminCluster") => admin::get(&request, name).await,
            [name] => clusters::get(&request, name).await,
            _ => return Ok(view),
        };
        if let Ok(mut resource) = resource {
            resource["@type"] = view["response"]["@type"].take();
            view["response"] = resource;
        }
        Ok(view)
    }
}

pub async fn get(request: &Request<'_>, id: &str) -> Result<Value> {
    let (gateway, name) = (request.call.gateway, format!("{}/operations/{id}", request.parent()?));
    let found = gateway.record::<Operation>(request.call.tenant(), id).await?;
    let mut operation =
        found.filter(|own| own.location == request.location).ok_or_else(|| missing(&name))?;
    let waiting = operation.follow(gateway).await?;
    operation.in_full(request, &waiting).await
}

/// Those of one resource, if `resource` holds its path below the location. The oldest come first.
pub async fn list(request: &Request<'_>, resource: &[&str]) -> Result<Value> {
    let (gateway, mut views) = (request.call.gateway, Vec::new());
    for mut operation in gateway.records::<Operation>(request.call.tenant()).await? {
        let is_asked =
            resource.is_empty() || operation.target.split('/').skip(4).eq(resource.iter().copied());
        if is_asked && request.covers(&operation.location) {
            let waiting = operation.follow(gateway).await?;
            views.push(operation.view(&waiting));
        }
    }
    request.page("operations", views)
}

/// Ends those that nobody polls, and removes the old ones of each tenant that has begun another.
pub async fn settle(gateway: &Gateway) -> Result<()> {
    for mut operation in gateway.unfinished::<Operation>().await? {
        operation.follow(gateway).await?;
    }
    let tenants: BTreeSet<String> = std::mem::take(&mut gateway.operated.lock());
    for tenant in tenants {
        let newest_first = gateway.records::<Operation>(&tenant).await?.into_iter().rev();
        for (rank, operation) in newest_first.enumerate() {
            let is_old = |end: &End| Timestamp::now().duration_since(end.at) > KEEP_FOR;
            if rank >= MOST_KEPT || operation.end.as_ref().is_some_and(is_old) {
                gateway.delete_record(&operation).await?;
            }
        }
    }
    Ok(())
}
