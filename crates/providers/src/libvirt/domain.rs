//! A machine's domain, as XML.

use std::net::Ipv4Addr;

use serde_json::json;
use stockman_api::{Fault, FaultKind, MachineId};
use xml::escape::escape_str_attribute as quoted;

use super::record::{Attachment, Record};
use crate::{
    Result,
    cloud::xml::{Paths, leaf, parse},
};

/// The prefix and the XML namespace of the metadata.
pub const METADATA: (&str, &str) = ("stockman", "https://stockman.dev/libvirt/1");
/// libvirt's own filter, which drops what a machine sends under an address that is not its own.
pub const FILTER: &str = "clean-traffic";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accelerator {
    Kvm,
    /// QEMU's emulation, which is many times slower.
    Software,
}

impl Accelerator {
    pub fn of(capabilities: &str) -> Result<Self> {
        let capabilities = parse(capabilities)?;
        let architectures = capabilities.all("guest/arch");
        let own = architectures
            .iter()
            .find(|one| one.attributes.get("name").is_some_and(|name| name == "x86_64"));
        let Some(own) = own.filter(|_| capabilities.text("host/cpu/arch") == "x86_64") else {
            let message = format!(
                "it is an {} host that cannot run x86-64 guests; use an x86-64 host, and install qemu-system-x86",
                capabilities.text("host/cpu/arch")
            );
            return Err(Fault::new(FaultKind::ZoneFull, message));
        };
        let has_kvm = own
            .all("domain")
            .iter()
            .any(|one| one.attributes.get("type").is_some_and(|kind| kind == "kvm"));
        Ok(if has_kvm { Self::Kvm } else { Self::Software })
    }
}

/// The paths of a machine's files on its host.
pub struct Files {
    pub disk: String,
    pub seed: String,
    pub console: String,
}

/// It follows from the address, so that no neighbour's cache is wrong when that is used again.
pub fn hardware_address(address: Ipv4Addr) -> String {
    address.octets().iter().fold("52:53".to_owned(), |text, byte| format!("{text}:{byte:02x}"))
}

/// The element without its namespace, as libvirt takes it for a change.
pub fn metadata(record: &Record) -> String {
    leaf("machine", json!(record.pairs()))
}

pub fn record_in(domain: &str) -> Option<Record> {
    let domain = parse(domain).ok()?;
    let own = domain
        .all("metadata/machine")
        .into_iter()
        .find(|one| one.namespace.as_deref() == Some(METADATA.1))?;
    // A copy made by virt-clone has the metadata too, and another uuid.
    Record::read(serde_json::from_str(&own.text("")).ok()?)
        .filter(|record| record.uid() == domain.text("uuid"))
}

pub fn xml(
    machine: &MachineId,
    record: &Record,
    files: &Files,
    accelerator: Accelerator,
) -> String {
    let layout = &record.layout;
    let (kind, cpu) = match accelerator {
        Accelerator::Kvm => ("kvm", "<cpu mode='host-passthrough'/>"),
        // The oldest that today's distributions run on. Newer ones' vector units are slow to emulate.
        Accelerator::Software => {
            ("qemu", "<cpu mode='custom' check='none'><model>Nehalem</model></cpu>")
        }
    };
    let (link, source) = match &layout.attachment {
        Attachment::Bridge(name) => ("bridge", name),
        Attachment::Network(name) | Attachment::OwnNetwork(name) => ("network", name),
    };
    let addresses: String = [layout.address]
        .iter()
        .chain(&layout.endpoint)
        .map(|address| format!("<parameter name='IP' value='{address}'/>"))
        .collect();
    let (prefix, namespace) = METADATA;
    format!(
        "<domain type='{kind}'>
  {name}
  {uuid}
  <metadata><{prefix}:machine xmlns:{prefix}='{namespace}'>{tags}</{prefix}:machine></metadata>
  <memory unit='MiB'>{memory}</memory>
  <vcpu>{cpus}</vcpu>
  <os><type arch='x86_64' machine='q35'>hvm</type><bios useserial='yes'/></os>
  <features><acpi/><apic/></features>
  {cpu}
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' discard='unmap'/><source file='{disk}'/>
      <target dev='vda' bus='virtio'/><boot order='1'/>
    </disk>
    <disk type='file' device='disk'>
      <driver name='qemu' type='raw'/><source file='{seed}'/><target dev='vdb' bus='virtio'/><readonly/>
    </disk>
    <interface type='{link}'>
      <source {link}='{source}'/><mac address='{mac}'/><model type='virtio'/><rom enabled='no'/>
      <target dev='{tap}'/>
      <filterref filter='{FILTER}'>{addresses}</filterref>
    </interface>
    <serial type='pty'><log file='{console}' append='on'/></serial>
    <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
  </devices>
</domain>",
        name = leaf("name", format!("{}.{}.{:.8}", machine.name, machine.namespace, machine.uid.as_str())),
        uuid = leaf("uuid", machine.uid.as_str()),
        tags = quoted(&json!(record.pairs()).to_string()),
        memory = layout.memory_mib,
        cpus = layout.cpus,
        disk = quoted(&files.disk),
        seed = quoted(&files.seed),
        console = quoted(&files.console),
        source = quoted(source),
        tap = quoted(&format!("sm{:.13}", machine.uid.as_str())),
        mac = hardware_address(layout.address),
    )
}

#[cfg(test)]
mod tests {
    use super::{super::record::Layout, *};
    use crate::{
        cloud::tags::Tagger,
        testing::{owner, site},
    };

    #[test]
    fn a_domain_carries_its_record_whatever_the_names_hold_and_a_copy_does_not() {
        let odd = "a'\"<&>";
        let layout = Layout {
            zone: "a".into(),
            pool: odd.into(),
            pool_uuid: "p".into(),
            cpus: 2,
            memory_mib: 512,
            attachment: Attachment::Bridge(odd.into()),
            address: [10, 9, 0, 2].into(),
            endpoint: Some([10, 9, 0, 200].into()),
        };
        let record = Record { tags: Tagger::new(&site("libvirt")).pairs(&owner("a")), layout };
        let files = Files { disk: odd.into(), seed: odd.into(), console: odd.into() };
        let text = xml(&owner("a").machine, &record, &files, Accelerator::Kvm);
        assert_eq!(record_in(&text), Some(record));
        assert_eq!(record_in(&text.replace("<uuid>uid-a", "<uuid>other")), None);
        let domain = parse(&text).unwrap();
        assert_eq!(domain.all("devices/interface/source")[0].attributes["bridge"], odd);
        let allowed = domain.all("devices/interface/filterref/parameter");
        assert_eq!(
            Vec::from_iter(allowed.iter().map(|one| &one.attributes["value"])),
            ["10.9.0.2", "10.9.0.200"]
        );
    }

    #[test]
    fn kvm_is_used_where_there_is_one_and_another_architecture_is_refused() {
        let of = |host: &str, kinds: &str| {
            Accelerator::of(&format!(
                "<c><host><cpu><arch>{host}</arch></cpu></host><guest><arch name='x86_64'>{kinds}</arch></guest></c>"
            ))
        };
        assert_eq!(of("x86_64", "<domain type='qemu'/><domain type='kvm'/>"), Ok(Accelerator::Kvm));
        assert_eq!(of("x86_64", "<domain type='qemu'/>"), Ok(Accelerator::Software));
        assert!(
            of("aarch64", "<domain type='qemu'/>").unwrap_err().message.contains("an aarch64 host")
        );
    }
}
