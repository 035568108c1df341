//! Gets a release's programs into the cache.

use std::sync::Arc;

use stockman_api::{Fault, FaultKind, Version};
use stockman_artifacts::{Catalogue, Distribution, Error, Programs};

use crate::Fleet;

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
    {
        let mut state = fleet.state();
        state.programs.insert(version, Arc::new(programs));
        state.snapshot.fetched.insert(version);
    }
    fleet.assignments.send_replace(());
    fleet.wake_all();
    Ok(())
}
