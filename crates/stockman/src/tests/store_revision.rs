//! Which programs the embedded store runs, with simulated processes.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use stockman_agent::components::control_plane::Ports;
use stockman_artifacts::Files;

use super::harness::Harness;
use crate::manager::store_revision::{self, StoreProcesses, rejection_file, start_or_roll_back};

const PORTS: Ports = Ports { api: 1, etcd: 2, etcd_peer: 3 };

/// A program is a text file, and it fails if it says "broken".
struct SimulatedStore {
    programs: PathBuf,
    events: Vec<String>,
}

impl StoreProcesses for SimulatedStore {
    async fn start(&mut self, _: Ports) -> Result<()> {
        let etcd = self.programs.join("etcd");
        self.events.push(format!("start {}", std::fs::read_to_string(&etcd)?));
        self.try_program(&etcd).await
    }

    async fn stop(&mut self) -> Result<()> {
        self.events.push("stop".to_owned());
        Ok(())
    }

    async fn try_program(&self, program: &Path) -> Result<()> {
        ensure!(std::fs::read_to_string(program)? != "broken", "it exited");
        Ok(())
    }
}

async fn home_and_store() -> (Harness, SimulatedStore) {
    let (harness, _) = Harness::unused().await;
    let store = SimulatedStore { programs: harness.home.programs(), events: Vec::new() };
    (harness, store)
}

fn programs(harness: &Harness, etcd: &str, controller_manager: &str) -> Files {
    let held = |text| harness.home.held.hold_file(&harness.write("program", text)).unwrap();
    let named = [("bin/etcd", etcd), ("bin/kube-controller-manager", controller_manager)];
    named.into_iter().map(|(path, text)| (path.to_owned(), held(text))).collect()
}

#[tokio::test]
async fn new_programs_that_fail_are_rejected_until_others_work() {
    let (harness, mut store) = home_and_store().await;
    let home = &harness.home;
    let old = programs(&harness, "old", "old");
    for (wanted, events) in [
        (programs(&harness, "broken", "old"), &["stop", "start broken", "stop", "start old"][..]),
        (programs(&harness, "old", "broken"), &["stop", "stop", "start old"]),
    ] {
        let revision = start_or_roll_back(home, &mut store, PORTS, &old, wanted).await.unwrap();
        assert_eq!(std::mem::take(&mut store.events), events);
        assert_eq!(revision.programs, old);
        assert_eq!(revision.rejection.unwrap().programs, [stockman_api::Digest::of("broken")]);
        assert!(rejection_file(home).exists());
    }
    let new = programs(&harness, "new", "new");
    let revision = start_or_roll_back(home, &mut store, PORTS, &old, new.clone()).await.unwrap();
    assert_eq!((revision.programs, revision.rejection), (new, None));
    assert!(!rejection_file(home).exists());
}

#[tokio::test]
async fn with_nothing_to_go_back_to_a_failure_is_an_error() {
    let (harness, mut store) = home_and_store().await;
    let broken = programs(&harness, "broken", "old");
    for last in [Files::new(), broken.clone()] {
        assert!(
            start_or_roll_back(&harness.home, &mut store, PORTS, &last, broken.clone())
                .await
                .is_err()
        );
    }
    assert_eq!(store.events, ["start broken"; 2]);
}

#[tokio::test]
async fn a_failed_download_stops_only_a_home_that_has_no_programs() {
    let (harness, mut store) = home_and_store().await;
    let home = &harness.home;
    assert!(store_revision::start(home, &mut store, Some(PORTS)).await.is_err());

    // An earlier release left links, and no record of them.
    let old = programs(&harness, "old", "old");
    home.held.link(&old, &home.path("programs")).unwrap();
    assert_eq!(store_revision::start(home, &mut store, None).await.unwrap().programs, old);
    assert_eq!(store.events, [""; 0]);
    assert_eq!(store_revision::start(home, &mut store, Some(PORTS)).await.unwrap().programs, old);

    // From now on the record counts, and not the links that an interrupted trial left.
    home.held.link(&programs(&harness, "broken", "old"), &home.path("programs")).unwrap();
    store_revision::start(home, &mut store, Some(PORTS)).await.unwrap();
    assert_eq!(store.events, ["start old"; 2]);
}
