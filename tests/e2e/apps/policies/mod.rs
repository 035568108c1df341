//! NetworkPolicies on real nodes.

mod agreement;
mod guards;
mod model;
mod probes;
mod seeds;
mod sockets;
mod stage;
