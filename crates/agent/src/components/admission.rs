//! The admission plugins that a cluster's API server runs besides Kubernetes' defaults.

use std::io;

use serde_json::json;
use stockman_api::ControlPlaneSettings;

use super::{
    config_dir::ConfigDir,
    flags::{flag, overlay},
};

const EVENT_RATE_LIMIT: &str = "EventRateLimit";
/// A Service's `externalIPs` let whoever may create one take over any address for the whole cluster.
const PLUGINS: [&str; 3] = ["NodeRestriction", "DenyServiceExternalIPs", EVENT_RATE_LIMIT];

pub fn flags(config: &ConfigDir, settings: &ControlPlaneSettings) -> io::Result<[String; 2]> {
    let mut document = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [],
    });
    settings.admission_configuration.iter().for_each(|given| overlay(&mut document, given));
    if let Some(plugins) = document["plugins"].as_array_mut()
        && !plugins.iter().any(|plugin| plugin["name"] == EVENT_RATE_LIMIT)
    {
        let limits = json!({
            "apiVersion": "eventratelimit.admission.k8s.io/v1alpha1",
            "kind": "Configuration",
            "limits": [{ "type": "Namespace", "qps": 100, "burst": 5000 }],
        });
        plugins.push(json!({ "name": EVENT_RATE_LIMIT, "configuration": limits }));
    }
    let file = config.write("AdmissionConfiguration.json", document.to_string())?;

    // An API server refuses to start if a plugin is both enabled and disabled.
    let disabled = settings.extra_args.api_server.get("disable-admission-plugins");
    let is_disabled =
        |plugin: &str| disabled.is_some_and(|all| all.split(',').any(|name| name == plugin));
    let enabled: Vec<&str> = PLUGINS.into_iter().filter(|plugin| !is_disabled(plugin)).collect();
    Ok([
        format!("--enable-admission-plugins={}", enabled.join(",")),
        flag("admission-control-config-file", file),
    ])
}
