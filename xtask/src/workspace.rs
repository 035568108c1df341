//! The workspace's crates, as Cargo sees them, and its files, as Git does.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use serde::Deserialize;

use crate::process::{cargo, read};

#[derive(Deserialize)]
pub struct Workspace {
    pub packages: Vec<Package>,
    #[serde(rename = "workspace_root")]
    pub root: PathBuf,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub dependencies: Vec<Dependency>,
    pub targets: Vec<Target>,
}

#[derive(Deserialize)]
pub struct Dependency {
    pub name: String,
    /// It is `dev` or `build`, and absent for a normal dependency.
    pub kind: Option<String>,
}

#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    pub kind: Vec<String>,
    pub src_path: PathBuf,
}

impl Workspace {
    pub fn read() -> Result<Self> {
        let metadata = read(cargo().args(["metadata", "--format-version=1", "--no-deps"]))?;
        Ok(serde_json::from_str(&metadata)?)
    }
}

impl Package {
    pub fn short_name(&self) -> &str {
        short_name(&self.name)
    }

    /// The short names of its normal dependencies.
    pub fn uses(&self) -> impl Iterator<Item = &str> {
        let normal = self.dependencies.iter().filter(|dependency| dependency.kind.is_none());
        normal.map(|dependency| short_name(&dependency.name))
    }

    pub fn is_library(&self) -> bool {
        self.targets.iter().any(|target| target.is("lib"))
    }

    /// The first files of its library and of its programs.
    pub fn crate_roots(&self) -> impl Iterator<Item = &Path> {
        let targets = self.targets.iter().filter(|target| target.is("lib") || target.is("bin"));
        targets.map(|target| target.src_path.as_path())
    }
}

impl Target {
    pub fn is(&self, kind: &str) -> bool {
        self.kind.iter().any(|candidate| candidate == kind)
    }
}

pub fn short_name(package: &str) -> &str {
    package.strip_prefix("stockman-").unwrap_or(package)
}

/// The working tree's files, committed or not, without those that Git ignores.
pub fn files(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut list = Command::new("git");
    list.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    // Running the tests can leave these behind.
    list.args(["--exclude=__pycache__", "--exclude=*.snap.new", "--exclude=*.pending-snap"]);
    let listed = read(list.current_dir(root))?;
    let paths = listed.split_terminator('\0').map(PathBuf::from);
    Ok(paths.filter(|path| root.join(path).is_file()).collect())
}
