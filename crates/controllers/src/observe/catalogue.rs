//! The releases in the catalogue, which a user may add to while the manager runs.

use std::{sync::Arc, time::Duration};

use stockman_artifacts::{Catalogue, Distribution};

use crate::context::Context;

pub fn read(context: &Arc<Context>) {
    // A half-edited file changes nothing here. Commands that read it say what is wrong.
    let Ok(catalogue) = Catalogue::load(
        &context.settings.catalogue_file,
        Distribution::of(&context.settings.cache),
    ) else {
        return;
    };
    let releases = catalogue.releases();
    if context
        .state
        .update_unscoped(|fleet| std::mem::replace(&mut fleet.releases, releases.clone()))
        != releases
    {
        context.state.wake_all();
    }
}

pub async fn follow(context: Arc<Context>) {
    let mut seen = None;
    loop {
        let modified =
            context.settings.catalogue_file.metadata().and_then(|file| file.modified()).ok();
        if std::mem::replace(&mut seen, modified) != modified {
            read(&context);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
