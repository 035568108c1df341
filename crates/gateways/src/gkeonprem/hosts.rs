//! The bare-metal API's addresses, on a Site that has such hosts.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use stockman_api::{Amount, ControlPlane, Endpoint, NodePoolSpec};

use super::{
    flavour::Flavour,
    shape::{get, set},
};
use crate::failure::{Cause, Result};

pub const VIP: &str = "loadBalancer.vipConfig.controlPlaneVip";

fn address(field: &str, given: &Value) -> Result<Option<Ipv4Addr>> {
    let parse =
        |text: &str| text.parse().map_err(|_| Cause::Invalid.at(field, "write an IPv4 address"));
    given.as_str().filter(|text| !text.is_empty()).map(parse).transpose()
}

/// A pool that another door made shows its machines as entries with no address.
fn addresses(wanted: &Value, path: &str) -> Result<Vec<Ipv4Addr>> {
    let entries = get(wanted, path).as_array().into_iter().flatten().enumerate();
    let each =
        entries.map(|(index, entry)| address(&format!("{path}[{index}].nodeIp"), &entry["nodeIp"]));
    each.filter_map(Result::transpose).collect()
}

/// Each with whatever else its client said of it.
pub fn show(shown: &mut Value, path: &str, hosts: &[Ipv4Addr]) {
    let kept = get(shown, path).as_array().cloned().unwrap_or_default();
    let entry = |host: &Ipv4Addr| {
        kept.iter()
            .find(|own| own["nodeIp"] == host.to_string())
            .cloned()
            .unwrap_or(json!({ "nodeIp": host }))
    };
    if !hosts.is_empty() && get(shown, path).as_str().is_none() {
        set(shown, path, hosts.iter().map(entry).collect());
    }
}

pub fn absorb_control_plane(plane: &mut ControlPlane, wanted: &Value, is_new: bool) -> Result<()> {
    if is_new || plane.dedicated {
        plane.hosts = addresses(wanted, Flavour::BARE_METAL.control_plane)?;
    }
    let vip = address(VIP, get(wanted, VIP))?;
    if !is_new {
        let balancer = plane.endpoint.as_ref().and_then(|own| own.split(':').next()?.parse().ok());
        return match plane.virtual_address.or(balancer).zip(vip) {
            Some((own, given)) if own != given => {
                Err(Cause::Invalid.at(VIP, "it cannot change; make a new cluster instead"))
            }
            _ => Ok(()),
        };
    }
    plane.dedicated = true;
    if *get(wanted, "loadBalancer.manualLbConfig.enabled") == true {
        let port = get(wanted, "loadBalancer.portConfig.controlPlaneLoadBalancerPort")
            .as_u64()
            .filter(|port| *port > 0);
        plane.endpoint = vip.map(|vip| format!("{vip}:{}", port.unwrap_or(Endpoint::PORT.into())));
    } else {
        plane.virtual_address = vip;
    }
    Ok(())
}

pub fn absorb_pool(spec: &mut NodePoolSpec, wanted: &Value, is_new: bool) -> Result<()> {
    spec.hosts = addresses(wanted, Flavour::BARE_METAL.replicas)?;
    // It has no host to spare, so each machine goes before the next takes its place.
    if is_new {
        (spec.rollout.max_surge, spec.rollout.max_unavailable) =
            (Amount::Number(0), Amount::Number(1));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_control_planes_address_cannot_change() {
        for is_manual in [false, true] {
            let wanted = |vip| json!({ "loadBalancer": { "vipConfig": { "controlPlaneVip": vip }, "manualLbConfig": { "enabled": is_manual } } });
            let mut plane = ControlPlane::default();
            absorb_control_plane(&mut plane, &wanted("10.0.0.1"), true).unwrap();
            absorb_control_plane(&mut plane, &wanted("10.0.0.1"), false).unwrap();
            let refusal = absorb_control_plane(&mut plane, &wanted("10.0.0.2"), false).unwrap_err();
            assert_eq!(refusal.field.as_deref(), Some(VIP));
        }
    }
}
