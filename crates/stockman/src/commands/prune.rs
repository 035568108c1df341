//! The deletions of `apply --prune`. The manager has chosen the objects.

use anyhow::{Context, Result};
use stockman_api::{Kind, ObjectKey};
use stockman_planner::prune::stage;
use stockman_server::plan::Forecast;
use stockman_store::documents::{self, Effect};

use super::delete;
use crate::{
    cli::WaitLimit,
    session::Session,
    terminal::{confirm, is_interactive, note, say},
    wait::{self, Goal},
};

fn kind_of(effect: &Effect) -> Option<Kind> {
    effect.key().map(|key| key.kind)
}

/// Refuses what `delete` would. It needs no right to write.
pub async fn ensure_possible(session: &Session, forecast: &Forecast) -> Result<()> {
    let keys: Vec<ObjectKey> = forecast.pruned().filter_map(Effect::key).collect();
    if !keys.is_empty() {
        delete::ensure_deletable(session, &keys).await.context("--prune")?;
    }
    Ok(())
}

/// So that nothing is applied by a command that would then fail to prune.
pub async fn ensure_allowed(session: &Session, forecast: &Forecast) -> Result<()> {
    ensure_possible(session, forecast).await?;
    // The store lets a template go only once its clusters have.
    for effect in forecast.pruned().filter(|own| kind_of(own) != Some(Kind::ClusterTemplate)) {
        let tried = documents::delete(&session.store, effect, true).await;
        tried.with_context(|| format!("--prune: {}", effect.title.object))?;
    }
    Ok(())
}

pub fn ask_about_clusters(forecast: &Forecast) -> Result<()> {
    let clusters = forecast.pruned().filter(|own| kind_of(own) == Some(Kind::Cluster));
    let names: Vec<&str> = clusters.map(|effect| effect.title.object.as_str()).collect();
    if names.is_empty() || !is_interactive() {
        return Ok(());
    }
    note!(
        "This destroys {}, with all machines and data. {}",
        names.join(" and "),
        delete::LAST_BACKUP
    );
    confirm()
}

/// Returns the objects that may still be on their way out.
pub async fn delete(
    session: &Session,
    forecast: &Forecast,
    wait_limit: WaitLimit,
) -> Result<Vec<ObjectKey>> {
    let mut pruned: Vec<&Effect> = forecast.pruned().collect();
    // Clusters first, so that their pools are not drained for nothing.
    pruned.sort_by_key(|effect| (stage(kind_of(effect)), kind_of(effect) != Some(Kind::Cluster)));
    let mut leaving: Vec<ObjectKey> = Vec::new();
    for of_stage in pruned.chunk_by(|one, other| stage(kind_of(one)) == stage(kind_of(other))) {
        if !leaving.is_empty() {
            let gone = wait::until(session, Goal::Gone, &leaving, wait_limit).await;
            gone.context("what it may still need was not pruned, so prune again once it is gone")?;
        }
        for effect in of_stage {
            if let Some(template) = effect.key().filter(|key| key.kind == Kind::ClusterTemplate) {
                delete::await_unused(session, &template).await?;
            }
            let deleted = documents::delete(&session.store, effect, false).await;
            deleted.with_context(|| effect.title.object.clone())?;
            say!("{} pruned", effect.title.object)?;
        }
        leaving = of_stage.iter().filter_map(|effect| effect.key()).collect();
    }
    Ok(leaving)
}
