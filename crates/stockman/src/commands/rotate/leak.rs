//! `rotate CLUSTER --leak`.

use anyhow::Result;
use serde_json::json;
use stockman_api::{Cluster, Object, keys};

use super::evidence;
use crate::{
    cli::Rotate,
    session::Session,
    target,
    terminal::{confirm, say},
    wait::{self, Goal},
};

pub async fn of_cluster(session: &Session, cluster: Cluster, args: &Rotate) -> Result<()> {
    let key = Object::from(cluster.clone()).key();
    say!(
        "This ends every kubeconfig and service-account token of {key}, and replaces all of its machines."
    )?;
    if !args.confirm.yes {
        confirm()?;
    }
    evidence::save_audit_logs(session, &[cluster]).await?;
    let id = jiff::Timestamp::now().to_string();
    target::merge(session, &key, json!({ "metadata": { "annotations": { keys::LEAK: id } } }))
        .await?;
    say!("{key} is replacing its credentials.")?;
    if args.wait {
        wait::until(session, Goal::LeakClosed, std::slice::from_ref(&key), args.wait_limit).await?;
        say!(
            "No earlier credential of {key} works. Check what was done with them, and change what its Secrets hold."
        )?;
    }
    Ok(())
}
