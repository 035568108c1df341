//! What a user can look at.

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Power, ProviderId, StoreIdentity, keys};

use super::story::{Result, Story, label, zone_of};

fn print(story: &mut Story, lines: impl IntoIterator<Item = String>) -> Result {
    story.output.extend(lines.into_iter().map(|line| story.names.shorten(&line)));
    Ok(())
}

fn print_sorted(story: &mut Story, lines: Vec<String>) -> Result {
    print(story, lines)?;
    story.output.sort();
    Ok(())
}

pub fn why(story: &mut Story, reference: &str) -> Result {
    let key = story.object(reference)?.key();

    let explanation = story.simulation.why(key.kind, &key.name);
    let chain = explanation.chain.iter().map(|link| format!("{}: {}", link.object, link.message));
    print(story, chain.chain(explanation.advice.map(|advice| format!("to do: {advice}"))))
}

pub fn plan(story: &mut Story) -> Result {
    let mut lines = Vec::new();
    let changes = story.simulation.forecast();
    for change in changes.infrastructure {
        lines.push(format!("{} {}", format!("{:?}", change.action).to_lowercase(), change.what));
    }
    for change in changes.machines {
        let action = format!("{:?}", change.action).to_lowercase();
        let machine = change.machine.as_deref().unwrap_or("a machine");
        let held = change.held.map(|cause| format!(", held: {cause}")).unwrap_or_default();
        let fields = change.fields.join(", ");
        lines.push(format!("{action} {machine} for {} [{fields}]{held}", change.cause));
    }
    print_sorted(story, lines)
}

/// Prints one field, or one line for each entry of a map.
pub fn get(story: &mut Story, reference: &str, path: &str) -> Result {
    let object = json!(story.object(reference)?);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let lines = match path.split('.').fold(&object, |value, field| &value[field]) {
        Value::Null => Vec::new(),
        Value::Object(map) => {
            map.iter().map(|(key, value)| format!("{key}: {}", text(value))).collect()
        }
        value => vec![text(value)],
    };
    print_sorted(story, lines)
}

pub fn conditions(story: &mut Story, reference: &str) -> Result {
    let object = json!(story.object(reference)?);
    let mut lines = Vec::new();
    for condition in object["status"]["conditions"].as_array().into_iter().flatten() {
        let text = |field: &str| condition[field].as_str().unwrap_or_default();
        let line =
            format!("{}={} {}: {}", text("type"), text("status"), text("reason"), text("message"));
        lines.push(line.trim_end_matches([':', ' ']).to_owned());
    }
    print_sorted(story, lines)
}

pub fn machines(story: &mut Story) -> Result {
    let mut lines = Vec::new();
    for machine in story.machines() {
        let phase = json!(machine.phase());
        lines.push(format!(
            "{} {} in zone {}, {}",
            machine.name_any(),
            label(&machine, keys::INSTANCE_TYPE_LABEL).unwrap_or("-"),
            zone_of(&machine),
            phase.as_str().unwrap_or("no phase"),
        ));
    }
    print_sorted(story, lines)
}

/// Leaves out the labels with a prefix, which Stockman puts on every Node.
pub fn nodes(story: &mut Story) -> Result {
    let reality = story.simulation.reality();
    let mut lines = Vec::new();
    for (name, node) in &reality.nodes {
        let mut parts = vec![if reality.is_ready(name) { "Ready" } else { "NotReady" }.to_owned()];
        parts.extend(node.shape.cordoned.then(|| "cordoned".to_owned()));
        let taints = node.shape.taints.iter();
        parts.extend(taints.map(|taint| format!("taint {}:{}", taint.key, taint.effect)));
        let labels = node.shape.labels.iter().filter(|(key, _)| !key.contains('/'));
        parts.extend(labels.map(|(key, value)| format!("label {key}={value}")));
        lines.push(format!("{name} {}", parts.join(", ")));
    }
    drop(reality);
    print_sorted(story, lines)
}

pub fn pods(story: &mut Story) -> Result {
    let reality = story.simulation.reality();
    let mut lines = vec!["a pod is Pending".to_owned(); reality.pending_pods()];
    for pod in &reality.pods {
        let state = match pod.deadline {
            Some(_) => "Terminating",
            None if reality.is_ready(&pod.node) => "Running",
            None => "Unknown",
        };
        lines.push(format!("web-{} {state} on {}", pod.id, pod.node));
    }
    drop(reality);
    print_sorted(story, lines)
}

/// Leaves out the instances that never enrolled, among them those of other stores.
pub fn instances(story: &mut Story) -> Result {
    let mut lines = Vec::new();
    for server in story.simulation.reality().servers.iter().filter(|server| server.enrolled) {
        let instance = &server.instance;
        let power = if instance.power == Power::Stopped { "stopped" } else { "running" };
        let owner = if instance.owner.store == StoreIdentity::nobody() { ", released" } else { "" };
        lines.push(format!("{} {power}{owner}", instance.owner.machine.name));
    }
    print_sorted(story, lines)
}

pub fn etcd(story: &mut Story) -> Result {
    let reality = story.simulation.reality();
    let hosts =
        reality.voters().map(|member| member.server.as_ref().map_or("-", ProviderId::as_str));
    let mut lines: Vec<String> = hosts.map(|host| format!("{host} is a voter")).collect();
    lines.push(format!("the API is {}", if reality.cluster_runs() { "up" } else { "down" }));
    drop(reality);
    print_sorted(story, lines)
}

pub fn objects(story: &mut Story) -> Result {
    let reality = story.simulation.reality();
    let mut lines: Vec<String> = reality.store.objects.keys().map(ToString::to_string).collect();
    lines.extend(reality.credentials.iter().map(|_| "the cluster's credentials".to_owned()));
    drop(reality);
    print_sorted(story, lines)
}

pub fn backups(story: &mut Story) -> Result {
    let storage = story.simulation.reality().backups.clone();
    let mut lines = Vec::new();
    for backup in &storage.borrow().all {
        let before = backup.name.before.map(|step| format!(" before {step:?}").to_lowercase());
        let damaged = if backup.is_damaged { ", damaged" } else { "" };
        let taken = backup.name.taken.strftime("%a %H:%M");
        lines.push(format!("{} {taken}{}{damaged}", backup.policy, before.unwrap_or_default()));
    }
    print(story, lines)
}
