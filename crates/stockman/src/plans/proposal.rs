//! Checked manifests, with all else that decides what applying them does.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use stockman_api::AccessRole;
use stockman_planner::prune::FileSet;
use stockman_server::{
    operator::PLAN,
    plan::{Forecast, PlanRequest},
};
use stockman_store::documents::Sight;

use crate::{
    cli::Sources,
    manifests::{Manifests, Origins},
    session::{Location, Session},
};

pub struct Proposal {
    pub manifests: Manifests,
    pub sets: Vec<FileSet>,
    pub prune: bool,
    /// A saved plan's. Otherwise it is as much as the credential may see.
    pub sight: Option<Sight>,
}

impl Proposal {
    /// A mistake in the files is found before the store is asked for anything.
    pub async fn open(
        location: &Location,
        files: &[PathBuf],
        sources: &Sources,
    ) -> Result<(Self, Session)> {
        let mut manifests = Manifests::read(files, sources.recursion)?;
        let origins = Origins::of(files, sources.recursion, sources.set.as_deref())?;
        let sets = origins.sets();
        ensure!(
            !sources.prune || sources.set.is_some() || sets.len() == files.len(),
            "--prune cannot tell what a pipe has applied before; name it with --set NAME, each time that you apply it"
        );
        let session = Session::open(location).await?;
        manifests.prepare(&session, sources.namespace.name.as_deref()).await?;
        manifests.note_origins(&origins);
        Ok((Self { manifests, sets, prune: sources.prune, sight: None }, session))
    }

    pub async fn sight(&self, session: &Session) -> Result<Sight> {
        Ok(match session.operator().await?.about.role {
            AccessRole::Admin => self.sight.unwrap_or(Sight::Full),
            AccessRole::Edit | AccessRole::View => Sight::NoSecrets,
        })
    }

    pub async fn forecast(&self, session: &Session) -> Result<Forecast> {
        self.manifests.refuse_exports(&session.store).await?;
        let sight = self.sight(session).await?;
        let all = self.manifests.renderings.iter();
        let (unseen, seen): (Vec<_>, Vec<_>) =
            all.partition(|own| own.needs_secret && sight == Sight::NoSecrets);
        let asked = PlanRequest {
            documents: self.manifests.documents(),
            addons: seen.into_iter().map(|own| own.rendering.clone()).collect(),
            sets: self.sets.clone(),
            prune: self.prune,
            sight,
        };
        let mut forecast: Forecast = session.operator().await?.post(PLAN, &asked).await?;
        let names =
            unseen.iter().map(|own| (own.rendering.namespace.clone(), own.rendering.addon.clone()));
        forecast.unrendered_addons = names.collect();
        Ok(forecast)
    }
}
