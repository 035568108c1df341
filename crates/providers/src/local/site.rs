//! The Site for local machines that every new home has.

use stockman_api::{Cidr, ProviderKind, Site};

use crate::starter_site;

pub const FIRST_SITE: &str = "local";

pub fn first_site(provider: ProviderKind, network: Cidr) -> Site {
    Site::new(FIRST_SITE, starter_site::with_endpoints(provider, network))
}
