//! One fleet, its user and its faults.

use std::{cell::RefMut, net::Ipv4Addr, rc::Rc};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{
    Amount, Autoscaling, Freeze, Instance, Kind, LifecycleHook, Machine, MachineId, NodePoolSpec,
    Object, ObjectKey, OwnerTags, Phase, Power, Role, RolloutStrategy, ScopeKey, StoreIdentity,
    keys,
};
use stockman_checker::{Action, Checker};
use stockman_planner::{Changes, Explanation, Verb, Volume, Write};

use crate::{
    Event, Hiding, Reality, ReleaseChange, Sabotage, Server, Target, TemplateEdit, Violation,
    cloud_state::Cloud, facts::own_store, helm, manager::Manager, reality::Faults, stage::Stage,
};

pub const NAMESPACE: &str = "demo";
pub(crate) const HOURS_TO_FIND_AN_IDLE_ONE: u32 = 6;
/// How long a spot machine lasts after its cloud has given notice.
const NOTICE: SignedDuration = SignedDuration::from_mins(2);
/// A Monday, at midnight UTC.
const START: i64 = 1_767_571_200;

pub struct Simulation {
    pub(crate) stage: Rc<Stage>,
    pub(crate) manager: Manager,
    sabotage: Option<Sabotage>,
}

fn stranger(id: &str, epoch: u64, now: Timestamp) -> Server {
    let machine =
        MachineId { namespace: NAMESPACE.to_owned(), name: id.to_owned(), uid: id.into() };
    let owner = OwnerTags {
        store: StoreIdentity { id: id.into(), epoch },
        cluster: NAMESPACE.to_owned(),
        machine,
    };
    let instance = Instance {
        provider_id: id.into(),
        owner,
        address: Ipv4Addr::LOCALHOST,
        created: now,
        power: Power::Stopped,
    };
    Server::new(instance, Role::Worker, "a".to_owned())
}

impl Simulation {
    /// A Cluster and an empty pool over two zones, beside another store's instance and one of this
    /// store's from an earlier epoch.
    pub fn new(seed: u64, sabotage: Option<Sabotage>, narrate: bool) -> Self {
        Self::start(seed, sabotage, narrate, None)
    }

    /// The same on a Site where the cluster gets a firewall and a load balancer, and spot workers.
    pub fn in_a_cloud(seed: u64, sabotage: Option<Sabotage>, narrate: bool) -> Self {
        Self::start(seed, sabotage, narrate, Some(Cloud::default()))
    }

    fn start(seed: u64, sabotage: Option<Sabotage>, narrate: bool, cloud: Option<Cloud>) -> Self {
        let now = Timestamp::from_second(START).unwrap();
        let servers = vec![stranger("theirs", 2, now), stranger(own_store().id.as_str(), 1, now)];
        let reality = Reality { now, servers, cloud, ..Reality::default() };
        let mut simulation = Self::with(seed, NAMESPACE, reality, sabotage, narrate);
        let size = |name| json!({ "name": name, "cpus": 2, "memoryMiB": 2048 });
        let subnet = json!({ "name": "only", "cidr": "10.0.0.0/24", "endpoints": "10.0.0.252/30" });
        let network = json!({ "name": "only", "cidr": "10.0.0.0/24", "subnets": [subnet] });
        let mut site = json!({ "provider": "local", "zones": ["a", "b"], "machineTypes": [size("small"), size("large")], "networks": [network] });
        if simulation.reality().cloud.is_some() {
            site["provider"] = json!("aws");
            site["access"] = json!({ "region": "simulated" });
            site["managerUrl"] = json!("https://10.0.0.1:8443");
            site["template"] = json!({});
            site["networks"][0]["subnets"][0]["endpoints"] = Value::Null;
        }
        simulation.create(Kind::Site, json!({ "name": "site" }), site);
        simulation.create_cluster();
        simulation.manager = Manager::start(simulation.stage.clone(), sabotage);
        simulation
    }

