//! Rules, each as a short simulated story.
#![allow(clippy::unwrap_used)]

mod absences;
mod autoscaling;
mod control_planes;
mod detaching;
mod load;
mod outside_sets;
mod pools;
mod revisions;
mod volumes;

use stockman_simulator::{Event::*, Simulation};

/// A settled pool, in zones a and b by turns, under an application whose budget keeps one pod.
pub fn fleet(size: u32) -> Simulation {
    let mut fleet = Simulation::new(0, None, true);
    fleet.apply(&Scale(size));
    pass(&mut fleet, 2);
    assert_eq!(fleet.reality().nodes.len(), size as usize);
    fleet
}

/// The same, with three control-plane machines.
pub fn three(workers: u32) -> Simulation {
    let mut fleet = fleet(workers);
    after(&mut fleet, &[SizeControlPlane(3)], 3);
    assert_eq!(fleet.reality().voters().count(), 3);
    fleet
}

/// What the manager did in that many minutes.
pub fn pass(fleet: &mut Simulation, minutes: u32) -> String {
    (0..minutes * 6).for_each(|_| fleet.wait(10));
    assert!(fleet.violation().is_none(), "{:?}", fleet.violation());
    fleet.transcript()
}

pub fn after(fleet: &mut Simulation, events: &[stockman_simulator::Event], minutes: u32) -> String {
    events.iter().for_each(|event| fleet.apply(event));
    fleet.transcript();
    pass(fleet, minutes)
}

/// The verbs of a story, without names or times.
pub fn verbs(story: &str) -> Vec<String> {
    let verb = |line: &str| {
        let words: Vec<&str> =
            line.split([' ', '/']).filter(|word| !word.is_empty()).skip(1).take(2).collect();
        if matches!(words[1], "machine" | "instance") {
            words.join(" ")
        } else {
            words[0].to_owned()
        }
    };
    story
        .lines()
        .filter(|line| !line.contains("machineset/") && !line.contains("healthcheck/"))
        .map(verb)
        .collect()
}
