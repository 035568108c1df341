//! The bounds of pools and MachineSets.

use jiff::SignedDuration;
use kube::ResourceExt;

use super::Problem;
use crate::{Autoscaling, MAX_REPLICAS, MachineAutoscaler, MachineSet, Period, keys};

/// Returns how long a Node must be unneeded.
pub fn autoscaling(at: &str, bounds: &Autoscaling) -> Result<SignedDuration, Problem> {
    if bounds.min > bounds.max || bounds.max > MAX_REPLICAS {
        return Err(Problem::new(
            at,
            format!("the minimum must be at most the maximum, and that at most {MAX_REPLICAS}"),
        ));
    }
    if bounds.spare > bounds.max {
        let message = format!("the pool has at most {} machines; lower it", bounds.max);
        return Err(Problem::new(format!("{at}.spare"), message));
    }
    bounds.scale_down_after.length(&format!("{at}.scaleDownAfter"))
}

pub fn machine_autoscaler(own: &MachineAutoscaler) -> Result<(), Problem> {
    if own.spec.scale_target_ref.kind != "MachineSet" {
        return Err(Problem::new(
            "spec.scaleTargetRef.kind",
            "write MachineSet; a NodePool has spec.autoscaling",
        ));
    }
    autoscaling(
        "spec.minReplicas",
        &Autoscaling::between(own.spec.min_replicas, own.spec.max_replicas),
    )
    .map(drop)
}

/// Those of its MachineAutoscaler, or else of its annotations.
pub fn set_bounds(
    set: &MachineSet,
    autoscaler: Option<&MachineAutoscaler>,
) -> Result<Option<Autoscaling>, Problem> {
    let number = |key: &str| {
        let unreadable = |_| Problem::new(format!("annotation {key}"), "write a whole number");
        set.annotations()
            .get(key)
            .map(|text| text.trim().parse::<u32>().map_err(unreadable))
            .transpose()
    };
    let (min, max) = match (autoscaler, number(keys::MIN_SIZE)?, number(keys::MAX_SIZE)?) {
        (Some(own), ..) => (own.spec.min_replicas, own.spec.max_replicas),
        (None, Some(min), Some(max)) => (min, max),
        (None, None, None) => return Ok(None),
        _ => {
            return Err(Problem::new(
                "metadata.annotations",
                format!("give both {} and {}", keys::MIN_SIZE, keys::MAX_SIZE),
            ));
        }
    };
    let mut bounds = Autoscaling::between(min, max);
    if let Some(after) = set.annotations().get(keys::SCALE_DOWN_AFTER) {
        bounds.scale_down_after = Period(after.clone());
    }
    autoscaling("its autoscaling", &bounds).map(|_| Some(bounds))
}
