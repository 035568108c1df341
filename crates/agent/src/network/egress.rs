//! Which of a control plane's dials are made by one of its nodes.
//!
//! An API server sorts its dials. Those to kubelets, pods and Services are `cluster`, and always take
//! a tunnel. Those to a webhook's URL are `controlplane`. Some have no selection at all, as an
//! OpenID provider's, and the controller manager has no selector. A hosted control plane must dial
//! none of these itself, so the firewall diverts what is left, by the group of the process.

use serde_json::{Value, json};
use stockman_api::agent::ControlPlaneConfig;
use stockman_supervisor::Component;

/// Where the API server sends its CONNECT requests, for the agent to pass to nodes.
pub const TUNNEL_SOCKET: &str = "/run/stockman-tunnels.sock";
/// Debian reserves this group id, and gives it to no user or package.
pub const GROUP: u32 = 65_123;

pub fn selector_configuration(role_config: &ControlPlaneConfig) -> Value {
    let transport = json!({ "uds": { "udsName": TUNNEL_SOCKET } });
    let connection = json!({ "proxyProtocol": "HTTPConnect", "transport": transport });
    let mut selections = vec![json!({ "name": "cluster", "connection": connection })];
    if role_config.dials_through_nodes {
        // The firewall would not do for these, since it has to leave loopback open for etcd.
        selections.push(json!({ "name": "controlplane", "connection": connection }));
    }
    json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": selections,
    })
}

/// Puts the component under the firewall's rules, if it is to dial through the nodes.
pub fn confine(component: Component, role_config: &ControlPlaneConfig) -> Component {
    Component { group: role_config.dials_through_nodes.then_some(GROUP), ..component }
}
