//! `scale`.

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use serde_json::json;
use stockman_api::Kind;

use crate::{
    cli::Scale,
    session::{Location, Session},
    target,
    terminal::say,
    wait::{self, Goal},
};

pub async fn scale(location: &Location, args: Scale) -> Result<()> {
    let session = Session::open(location).await?;
    let keys = target::named(&session, &args.selection).await?;
    for key in &keys {
        match key.kind {
            Kind::NodePool | Kind::MachineSet => {}
            Kind::Cluster if [1, 3, 5].contains(&args.replicas) => {}
            Kind::Cluster => bail!("{key}: etcd needs an odd number of members; ask for 1, 3 or 5"),
            _ => bail!("{key} has no size to change; scale a nodepool, a machineset or a cluster"),
        }
        let stored =
            target::read(&session, key).await?.with_context(|| format!("there is no {key}"))?;
        if stored.data["status"]["autoscaling"].is_object() {
            bail!("{key} is sized by the autoscaler; change its bounds, or remove them");
        }
        if let Some(pool) = stored.owner_references().iter().find(|owner| owner.kind == "NodePool")
        {
            bail!("{key} takes its size from its pool; scale nodepool/{}", pool.name);
        }
    }
    for key in &keys {
        let size = json!({ "replicas": args.replicas });
        let spec = if key.kind == Kind::Cluster { json!({ "controlPlane": size }) } else { size };
        target::merge(&session, key, json!({ "spec": spec })).await?;
        say!("{key} scaled")?;
    }
    if args.wait {
        wait::until(&session, Goal::Ready, &keys, args.wait_limit).await?;
    }
    Ok(())
}
