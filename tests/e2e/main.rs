//! End-to-end scenarios, with real programs and the real kubectl. They need root.
//!
//! Each runs in network, mount and pid namespaces of its own, with no way out.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bad_input;
mod enrolment;
mod first_cluster;
mod harness;
mod isolation;
mod networks;
mod other_hosts;
mod recovery;
mod resize;
mod simulated;
