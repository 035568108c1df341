//! Each way to install, outside the checkout and with no network.

use std::process::Command;

use super::*;

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn the_debian_package_runs_a_pod() {
    let host = Host::new();
    host.run(&format!("(cd {DIST}; sha256sum --check SHA256SUMS)"));
    // Into a root of its own, so that this host keeps its packages as they are.
    host.run(&format!(
        r#"mkdir -p root/var/lib/dpkg; dpkg --root root --log /dev/null --install {DIST}/stockman_*.deb
        test -s root/lib/systemd/system/stockman.service -a -s root/usr/share/man/man1/stockman-up.1.gz
        bash -n root/usr/share/bash-completion/completions/stockman"#
    ));
    up_runs_a_pod(&host, "PATH=$HOME/root/usr/bin:$PATH");
}

#[test]
#[ignore = "needs `cargo xtask dist`"]
fn the_offline_bundle_runs_a_pod_from_an_empty_cache_on_another_distribution() {
    let host = Host::new();
    let setup = format!(
        r#"tar xzf {DIST}/stockman-*-offline.tar.gz --strip-components 1 --one-top-level=bundle
        echo ID=other > os-release; mount --bind os-release "$(realpath /etc/os-release)"
        export PATH=$HOME/bundle:$PATH STOCKMAN_CACHE=$HOME/cache
        stockman artifacts import bundle/docs 2>&1 | grep 'not from an offline bundle' > refusal || true
        test -s refusal
        stockman artifacts import bundle/programs; rm -r bundle/programs"#
    );
    up_runs_a_pod(&host, &setup);
}

#[test]
#[ignore = "builds a release"]
fn cargo_install_from_git_runs_a_pod() {
    let (host, repository) = (Host::new(), repository().canonicalize().unwrap());
    let mut install = Command::new(env!("CARGO"));
    install
        .args(["install", "--locked", "stockman", "--git"])
        .arg(format!("file://{}", repository.display()));
    install.args(["--root", "cargo", "--target-dir"]).arg(repository.join("target"));
    assert!(install.current_dir(host.dir.path()).status().unwrap().success());
    up_runs_a_pod(&host, "PATH=$HOME/cargo/bin:$PATH");
}
