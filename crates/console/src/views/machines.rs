//! A cluster's Machines, in replies that stay small however many there are.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Cluster, Condition, Machine, Phase, keys};
use stockman_planner::{Scope, Snapshot};

const PAGE: usize = 50;
/// With more in a zone, only their counts are sent.
const MOST_NAMED: usize = 60;

const ON_ITS_WAY: [&str; 3] = ["Joining", "Rebooting", "ControlPlaneStarting"];

pub struct Filter<'a> {
    pub pool: Option<&'a str>,
    pub search: &'a str,
    pub state: Option<&'a str>,
    pub from: usize,
}

struct Row<'a> {
    name: &'a str,
    machine: &'a Machine,
    pool: &'a str,
    zone: &'a str,
    state: &'static str,
}

fn ready(machine: &Machine) -> Option<&Condition> {
    machine.status.as_ref()?.conditions.get(Condition::READY)
}

fn rows<'a>(
    snapshot: &Snapshot,
    scope: &'a Scope,
    cluster: &Cluster,
) -> impl Iterator<Item = Row<'a>> + use<'a> {
    let pools = scope.pools.iter();
    let is_up_to_date: BTreeMap<_, _> = pools
        .map(|(name, pool)| {
            (name.as_str(), stockman_planner::is_up_to_date(snapshot, cluster, pool))
        })
        .collect();
    scope.machines.iter().map(move |(name, machine)| {
        let pool = machine.labels().get(keys::POOL_LABEL).map_or("", String::as_str);
        // Another controller's Machine has no such condition.
        let is_ready = ready(machine).is_none_or(Condition::holds);
        let is_on_its_way = ready(machine).is_some_and(|own| ON_ITS_WAY.contains(&&*own.reason));
        let state = match machine.phase() {
            _ if machine.metadata.deletion_timestamp.is_some() => "leaving",
            _ if ready(machine).is_some_and(|own| own.reason == "Hibernated") => "stopped",
            Some(Phase::Failed) => "unwell",
            Some(Phase::Running) if !is_ready && is_on_its_way => "starting",
            Some(Phase::Running) if !is_ready => "unwell",
            Some(Phase::Running) if is_up_to_date.get(pool).is_some_and(|is| !is(machine)) => {
                "outdated"
            }
            Some(Phase::Running) => "ready",
            _ => "starting",
        };
        Row {
            name,
            machine,
            pool,
            zone: machine.resolved_spec().map_or("", |own| &own.zone),
            state,
        }
    })
}

fn show(row: Row<'_>) -> Value {
    let Row { name, machine, pool, zone, state } = row;
    let resolved_spec = machine.resolved_spec();
    json!({
        "name": name, "pool": pool, "zone": zone, "state": state,
        "machineType": resolved_spec.map(|own| &own.machine_type.name),
        "version": resolved_spec.and_then(|own| own.version),
        "simulated": resolved_spec.is_some_and(|own| own.simulated),
        "address": machine.internal_address(),
        "created": machine.metadata.creation_timestamp,
        "waiting": ready(machine).filter(|own| !own.holds()).map(|own| &own.message),
    })
}

/// Those that need a look come first.
pub fn page(snapshot: &Snapshot, scope: &Scope, cluster: &Cluster, filter: &Filter<'_>) -> Value {
    let search = filter.search.trim().to_lowercase();
    let is_wanted = |row: &Row<'_>| {
        (row.name.contains(&search) || row.pool.contains(&search))
            && filter.pool.is_none_or(|pool| pool == row.pool)
            && filter.state.is_none_or(|state| state == row.state)
    };
    let mut found: Vec<_> = rows(snapshot, scope, cluster).filter(is_wanted).collect();
    found.sort_by_key(|row| (row.state != "unwell", row.state != "leaving", row.state == "ready"));
    let (total, from) = (found.len(), filter.from.min(found.len().saturating_sub(1)) / PAGE * PAGE);
    let shown: Value = found.into_iter().skip(from).take(PAGE).map(show).collect();
    json!({ "total": total, "from": from, "size": PAGE, "machines": shown })
}

pub fn one(snapshot: &Snapshot, scope: &Scope, cluster: &Cluster, name: &str) -> Option<Value> {
    rows(snapshot, scope, cluster).find(|row| row.name == name).map(show)
}

pub fn control_plane(snapshot: &Snapshot, scope: &Scope, cluster: &Cluster) -> Value {
    rows(snapshot, scope, cluster)
        .filter(|row| row.machine.etcd_membership().is_some())
        .map(show)
        .collect()
}

pub fn by_pool_and_zone(snapshot: &Snapshot, scope: &Scope, cluster: &Cluster) -> Value {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    for row in rows(snapshot, scope, cluster).filter(|row| !row.pool.is_empty()) {
        zones.entry((row.pool, row.zone)).or_default().push((row.name, row.state));
    }
    let zone = |((pool, zone), all): (_, Vec<(&str, &str)>)| {
        let mut counts = BTreeMap::<_, usize>::new();
        all.iter().for_each(|(_, state)| *counts.entry(*state).or_default() += 1);
        let named = (all.len() <= MOST_NAMED).then_some(&all);
        json!({ "pool": pool, "zone": zone, "counts": counts, "machines": named })
    };
    zones.into_iter().map(zone).collect()
}
