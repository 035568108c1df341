//! Gets a release's programs into the home, and removes those that nothing runs any more.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use stockman_api::{Fault, FaultKind, Revision, Role, Version};
use stockman_artifacts::{Catalogue, Error, Programs};
use stockman_planner::Release;

use crate::context::{Context, Settings};

fn fault(error: Error) -> Fault {
    let kind = match error {
        Error::DiskFull(_) => FaultKind::NoCapacity,
        _ if error.is_retryable() => FaultKind::Transient,
        _ => FaultKind::Invalid,
    };
    Fault::new(kind, error.to_string())
}

pub fn catalogue(context: &Context) -> Result<Catalogue, Error> {
    Catalogue::load(&context.settings.catalogue_file)
}

pub async fn fetch(context: &Arc<Context>, version: Version) -> Result<(), Fault> {
    let catalogue = catalogue(context).map_err(fault)?;
    let programs = Programs::fetch(&context.settings.cache, &catalogue, version, &|_, _, _| {})
        .await
        .map_err(fault)?;
    let shared = context.clone();
    let fetched = programs.clone();
    let hold = move || {
        let Settings { cache, held, .. } = &shared.settings;
        held.hold(cache, &fetched).and_then(|()| held.list())
    };
    let held = tokio::task::spawn_blocking(hold).await.map_err(Fault::transient)?;
    let held = held.map_err(|error| fault(error.into()))?;
    let revision = |role| Revision {
        agent: context.settings.agent,
        files: programs.for_role(role),
        images: programs.images().filter(|_| role == Role::Worker),
    };
    let release =
        Release { control_plane: revision(Role::ControlPlane), worker: revision(Role::Worker) };
    context.programs.lock().insert(version, Arc::new(programs));
    context.state.update_unscoped(|fleet| {
        fleet.fetched.insert(version, release);
        fleet.out_of_reach.remove(&version);
        Arc::make_mut(&mut fleet.programs).extend(held);
    });
    context.state.wake_all();
    Ok(())
}

/// Each new release would otherwise leave its agent and its programs in the home for good.
pub async fn drop_unused(context: Arc<Context>) {
    loop {
        tokio::time::sleep(Duration::from_secs(10 * 60)).await;
        let settings = &context.settings;
        let Some(mut in_use) = stockman_planner::programs_in_use(&context.state.snapshot()) else {
            continue;
        };
        in_use.insert(settings.agent.sha256);
        in_use.extend(&settings.store_programs);
        context.state.update_unscoped(|fleet| {
            // They are read under the lock, so that a release which was just fetched is not forgotten.
            for release in context.programs.lock().values() {
                in_use.extend(release.files().values().map(|file| file.sha256));
            }
            Arc::make_mut(&mut fleet.programs).retain(|program| in_use.contains(program));
        });
        if let Err(error) = settings.held.keep_only(&in_use, SystemTime::now()) {
            tracing::warn!("cannot remove unused programs: {error}");
        }
    }
}
