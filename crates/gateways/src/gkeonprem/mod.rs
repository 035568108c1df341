//! Google's GKE On-Prem API.

mod admin;
mod api_server_args;
mod clusters;
mod effects;
mod errors;
pub mod flat;
mod flavour;
mod hosts;
mod load_balancers;
mod locations;
mod message_name;
mod messages;
mod node_configs;
mod node_settings;
mod operation;
mod operations;
mod output;
mod pools;
mod request;
mod routes;
mod schema;
mod security;
mod translate;

pub use clusters::bind_kept_admin_users;
pub use operations::collect as collect_operations;
pub use routes::GkeOnPrem;
