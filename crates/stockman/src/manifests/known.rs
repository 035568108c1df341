//! What manifests are held against.

use anyhow::Result;
use kube::ResourceExt;
use stockman_api::{Cluster, NodePool, Site, Version};
use stockman_gateways::{Offer, flat};

use crate::session::Session;

pub struct Known {
    pub offer: Offer,
    pub clusters: Vec<Cluster>,
    pools: Vec<NodePool>,
}

impl Known {
    /// For a home that has no store yet.
    pub fn new(sites: Vec<Site>, releases: Vec<Version>) -> Self {
        let sites = sites.into_iter().map(|site| (site.name_any(), site)).collect();
        Self { offer: Offer { sites, releases }, clusters: Vec::new(), pools: Vec::new() }
    }

    pub async fn read(session: &Session) -> Result<Self> {
        let (sites, clusters, pools) =
            tokio::try_join!(session.list(), session.list(), session.list())?;
        Ok(Self { clusters, pools, ..Self::new(sites, session.home.catalogue()?.releases()) })
    }

    pub fn flat(&self) -> flat::Fleet<'_> {
        flat::Fleet { offer: &self.offer, clusters: &self.clusters, pools: &self.pools }
    }
}