    /// One more such cluster, on the same Site. It has yet to join the same manager.
    pub(crate) fn neighbour(&self, seed: u64) -> Self {
        let mut reality = Reality { now: self.reality().now, ..Reality::default() };
        reality.store.versions = self.reality().store.versions.clone();
        reality.backups = self.reality().backups.clone();
        let namespace = format!("{NAMESPACE}-{seed}");
        let mut simulation = Self::with(seed, &namespace, reality, None, false);
        simulation.create_cluster();
        simulation
    }

    fn with(
        seed: u64,
        namespace: &str,
        reality: Reality,
        sabotage: Option<Sabotage>,
        narrate: bool,
    ) -> Self {
        let stage = Rc::new(Stage {
            reality: Reality { wanted_pods: 2, keep_pods: 1, ..reality }.into(),
            checker: Checker::default().into(),
            namespace: namespace.to_owned(),
            hurries: seed % 4 == 1 && sabotage.is_none(),
            // The stories run on seed 0, and one more call must not reshuffle their transcripts.
            reorders: seed != 0,
            rng: fastrand::Rng::with_seed(seed).into(),
            transcript: narrate.then(Default::default),
        });
        Self { manager: Manager::start(stage.clone(), sabotage), stage, sabotage }
    }

    fn create_cluster(&mut self) {
        let spot = self.reality().cloud.is_some();
        let (cluster, pool) = (json!({ "name": "demo" }), json!({ "name": "w" }));
        self.create(Kind::Cluster, cluster, json!({ "site": "site", "version": "1.33" }));
        self.create(
            Kind::NodePool,
            pool,
            json!({ "replicas": 0, "machineType": "small", "spot": spot }),
        );
    }

    pub fn create(&mut self, kind: Kind, mut metadata: Value, spec: Value) {
        metadata["namespace"] = json!(kind.is_namespaced().then_some(&self.stage.namespace));
        self.write(
            Verb::Create,
            kind.parse(&json!({ "metadata": metadata, "spec": spec })).unwrap(),
        );
    }

    /// As a user.
    pub fn write(&mut self, verb: Verb, object: Object) {
        let now = self.reality().now;
        self.reality().store.write(&Write { verb, object }, now);
        self.show(Action::WorldChanged);
    }

    pub(crate) fn show(&self, action: Action<'_>) {
        self.reality().show(&mut self.stage.checker.borrow_mut(), action);
    }

    pub(crate) fn unsettled(&self) -> Option<Violation> {
        stockman_checker::unsettled(&self.reality().facts())
    }

