//! Stockman's answers against Kubernetes' own. `cargo xtask references` runs these.

mod cases;
mod old_server;
mod scheduler;
