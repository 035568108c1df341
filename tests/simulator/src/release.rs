//! Simulated releases of Stockman.

use std::collections::BTreeSet;

use stockman_api::{Digest, Revision, Version, agent::File};

pub const RELEASES: [&str; 4] = ["1.33.2", "1.33.4", "1.34.3", "1.35.0"];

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
    /// The Kubernetes release whose workers' programs do not start.
    pub broken_version: Option<Version>,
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

    pub fn revisions(&self, version: Version) -> stockman_planner::Release {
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
        let works = if self.broken_version == Some(version) { 0 } else { WORKING };
        let proxy =
            ("bin/kube-proxy".to_owned(), file(format!("kube-proxy {version} {works}"), works));
        let of = |files| Revision { agent: self.agent(), files, images: None };
        stockman_planner::Release {
            control_plane: of([program("etcd", ReleaseChange::BrokenEtcd)].into()),
            worker: of([program("kubelet", ReleaseChange::BrokenKubelet), shim, proxy].into()),
        }
    }

    pub fn held(&self) -> BTreeSet<Digest> {
        let mut held = self.earlier.clone();
        for version in RELEASES {
            let stockman_planner::Release { control_plane, worker } =
                self.revisions(version.parse().unwrap());
            held.extend(
                control_plane.programs().chain(worker.programs()).map(|(_, file)| file.sha256),
            );
        }
        held
    }
}

pub fn works(revision: &Revision) -> bool {
    revision.files.values().all(|file| file.size == WORKING)
}
