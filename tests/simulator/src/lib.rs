//! A deterministic simulator. It runs the real planner and the controllers' real loop against a
//! simulated store, provider and cluster, while a separate checker holds the invariants.
#![allow(clippy::unwrap_used, reason = "this is test code")]

mod backup_storage;
mod backups;
mod cloud;
mod cloud_state;
mod control_plane;
mod etcd;
mod etcd_state;
mod event;
mod executor;
mod facts;
mod fleet;
mod helm;
mod helm_state;
mod manager;
mod operator;
mod process;
mod programs;
mod reality;
mod recovery;
mod release;
mod resting;
mod sabotage;
mod server;
mod simulation;
mod stage;
mod store;
mod template_fleet;
mod templates;
mod world;

pub use event::{ControlPlaneFault, Event, Target, TemplateEdit, is_in_a_cloud, scenario};
pub use fleet::Fleet;
pub use reality::Reality;
pub use release::ReleaseChange;
pub use resting::at_rest;
pub use sabotage::Sabotage;
pub use server::{Hiding, KubeletFault, Server};
pub use simulation::{NAMESPACE, Simulation};
pub use stockman_checker::Violation;
pub use template_fleet::TemplateFleet;

/// Plays `events`, ends every fault, and waits for the fleet to settle.
pub fn play(seed: u64, events: &[Event], sabotage: Option<Sabotage>, narrate: bool) -> Simulation {
    let start = if is_in_a_cloud(seed) { Simulation::in_a_cloud } else { Simulation::new };
    let mut simulation = start(seed, sabotage, narrate);
    for event in events {
        if simulation.violation().is_none() {
            simulation.apply(event);
        }
    }
    simulation.converge();
    simulation
}

/// `Err` with the seed, the broken invariant, and the story of the shortest scenario found.
pub fn run(seed: u64, sabotage: Option<Sabotage>) -> Result<(), (Violation, String)> {
    let mut events = scenario(seed);
    let Some(found) = play(seed, &events, sabotage, false).violation() else { return Ok(()) };
    let same = |events: &[Event]| {
        play(seed, events, sabotage, false)
            .violation()
            .is_some_and(|again| again.invariant == found.invariant)
    };
    let mut shrunk = true;
    while std::mem::take(&mut shrunk) {
        for index in (0..events.len()).rev() {
            let removed = events.remove(index);
            if same(&events) {
                shrunk = true;
            } else {
                events.insert(index, removed);
            }
        }
    }
    let last = play(seed, &events, sabotage, true);
    let violation = last.violation().unwrap_or(found);
    let story = format!(
        "seed {seed} breaks invariant {}: {}\n{}",
        violation.invariant,
        violation.what,
        last.transcript()
    );
    Err((violation, story))
}
