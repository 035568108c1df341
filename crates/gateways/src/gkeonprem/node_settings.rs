//! The fields that become a pool's node settings: its own kubelet's, and its cluster's.

use serde::Deserialize;
use serde_json::{Value, json};
use stockman_api::{Cluster, NodePool, Proxy, ProxyAndRegistries, validation};

use super::{
    effects::{self, Edit},
    schema::{get, part},
};
use crate::{
    failure::{Cause, Result},
    model::Offer,
};

pub const KUBELET: &str = "nodePoolConfig.kubeletConfig";
pub const MOST_PODS: &str = "nodeConfig.maxPodsPerNode";
pub const PROXY: &str = "proxy";
/// Google's own bounds.
const PODS_OF_A_NODE: (u32, u32) = (32, 250);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KubeletConfig {
    registry_pull_qps: i32,
    registry_burst: i32,
    serialize_image_pulls_disabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProxyConfig {
    uri: String,
    no_proxy: Vec<String>,
}

/// Sets or removes one setting. One that the operator has given the pool is left as it is.
fn put(pool: &mut NodePool, name: &str, value: Option<Value>) -> Result<()> {
    let mark = format!("kubelet.{name}");
    let given = pool.spec.node.boot.kubelet.as_ref().and_then(Value::as_object);
    let mut settings = given.cloned().unwrap_or_default();
    if settings.contains_key(name) && !effects::is_in_effect(pool, &mark) {
        return Ok(());
    }
    effects::mark(pool, &mark, value.is_some())?;
    let before = match value.clone() {
        Some(value) => settings.insert(name.to_owned(), value),
        None => settings.remove(name),
    };
    if before != value {
        pool.spec.node.boot.kubelet = (!settings.is_empty()).then(|| settings.into());
    }
    Ok(())
}

pub fn apply_kubelet(pool: &mut NodePool, message: &Value) -> Result<()> {
    let given: KubeletConfig = part(message, KUBELET);
    for (field, name, figure) in [
        ("registryPullQps", "registryPullQPS", given.registry_pull_qps),
        ("registryBurst", "registryBurst", given.registry_burst),
    ] {
        if figure < 0 {
            return Err(Cause::Invalid.at(format!("{KUBELET}.{field}"), "it may not be negative"));
        }
        // Protobuf cannot tell a zero from a field that is left out.
        put(pool, name, (figure > 0).then(|| json!(figure)))?;
    }
    put(pool, "serializeImagePulls", given.serialize_image_pulls_disabled.then_some(json!(false)))
}

fn most_pods(message: &Value) -> Option<i64> {
    get(message, MOST_PODS).as_str()?.parse().ok().filter(|most| *most != 0)
}

pub fn check_most_pods(cluster: &Cluster, message: &Value, offer: &Offer) -> Result<()> {
    let Some(wanted) = most_pods(message) else { return Ok(()) };
    let planned = validation::cluster(cluster, &offer.sites, &offer.releases)?.foundation;
    let addresses = cluster.foundation().unwrap_or(&planned).pod_addresses_of_a_node();
    let (least, most) = (PODS_OF_A_NODE.0.min(addresses), PODS_OF_A_NODE.1.min(addresses));
    if (least.into()..=most.into()).contains(&wanted) {
        return Ok(());
    }
    Err(Cause::Invalid.at(MOST_PODS, format!("write a number from {least} to {most}")))
}

fn proxy(message: &Value) -> Option<Proxy> {
    let ProxyConfig { uri, no_proxy } = part(message, PROXY);
    (!uri.is_empty()).then_some(Proxy { url: uri, no_proxy, secret: None })
}

pub fn check_proxy(message: &Value) -> Result<()> {
    let settings = ProxyAndRegistries { proxy: proxy(message), ..Default::default() };
    validation::proxy_and_registries("", &settings).map_err(|_| {
        let fix = "write a uri like http://proxy.example.com:3128, with no password, and one host, domain or range in each noProxy";
        Cause::Invalid.at(PROXY, fix)
    })
}

/// Gives a pool those settings of its cluster's message that the edit writes.
pub fn inherit(pool: &mut NodePool, cluster: &Cluster, edit: &Edit) -> Result<()> {
    let acts = |path| {
        edit.writes(path)
            && (effects::is_in_effect(cluster, path) || !effects::is_set(&edit.after, path))
    };
    if acts(MOST_PODS) {
        put(pool, "maxPods", most_pods(&edit.after).map(Value::from))?;
    }
    let is_operators =
        pool.spec.node.proxy_and_registries.proxy.is_some() && !effects::is_in_effect(pool, PROXY);
    if acts(PROXY) && !is_operators {
        let wanted = proxy(&edit.after);
        effects::mark(pool, PROXY, wanted.is_some())?;
        pool.spec.node.proxy_and_registries.proxy = wanted;
    }
    Ok(())
}
