//! What outlives a crash of the manager: one cluster's reality, its checker and its transcript.

use std::{cell::RefCell, fmt::Write as _};

use jiff::{SignedDuration, Timestamp};
use stockman_api::{Machine, Object};
use stockman_checker::Checker;

use crate::reality::Reality;

pub struct Stage {
    pub reality: RefCell<Reality>,
    pub checker: RefCell<Checker>,
    pub namespace: String,
    /// Its pool is also planned by itself, as when it has the right of way.
    pub hurries: bool,
    /// Calls that are made together land in a random order.
    pub reorders: bool,
    pub rng: RefCell<fastrand::Rng>,
    pub transcript: Option<RefCell<String>>,
}

impl Stage {
    pub fn tell(&self, now: Timestamp, line: impl FnOnce() -> String) {
        if let Some(transcript) = &self.transcript {
            writeln!(transcript.borrow_mut(), "{}  {}", now.strftime("%H:%M:%S"), line()).unwrap();
        }
    }

    pub fn tell_of_revision(&self, reality: &Reality, written: &Object) {
        let Object::Machine(machine) = written else { return };
        let stage =
            |machine: &Machine| Some(machine.resolved_spec()?.revision_step.as_ref()?.stage);
        let before = reality.store.machine_of(&machine.id()).and_then(stage);
        if let Some(stage) = stage(machine).filter(|stage| Some(*stage) != before) {
            self.tell(reality.now, || format!("  {stage:?} {}", machine.id().name));
        }
    }

    /// True one time in `odds`, while calls are flaky.
    pub fn unlucky(&self, odds: u8) -> bool {
        self.reality.borrow().faults.flaky && self.rng.borrow_mut().u8(..odds) == 0
    }

    /// The manager's clock, which may be off.
    pub fn now(&self) -> Timestamp {
        let reality = self.reality.borrow();
        reality.now + SignedDuration::from_secs(reality.faults.clock_off)
    }
}
