//! The end of one of a machine's logs.

use serde_json::{Value, json};
use stockman_api::{Machine, TenantRole, agent::LogRequest};
use stockman_gateways::{Call, Cause, Result};
use stockman_state::LogError;

use crate::{visibility::cluster_in, visit::Visit};

const LINES: usize = 200;

/// A tenant is root on its workers. Of its control plane it reads only what speaks of its own cluster.
pub fn components(call: &Call, machine: &Machine) -> &'static [&'static str] {
    const CONTROL_PLANE: [&str; 6] =
        ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "audit", "etcd", "agent"];
    match machine.resolved_spec() {
        Some(spec) if !spec.runs_programs() => &[],
        None => &[],
        Some(_) if machine.etcd_membership().is_none() => {
            &["agent", "kubelet", "containerd", "kube-proxy", "first-boot"]
        }
        Some(_) if call.caller.is_operator() => &CONTROL_PLANE,
        Some(_) => &CONTROL_PLANE[..4],
    }
}

pub async fn logs(visit: &Visit, namespace: &str, name: &str, component: String) -> Result<Value> {
    let (call, logs) = (&visit.call, &visit.shared.logs);
    cluster_in(call, namespace, TenantRole::Editor)?;
    let scope = call.gateway.view.scope(namespace);
    let machine = scope.as_ref().and_then(|scope| scope.machines.get(name));
    if !machine.is_some_and(|machine| components(call, machine).contains(&component.as_str())) {
        return Err(Cause::NotFound.with("there is no such log"));
    }
    let request = LogRequest { component, offset: None, lines: LINES };
    // What a provider says, or a machine's console shows, may name the operator's account.
    let read = match call.caller.is_operator() {
        true => logs.read(namespace, name, &request).await,
        false => logs.through_agent(namespace, name, &request).await,
    };
    let chunk = read.map_err(|error| match error {
        LogError::NoInstance(_) | LogError::NoSuchLog(_) => Cause::NotFound.with(error.to_string()),
        LogError::AgentSilent | LogError::Provider(_) => Cause::Unavailable.with(error.to_string()),
    })?;
    Ok(json!({ "text": chunk.text }))
}
