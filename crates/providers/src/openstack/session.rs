//! A Site's session with its project.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use stockman_api::{ProviderId, Site, StringMap};

use super::api::Api;
use crate::{
    Result, SiteStore,
    cloud::{Connect, tags::Tagger},
};

/// A token is replaced this long before it expires, which allows for clocks that differ.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(1);
const SCHEME: &str = "openstack:///";

pub struct OpenStack {
    pub(super) api: Api,
    pub(super) account: String,
    pub(super) tagger: Tagger,
    /// Held while a server group is made. Machines are made side by side, and two groups of one
    /// name would fail them all.
    pub(super) grouping: tokio::sync::Mutex<()>,
}

pub fn provider_id(server_id: &str) -> ProviderId {
    format!("{SCHEME}{server_id}").into()
}

/// `None` for an instance that stands for leaked ports and volumes.
pub fn server_id(provider_id: &ProviderId) -> Option<&str> {
    provider_id.as_str().strip_prefix(SCHEME)
}

#[async_trait]
impl Connect for OpenStack {
    async fn connect(site: &Site, secret: &StringMap, _: &Arc<dyn SiteStore>) -> Result<Self> {
        let api = Api::log_in(&site.spec.access, secret).await?;
        let account = {
            let login = api.login();
            let region = login.region.as_deref().unwrap_or("(none)");
            format!("project {} in region {region}", login.project)
        };
        Ok(Self { api, account, tagger: Tagger::new(site), grouping: Default::default() })
    }

    fn has_expired(&self) -> bool {
        self.api.login().expires.duration_since(Timestamp::now()) < RENEWAL_MARGIN
    }
}
