//! A scheduled backup, and the record of it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use stockman_api::{Fault, LatestBackup};

use crate::Fleet;

pub async fn take(
    fleet: &Fleet,
    policy: &str,
    folder: String,
    namespace: Option<String>,
    fingerprint: String,
) -> Result<(), Fault> {
    let policy = fleet.policy(policy).map_err(Fault::transient)?;
    let name = fleet
        .back_up(&policy, folder.clone(), namespace.as_deref())
        .await
        .map_err(Fault::transient)?;
    // Whole seconds, as the store keeps them.
    let at = Time(jiff::Timestamp::from_second(name.taken.as_second()).map_err(Fault::transient)?);
    let latest = LatestBackup { name: name.to_string(), at, fingerprint };
    fleet
        .state()
        .snapshot
        .backups
        .entry(policy.uid().unwrap_or_default())
        .or_default()
        .insert(folder, latest);
    Ok(())
}
