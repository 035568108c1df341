//! A Site's session with its vCenter.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use stockman_api::{Instance, Site, StringMap};

use super::soap::{Managed, Soap};
use crate::cloud::xml::Paths;
use crate::{
    Result, SiteStore,
    cloud::{Connect, tags::Tagger},
};

pub struct VSphere {
    pub(super) soap: Soap,
    pub(super) account: String,
    pub(super) tagger: Tagger,
    /// The last listing, by vCenter's id for each virtual machine. The Site's next session shares it.
    pub(super) last_seen: Arc<Mutex<BTreeMap<String, Instance>>>,
    /// Held while a group's members are changed. The next session shares it too.
    pub(super) grouping: Arc<tokio::sync::Mutex<()>>,
}

#[async_trait]
impl Connect for VSphere {
    async fn connect(site: &Site, secret: &StringMap, _: &Arc<dyn SiteStore>) -> Result<Self> {
        let soap =
            Soap::login(site.spec.access.endpoint.as_deref().unwrap_or_default(), secret).await?;
        let account = format!("vCenter {}", soap.content.text("about/instanceUuid"));
        Ok(Self {
            soap,
            account,
            tagger: Tagger::new(site),
            last_seen: Arc::default(),
            grouping: Arc::default(),
        })
    }

    fn has_expired(&self) -> bool {
        self.soap.has_ended()
    }

    fn inherit(&mut self, previous: &Self) {
        self.last_seen = previous.last_seen.clone();
        self.grouping = previous.grouping.clone();
    }
}

impl VSphere {
    /// `config` is the content of a `VirtualMachineConfigSpec`.
    pub(super) async fn configure(&self, machine: &Managed, config: &str) -> Result<()> {
        self.soap.run("ReconfigVM", machine, &format!("<spec>{config}</spec>")).await
    }
}
