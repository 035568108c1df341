//! Clusters and NodePools as both APIs need them: found by outside names, versioned, and written
//! within the tenant's limits.

mod address;
mod kubeconfig;
mod limits;
mod records;
mod store;
mod stored;

use stockman_api::{
    Site, Version,
    validation::{Problem, Sites},
};

pub use address::{API_LABEL, Address, Door, new_pool, outside_name};
pub use records::{Record, Stamp};
pub use store::Write;
pub use stored::{Standing, Stored};

use crate::Gateway;

/// What can be ordered.
pub struct Offer {
    pub sites: Sites,
    pub releases: Vec<Version>,
}

impl Offer {
    pub(crate) fn site(&self, name: &str) -> Result<&Site, Problem> {
        self.sites
            .get(name)
            .ok_or_else(|| Problem::unknown("name", "site", name, self.sites.keys()))
    }
}

impl Gateway {
    pub(crate) fn offer(&self) -> Offer {
        let snapshot = &self.view.unscoped();
        Offer { sites: snapshot.sites.as_ref().clone(), releases: snapshot.releases.clone() }
    }
}
