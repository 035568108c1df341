//! Labels and policies from a seed. They draw on few values, so that selectors often match.

use fastrand::Rng;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    model::{Labels, World},
    probes::{PORTS, PROTOCOLS},
};

pub const NAMESPACES: [&str; 3] = ["x", "y", "z"];
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";
pub const PORT_NAMES: [&str; 3] = ["first", "second", "third"];

type Vocabulary = [(&'static str, &'static [&'static str])];
pub const POD_LABELS: &Vocabulary = &[("app", &["a", "b", "c"]), ("tier", &["web", "db"])];
pub const NAMESPACE_LABELS: &Vocabulary = &[("team", &["red", "blue"]), (NAME_LABEL, &NAMESPACES)];

/// Keeps the parties of `stage`, and draws all else.
pub fn world(seed: u64, stage: &World) -> World {
    let mut draw = Draw { rng: Rng::with_seed(seed), stage };
    let mut world = World { parties: stage.parties.clone(), ..World::default() };
    for pod in world.parties.iter_mut().filter(|party| party.namespace.is_some()) {
        pod.labels = draw.labels(POD_LABELS);
    }
    for namespace in NAMESPACES {
        let mut labels = draw.labels(NAMESPACE_LABELS);
        labels.insert(NAME_LABEL.to_owned(), namespace.to_owned());
        world.namespaces.insert(namespace.to_owned(), labels);
    }
    // A seed with no policy makes the nodes take their rules down, and the next puts them up again.
    let count = if draw.one_in(30) { 0 } else { draw.rng.usize(2..=9) };
    for index in 0..count {
        let namespace = draw.pick(&NAMESPACES);
        world.policies.push(policy(namespace, &format!("p{index}"), draw.spec()));
    }
    world
}

pub fn policy(namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({ "namespace": namespace, "name": name });
    json!({ "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec })
}

struct Draw<'a> {
    rng: Rng,
    stage: &'a World,
}

impl Draw<'_> {
    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn up_to(&mut self, most: usize, mut one: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.rng.usize(..=most)).map(|_| one(self)).collect()
    }

    fn labels(&mut self, vocabulary: &Vocabulary) -> Labels {
        let mut labels = Labels::new();
        for (key, values) in vocabulary {
            if !self.one_in(4) {
                labels.insert(key.to_string(), self.pick(values).to_owned());
            }
        }
        labels
    }

    fn spec(&mut self) -> Value {
        let mut spec = json!({ "podSelector": self.selector(POD_LABELS) });
        let types: [&[&str]; 4] = [&[], &["Ingress"], &["Egress"], &["Ingress", "Egress"]];
        spec["policyTypes"] = json!(self.pick(&types));
        for (rules, peers) in [("ingress", "from"), ("egress", "to")] {
            spec[rules] = self.up_to(3, |draw| {
                json!({ peers: draw.up_to(3, Self::peer), "ports": draw.up_to(3, Self::port) })
            });
        }
        spec
    }

    fn selector(&mut self, vocabulary: &Vocabulary) -> Value {
        let mut selector = json!({});
        if self.one_in(3) {
            let (key, values) = self.pick(vocabulary);
            selector["matchLabels"] = json!({ key: self.pick(values) });
        }
        if self.one_in(2) {
            selector["matchExpressions"] = self.up_to(2, |draw| {
                let (key, values) = draw.pick(vocabulary);
                let operator = draw.pick(&["In", "NotIn", "Exists", "DoesNotExist"]);
                let mut expression = json!({ "key": key, "operator": operator });
                if operator.ends_with("In") {
                    expression["values"] = json!([draw.pick(values), draw.pick(values)]);
                }
                expression
            });
        }
        selector
    }

    fn peer(&mut self) -> Value {
        let (pods, namespaces) = (self.selector(POD_LABELS), self.selector(NAMESPACE_LABELS));
        match self.rng.u32(..5) {
            0 => json!({ "podSelector": pods }),
            1 => json!({ "namespaceSelector": namespaces }),
            2 => json!({ "podSelector": pods, "namespaceSelector": namespaces }),
            _ => json!({ "ipBlock": self.block() }),
        }
    }

    fn block(&mut self) -> Value {
        let is_ipv4 = self.rng.bool();
        let range = self.range(is_ipv4);
        let mut except: Vec<IpNet> = (0..4).map(|_| self.range(is_ipv4)).collect();
        except.retain(|hole| range.contains(hole) && *hole != range);
        except.truncate(self.rng.usize(..=3));
        json!({ "cidr": range, "except": except })
    }

    /// A range around some party's address.
    fn range(&mut self, is_ipv4: bool) -> IpNet {
        let addresses = self.stage.parties.iter().flat_map(|party| party.addresses.clone());
        let addresses: Vec<_> = addresses.filter(|address| address.is_ipv4() == is_ipv4).collect();
        let lengths =
            if is_ipv4 { [0, 8, 16, 24, 30, 31, 32] } else { [0, 8, 56, 64, 126, 127, 128] };
        IpNet::new(self.pick(&addresses), self.pick(&lengths)).unwrap().trunc()
    }

    fn port(&mut self) -> Value {
        let mut port = json!({});
        if !self.one_in(4) {
            port["protocol"] = json!(self.pick(&PROTOCOLS));
        }
        // A range's ends fall on a probed port, or right beside one.
        let mut edges = [(); 2].map(|()| self.pick(&PORTS) + self.rng.u16(..3) - 1);
        edges.sort_unstable();
        match self.rng.u32(..7) {
            0 => {}
            1 | 2 => port["port"] = json!(self.pick(&PORTS)),
            3 | 4 => port["port"] = json!(self.pick(&PORT_NAMES)),
            _ => (port["port"], port["endPort"]) = (json!(edges[0]), json!(edges[1])),
        }
        port
    }
}
