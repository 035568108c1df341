//! What a user can change from the console. Each change is planned first, and then confirmed.

use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{Cluster, ClusterSpec, Digest, NodePool, Object, TenantRole, keys, validation};
use stockman_gateways::{
    Call, Cause, Principal, Result,
    model::{Address, OriginApi, Write, new_pool},
};

use crate::{
    planning::PlannerQueue,
    visibility::{cluster_in, may_on, no_such_cluster},
};

#[derive(Deserialize)]
struct Request {
    change: Change,
    /// From the plan that the user saw.
    basis: Option<Digest>,
}

#[derive(Deserialize)]
#[serde(tag = "verb", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Change {
    Create {
        name: String,
        site: String,
        version: String,
        control_plane: u32,
        machine_type: String,
        replicas: u32,
    },
    CreateFromTemplate {
        name: String,
        site: String,
        template: String,
    },
    Resize {
        namespace: String,
        pool: String,
        replicas: u32,
    },
    Upgrade {
        namespace: String,
        version: String,
    },
}

/// An object as it is stored, if it is, and as it is to be.
type Edit<K> = (Option<K>, K);

struct Edits {
    cluster: Edit<Cluster>,
    pool: Option<Edit<NodePool>>,
}

impl Edits {
    async fn of(call: &Call, change: Change) -> Result<Self> {
        match change {
            Change::Create { name, site, version, control_plane, machine_type, replicas } => {
                let mut cluster = new_cluster(call, name, site).await?;
                (cluster.spec.version, cluster.spec.control_plane.replicas) =
                    (version, control_plane);
                let mut pool = new_pool(&cluster, "workers");
                (pool.spec.machine_type, pool.spec.replicas) = (machine_type, replicas);
                Ok(Self { cluster: (None, cluster), pool: Some((None, pool)) })
            }
            Change::CreateFromTemplate { name, site, template } => {
                let mut cluster = new_cluster(call, name, site).await?;
                cluster.spec.template = Some(template);
                Ok(Self { cluster: (None, cluster), pool: None })
            }
            Change::Resize { namespace, pool, replicas } => {
                let cluster = stored(call, &namespace).await?;
                let found = call
                    .gateway
                    .pools(&cluster)
                    .await?
                    .into_iter()
                    .find(|own| own.name_any() == pool);
                let before = found.ok_or(Cause::NotFound.with("there is no such pool"))?;
                if before.spec.autoscaling.is_some() {
                    return Err(Cause::WrongState.with("the autoscaler sizes this pool"));
                }
                let mut after = before.clone();
                after.spec.replicas = replicas;
                Ok(Self {
                    cluster: (Some(cluster.clone()), cluster),
                    pool: Some((Some(before), after)),
                })
            }
            Change::Upgrade { namespace, version } => {
                let before = stored(call, &namespace).await?;
                let mut after = before.clone();
                after.spec.version = version;
                Ok(Self { cluster: (Some(before), after), pool: None })
            }
        }
    }

    /// Changes when anyone edits what the plan was made from.
    fn basis(&self) -> Digest {
        let (cluster, pool) = (&self.cluster, self.pool.as_ref());
        let (was, pool_was) = (cluster.0.as_ref(), pool.and_then(|own| own.0.as_ref()));
        let before =
            (was.map(|own| (own.uid(), &own.spec)), pool_was.map(|own| (own.uid(), &own.spec)));
        Digest::of_json(&(before, &cluster.1.spec, pool.map(|own| &own.1.spec)))
    }

    async fn save(&self, call: &Call, write: Write) -> Result<()> {
        let (before, cluster) = &self.cluster;
        if let (None, Some((_, pool))) = (before, &self.pool) {
            call.check_quota_for(cluster, pool).await?;
        }
        if before.as_ref() != Some(cluster) {
            call.save_cluster(before.as_ref(), cluster.clone(), write).await?;
        }
        if let Some((before, pool)) = &self.pool {
            call.save_pool(cluster, before.as_ref(), pool.clone(), write).await?;
        }
        Ok(())
    }
}

/// From the store itself, which the snapshot may lag behind.
async fn stored(call: &Call, namespace: &str) -> Result<Cluster> {
    let name = cluster_in(call, namespace, TenantRole::Editor)?.name_any();
    let cluster = call.gateway.api::<Cluster>(namespace).get_opt(&name).await?;
    let cluster = cluster.filter(|cluster| may_on(call, cluster, TenantRole::Editor));
    cluster.ok_or_else(no_such_cluster)
}

async fn new_cluster(call: &Call, name: String, site: String) -> Result<Cluster> {
    call.caller.require(TenantRole::Editor, None)?;
    call.site("site", &site)?;
    validation::dns_label("name", &name, 48)?;
    let cluster = match &call.caller.principal {
        Principal::Operator => {
            let mut cluster = Cluster::new(&name, ClusterSpec { site, ..ClusterSpec::default() });
            cluster.metadata.namespace = Some(name);
            cluster
        }
        Principal::Tenant(tenant) => {
            let tenant = tenant.name_any();
            Address { origin: OriginApi::Console, tenant, site, workspace: None, name }
                .new_cluster()
        }
    };
    let namespace = cluster.namespace().unwrap_or_default();
    let residents =
        call.gateway.api::<Cluster>(&namespace).list_metadata(&Default::default()).await?;
    if namespace == keys::SYSTEM_NAMESPACE || !residents.items.is_empty() {
        return Err(Cause::AlreadyExists.at("name", "it is taken; choose another"));
    }
    Ok(cluster)
}

fn request(call: &Call) -> Result<Request> {
    Request::deserialize(call.json()?).map_err(|error| Cause::Malformed.with(error.to_string()))
}

pub async fn plan(call: &Call, planner: &PlannerQueue) -> Result<Value> {
    let edits = Edits::of(call, request(call)?.change).await?;
    edits.save(call, Write::Never).await?;
    let (basis, Edits { cluster: (_, cluster), pool }) = (edits.basis(), edits);
    let namespace = cluster.namespace().unwrap_or_default();
    let applied = [Object::from(cluster)].into_iter().chain(pool.map(|own| own.1.into())).collect();
    planner.forecast(Some(namespace), applied, basis).await
}

pub async fn apply(call: &Call) -> Result<Value> {
    let Request { change, basis } = request(call)?;
    let _turn = call.gateway.lock_writes(call.caller.account()).await?;
    let edits = Edits::of(call, change).await?;
    if basis != Some(edits.basis()) {
        return Err(
            Cause::Stale.with("it has changed since this plan was made; look at the plan again")
        );
    }
    // So that a cluster is not made when its pool would be refused.
    edits.save(call, Write::Never).await?;
    edits.save(call, Write::IfChanged).await?;
    let cluster = &edits.cluster.1;
    Ok(json!({ "namespace": cluster.namespace() }))
}
