//! Many clusters on one Site under one manager, each with faults and a checker of its own.

use stockman_api::{Fault, Kind, Object, Phase};
use stockman_planner::Verb;

use crate::{
    Event, KubeletFault, Simulation, manager::Manager, process::Shared, sabotage::Sabotage,
    simulation::HOURS_TO_FIND_AN_IDLE_ONE,
};

const TURNS_OF_FAULTS: u32 = 12;
const MOST_TURNS_TO_SETTLE: u32 = 40;

pub struct Fleet {
    /// The first holds the Site.
    pub(crate) clusters: Vec<Simulation>,
    rng: fastrand::Rng,
    pub(crate) sabotage: Option<Sabotage>,
    pub faults: usize,
}

pub(crate) fn random_fault(rng: &mut fastrand::Rng) -> Event {
    use Event::*;
    let (machine, on) = (rng.usize(..1000), rng.bool());
    let events = [
        PowerOff(machine),
        Vanish(machine),
        Sicken(machine, KubeletFault::Hung),
        Sicken(machine, KubeletFault::Broken),
        Delete(machine),
        Replace(machine),
        Duplicate,
        CutZone(on.then_some("a")),
        CutCluster(on),
        Flaky(on),
        StaleCache(on),
        LaggingListing(on),
    ];
    rng.choice(events).unwrap()
}

/// Repair takes these one at a time, and gives up after five. A zone that was cut off while it was
/// built leaves fifty, so the operator deletes them, as `why` says to.
fn delete_what_never_joined(cluster: &mut Simulation) {
    if cluster.where_repair_gave_up().is_none() {
        return;
    }
    let mut machines: Vec<_> = cluster.reality().store.machines().cloned().collect();
    machines.retain(|own| own.phase() == Some(Phase::Failed) && own.node_name().is_none());
    machines.into_iter().for_each(|machine| cluster.write(Verb::Delete, machine.into()));
    cluster.step_in_where_repair_gave_up();
}

impl Fleet {
    /// Each cluster has that many machines, one of which is its control plane.
    pub fn new(clusters: u64, machines: u32) -> Self {
        let mut first = Simulation::new(0, None, false);
        let site = first.reality().store.objects.values().find(|o| o.kind() == Kind::Site).cloned();
        let Some(Object::Site(mut site)) = site else { unreachable!() };
        let (network, wide) = (&mut site.spec.networks[0], "10.0.0.0/16".parse().unwrap());
        (network.cidr, network.subnets[0].cidr) = (wide, wide);
        network.subnets[0].endpoints = "10.0.240.0/20".parse().ok();
        first.write(Verb::Update, Object::Site(site));

        let mut clusters: Vec<_> = (1..clusters).map(|seed| first.neighbour(seed)).collect();
        clusters.insert(0, first);
        clusters.iter_mut().for_each(|cluster| cluster.apply(&Event::Scale(machines - 1)));
        let mut fleet =
            Self { clusters, rng: fastrand::Rng::with_seed(0), sabotage: None, faults: 0 };
        fleet.restart_manager();
        fleet
    }

    pub fn machines(&self) -> usize {
        self.clusters.iter().map(|cluster| cluster.reality().store.machines().count()).sum()
    }

    /// Faults strike while it is built and after. The manager is killed twice, and the Site once
    /// goes out of sight.
    pub fn converge(&mut self, tell: impl Fn(String)) -> Result<(), String> {
        for turn in 0..TURNS_OF_FAULTS {
            for cluster in &mut self.clusters {
                if self.rng.u8(..4) == 0 {
                    cluster.apply(&random_fault(&mut self.rng));
                    self.faults += 1;
                }
            }
            if turn % 5 == 2 {
                self.restart_manager();
            }
            self.wait(if turn < 6 { 10 } else { 120 }, turn != 9)?;
            tell(format!("{} machines, {} faults so far", self.machines(), self.faults));
        }
        self.settle(tell)
    }

    /// Does what `why` tells an operator to do.
    pub(crate) fn step_in(&mut self) {
        self.clusters.iter_mut().for_each(delete_what_never_joined);
        self.clusters.iter_mut().for_each(Simulation::delete_what_is_really_gone);
    }

    pub(crate) fn settle(&mut self, tell: impl Fn(String)) -> Result<(), String> {
        self.clusters.iter_mut().for_each(Simulation::end_faults);
        for _ in 0..MOST_TURNS_TO_SETTLE {
            self.wait(400, true)?;
            self.step_in();
            let unsettled = self.clusters.iter().filter_map(Simulation::unsettled).count();
            tell(format!("{unsettled} clusters have not settled"));
            if unsettled == 0 {
                break;
            }
        }
        // Long enough for any doubt about a reboot to be cleared away.
        self.wait(3600, true)?;
        let backup_steps = |fleet: &Self| fleet.clusters[0].reality().backups.borrow().steps;
        let mut before = Vec::new();
        for _ in 0..HOURS_TO_FIND_AN_IDLE_ONE {
            // A Cluster's condition follows its policy's status in a later pass.
            self.wait(60, true)?;
            let steps = backup_steps(self);
            before = self.clusters.iter().map(|own| own.reality().store.version).collect();
            self.wait(3600, true)?;
            if backup_steps(self) == steps {
                break;
            }
        }
        for (cluster, before) in self.clusters.iter().zip(before) {
            let (unsettled, writes) =
                (cluster.unsettled(), cluster.reality().store.version - before);
            cluster.stage.checker.borrow_mut().conclude(unsettled, writes);
        }
        self.verdict()
    }

    pub(crate) fn restart_manager(&mut self) {
        let shared = Shared::new(self.clusters[0].stage.now());
        for cluster in &mut self.clusters {
            cluster.manager = Manager::join(cluster.stage.clone(), shared.clone(), self.sabotage);
        }
    }

    pub(crate) fn wait(&mut self, seconds: u32, site_answers: bool) -> Result<(), String> {
        let mut listing = Vec::new();
        for cluster in &mut self.clusters {
            cluster.begin_turn(seconds);
            cluster.manager.hear();
            listing.extend(cluster.manager.list());
        }
        let listing =
            site_answers.then_some((None, listing)).ok_or(Fault::transient("no connection"));
        self.clusters[0].manager.state().listed("site", listing);
        for cluster in &mut self.clusters {
            cluster.manager.act();
            cluster.end_turn();
        }
        self.verdict()
    }

    fn verdict(&self) -> Result<(), String> {
        self.clusters.iter().try_for_each(|cluster| {
            let Some(found) = cluster.violation() else { return Ok(()) };
            let (place, why) = (&cluster.stage.namespace, cluster.why(Kind::Cluster, "demo").chain);
            Err(format!("{place} breaks invariant {}: {}\n{why:?}", found.invariant, found.what))
        })
    }
}
