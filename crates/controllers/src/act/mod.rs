//! Carries out the planner's writes and tasks. Nothing here decides anything.

mod addons;
mod credentials;
mod instances;
mod nodes;
pub mod simulated;
pub mod write;

use std::{sync::Arc, time::Duration};

use stockman_api::{Fault, FaultKind, Version};
use stockman_artifacts::{Catalogue, Distribution, Error, Programs};
use stockman_planner::Task;

use crate::{Fleet, observe::inventory};

/// For a request to a cluster or the store, which would otherwise hold its subject for minutes.
const REQUEST_LIMIT: Duration = Duration::from_secs(30);

pub async fn perform(fleet: &Arc<Fleet>, namespace: &str, task: Task) -> Result<(), Fault> {
    match task {
        Task::FetchPrograms(version) => fetch_programs(fleet, version).await,
        Task::CreateCredentials { cluster, uid } => {
            limited(credentials::create(fleet, namespace, &cluster, &uid)).await
        }
        Task::DeleteCredentials { uid } => {
            limited(credentials::delete(fleet, namespace, &uid)).await
        }
        Task::InstallAddons => limited(addons::install(fleet, namespace)).await,
        Task::CreateInstance { machine, cluster, admission } => {
            instances::create(fleet, machine, cluster, admission).await
        }
        Task::LookUpInstance { machine, site } => inventory::look_up(fleet, &site, &machine).await,
        Task::StartInstance { site, instance } => instances::start(fleet, &site, &instance).await,
        Task::DeleteInstance { site, instance } => instances::delete(fleet, &site, &instance).await,
        Task::SweepInstance { site, instance } => instances::sweep(fleet, &site, &instance).await,
        Task::RegisterSimulatedNode { instance, admission, shape } => {
            limited(simulated::register(fleet, &instance, &admission, shape)).await
        }
        Task::UpdateNode { machine, resource_version, from, to } => {
            limited(nodes::update(fleet, &machine, &resource_version, &from, &to)).await
        }
        Task::ListPods { machine } => limited(nodes::list_pods(fleet, &machine)).await,
        Task::Evict(pod) => limited(nodes::evict(fleet, namespace, &pod)).await,
        Task::ReleaseWithNode { machine } => limited(nodes::release(fleet, &machine)).await,
    }
}

async fn limited(step: impl Future<Output = Result<(), Fault>>) -> Result<(), Fault> {
    tokio::time::timeout(REQUEST_LIMIT, step)
        .await
        .map_err(|_| Fault::transient("the request timed out"))?
}

async fn fetch_programs(fleet: &Arc<Fleet>, version: Version) -> Result<(), Fault> {
    let fault = |error: Error| {
        let kind = match error {
            Error::Download { .. } | Error::Debian { .. } | Error::Io(_) => FaultKind::Transient,
            Error::DiskFull(_) => FaultKind::NoCapacity,
            _ => FaultKind::Invalid,
        };
        Fault::new(kind, error.to_string())
    };
    let catalogue =
        Catalogue::load(&fleet.settings.catalogue_file, Distribution::of_host()).map_err(fault)?;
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
