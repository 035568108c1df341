//! Decides each autoscaled group's next target: up for pending pods, then down for idle nodes.

use super::{closing, consolidation, declined, group, grow, shrink, spare};
use crate::{machine::Progress, pass::Pass, plan::ScalingDecisions};

pub fn plan(pass: &mut Pass<'_>, progress: &Progress) -> ScalingDecisions {
    closing::keep_taints(pass);
    let mut groups = group::all(pass);
    if let Some(mut survey) = group::survey(pass, &mut groups, progress) {
        // A rise would cancel a fall that has not been carried out yet.
        if !groups.iter_mut().fold(false, |any, group| group.gives_up(pass, progress) | any) {
            declined::note(pass, &mut survey, &mut groups);
            grow::plan(&mut survey, &mut groups);
            shrink::schedule_displaced(pass, &mut survey, progress);
            spare::order(&mut survey, &mut groups);
            if !consolidation::carry_on(pass, &mut survey, &mut groups, progress) {
                shrink::plan(pass, &mut survey, &mut groups, progress);
                consolidation::begin(pass, &mut survey, &mut groups, progress);
            }
        }
    }
    let decision = |mut group: group::ScalingGroup<'_>| {
        group.next.expected = group.templates.first().map(|template| template.describe());
        (group.key, group.next)
    };
    groups.into_iter().map(decision).collect()
}
