//! What has passed on one exact working tree. It is kept on disk, so that a run can be resumed.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::workspace;

pub struct Results {
    root: PathBuf,
    /// The working tree's digest when this was opened.
    tree: String,
}

impl Results {
    /// `root` is the top of a Git working tree.
    pub fn open(root: &Path) -> Result<Self> {
        let results = Self { root: root.to_owned(), tree: digest(root)? };
        fs::create_dir_all(results.folder().join("passed"))?;
        Ok(results)
    }

    /// Call this before the build, so that a pass belongs to the code that was built. Sources that
    /// were unpacked from an archive have no Git to list them, and can be tested but not resumed.
    pub fn of_this_tree(to_resume: bool) -> Result<Option<Self>> {
        (to_resume || Path::new(".git").exists()).then(|| Self::open(Path::new("."))).transpose()
    }

    /// It holds the logs too.
    pub fn folder(&self) -> PathBuf {
        self.root.join("target/check").join(&self.tree)
    }

    fn marker(&self, name: &str) -> PathBuf {
        self.folder().join("passed").join(name)
    }

    pub fn clear(&self) -> Result<()> {
        fs::remove_dir_all(self.folder())?;
        Ok(fs::create_dir_all(self.folder().join("passed"))?)
    }

    /// How long the suite or test took, if it passed the last time that it ran.
    pub fn passed(&self, name: &str) -> Option<Duration> {
        fs::read_to_string(self.marker(name)).ok()?.parse().ok().map(Duration::from_secs)
    }

    /// Call this before a run, so that an earlier pass does not outlive a failure.
    fn forget(&self, name: &str) -> Result<()> {
        match fs::remove_file(self.marker(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn is_tree_unchanged(&self) -> Result<bool> {
        Ok(digest(&self.root)? == self.tree)
    }

    /// Records nothing, and returns false, if the working tree has been edited meanwhile.
    pub fn record_pass(&self, name: &str, took: Duration) -> Result<bool> {
        if !self.is_tree_unchanged()? {
            return Ok(false);
        }
        fs::write(self.marker(name), took.as_secs().to_string())?;
        Ok(true)
    }
}

/// Runs a test and records its pass. With `resume`, one that has passed is not run again.
pub fn run_recorded(
    name: &str,
    resume: bool,
    results: Option<&Results>,
    passes: impl FnOnce() -> Result<bool>,
) -> Result<bool> {
    let Some(results) = results else { return passes() };
    if resume && results.passed(name).is_some() {
        println!("{name} passed earlier");
        return Ok(true);
    }
    results.forget(name)?;
    let started = Instant::now();
    let has_passed = passes()?;
    if has_passed {
        results.record_pass(name, started.elapsed())?;
    }
    Ok(has_passed)
}

/// It follows the files' names, content and executable bits. Committing them does not change it.
fn digest(root: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    for file in workspace::files(root)? {
        let path = root.join(&file);
        let is_executable = path.metadata()?.permissions().mode() & 0o100 != 0;
        hasher.update(file.as_os_str().as_encoded_bytes());
        hasher.update([0, u8::from(is_executable)]);
        hasher.update(Sha256::digest(fs::read(path)?));
    }
    Ok(hex::encode(&hasher.finalize()[..8]))
}

/// A Git working tree that ignores `target`, and holds the file `code`.
#[cfg(test)]
pub fn scratch_tree() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let mut init = std::process::Command::new("git");
    // Inside a Git hook, these would point at the project's own repository.
    init.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE");
    crate::process::run(init.args(["init", "--quiet"]).arg(dir.path())).unwrap();
    fs::write(dir.path().join(".gitignore"), "/target").unwrap();
    fs::write(dir.path().join("code"), "one").unwrap();
    dir
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_counts_only_for_the_tree_that_it_ran_on() {
        let dir = scratch_tree();
        let code = dir.path().join("code");
        let passed = || Results::open(dir.path()).unwrap().passed("suite").is_some();
        let results = Results::open(dir.path()).unwrap();
        assert!(results.record_pass("suite", Duration::from_secs(3)).unwrap());
        assert_eq!(results.passed("suite"), Some(Duration::from_secs(3)));

        fs::write(&code, "two").unwrap();
        assert!(!passed());
        assert!(!results.record_pass("other", Duration::ZERO).unwrap());
        fs::write(&code, "one").unwrap();
        assert!(passed() && results.passed("other").is_none());

        fs::rename(&code, dir.path().join("moved")).unwrap();
        assert!(!passed());
        fs::rename(dir.path().join("moved"), &code).unwrap();
        fs::set_permissions(&code, fs::Permissions::from_mode(0o755)).unwrap();
        assert!(!passed());
    }
}
