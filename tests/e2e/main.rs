//! End-to-end scenarios, with real programs and the real kubectl. They need root.
//!
//! Each runs in network, mount and pid namespaces of its own, with no way out.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod apps;
mod autoscaling;
mod bad_input;
mod clients;
mod console;
mod containment;
mod conversion;
mod devices;
mod drills;
mod enrolment;
mod first_cluster;
mod gateways;
mod gitops;
mod guides;
mod harness;
mod machine_api;
mod providers;
mod recovery;
mod references;
mod release;
mod repair;
mod resize;
mod rollouts;
mod scale;
mod simulated;
mod store;
mod templates;
mod upkeep;
