//! What a machine is plugged into.

use stockman_api::{Fault, FaultKind, Subnet};

use super::{domain::FILTER, record::Attachment, rpc::Connection};
use crate::{
    Result,
    cloud::xml::{Paths, leaf, parse},
};

impl Attachment {
    /// A subnet's id is spelt as virt-install's `--network` is.
    pub fn of(subnet: &Subnet) -> Self {
        match subnet.id.as_deref() {
            None => {
                Self::OwnNetwork(format!("stockman-{}", subnet.cidr.to_string().replace('/', "-")))
            }
            Some(id) => match id.strip_prefix("bridge=") {
                Some(bridge) => Self::Bridge(bridge.to_owned()),
                None => Self::Network(id.strip_prefix("network=").unwrap_or(id).to_owned()),
            },
        }
    }
}

/// What one host lacks, another may have, and a person can mend it with no change to the Machine.
pub fn lacking(message: String) -> Fault {
    Fault::new(FaultKind::ZoneFull, message)
}

/// It changes nothing.
pub async fn check(host: &mut Connection, attachment: &Attachment) -> Result<()> {
    if !host.has_filter(FILTER).await? {
        return Err(lacking(format!(
            "it has no network filter {FILTER}; install libvirt-daemon-config-nwfilter"
        )));
    }
    match attachment {
        // Where libvirt cannot say, the domain's start finds it out.
        Attachment::Bridge(name) if host.has_interface(name).await == Ok(false) => {
            Err(lacking(format!("it has no bridge {name:?}; make it, or correct the subnet's id")))
        }
        Attachment::Network(name) => match host.network(name).await? {
            None => Err(lacking(format!(
                "it has no network {name:?}; correct the subnet's id, and for a bridge write bridge=NAME"
            ))),
            Some(network) if !host.network_runs(&network).await? => Err(lacking(format!(
                "its network {name:?} is not started; run `virsh net-start` and `virsh net-autostart`"
            ))),
            Some(_) => Ok(()),
        },
        Attachment::Bridge(_) | Attachment::OwnNetwork(_) => Ok(()),
    }
}

/// The network has NAT and DNS. It needs no DHCP, since each seed holds its machine's address.
pub async fn ensure_own(host: &mut Connection, subnet: &Subnet) -> Result<()> {
    let Attachment::OwnNetwork(name) = Attachment::of(subnet) else { return Ok(()) };
    let network = match host.network(&name).await? {
        Some(network) => network,
        None => {
            let (gateway, prefix) = (subnet.router(), subnet.cidr.prefix_len());
            let rest = format!(
                "<forward mode='nat'/><bridge stp='off'/><ip address='{gateway}' prefix='{prefix}'/>"
            );
            host.define_network(&format!("<network>{}{rest}</network>", leaf("name", name))).await?
        }
    };
    if !host.network_runs(&network).await? {
        host.start_network(&network).await?;
    }
    Ok(())
}

/// `domains` is the XML of each that the host still has.
pub async fn remove_own_if_unused(
    host: &mut Connection,
    attachment: &Attachment,
    domains: &[String],
) -> Result<()> {
    let Attachment::OwnNetwork(name) = attachment else { return Ok(()) };
    for domain in domains {
        let domain = parse(domain)?;
        if domain
            .all("devices/interface/source")
            .iter()
            .any(|source| source.attributes.get("network") == Some(name))
        {
            return Ok(());
        }
    }
    match host.network(name).await? {
        Some(network) => host.remove_network(&network).await,
        None => Ok(()),
    }
}
