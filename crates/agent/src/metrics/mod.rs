//! The resource metrics API, which `kubectl top` and HorizontalPodAutoscalers read.
//!
//! Each API server passes those requests to the agent of its own machine, which asks the kubelets.
//! Nothing is collected while nobody asks, and no manager is involved.

mod objects;
mod routes;
mod sources;

pub use routes::serve;
pub use sources::Sources;
