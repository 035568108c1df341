//! The cryptography behind every TLS connection.

use std::sync::Arc;

use rustls::{NamedGroup, crypto::CryptoProvider};

/// Returns the provider of that cryptography. The first call makes it the process's default.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
pub fn install_tls() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // A client exchanges keys with its first group. P-384 takes many times the work of the others,
    // and a manager has thousands of agents, so it is left for servers that take nothing else.
    provider.kx_groups.sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    provider.clone().install_default().ok();
    provider.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_costliest_key_exchange_is_offered_last() {
        let groups = Vec::from_iter(install_tls().kx_groups.iter().map(|group| group.name()));
        assert_eq!(groups, [NamedGroup::X25519, NamedGroup::secp256r1, NamedGroup::secp384r1]);
    }
}
