//! The standing jobs that enforce NetworkPolicies.

use std::{convert::Infallible, io, path::PathBuf, sync::Arc, time::Duration};

use tokio::time::{Instant, interval, sleep};

use super::{events, follow, gate, plugin, shared::Shared};
use crate::{
    background::{JobInputs, Jobs},
    error::Result,
    layout::Layout,
};

/// How soon rules come back that someone else has flushed.
const CHECK_TABLE_EVERY: Duration = Duration::from_secs(5);

pub fn start(jobs: &mut Jobs, layout: &Layout, kubeconfig: PathBuf) -> io::Result<()> {
    plugin::install(layout)?;
    // The four start together or not at all, so they never hold different values.
    let shared = Arc::new(Shared::new(kubeconfig));
    let [following, programming, gating, reporting] = [(); 4].map(|()| shared.clone());
    jobs.ensure("watch NetworkPolicies", move |inputs| follow::follow(inputs, following.clone()));
    jobs.ensure("enforce NetworkPolicies", move |inputs| program(inputs, programming.clone()));
    jobs.ensure("let pods start", move |inputs| gate::serve(inputs, gating.clone()));
    jobs.ensure_aside("report on NetworkPolicies", move |inputs| {
        events::raise(inputs, reporting.clone())
    });
    Ok(())
}

/// Keeps the kernel's rules in line with the view. Runs until something fails.
async fn program(mut inputs: JobInputs, shared: Arc<Shared>) -> Result<Infallible> {
    let mut view = shared.view.subscribe();
    let mut checks = interval(CHECK_TABLE_EVERY);
    loop {
        tokio::select! {
            changed = view.changed() => changed?,
            changed = inputs.peers.changed() => changed?,
            _ = checks.tick() => shared.check_table(&inputs).await?,
        }
        let started = Instant::now();
        shared.program(&inputs, None).await?;
        // However busy the cluster is, this takes at most half a core.
        sleep(started.elapsed()).await;
    }
}
