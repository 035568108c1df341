//! A story's simulation: starting it, letting time pass, and putting what happened into words.

use std::{collections::BTreeSet, str::FromStr};

use jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Kind, Machine, Object, keys};
use stockman_simulator::{Event, Simulation};

use super::names::Names;

/// Why a line of a script failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(pub String);

impl From<String> for Mistake {
    fn from(message: String) -> Self {
        Self(message)
    }
}

impl From<&str> for Mistake {
    fn from(message: &str) -> Self {
        Self(message.to_owned())
    }
}

pub type Result<T = ()> = std::result::Result<T, Mistake>;

pub fn ensure(holds: bool, message: impl FnOnce() -> String) -> Result {
    if holds { Ok(()) } else { Err(message().into()) }
}

pub fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number").into())
}

pub fn seconds(text: &str) -> Result<u32> {
    let duration = text.parse::<SignedDuration>().ok();
    let seconds = duration.and_then(|duration| u32::try_from(duration.as_secs()).ok());
    seconds.ok_or_else(|| format!("{text:?} is not a duration such as 30s, 5m or 2h").into())
}

/// The manager gets a turn this often, unless a story says otherwise.
pub const TURN_SECONDS: u32 = 10;
const LONGEST_WAIT_SECONDS: u32 = 3_600;

/// How a transcript words the lines that the simulator logs, by how they begin. The simulator's
/// words are the names of Rust variants. Any other line is kept, in lower case.
const WORDING: &[(&str, &str)] = &[
    ("AddLearner", "add etcd learner"),
    ("Promote", "promote etcd learner"),
    ("MoveLeader", "move etcd leadership to"),
    ("Remove", "remove etcd member"),
    ("Defragment", "defragment etcd on"),
    ("Disarm etcd", "disarm etcd alarm"),
    ("Target", "autoscale from"),
    ("Draining", "update: drain"),
    ("Trying", "update: try new revision on"),
    ("Rescuing", "update: force new revision on"),
    ("RollingBack", "update: roll back"),
    ("Uncordoning", "update: finish on"),
    ("Remediation of", "external remediation of"),
];

pub struct Story {
    pub simulation: Simulation,
    pub names: Names,
    /// What the running command has printed.
    pub output: Vec<String>,
}

impl Story {
    pub fn new(seed: u64) -> Self {
        let simulation = Simulation::new(seed, None, true);
        Self { simulation, names: Names::default(), output: Vec::new() }
    }

    /// Begins again, with a cluster that has settled.
    pub fn start(&mut self, workers: u32, control_plane: u32) -> Result {
        *self = Self::new(0);
        self.settle(workers, control_plane)
    }

    pub fn start_in_a_cloud(&mut self, workers: u32) -> Result {
        *self = Self { simulation: Simulation::in_a_cloud(0, None, true), ..Self::new(0) };
        self.settle(workers, 1)
    }

    fn settle(&mut self, workers: u32, control_plane: u32) -> Result {
        self.apply(Event::Scale(workers))?;
        self.wait(120, TURN_SECONDS)?;
        if control_plane != 1 {
            self.apply(Event::SizeControlPlane(control_plane))?;
            self.wait(180, TURN_SECONDS)?;
        }
        let reality = self.simulation.reality();
        let has_settled = reality.nodes.len() == workers as usize
            && reality.voters().count() == control_plane as usize;
        drop(reality);
        ensure(has_settled, || "the cluster did not come up".to_owned())?;
        let place = |machine: &Machine| {
            format!("{} in zone {}", self.names.shorten(&machine.name_any()), zone_of(machine))
        };
        let mut places: Vec<String> = self.machines().iter().map(place).collect();
        places.sort();
        self.output = vec![places.join(", ")];
        Ok(())
    }

    pub fn apply(&mut self, event: Event) -> Result {
        self.simulation.apply(&event);
        // The simulator logs the event itself, which the script already shows.
        self.simulation.transcript();
        Ok(())
    }

    pub fn wait(&mut self, seconds: u32, turn: u32) -> Result {
        ensure(turn > 0 && seconds.is_multiple_of(turn), || {
            format!("{seconds}s is not a whole number of turns of {turn}s; add `in turns of 1s`")
        })?;
        for _ in 0..seconds / turn {
            if self.simulation.violation().is_none() {
                self.take_turn(turn);
            }
        }
        Ok(())
    }

    pub fn wait_for_annotation(&mut self, machine: &str, key: &str) -> Result {
        for _ in 0..LONGEST_WAIT_SECONDS / TURN_SECONDS {
            if self.machine(machine)?.annotations().contains_key(key) {
                return Ok(());
            }
            self.take_turn(TURN_SECONDS);
        }
        Err(format!("{machine} did not get {key} within an hour").into())
    }

    fn take_turn(&mut self, seconds: u32) {
        let was_updating = self.updating();
        self.simulation.wait(seconds);
        let log = self.simulation.transcript();
        self.name_what_is_new(&log);
        let mut lines: Vec<String> = log.lines().map(|line| self.reword(line)).collect();

        // The simulator does not log the end of an update. It follows that machine's last step.
        let now = self.simulation.reality().now.strftime("%H:%M:%S").to_string();
        for machine in was_updating.difference(&self.updating()) {
            let machine = self.names.shorten(machine);
            let last_step = lines.iter().rposition(|line| line.ends_with(&machine));
            let line = format!("{now} update: done on {machine}");
            lines.insert(last_step.map_or(0, |index| index + 1), line);
        }

        // Steps of one kind run side by side, in an order that means nothing.
        let steps = lines.chunk_by_mut(|left, right| time_and_verb(left) == time_and_verb(right));
        steps.for_each(<[String]>::sort);
        self.output.extend(lines);
    }

