//! Checks that need more than one object, or a better message than a schema can give.
//!
//! `apply` runs them before it writes. The planner runs them again for objects that came by kubectl.

mod access;
mod addons;
mod address_pools;
mod admin_users;
mod autoscaling;
mod backup;
mod calendar;
mod cidr;
mod cluster;
mod devices;
mod hypervisors;
mod kubelet;
mod machine;
mod names;
mod node_keys;
mod policy;
mod ranges;
mod settings;
mod site;
mod sites;
mod template;
mod tenant_endpoint;
mod upgrade;

pub(crate) use crate::text::plain_url;
pub use access::{oidc, tenant, user_name};
pub use addons::addon;
pub use address_pools::{MOST_SITE_ADDRESSES, address_pools};
pub use admin_users::{MOST_ADMIN_USERS, admin_user, admin_users};
pub use autoscaling::{autoscaling, machine_autoscaler, set_bounds};
pub use backup::{BackupSchedule, backup_policy};
pub use calendar::{Calendar, hibernation_schedule, maintenance};
pub use cluster::{
    ClusterLayout, cluster, control_plane_site, control_plane_type, room_for_cluster,
};
pub use devices::{class_parameters, is_identifier, resource_class};
pub use machine::{
    machine, machine_set, native_machine, native_provider_spec, node_pool, placement,
};
pub use names::{dns_label, label, subdomain};
pub use policy::{Budget, HealthRules, budget, health_check};
pub use settings::proxy_and_registries;
pub use site::site;
pub use sites::Sites;
pub(crate) use sites::known_site;
pub use template::{
    WaveRules, Waves, following, follows_a_template, is_dropped, last_given, pool_from,
    revision_for_all, template, waves,
};
pub use tenant_endpoint::tenant_endpoint;
pub use upgrade::{next_step, upgrade, version};

pub use crate::problem::{Problem, suggest};
