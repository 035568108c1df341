//! `apply`.

use anyhow::Result;
use stockman_api::{Cluster, Kind};

use crate::{
    cli::Apply,
    home::Home,
    manifests::Manifests,
    session::Session,
    wait::{self, Goal},
};

pub async fn apply(home: &Home, args: Apply) -> Result<()> {
    let mut manifests = Manifests::read(&args.files)?;
    let session = Session::open(home).await?;
    let stored: Vec<Cluster> = session.list().await?;
    manifests.place(args.namespace.name.as_deref(), &stored)?;
    manifests.check(session.list().await?, &stored, &home.catalogue()?.releases())?;
    manifests.send(&session.store).await?;
    if args.wait {
        let mut keys = manifests.keys();
        keys.retain(|key| key.kind != Kind::ControlPlaneMachineSet);
        wait::until(home, &session, Goal::Ready, &keys, args.patience).await?;
    }
    Ok(())
}
