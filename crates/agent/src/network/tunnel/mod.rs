//! How API servers reach kubelets and pods: over connections that the nodes have dialled, so that
//! nodes may sit behind NAT.
//!
//! Each node keeps one spare connection to each control-plane machine, and dials the next when that
//! is used. The node dials, but is TLS's server, so its kubelet's certificate proves its address:
//!
//! 1. The node sends its address, as four bytes. The TLS handshake follows.
//! 2. When the connection is needed, the control plane sends `HOST:PORT` and a line feed.
//! 3. The node connects there and answers with one byte. All that follows is passed through.

pub mod hub;
pub mod spoke;
#[cfg(test)]
mod tests;
mod wire;
