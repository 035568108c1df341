//! Long-running operations. One only watches its resource, so no manager has to outlive it.

use jiff::Timestamp;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};

use stockman_api::{Cluster, NodePool};

use super::{
    message_name::{MessageName, ResourceKind},
    messages::{
        self, Action, OperationError, OperationMetadata, OperationResponse, OperationResult,
    },
    request::Request,
};
use crate::{
    failure::Result,
    gateway::Gateway,
    model::{OPERATION_KIND, Standing, Stored, TenantRecord},
};

const TYPES: &str = "type.googleapis.com/google.cloud.gkeonprem.v1";
/// gRPC's codes.
const FAILED_PRECONDITION: u8 = 9;
const ABORTED: u8 = 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    id: String,
    tenant: String,
    pub location: String,
    /// The resource's name, and its message's.
    pub target: String,
    pub message: MessageName,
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

impl TenantRecord for Operation {
    const KIND: &str = OPERATION_KIND;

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
    pub fn new(request: &Request, kind: ResourceKind, target: String, action: Action) -> Self {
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
            message: MessageName { flavour: request.flavour, kind },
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

    pub async fn begin(mut self, request: &Request) -> Result<Self> {
        if request.validate_only || self.awaited.is_none() {
            self.end = Some(End { at: self.created, error: None });
        }
        request.call.gateway.put_record(&self).await?;
        request.call.gateway.operated.lock().insert(self.tenant.clone());
        Ok(self)
    }

    async fn look(&self, gateway: &Gateway) -> Result<Progress> {
        let Some(Awaited { namespace, name, uid }) = &self.awaited else {
            return Ok(Progress::Done);
        };
        let store = gateway.view.store.clone();
        if self.message.kind == ResourceKind::NodePool {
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
    pub async fn follow(&mut self, gateway: &Gateway) -> Result<String> {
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

    pub fn to_wire(&self, waiting: &str) -> messages::Operation {
        let verb = match self.action {
            Action::Create => "create",
            Action::Update | Action::Upgrade => "update",
            Action::Delete => "delete",
        };
        let error = self.end.as_ref().and_then(|end| end.error.clone());
        let has_succeeded = self.end.is_some() && error.is_none();
        messages::Operation {
            name: format!(
                "projects/{}/locations/{}/operations/{}",
                self.tenant, self.location, self.id
            ),
            done: self.end.is_some(),
            metadata: OperationMetadata {
                type_url: format!("{TYPES}.OperationMetadata"),
                api_version: "v1",
                create_time: self.created,
                end_time: self.ended(),
                target: self.target.clone(),
                action: self.action,
                verb,
                status_message: waiting.to_owned(),
            },
            error: error.map(|(code, message)| OperationError { code, message }),
            response: has_succeeded.then(|| self.response()),
        }
    }

    fn response(&self) -> OperationResponse {
        match self.action {
            Action::Delete => OperationResponse {
                type_url: "type.googleapis.com/google.protobuf.Empty".to_owned(),
                result: OperationResult::Empty {},
            },
            _ => OperationResponse {
                type_url: format!("{TYPES}.{}", self.message),
                result: OperationResult::Named { name: self.target.clone() },
            },
        }
    }

    pub fn ended(&self) -> Option<Timestamp> {
        self.end.as_ref().map(|end| end.at)
    }
}
