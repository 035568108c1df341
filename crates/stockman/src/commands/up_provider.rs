//! `up --provider`: the Site for a provider that needs nothing but this host.

use anyhow::{Result, anyhow, ensure};
use kube::{Api, ResourceExt};
use stockman_api::{Cidr, Cluster, ImageUrl, Object, Site, validation::suggest};
use stockman_providers::{ThisHost, first_sites, site_on_this_host};

use super::site;
use crate::{
    cli::{Up, WaitLimit},
    session::Session,
    wait::{self, Goal},
};

/// No cluster uses it, so it stands for a range that is yet to be chosen.
const TRIAL_RANGE: Cidr =
    Cidr(ipnet::Ipv4Net::new_assert(std::net::Ipv4Addr::new(240, 1, 0, 0), 20));

pub struct Provider<'a> {
    /// `None` if every home has its Site.
    name: Option<&'a str>,
    image: Option<&'a str>,
}

impl<'a> Provider<'a> {
    pub fn chosen(args: &'a Up) -> Result<Self> {
        let image = args.image.as_deref();
        let first: Vec<String> =
            first_sites(TRIAL_RANGE).iter().map(ResourceExt::name_any).collect();
        if first.contains(&args.provider) {
            ensure!(
                image.is_none(),
                "machines on {} boot no image; leave out --image",
                args.provider
            );
            return Ok(Self { name: None, image });
        }
        image.map(ImageUrl::parse).transpose().map_err(|fix| anyhow!("--image: {fix}"))?;
        site_on_this_host(&args.provider, &ThisHost { network: TRIAL_RANGE, port: 1, image })
            .map_err(|others| {
                let fix = suggest(&args.provider, first.iter().map(String::as_str).chain(others));
                anyhow!(
                    "--provider: {:?} needs a Site that you write, or is no provider; {fix}",
                    args.provider
                )
            })?;
        Ok(Self { name: Some(&args.provider), image })
    }

    fn site(&self, network: Cidr, port: u16) -> Option<Site> {
        site_on_this_host(self.name?, &ThisHost { network, port, image: self.image }).ok()
    }

    /// For checking manifests before the home is made.
    pub fn trial_site(&self) -> Option<Site> {
        self.site(TRIAL_RANGE, 1)
    }

    /// Makes the Site unless the home has it, and fails at once if it can make no machine.
    pub async fn ensure_site(&self, session: &Session, wait_limit: WaitLimit) -> Result<()> {
        let Some(name) = self.name else { return Ok(()) };
        let sites = Api::<Site>::all(session.store.clone());
        match sites.get_opt(name).await? {
            Some(stored) => {
                let stored = stored.spec.template.unwrap_or_default();
                ensure!(
                    self.image.is_none_or(|image| stored["image"] == image),
                    "site/{name} has another image; edit its spec.template.image, and leave out --image"
                );
            }
            None => {
                let (_, settings) = session.require_home()?;
                let mut in_use = vec![settings.network];
                for cluster in session.list::<Cluster>().await? {
                    let network = cluster.spec.network;
                    in_use.extend(
                        network
                            .pods
                            .iter()
                            .chain(&network.services)
                            .filter_map(|range| range.ipv4()),
                    );
                }
                let network = settings.another_network(&in_use).await?;
                if let Some(site) = self.site(network, settings.port) {
                    sites.create(&Default::default(), &site).await?;
                }
            }
        }
        let key = Object::from(sites.get(name).await?).key();
        wait::until(session, Goal::Seen, std::slice::from_ref(&key), wait_limit).await?;
        site::ensure_fit(session, &key).await
    }
}
