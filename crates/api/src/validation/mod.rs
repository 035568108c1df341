//! Checks that need more than one object, or a better message than a schema can give.
//!
//! `apply` runs them before it writes. The planner runs them again for objects that came by kubectl.

mod access;
mod addons;
mod autoscaling;
mod backup;
mod cluster;
mod devices;
mod kubelet;
mod machine;
mod names;
mod policy;
mod ranges;
mod settings;
mod site;
mod upgrade;

use std::{collections::BTreeMap, fmt::Display};

pub(crate) use access::plain_url;
pub use access::{oidc, tenant};
pub use addons::addon;
pub use autoscaling::{autoscaling, machine_autoscaler, set_bounds};
pub use backup::backup_policy;
pub use cluster::{
    ClusterLayout, cluster, control_plane_site, control_plane_type, room_for_cluster,
};
pub use devices::{class_parameters, is_identifier, resource_class};
pub use machine::{machine, machine_set, native_machine, node_pool, placement};
pub use names::{dns_label, label, subdomain};
pub use policy::{Budget, HealthRules, budget, health_check};
pub use settings::proxy_and_registries;
pub use site::site;
pub use upgrade::{upgrade, version};

use crate::Site;

pub type Sites = BTreeMap<String, Site>;

/// What is wrong with a field, and how to mend it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Problem {
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }

    pub fn unknown(
        field: &str,
        what: &str,
        given: &str,
        known: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        Self::new(field, format!("unknown {what} {given:?}; {}", suggest(given, known)))
    }
}

/// The nearest of the `known` names when `given` looks like a slip, and otherwise all of them.
pub fn suggest(given: &str, known: impl IntoIterator<Item = impl Display>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.to_string()).collect();
    let distance =
        |name: &&String| strsim::osa_distance(&name.to_lowercase(), &given.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => "there are none".to_owned(),
        Some(nearest) if distance(&nearest) <= (given.len() / 4).min(2) => {
            format!("did you mean {nearest:?}?")
        }
        Some(_) => format!("use one of: {}", known.join(", ")),
    }
}

fn known_site<'a>(field: &str, name: &str, sites: &'a Sites) -> Result<&'a Site, Problem> {
    sites.get(name).ok_or_else(|| Problem::unknown(field, "site", name, sites.keys()))
}
