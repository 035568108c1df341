//! Gets a release's programs into the home, and removes those that nothing runs any more.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use stockman_api::{Fault, FaultKind, Revision, Role, Version};
use stockman_artifacts::{Catalogue, Distribution, Error, Programs};
use stockman_planner::Release;

use crate::{Fleet, Settings};

fn fault(error: Error) -> Fault {
    let kind = match error {
        Error::Download { .. } | Error::Debian { .. } | Error::Io(_) => FaultKind::Transient,
        Error::DiskFull(_) => FaultKind::NoCapacity,
        _ => FaultKind::Invalid,
    };
    Fault::new(kind, error.to_string())
}

pub async fn fetch(fleet: &Arc<Fleet>, version: Version) -> Result<(), Fault> {
    let catalogue =
        Catalogue::load(&fleet.settings.catalogue_file, Distribution::of(&fleet.settings.cache))
            .map_err(fault)?;
    let programs = Programs::fetch(&fleet.settings.cache, &catalogue, version, &|_, _, _| {})
        .await
        .map_err(fault)?;
    let (settings, fetched) = (fleet.clone(), programs.clone());
    let hold = move || {
        let Settings { cache, held, .. } = &settings.settings;
        held.hold(cache, &fetched).and_then(|()| held.list())
    };
    let held = tokio::task::spawn_blocking(hold).await.map_err(Fault::transient)?;
    let held = held.map_err(|error| fault(error.into()))?;
    let revision = |role| Revision {
        agent: fleet.settings.agent,
        files: programs.for_role(role),
        images: programs.images().filter(|_| role == Role::Worker),
    };
    let release =
        Release { control_plane: revision(Role::ControlPlane), worker: revision(Role::Worker) };
    {
        let mut state = fleet.state();
        state.snapshot.fetched.insert(version, release);
        state.snapshot.programs.extend(held);
        state.programs.insert(version, Arc::new(programs));
    }
    fleet.wake_all();
    Ok(())
}

/// Each new release would otherwise leave its agent and its programs in the home for good.
pub async fn drop_unused(fleet: Arc<Fleet>) {
    loop {
        tokio::time::sleep(Duration::from_secs(10 * 60)).await;
        let (settings, mut state) = (&fleet.settings, fleet.state());
        let Some(mut in_use) = stockman_planner::programs_in_use(&state.snapshot) else { continue };
        let wanted = state.programs.values().flat_map(|programs| programs.files().values());
        in_use.extend(wanted.chain([&settings.agent]).map(|file| file.sha256));
        in_use.extend(&settings.store_programs);
        state.snapshot.programs.retain(|program| in_use.contains(program));
        drop(state);
        if let Err(error) = settings.held.keep_only(&in_use, SystemTime::now()) {
            tracing::warn!("cannot remove unused programs: {error}");
        }
    }
}
