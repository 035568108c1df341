//! What goes wrong. The simulator's events pick machines by position, and stories pick them by name.

use stockman_simulator::{ControlPlaneFault, Event, Hiding, KubeletFault, Server, Target};

use super::story::{Result, Story, ensure};

pub enum Position {
    Worker(usize),
    ControlPlane(usize),
}

pub fn position(story: &Story, name: &str) -> Result<Position> {
    let machine = story.machine(name)?;
    let simulation = &story.simulation;
    if let Some(index) = simulation.control_plane().iter().position(|other| *other == machine) {
        return Ok(Position::ControlPlane(index));
    }
    let is_it = |index: &usize| simulation.worker(*index).as_ref() == Some(&machine);
    let index = (0..story.machines().len()).find(is_it);
    index.map(Position::Worker).ok_or_else(|| format!("{name} is being deleted").into())
}

pub fn with_server<T>(
    story: &Story,
    name: &str,
    action: impl FnOnce(&mut Server) -> T,
) -> Result<T> {
    let machine = story.machine(name)?.id();
    let mut reality = story.simulation.reality();
    let server = reality.servers.iter_mut().find(|server| server.instance.owner.machine == machine);
    server.map(action).ok_or_else(|| format!("{name} has no instance").into())
}

/// Tells the checker of the harm. The simulator leaves out an event that would cost etcd its quorum
/// or that is for a machine being deleted, so the caller then does the harm itself.
fn harm(
    story: &mut Story,
    name: &str,
    worker: impl Fn(usize) -> Event,
    fault: ControlPlaneFault,
) -> Result {
    with_server(story, name, |_| ())?;
    match position(story, name) {
        Ok(Position::Worker(index)) => story.apply(worker(index)),
        Ok(Position::ControlPlane(index)) => story.apply(Event::ControlPlane(index, fault)),
        Err(_) => Ok(()),
    }
}

pub fn sicken(story: &mut Story, name: &str, kubelet_fault: KubeletFault) -> Result {
    harm(
        story,
        name,
        |index| Event::Sicken(index, kubelet_fault),
        ControlPlaneFault::Sick(kubelet_fault),
    )?;
    with_server(story, name, |server| server.kubelet_fault = Some(kubelet_fault))
}

pub fn power_off(story: &mut Story, name: &str) -> Result {
    harm(story, name, Event::PowerOff, ControlPlaneFault::PoweredOff)?;
    with_server(story, name, |server| server.instance.power = stockman_api::Power::Stopped)
}

pub fn interrupt(story: &mut Story, name: &str) -> Result {
    match position(story, name)? {
        Position::Worker(index) => story.apply(Event::Interrupt(index)),
        Position::ControlPlane(_) => Err(format!("{name} is no spot machine").into()),
    }
}

pub fn destroy(story: &mut Story, name: &str) -> Result {
    harm(story, name, Event::Vanish, ControlPlaneFault::Vanished)?;
    let uid = story.machine(name)?.id().uid;
    story.simulation.reality().servers.retain(|server| server.instance.owner.machine.uid != uid);
    Ok(())
}

pub fn on_control_plane(story: &mut Story, name: &str, fault: ControlPlaneFault) -> Result {
    match position(story, name)? {
        Position::ControlPlane(index) => story.apply(Event::ControlPlane(index, fault)),
        Position::Worker(_) => Err(format!("{name} is not a control-plane machine").into()),
    }
}

pub fn hide(story: &mut Story, name: &str, hiding: Hiding) -> Result {
    if name == "all" {
        return story.apply(Event::Hide(Target::All, hiding));
    }
    let target = match position(story, name)? {
        Position::Worker(index) => Target::Worker(index),
        Position::ControlPlane(index) => Target::ControlPlane(index),
    };
    story.apply(Event::Hide(target, hiding))
}

/// A partition goes by a server's zone, so this puts the server in none that exists.
pub fn reconnect(story: &mut Story, name: &str) -> Result {
    with_server(story, name, |server| "reconnected".clone_into(&mut server.zone))
}

pub fn retag(story: &mut Story, epoch: u64) -> Result {
    for server in story.simulation.reality().servers.iter_mut().filter(|server| server.enrolled) {
        server.instance.owner.store.epoch = epoch;
    }
    Ok(())
}

pub fn switch(story: &mut Story, fault: &str, state: &str) -> Result {
    ensure(matches!(state, "on" | "off"), || format!("a fault is on or off, not {state}"))?;
    let on = state == "on";
    let event = match fault {
        "bad-image" => Event::BadImage(on),
        "cluster-unreachable" => Event::CutCluster(on),
        "provider-unreachable" => Event::CutProvider(on),
        "zone-a-partitioned" => Event::CutZone(on.then_some("a")),
        "zone-a-full" => Event::FullZone(on.then_some("a")),
        "backups-unreachable" => Event::CutBackups(on),
        "backups-spoiled" => Event::SpoilBackups(on),
        "load-balancers-refused" => Event::RefuseLoadBalancers(on),
        "flaky-calls" => Event::Flaky(on),
        "stale-cache" => Event::StaleCache(on),
        "lagging-listing" => Event::LaggingListing(on),
        "old-client" => Event::OldClient(on),
        "kubelet-1.34-broken" => {
            story.simulation.reality().release.broken_version =
                on.then(|| "1.34.3".parse().unwrap());
            return Ok(());
        }
        "slow-etcd" => {
            story.simulation.reality().faults.slow_etcd = on;
            return Ok(());
        }
        _ => return Err(format!("no fault {fault}; stories/README.md lists them").into()),
    };
    story.apply(event)
}
