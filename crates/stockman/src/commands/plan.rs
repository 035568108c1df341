//! `plan`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use stockman_store::documents::Verb;

use super::prune;
use crate::{
    cli::{Data, Plan, PlanOutput},
    plans::{self, Proposal, SavedPlan},
    session::Location,
    terminal::{print_data, say},
};

/// 1 is a failure, and 2 a usage error.
const CHANGES_PENDING: u8 = 3;

pub async fn plan(location: &Location, args: Plan) -> Result<ExitCode> {
    let (proposal, session) = Proposal::open(location, &args.files, &args.sources).await?;
    let mut forecast = proposal.forecast(&session).await?;
    prune::ensure_possible(&session, &forecast).await?;
    if let Some(path) = &args.out {
        SavedPlan::write(path, &proposal, proposal.sight(&session).await?, &forecast)?;
    }
    let has_changes = forecast.has_changes();
    forecast.objects.retain(|effect| effect.change != Verb::Unchanged);
    forecast.objects.iter_mut().for_each(|effect| effect.before = None);
    let data = || {
        let mut data = json!(forecast);
        data["changesPending"] = has_changes.into();
        data
    };
    match args.output {
        None => plans::lines(&forecast).iter().try_for_each(|line| say!("{line}"))?,
        Some(PlanOutput::Markdown) => say!("{}", plans::markdown(&forecast))?,
        Some(PlanOutput::Json) => print_data(&data(), Data::Json)?,
        Some(PlanOutput::Yaml) => print_data(&data(), Data::Yaml)?,
    }
    Ok(if has_changes { ExitCode::from(CHANGES_PENDING) } else { ExitCode::SUCCESS })
}
