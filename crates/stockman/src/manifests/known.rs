//! What manifests are held against.

use anyhow::Result;
use kube::ResourceExt;
use stockman_api::{Cluster, ClusterTemplate, NodePool, Site, Version};
use stockman_gateways::{Offer, flat};

use crate::session::Session;

pub struct Known {
    pub offer: Offer,
    pub clusters: Vec<Cluster>,
    pub pools: Vec<NodePool>,
    pub templates: Vec<ClusterTemplate>,
    pub has_store: bool,
}

impl Known {
    /// For a home that has no store yet.
    pub fn new(sites: Vec<Site>, releases: Vec<Version>) -> Self {
        let sites = sites.into_iter().map(|site| (site.name_any(), site)).collect();
        let offer = Offer { sites, releases };
        Self {
            offer,
            clusters: Vec::new(),
            pools: Vec::new(),
            templates: Vec::new(),
            has_store: false,
        }
    }

    pub async fn read(session: &Session) -> Result<Self> {
        Self::with_clusters(session, session.list().await?).await
    }

    /// For a caller that has read the Clusters that it cares about already.
    pub async fn with_clusters(session: &Session, clusters: Vec<Cluster>) -> Result<Self> {
        let (sites, pools, templates) =
            tokio::try_join!(session.list(), session.list(), session.list())?;
        let releases = session.releases().await?;
        Ok(Self { clusters, pools, templates, has_store: true, ..Self::new(sites, releases) })
    }

    pub fn flat(&self) -> flat::Fleet<'_> {
        flat::Fleet { offer: &self.offer, clusters: &self.clusters, pools: &self.pools }
    }
}
