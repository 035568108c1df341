//! `scale`.

use anyhow::{Context, Result, bail};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use stockman_api::Kind;
use stockman_controllers::store_api;

use crate::{
    cli::Scale,
    home::Home,
    say,
    session::Session,
    target,
    wait::{self, Goal},
};

pub async fn scale(home: &Home, args: Scale) -> Result<()> {
    let session = Session::open(home).await?;
    let keys = target::named(&session, &args.selection).await?;
    for key in &keys {
        if !matches!(key.kind, Kind::NodePool | Kind::MachineSet) {
            bail!("{key} has no size to change; scale a nodepool or a machineset");
        }
        let stored =
            target::read(&session, key).await?.with_context(|| format!("there is no {key}"))?;
        if let Some(pool) = stored.owner_references().iter().find(|owner| owner.kind == "NodePool")
        {
            bail!("{key} takes its size from its pool; scale nodepool/{}", pool.name);
        }
    }
    for key in &keys {
        let patch = Patch::Merge(json!({ "spec": { "replicas": args.replicas } }));
        store_api(&session.store, key.kind, &key.namespace)
            .patch_scale(&key.name, &PatchParams::default(), &patch)
            .await?;
        say!("{key} scaled")?;
    }
    if args.wait {
        wait::until(home, &session, Goal::Ready, &keys, args.patience).await?;
    }
    Ok(())
}
