//! `apply`.

use anyhow::{Context, Result};
use stockman_api::Kind;
use stockman_server::plan::Forecast;

use super::prune;
use crate::{
    cli::Apply,
    plans::{Proposal, SavedPlan},
    session::{Location, Session},
    wait::{self, Goal},
};

pub async fn apply(location: &Location, args: Apply) -> Result<()> {
    let (proposal, session, forecast) = match &args.plan {
        Some(path) => {
            let saved = SavedPlan::read(path)?;
            let mut proposal = saved.proposal(&args.files, args.sources.recursion)?;
            let session = Session::open(location).await?;
            proposal.manifests.prepare(&session, None).await?;
            let confirmed = saved.confirm(&proposal, &session).await;
            (proposal, session, confirmed.with_context(|| path.display().to_string())?)
        }
        None => {
            let (proposal, session) = Proposal::open(location, &args.files, &args.sources).await?;
            let forecast = if proposal.prune {
                proposal.forecast(&session).await?
            } else {
                Forecast::default()
            };
            (proposal, session, forecast)
        }
    };
    prune::ensure_allowed(&session, &forecast).await?;
    // A saved plan has been read already.
    if args.plan.is_none() && !args.confirm.yes {
        prune::ask_about_clusters(&forecast)?;
    }
    let planned = if args.plan.is_some() { &forecast.objects[..] } else { &[] };
    proposal.manifests.send_as_planned(&session.store, planned).await?;
    let pruned = prune::delete(&session, &forecast, args.wait_limit).await?;
    if args.wait {
        let mut keys = proposal.manifests.keys();
        // One that is Inactive or paused is as it should be, and is never Ready.
        keys.retain(|key| {
            ![Kind::ControlPlaneMachineSet, Kind::MachineHealthCheck].contains(&key.kind)
        });
        wait::until(&session, Goal::Ready, &keys, args.wait_limit).await?;
        wait::until(&session, Goal::Gone, &pruned, args.wait_limit).await?;
    }
    Ok(())
}
