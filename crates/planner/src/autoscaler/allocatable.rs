//! What a kubelet will offer to pods, worked out as the kubelet does from its agent's settings.

use serde_json::Value;
use stockman_api::{
    ASSUMED_DISK_GB, EVICTION_MIB, MOST_PODS, Reservation, ResolvedSpec, SHARED_DISK_EVICTION_MIB,
    StringMap,
    quantity::{self, Resources},
};

use crate::pass::Pass;

/// Amounts are in thousandths.
const ONE: i64 = 1000;
const MIB: i64 = ONE << 20;
const GB: i64 = ONE * 1_000_000_000;
/// What a server's file system and partitions take of its disk is about one part in this many.
const DISK_OVERHEAD: i64 = 20;

/// CPUs, memory and disk.
type Amounts = [i64; 3];
const NAMES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const EVICTION_SIGNALS: [&str; 3] = ["", "memory.available", "nodefs.available"];

fn thousandths(amount: u64, unit: i64) -> i64 {
    i64::try_from(amount).unwrap_or(i64::MAX).saturating_mul(unit)
}

/// `kubelet` holds the settings that the user has given.
pub fn expected(
    pass: &Pass<'_>,
    resolved_spec: Option<&ResolvedSpec>,
    kubelet: &Value,
) -> Resources {
    let size = resolved_spec.map(|resolved| resolved.machine_type.clone()).unwrap_or_default();
    let disk = resolved_spec.and_then(|resolved| resolved.root_volume.as_ref());
    let disk = disk.map_or(ASSUMED_DISK_GB, |volume| volume.size_gb);
    let ordered: Amounts =
        [i64::from(size.cpus) * ONE, i64::from(size.memory_mib) * MIB, i64::from(disk) * GB];
    let site = resolved_spec.map(|resolved| resolved.site.as_str());
    let is_server = site
        .and_then(|site| pass.snapshot.sites.get(site))
        .is_some_and(|site| site.capabilities().is_remote);
    let host = site.and_then(|site| pass.snapshot.inventories.get(site)?.shared_host.as_ref());

    let memory_threshold = thousandths(EVICTION_MIB, MIB);
    let amounts = match host {
        Some(host) => {
            let whole = [host.cpus.into(), host.memory_bytes, host.disk_bytes];
            let capacity = whole.map(|amount| thousandths(amount, ONE));
            let surplus =
                [capacity[0] - ordered[0], capacity[1] - ordered[1] - memory_threshold, 0];
            let thresholds = [0, memory_threshold, thousandths(SHARED_DISK_EVICTION_MIB, MIB)];
            left_of(capacity, [surplus.map(|amount| amount.max(0)), [0; 3], thresholds], kubelet)
        }
        // A server's kernel keeps some too. Its first Node shows how much.
        None if is_server => {
            let [cpu, memory, disk] = ordered;
            let capacity = [cpu, memory - memory / 16, disk - disk / DISK_OVERHEAD];
            let daemons = Reservation::for_daemons(size.cpus, size.memory_mib);
            let daemons = [daemons.millicpus.into(), i64::from(daemons.memory_mib) * MIB, 0];
            left_of(capacity, [[0; 3], daemons, [0, memory_threshold, capacity[2] / 10]], kubelet)
        }
        None => ordered,
    };
    let mut all: Resources = NAMES.map(String::from).into_iter().zip(amounts).collect();
    let is_simulated = resolved_spec.is_some_and(|resolved| resolved.simulated);
    let pods = if is_simulated { MOST_PODS.into() } else { most_pods(pass, kubelet) };
    all.insert("pods".to_owned(), thousandths(pods, ONE));
    all
}

/// Each setting that the user gives replaces the agent's own as a whole.
fn left_of(
    capacity: Amounts,
    [system, kube, thresholds]: [Amounts; 3],
    kubelet: &Value,
) -> Amounts {
    let settings = [
        (&kubelet["systemReserved"], NAMES, system),
        (&kubelet["kubeReserved"], NAMES, kube),
        (&kubelet["evictionHard"], EVICTION_SIGNALS, thresholds),
    ];
    [0, 1, 2].map(|part| {
        let kept = settings.iter().map(|(given, names, default)| match given.as_object() {
            Some(given) => {
                given.get(names[part]).and_then(|text| amount(text, capacity[part])).unwrap_or(0)
            }
            None => default[part],
        });
        kept.fold(capacity[part], i64::saturating_sub).max(0)
    })
}

/// Reads a quantity, or a percentage of `capacity`.
fn amount(text: &Value, capacity: i64) -> Option<i64> {
    let text = text.as_str()?;
    let Some(percent) = text.strip_suffix('%') else {
        return quantity::parse(text)?.try_into().ok();
    };
    Some((capacity as f64 * percent.parse::<f64>().ok()? / 100.0) as i64)
}

fn most_pods(pass: &Pass<'_>, kubelet: &Value) -> u64 {
    let built_in = pass.cluster.filter(|cluster| cluster.has_built_in_network());
    let addresses =
        built_in.and_then(|cluster| Some(cluster.foundation()?.pod_addresses_of_a_node()));
    let by_default = addresses.map_or(MOST_PODS, |addresses| addresses.min(MOST_PODS));
    kubelet["maxPods"].as_u64().filter(|most| *most > 0).unwrap_or(by_default.into())
}

/// As quantities, for a status.
pub fn spelled<'a>(amounts: impl IntoIterator<Item = (&'a String, &'a i64)>) -> StringMap {
    let spell = |(name, amount): (&String, &i64)| {
        let text =
            if amount % ONE == 0 { (amount / ONE).to_string() } else { format!("{amount}m") };
        (name.clone(), text)
    };
    amounts.into_iter().map(spell).collect()
}
