//! The bare-metal API's addresses, on a Site that has such hosts.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use stockman_api::{Amount, ControlPlane, Endpoint, NodePoolSpec};

use super::{
    flavour::Flavour,
    messages::{LoadBalancer, NodeEntry},
    node_configs::entries,
    schema::{get, part, set},
};
use crate::failure::{Cause, Result};

pub const VIP: &str = "loadBalancer.vipConfig.controlPlaneVip";

fn address(field: &str, given: Option<&str>) -> Result<Option<Ipv4Addr>> {
    let parse =
        |text: &str| text.parse().map_err(|_| Cause::Invalid.at(field, "write an IPv4 address"));
    given.filter(|text| !text.is_empty()).map(parse).transpose()
}

/// A pool that another API made shows its machines as entries with no address.
fn addresses(wanted: &Value, path: &str) -> Result<Vec<Ipv4Addr>> {
    let mut found = Vec::new();
    for (index, entry) in entries(wanted, path).iter().enumerate() {
        found.extend(address(&format!("{path}[{index}].nodeIp"), entry.node_ip.as_deref())?);
    }
    Ok(found)
}

/// Lists each host with whatever else its client said of it.
pub fn to_wire(shown: &mut Value, path: &str, hosts: &[Ipv4Addr]) {
    let kept = entries(shown, path);
    let entry = |host: &Ipv4Addr| {
        let node_ip = Some(host.to_string());
        let known = kept.iter().find(|entry| entry.node_ip == node_ip).cloned();
        known.unwrap_or(NodeEntry { node_ip, ..NodeEntry::default() })
    };
    if !hosts.is_empty() && get(shown, path).as_str().is_none() {
        set(shown, path, json!(hosts.iter().map(entry).collect::<Vec<_>>()));
    }
}

pub fn control_plane_from_wire(
    plane: &mut ControlPlane,
    wanted: &Value,
    is_new: bool,
) -> Result<()> {
    if is_new || plane.dedicated {
        plane.hosts = addresses(wanted, Flavour::BARE_METAL.control_plane)?;
    }
    let load_balancer: LoadBalancer = part(wanted, "loadBalancer");
    let vip = address(VIP, load_balancer.vip_config.control_plane_vip.as_deref())?;
    if !is_new {
        let balancer = plane.endpoint.as_ref().and_then(|own| own.split(':').next()?.parse().ok());
        return match plane.virtual_address.or(balancer).zip(vip) {
            Some((settled, given)) if settled != given => {
                Err(Cause::Invalid.at(VIP, "it cannot change; make a new cluster instead"))
            }
            _ => Ok(()),
        };
    }
    plane.dedicated = true;
    if load_balancer.manual_lb_config.enabled {
        let port =
            load_balancer.port_config.control_plane_load_balancer_port.filter(|port| *port > 0);
        plane.endpoint = vip.map(|vip| format!("{vip}:{}", port.unwrap_or(Endpoint::PORT.into())));
    } else {
        plane.virtual_address = vip;
    }
    Ok(())
}

pub fn pool_from_wire(spec: &mut NodePoolSpec, wanted: &Value, is_new: bool) -> Result<()> {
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
            control_plane_from_wire(&mut plane, &wanted("10.0.0.1"), true).unwrap();
            control_plane_from_wire(&mut plane, &wanted("10.0.0.1"), false).unwrap();
            let refusal =
                control_plane_from_wire(&mut plane, &wanted("10.0.0.2"), false).unwrap_err();
            assert_eq!(refusal.field.as_deref(), Some(VIP));
        }
    }
}
