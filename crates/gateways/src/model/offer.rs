//! What tenants can order.

use stockman_api::{
    Site, Version,
    validation::{Problem, Sites},
};

use crate::gateway::Gateway;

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
