//! libvirt. Each zone is a host, and a machine is a domain on a copy-on-write disk.
//!
//! A machine is made in this order, and removed in the reverse.
//!
//! 1. A claim on an address, in the Site's status. It names the host, so it shows which machines a
//!    host that is away holds.
//! 2. Its disk and its cloud-init seed, which are named after the Machine's uid.
//! 3. Its domain, whose uuid is that uid, and whose metadata repeats the claim.
//!
//! Stockman speaks libvirt's remote protocol itself, so that the binary needs no library of libvirt's.

mod build;
mod calls;
mod declaration;
mod domain;
mod images;
mod network;
mod provider;
mod record;
mod rpc;
mod seed;
mod session;
mod site;
mod spec;
mod storage;
mod survey;
mod transport;
mod xdr;

pub use declaration::REGISTRATION;
