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
use crate::{call::Call, failure::Result};

pub fn read(call: &Call<'_>, path: &[&str]) -> Result<Response> {
    let (collection, name, specs) = match path {
        ["roles", name @ ..] => ("roles", name, TenantRole::ALL.map(role).into()),
        ["role-assignments", name @ ..] => ("role-assignments", name, assignments(call)),
        _ => return Err(super::unknown_path()),
    };
    let (provider, stamp) = (Provider::Authorization, stamp_of(&call.caller.tenant));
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

fn assignments(call: &Call<'_>) -> Vec<(String, Value)> {
    let tenant = &call.caller.tenant;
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
