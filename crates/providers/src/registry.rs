//! The one list of providers. Nothing outside this crate asks which of them a Site has.

use std::{io, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use stockman_api::{Cidr, Fault, ProviderKind, Site};

use crate::{
    Provider, Result, SiteStore, VolumeStore,
    aws::Aws,
    bare_metal::BareMetal,
    cloud::Sessions,
    local::{self, Local},
    openstack::OpenStack,
    provider::Factory,
    sim::{self, Sim},
    vsphere::VSphere,
};

/// What the manager gives to its providers.
pub struct Context {
    pub store: Arc<dyn SiteStore>,
    pub host: local::Host,
    /// The home's folder in which providers keep the records of their machines.
    pub machines_dir: PathBuf,
}

pub struct Registry {
    factories: Vec<(ProviderKind, Arc<dyn Factory>)>,
}

impl Registry {
    /// Calls no cloud. A Site's credentials are first used by [`Registry::for_site`].
    pub fn open(context: Context) -> io::Result<Self> {
        let Context { store, host, machines_dir } = context;
        let factories: Vec<(ProviderKind, Arc<dyn Factory>)> = vec![
            (ProviderKind::Local, Arc::new(Local::new(host))),
            (ProviderKind::Sim, Arc::new(Sim::new(machines_dir.join("sim"))?)),
            (ProviderKind::OpenStack, Arc::new(Sessions::<OpenStack>::new(&store))),
            (ProviderKind::Aws, Arc::new(Sessions::<Aws>::new(&store))),
            (ProviderKind::VSphere, Arc::new(Sessions::<VSphere>::new(&store))),
            (ProviderKind::BareMetal, Arc::new(Sessions::<BareMetal>::new(&store))),
        ];
        Ok(Self { factories })
    }

    /// For tests: every Site of one kind gets the same provider.
    pub fn with_providers(
        providers: impl IntoIterator<Item = (ProviderKind, Arc<dyn Provider>)>,
    ) -> Self {
        let mut factories: Vec<(ProviderKind, Arc<dyn Factory>)> = Vec::new();
        for (kind, provider) in providers {
            factories.push((kind, Arc::new(Fixed(provider))));
        }
        Self { factories }
    }

    /// Logs in to the Site's cloud if it has no session yet. Fails with `Denied` if the credentials
    /// are wrong, or lead to another account than the one in the Site's status.
    pub async fn for_site(&self, site: &Site) -> Result<Arc<dyn Provider>> {
        let kind = site.spec.provider;
        match self.factories.iter().find(|(registered, _)| *registered == kind) {
            Some((_, factory)) => factory.clone().open(site).await,
            None => Err(Fault::transient(format!("this manager has no provider {kind:?}"))),
        }
    }

    /// Removes a deleted cluster's volumes from every provider, since its Sites may be gone too.
    pub async fn remove_all_volumes(&self, namespace: &str) -> Result<()> {
        for (_, factory) in &self.factories {
            if let Some(volumes) = factory.volumes() {
                volumes.remove_all(namespace).await?;
            }
        }
        Ok(())
    }
}

/// The Sites that every new home has. `network` is the home's range of addresses.
pub fn first_sites(network: Cidr) -> Vec<Site> {
    vec![local::first_site(network), sim::first_site()]
}

struct Fixed(Arc<dyn Provider>);

#[async_trait]
impl Factory for Fixed {
    async fn open(self: Arc<Self>, _: &Site) -> Result<Arc<dyn Provider>> {
        Ok(self.0.clone())
    }

    fn volumes(&self) -> Option<Arc<dyn VolumeStore>> {
        self.0.volumes()
    }
}

#[cfg(test)]
mod tests {
    use stockman_api::{FaultKind, validation};

    use super::*;
    use crate::testing::{host, order, site, store};

    fn open(home: &tempfile::TempDir) -> Registry {
        let machines_dir = home.path().join("home");
        Registry::open(Context { store: store(), host: host(home.path()), machines_dir }).unwrap()
    }

    #[tokio::test]
    async fn each_site_gets_its_own_provider() {
        stockman_pki::install_tls();
        let home = tempfile::tempdir().unwrap();
        let registry = open(&home);
        let sim = registry.for_site(&site("sim")).await.unwrap();
        assert!(sim.create(order("a")).await.unwrap().provider_id.starts_with("stockman-sim:"));
        assert!(sim.volumes().is_none());
        assert!(home.path().join("home/sim").is_dir());
        assert!(registry.for_site(&site("local")).await.unwrap().volumes().is_some());

        for (kind, lacking) in [("openstack", "clouds.yaml"), ("baremetal", "ssh-privatekey")] {
            let fault = registry.for_site(&site(kind)).await.err().unwrap();
            assert_eq!(fault.kind, FaultKind::Denied);
            assert!(fault.message.contains(lacking), "{fault}");
        }
    }

    #[tokio::test]
    async fn a_deleted_clusters_volumes_go_and_no_others() {
        let home = tempfile::tempdir().unwrap();
        let local = open(&home).for_site(&site("local")).await.unwrap();
        let fixed = Registry::with_providers([(ProviderKind::Local, local)]);
        assert!(fixed.for_site(&site("local")).await.is_ok());
        assert!(fixed.for_site(&site("sim")).await.is_err());

        let volumes = home.path().join("home/local/volumes");
        for registry in [open(&home), fixed] {
            for namespace in ["deleted", "other"] {
                std::fs::create_dir_all(volumes.join(namespace)).unwrap();
            }
            registry.remove_all_volumes("deleted").await.unwrap();
            assert!(!volumes.join("deleted").exists());
            assert!(volumes.join("other").exists());
        }
    }

    #[test]
    fn the_first_sites_are_valid_and_leave_room_for_more_subnets() {
        let sites = first_sites("10.9.0.0/20".parse().unwrap());
        let subnet = sites[0].spec.subnet(None).unwrap();
        assert_eq!(subnet.cidr.to_string(), "10.9.0.0/22");
        assert_eq!(subnet.endpoints.unwrap().to_string(), "10.9.3.0/24");
        assert_eq!(sites[1].spec.control_plane_site, sites[0].metadata.name);
        let by_name = sites.iter().map(|site| (site.metadata.name.clone().unwrap(), site.clone()));
        let by_name = by_name.collect();
        for site in &sites {
            validation::site(site, &by_name).unwrap();
        }
    }
}
