//! The releases in the catalogue, which a user may add to while the manager runs, and which of them
//! can be had.

use std::{sync::Arc, time::Duration};

use stockman_artifacts::{Catalogue, not_at_hand, out_of_reach};
use tokio::time::Instant;

use crate::context::Context;

/// The servers of the releases that are not at hand are asked this often.
const PROBE_EVERY: Duration = Duration::from_secs(10 * 60);

/// A half-edited file changes nothing here. Commands that read it say what is wrong.
pub fn read(context: &Arc<Context>) -> Option<Catalogue> {
    let catalogue = Catalogue::load(&context.settings.catalogue_file).ok()?;
    let releases = catalogue.releases();
    let lacking = not_at_hand(&context.settings.cache, &catalogue);
    let before = context.state.update_unscoped(|fleet| {
        // A release is offered only once its server has answered.
        fleet.out_of_reach.extend(releases.iter().filter(|own| !fleet.releases.contains(own)));
        fleet.out_of_reach.retain(|release| lacking.contains(release));
        std::mem::replace(&mut fleet.releases, releases.clone())
    });
    if before != releases {
        context.state.wake_all();
    }
    Some(catalogue)
}

pub async fn follow(context: Arc<Context>) {
    let mut seen = None;
    let mut next_probe = Instant::now();
    loop {
        let modified =
            context.settings.catalogue_file.metadata().and_then(|file| file.modified()).ok();
        let has_changed = std::mem::replace(&mut seen, modified) != modified;
        if has_changed || Instant::now() >= next_probe {
            next_probe = Instant::now() + PROBE_EVERY;
            if let Some(catalogue) = read(&context) {
                let found = out_of_reach(&context.settings.cache, &catalogue).await;
                context.state.update_unscoped(|fleet| fleet.out_of_reach = found);
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
