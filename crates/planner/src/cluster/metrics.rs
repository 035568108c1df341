//! Whether the cluster's resource metrics API leads to its control plane's agents.

use jiff::SignedDuration;
use stockman_api::{ClusterStatus, agent::METRICS_SINCE_MINOR};

use crate::{MetricsApi, Outcome, Task, Waiting, facts, pass::Pass};

/// Whoever deletes the APIService has this long to put their own in its place.
const MAKE_WAY_FOR: SignedDuration = SignedDuration::from_mins(1);

pub fn plan(pass: &mut Pass<'_>, status: &ClusterStatus) -> Outcome {
    // The API's Service and rights come with the core add-ons.
    let Some(contents) = pass.scope.contents.as_ref().filter(|_| pass.scope.addons.is_some())
    else {
        return Ok(());
    };
    // An API that does not answer holds up the deletion of every namespace. So it is registered
    // only while every agent that has been heard can serve it.
    let heard = facts::control_plane_machines(pass)
        .filter_map(|machine| pass.scope.agents.get(machine.machine_uid()));
    let Some(oldest) = heard.map(|heard| heard.report.protocol_minor).min() else { return Ok(()) };
    let is_served = oldest >= METRICS_SINCE_MINOR;
    let is_due = match contents.metrics_api {
        MetricsApi::Absent => is_served,
        MetricsApi::Deleted(at) => {
            pass.plan.look_again |= is_served;
            is_served && pass.now.duration_since(at).abs() >= MAKE_WAY_FOR
        }
        MetricsApi::BuiltIn => !is_served,
        MetricsApi::Other => false,
    };
    if !is_due {
        return Ok(());
    }
    let task = Task::SetMetricsApi { is_served };
    match pass.wait_for(task, "register the metrics API", Waiting::Preparing) {
        Waiting::Preparing if status.provisioned => Ok(()),
        waiting => Err(waiting),
    }
}
