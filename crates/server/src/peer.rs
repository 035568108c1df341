//! Who is at the other end of a connection.

use stockman_pki::Holder;

/// `None` when the client showed no certificate, as an agent does until it has enrolled.
#[derive(Clone)]
pub struct Peer(pub Option<Holder>);

/// Present at the addresses for people. It holds the certificates of a client that has proved to
/// have the first one's key, whoever has signed them.
#[derive(Clone)]
pub struct Unverified(pub Option<std::sync::Arc<crate::tls::Chain>>);
