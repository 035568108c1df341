//! Decides each autoscaled group's next target: up for pending pods, then down for idle nodes.

use super::{group, grow, shrink};
use crate::{machine::Progress, pass::Pass, plan::ScalingDecisions};

pub fn plan(pass: &Pass<'_>, progress: &Progress) -> ScalingDecisions {
    let mut groups = group::all(pass);
    if let Some(mut survey) = group::survey(pass, &mut groups, progress) {
        // A rise would cancel a fall that has not been carried out yet.
        if !groups.iter_mut().fold(false, |any, group| group.gives_up(pass, progress) | any) {
            grow::plan(&mut survey, &mut groups);
            shrink::plan(pass, &mut survey, &mut groups, progress);
        }
    }
    groups.into_iter().map(|group| (group.key, group.next)).collect()
}
