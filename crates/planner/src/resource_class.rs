//! Keeps a DeviceClass in the cluster for each ResourceClass.
//!
//! A DeviceClass cannot name nodes. So the agent marks its devices with each `suitableNodes` that its
//! Node meets, and the class selects that mark. A vendor's driver marks nothing, so there a policy
//! refuses to let a claim be allocated on any other Node.

use jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{
    Cluster, Condition, DEVICE_API, Digest, Kind, NodeSelector, ResourceClass,
    ResourceClassParameters, SUITS, StringMap, keys,
};
use stockman_devices::class::{self, UNSTRUCTURED};

use crate::{Outcome, Scope, Task, Verb, Waiting, objects::Managed, pass::Pass};

/// A class is applied again this often, so that an edit or a deletion inside the cluster does not
/// last.
const APPLY_AGAIN: SignedDuration = SignedDuration::from_mins(1);

pub fn serves_devices(cluster: &Cluster) -> bool {
    cluster.foundation().is_some_and(|foundation| foundation.version.has_resource_slices())
}

pub fn suitable_nodes(scope: &Scope) -> impl Iterator<Item = (&str, &NodeSelector)> {
    scope
        .classes
        .iter()
        .filter_map(|(name, class)| Some((name.as_str(), class.spec.suitable_nodes.as_ref()?)))
}

/// Returns the marks that the devices of a Node with that name and those labels get.
pub fn marks(scope: &Scope, name: &str, labels: &StringMap) -> Vec<String> {
    let mut all: Vec<String> = suitable_nodes(scope)
        .filter(|(_, selector)| selector.matches(name, labels))
        .map(|(_, selector)| selector.mark())
        .collect();
    all.sort();
    all.dedup();
    all
}

pub fn plan(pass: &mut Pass<'_>) {
    for parameters in pass.scope.class_parameters.values() {
        let mut status = parameters.status.clone().unwrap_or_default();
        // Checking selectors is slow, and only a new spec can change the result.
        let is_known = status.observed_generation == parameters.metadata.generation
            && status.conditions.holds(Condition::READY);
        let outcome = if is_known { Ok(()) } else { class::filters(parameters).map(drop) };
        status.observed_generation = parameters.metadata.generation;
        let (kind, outcome) = (Kind::ResourceClassParameters, outcome.map_err(Into::into));
        pass.conclude(kind, parameters, &mut status.conditions, &outcome);
        if parameters.status.as_ref() != Some(&status) {
            let status = Some(status);
            pass.write(
                Verb::UpdateStatus,
                ResourceClassParameters { status, ..parameters.clone() },
            );
        }
    }
    for class in pass.scope.classes.values() {
        let mut status = class.status.clone().unwrap_or_default();
        status.observed_generation = class.metadata.generation;
        let outcome =
            if class.is_deleting() { withdraw(pass, class) } else { reconcile(pass, class) };
        let (holds, reason, message) = match class.spec.structured_parameters {
            Some(true) => (true, "AsExpected", ""),
            _ => (false, "AllocatedByScheduler", UNSTRUCTURED),
        };
        status.conditions.set(Condition::new(
            "Structured",
            holds,
            reason,
            message.to_owned(),
            pass.now,
        ));
        pass.conclude(Kind::ResourceClass, class, &mut status.conditions, &outcome);
        if class.status.as_ref() != Some(&status) {
            pass.write(Verb::UpdateStatus, ResourceClass { status: Some(status), ..class.clone() });
        }
    }
}

