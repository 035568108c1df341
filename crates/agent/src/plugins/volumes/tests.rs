use std::{fs::File, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use stockman_api::keys;
use tonic::Code;

use super::{
    error::{Result, VolumeError},
    messages::*,
    mounter::Mounter,
    shared::SharedVolumes,
};
use crate::{
    plugins::grpc,
    testing::{SimulatedKubelet, SimulatedMachine, field, spawn},
};

const HOLDER: &str = "/var/lib/stockman-volumes/db/holder.json";

/// It notes each call with the last part of its paths, and keeps images open as a loop device does.
#[derive(Clone, Default)]
struct SimulatedMounter {
    calls: Arc<Mutex<Vec<String>>>,
    images: Arc<Mutex<Vec<File>>>,
}

impl SimulatedMounter {
    fn note(&self, call: &str, path: &Path) -> Result<()> {
        self.calls.lock().push(format!("{call} {}", path.file_name().unwrap().display()));
        Ok(())
    }
}

impl Mounter for SimulatedMounter {
    fn mount_image(&self, image: File, target: &Path) -> Result<()> {
        self.images.lock().push(image);
        self.note("mount", target)
    }

    fn bind(&self, source: &Path, target: &Path) -> Result<()> {
        self.note(&format!("bind {}", source.file_name().unwrap().display()), target)
    }

    fn make_read_only(&self, target: &Path) -> Result<()> {
        self.note("protect", target)
    }

    fn unmount(&self, target: &Path) -> Result<()> {
        self.note("unmount", target)
    }
}

/// A boot that sees the volume `db`, and the lock that shows it to be running.
fn boot(
    machine: &SimulatedMachine,
    name: &str,
    mounter: &SimulatedMounter,
) -> (SharedVolumes, File) {
    machine.write("/var/lib/stockman-volumes/db/data/rows", "");
    let lock = format!("/var/lib/stockman-volumes/.boots/{name}");
    machine.write(&lock, "");
    let lock = File::open(machine.layout.path(lock)).unwrap();
    lock.lock().unwrap();
    let volumes = SharedVolumes {
        layout: machine.layout.clone(),
        boot: name.to_owned(),
        node: format!("node-{name}"),
        takeover_delay: Duration::ZERO,
        mounter: Box::new(mounter.clone()),
    };
    (volumes, lock)
}

#[test]
fn a_volume_moves_only_when_its_holder_gives_it_up_or_has_ended() {
    let machine = SimulatedMachine::new();
    let (a, _a_runs) = boot(&machine, "a", &Default::default());
    let (b, b_runs) = boot(&machine, "b", &Default::default());
    assert_eq!(a.stage("db").unwrap(), machine.layout.path("/var/lib/stockman-volumes/db/data"));
    a.stage("db").unwrap();
    b.unstage("db").unwrap();
    assert_eq!(b.stage("db").unwrap_err().to_string(), "the volume is in use on node node-a");
    a.unstage("db").unwrap();
    b.stage("db").unwrap();
    b_runs.unlock().unwrap();
    a.stage("db").unwrap();
    assert_eq!(machine.read_json(HOLDER), serde_json::json!(["a", "node-a"]));
}

#[test]
fn an_image_is_never_mounted_twice_even_after_its_holder_has_ended() {
    let machine = SimulatedMachine::new();
    let mounter = SimulatedMounter::default();
    let (a, a_runs) = boot(&machine, "a", &mounter);
    let (b, _b_runs) = boot(&machine, "b", &mounter);
    machine.write("/var/lib/stockman-volumes/db/disk.ext4", "");
    let data = a.stage("db").unwrap();
    assert_eq!(data, machine.layout.path("/run/stockman-volumes/db/data"));
    assert_eq!(data.metadata().unwrap().permissions().mode() & 0o777, 0o777);
    a_runs.unlock().unwrap();
    assert!(matches!(b.stage("db"), Err(VolumeError::StillMounted)));
    assert_eq!(*mounter.calls.lock(), ["mount db"]);
}

#[test]
fn a_deleted_volume_is_still_unmounted_and_no_name_or_target_reaches_other_data() {
    let machine = SimulatedMachine::new();
    let mounter = SimulatedMounter::default();
    let (volumes, _runs) = boot(&machine, "a", &mounter);
    assert!(matches!(volumes.stage("gone"), Err(VolumeError::Deleted)));
    volumes.unstage("gone").unwrap();
    assert!(matches!(volumes.unstage("../db"), Err(VolumeError::InvalidName(_))));
    assert_eq!(*mounter.calls.lock(), ["unmount gone"]);
    let data = volumes.stage("db").unwrap();
    volumes.unmount(&data).unwrap_err();
    assert!(data.join("rows").exists());
}

#[tokio::test]
async fn the_kubelet_registers_the_driver_and_takes_a_volume_through_its_life() {
    let machine = SimulatedMachine::new();
    let mounter = SimulatedMounter::default();
    let (volumes, _runs) = boot(&machine, "a", &mounter);
    let layout = machine.layout.clone();
    let _driver =
        spawn(async move { grpc::serve(&layout, &Default::default(), "volumes", volumes).await });
    let kubelet = SimulatedKubelet::connect(&machine, "volumes").await;
    kubelet.assert_registers("CSIPlugin", keys::VOLUME_DRIVER, "1.0.0").await;
    assert_eq!(kubelet.call(GET_INFO, Vec::new()).await.unwrap(), field(1, "node-a"));
    assert_eq!(
        kubelet.call(GET_CAPABILITIES, Vec::new()).await.unwrap(),
        field(1, field(1, [8, 1]))
    );

    let volume = || field(1, "db");
    let target = machine.layout.path("/pod");
    let target_field = |number| field(number, target.to_str().unwrap());
    kubelet.call(STAGE, [volume(), field(3, "staging")].concat()).await.unwrap();
    assert!(machine.layout.path(HOLDER).exists());
    kubelet.call(PUBLISH, [volume(), target_field(4)].concat()).await.unwrap();
    let read_only = vec![6 << 3, 1];
    kubelet.call(PUBLISH, [volume(), target_field(4), read_only].concat()).await.unwrap();
    kubelet.call(UNPUBLISH, [volume(), target_field(2)].concat()).await.unwrap();
    kubelet.call(UNSTAGE, volume()).await.unwrap();
    let calls = ["bind data pod", "bind data pod", "protect pod", "unmount pod", "unmount db"];
    assert_eq!(*mounter.calls.lock(), calls);
    assert!(!target.exists() && !machine.layout.path(HOLDER).exists());

    let refusal = kubelet.call(STAGE, field(1, "gone")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert_eq!(refusal.message(), "the volume's data has been deleted");
    assert_eq!(kubelet.call(STAGE, vec![0xff]).await.unwrap_err().code(), Code::Internal);
    let unknown = kubelet.call("/csi.v1.Node/NodeExpandVolume", volume()).await;
    assert_eq!(unknown.unwrap_err().code(), Code::Unimplemented);
}

#[tokio::test]
async fn a_driver_that_the_kubelet_refuses_asks_again_and_holds_its_node_back_until_then() {
    use std::os::unix::fs::MetadataExt;

    use crate::{obstacles::Obstacles, testing::until};

    let machine = SimulatedMachine::new();
    let (volumes, _runs) = boot(&machine, "a", &SimulatedMounter::default());
    let (layout, obstacles) = (machine.layout.clone(), Obstacles::default());
    let noted = obstacles.clone();
    let _driver = spawn(async move { grpc::serve(&layout, &noted, "volumes", volumes).await });
    let kubelet = SimulatedKubelet::connect(&machine, "volumes").await;
    let socket = machine.layout.path("/var/lib/kubelet/plugins_registry/volumes@stockman.sock");
    let made = || socket.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
    let first = made();
    let notify = "/pluginregistration.Registration/NotifyRegistrationStatus";
    kubelet.call(notify, field(2, "the API server is away")).await.unwrap();
    until(|| made().is_some() && made() != first).await;
    assert!(obstacles.hold_start());

    let kubelet = SimulatedKubelet::connect(&machine, "volumes").await;
    kubelet.assert_registers("CSIPlugin", keys::VOLUME_DRIVER, "1.0.0").await;
    until(|| !obstacles.hold_start()).await;
}
