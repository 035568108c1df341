//! The home's folder and its settings.

use std::{net::TcpListener, path::Path};

use serde_json::json;
use stockman_disk as disk;
use stockman_store::MachinesHome;

use super::fixtures::{settings, with};
use crate::{
    cli::NewHome,
    home::{Home, HomeSettings, StoreSettings},
};

fn home_in(folder: &Path, name: &str) -> Home {
    Home::locate(Some(folder.join(name)), Some(folder.join("cache"))).unwrap()
}

fn draft(port: u16) -> HomeSettings {
    settings(port, json!({ "kubeconfig": "/nonexistent" }))
}

#[test]
fn a_folder_has_one_spelling_and_a_file_is_no_home() {
    let folder = tempfile::tempdir().unwrap();
    let real = folder.path().canonicalize().unwrap();
    std::os::unix::fs::symlink(&real, real.join("link")).unwrap();
    assert_eq!(home_in(&real, "link/./new/").dir().as_os_str(), real.join("new").as_os_str());
    disk::write(&real.join("file"), "").unwrap();
    let refusal = Home::locate(Some(real.join("file/home")), Some(real)).err().unwrap();
    assert!(refusal.to_string().ends_with("file is not a folder; name one"), "{refusal}");
}

#[test]
fn the_first_settings_stay_and_removal_spares_the_users_files() {
    let folder = tempfile::tempdir().unwrap();
    let home = home_in(folder.path(), "home");
    disk::write(&home.path("notes.txt"), "").unwrap();
    disk::write(&home.path("logs/theirs"), "").unwrap();
    assert!(home.create(draft(1)).unwrap_err().to_string().contains("logs is in the way"));
    assert!(home.settings().unwrap().is_none());

    disk::remove(&home.path("logs")).unwrap();
    disk::write(&folder.path().join("filled/data"), "").unwrap();
    home.create_with_store(draft(1), Some(&folder.path().join("filled"))).unwrap();
    assert!(home.path("store/data").exists());
    assert_eq!(home.create(draft(2)).unwrap().port, 1);

    home.remove().unwrap();
    let left: Vec<_> =
        home.dir().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["notes.txt"]);
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let folder = tempfile::tempdir().unwrap();
    let home = home_in(folder.path(), "home");
    let refusal = |stored| {
        disk::write_json(&home.path("home.json"), &stored).unwrap();
        home.settings().unwrap_err().to_string()
    };
    assert!(
        refusal(json!({ "format": 2 }))
            .starts_with("this home has format 2, and this stockman reads format 1")
    );
    assert!(refusal(json!({ "format": 1 })).ends_with("home.json is damaged"));
}

#[test]
fn flags_may_repeat_a_homes_settings_but_not_change_them() {
    let settings = draft(7);
    let same = NewHome { port: Some(7), network: Some(settings.network) };
    settings.ensure_matches(&same).unwrap();
    let refusal = settings.ensure_matches(&NewHome { port: Some(8), ..same }).unwrap_err();
    assert!(refusal.to_string().starts_with("this home's port is 7;"));
}

#[test]
fn a_successor_keeps_the_address_that_agents_know() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let refusal = HomeSettings::succeeding(json!(draft(taken.local_addr().unwrap().port())));
    assert!(refusal.unwrap_err().to_string().contains("run `stockman stop` in the old home"));

    let folder = tempfile::tempdir().unwrap();
    // Port 0 is never taken.
    let old = with(json!(draft(0)), json!({ "machines": folder.path() }));
    let new = HomeSettings::succeeding(old.clone()).unwrap();
    assert_eq!((new.port, new.id.as_str(), &new.machines), (0, "0a1b2c3d", &None));
    let StoreSettings::Embedded(ports) = new.store else { panic!("the store is not embedded") };
    assert!(
        [ports.api, ports.etcd, ports.etcd_peer].iter().all(|port| (20_000..30_000).contains(port))
    );

    disk::create_dir(&folder.path().join("sim"), disk::PRIVATE).unwrap();
    assert_eq!(HomeSettings::succeeding(old).unwrap().machines.as_deref(), Some(folder.path()));
}

#[test]
fn a_second_manager_shares_machines_only_on_the_same_host() {
    let folder = tempfile::tempdir().unwrap();
    let first = home_in(folder.path(), "first");
    let second = home_in(folder.path(), "second");
    let current = second.create(draft(2)).unwrap();
    let theirs = MachinesHome {
        id: "first".into(),
        network: "10.9.0.0/20".parse().unwrap(),
        dir: first.dir().into(),
    };
    assert_eq!(second.share_machines(&current, &theirs).unwrap().id, current.id);

    let mut settings = draft(1);
    settings.id = "first".into();
    first.create(settings).unwrap();
    second.share_machines(&current, &theirs).unwrap();
    let host = second.host(&second.settings().unwrap().unwrap());
    assert_eq!((host.id, host.range, host.dir), (theirs.id, theirs.network, first.path("local")));
}
