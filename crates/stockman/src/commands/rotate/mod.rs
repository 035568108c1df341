//! `rotate`.

mod evidence;
mod leak;
mod manager;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use stockman_api::{KeyPhase, Object};
use stockman_store::read_credentials;

use crate::{
    cli::Rotate,
    session::{Location, Session},
    target,
    terminal::say,
    wait,
};

pub async fn rotate(location: &Location, args: Rotate) -> Result<()> {
    let session = Session::open(location).await?;
    if args.manager {
        return manager::rotate(session, &args).await;
    }
    let cluster = target::cluster(&session, &args.cluster).await?;
    let key = Object::from(cluster.clone()).key();
    let credentials = read_credentials(&session.store, &cluster).await?;
    let signing =
        credentials.with_context(|| format!("{key} has no authorities of Stockman's"))?.generation;
    if args.leak {
        return leak::of_cluster(&session, cluster, &args).await;
    }
    // During a rotation, the command asks for the same generation again.
    let next = |present: u32, is_under_way: bool| present + u32::from(!is_under_way);
    let mut certificates = if args.keys {
        let is_under_way = cluster.key_stage().phase() != KeyPhase::Settled;
        json!({ "keys": next(cluster.answered_keys(), is_under_way) })
    } else {
        json!({ "authority": next(signing, signing > cluster.trusted_authority()) })
    };
    let mut overlap = cluster.spec.certificates.overlap.0;
    if let Some(asked) = args.overlap {
        ensure!(!asked.is_negative(), "--overlap is negative; write one like 1h, or 0s");
        overlap = format!("{}s", asked.as_secs());
        certificates["overlap"] = json!(overlap);
    }
    target::merge(&session, &key, json!({ "spec": { "certificates": certificates } })).await?;
    if args.keys {
        say!(
            "{key} is rotating its keys. Earlier service-account tokens stop working {overlap} after the new key signs, or once the pods have had an hour to renew theirs if that is later."
        )?;
    } else {
        say!(
            "{key} is rotating. Earlier kubeconfigs stop working {overlap} after the rotation began."
        )?;
    }
    if args.wait {
        wait::for_cluster(&session, key, args.wait_limit).await?;
    }
    Ok(())
}
