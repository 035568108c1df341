//! The ordinary programs that the linters, the end-to-end tests and the benchmark need.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, bail};

use crate::process::{as_root, run};

pub const RUFF: &str = "target/ruff/bin/ruff";

/// Each with its Debian package.
const NEEDED: [(&str, &str); 9] = [
    ("unshare", "util-linux"),
    ("ip", "iproute2"),
    ("pgrep", "procps"),
    ("curl", "curl"),
    ("openssl", "openssl"),
    ("nft", "nftables"),
    ("gzip", "gzip"),
    ("git", "git"),
    ("lua5.1", "lua5.1"),
];

/// The providers' tests run their proxy with `/usr/bin/python3`.
const SYSTEM_PYTHON: (&str, &str) = ("python3", "python3");

fn is_present(program: &str) -> bool {
    ["/usr/sbin", "/usr/bin", "/sbin", "/bin"]
        .iter()
        .any(|folder| Path::new(folder).join(program).exists())
}

pub fn install() -> Result<()> {
    install_missing(&NEEDED)
}

fn install_missing(needed: &[(&str, &str)]) -> Result<()> {
    let (programs, packages): (Vec<&str>, Vec<&str>) =
        needed.iter().copied().filter(|(program, _)| !is_present(program)).unzip();
    if packages.is_empty() {
        return Ok(());
    }
    eprintln!("The tests need {}.", programs.join(", "));
    if is_present("apt-get") {
        run(as_root("apt-get").args(["update", "-qq"]))?;
        run(as_root("apt-get")
            .args(["install", "-y", "-qq", "--no-install-recommends"])
            .args(packages))
    } else if is_present("dnf") {
        let paths = programs.iter().map(|program| format!("/usr/*bin/{program}"));
        run(as_root("dnf").args(["install", "-y"]).args(paths))
    } else {
        bail!("install them with your package manager; Debian calls them {}", packages.join(", "))
    }
}

pub fn install_s3_server() -> Result<()> {
    from_conda_forge("target/s3-server", "weed", &["seaweedfs=4.18"])
}

/// A Debian package is unpacked and not installed, which would start it as a service.
pub fn unpack(folder: &str, program: &str, package: &str) -> Result<()> {
    if Path::new(folder).join("usr/bin").join(program).exists() {
        return Ok(());
    }
    let script = r#"mkdir -p "$0" && cd "$0" && apt-get download -qq "$1" && dpkg -x ./*.deb ."#;
    run(Command::new("sh").args(["-c", script, folder, package]))
        .with_context(|| format!("these tests get {program} with apt"))
}

pub fn install_browser() -> Result<()> {
    install_missing(&[("chromium", "chromium")])?;
    install_node_modules()
}

fn install_node_modules() -> Result<()> {
    run(Command::new("npm").args(["install", "--silent"]).current_dir("tests/console"))
}

pub fn install_linters() -> Result<()> {
    install_missing(&[("shellcheck", "shellcheck")])?;
    if !Path::new(RUFF).exists() {
        let pip = ["-m", "pip", "install", "--quiet", "--target", "target/ruff", "ruff==0.17.8"];
        run(Command::new("python3").args(pip))?;
    }
    install_node_modules()
}

pub fn install_peers() -> Result<()> {
    install_missing(&[SYSTEM_PYTHON])?;
    run(Command::new("tests/peers/install.sh").arg("target/peers"))
}

/// Installs the one peer that the AWS tests need, where `install_peers` would put it.
pub fn install_moto() -> Result<()> {
    install_missing(&[SYSTEM_PYTHON])?;
    let requirements = std::fs::read_to_string("tests/peers/requirements.txt")?;
    let moto = requirements.lines().find(|line| line.starts_with("moto"));
    let moto = moto.context("tests/peers/requirements.txt no longer names moto")?;
    let pip = Path::new("target/peers/tools/bin/pip");
    if !pip.exists() {
        run(Command::new("python3.11").args(["-m", "venv", "target/peers/tools"]))?;
    }
    run(Command::new(pip).args(["install", "--quiet", moto]))
}

pub fn install_guest() -> Result<()> {
    install_missing(&[
        ("mmdebstrap", "mmdebstrap"),
        ("mke2fs", "e2fsprogs"),
        ("ssh", "openssh-client"),
    ])?;
    run(as_root("tests/peers/guest.sh").arg("target/guest"))
}

pub fn install_old_api_server() -> Result<()> {
    from_conda_forge("target/kubernetes-1.30", "kube-apiserver", &["kubernetes-server=1.30.3"])
}

pub fn install_clients() -> Result<()> {
    from_conda_forge("target/clients", "gcloud", &["google-cloud-sdk=588", "python=3.12", "pip"])?;
    let pip =
        ["-m", "pip", "install", "--quiet", "--requirement", "tests/clients/requirements.txt"];
    run(Command::new("target/clients/bin/python").args(pip))
}

fn from_conda_forge(folder: &str, program: &str, packages: &[&str]) -> Result<()> {
    if Path::new(folder).join("bin").join(program).exists() {
        return Ok(());
    }
    let mut create = Command::new("micromamba");
    create
        .args(["create", "--yes", "--channel", "conda-forge", "--prefix"])
        .arg(std::path::absolute(folder)?);
    run(create.args(packages)).with_context(|| format!("these tests get {program} with micromamba"))
}
