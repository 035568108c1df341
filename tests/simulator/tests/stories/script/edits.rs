//! What users and other controllers do.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Kind, Object};
use stockman_planner::{NodeHealth, Verb, Volume};
use stockman_simulator::{Event, ReleaseChange};

use super::{
    faults::{Position, position, with_server},
    story::{Result, Story, ensure, kind_and_name},
};

fn yaml(text: &str) -> Result<Value> {
    serde_saphyr::from_str(text).map_err(|error| format!("this is not YAML: {error}").into())
}

fn parse(kind: Kind, object: &Value) -> Result<Object> {
    kind.parse(object).map_err(|error| format!("this is not a valid {kind}: {error}").into())
}

/// Refuses a misspelt field, which parsing would drop in silence.
fn check_fields(schema: &Value, value: &Value) -> Result {
    for item in value.as_array().into_iter().flatten() {
        check_fields(&schema["items"], item)?;
    }
    let Some(known) = schema["properties"].as_object() else { return Ok(()) };
    for (field, inner) in value.as_object().into_iter().flatten() {
        let fields = || known.keys().cloned().collect::<Vec<_>>().join(", ");
        ensure(known.contains_key(field), || format!("no field {field}; there are {}", fields()))?;
        check_fields(&known[field], inner)?;
    }
    Ok(())
}

/// Merges the value into the field, whose path starts at `spec` unless it starts with `status`.
pub fn set(story: &mut Story, reference: &str, path: &str, value: &str) -> Result {
    let stored = story.object(reference)?;
    let mut patch = path.rsplit('.').fold(yaml(value)?, |inner, field| json!({ field: inner }));
    let is_status = patch.get("status").is_some();
    if !is_status {
        patch = json!({ "spec": patch });
    }
    check_fields(&stored.kind().schema(), &patch)?;
    let mut edited = json!(stored);
    json_patch::merge(&mut edited, &patch);
    match parse(stored.kind(), &edited)? {
        edited if is_status => story.simulation.write(Verb::UpdateStatus, edited),
        Object::Cluster(cluster) => {
            story.simulation.edit_cluster(|spec| spec.clone_from(&cluster.spec));
            let is_stored = matches!(story.object(reference)?, Object::Cluster(own) if own.spec == cluster.spec);
            ensure(is_stored, || "the store would refuse this version".to_owned())?;
        }
        edited => story.simulation.write(Verb::Update, edited),
    }
    Ok(())
}

pub fn create(story: &mut Story, reference: &str, document: &str) -> Result {
    let (kind, name) = kind_and_name(reference)?;
    ensure(story.object(reference).is_err(), || format!("{reference} exists already"))?;
    let mut object = yaml(document)?;
    json_patch::merge(&mut object, &json!({ "metadata": { "name": name } }));
    check_fields(&kind.schema()["properties"]["spec"], &object["spec"])?;
    parse(kind, &object)?;
    story.simulation.create(kind, object["metadata"].take(), object["spec"].take());
    Ok(())
}

/// A value of `uid:NAME` stands for that object's uid, even after a machine has gone.
pub fn annotate(story: &mut Story, reference: &str, key: &str, value: &str) -> Result {
    let mut object = story.object(reference)?;
    let value = match value.strip_prefix("uid:") {
        Some(other) if story.names.real(value) == value => {
            story.object(other)?.meta().uid.clone().unwrap()
        }
        _ => story.names.real(value.trim_matches('"')).to_owned(),
    };
    object.meta_mut().annotations.get_or_insert_default().insert(key.to_owned(), value);
    story.simulation.write(Verb::Update, object);
    Ok(())
}

pub fn delete(story: &mut Story, reference: &str) -> Result {
    // The checker has to be told when it is the user who takes a worker away.
    if let Ok(Position::Worker(index)) = position(story, reference) {
        return story.apply(Event::Delete(index));
    }
    let object = story.object(reference)?;
    story.simulation.write(Verb::Delete, object);
    Ok(())
}

pub fn release(story: &mut Story, change: &str) -> Result {
    story.apply(Event::NewRelease(match change {
        "agent" => ReleaseChange::Agent,
        "shim" => ReleaseChange::Shim,
        "broken-etcd" => ReleaseChange::BrokenEtcd,
        "broken-kubelet" => ReleaseChange::BrokenKubelet,
        _ => return Err("a release brings agent, shim, broken-etcd or broken-kubelet".into()),
    }))
}

/// The volume is tied to its Node by a driver's own topology key, as local CSI drivers do it.
pub fn add_local_volume(story: &mut Story, machine: &str) -> Result {
    let node = story.machine(machine)?.name_any();
    let rule = json!({ "key": "topology.example.com/node", "operator": "In", "values": [node] });
    let nodes = json!({ "nodeSelectorTerms": [{ "matchExpressions": [rule] }] });
    let volume = Volume {
        claim: Some("shop/orders".to_owned()),
        nodes: serde_json::from_value(nodes).unwrap(),
        ..Volume::default()
    };
    story.simulation.reality().contents.volumes.insert("disk".to_owned(), volume);
    with_server(story, machine, |server| server.has_volume = true)
}

pub fn attach_volume(story: &mut Story, machine: &str) -> Result {
    let name = story.machine(machine)?.name_any();
    let mut reality = story.simulation.reality();
    reality.nodes.get_mut(&name).ok_or("that machine has no Node")?.attached_volumes += 1;
    Ok(())
}

pub fn register_node(story: &mut Story, name: &str, provider_id: &str) -> Result {
    let mut reality = story.simulation.reality();
    let health = NodeHealth::Ready { since: reality.now, heartbeat: reality.now };
    reality.set_health(name.to_owned(), Some(provider_id.into()), health);
    Ok(())
}
