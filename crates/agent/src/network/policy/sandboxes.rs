//! The addresses that are in use on this node, and the pod that each was given to.
//!
//! A pod's status names its address only once it runs, and may name it after another pod has got it.
//! So this goes by the leases of the CNI's allocator, and by what the gate was told.

use std::{collections::BTreeMap, io, net::IpAddr};

use serde::{Deserialize, Serialize};
use stockman_disk as disk;

use super::view::ObjectName;
use crate::layout::Layout;

/// The leases are in /run, so a reboot frees the addresses of the pods that it ended.
pub const LEASES_DIR: &str = "/run/cni-leases";
pub const NETWORK_NAME: &str = "stockman";
/// It tells the next agent of this boot which sandboxes have passed the gate.
const SANDBOXES_FILE: &str = "/run/stockman-policy/sandboxes.json";

/// A pod's network namespace. A pod gets another, with other addresses, if its first is lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    pub id: String,
    pub pod: ObjectName,
    pub uid: String,
}

/// An address has no sandbox if that has yet to reach the gate, or is older than the gate.
pub type Leases = BTreeMap<IpAddr, Option<Sandbox>>;

/// Records `new`, and forgets the sandboxes that have gone.
pub fn leases(layout: &Layout, new: Option<&Sandbox>) -> io::Result<Leases> {
    let record = layout.path(SANDBOXES_FILE);
    // Pods' statuses say as much in the end, so a damaged record must not stop all enforcement.
    let mut known: Vec<Sandbox> = match disk::read_json(&record) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Vec::new(),
        read => read?.unwrap_or_default(),
    };
    known.extend(new.filter(|new| !known.contains(new)).cloned());

    let holders = holders(layout)?;
    known.retain(|sandbox| holders.values().any(|id| *id == sandbox.id));
    disk::write_json(&record, &known)?;
    let sandbox = |id: &str| known.iter().find(|sandbox| sandbox.id == id).cloned();
    Ok(holders.iter().map(|(address, id)| (*address, sandbox(id))).collect())
}

/// `host-local` keeps a file for each address, whose first line is the id of its sandbox.
fn holders(layout: &Layout) -> io::Result<BTreeMap<IpAddr, String>> {
    let mut holders = BTreeMap::new();
    let folder = layout.path(LEASES_DIR).join(NETWORK_NAME);
    for file in disk::optional(fs_err::read_dir(folder))?.into_iter().flatten() {
        let file = file?;
        if let Ok(address) = file.file_name().to_string_lossy().parse()
            && let Some(lease) = disk::optional(fs_err::read_to_string(file.path()))?
        {
            holders.insert(address, lease.lines().next().unwrap_or_default().to_owned());
        }
    }
    Ok(holders)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::SimulatedMachine;

    #[test]
    fn an_address_belongs_to_a_pod_only_while_that_pods_sandbox_holds_the_lease() {
        let machine = SimulatedMachine::new();
        let pod = ObjectName { namespace: "a".into(), name: "web".into() };
        let sandbox = Sandbox { id: "first".to_owned(), pod, uid: "1".to_owned() };
        let held = |new| leases(&machine.layout, new).unwrap().into_values().collect::<Vec<_>>();
        assert_eq!(held(None), []);
        machine.write("/run/cni-leases/stockman/last_reserved_ip.0", "10.1.0.2");
        machine.write("/run/cni-leases/stockman/10.1.0.2", "first\r\neth0");
        assert_eq!(held(None), [None]);
        assert_eq!(held(Some(&sandbox)), [Some(sandbox.clone())]);
        assert_eq!(held(None), [Some(sandbox.clone())]);

        machine.write("/run/cni-leases/stockman/10.1.0.2", "second\r\neth0");
        assert_eq!(held(None), [None]);
        assert_eq!(machine.read(SANDBOXES_FILE), "[]");
        machine.write(SANDBOXES_FILE, "[{");
        assert_eq!(held(None), [None]);
    }
}
