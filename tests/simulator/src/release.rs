//! Simulated releases of Stockman.

use std::collections::BTreeSet;

use stockman_api::{Digest, Revision, agent::File};

/// The size of every file that works. One that does not has none.
const WORKING: u64 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ReleaseChange {
    /// Only the agent is new.
    #[default]
    Agent,
    /// Pods have to stop for it.
    Shim,
    BrokenEtcd,
    BrokenKubelet,
}

#[derive(Default)]
pub struct Release {
    number: u32,
    shim: u32,
    change: ReleaseChange,
    /// Those of earlier releases, which the manager still holds.
    earlier: BTreeSet<Digest>,
}

fn file(name: String, size: u64) -> File {
    File { sha256: Digest::of(name), size }
}

impl Release {
    pub fn advance(&mut self, change: ReleaseChange) {
        self.earlier = self.held();
        self.number += 1;
        self.shim += u32::from(change == ReleaseChange::Shim);
        self.change = change;
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.change, ReleaseChange::BrokenEtcd | ReleaseChange::BrokenKubelet)
    }

    pub fn agent(&self) -> File {
        File { sha256: Digest::of(self.number.to_be_bytes()), size: WORKING }
    }

    pub fn revisions(&self) -> stockman_planner::Release {
        let program = |name: &str, breaks: ReleaseChange| {
            let own = if self.change == breaks {
                file(format!("{name} {}", self.number), 0)
            } else {
                file(name.to_owned(), WORKING)
            };
            (format!("bin/{name}"), own)
        };
        let shim = (
            "bin/containerd-shim-runc-v2".to_owned(),
            file(format!("shim {}", self.shim), WORKING),
        );
        let of = |files| Revision { agent: self.agent(), files, images: None };
        stockman_planner::Release {
            control_plane: of([program("etcd", ReleaseChange::BrokenEtcd)].into()),
            worker: of([program("kubelet", ReleaseChange::BrokenKubelet), shim].into()),
        }
    }

    pub fn held(&self) -> BTreeSet<Digest> {
        let stockman_planner::Release { control_plane, worker } = self.revisions();
        let own = control_plane.programs().chain(worker.programs()).map(|(_, file)| file.sha256);
        own.chain(self.earlier.iter().copied()).collect()
    }
}

pub fn works(revision: &Revision) -> bool {
    revision.files.values().all(|file| file.size == WORKING)
}
