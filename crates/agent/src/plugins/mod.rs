//! The kubelet's plugins, which it finds by their sockets and calls with gRPC.

pub mod devices;
mod grpc;
pub mod volumes;
