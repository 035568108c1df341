//! Who is at the other end of a connection.

use stockman_pki::Holder;

/// `None` when the client showed no certificate, as an agent does until it has enrolled.
#[derive(Clone)]
pub struct Peer(pub Option<Holder>);
