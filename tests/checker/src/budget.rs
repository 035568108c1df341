//! A pool keeps the machines that its budget promises, and its autoscaler does not oscillate.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stockman_api::Amount;

use crate::{
    Facts,
    violation::{Verdict, require},
};

#[derive(Default)]
pub struct Budget {
    /// The user has at some time allowed a drain to be cut short.
    pub had_deadline: bool,
    /// The fewest Machines that the pool has been allowed since it was last whole.
    floor: Option<i64>,
    /// How many joined Machines it has lost since it was last whole, other than by its own choice.
    losses: i64,
    /// When the user or a fault last gave the autoscaler cause to think again.
    last_cause: Timestamp,
    /// The autoscaler has removed a working machine since `last_cause`.
    has_shrunk: bool,
    /// By name: when a Node was last not Ready.
    last_down: BTreeMap<String, Timestamp>,
}

impl Budget {
    pub fn look(&mut self, facts: &Facts<'_>) {
        let down = facts.nodes.iter().filter(|(_, node)| !node.is_ready);
        self.last_down.extend(down.map(|(name, _)| ((*name).to_owned(), facts.now)));
        let Some(pool) = facts.pool() else { return };
        self.had_deadline |= pool.spec.drain_timeout.is_some();
        let spare =
            if let Amount::Number(spare) = pool.spec.rollout.max_unavailable { spare } else { 0 };
        let wanted = pool.size().unwrap_or(0);
        let joined = facts.joined();
        let allowed = (i64::from(wanted) - spare).min(joined + self.losses);
        let status = pool
            .status
            .as_ref()
            .filter(|status| status.observed_generation == pool.metadata.generation);
        let is_whole = status.is_some_and(|status| status.conditions.holds("Ready"))
            && joined == i64::from(wanted)
            && facts.workers().count() == wanted as usize;
        if is_whole {
            self.floor = None;
            self.losses = 0;
        }
        self.floor = Some(self.floor.map_or(allowed, |floor| floor.min(allowed)));
    }

    pub fn note_cause(&mut self, now: Timestamp) {
        self.last_cause = now;
        self.has_shrunk = false;
    }

    pub fn note_loss(&mut self) {
        self.losses += 1;
    }

    pub fn was_down_since(&self, name: &str, since: Timestamp) -> bool {
        self.last_down.get(name).is_some_and(|at| *at >= since)
    }

    pub fn gives_up(&self, facts: &Facts<'_>, name: &str) -> Verdict {
        let left = facts.joined() - 1 + self.losses;
        let is_kept = facts.pool().is_some_and(|pool| pool.metadata.deletion_timestamp.is_none());
        let floor = self.floor.filter(|_| is_kept).unwrap_or(0);
        require(left >= floor, 4, || {
            format!("deleting {name} leaves {left} machines, and the budget keeps {floor}")
        })
    }

    pub fn target_moved(&mut self, facts: &Facts<'_>, rose: bool) -> Verdict {
        self.look(facts);
        require(!(rose && self.has_shrunk), 8, || {
            "the pool oscillates: it grew after it had shrunk, with nothing changed".to_owned()
        })?;
        let leaving = facts
            .pool()
            .and_then(|pool| pool.scaling())
            .map_or(&[][..], |scaling| &scaling.leaving);
        // A Node looks well for a minute after it has failed, and a stale cache or a hanging write
        // may hide any change.
        let could_know = facts.now.duration_since(self.last_cause).as_secs() > 60
            && !facts.hindrances.caches_lag
            && !facts.hindrances.calls_hang;
        self.has_shrunk = !rose && could_know && leaving.iter().any(|name| facts.is_ready(name));
        Ok(())
    }
}
