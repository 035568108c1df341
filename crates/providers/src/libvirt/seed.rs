//! The small disk from which cloud-init's NoCloud source reads a machine's settings.

use std::{
    io::{self, Cursor, Write},
    net::Ipv4Addr,
};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use serde_json::json;

use super::{domain::hardware_address, spec::Spec};
use crate::{Order, Result, cloud::boot, faults::io_fault};

/// Far more than user data takes.
const BYTES: usize = 512 << 10;
/// cloud-init finds the disk by this.
const LABEL: &[u8; 11] = b"CIDATA     ";

pub fn image(spec: &Spec, order: &Order, address: Ipv4Addr) -> Result<Vec<u8>> {
    let (machine, subnet) = (&order.owner.machine, spec.subnet()?);
    let card = json!({
        "match": { "macaddress": hardware_address(address) },
        "addresses": [format!("{address}/{}", subnet.cidr.prefix_len())],
        "routes": [{ "to": "0.0.0.0/0", "via": subnet.router() }],
        "nameservers": { "addresses": spec.nameservers()? },
    });
    let files = [
        ("user-data", boot::user_data(&order.user_data)),
        (
            "meta-data",
            json!({ "instance-id": machine.uid, "local-hostname": machine.name }).to_string(),
        ),
        ("network-config", json!({ "version": 2, "ethernets": { "card0": card } }).to_string()),
    ];
    disk_with(&files).map_err(io_fault)
}

fn disk_with(files: &[(&str, String)]) -> io::Result<Vec<u8>> {
    let mut disk = vec![0; BYTES];
    fatfs::format_volume(
        Cursor::new(&mut disk[..]),
        FormatVolumeOptions::new().volume_label(*LABEL),
    )?;
    let file_system = FileSystem::new(Cursor::new(&mut disk[..]), FsOptions::new())?;
    for (name, content) in files {
        file_system.root_dir().create_file(name)?.write_all(content.as_bytes())?;
    }
    file_system.unmount()?;
    Ok(disk)
}
