//! How much one pass may ask for. The rest waits for a later pass, just as if it had failed, so
//! neither a plan's memory nor the load on a store or a provider grows with the fleet.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use stockman_api::FaultKind;

use crate::{Failure, Scope, Subject, TaskKind};

/// A pass writes at most this many Machines of one set, so that a large set crowds out no other.
pub const MAX_WRITES: usize = 256;
/// At most this many tasks of one kind run at once. Retries have as many again, so that what keeps
/// failing holds up nothing new.
const MAX_TASKS: usize = 192;
/// While this many have been told to slow down, no further machine begins that step.
const MAX_THROTTLED: usize = 8;
const THROTTLED_FOR: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Quota {
    /// By the uid of the Machines' controller.
    writes: BTreeMap<Option<String>, usize>,
    steps: BTreeMap<TaskKind, Load>,
}

#[derive(Default)]
struct Load {
    first_tries: usize,
    retries: usize,
    throttled: usize,
}

impl Quota {
    pub fn new(scope: &Scope, now: Timestamp) -> Self {
        let mut quota = Self::default();
        let is_throttled = |failure: &Failure| {
            failure.fault.kind == FaultKind::Throttled
                && now.duration_since(failure.at).abs() < THROTTLED_FOR
        };
        for (subject, attempt) in &scope.attempts {
            let load = quota.steps.entry(attempt.step).or_default();
            load.first_tries += usize::from(attempt.running && attempt.failure.is_none());
            load.retries += usize::from(attempt.running && attempt.failure.is_some());
            // A refused eviction speaks of one pod's budget, and of no load.
            let is_load = !matches!(subject, Subject::Pod(_));
            load.throttled += usize::from(is_load && attempt.failure.iter().any(is_throttled));
        }
        quota
    }

    pub fn take_write(&mut self, controller: Option<&str>) -> bool {
        take(self.writes.entry(controller.map(str::to_owned)).or_default(), MAX_WRITES)
    }

    pub fn take_task(&mut self, step: TaskKind, is_retry: bool) -> bool {
        let load = self.steps.entry(step).or_default();
        if is_retry {
            return take(&mut load.retries, MAX_TASKS);
        }
        load.throttled < MAX_THROTTLED && take(&mut load.first_tries, MAX_TASKS)
    }
}

fn take(used: &mut usize, most: usize) -> bool {
    *used += 1;
    *used <= most
}
