//! Makes the machines' names resolve on a control-plane machine, through `/etc/hosts`.
//!
//! An API server dials a kubelet by its Node's name, through a tunnel. But it first looks that name
//! up for a request to `nodes/NAME/proxy`, as Prometheus and the resource metrics API make.

use std::{
    collections::BTreeMap, fs::Permissions, io, net::Ipv4Addr, os::unix::fs::PermissionsExt,
};

use stockman_disk as disk;

use crate::layout::Layout;

/// It ends each line that is Stockman's.
const MARK: &str = " # stockman";

pub fn write(layout: &Layout, machines: &BTreeMap<String, Ipv4Addr>) -> io::Result<()> {
    let (folder, path) = (layout.path("/etc"), layout.path("/etc/hosts"));
    let before = disk::optional(fs_err::read(&path))?.unwrap_or_default();
    let after = with_machines(&before, machines);
    if after == before {
        return Ok(());
    }
    fs_err::create_dir_all(&folder)?;
    let draft = disk::draft(&folder)?;
    fs_err::write(draft.path(), after)?;
    fs_err::set_permissions(draft.path(), Permissions::from_mode(0o644))?;
    disk::keep(draft, &path)
}

fn with_machines(before: &[u8], machines: &BTreeMap<String, Ipv4Addr>) -> Vec<u8> {
    let lines = before.split_inclusive(|byte| *byte == b'\n');
    let mut text = lines
        .filter(|line| !line.trim_ascii_end().ends_with(MARK.as_bytes()))
        .collect::<Vec<_>>()
        .concat();
    if !text.is_empty() && !text.ends_with(b"\n") {
        text.push(b'\n');
    }
    // A Machine must not be able to stand in for a host that this one dials, such as its manager.
    for (name, address) in
        machines.iter().filter(|(name, _)| !name.contains('.') && *name != "localhost")
    {
        text.extend(format!("{address} {name}{MARK}\n").bytes());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owners_lines_stay_and_stockmans_follow_the_machines() {
        let machines = ["new", "localhost", "manager.example.com"]
            .map(|name| (name.to_owned(), Ipv4Addr::new(10, 0, 0, 9)));
        let before = b"127.0.0.1 localhost\n10.0.0.8 old # stockman\n::1 mine # \xff";
        let after = with_machines(before, &machines.clone().into());
        assert_eq!(after, b"127.0.0.1 localhost\n::1 mine # \xff\n10.0.0.9 new # stockman\n");
        assert_eq!(with_machines(&after, &machines.into()), after);
    }
}
