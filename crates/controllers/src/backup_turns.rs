//! Keeps the work on backups apart, without letting one cluster's hold up another's.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use stockman_api::{BackupPolicy, Digest, Fault};
use tokio::{
    sync::{OwnedMutexGuard, OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, Semaphore},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

/// Each one reads a whole etcd and compresses it, which more at once would only slow down.
const CONCURRENT_BACKUPS: usize = 2;
/// One that takes longer goes on beside the others.
const LONGEST_TURN: Duration = Duration::from_secs(20);
/// Each takes some 300 MiB of memory.
const CONCURRENT_SCRATCH_SERVERS: usize = 2;
/// A try that has paused volumes and then failed is followed by a rest this many times as long.
const REST_FACTOR: u32 = 30;
const LONGEST_REST: Duration = Duration::from_mins(30);
/// A restore follows the check of its backup at once, unless a person takes long to confirm it.
const CHECK_LASTS: Duration = Duration::from_mins(10);

pub struct BackupTurns {
    turns: Arc<Semaphore>,
    pub scratch_servers: Arc<Semaphore>,
    /// Orders the changes of each cluster's remembered inputs.
    pub inputs: tokio::sync::Mutex<()>,
    /// By folder: what is being written to the home's own, and is in no listing yet.
    pub unlisted_bytes: Mutex<BTreeMap<String, u64>>,
    folders: Mutex<BTreeMap<(Digest, String), Arc<FolderLocks>>>,
    rests: Mutex<BTreeMap<Digest, (Instant, Fault)>>,
    checked: Mutex<BTreeMap<Digest, Instant>>,
}

/// One backup at a time is added to a folder, while any number are read. Removing excludes both.
#[derive(Default)]
pub struct FolderLocks {
    adding: Arc<tokio::sync::Mutex<()>>,
    reading: Arc<RwLock<()>>,
}

impl FolderLocks {
    pub async fn add(&self) -> OwnedMutexGuard<()> {
        self.adding.clone().lock_owned().await
    }

    pub async fn read(&self) -> OwnedRwLockReadGuard<()> {
        self.reading.clone().read_owned().await
    }

    pub async fn remove(&self) -> (OwnedRwLockWriteGuard<()>, OwnedMutexGuard<()>) {
        (self.reading.clone().write_owned().await, self.add().await)
    }

    /// For one who is adding, and would remove something if nobody reads.
    pub fn exclude_readers(&self) -> Option<OwnedRwLockWriteGuard<()>> {
        self.reading.clone().try_write_owned().ok()
    }
}

impl Default for BackupTurns {
    fn default() -> Self {
        Self {
            turns: Arc::new(Semaphore::new(CONCURRENT_BACKUPS)),
            scratch_servers: Arc::new(Semaphore::new(CONCURRENT_SCRATCH_SERVERS)),
            inputs: Default::default(),
            unlisted_bytes: Mutex::default(),
            folders: Mutex::default(),
            rests: Mutex::default(),
            checked: Mutex::default(),
        }
    }
}

/// A policy that has been edited is tried afresh.
fn key(policy: &BackupPolicy, subject: &str) -> Digest {
    Digest::of_json(&(&policy.spec, subject))
}

impl BackupTurns {
    /// The turn ends when the value is dropped, or has lasted its time.
    pub async fn take_turn(&self) -> AbortOnDropHandle<()> {
        let turn = self.turns.clone().acquire_owned().await;
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(LONGEST_TURN).await;
            drop(turn);
        }))
    }

    pub fn folder(&self, policy: &BackupPolicy, folder: &str) -> Arc<FolderLocks> {
        let mut folders = self.folders.lock();
        folders.retain(|_, locks| {
            let counts = [
                Arc::strong_count(locks),
                Arc::strong_count(&locks.adding),
                Arc::strong_count(&locks.reading),
            ];
            counts != [1; 3]
        });
        folders.entry((policy.destination(), folder.to_owned())).or_default().clone()
    }

    pub fn rest_after(&self, policy: &BackupPolicy, folder: &str, began: Instant, fault: &Fault) {
        let until = Instant::now() + LONGEST_REST.min(began.elapsed() * REST_FACTOR);
        self.rests.lock().insert(key(policy, folder), (until, fault.clone()));
    }

    /// Repeats the last failure while the rest after it lasts.
    pub fn ensure_rested(&self, policy: &BackupPolicy, folder: &str) -> Result<(), Fault> {
        let mut rests = self.rests.lock();
        rests.retain(|_, (until, _)| *until > Instant::now());
        rests.get(&key(policy, folder)).map_or(Ok(()), |(_, fault)| Err(fault.clone()))
    }

    pub fn note_checked(&self, policy: &BackupPolicy, backup: &str) {
        self.checked.lock().insert(key(policy, backup), Instant::now());
    }

    /// Returns true, once, if the backup's data has just been read in full.
    pub fn take_check(&self, policy: &BackupPolicy, backup: &str) -> bool {
        let mut checked = self.checked.lock();
        checked.retain(|_, at| at.elapsed() < CHECK_LASTS);
        checked.remove(&key(policy, backup)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn backups_that_hang_hold_up_another_only_for_one_turn() {
        let (turns, began) = (BackupTurns::default(), Instant::now());
        let _hanging = [turns.take_turn().await, turns.take_turn().await];
        turns.take_turn().await.abort();
        assert_eq!(began.elapsed(), LONGEST_TURN);
    }

    #[tokio::test(start_paused = true)]
    async fn a_costly_failure_is_not_repeated_until_it_has_rested_or_its_policy_is_edited() {
        let (turns, began) = (BackupTurns::default(), Instant::now());
        let mut policy = BackupPolicy::of_home("p");
        tokio::time::advance(Duration::from_secs(2)).await;
        turns.rest_after(&policy, "shop.1", began, &Fault::transient("it is full"));
        tokio::time::advance(Duration::from_secs(59)).await;
        assert!(turns.ensure_rested(&policy, "shop.1").is_err());
        turns.ensure_rested(&policy, "other.1").unwrap();
        let unedited = policy.clone();
        policy.spec.keep = 1;
        turns.ensure_rested(&policy, "shop.1").unwrap();
        tokio::time::advance(Duration::from_secs(2)).await;
        turns.ensure_rested(&unedited, "shop.1").unwrap();
    }
}
