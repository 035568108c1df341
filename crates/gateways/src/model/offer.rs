//! What tenants can order.

use stockman_api::{
    Cluster, Site, Version,
    validation::{self, Problem, Sites},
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

    pub(crate) fn control_plane_site(&self, cluster: &Cluster) -> Result<&Site, Problem> {
        self.site(validation::control_plane_site(cluster, self.site(&cluster.spec.site)?))
    }
}

impl Gateway {
    pub(crate) fn offer(&self) -> Offer {
        let snapshot = &self.view.unscoped();
        let mut releases = snapshot.releases.clone();
        releases.retain(|release| !snapshot.out_of_reach.contains(release));
        Offer { sites: snapshot.sites.as_ref().clone(), releases }
    }
}
