//! Simulated surroundings for this crate's tests: a machine in a temporary folder, and a manager,
//! API servers and a kubelet on loopback.

mod https;
mod kubelet;
mod machine;
mod manager;
mod waiting;

pub use https::{Answer, HttpsServer, Received};
pub use kubelet::{SimulatedKubelet, field};
pub use machine::{
    JobControls, SimulatedMachine, control_plane_role, file_of, peer, versioned, worker_role,
};
pub use manager::SimulatedManager;
pub use waiting::{spawn, until};