fn reconcile(pass: &mut Pass<'_>, resource_class: &ResourceClass) -> Outcome {
    let cluster = pass.live_cluster().ok_or(Waiting::NoCluster)?;
    if !resource_class.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, resource_class.with_finalizer(keys::FINALIZER));
        return Err(Waiting::Preparing);
    }
    let parameters = resource_class
        .spec
        .parameters_ref
        .as_ref()
        .map(|to| class::resolve(to, pass.scope.class_parameters.values()))
        .transpose()?;
    let nodes = pass.nodes()?;
    if !serves_devices(cluster) {
        return Err(Waiting::NoDeviceApi);
    }
    let driver = class::driver(&resource_class.spec.driver_name);
    let types = pass
        .snapshot
        .sites
        .get(&cluster.spec.site)
        .into_iter()
        .flat_map(|site| &site.spec.machine_types);
    let groups: Vec<_> = types.flat_map(|size| &size.devices).collect();
    let group = groups.iter().find(|group| group.driver() == driver);
    let is_the_agents =
        group.is_some() && groups.iter().all(|group| group.driver() != driver || !group.vendor);
    let suitable = resource_class.spec.suitable_nodes.as_ref();
    let allowed: Option<Vec<&String>> = suitable.filter(|_| !is_the_agents).map(|suitable| {
        nodes
            .iter()
            .filter(|(name, node)| suitable.matches(name, &node.shape.labels))
            .map(|(name, _)| name)
            .collect()
    });

    // Translating selectors is slow, so it waits until something has changed.
    let source = Digest::of_json(&(
        &resource_class.spec,
        resource_class.labels(),
        parameters.map(|parameters| &parameters.spec),
        &allowed,
    ));
    let kept =
        pass.scope.kept.get(resource_class.uid_str()).filter(|(digest, _)| *digest == source);
    if kept.is_none_or(|(_, at)| pass.now.duration_since(*at).abs() > APPLY_AGAIN) {
        let mut class = class::device_class(resource_class, parameters)?;
        let marked = suitable.filter(|_| is_the_agents).map(|selector| {
            class::cel(format!("{:?} in device.attributes[{SUITS:?}]", selector.mark()))
        });
        class["spec"]["selectors"]
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.extend(marked.clone()));
        let guard = guard(&resource_class.name_any(), allowed.as_deref().unwrap_or_default());
        let (wanted, unwanted) = if allowed.is_some() {
            ([guard, vec![class]].concat(), Vec::new())
        } else {
            (vec![class], guard)
        };
        let task =
            Task::Keep { uid: resource_class.uid_str().to_owned(), source, wanted, unwanted };
        match pass.wait_for(task, "write its DeviceClass", Waiting::Preparing) {
            Waiting::Preparing if kept.is_some() => {}
            waiting => return Err(waiting),
        }
    }
    if group.is_none() && !cluster.is_external() {
        let mut known: Vec<&str> = groups.iter().map(|group| group.driver()).collect();
        known.sort_unstable();
        known.dedup();
        return Err(Waiting::UnknownDriver {
            fix: stockman_api::validation::suggest(&driver, known),
            driver,
        });
    }
    Ok(())
}

fn withdraw(pass: &mut Pass<'_>, resource_class: &ResourceClass) -> Outcome {
    let source = Digest::of("withdrawn");
    let is_gone =
        pass.scope.kept.get(resource_class.uid_str()).is_some_and(|(digest, _)| *digest == source);
    if !is_gone && pass.live_cluster().is_some_and(serves_devices) {
        let class = json!({ "apiVersion": DEVICE_API, "kind": "DeviceClass", "metadata": { "name": resource_class.name_any() } });
        let unwanted = [vec![class], guard(&resource_class.name_any(), &[])].concat();
        let task = Task::Keep {
            uid: resource_class.uid_str().to_owned(),
            source,
            wanted: Vec::new(),
            unwanted,
        };
        return Err(pass.wait_for(task, "delete its DeviceClass", Waiting::Withdrawing));
    }
    if resource_class.has_finalizer(keys::FINALIZER) {
        pass.write(Verb::Update, resource_class.without_finalizer(keys::FINALIZER));
    }
    Err(Waiting::Withdrawing)
}

