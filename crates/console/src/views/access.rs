//! Who has access, and each tenant's quota and cost.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Credential, Tenant, TenantRole, tenants_holder};
use stockman_gateways::Call;
use stockman_planner::Snapshot;

use super::summary::{Place, frame};
use crate::visibility::may_on;

const MOST_SHOWN: usize = 500;

pub fn access(call: &Call) -> Value {
    let snapshot = &call.gateway.view.snapshot();
    let is_admin = call.caller.may(TenantRole::Admin, None);
    let is_shown = |tenant: &&Tenant| {
        call.caller.tenant().is_none_or(|own| own.name_any() == tenant.name_any())
    };
    let tenant = |tenant: &Tenant| {
        let members = tenant.spec.oidc.as_ref().filter(|_| is_admin).map(|own| &own.members);
        json!({
            "name": tenant.name_any(), "quota": call.quota_use(tenant, snapshot.scopes.values()),
            "cost": tenant.status.as_ref().and_then(|status| status.cost), "members": members,
        })
    };
    let mut view = frame(call, snapshot);
    view["tenants"] = snapshot.tenants.values().filter(is_shown).map(tenant).collect();
    view["access"] = credentials(call, snapshot, None);
    view
}

/// With a namespace, those that open its cluster. A tenant's administrator sees all of the tenant's,
/// and that the operator has one for its cluster. Anyone else sees their own.
pub fn credentials(call: &Call, snapshot: &Snapshot, namespace: Option<&str>) -> Value {
    let mut all =
        Credential::all(snapshot.issued.values(), snapshot.tenants.values(), Timestamp::now());
    all.retain(|own| namespace.is_none() || own.namespace.as_deref() == namespace);
    let cluster_of = |own: &Credential| snapshot.cluster(own.namespace.as_deref()?);
    let sees_all = call.caller.may(TenantRole::Admin, None);
    if let Some(tenant) = call.caller.tenant().map(ResourceExt::name_any) {
        let themselves = tenants_holder(&tenant, &call.caller.subject);
        all.retain(|own| match &own.tenant {
            Some(holder) => *holder == tenant && (sees_all || own.user == themselves),
            None => {
                sees_all
                    && cluster_of(own)
                        .is_some_and(|cluster| may_on(call, cluster, TenantRole::Viewer))
            }
        });
        for own in all.iter_mut().filter(|own| own.tenant.is_none()) {
            (own.user, own.fetched_with) = ("from the operator".to_owned(), None);
        }
    }
    let show = |own: &Credential| {
        let mut view = json!(own);
        view["cluster"] = json!(cluster_of(own).map(Place::of));
        view
    };
    json!({ "total": all.len(), "seesAll": sees_all, "credentials": Value::from_iter(all.iter().take(MOST_SHOWN).map(show)) })
}
