//! The releases in the catalogue, which a user may add to while the manager runs.

use std::{sync::Arc, time::Duration};

use stockman_artifacts::{Catalogue, Distribution};

use crate::Fleet;

pub fn read(fleet: &Arc<Fleet>) {
    // A half-edited file changes nothing here. Commands that read it say what is wrong.
    let Ok(catalogue) =
        Catalogue::load(&fleet.settings.catalogue_file, Distribution::of(&fleet.settings.cache))
    else {
        return;
    };
    let releases = catalogue.releases();
    if std::mem::replace(&mut fleet.state().snapshot.releases, releases.clone()) != releases {
        fleet.wake_all();
    }
}

pub async fn follow(fleet: Arc<Fleet>) {
    let mut seen = None;
    loop {
        let modified =
            fleet.settings.catalogue_file.metadata().and_then(|file| file.modified()).ok();
        if std::mem::replace(&mut seen, modified) != modified {
            read(&fleet);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
