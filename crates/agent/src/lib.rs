//! What runs on a machine. The agent enrols, learns what its machine is to run, and keeps that running.
//!
//! All that it learns is kept on disk, so the machine restarts and runs on without a manager.
//!
//! | Module | Job |
//! |---|---|
//! | `run` | Starts the loops below. Read this first. |
//! | [`protocol`] | Talks to the manager: enrolment, the sync loop, certificates and files |
//! | `reconcile` | Brings the machine in line with its node configuration, and reports its health |
//! | `access` | Has the API server trust the kubeconfigs that work, and no other |
//! | `interruption` | On a spot machine, watches for the cloud's notice |
//! | [`components`] | The flags and files of etcd, Kubernetes' components and containerd |
//! | `programs` | Installs programs and images, and updates the agent itself |
//! | `network` | The firewall, the pod network and its policies, the API proxy, tunnels and virtual addresses |
//! | `metrics` | The resource metrics API, on control-plane machines |
//! | `shell` | The machine's end of `stockman shell` |
//! | `plugins` | The kubelet's CSI and DRA drivers |
//! | `layout` | Every path and port, as one value that tests point elsewhere |

mod access;
mod background;
mod causes;
mod certificates;
mod commands;
pub mod components;
mod deprecated_apis;
mod error;
mod interruption;
mod kube_client;
mod kubelet_certificate;
mod layout;
mod metrics;
mod network;
mod nodes;
mod obstacles;
mod offline;
mod os;
mod plugins;
mod programs;
pub mod protocol;
mod reconcile;
pub mod retry;
mod run;
mod shell;
mod state;
#[cfg(test)]
mod testing;

pub use error::Error;
pub use network::policy::plugin as cni_plugin;
pub use offline::{emergency_kubeconfig, renew};
pub use plugins::{devices::dra_resource, volumes::LoopDevice};
pub use run::run;
pub use shell::frames as shell_frames;
