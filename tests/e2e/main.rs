//! End-to-end scenarios, with real programs and the real kubectl. They need root.
//!
//! Each runs in network, mount and pid namespaces of its own, with no way out.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod apps;
mod autoscaling;
mod bad_input;
mod clients;
mod control_plane;
mod conversion;
mod devices;
mod drills;
mod enrolment;
mod existing_cluster;
mod first_cluster;
mod gateways;
mod harness;
mod isolation;
mod machine_api;
mod networks;
mod other_hosts;
mod providers;
mod recovery;
mod references;
mod repair;
mod resize;
mod rollouts;
mod simulated;
