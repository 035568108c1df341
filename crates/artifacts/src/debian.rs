//! Debian 13's packages, through apt with a private sources list. Nothing is installed on the host.

use std::{
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::process::Command;

use crate::{Cache, Error, Files, Progress, Result, blocking, package::Debian, unpack};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// An apt that sees only Debian 13, at the host's own mirror.
pub struct Apt {
    dir: PathBuf,
}

async fn run(command: &mut Command) -> io::Result<String> {
    let output =
        command.env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true).output().await?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    let full = errors.contains("No space left") || errors.contains("enough free space");
    let first = errors.lines().find(|line| line.starts_with("E:")).unwrap_or(errors.trim());
    let kind = if full { io::ErrorKind::StorageFull } else { io::ErrorKind::Other };
    Err(io::Error::new(kind, first.to_owned()))
}

pub fn blame(package: &str) -> impl Fn(io::Error) -> Error {
    move |error| match error.kind() {
        io::ErrorKind::StorageFull => Error::Io(error),
        _ => Error::Debian { package: package.to_owned(), cause: error.to_string() },
    }
}

impl Apt {
    pub async fn open(cache: &Cache, progress: Progress<'_>) -> io::Result<Self> {
        let apt = Self { dir: cache.scratch_dir().join("apt") };
        for folder in ["lists/partial", "cache/archives/partial", "empty"] {
            fs_err::create_dir_all(apt.dir.join(folder))?;
        }
        fs_err::write(apt.dir.join("status"), "")?;
        // The host's proxy settings apply. Its hooks, which would act on the host, do not.
        let hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"];
        fs_err::write(
            apt.dir.join("apt.conf"),
            hooks.map(|hook| format!("#clear APT::Update::{hook};\n")).concat(),
        )?;
        let format =
            ["indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Component: main"];
        let listed = run(Command::new("apt-get").args(format)).await?;
        let mut mirrors: Vec<&str> =
            listed.lines().filter(|uri| !uri.contains("security")).collect();
        mirrors.sort_by_key(|uri| (!uri.ends_with("/debian/"), *uri));
        mirrors.dedup();

        let mut first_error = None;
        for mirror in mirrors {
            let source = format!(
                "deb [arch=amd64 signed-by={KEYRING} target=Packages] {mirror} trixie main\n"
            );
            fs_err::write(apt.dir.join("sources.list"), source)?;
            let mut update = apt.command();
            update.args(["update", "--error-on=any"]);
            match watch("Debian 13's index", &apt.dir.join("lists/partial"), update, progress).await
            {
                Ok(()) => return Ok(apt),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or_else(|| io::Error::other("apt has no Debian mirror")))
    }

    fn command(&self) -> Command {
        let mut command = Command::new("apt-get");
        command.arg("-c").arg(self.dir.join("apt.conf"));
        for (option, path) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "empty"),
            ("Dir::Etc::Preferences", "empty/none"),
            ("Dir::Etc::PreferencesParts", "empty"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", "cache"),
        ] {
            command.arg("-o").arg(format!("{option}={}", self.dir.join(path).display()));
        }
        command.args([
            "-q",
            "-o",
            "APT::Default-Release=",
            "-o",
            "Dir::Cache::pkgcache=packages.bin",
        ]);
        command
    }

    pub async fn fetch(
        &self,
        cache: &Cache,
        name: &str,
        source: Debian,
        wanted: &'static [&'static str],
        progress: Progress<'_>,
    ) -> Result<Files> {
        let folder = self.dir.join(name);
        fs_err::create_dir_all(&folder)?;
        let mut download = self.command();
        download.arg("download").args(source.packages).current_dir(&folder);
        watch(name, &folder, download, progress).await.map_err(blame(name))?;

        let mut files = Files::new();
        for entry in fs_err::read_dir(&folder)? {
            let (deb, cache) = (entry?.path(), cache.clone());
            check_version(&deb, source).await.map_err(blame(name))?;
            files.extend(blocking(move || Ok(unpack_deb(&cache, &deb, wanted)?)).await?);
        }
        Ok(files)
    }
}

/// Runs apt, and reports the bytes that arrive in `folder`.
async fn watch(
    name: &str,
    folder: &Path,
    mut apt: Command,
    progress: Progress<'_>,
) -> io::Result<()> {
    let mut running = std::pin::pin!(run(&mut apt));
    loop {
        let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
        progress(name, files.filter_map(|file| file.metadata().ok()).map(|m| m.len()).sum(), None);
        if let Ok(result) = tokio::time::timeout(Duration::from_millis(200), &mut running).await {
            return result.map(drop);
        }
    }
}

async fn check_version(deb: &Path, source: Debian) -> io::Result<()> {
    let fields = run(Command::new("dpkg-deb").arg("--show").arg(deb)).await?;
    let (package, version) = fields.trim().split_once('\t').unwrap_or_default();
    if source.packages.first() != Some(&package) {
        return Ok(());
    }
    let compare =
        run(Command::new("dpkg").args(["--compare-versions", version, "ge", source.at_least]))
            .await;
    compare
        .map(drop)
        .map_err(|_| io::Error::other(format!("{version} is older than {}", source.at_least)))
}

fn unpack_deb(cache: &Cache, deb: &Path, wanted: &[&str]) -> io::Result<Files> {
    let mut dpkg = std::process::Command::new("dpkg-deb");
    let mut dpkg =
        dpkg.arg("--fsys-tarfile").arg(deb).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let files =
        dpkg.stdout.take().map_or(Ok(Files::new()), |tar| unpack::tarball(cache, tar, wanted));
    dpkg.wait()?;
    files
}
