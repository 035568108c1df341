//! `rotate`.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use stockman_api::Object;
use stockman_store::read_credentials;

use crate::{cli::Rotate, home::Home, session::Session, target, terminal::say, wait};

pub async fn rotate(home: &Home, args: Rotate) -> Result<()> {
    let session = Session::open(home).await?;
    let cluster = target::cluster(&session, &args.cluster).await?;
    let key = Object::from(cluster.clone()).key();
    let credentials = read_credentials(&session.store, &cluster).await?;
    let signing =
        credentials.with_context(|| format!("{key} has no authorities of Stockman's"))?.generation;
    let under_way = signing > cluster.trusted_authority();
    let mut certificates = json!({ "authority": if under_way { signing } else { signing + 1 } });
    let mut overlap = cluster.spec.certificates.overlap.0;
    if let Some(asked) = args.overlap {
        ensure!(!asked.is_negative(), "--overlap is negative; write one like 1h, or 0s");
        overlap = format!("{}s", asked.as_secs());
        certificates["overlap"] = json!(overlap);
    }
    target::merge(&session, &key, json!({ "spec": { "certificates": certificates } })).await?;
    say!(
        "{key} is rotating. Earlier kubeconfigs stop working {overlap} after the rotation began."
    )?;
    if args.wait {
        wait::for_cluster(&session, key, args.wait_limit).await?;
    }
    Ok(())
}
