//! What an API server writes to its audit log, and how much of that it keeps.
//!
//! The first rule that matches a request counts. No rule here logs the body of a Secret.

use std::{io, path::Path};

use serde_json::{Value, json};
use stockman_api::user;

use super::{
    config_dir::ConfigDir,
    flags::{flag, overlay},
};

const READS: [&str; 3] = ["get", "list", "watch"];
const COMPONENTS: [&str; 5] = [
    "system:apiserver",
    "system:kube-controller-manager",
    "system:kube-scheduler",
    "system:kube-proxy",
    user::MANAGER,
];
const ADD_ONS: &str = "system:serviceaccounts:kube-system";
const COMPONENT_GROUPS: [&str; 2] = ["system:nodes", ADD_ONS];
/// Versions of these are still being removed, and the check before an upgrade goes by this log.
const GROUPS_WITH_BETAS: [&str; 6] = [
    "admissionregistration",
    "certificates",
    "flowcontrol.apiserver",
    "networking",
    "resource",
    "storage",
];

/// The log is cut at 100 MB, and ten earlier parts are kept, compressed, for 30 days.
const LIMITS: [&str; 4] = [
    "--audit-log-maxsize=100",
    "--audit-log-maxbackup=10",
    "--audit-log-maxage=30",
    "--audit-log-compress",
];

/// Everything, but for what Kubernetes' own components and the manager do all the time.
pub fn cluster_policy() -> Value {
    let routine_writes = json!([
        { "group": "", "resources": ["events", "*/status"] },
        { "group": "events.k8s.io" },
        { "group": "coordination.k8s.io" },
        { "group": "apps", "resources": ["*/status"] },
    ]);
    let secrets = json!([{ "group": "", "resources": ["secrets"] }]);
    policy([
        json!({ "level": "None", "users": COMPONENTS, "verbs": READS }),
        // The agent reads these for the resource metrics API.
        json!({ "level": "None", "users": [user::API_SERVER], "verbs": READS, "resources": [{ "group": "", "resources": ["pods", "nodes", "nodes/proxy"] }] }),
        json!({ "level": "Metadata", "resources": secrets }),
        json!({ "level": "Metadata", "userGroups": [ADD_ONS], "verbs": READS, "resources": GROUPS_WITH_BETAS.map(|group| json!({ "group": format!("{group}.k8s.io") })) }),
        json!({ "level": "None", "userGroups": COMPONENT_GROUPS, "verbs": READS }),
        json!({ "level": "None", "users": COMPONENTS, "resources": routine_writes }),
        json!({ "level": "None", "userGroups": COMPONENT_GROUPS, "resources": routine_writes }),
        json!({ "level": "Request", "verbs": ["create", "update", "patch"], "resources": [{ "group": "rbac.authorization.k8s.io" }] }),
    ])
}

/// People's changes with their bodies, and what the manager creates and deletes.
pub fn store_policy() -> Value {
    let ours = ["stockman.dev", "machine.openshift.io", "autoscaling.openshift.io"];
    let ours = ours.map(|group| json!({ "group": group }));
    let routine = ["get", "list", "watch", "update", "patch"];
    policy([
        json!({ "level": "None", "users": COMPONENTS, "verbs": routine }),
        json!({ "level": "None", "userGroups": COMPONENT_GROUPS, "verbs": routine }),
        json!({ "level": "Metadata", "users": COMPONENTS }),
        json!({ "level": "Metadata", "resources": [{ "group": "", "resources": ["secrets"] }] }),
        json!({ "level": "None", "users": [user::COMMAND_LINE], "verbs": READS }),
        json!({ "level": "Request", "verbs": ["create", "update", "patch"], "resources": ours }),
    ])
}

fn policy<const N: usize>(own_rules: [Value; N]) -> Value {
    let probes = ["/healthz*", "/livez*", "/readyz*", "/version"];
    let mut rules = vec![json!({ "level": "None", "nonResourceURLs": probes })];
    rules.extend(own_rules);
    rules.push(json!({ "level": "Metadata" }));
    json!({ "omitStages": ["RequestReceived"], "omitManagedFields": true, "rules": rules })
}

/// Whatever the policy says, all that is done with an emergency kubeconfig is logged.
pub fn flags(config: &ConfigDir, policy: &Value, log: &Path) -> io::Result<Vec<String>> {
    let mut document = json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy" });
    overlay(&mut document, policy);
    if let Some(rules) = document["rules"].as_array_mut() {
        rules.insert(0, json!({ "level": "Metadata", "users": [user::EMERGENCY] }));
    }
    let file = config.write("Policy.json", document.to_string())?;
    let paths = [flag("audit-policy-file", file), flag("audit-log-path", log)];
    Ok(paths.into_iter().chain(LIMITS.map(String::from)).collect())
}
