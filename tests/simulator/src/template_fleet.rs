//! Many clusters that follow one template in three waves, through edits and faults.

use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Cluster, ClusterTemplate, Kind};
use stockman_checker::Waves;
use stockman_planner::Verb;

use crate::{
    event::{Event, TemplateEdit},
    fleet::{Fleet, random_fault},
    sabotage::Sabotage,
    simulation::Simulation,
    templates::TEMPLATE,
};

/// Longer turns would make new control-plane machines seem to time out.
const TURN_SECONDS: u32 = 30;
/// For one change to reach every cluster.
const MOST_TURNS: u32 = 600;
/// In a burst, a fault strikes each cluster in one turn of this many.
const ODDS_OF_A_FAULT: u32 = 20;
const LONGEST_FAULT_TURNS: u32 = 6;

const WORKING: &str = "shop@shop=Service/shop/web";
const BROKEN: &str = "shop@shop=Service/shop/web,Broken/shop/web";

pub struct TemplateFleet {
    fleet: Fleet,
    waves: Waves,
    rng: fastrand::Rng,
    pub turns: u32,
    /// A cluster's index, and the turn at which its faults end.
    lasting: Vec<(usize, u32)>,
}

impl TemplateFleet {
    /// A tenth of them are in the first wave, three tenths in the second, and the rest in the third.
    pub fn new(clusters: u64, seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut fleet = Fleet::new(clusters, 3);
        let wave = |stage: &str, soak: &str, share: u64| json!({ "selector": { "matchLabels": { "stage": stage } }, "soak": soak, "maxConcurrent": clusters.div_ceil(share) });
        let waves = json!([wave("dev", "5m", 20), wave("test", "2m", 10), wave("prod", "0", 5)]);
        fleet.clusters[0].create_template(
            "1.33",
            json!({ "replicas": 2, "machineType": "small" }),
            waves,
        );
        for (index, simulation) in fleet.clusters.iter_mut().enumerate() {
            let stage = match index % 10 {
                0 => "dev",
                1..=3 => "test",
                _ => "prod",
            };
            let (cluster, pool) = {
                let store = &simulation.reality().store;
                (store.cluster().cloned().unwrap(), store.pool().cloned().unwrap())
            };
            let mut cluster =
                Cluster::from_parts(cluster.metadata, json!({ "template": TEMPLATE }), None)
                    .unwrap();
            cluster.labels_mut().insert("stage".to_owned(), stage.to_owned());
            simulation.write(Verb::Update, cluster.into());
            simulation.write(Verb::Delete, pool.into());
        }
        fleet.sabotage = sabotage;
        fleet.restart_manager();
        Self {
            fleet,
            waves: Waves::default(),
            rng: fastrand::Rng::with_seed(seed),
            turns: 0,
            lasting: Vec::new(),
        }
    }

    pub fn faults(&self) -> usize {
        self.fleet.faults
    }

    /// An upgrade, a broken add-on and its undoing, and a change that another overtakes.
    pub fn play(&mut self, tell: impl Fn(String)) -> Result<(), String> {
        use TemplateEdit::*;
        self.until_all_run_it("the first revision", &tell)?;
        self.edit(&[Version("1.34"), Addon(WORKING)]);
        self.until_all_run_it("an upgrade", &tell)?;

        self.edit(&[Addon(BROKEN)]);
        (0..20).try_for_each(|_| self.turn())?;
        let template = self.template();
        let broken = template.spec.revision().id;
        let has_it = |own: &&Simulation| {
            own.reality()
                .store
                .cluster()
                .and_then(Cluster::followed_template)
                .is_some_and(|it| it.revision == broken)
        };
        let hit = self.fleet.clusters.iter().filter(has_it).count();
        if hit == 0 || hit > template.spec.waves[0].max_concurrent as usize {
            return Err(format!("a broken add-on reached {hit} clusters"));
        }
        tell(format!("a broken add-on stopped at {hit} clusters"));
        self.edit(&[Undo]);
        self.until_all_run_it("its undoing", &tell)?;

        self.edit(&[MachineType("large")]);
        (0..self.rng.u32(5..40)).try_for_each(|_| self.turn())?;
        self.edit(&[Pause(true)]);
        (0..3).try_for_each(|_| self.turn())?;
        self.edit(&[Version("1.35"), Pause(false)]);
        self.until_all_run_it("two changes in a row", &tell)?;
        self.fleet.settle(tell)
    }

    fn template(&self) -> ClusterTemplate {
        self.fleet.clusters[0].reality().store.template().cloned().unwrap()
    }

    fn edit(&mut self, edits: &[TemplateEdit]) {
        edits.iter().for_each(|edit| self.fleet.clusters[0].apply(&Event::Template(*edit)));
    }

    fn until_all_run_it(&mut self, what: &str, tell: &impl Fn(String)) -> Result<(), String> {
        for turn in 1..=MOST_TURNS {
            self.turn()?;
            let template = self.template();
            let revision = template.spec.revision().id;
            let status = template.status.unwrap_or_default();
            let says_done = status.settled_revision.as_ref() == Some(&revision)
                && status.updated_clusters as usize == self.fleet.clusters.len();
            if says_done {
                tell(format!("{what} took {turn} turns, with {} faults so far", self.fleet.faults));
                return match self.waves.behind(&revision) {
                    0 => Ok(()),
                    behind => Err(format!(
                        "the template calls {what} done, and {behind} clusters lack it"
                    )),
                };
            }
        }
        let why = self.fleet.clusters[0].why(Kind::ClusterTemplate, TEMPLATE).chain;
        Err(format!("{what} never reached every cluster: {why:?}"))
    }

    /// Faults come in bursts. A large fleet that was never whole would rightly never finish a wave.
    fn strike(&mut self) {
        let is_stormy = self.turns % 40 < 8;
        for (index, cluster) in self.fleet.clusters.iter_mut().enumerate() {
            if is_stormy && self.rng.u32(..ODDS_OF_A_FAULT) == 0 {
                cluster.apply(&random_fault(&mut self.rng));
                self.fleet.faults += 1;
                self.lasting.push((index, self.turns + self.rng.u32(1..=LONGEST_FAULT_TURNS)));
            }
        }
        for (index, _) in self.lasting.extract_if(.., |(_, end)| *end <= self.turns) {
            self.fleet.clusters[index].reality().faults = Default::default();
        }
        if is_stormy && self.rng.u8(..8) == 0 {
            self.fleet.restart_manager();
        }
    }

    fn turn(&mut self) -> Result<(), String> {
        self.turns += 1;
        self.strike();
        self.fleet.step_in();
        self.fleet.wait(TURN_SECONDS, true)?;
        let template = self.template();
        for cluster in &self.fleet.clusters {
            self.waves.look(&template, &cluster.reality().facts());
        }
        let now = self.fleet.clusters[0].reality().now;
        self.waves
            .judge(&template, now)
            .map_err(|found| format!("invariant {} is broken: {}", found.invariant, found.what))
    }
}