/// A policy and its binding, which let the class's devices be allocated only on those Nodes.
fn guard(class: &str, nodes: &[&String]) -> Vec<Value> {
    let name = format!("suitable-nodes-{}.stockman.dev", Digest::of(class).suffix());
    let object = |kind: &str, spec: Value| json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": name }, "spec": spec });
    let rule = json!({ "apiGroups": ["resource.k8s.io"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["resourceclaims/status"] });
    let allocates = format!(
        "!oldObject.?status.?allocation.hasValue() && object.?status.?allocation.?devices.?results.orValue([]).exists(d, \
         object.spec.devices.requests.exists(r, has(r.exactly) ? r.name == d.request && r.exactly.deviceClassName == {class:?} \
         : r.firstAvailable.exists(s, r.name + '/' + s.name == d.request && s.deviceClassName == {class:?})))"
    );
    let is_suitable = format!(
        "object.status.allocation.?nodeSelector.?nodeSelectorTerms.orValue([]).exists(t, \
         t.?matchFields.orValue([]).exists(f, f.values.all(n, n in {})))",
        json!(nodes)
    );
    let message = format!(
        "that node is not among the suitableNodes of class {class}; give the pod a matching node affinity"
    );
    let policy = json!({
        "matchConstraints": { "resourceRules": [rule] },
        "matchConditions": [{ "name": "allocates-from-the-class", "expression": allocates }],
        "validations": [{ "expression": is_suitable, "message": message }],
    });
    let binding = json!({ "policyName": name, "validationActions": ["Deny"] });
    vec![
        object("ValidatingAdmissionPolicy", policy),
        object("ValidatingAdmissionPolicyBinding", binding),
    ]
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::fixtures::*;

    const OWN_DRIVER: &str = "devices.stockman.dev";

    /// The Site has one kind of device. The class suits the Node `fast`, and not the Node `slow`.
    fn fleet(is_vendors: bool, patch: Value) -> Fleet {
        let mut fleet = Fleet::new();
        let devices = json!([{ "name": "gpu", "vendor": is_vendors }]);
        let machine_type =
            json!({ "name": "small", "cpus": 2, "memoryMiB": 4096, "devices": devices });
        fleet.add(site(json!({ "spec": { "machineTypes": [machine_type] } })));
        fleet.add_node("slow");
        fleet.add_node("fast").shape.labels.insert("tier".to_owned(), "fast".to_owned());
        let rule = json!({ "key": "tier", "operator": "In", "values": ["fast"] });
        let suitable = json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] });
        let spec = json!({ "driverName": OWN_DRIVER, "suitableNodes": suitable });
        fleet.add(patched::<ResourceClass>(
            json!({ "metadata": metadata("gpu"), "spec": spec }),
            patch,
        ));
        fleet
    }

    fn run(fleet: &Fleet) -> crate::Plan {
        let mut pass = fleet.pass();
        plan(&mut pass);
        pass.plan
    }

    /// Notes the task as done that many minutes ago, and returns the objects to apply and to delete.
    fn apply(fleet: &mut Fleet, minutes: i64) -> (Vec<Value>, Vec<Value>) {
        let Some(Task::Keep { uid, source, wanted, unwanted }) = run(fleet).tasks.pop() else {
            panic!("nothing is applied")
        };
        fleet.scope().kept.insert(uid, (source, minutes_ago(minutes)));
        (wanted, unwanted)
    }

    #[test]
    fn the_agents_devices_are_selected_by_the_mark_of_a_suitable_node() {
        let mut fleet = fleet(false, json!({}));
        let (wanted, unwanted) = apply(&mut fleet, 0);
        assert_eq!((wanted.len(), unwanted.len()), (1, 2));
        let marks_of = |fleet: &mut Fleet, tier: &str| {
            marks(fleet.scope(), "node", &[("tier".to_owned(), tier.to_owned())].into())
        };
        assert!(
            wanted[0]["spec"]["selectors"].to_string().contains(&marks_of(&mut fleet, "fast")[0])
        );
        assert!(marks_of(&mut fleet, "slow").is_empty());
    }

    #[test]
    fn a_vendors_devices_are_guarded_by_a_policy_that_is_applied_before_the_class() {
        let (wanted, unwanted) = apply(&mut fleet(true, json!({})), 0);
        let kinds: Vec<&Value> = wanted.iter().map(|object| &object["kind"]).collect();
        assert_eq!(
            kinds,
            ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "DeviceClass"]
        );
        assert!(unwanted.is_empty());
        let rule = wanted[0]["spec"]["validations"][0]["expression"].as_str().unwrap();
        assert!(rule.contains(r#"n in ["fast"]"#), "{rule}");
    }

    #[test]
    fn a_class_is_applied_again_from_time_to_time_and_stays_ready_meanwhile() {
        let mut fleet = fleet(false, json!({}));
        assert!(!run(&fleet).waiting.is_empty());
        apply(&mut fleet, 2);
        assert!(run(&fleet).waiting.is_empty());
        apply(&mut fleet, 0);
        assert!(run(&fleet).tasks.is_empty());
    }

    #[test]
    fn an_unknown_driver_and_an_old_cluster_are_named() {
        let mut fleet = fleet(false, json!({ "spec": { "driverName": "gpu.example.com" } }));
        apply(&mut fleet, 0);
        let waiting = |fleet: &Fleet| run(fleet).waiting.into_values().next();
        assert!(matches!(waiting(&fleet), Some(Waiting::UnknownDriver { .. })));
        fleet.add(cluster(json!({ "status": { "foundation": { "version": "1.33.0" } } })));
        assert_eq!(waiting(&fleet), Some(Waiting::NoDeviceApi));
    }

    #[test]
    fn a_deleted_class_keeps_its_finalizer_until_its_objects_have_gone() {
        let mut fleet = fleet(true, json!({ "metadata": { "deletionTimestamp": now() } }));
        let is_released =
            |fleet: &Fleet| run(fleet).writes.values().any(|write| write.verb == Verb::Update);
        assert!(!is_released(&fleet));
        let (wanted, unwanted) = apply(&mut fleet, 0);
        assert_eq!((wanted.len(), unwanted.len()), (0, 3));
        assert!(is_released(&fleet));
    }
}
