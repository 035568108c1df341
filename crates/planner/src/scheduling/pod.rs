//! What matters of a pod to where it may run.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector, SelectorExt};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use stockman_api::{
    NodeSelector, StringMap, Taint,
    keys::{DO_NOT_DISRUPT, SAFE_TO_EVICT},
    quantity::{self, Resources},
};
use stockman_devices::{items, text};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// As with the cluster autoscaler, a pod below this starts no machine and keeps none.
const LEAST_PRIORITY: i64 = -10;

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    /// Its controller's uid, or else its own.
    pub family: String,
    pub created: Timestamp,
    pub labels: StringMap,
    pub node: Option<String>,
    /// The scheduler has tried it, and found no node.
    pub is_unschedulable: bool,
    pub is_leaving: bool,
    /// It would not run elsewhere if its node went.
    pub belongs_to_node: bool,
    pub is_expendable: bool,
    /// The autoscaler may not evict it.
    pub is_pinned: bool,
    /// These include the resource `pods`, of which each pod takes one.
    pub requests: Resources,
    pub node_labels: StringMap,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub ports: Vec<Port>,
    pub affinity: Vec<Term>,
    pub anti_affinity: Vec<Term>,
    pub spread: Vec<Spread>,
    /// Each as `namespace/name`.
    pub device_claims: Vec<String>,
    pub volume_claims: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug)]
pub struct Port {
    pub number: u16,
    protocol: String,
    /// `None` for all of the host's addresses.
    address: Option<String>,
}

/// A term of an affinity or a spread: which pods it is about, and the node label that says who is
/// near.
#[derive(Clone, Debug)]
pub struct Term {
    /// `None` matches no pod.
    pub pods: Option<Selector>,
    pub namespaces: Vec<String>,
    pub namespace_labels: Option<Selector>,
    pub key: String,
}

