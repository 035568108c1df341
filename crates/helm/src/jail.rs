//! Where Helm runs: alone in an empty root, as nobody, with none of the manager's environment.
//!
//! A chart is somebody else's program. Its schema alone can make Helm open any path.

use std::{
    ffi::CString,
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use nix::{
    sched::{CloneFlags, unshare},
    sys::{
        prctl,
        resource::{Resource, setrlimit},
        signal::{Signal, kill},
    },
    unistd::{self, Gid, Pid, Uid},
};
use tempfile::TempDir;
use tokio::{process::Command, sync::Notify};

use crate::error::{Error, Result};

const NOBODY: u32 = 65534;
const MOST_MEMORY: u64 = 2 << 30;
/// Helm itself gives each hook five minutes.
const LONGEST_RUN: Duration = Duration::from_secs(15 * 60);
/// An interrupted Helm has this long to record that its release has failed.
const LONGEST_FAREWELL: Duration = Duration::from_secs(10);
/// What it needs to fetch a chart.
const PUBLIC_FILES: [&str; 4] = [
    "etc/resolv.conf",
    "etc/hosts",
    "etc/ssl/certs/ca-certificates.crt",
    "etc/pki/tls/certs/ca-bundle.crt",
];

pub struct Jail {
    root: TempDir,
    variables: Vec<(&'static str, String)>,
    /// Makes the command that runs the program in that root.
    launcher: fn(&Path) -> io::Result<Command>,
    interruption: Notify,
}

impl Jail {
    /// It may copy `program`, and so blocks.
    pub fn new(scratch: &Path, program: &Path) -> io::Result<Self> {
        Self::with_launcher(scratch, program, confined)
    }

    pub(crate) fn with_launcher(
        scratch: &Path,
        program: &Path,
        launcher: fn(&Path) -> io::Result<Command>,
    ) -> io::Result<Self> {
        let jail = Self {
            root: tempfile::tempdir_in(scratch)?,
            variables: vec![("HOME", "/".into()), ("TMPDIR", "/".into())],
            launcher,
            interruption: Notify::new(),
        };
        fs_err::hard_link(stage(scratch, program)?, jail.root.path().join("helm"))?;
        if Uid::effective().is_root() {
            chown(jail.root.path(), Some(NOBODY), Some(NOBODY))?;
        }
        Ok(jail)
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
        stockman_disk::write(&self.root.path().join(path), content)
    }

    pub(crate) fn set(&mut self, variable: &'static str, value: impl Into<String>) {
        self.variables.push((variable, value.into()));
    }

    /// Lets it fetch as the manager would. `direct` is a host that no proxy may see.
    pub(crate) fn allow_downloads(&mut self, direct: Option<&str>) -> io::Result<()> {
        for path in PUBLIC_FILES {
            // No host has all of them.
            if let Ok(content) = std::fs::read(Path::new("/").join(path)) {
                self.write(path, content)?;
            }
        }
        let direct = direct.unwrap_or_default();
        let inherited = |name: &str| {
            std::env::var(name).or_else(|_| std::env::var(name.to_lowercase())).unwrap_or_default()
        };
        self.set("HTTP_PROXY", inherited("HTTP_PROXY"));
        self.set("HTTPS_PROXY", inherited("HTTPS_PROXY"));
        self.set("NO_PROXY", format!("{direct},{}", inherited("NO_PROXY")));
        Ok(())
    }

    /// Asks the Helm that runs here, or else the next, to give up.
    pub fn interrupt(&self) {
        self.interruption.notify_one();
    }

    /// Returns its standard output.
    pub(crate) async fn helm(&self, args: &[impl AsRef<std::ffi::OsStr>]) -> Result<Vec<u8>> {
        let mut command = (self.launcher)(self.root.path())?;
        command
            .args(args)
            .env_clear()
            .envs(self.variables.clone())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let child = command.spawn().map_err(Error::Confinement)?;
        let pid = child.id().and_then(|pid| pid.try_into().ok()).map(Pid::from_raw);
        let mut ended = std::pin::pin!(child.wait_with_output());
        let output = tokio::select! {
            output = tokio::time::timeout(LONGEST_RUN, &mut ended) => output,
            () = self.interruption.notified() => {
                // Nothing has waited for the child yet, so the id is still its own.
                pid.map(|pid| kill(pid, Signal::SIGTERM));
                tokio::time::timeout(LONGEST_FAREWELL, ended).await
            }
        };
        let output = output.map_err(|_| Error::Timeout)?.map_err(Error::Confinement)?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let cause = said.split_once("Error: ").map_or(&*said, |(_, cause)| cause).trim();
            // One that runs out of memory is killed without a word.
            let silent = || format!("Helm ended with {}", output.status);
            return Err(Error::Helm(if cause.is_empty() { silent() } else { cause.to_owned() }));
        }
        Ok(output.stdout)
    }
}

fn confined(root: &Path) -> io::Result<Command> {
    let root = CString::new(root.as_os_str().as_bytes())?;
    let mut command = Command::new("/helm");
    // SAFETY: between fork and exec this makes only system calls, and allocates nothing.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(move || Ok(enter(&root)?));
    }
    Ok(command)
}

fn enter(root: &CString) -> nix::Result<()> {
    let is_root = Uid::effective().is_root();
    if !is_root {
        unshare(CloneFlags::CLONE_NEWUSER)?;
    }
    unistd::chroot(root.as_c_str())?;
    unistd::chdir(c"/")?;
    if is_root {
        unistd::setgroups(&[])?;
        unistd::setgid(Gid::from_raw(NOBODY))?;
        unistd::setuid(Uid::from_raw(NOBODY))?;
    }
    setrlimit(Resource::RLIMIT_DATA, MOST_MEMORY, MOST_MEMORY)?;
    // So that the next manager knows an unfinished release to be abandoned.
    prctl::set_pdeathsig(Signal::SIGKILL)
}

/// A copy in `scratch`, which jails can link to.
fn stage(scratch: &Path, cached: &Path) -> io::Result<PathBuf> {
    let copy = scratch.join(cached.file_name().unwrap_or_default());
    if !copy.exists() {
        let draft = stockman_disk::draft(scratch)?;
        fs_err::copy(cached, draft.path())?;
        draft.as_file().set_permissions(PermissionsExt::from_mode(0o555))?;
        // Closed first, since a file that is open for writing cannot be run.
        draft.into_temp_path().persist(&copy)?;
    }
    Ok(copy)
}
