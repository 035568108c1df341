//! Enforces NetworkPolicies on the built-in network, for the pods of this node.
//!
//! | Module | Job |
//! |---|---|
//! | `follow` | Watches policies, pods and namespaces, and keeps a `view` of them |
//! | `spec` | Reads one NetworkPolicy |
//! | `sandboxes`, `endpoints` | Say which pod is behind each address |
//! | `allowances`, `isolation` | Turn all that into nftables rules. They do no I/O. |
//! | `enforcer`, `table` | Put the rules into the kernel, and single out a policy that it refuses |
//! | `plugin`, `gate` | Hold up a new pod's start until its rules are there |
//! | `events` | Tells users of a policy that cannot be programmed |
//!
//! Nothing is kept across a reboot, and nothing needs to be. The rules stay in the kernel while the
//! agent or the API server is away, and no pod passes the gate before they have been written.

mod allowances;
mod endpoints;
mod enforcer;
mod events;
#[cfg(test)]
mod fixtures;
mod follow;
mod gate;
mod isolation;
mod jobs;
mod matching;
mod objects;
pub mod plugin;
mod sandboxes;
mod shared;
mod spec;
mod table;
mod view;

pub use isolation::POD_LINKS;
pub use jobs::start;
pub use sandboxes::{LEASES_DIR, NETWORK_NAME};
