//! What a machine runs: its agent and its programs.
//!
//! The agent writes the programs' configuration, so pinning the agent pins that too.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub agent: File,
    /// By their path under the install folder. None are listed while it is not known what a machine
    /// has installed, and it then keeps that.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, File>,
    /// A worker's archive of the built-in images.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<File>,
}

impl Revision {
    pub fn id(&self) -> Digest {
        Digest::of_json(self)
    }

    /// Every file, with a name for people.
    pub fn programs(&self) -> impl Iterator<Item = (&str, File)> {
        let files = self.files.iter().map(|(path, file)| (program_name(path), *file));
        let images = self.images.map(|archive| ("built-in images", archive));
        [("agent", self.agent)].into_iter().chain(files).chain(images)
    }

    /// The programs that a machine lacks which runs `before`.
    pub fn new_since(&self, before: Option<&Revision>) -> impl Iterator<Item = (&str, File)> {
        let had: BTreeSet<Digest> =
            before.into_iter().flat_map(Revision::programs).map(|(_, file)| file.sha256).collect();
        self.programs().filter(move |(_, file)| !had.contains(&file.sha256))
    }

    pub fn has(&self, program: Digest) -> bool {
        self.programs().any(|(_, file)| file.sha256 == program)
    }
}

fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A Machine's move from one revision to another, in place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionStep {
    pub stage: StepStage,
    /// When this stage began.
    pub since: Timestamp,
    /// What it ran before. Absent for a Machine that had no revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Revision>,
    /// The Kubernetes version that it ran before, if the step upgrades it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_version: Option<Version>,
    /// The step cordoned the Node, and has to undo that.
    #[serde(default, skip_serializing_if = "crate::schema::is_default")]
    pub cordons: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepStage {
    /// It still runs the old revision.
    Draining,
    /// It runs the new one, and goes back if that fails.
    Trying,
    /// It runs the new one, and stays on it whatever happens, since the old one did not work.
    Rescuing,
    RollingBack,
    /// Only the cordon is left to undo.
    Uncordoning,
}

impl StepStage {
    /// Its programs may be restarting.
    pub fn restarts(self) -> bool {
        matches!(self, Self::Trying | Self::Rescuing | Self::RollingBack)
    }
}

/// Programs that were tried and taken back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    /// Where they were tried.
    pub by: String,
    /// The checksums of the programs that were new there.
    pub programs: Vec<Digest>,
    /// What failed, in the program's own words.
    pub cause: String,
}

impl Rejection {
    /// Which of the programs failed is not known, so a change to any of them is worth another try.
    pub fn applies_to(&self, revision: &Revision) -> bool {
        !self.programs.is_empty() && self.programs.iter().all(|program| revision.has(*program))
    }
}

/// How far a cluster's machines are with the agent and the programs that this manager has for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RevisionStatus {
    /// Machines that run them.
    pub updated: u32,
    /// Machines that do not yet.
    pub outdated: u32,
    /// What the rollout is doing, or waits for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Why the rollout has stopped, if a machine of this cluster was rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Rejection>,
}

/// A program or an archive, by its content.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub sha256: Digest,
    pub size: u64,
}
