//! `apply`.

use anyhow::Result;
use stockman_api::Kind;

use crate::{
    cli::Apply,
    home::Home,
    manifests::Manifests,
    wait::{self, Goal},
};

pub async fn apply(home: &Home, args: Apply) -> Result<()> {
    let (manifests, session) =
        Manifests::checked(home, &args.files, args.namespace.name.as_deref()).await?;
    manifests.send(&session.store).await?;
    if args.wait {
        let mut keys = manifests.keys();
        keys.retain(|key| {
            ![
                Kind::ControlPlaneMachineSet,
                Kind::MachineHealthCheck,
                Kind::Tenant,
                Kind::ResourceClassParameters,
            ]
            .contains(&key.kind)
        });
        wait::until(&session, Goal::Ready, &keys, args.wait_limit).await?;
    }
    Ok(())
}