#[derive(Clone, Debug)]
pub struct Spread {
    pub term: Term,
    pub max_skew: u64,
    pub min_domains: u64,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

pub(super) fn read<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

pub(super) fn selector(value: &Value) -> Option<Selector> {
    read::<Option<LabelSelector>>(value)?.try_into().ok()
}

/// A template's limits stand in for the requests that it lacks, as they will in its pods.
fn requests_of(holder: &Value) -> Resources {
    let [limits, requests] =
        ["limits", "requests"].map(|name| read::<StringMap>(&holder["resources"][name]));
    quantity::resources(limits.iter().chain(&requests))
}

fn merge(into: &mut Resources, other: &Resources, combine: fn(i64, i64) -> i64) {
    for (name, amount) in other {
        let total = into.entry(name.clone()).or_default();
        *total = combine(*total, *amount);
    }
}

fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

fn requests(spec: &Value) -> Resources {
    let mut total = Resources::new();
    let mut peak = Resources::new();
    for container in items(&spec["initContainers"]) {
        let mut meanwhile = requests_of(container);
        merge(&mut meanwhile, &total, i64::saturating_add);
        merge(&mut peak, &meanwhile, i64::max);
        if is_sidecar(container) {
            total = meanwhile;
        }
    }
    items(&spec["containers"])
        .for_each(|container| merge(&mut total, &requests_of(container), i64::saturating_add));
    merge(&mut total, &peak, i64::max);
    total.extend(quantity::resources(&read::<StringMap>(&spec["resources"]["requests"])));
    merge(
        &mut total,
        &quantity::resources(&read::<StringMap>(&spec["overhead"])),
        i64::saturating_add,
    );
    total.insert("pods".to_owned(), 1000);
    total.retain(|_, amount| *amount > 0);
    total
}

fn port(port: &Value) -> Option<Port> {
    Some(Port {
        number: port["hostPort"].as_u64()?.try_into().ok().filter(|number| *number > 0)?,
        protocol: port["protocol"].as_str().unwrap_or("TCP").to_owned(),
        address: port["hostIP"]
            .as_str()
            .filter(|address| !["", "0.0.0.0"].contains(address))
            .map(str::to_owned),
    })
}

/// Returns true if every node turned the pod down, or the policy for a class's `suitableNodes` did.
fn was_turned_down(condition: &Value) -> bool {
    condition["type"] == "PodScheduled"
        && (condition["reason"] == "Unschedulable"
            || text(&condition["message"]).contains("suitableNodes"))
}

fn is_pinned(object: &Value) -> bool {
    let annotations = &object["metadata"]["annotations"];
    let may_lose: Vec<&str> =
        text(&annotations[format!("{SAFE_TO_EVICT}-local-volumes")]).split(',').collect();
    let is_local = |volume: &Value| {
        let on_disk = volume["emptyDir"].is_object() && volume["emptyDir"]["medium"] != "Memory";
        (on_disk || volume["hostPath"].is_object()) && !may_lose.contains(&text(&volume["name"]))
    };
    let is_controlled =
        items(&object["metadata"]["ownerReferences"]).any(|owner| owner["controller"] == true);
    match text(&annotations[SAFE_TO_EVICT]) {
        _ if annotations[DO_NOT_DISRUPT] == "true" => true,
        "true" => false,
        "false" => true,
        _ => !is_controlled || items(&object["spec"]["volumes"]).any(is_local),
    }
}

impl Pod {
    /// From a Pod, or a template of one.
    pub fn read(object: &Value) -> Self {
        let meta = &object["metadata"];
        let spec = &object["spec"];
        let status = &object["status"];
        let namespace = text(&meta["namespace"]);
        let name = text(&meta["name"]);
        let labels = read::<StringMap>(&meta["labels"]);
        let term = |rule: &Value| {
            let mut pods = selector(&rule["labelSelector"]);
            let mut namespaces = read::<Vec<String>>(&rule["namespaces"]);
            for key in items(&rule["matchLabelKeys"]).map(text) {
                let same =
                    labels.get(key).map(|value| Expression::Equal(key.to_owned(), value.clone()));
                pods.iter_mut().for_each(|pods| _ = pods.extend(same.clone()));
            }
            let namespace_labels = selector(&rule["namespaceSelector"]);
            if namespaces.is_empty() && namespace_labels.is_none() {
                namespaces.push(namespace.to_owned());
            }
            Term { pods, namespaces, namespace_labels, key: text(&rule["topologyKey"]).to_owned() }
        };
        let spread = |constraint: &Value| Spread {
            term: term(constraint),
            max_skew: constraint["maxSkew"].as_u64().unwrap_or(1),
            min_domains: constraint["minDomains"].as_u64().unwrap_or(1),
            honours_affinity: constraint["nodeAffinityPolicy"] != "Ignore",
            honours_taints: constraint["nodeTaintsPolicy"] == "Honor",
        };
        // One whose claim is yet to be made from its template names a claim that does not exist.
        let device_claim = |entry: &Value| {
            let made =
                items(&status["resourceClaimStatuses"]).find(|made| made["name"] == entry["name"]);
            let claim = made.unwrap_or(entry)["resourceClaimName"].as_str();
            let claim = claim
                .map(str::to_owned)
                .or(made.is_none().then(|| format!("{name}-{}", text(&entry["name"]))));
            Some(format!("{namespace}/{}", claim?))
        };
        let volume_claim =
            |volume: &Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
                Some(claim) => Some(format!("{namespace}/{claim}")),
                None => volume["ephemeral"]
                    .is_object()
                    .then(|| format!("{namespace}/{name}-{}", text(&volume["name"]))),
            };
        let controller = items(&meta["ownerReferences"]).find(|owner| owner["controller"] == true);
        let lasting = items(&spec["containers"])
            .chain(items(&spec["initContainers"]).filter(|container| is_sidecar(container)));
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            family: text(&controller.unwrap_or(meta)["uid"]).to_owned(),
            created: read(&meta["creationTimestamp"]),
            // One that has had others preempted for it is about to be there.
            node: spec["nodeName"]
                .as_str()
                .or(status["nominatedNodeName"].as_str())
                .map(str::to_owned),
            is_unschedulable: items(&status["conditions"]).any(was_turned_down),
            is_leaving: !meta["deletionTimestamp"].is_null(),
            belongs_to_node: !meta["annotations"]["kubernetes.io/config.mirror"].is_null()
                || items(&meta["ownerReferences"]).any(|owner| owner["kind"] == "DaemonSet"),
            is_expendable: spec["priority"]
                .as_i64()
                .is_some_and(|priority| priority < LEAST_PRIORITY),
            is_pinned: is_pinned(object),
            requests: requests(spec),
            node_labels: read(&spec["nodeSelector"]),
            node_affinity: read(&spec["affinity"]["nodeAffinity"][REQUIRED]),
            tolerations: read(&spec["tolerations"]),
            ports: lasting
                .flat_map(|container| items(&container["ports"]))
                .filter_map(port)
                .collect(),
            affinity: items(&spec["affinity"]["podAffinity"][REQUIRED]).map(term).collect(),
            anti_affinity: items(&spec["affinity"]["podAntiAffinity"][REQUIRED])
                .map(term)
                .collect(),
            spread: items(&spec["topologySpreadConstraints"])
                .filter(|constraint| constraint["whenUnsatisfiable"] == "DoNotSchedule")
                .map(spread)
                .collect(),
            device_claims: items(&spec["resourceClaims"]).filter_map(device_claim).collect(),
            volume_claims: items(&spec["volumes"]).filter_map(volume_claim).collect(),
            labels,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.node.is_none()
            && self.is_unschedulable
            && !(self.is_leaving || self.belongs_to_node || self.is_expendable)
    }

    /// It would need another node if its own went.
    pub fn must_move(&self) -> bool {
        !(self.is_leaving || self.belongs_to_node || self.is_expendable)
    }

    pub fn selects(&self, name: &str, labels: &StringMap) -> bool {
        self.node_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(name, labels))
    }

    /// Returns the first taint that keeps the pod off a node.
    pub fn barred_by<'t>(&self, taints: &'t [Taint]) -> Option<&'t Taint> {
        taints.iter().find(|taint| {
            taint.effect != "PreferNoSchedule"
                && !self.tolerations.iter().any(|toleration| toleration.covers(taint))
        })
    }
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists"
                || self.value == taint.value.as_deref().unwrap_or_default())
    }
}

impl Port {
    pub fn clashes(&self, other: &Port) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

impl Term {
    pub fn matches(&self, pod: &Pod, namespace_labels: Option<&StringMap>) -> bool {
        let by_labels = || {
            self.namespace_labels.as_ref().is_some_and(|selector| {
                selector.matches(namespace_labels.unwrap_or(&StringMap::new()))
            })
        };
        self.pods.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && (self.namespaces.contains(&pod.namespace) || by_labels())
    }
}