    fn updating(&self) -> BTreeSet<String> {
        let is_updating = |machine: &&Machine| {
            machine.resolved_spec().is_some_and(|spec| spec.revision_step.is_some())
        };
        self.simulation
            .reality()
            .store
            .machines()
            .filter(is_updating)
            .map(Machine::name_any)
            .collect()
    }

    /// What is made in one turn is numbered by zone, so that `worker-1` is always in zone a.
    fn name_what_is_new(&mut self, log: &str) {
        let logged = log.lines().filter_map(|line| line.split_once("Create "));
        let logged: Vec<&str> = logged.map(|(_, key)| key).collect();
        let reality = self.simulation.reality();
        let mut new: Vec<&Object> = reality.store.objects.values().collect();
        new.retain(|object| !logged.is_empty() && logged.contains(&&*object.key().to_string()));
        new.sort_by_cached_key(|object| requested_zone(object));
        for object in new {
            let series = match object {
                Object::MachineSet(_) => "set",
                Object::Machine(machine) if label(machine, keys::ROLE_LABEL) == Some("master") => {
                    "cp"
                }
                Object::Machine(_) => "worker",
                _ => continue,
            };
            let name = object.key().name;
            self.names.number(&name, series);
            let uid = format!("uid:{}", self.names.shorten(&name));
            self.names.add(object.meta().uid.as_ref().unwrap(), uid);
        }
        for pod in reality.pods.iter().map(|pod| format!("web-{}", pod.id)) {
            if !self.names.knows(&pod) {
                self.names.number(&pod, "web");
            }
        }
    }

    fn reword(&self, line: &str) -> String {
        let (time, action) = line.split_once(' ').unwrap();
        let action = action.trim().replace('/', " ");
        let reworded = WORDING.iter().find_map(|(logged, wording)| {
            Some(format!("{wording}{}", action.strip_prefix(logged)?))
        });
        let mut action = reworded.unwrap_or(action).to_lowercase();
        // A learner has no name yet, so the log gives its address.
        for server in &self.simulation.reality().servers {
            if let Some(rest) = action.strip_suffix(&format!(" {}", server.instance.address)) {
                action = format!("{rest} {}", server.instance.owner.machine.name);
            }
        }
        format!("{time} {}", self.names.shorten(&action))
    }

    pub fn machines(&self) -> Vec<Machine> {
        self.simulation.reality().store.machines().cloned().collect()
    }

    pub fn machine(&self, name: &str) -> Result<Machine> {
        match self.object(name)? {
            Object::Machine(machine) => Ok(*machine),
            _ => Err(format!("{name} is not a machine").into()),
        }
    }

    /// Finds `pool`, `cluster`, `site`, a machine by its name, or anything by `KIND/NAME`.
    pub fn object(&self, reference: &str) -> Result<Object> {
        let (kind, name) = match reference {
            "pool" => (Kind::NodePool, "w"),
            "cluster" => (Kind::Cluster, "demo"),
            "site" => (Kind::Site, "site"),
            "template" => (Kind::ClusterTemplate, "standard"),
            _ if reference.contains('/') => kind_and_name(reference)?,
            _ => (Kind::Machine, reference),
        };
        let reality = self.simulation.reality();
        let objects = &reality.store.objects;
        let name = self.names.real(name);
        let found = objects.iter().find(|(key, _)| key.kind == kind && key.name == name);
        found.map(|(_, object)| object.clone()).ok_or_else(|| {
            let all: Vec<String> = objects.keys().map(ToString::to_string).collect();
            format!("there is no {reference}; there are {}", self.names.shorten(&all.join(", ")))
                .into()
        })
    }
}

/// Returns all of a line before its first numbered name.
fn time_and_verb(line: &str) -> &str {
    line.split_once('-').map_or(line, |(start, _)| start.trim_end_matches(char::is_alphabetic))
}

/// Returns the zone in the spec of a Machine, or in the template of a MachineSet.
fn requested_zone(object: &Object) -> Option<String> {
    let object = json!(object);
    let machine = object.pointer("/spec/template").unwrap_or(&object);
    machine.pointer("/spec/providerSpec/value/zone")?.as_str().map(str::to_owned)
}

pub fn kind_and_name(reference: &str) -> Result<(Kind, &str)> {
    let parsed = reference.split_once('/').and_then(|(word, name)| {
        Some((*Kind::ALL.iter().find(|kind| kind.to_string() == word)?, name))
    });
    parsed.ok_or_else(|| format!("{reference:?} is not KIND/NAME, such as machineset/bare").into())
}

pub fn label<'a>(machine: &'a Machine, key: &str) -> Option<&'a str> {
    machine.labels().get(key).map(String::as_str)
}

pub fn zone_of(machine: &Machine) -> &str {
    label(machine, keys::ZONE_LABEL).unwrap_or("-")
}
