//! Admin clusters. The manager does their job, so each is only a record for clients to find.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stockman_api::validation;

use super::{
    flavour::{Flavour, release, spell},
    message_name::ResourceKind,
    messages::{Action, EnrollRequest, FleetMembership, Page, Resource},
    operation::Operation,
    output,
    request::{Request, missing, taken},
    schema,
};
use crate::{
    audit::{self, Change},
    failure::Result,
    model::{Address, OriginApi, Stamp, Standing, TenantRecord, Write},
};

const KIND: &str = ResourceKind::AdminCluster.name();
const PLATFORM: &str = "platformConfig.requiredPlatformVersion";

#[derive(Clone, Serialize, Deserialize)]
pub struct AdminCluster {
    #[serde(rename = "door")]
    origin: OriginApi,
    tenant: String,
    location: String,
    id: String,
    uid: String,
    membership: String,
    stamp: Stamp,
    fields: Value,
}

fn key(origin: OriginApi, location: &str, id: &str) -> String {
    json!([origin, location, id]).to_string()
}

impl TenantRecord for AdminCluster {
    const KIND: &str = "admin-cluster";

    fn tenant(&self) -> &str {
        &self.tenant
    }

    fn id(&self) -> String {
        key(self.origin, &self.location, &self.id)
    }

    fn change(&self) -> Option<Change> {
        Some(Change::of(self.stamp.action(), ResourceKind::AdminCluster.name(), &self.id))
    }
}

impl AdminCluster {
    pub fn name(&self, flavour: Flavour) -> String {
        format!(
            "projects/{}/locations/{}/{}{KIND}s/{}",
            self.tenant, self.location, flavour.prefix, self.id
        )
    }

    pub fn manages(&self, cluster: &Address, membership: &str) -> bool {
        (self.origin, &self.location) == (cluster.origin, &cluster.site)
            && membership == self.membership
    }

    fn to_wire(&self, request: &Request) -> Resource {
        let flavour = request.flavour;
        let mut settings = self.fields.clone();
        if settings[flavour.version].is_null() {
            settings[flavour.version] =
                json!(request.call.offer.releases.iter().max().copied().map(spell));
        }
        if let Some(required) = schema::get(&self.fields, PLATFORM).as_str() {
            schema::set(&mut settings, "platformConfig.platformVersion", json!(required));
        }
        Resource {
            fleet: Some(FleetMembership { membership: self.membership.clone() }),
            ..output::stamped(
                settings,
                &self.name(flavour),
                &self.uid,
                self.stamp,
                Standing::Active,
            )
        }
    }
}

/// With the name that it has, or would have.
async fn find(request: &Request, id: &str) -> Result<(String, Option<AdminCluster>)> {
    let name = format!("{}/{}/{id}", request.parent()?, request.collection(KIND));
    let key = key(request.flavour.origin, &request.location, id);
    Ok((name, request.call.gateway.record(request.call.tenant(), &key).await?))
}

pub async fn list(request: &Request) -> Result<Page<Resource>> {
    let mut own: Vec<AdminCluster> = request.call.gateway.records(request.call.tenant()).await?;
    own.retain(|admin| admin.origin == request.flavour.origin && request.covers(&admin.location));
    request
        .page(&request.collection(KIND), own.iter().map(|admin| admin.to_wire(request)).collect())
}

pub async fn get(request: &Request, id: &str) -> Result<Resource> {
    let (name, found) = find(request, id).await?;
    Ok(found.ok_or_else(|| missing(&name))?.to_wire(request))
}

pub async fn enrol(request: &Request) -> Result<Operation> {
    let (call, message) = (&request.call, format!("Enroll{}Request", request.message(KIND)));
    let body = request.body(&message)?.fields;
    schema::Schema::of(&message).lacks("", &body).into_iter().try_for_each(Err)?;
    let EnrollRequest { membership, id } = EnrollRequest::deserialize(body).unwrap_or_default();
    let field = format!("{}{KIND}Id", request.flavour.prefix);
    let id = id.as_deref().or(membership.rsplit('/').next()).unwrap_or_default();
    validation::dns_label(&field, id, 63)?;
    let name = match find(request, id).await? {
        (name, Some(_)) => return Err(taken(&name)),
        (name, None) => name,
    };
    let admin = AdminCluster {
        origin: request.flavour.origin,
        tenant: call.tenant().to_owned(),
        location: request.location.to_owned(),
        id: id.to_owned(),
        uid: uuid::Uuid::new_v4().to_string(),
        membership: membership.to_owned(),
        stamp: Stamp::after(None),
        fields: json!({}),
    };
    call.check_quota_for_record(None, &admin).await?;
    if !request.validate_only {
        call.gateway.put_record(&admin).await?;
    }
    Operation::new(request, ResourceKind::AdminCluster, name, Action::Create).begin(request).await
}

pub async fn update(request: &Request, id: &str) -> Result<Operation> {
    let (body, (name, found)) = (request.body(&request.message(KIND))?, find(request, id).await?);
    let admin = found.ok_or_else(|| missing(&name))?;
    let shown = (admin.fields.clone(), output::etag(&admin.uid, admin.stamp));
    let (fields, write) = request.wanted(KIND, &name, body, Some(shown))?;
    for path in [PLATFORM, request.flavour.version] {
        let given = schema::get(&fields, path);
        if let Some(changed) = given.as_str().filter(|_| given != schema::get(&admin.fields, path))
        {
            release(path, changed, &request.call.offer.releases, None)?;
        }
    }
    let changed = AdminCluster { fields, stamp: Stamp::after(Some(admin.stamp)), ..admin.clone() };
    request.call.check_quota_for_record(Some(&admin), &changed).await?;
    if write != Write::Never {
        request.call.gateway.put_record(&changed).await?;
    }
    Operation::new(request, ResourceKind::AdminCluster, name, Action::Update).begin(request).await
}

pub async fn unenrol(request: &Request, id: &str) -> Result<Operation> {
    let (name, found) = find(request, id).await?;
    match found {
        None if request.allow_missing => {}
        None => return Err(missing(&name)),
        Some(admin) => {
            request
                .check(request.query.text("etag"), Some(&output::etag(&admin.uid, admin.stamp)))?;
            if !request.validate_only {
                request.call.gateway.delete_record(&admin).await?;
                audit::note(Change::of("delete", KIND, id));
            }
        }
    }
    Operation::new(request, ResourceKind::AdminCluster, name, Action::Delete).begin(request).await
}
