//! `kubeconfig`.

use anyhow::{Context, Result, ensure};
use kube::Api;
use stockman_api::{Cluster, Kind};
use stockman_controllers::read_credentials;
use stockman_pki::{ADMIN_GROUP, DAY, Profile};

use super::print_data;
use crate::{
    cli::{Data, Kubeconfig},
    home::Home,
    say,
    session::Session,
    target,
};

pub async fn kubeconfig(home: &Home, args: Kubeconfig) -> Result<()> {
    let session = Session::open(home).await?;
    let Some(name) = args.name else {
        return Ok(say!(
            "{}",
            fs_err::read_to_string(home.admin_kubeconfig(&session.settings))?.trim_end()
        )?);
    };
    let key = target::find(&session, Kind::Cluster, &name, args.namespace.name.as_deref()).await?;
    let cluster =
        Api::<Cluster>::namespaced(session.store.clone(), &key.namespace).get(&key.name).await?;
    let not_yet = || format!("{key} has no endpoint yet; `stockman status` says why");
    ensure!(
        !cluster.is_external(),
        "{key} is not Stockman's own; use the kubeconfig in its Secret"
    );
    let endpoint = cluster.endpoint().with_context(not_yet)?.url();
    let ca = read_credentials(&session.store, &cluster).await?.with_context(not_yet)?.ca;
    let admin =
        ca.issue(&Profile::client("stockman:admin").in_group(ADMIN_GROUP).lasting(30 * DAY))?;
    print_data(
        &stockman_pki::kubeconfig::new(&name, &endpoint, ca.certificate(), &admin),
        Data::Yaml,
    )
}
