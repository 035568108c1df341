//! Restarts kubelets that go on showing an old certificate, one at a time.
//!
//! Up to Kubernetes 1.34, a kubelet shows a renewed certificate only to clients that dial it by
//! name. A restart stops no pod, and the agent sees to it that they stay ready.

use jiff::SignedDuration;
use stockman_api::{Digest, KubeletRestart, Machine, validation};

use crate::{Waiting, facts, objects::Managed, pass::Pass, pool};

/// The last kubelet has this long to show that it has trouble.
const BETWEEN_RESTARTS: SignedDuration = SignedDuration::from_secs(30);
/// A kubelet that does not come back holds up the others for no longer than this.
const LONGEST_RESTART: SignedDuration = SignedDuration::from_mins(10);

fn stale_certificate(pass: &Pass<'_>, machine: &Machine) -> Option<Digest> {
    let heard = pass.scope.agents.get(machine.machine_uid())?;
    heard.report.stale_certificate.filter(|_| heard.is_recent(pass.now))
}

fn last_restart(machine: &Machine) -> Option<&KubeletRestart> {
    machine.resolved_spec()?.kubelet_restart.as_deref()
}

/// The Machines whose kubelets are still to be restarted, each with what holds that back.
pub fn pending<'a>(pass: &Pass<'a>) -> Vec<(&'a Machine, Option<Waiting>)> {
    if pass.scope.agents.values().all(|heard| heard.report.stale_certificate.is_none()) {
        return Vec::new();
    }
    let is_due = |machine: &&Machine| {
        let restarted_for = last_restart(machine).map(|restart| restart.certificate);
        let stale = stale_certificate(pass, machine);
        !machine.is_deleting() && stale.is_some() && stale != restarted_for
    };
    let hold = |machine: &Machine| {
        let pool = pass.scope.pools.get(machine.pool_name()?)?;
        let held = pool::hold_on_replacements(
            pass.cluster,
            pool,
            &validation::budget(pool).ok()?,
            pass.now,
        );
        held.filter(|held| *held != Waiting::NoBudget)
    };
    pass.scope.machines.values().filter(is_due).map(|machine| (machine, hold(machine))).collect()
}

pub fn plan(pass: &mut Pass<'_>) {
    let pending = pending(pass);
    let Some((machine, _)) = pending.iter().find(|(_, hold)| hold.is_none()) else { return };
    pass.plan.look_again = true;
    let is_restarting = |other: &Machine| {
        let is_recent = last_restart(other).is_some_and(|restart| {
            let is_over = stale_certificate(pass, other) != Some(restart.certificate)
                && facts::is_ready(other);
            let limit = if is_over { BETWEEN_RESTARTS } else { LONGEST_RESTART };
            pass.now.duration_since(restart.at).abs() < limit
        });
        is_recent || facts::is_rebooting(other) || facts::revision_step(other).is_some()
    };
    if let Some(certificate) = stale_certificate(pass, machine)
        && !pass.scope.machines.values().any(is_restarting)
    {
        let restart = Box::new(KubeletRestart { certificate, at: pass.now });
        pass.update_resolved_spec(machine, |resolved| resolved.kubelet_restart = Some(restart));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stockman_api::agent::Report;

    use super::*;
    use crate::{Heard, fixtures::*};

    #[test]
    fn one_kubelet_restarts_at_a_time_and_each_once_for_a_certificate() {
        let mut fleet = Fleet::new();
        for (name, host) in [("a", 3), ("b", 4)] {
            fleet.add_running(worker(name, host, json!({})));
            let report = Report { stale_certificate: Some(Digest::of(name)), ..Report::default() };
            let heard = Heard { at: now(), since: now(), health_since: now(), report };
            fleet.scope().agents.insert(machine_id(name).uid, heard);
        }
        let restarted = |fleet: &Fleet| {
            let mut pass = fleet.pass();
            plan(&mut pass);
            ["a", "b"].map(|name| written(&pass.plan, name).cloned())
        };
        let [Some(first), None] = restarted(&fleet) else { panic!("not just the first") };
        let restarted_at = |minutes| {
            let restart = json!({ "kubeletRestart": { "at": minutes_ago(minutes) } });
            patched::<Machine>(&first, json!({ "status": { "providerStatus": restart } }))
        };
        fleet.add(restarted_at(5));
        assert!(matches!(restarted(&fleet), [None, None]));
        fleet.add(restarted_at(11));
        assert!(matches!(restarted(&fleet), [None, Some(_)]));
    }
}
