//! The agent's own client of its cluster.

use std::{path::Path, time::Duration};

use kube::{Client, Config, config::Kubeconfig};

use crate::error::Result;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    // A proxy in the environment is for registries, and has no way into the cluster.
    config.proxy_url = None;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    Ok(config.try_into()?)
}
