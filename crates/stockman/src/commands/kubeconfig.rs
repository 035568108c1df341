//! `kubeconfig`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use stockman_api::Object;
use stockman_pki::{ADMIN_GROUP, Profile};
use stockman_store::read_credentials;

use crate::{
    cli::{Data, Kubeconfig, OneCluster},
    home::Home,
    session::Session,
    target,
    terminal::{print_data, say},
};

pub async fn kubeconfig(home: &Home, args: Kubeconfig) -> Result<()> {
    let lifetime = lifetime(&args)?;
    let session = Session::open(home).await?;
    let Some(name) = args.name else {
        return Ok(say!(
            "{}",
            fs_err::read_to_string(home.admin_kubeconfig(&session.settings))?.trim_end()
        )?);
    };
    let asked = OneCluster { name: Some(name), namespace: args.namespace };
    let cluster = target::cluster(&session, &asked).await?;
    let key = Object::from(cluster.clone()).key();
    let not_yet = || format!("{key} has no endpoint yet; `stockman status` says why");
    ensure!(
        !cluster.is_external(),
        "{key} is not Stockman's own; use the kubeconfig in its Secret"
    );
    let endpoint = cluster.endpoint().with_context(not_yet)?.url();
    let credentials = read_credentials(&session.store, &cluster).await?.with_context(not_yet)?;
    let admin = credentials
        .ca
        .issue(&Profile::client("stockman:admin").in_group(ADMIN_GROUP).lasting(lifetime))?;
    let roots = credentials.roots_for_clients(cluster.trusted_authority());
    print_data(&stockman_pki::kubeconfig::new(&key.name, &endpoint, &roots, &admin), Data::Yaml)
}

pub fn emergency(args: &Kubeconfig) -> Result<()> {
    print_data(&stockman_agent::emergency_kubeconfig(lifetime(args)?)?, Data::Yaml)
}

/// Nothing but a rotation revokes a kubeconfig, so none lasts long.
fn lifetime(args: &Kubeconfig) -> Result<Duration> {
    ensure!(
        (1..=720 * 60).contains(&args.ttl.as_mins()),
        "--ttl is out of range; write one from 1m to 720h"
    );
    Ok(args.ttl.unsigned_abs())
}
