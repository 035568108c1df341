//! Proves that a backup can be restored: etcd starts from it, and all of its data is genuine.

use jiff::Timestamp;
use stockman_api::{BackupName, BackupRef, Fault, FaultKind};
use stockman_backups::Error;
use stockman_planner::Verdict;

use super::{
    destinations::{self, backup_fault},
    scratch::Scratch,
    source,
};
use crate::context::Context;

/// Returns how many volumes it holds, or what is wrong with it, and tells the planner. It fails if
/// it cannot tell, as when the repository is out of reach.
pub async fn verify(context: &Context, named: &BackupRef) -> Result<Result<usize, String>, Fault> {
    let policy = destinations::policy(context, &named.policy)?;
    let name: BackupName =
        named.backup.parse().map_err(|error| Fault::invalid(format!("{error}")))?;
    let found = examine(context, named).await;
    if found.is_err() {
        // It may have been removed by hand, and the planner then chooses another.
        let data = destinations::data(context, &policy, &name.folder).await?;
        destinations::list_folder(context, &policy, &data).await?;
    }
    let found = found?;
    let verdict = Verdict { at: Timestamp::now(), damage: found.clone().err() };
    destinations::note(context, &policy, |known| {
        known.folders.get_or_default(name.folder.clone()).verdicts.insert(name, verdict);
    });
    Ok(found)
}

async fn examine(context: &Context, named: &BackupRef) -> Result<Result<usize, String>, Fault> {
    let judge = |error: Error| match error {
        Error::Damaged(_) | Error::NoOrigin(_) => Ok(Err(backup_fault(error).message)),
        other => Err(backup_fault(other)),
    };
    let source = match source::try_open(context, named).await? {
        Ok(source) => source,
        Err(error) => return judge(error),
    };
    match Scratch::etcd(context, &source).await {
        Err(fault) if fault.kind == FaultKind::Invalid => return Ok(Err(fault.message)),
        started => drop(started?),
    }
    source.read_data().await.map_or_else(judge, |()| Ok(Ok(source.volumes().len())))
}
