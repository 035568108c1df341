//! What the APIs store that is no Cluster or NodePool: a ConfigMap each, in the manager's namespace.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use stockman_api::{Digest, keys};

use crate::{
    audit::Change,
    failure::{Cause, Failure, Result},
    gateway::Gateway,
};

const KIND_LABEL: &str = "stockman.dev/record";
/// So that a look for work to finish reads no other record.
const OPEN_LABEL: &str = "stockman.dev/unfinished";
/// Operations are small and the oldest are collected, so no quota counts them.
pub const OPERATION_KIND: &str = "operation";
const KEY: &str = "json";
const LARGEST: usize = 32 << 10;
const MOST_OF_A_KIND: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// Counts changes, from 1.
    pub version: i64,
    pub created: Timestamp,
    pub modified: Timestamp,
    pub deleted: Option<Timestamp>,
}

impl Stamp {
    /// What was last done to the resource, in the audit log's word.
    pub fn action(self) -> &'static str {
        match (self.deleted, self.version) {
            (Some(_), _) => "delete",
            (None, 1) => "create",
            (None, _) => "update",
        }
    }

    /// For the next version of what has `before`, or for a new resource.
    pub fn after(before: Option<Self>) -> Self {
        let now = Timestamp::now();
        let new = Self { version: 1, created: now, modified: now, deleted: None };
        before.map_or(new, |old| Self { version: old.version + 1, modified: now, ..old })
    }
}

pub trait TenantRecord: Serialize + DeserializeOwned {
    const KIND: &str;

    fn tenant(&self) -> &str;

    /// Unique in the tenant.
    fn id(&self) -> String;

    /// What the audit log says of storing it. `None` for what no user asked to store.
    fn change(&self) -> Option<Change> {
        None
    }

    fn is_unfinished(&self) -> bool {
        false
    }
}

fn name<R: TenantRecord>(tenant: &str, id: &str) -> String {
    format!("{}-{:.32}", R::KIND, Digest::of_json(&(tenant, id)).to_string())
}

fn parse<R: TenantRecord>(stored: ConfigMap) -> Option<R> {
    serde_json::from_str(stored.data?.get(KEY)?).ok()
}

impl Gateway {
    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.view.store.clone(), keys::SYSTEM_NAMESPACE)
    }

    pub(crate) async fn record<R: TenantRecord>(
        &self,
        tenant: &str,
        id: &str,
    ) -> Result<Option<R>> {
        Ok(self.config_maps().get_opt(&name::<R>(tenant, id)).await?.and_then(parse))
    }

    /// By id.
    pub(crate) async fn records<R: TenantRecord>(&self, tenant: &str) -> Result<Vec<R>> {
        self.select(&format!("{}={tenant}", keys::TENANT_LABEL)).await
    }

    /// Of every tenant.
    pub(crate) async fn unfinished<R: TenantRecord>(&self) -> Result<Vec<R>> {
        self.select(OPEN_LABEL).await
    }

    async fn select<R: TenantRecord>(&self, selector: &str) -> Result<Vec<R>> {
        let params = ListParams::default().labels(&format!("{KIND_LABEL}={},{selector}", R::KIND));
        let listed = self.config_maps().list(&params).await?;
        let mut records: Vec<R> = listed.into_iter().filter_map(parse).collect();
        records.sort_by_cached_key(R::id);
        Ok(records)
    }

    pub(crate) async fn ensure_room_for<R: TenantRecord>(&self, tenant: &str) -> Result<()> {
        if self.records::<R>(tenant).await?.len() < MOST_OF_A_KIND {
            return Ok(());
        }
        let kind = R::KIND.replace('-', " ");
        Err(Cause::OverQuota.with(format!("a tenant has at most {MOST_OF_A_KIND} {kind}s")))
    }

    pub(super) async fn bytes_of_records(&self, tenant: &str) -> Result<u64> {
        let selector = format!("{KIND_LABEL}!={OPERATION_KIND},{}={tenant}", keys::TENANT_LABEL);
        let listed = self.config_maps().list(&ListParams::default().labels(&selector)).await?;
        let texts = listed.iter().filter_map(|stored| stored.data.as_ref()?.get(KEY));
        Ok(texts.map(|text| text.len() as u64).sum())
    }

    /// In the tenant's turn, so it needs no condition.
    pub(crate) async fn put_record<R: TenantRecord>(&self, record: &R) -> Result<()> {
        let (name, text) = (name::<R>(record.tenant(), &record.id()), json!(record).to_string());
        let bytes = text.len();
        if bytes > LARGEST {
            return Err(
                Cause::TooLarge.with(format!("the resource would be over {} KiB", LARGEST >> 10))
            );
        }
        let labels = [(KIND_LABEL, R::KIND), (keys::TENANT_LABEL, record.tenant())];
        let labels =
            labels.into_iter().chain(record.is_unfinished().then_some((OPEN_LABEL, "true")));
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let stored = ConfigMap {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some(labels),
                ..ObjectMeta::default()
            },
            data: Some([(KEY.to_owned(), text)].into()),
            ..ConfigMap::default()
        };
        let (api, post) = (self.config_maps(), PostParams::default());
        let written = match api.replace(&name, &post, &stored).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {
                api.create(&post, &stored).await
            }
            other => other,
        };
        let written = written.map(drop).map_err(Failure::from);
        self.account_for(Some(record.tenant()), bytes, record.change(), written)
    }

    pub(crate) async fn delete_record<R: TenantRecord>(&self, record: &R) -> Result<()> {
        let name = name::<R>(record.tenant(), &record.id());
        Ok(self.config_maps().delete(&name, &DeleteParams::default()).await.map(drop)?)
    }
}
