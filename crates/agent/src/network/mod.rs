//! A machine's network: its firewall, its virtual addresses, the paths between pods, and those to
//! and from the API servers.

pub mod balancers;
pub mod egress;
pub mod endpoint;
pub mod firewall;
pub mod host_ports;
mod keepalive;
pub mod node_names;
pub mod pods;
pub mod policy;
pub mod proxy;
mod routes;
pub mod tunnel;
mod virtual_address;
