//! Names each file in a way that does not depend on where it is checked out, for `--prune`.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;
use reqwest::Url;
use serde_json::Value;
use stockman_api::{keys, validation};
use stockman_planner::prune::{FileSet, Reach};

use crate::cli::Recursion;

pub enum Origins {
    /// With `--set`, every file goes by that one name.
    Named(FileSet),
    /// Each `-f` argument as it was typed. Standard input is not among them.
    Paths(Vec<(PathBuf, FileSet)>),
}

impl Origins {
    pub fn of(paths: &[PathBuf], recursion: Recursion, set: Option<&str>) -> Result<Self> {
        if let Some(name) = set {
            validation::subdomain("--set", name)?;
            return Ok(Self::Named(FileSet { name: format!("set:{name}"), reach: Reach::File }));
        }
        // A pipe, as from `<(kustomize build)`, has the same name as any other.
        let on_disk = |path: &&PathBuf| {
            let is_device = path.starts_with("/dev/fd")
                || path.starts_with("/proc")
                || *path == Path::new("/dev/stdin");
            *path != Path::new("-") && !is_device && (path.is_dir() || path.is_file())
        };
        let set = |path: &PathBuf| {
            let reach = match (path.is_dir(), recursion.recursive) {
                (false, _) => Reach::File,
                // Without the flag it has no manifest in a subfolder, and may have had one.
                (true, Some(true) | None) => Reach::Subfolders,
                (true, Some(false)) => Reach::Folder,
            };
            Ok((path.clone(), FileSet { name: name_of(&fs_err::canonicalize(path)?), reach }))
        };
        Ok(Self::Paths(paths.iter().filter(on_disk).map(set).collect::<Result<_>>()?))
    }

    pub fn sets(&self) -> Vec<FileSet> {
        match self {
            Self::Named(set) => vec![set.clone()],
            Self::Paths(paths) => paths.iter().map(|(_, set)| set.clone()).collect(),
        }
    }

    /// `file` is one that reading the paths has led to.
    pub fn of_file(&self, file: &str) -> Option<String> {
        match self {
            Self::Named(set) => Some(set.name.clone()),
            Self::Paths(paths) => paths.iter().find_map(|(path, set)| {
                Some(below(&set.name, Path::new(file).strip_prefix(path).ok()?))
            }),
        }
    }
}

/// What an export says of its origin is dropped.
pub fn set_origin(document: &mut Value, origin: Option<&str>) {
    let metadata = &mut document["metadata"];
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
        annotations.remove(keys::APPLIED_FROM);
    }
    // Anything else there is a mistake, which the store names.
    let has_room = metadata["annotations"].is_null() || metadata["annotations"].is_object();
    if let Some(origin) = origin.filter(|_| has_room) {
        metadata["annotations"][keys::APPLIED_FROM] = origin.into();
    }
}

fn below(name: &str, rest: &Path) -> String {
    match rest.as_os_str().is_empty() {
        true => name.to_owned(),
        false => format!("{}/{}", name.trim_end_matches('/'), rest.display()),
    }
}

fn name_of(path: &Path) -> String {
    let in_repository = || {
        let root = path.ancestors().find(|folder| folder.join(".git").exists())?;
        Some(below(&repository(&remote_of(root)?)?, path.strip_prefix(root).ok()?))
    };
    in_repository().unwrap_or_else(|| path.display().to_string())
}

fn remote_of(root: &Path) -> Option<String> {
    let mut git = Command::new("git");
    // A job's checkout is often another user's. Reading its configuration runs nothing of theirs.
    git.args(["-c", "safe.directory=*", "config", "--local", "remote.origin.url"])
        .current_dir(root);
    let output = git.stdin(Stdio::null()).output().ok().filter(|own| own.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

/// The same over SSH and HTTPS, and without the token that a job's URL often holds.
fn repository(remote: &str) -> Option<String> {
    let url = match remote.split_once(':') {
        _ if remote.starts_with('/') => Url::from_file_path(remote).ok()?,
        Some((host, path)) if !path.starts_with("//") => {
            format!("ssh://{host}/{path}").parse().ok()?
        }
        _ => remote.parse().ok()?,
    };
    let (host, path) =
        (url.host_str().unwrap_or_default().to_lowercase(), url.path().trim_matches('/'));
    Some(format!("{host}/{}.git", path.strip_suffix(".git").unwrap_or(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_clone_a_repository_gives_one_name_and_no_token() {
        for remote in [
            "git@git.example.com:team/fleet.git",
            "ssh://git@Git.Example.com:2222/team/fleet",
            "https://ci:s3cret@git.example.com/team/fleet.git/",
        ] {
            assert_eq!(repository(remote).unwrap(), "git.example.com/team/fleet.git", "{remote}");
        }
        assert_eq!(repository("../fleet"), None);
    }
}
