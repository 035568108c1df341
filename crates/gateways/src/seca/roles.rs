//! The built-in roles, and who holds them. The operator decides both.

use axum::response::Response;
use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{Grant, TenantRole};

use super::{
    listing,
    place::{Provider, stamp_of},
    status,
};
use crate::{call::TenantCall, failure::Result};

pub fn roles(call: &TenantCall, name: Option<&str>) -> Result<Response> {
    read(call, "roles", TenantRole::ALL.map(role).into(), name)
}

pub fn role_assignments(call: &TenantCall, name: Option<&str>) -> Result<Response> {
    read(call, "role-assignments", assignments(call), name)
}

fn read(
    call: &TenantCall,
    collection: &str,
    specs: Vec<(String, Value)>,
    name: Option<&str>,
) -> Result<Response> {
    let provider = Provider::Authorization;
    let stamp = stamp_of(&call.tenant);
    let resource = format!("tenants/{}/{collection}", call.tenant());
    let view = |(name, spec): (String, Value)| {
        json!({
            "metadata": provider.metadata(call, collection.trim_end_matches('s'), &format!("{resource}/{name}"), stamp),
            "spec": spec,
            "status": status::plain("active", stamp.map_or_else(Timestamp::now, |stamp| stamp.created)),
        })
    };
    listing::read_only(call, provider, &resource, specs.into_iter().map(view).collect(), name)
}

fn role(role: TenantRole) -> (String, Value) {
    let permission = |provider: Provider| {
        let writes = match provider {
            Provider::Kubernetes => role >= TenantRole::Editor,
            Provider::Workspace => role >= TenantRole::WorkspaceAdmin,
            _ => false,
        };
        let verbs: &[&str] =
            if writes { &["get", "list", "put", "delete"] } else { &["get", "list"] };
        let only_roles = provider == Provider::Authorization && role < TenantRole::Admin;
        json!({ "provider": provider.id(), "resources": [if only_roles { "roles/*" } else { "*" }], "verb": verbs })
    };
    (role.names()[1].to_owned(), json!({ "permissions": Provider::ALL.map(permission) }))
}

fn assignments(call: &TenantCall) -> Vec<(String, Value)> {
    let tenant = &call.tenant;
    let spec = |subject: &str, grant: &Grant| {
        let scope = json!({ "tenants": [call.tenant()], "workspaces": grant.workspaces });
        json!({ "subs": [subject], "roles": [grant.role.names()[1]], "scopes": [scope] })
    };
    let live = tenant.tokens().iter().filter(|token| token.expires.0 > Timestamp::now());
    let tokens =
        live.map(|token| (format!("token-{}", token.id), spec(&token.subject, &token.grant)));
    let members =
        tenant.spec.oidc.iter().flat_map(|oidc| &oidc.members).zip(1..).map(|(member, number)| {
            let group = member.group.as_ref().map(|group| format!("group:{group}"));
            (
                format!("member-{number}"),
                spec(&member.subject.clone().or(group).unwrap_or_default(), &member.grant),
            )
        });
    tokens.chain(members).collect()
}
