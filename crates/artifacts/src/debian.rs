//! Debian's packages, through apt with a private sources list. Nothing is installed on the host.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::process::Command;

use crate::{
    Cache, Error, Files, Progress, Result,
    error::blocking,
    package::{DEBIAN_13, DEBIAN_14, Debian},
    unpack,
};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// apt's exit status does not tell a full disk from other failures. Debian's index alone takes about
/// this much, so with less the disk is to blame.
const LEAST_FREE_BYTES: u64 = 128 << 20;

/// An apt that sees only the suites that the catalogue needs, at the host's own mirror.
pub struct Apt {
    dir: PathBuf,
    /// It replaces `PATH`, by which apt-get and dpkg are found.
    search_path: Option<OsString>,
}

async fn run(command: &mut Command) -> io::Result<String> {
    let output =
        command.env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true).output().await?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    let first = errors.lines().find(|line| line.starts_with("E:")).unwrap_or(errors.trim());
    Err(io::Error::other(first.to_owned()))
}

pub fn blame(cache: &Cache, package: &str) -> impl Fn(io::Error) -> Error {
    move |error| classify(error, package, stockman_disk::free_bytes(cache.root()).ok())
}

fn classify(source: io::Error, package: &str, free_bytes: Option<u64>) -> Error {
    if source.kind() == io::ErrorKind::StorageFull
        || free_bytes.is_some_and(|free| free < LEAST_FREE_BYTES)
    {
        return Error::Io(io::Error::new(io::ErrorKind::StorageFull, source));
    }
    Error::Debian { package: package.to_owned(), source }
}

impl Apt {
    pub async fn open(
        cache: &Cache,
        search_path: Option<OsString>,
        progress: Progress<'_>,
    ) -> io::Result<Self> {
        let apt = Self { dir: cache.scratch_dir().join("apt"), search_path };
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
        let listed = run(apt.program("apt-get").args(format)).await?;
        let mut mirrors: Vec<&str> =
            listed.lines().filter(|uri| !uri.contains("security")).collect();
        mirrors.sort_by_key(|uri| (!uri.ends_with("/debian/"), *uri));
        mirrors.dedup();

        let mut first_error = None;
        for mirror in mirrors {
            // A mirror's copy of a suite that is not yet released expires within days. The least
            // versions keep an old one from doing harm.
            let options =
                format!("arch=amd64 signed-by={KEYRING} target=Packages check-valid-until=no");
            let sources = [DEBIAN_13, DEBIAN_14]
                .map(|suite| format!("deb [{options}] {mirror} {suite} main\n"));
            fs_err::write(apt.dir.join("sources.list"), sources.concat())?;
            let mut update = apt.command();
            update.args(["update", "--error-on=any"]);
            match watch("Debian's index", &apt.dir.join("lists/partial"), update, progress).await {
                Ok(()) => return Ok(apt),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or_else(|| io::Error::other("apt has no Debian mirror")))
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        if let Some(search_path) = &self.search_path {
            command.env("PATH", search_path);
        }
        command
    }

    fn command(&self) -> Command {
        let mut command = self.program("apt-get");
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
        let packages = source.packages.iter().map(|package| format!("{package}/{}", source.suite));
        download.arg("download").args(packages).current_dir(&folder);
        watch(name, &folder, download, progress).await.map_err(blame(cache, name))?;

        let mut files = Files::new();
        for entry in fs_err::read_dir(&folder)? {
            let deb = entry?.path();
            self.check_version(&deb, source).await.map_err(blame(cache, name))?;
            let cache = cache.clone();
            files.extend(
                blocking(move || unpack::archive(&cache, &deb, "package.deb", wanted)).await?,
            );
        }
        Ok(files)
    }

    async fn check_version(&self, deb: &Path, source: Debian) -> io::Result<()> {
        let fields = run(self.program("dpkg-deb").arg("--show").arg(deb)).await?;
        let (package, version) = fields.trim().split_once('\t').unwrap_or_default();
        if source.packages.first() != Some(&package) {
            return Ok(());
        }
        let Debian { at_least, below, .. } = source;
        for (relation, bound) in [("ge", at_least), ("lt", below)] {
            let compare = ["--compare-versions", version, relation, bound];
            if run(self.program("dpkg").args(compare)).await.is_err() {
                let cause =
                    format!("it has {version}, and one from {at_least} to below {below} is needed");
                return Err(io::Error::other(cause));
            }
        }
        Ok(())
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
        progress(
            name,
            files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum(),
            None,
        );
        if let Ok(result) = tokio::time::timeout(Duration::from_millis(200), &mut running).await {
            return result.map(drop);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_package_comes_from_the_first_mirror_that_works_if_it_is_new_enough() {
        let dir = tempfile::tempdir().unwrap();
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/simulated-apt.sh");
        for program in ["apt-get", "dpkg", "dpkg-deb"] {
            stockman_disk::link(&script, &dir.path().join(program)).unwrap();
        }
        let package = unpack::tests::deb(&unpack::tests::tar());
        std::fs::write(dir.path().join("package.deb"), package).unwrap();
        let search_path = format!("{}:/usr/bin:/bin", dir.path().display());
        let cache = Cache::new(dir.path().join("cache"));
        let _lock = cache.lock().unwrap();
        let apt = Apt::open(&cache, Some(search_path.into()), &|_, _, _| {}).await.unwrap();
        let tried = std::fs::read_to_string(apt.dir.join("tried")).unwrap();
        assert_eq!(tried, "http://broken.test/debian/\nhttp://working.test/other/\n");

        let fetch = |packages, at_least, below| {
            apt.fetch(
                &cache,
                "etcd",
                Debian { suite: DEBIAN_14, packages, at_least, below },
                &["bin/etcd"],
                &|_, _, _| {},
            )
        };
        let files = fetch(&["etcd-server"], "5", "6").await.unwrap();
        assert_eq!(std::fs::read(cache.path(files["bin/etcd"].sha256)).unwrap(), b"usr/etcd");
        let error = fetch(&["etcd-server"], "6", "7").await.unwrap_err().to_string();
        assert!(error.contains("it has 5, and one from 6 to below 7 is needed"), "{error}");
        assert!(fetch(&["etcd-server"], "4", "5").await.is_err());
        let error = fetch(&["absent"], "1", "2").await.unwrap_err().to_string();
        assert!(error.starts_with("cannot get etcd from Debian: E: Unable to locate"), "{error}");
    }

    #[test]
    fn a_failure_on_a_disk_without_room_is_blamed_on_the_disk() {
        use io::ErrorKind::{Other, StorageFull};
        for (kind, free_bytes, expected) in [
            (Other, Some(LEAST_FREE_BYTES - 1), true),
            (Other, Some(LEAST_FREE_BYTES), false),
            (Other, None, false),
            (StorageFull, None, true),
        ] {
            let error = classify(kind.into(), "etcd", free_bytes);
            assert_eq!(matches!(error, Error::Io(full) if full.kind() == StorageFull), expected);
        }
    }
}
