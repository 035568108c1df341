//! A home's machines, with a shell script in place of the helper that needs root.

use std::{fs, path::PathBuf, process::Command, sync::Arc};

use stockman_api::{FaultKind, Power, StoreIdentity, Subnet};
use stockman_disk as disk;

use super::{Local, provider::LocalSite};
use crate::{
    Provider,
    testing::{host, log_request, machine_id, order, site},
};

/// Notes which helper it was run as, and reports what the file `answer` holds.
const HELPER: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
cd "$(dirname "$0")"
cat > /dev/null
echo "$2" >> ran
cat answer
"#;

struct Home {
    dir: tempfile::TempDir,
    provider: LocalSite,
}

impl Home {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut host = host(dir.path());
        host.binary = dir.path().join("helper");
        // A program cannot be run while any process has it open for writing, which another test's
        // fork would if this process wrote it.
        let draft = dir.path().join("draft");
        fs::write(&draft, HELPER).unwrap();
        assert!(Command::new("install").arg(draft).arg(&host.binary).status().unwrap().success());
        let provider = LocalSite { local: Arc::new(Local::new(host)), site: site("local") };
        let home = Self { dir, provider };
        home.helper_answers("ok\n");
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn helper_answers(&self, line: &str) {
        fs::write(self.path("answer"), line).unwrap();
    }
}

#[tokio::test]
async fn a_machine_is_registered_once_booted_after_the_router_and_deleted_whole() {
    let home = Home::new();
    let provider = &home.provider;
    let instance = provider.register_and_boot(order("a")).await.unwrap();
    assert_eq!(fs::read_to_string(home.path("ran")).unwrap(), "router\nboot\n");
    assert_eq!(instance.address.to_string(), "10.9.0.2");
    assert_eq!(instance.power, Power::Stopped, "the simulated helper starts no process");
    assert_eq!(provider.register_and_boot(order("a")).await.unwrap(), instance);

    let machine = provider.local.host.machine(&instance);
    disk::write(&machine.console(), "one\ntwo\n").unwrap();
    assert_eq!(provider.console(&instance, &log_request(None, 1)).await.unwrap().text, "two\n");
    provider.retag(&instance, StoreIdentity::nobody()).await.unwrap();
    assert_eq!(provider.list().await.unwrap()[0].owner.store, StoreIdentity::nobody());
    assert!(provider.local.dismantle().await.unwrap_err().to_string().contains("still exists"));

    for _ in 0..2 {
        provider.delete(&instance).await.unwrap();
    }
    assert!(!machine.0.exists());
    assert_eq!(provider.look_up(&machine_id("a")).await.unwrap(), []);
    assert_eq!(provider.register_and_boot(order("b")).await.unwrap().address, instance.address);
}

#[tokio::test]
async fn a_boot_that_fails_removes_a_new_machine_and_keeps_an_old_one() {
    let home = Home::new();
    let old = home.provider.register_and_boot(order("old")).await.unwrap();
    home.helper_answers("no bridge module\n");
    for name in ["old", "new"] {
        let fault = home.provider.register_and_boot(order(name)).await.unwrap_err();
        assert_eq!(fault.message, "no bridge module");
    }
    home.provider.reboot(&old).await.unwrap_err();
    assert_eq!(home.provider.list().await.unwrap(), [old]);

    home.helper_answers("");
    let fault = home.provider.local.check_host().await.unwrap_err();
    assert!(fault.message.starts_with("Check ended with"), "{fault}");
}

#[tokio::test]
async fn a_released_machine_leaves_the_home_with_its_volumes_and_keeps_its_address() {
    let home = Home::new();
    let released = home.provider.register_and_boot(order("a")).await.unwrap();
    disk::write(&home.path("home/local/volumes/demo/data"), "kept").unwrap();
    home.provider.release(&released).await.unwrap();
    assert_eq!(home.provider.list().await.unwrap(), []);
    assert!(home.path("home.detached/volumes/demo-uid-a/data").exists());
    assert_ne!(
        home.provider.register_and_boot(order("b")).await.unwrap().address,
        released.address
    );
}

#[tokio::test]
async fn a_subnet_must_fit_the_home_and_overlap_none_that_is_in_use() {
    let mut home = Home::new();
    home.provider.register_and_boot(order("a")).await.unwrap();
    let cases = [
        ("10.10.0.0/24", FaultKind::Invalid, "must lie within"),
        ("10.9.15.0/24", FaultKind::Invalid, "and outside 10.9.15.252/30"),
        ("10.9.0.128/25", FaultKind::Invalid, "overlaps 10.9.0.0/24"),
        ("10.9.1.0/30", FaultKind::NoCapacity, "no address left"),
    ];
    for (cidr, kind, cause) in cases {
        let endpoints = Some("10.9.1.2/32".parse().unwrap());
        let subnet = Subnet::new("default", cidr.parse().unwrap(), endpoints);
        home.provider.site.spec.networks[0].subnets = vec![subnet];
        let fault = home.provider.register_and_boot(order("b")).await.unwrap_err();
        assert_eq!(fault.kind, kind);
        assert!(fault.message.contains(cause), "{fault}");
    }
}

#[tokio::test]
async fn a_volume_that_does_not_fit_or_is_badly_named_is_refused() {
    let home = Home::new();
    let volumes = home.provider.volumes().unwrap();
    fs::create_dir_all(home.path("home/local/volumes/demo/old")).unwrap();
    assert_eq!(
        volumes.create("demo", "big", u64::MAX).await.unwrap_err().kind,
        FaultKind::NoCapacity
    );
    volumes.remove("demo", "..").await.unwrap_err();
    volumes.remove("demo", "old").await.unwrap();
    assert_eq!(fs::read_dir(home.path("home/local/volumes/demo")).unwrap().count(), 0);
}