    pub fn reality(&self) -> RefMut<'_, Reality> {
        self.stage.reality.borrow_mut()
    }

    pub fn violation(&self) -> Option<Violation> {
        self.stage.checker.borrow().violation.clone()
    }

    /// What has happened since the last call.
    pub fn transcript(&self) -> String {
        self.stage.transcript.as_ref().map(|text| text.take()).unwrap_or_default()
    }

    pub fn why(&self, kind: Kind, name: &str) -> Explanation {
        let scope = if kind.is_namespaced() {
            ScopeKey::namespaced(&self.stage.namespace)
        } else {
            ScopeKey::Global
        };
        let key = ObjectKey { kind, scope, name: name.to_owned() };
        stockman_planner::explain(&self.manager.state().snapshot(), &key, self.stage.now())
    }

    pub fn forecast(&self) -> Changes {
        let pool = self.reality().store.pool().cloned().map(Object::from);
        let cluster = self.reality().store.cluster().cloned().map(Object::from);
        let template = self.reality().store.template().cloned().map(Object::from);
        let mut applied = pool.into_iter().chain(cluster).chain(template).collect();
        let (snapshot, now) = (self.manager.state().snapshot(), self.stage.now());
        stockman_planner::follow_templates(&snapshot, &mut applied, now).unwrap();
        stockman_planner::forecast(&snapshot, applied, now)
    }

    pub fn edit_pool(&mut self, edit: impl FnOnce(&mut NodePoolSpec)) {
        let Some(mut pool) = self.reality().store.pool().cloned() else { return };
        edit(&mut pool.spec);
        self.write(Verb::Update, pool.into());
    }

    pub fn worker(&self, index: usize) -> Option<Machine> {
        let reality = self.reality();
        let mut workers = reality.workers();
        workers.retain(|machine| machine.metadata.deletion_timestamp.is_none());
        workers.get(index.checked_rem(workers.len())?).map(|machine| (*machine).clone())
    }

    pub fn edit_worker(&mut self, index: usize, edit: impl FnOnce(&mut Machine)) {
        let Some(mut machine) = self.worker(index) else { return };
        edit(&mut machine);
        self.write(Verb::Update, machine.into());
    }

    fn harm(&mut self, index: usize, harm: impl FnOnce(&mut Reality, usize)) {
        let Some(uid) = self.worker(index).map(|machine| machine.id().uid) else { return };
        self.show(Action::Harm(&uid));
        let mut reality = self.reality();
        if let Some(server) =
            reality.servers.iter().position(|server| server.instance.owner.machine.uid == uid)
        {
            harm(&mut reality, server);
        }
    }

    fn hide(&mut self, target: Target, hiding: Hiding) {
        let control_plane = self.control_plane();
        let machines: Vec<Machine> = match target {
            Target::Worker(index) => self.worker(index).into_iter().collect(),
            Target::ControlPlane(index) => Vec::from_iter(
                index.checked_rem(control_plane.len()).map(|at| control_plane[at].clone()),
            ),
            Target::All => self.reality().store.machines().cloned().collect(),
        };
        for id in machines.iter().map(Machine::id) {
            if hiding == Hiding::Frozen {
                self.show(Action::Harm(&id.uid));
            }
            let mut reality = self.reality();
            let own =
                reality.servers.iter_mut().filter(|server| server.instance.owner.machine == id);
            own.for_each(|server| server.hidden = Some(hiding));
        }
    }

    fn add_volume(&mut self, index: usize) {
        let Some(machine) = self.worker(index).filter(|own| own.node_name().is_some()) else {
            return;
        };
        let (name, mut reality) = (machine.name_any(), self.reality());
        let is_its = |server: &Server| {
            Some(&server.instance.provider_id) == machine.spec.provider_id.as_ref()
        };
        let at =
            reality.servers.iter().position(|server| is_its(server) && server.hidden.is_none());
        let Some(at) =
            at.filter(|_| reality.is_ready(&name) && !reality.nodes[&name].shape.cordoned)
        else {
            return;
        };
        let rule = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [name] });
        let nodes = serde_json::from_value(
            json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] }),
        );
        let volume = Volume {
            claim: Some("shop/data".to_owned()),
            nodes: nodes.unwrap(),
            ..Volume::default()
        };
        reality.contents.volumes.insert(name, volume);
        reality.servers[at].has_volume = true;
    }

    fn delete_first(&mut self, chosen: impl Fn(&ObjectKey) -> bool) {
        let found = self
            .reality()
            .store
            .objects
            .iter()
            .find(|(key, _)| chosen(key))
            .map(|(_, object)| object.clone());
        found.into_iter().for_each(|object| self.write(Verb::Delete, object));
    }

    /// Until the manager has taken it up, a Cluster is only a document.
    fn is_taken_up(&self) -> bool {
        self.reality().store.cluster().is_some_and(|own| own.metadata.finalizers.is_some())
    }

    pub(crate) fn delete_cluster(&mut self) {
        if self.is_taken_up() {
            self.delete_first(|key| key.kind == Kind::Cluster);
        }
    }

    pub fn apply(&mut self, event: &Event) {
        let now = self.reality().now;
        self.stage.tell(now, || format!("{event:?}"));
        let mark = |key: &'static str| {
            move |m: &mut Machine| _ = m.annotations_mut().insert(key.to_owned(), "yes".to_owned())
        };
        if !matches!(event, Event::Wait { .. }) {
            self.show(Action::Disturbance);
        }
        match *event {
            Event::Wait { seconds } => self.wait(seconds),
            Event::Scale(replicas) => self.edit_pool(|pool| pool.replicas = replicas),
            Event::SetType(name) => self.edit_pool(|pool| pool.machine_type = name.to_owned()),
            Event::SetBudget { surge, unavailable } => self.edit_pool(|pool| {
                (pool.rollout.max_surge, pool.rollout.max_unavailable) =
                    (Amount::Number(surge), Amount::Number(unavailable));
            }),
            Event::SetDrainTimeout(limit) => {
                self.edit_pool(|pool| pool.drain_timeout = limit.map(Into::into))
            }
            Event::SetLabel(team) => {
                self.edit_pool(|pool| pool.labels = [("team".to_owned(), team.to_owned())].into())
            }
            Event::Pause(paused) => self.edit_pool(|pool| pool.paused = paused),
            Event::Delete(index) => {
                self.show(Action::UserDeletesWorker);
                self.worker(index)
                    .into_iter()
                    .for_each(|machine| self.write(Verb::Delete, machine.into()));
            }
            Event::Replace(index) => self.edit_worker(index, mark(keys::REPLACE)),
            Event::Reboot(index) => self.edit_worker(index, mark(keys::REBOOT)),
            Event::Hook { machine, before_drain } => self.edit_worker(machine, |machine| {
                let hooks = machine.spec.lifecycle_hooks.get_or_insert_default();
                let stage =
                    if before_drain { &mut hooks.pre_drain } else { &mut hooks.pre_terminate };
                *stage = vec![LifecycleHook {
                    name: "backup".to_owned(),
                    owner: "storage-team".to_owned(),
                }];
            }),
            Event::ClearHooks => {
                let hooked: Vec<Machine> = self
                    .reality()
                    .store
                    .machines()
                    .filter(|m| m.spec.lifecycle_hooks.is_some())
                    .cloned()
                    .collect();
                for mut machine in hooked {
                    machine.spec.lifecycle_hooks = None;
                    self.write(Verb::Update, machine.into());
                }
            }
            Event::KeepPods(count) => self.reality().keep_pods = count,
            Event::Autoscale { min, max } => self.edit_pool(|pool| {
                let before = pool.autoscaling.take().unwrap_or(Autoscaling::between(min, max));
                pool.autoscaling =
                    Some(Autoscaling { min, max, scale_down_after: "1m".into(), ..before });
            }),
            Event::Demand(count) => self.reality().wanted_pods = count,
            Event::FullZone(zone) => self.reality().faults.full_zone = zone,
            Event::SizeControlPlane(replicas) => {
                self.edit_cluster(|cluster| cluster.control_plane.replicas = replicas)
            }
            Event::Upgrade(version) => {
                self.edit_cluster(|cluster| cluster.version = version.to_owned())
            }
            Event::ControlPlane(index, fault) => self.strike_control_plane(index, fault),
            Event::DeleteCluster => self.delete_cluster(),
            Event::DeleteNamespace => {
                if self.is_taken_up() && !self.reality().namespace.is_protected {
                    self.reality().namespace.deleted.get_or_insert(now);
                }
            }
            Event::Purge => self.purge(),
            Event::BringBack => self.bring_back(),
            Event::RestoreNamespace => self.ask_for_namespace_restore(),
            Event::OwnPolicy => self.add_own_policy(),
            Event::CutBackups(on) => self.reality().faults.backups_are_away = on,
            Event::SpoilBackups(on) => self.reality().faults.backups_are_spoiled = on,
            Event::NewRelease(change) => {
                self.reality().release.advance(change);
                self.manager = Manager::start(self.stage.clone(), self.sabotage);
            }
            Event::Addons(all) => self.edit_cluster(|cluster| {
                cluster.addons = all.iter().map(|own| helm::addon(own)).collect()
            }),
            Event::Discard(name) => {
                self.edit_cluster(|cluster| cluster.discard_addon_objects = vec![name.to_owned()])
            }
            Event::Hibernate(on) => {
                self.edit_cluster(|cluster| cluster.hibernation.hibernated = on)
            }
            Event::InPlace(on) => self
                .edit_pool(|pool| pool.rollout.strategy = on.then_some(RolloutStrategy::InPlace)),
            Event::MaxAge(age) => self.edit_pool(|pool| pool.max_age = age.map(Into::into)),
            Event::Freeze(on) => self.edit_cluster(|cluster| {
                let (from, to) = ("2026-01-04".to_owned(), Some("2026-01-11".to_owned()));
                cluster.maintenance.freezes =
                    Vec::from_iter(on.then_some(Freeze { from, to, time_zone: None }));
            }),
            Event::Spare(machines) => self
                .edit_pool(|pool| pool.autoscaling.iter_mut().for_each(|own| own.spare = machines)),
            Event::Consolidate(on) => self
                .edit_pool(|pool| pool.autoscaling.iter_mut().for_each(|own| own.consolidate = on)),
            Event::OldClient(on) => self.reality().faults.has_old_client = on,
            Event::FollowTemplate => self.follow_template(),
            Event::Template(edit) => self.edit_template(edit),
            Event::Restore => self.ask_for_restore(),
            Event::Rotate => self.edit_cluster(|cluster| {
                cluster.certificates.authority += 1;
                cluster.certificates.overlap = "1m".into();
            }),
            Event::Leak => self.declare_leak(),
            Event::Volume(index) => self.add_volume(index),
            Event::DeleteVolumes => {
                let mut reality = self.reality();
                reality.contents.volumes.clear();
                reality.servers.iter_mut().for_each(|server| server.has_volume = false);
            }
            Event::UnreadablePool => self.reality().has_unreadable_pool = true,
            Event::Hide(target, hiding) => self.hide(target, hiding),
            Event::Reveal => {
                self.reality().servers.iter_mut().for_each(|server| server.hidden = None)
            }
            Event::PowerOff(index) => {
                self.harm(index, |reality, at| reality.servers[at].instance.power = Power::Stopped)
            }
            Event::Sicken(index, kubelet_fault) => self
                .harm(index, |reality, at| reality.servers[at].kubelet_fault = Some(kubelet_fault)),
            Event::Vanish(index) => self.harm(index, Reality::destroy),
            Event::Interrupt(index) => self.harm(index, |reality, at| {
                reality.servers[at].taken_away_at.get_or_insert(now + NOTICE);
            }),
            Event::EmptyLoadBalancer => {
                self.reality().cloud.iter_mut().for_each(Cloud::empty_load_balancers)
            }
            Event::RefuseLoadBalancers(on) => self.reality().faults.load_balancers_are_refused = on,
            Event::Duplicate => self.reality().faults.duplicate = true,
            Event::BadImage(on) => self.reality().faults.bad_image = on,
            Event::CutZone(zone) => self.reality().faults.cut_zone = zone,
            Event::CutCluster(on) => self.reality().faults.cut_cluster = on,
            Event::CutProvider(on) => self.reality().faults.cut_provider = on,
            Event::Crash => self.manager = Manager::start(self.stage.clone(), self.sabotage),
            Event::Flaky(on) => self.reality().faults.flaky = on,
            Event::StaleCache(on) => self.reality().faults.stale_cache = on,
            Event::LaggingListing(on) => self.reality().faults.lagging_listing = on,
            Event::ClockOff { seconds } => self.reality().faults.clock_off = seconds,
        }
    }

    pub fn wait(&mut self, seconds: u32) {
        self.begin_turn(seconds);
        self.manager.turn();
        self.end_turn();
    }

    pub(crate) fn begin_turn(&mut self, seconds: u32) {
        let pool = self.reality().store.pool().cloned();
        if pool.is_some() {
            self.reality().last_pool = pool;
        }
        self.empty_deleted_namespace();
        let flaky = self.reality().faults.flaky;
        let slow = || flaky && self.stage.rng.borrow_mut().bool();
        self.reality().pass_time(&mut self.stage.checker.borrow_mut(), seconds, slow);
        self.show(Action::WorldChanged);
    }

    pub(crate) fn end_turn(&mut self) {
        let mut reality = self.reality();
        for index in 0..reality.servers.len() {
            reality.servers[index].was_in_touch = reality.is_in_touch(&reality.servers[index]);
            reality.servers[index].blinks = false;
        }
    }

    pub(crate) fn end_faults(&mut self) {
        self.reality().faults = Faults::default();
        self.reality().keep_pods = 0;
        self.edit_pool(|pool| pool.paused = false);
        let ends = [
            Event::ClearHooks,
            Event::Reveal,
            Event::Hibernate(false),
            Event::Freeze(false),
            Event::MaxAge(None),
            Event::Spare(0),
            Event::Template(TemplateEdit::Pause(false)),
        ];
        ends.iter().for_each(|event| self.apply(event));
    }

    /// Broken programs have to be taken back before anyone mends them.
    fn mend_release(&mut self) {
        if self.reality().release.is_broken() {
            (0..12).for_each(|_| self.wait(10));
            // One that has only just been given them is taken back in the next turn.
            for _ in 0..3 {
                if self.reality().servers.iter().any(Server::has_broken_programs) {
                    self.wait(10);
                }
            }
            self.show(Action::CalmHasLasted);
            self.apply(&Event::NewRelease(ReleaseChange::Agent));
        }
    }

    fn is_updating(&self) -> bool {
        let has_step = |machine: &Machine| {
            machine.resolved_spec().is_some_and(|own| own.revision_step.is_some())
        };
        self.reality().store.machines().any(has_step)
    }

    fn has_a_starting_member(&self) -> bool {
        let is_starting = |machine: &Machine| {
            matches!(machine.phase(), Some(Phase::Provisioning | Phase::Provisioned))
        };
        self.control_plane().iter().any(is_starting)
    }

    /// An hour with a scheduled backup in it is not idle. Of several hours, some have none.
    fn writes_in_an_idle_hour(&mut self) -> u64 {
        let count = |simulation: &Self| {
            let reality = simulation.reality();
            let steps = reality.backups.borrow().steps;
            (reality.store.version, steps)
        };
        let mut writes = 0;
        for _ in 0..HOURS_TO_FIND_AN_IDLE_ONE {
            // A Cluster's condition follows its policy's status in a later pass.
            self.wait(60);
            let before = count(self);
            self.wait(3600);
            writes = count(self).0 - before.0;
            if count(self).1 == before.1 {
                break;
            }
        }
        writes
    }

    /// Ends every fault and every hold, and gives the fleet about a day.
    pub fn converge(&mut self) {
        if self.violation().is_some() {
            return;
        }
        let now = self.reality().now;
        self.stage.tell(now, || "All faults end".to_owned());
        self.end_faults();
        self.mend_release();
        let unsettled = Self::unsettled;
        let (mut idle_writes, mut short_turns) = (0, 0..200);
        for turn in 0..200 {
            self.wait(if turn < 4 { 10 } else { 120 + 10 * turn.min(120) });
            // Longer turns would make every trial seem to time out.
            for _ in 0..40 {
                if self.is_updating() && short_turns.next().is_some() {
                    self.wait(10);
                }
            }
            // A new member that was silent for a whole long turn would be given up.
            if self.has_a_starting_member() {
                self.wait(10);
            }
            if turn == 1 {
                self.apply(&Event::DeleteVolumes);
            }
            self.do_as_why_says();
            if self.violation().is_some() {
                return;
            }
            if unsettled(self).is_none() {
                // Long enough for any doubt about a reboot to be cleared away.
                self.wait(3600);
                idle_writes = self.writes_in_an_idle_hour();
                if unsettled(self).is_none() && (idle_writes == 0 || turn > 20) {
                    break;
                }
            }
        }
        let unsettled = unsettled(self);
        self.stage.tell(now, || format!("{:?}", self.why(Kind::Cluster, "demo").chain));
        self.stage.checker.borrow_mut().conclude(unsettled, idle_writes);
    }

    /// The health check's message, which names a Machine.
    pub(crate) fn where_repair_gave_up(&self) -> Option<String> {
        let gave_up = |object: &Object| match object {
            Object::MachineHealthCheck(check) => check
                .status
                .as_ref()?
                .conditions
                .get("Ready")
                .filter(|c| c.reason == "GaveUp")
                .cloned(),
            _ => None,
        };
        self.reality().store.objects.values().find_map(gave_up).map(|found| found.message)
    }

    /// As `why` tells the operator to.
    pub(crate) fn step_in_where_repair_gave_up(&mut self) {
        if let Some(message) = self.where_repair_gave_up() {
            self.delete_first(|key| key.kind == Kind::Machine && message.contains(&key.name));
        }
    }
}
