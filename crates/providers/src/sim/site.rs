//! The Site for simulated machines that every new home has.

use stockman_api::{Cidr, ProviderKind, Site};

use crate::{addresses::SIMULATED_RANGE, local, starter_site};

pub fn first_site(provider: ProviderKind, _: Cidr) -> Site {
    let mut spec = starter_site::spec(provider, SIMULATED_RANGE, SIMULATED_RANGE, None);
    // A simulated machine runs nothing, and its cluster needs a real API server.
    spec.control_plane_site = Some(local::FIRST_SITE.to_owned());
    Site::new("sim", spec)
}
