//! What a mock vCenter can show and govmomi's simulator cannot. It answers only what these tests ask.

use stockman_api::Instance;

use super::*;
use crate::{
    cloud::xml::parse,
    testing::{Call, machine_id, owner, serve, site, store, strings},
};

#[derive(Clone)]
struct Vm {
    id: &'static str,
    name: &'static str,
    uuid: &'static str,
    instance_uuid: &'static str,
    settings: StringMap,
    /// Each one's key and file.
    disks: Vec<(u32, &'static str)>,
    has_snapshot: bool,
    is_readable: bool,
}

#[derive(Default)]
struct VCenter {
    machines: Vec<Vm>,
    destroyed_files: Vec<&'static str>,
}

const ROOT_DISK: &str = "[ds] a/a.vmdk";

fn original() -> Vm {
    let mut settings = Tagger::new(&site("vsphere")).pairs(&owner("a"));
    settings.extend(strings([(ADDRESS, "10.9.0.2"), (identity::BIOS_UUID, "bios-1")]));
    Vm {
        id: "vm-1",
        name: "a",
        uuid: "bios-1",
        instance_uuid: "uid-a",
        settings,
        disks: vec![(2000, ROOT_DISK)],
        has_snapshot: false,
        is_readable: true,
    }
}

fn object(kind: &str, id: &str, properties: &[(&str, String)]) -> String {
    let property = |(name, value): &(&str, String)| {
        format!("<propSet><name>{name}</name><val>{value}</val></propSet>")
    };
    let properties: String = properties.iter().map(property).collect();
    format!(r#"<objects><obj type="{kind}">{id}</obj>{properties}</objects>"#)
}

fn describe(vm: &Vm) -> String {
    let connection = if vm.is_readable { "connected" } else { "inaccessible" };
    let mut properties = vec![
        ("name", vm.name.to_owned()),
        (POWER, "poweredOff".to_owned()),
        ("runtime.connectionState", connection.to_owned()),
    ];
    let setting = |(key, value): (&String, &String)| {
        format!("<OptionValue>{}{}</OptionValue>", leaf("key", key), leaf("value", value))
    };
    let disk = |(key, file): &(u32, &str)| {
        let content = format!("<key>{key}</key><backing><fileName>{file}</fileName></backing>");
        format!(r#"<VirtualDevice xsi:type="VirtualDisk">{content}</VirtualDevice>"#)
    };
    if vm.is_readable {
        properties.extend([
            ("config.uuid", vm.uuid.to_owned()),
            ("config.instanceUuid", vm.instance_uuid.to_owned()),
            ("config.files.vmPathName", "[ds] a/a.vmx".to_owned()),
            ("config.extraConfig", vm.settings.iter().map(setting).collect()),
            (clone::DEVICES, vm.disks.iter().map(disk).collect()),
        ]);
    }
    properties.extend(vm.has_snapshot.then(|| ("snapshot", "<rootSnapshotList/>".to_owned())));
    object("VirtualMachine", vm.id, &properties)
}

fn answer(vcenter: &mut VCenter, call: Call) -> (u16, String) {
    let envelope = parse(&call.body).unwrap();
    let request = envelope.all("Body")[0].children[0].as_element().unwrap();
    let this = vcenter.machines.iter().position(|vm| vm.id == request.text("_this"));
    let task = r#"<returnval type="Task">task</returnval>"#.to_owned();
    let reply = match request.name.as_str() {
        "RetrieveServiceContent" => {
            let parts =
                ["sessionManager", "rootFolder", "searchIndex", "viewManager", "propertyCollector"];
            let parts = parts.map(|part| format!(r#"<{part} type="Part">{part}</{part}>"#));
            format!("<returnval>{}</returnval>", parts.concat())
        }
        "CreateContainerView" => r#"<returnval type="ContainerView">view</returnval>"#.to_owned(),
        "FindByUuid" => {
            let is_it = |vm: &&Vm| vm.is_readable && vm.instance_uuid == request.text("uuid");
            let found = vcenter.machines.iter().find(is_it);
            found
                .map(|vm| format!(r#"<returnval type="VirtualMachine">{}</returnval>"#, vm.id))
                .unwrap_or_default()
        }
        "RetrievePropertiesEx" => {
            let objects: String = match request.text("specSet/objectSet/obj").as_str() {
                "task" => object("Task", "task", &[("info", leaf("state", "success"))]),
                "view" => vcenter.machines.iter().map(describe).collect(),
                id => vcenter.machines.iter().filter(|vm| vm.id == id).map(describe).collect(),
            };
            format!("<returnval>{objects}</returnval>")
        }
        "ReconfigVM_Task" => {
            assert_eq!(request.text("spec/deviceChange/operation"), "remove");
            assert!(request.all("spec/deviceChange/fileOperation").is_empty());
            let removed: u32 = request.text("spec/deviceChange/device/key").parse().unwrap();
            vcenter.machines[this.unwrap()].disks.retain(|(key, _)| *key != removed);
            task
        }
        "Destroy_Task" => {
            let vm = vcenter.machines.remove(this.unwrap());
            vcenter.destroyed_files.extend(vm.disks.iter().map(|(_, file)| *file));
            task
        }
        _ => String::new(),
    };
    let (method, xsi) = (&request.name, "http://www.w3.org/2001/XMLSchema-instance");
    let body = format!("<Body><{method}Response>{reply}</{method}Response></Body>");
    (200, format!(r#"<Envelope xmlns:xsi="{xsi}">{body}</Envelope>"#))
}

async fn start(machines: Vec<Vm>) -> (Arc<Mutex<VCenter>>, VSphere) {
    let vcenter = Arc::new(Mutex::new(VCenter { machines, ..VCenter::default() }));
    let mut site = site("vsphere");
    site.spec.access.endpoint = Some(serve(&vcenter, answer).await);
    let secret = strings([("username", "user"), ("password", "password")]);
    (vcenter, VSphere::connect(&site, &secret, &store()).await.unwrap())
}

async fn only_instance(cloud: &VSphere) -> Instance {
    let mut listed = cloud.list().await.unwrap();
    assert_eq!(listed.len(), 1);
    listed.remove(0)
}

#[tokio::test]
async fn a_machine_with_no_config_is_out_of_sight_and_stops_no_other() {
    for name in ["a", "%2fvmfs%2fvolumes%2fds%2fa%2fa.vmx"] {
        let (_, cloud) = start(vec![Vm { name, is_readable: false, ..original() }]).await;
        cloud.look_up(&machine_id("a")).await.unwrap_err();
        assert!(cloud.look_up(&machine_id("b")).await.unwrap().is_empty());
    }
    let (_, cloud) = start(vec![Vm { name: "Unknown 1", is_readable: false, ..original() }]).await;
    cloud.look_up(&machine_id("a")).await.unwrap_err();
}

#[tokio::test]
async fn a_renamed_machine_that_loses_its_config_stays_listed_and_is_not_deleted() {
    let (vcenter, cloud) = start(vec![Vm { name: "renamed", ..original() }]).await;
    let instance = only_instance(&cloud).await;
    vcenter.lock().machines[0].is_readable = false;
    assert_eq!(only_instance(&cloud).await, instance);
    cloud.look_up(&machine_id("a")).await.unwrap_err();
    cloud.delete(&instance).await.unwrap_err();
    vcenter.lock().machines[0].is_readable = true;
    assert_eq!(cloud.look_up(&machine_id("a")).await.unwrap(), [instance]);
}

#[tokio::test]
async fn a_machine_that_lost_its_tags_or_was_registered_again_is_not_absent() {
    let untagged = Vm { settings: StringMap::new(), ..original() };
    for vm in [untagged, Vm { instance_uuid: "new", ..original() }] {
        let (_, cloud) = start(vec![vm]).await;
        cloud.look_up(&machine_id("a")).await.unwrap_err();
    }
}

#[tokio::test]
async fn a_copy_with_the_name_and_the_tags_is_neither_listed_nor_deleted() {
    let copy = Vm { id: "vm-2", uuid: "bios-2", instance_uuid: "other", ..original() };
    let (vcenter, cloud) = start(vec![copy, original()]).await;
    let instance = only_instance(&cloud).await;
    for _ in 0..2 {
        cloud.delete(&instance).await.unwrap();
    }
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
    assert_eq!(vcenter.lock().machines.iter().map(|vm| vm.id).collect::<Vec<_>>(), ["vm-2"]);
}

#[tokio::test]
async fn an_adopted_machine_is_not_deleted_while_a_copy_of_its_files_looks_the_same() {
    let mut adopted = Vm { instance_uuid: "theirs", ..original() };
    adopted.settings.extend(strings([(tags::ADOPTED, "vsphere://bios-1")]));
    let copy = Vm { id: "vm-2", instance_uuid: "other", ..adopted.clone() };
    let (vcenter, cloud) = start(vec![copy, adopted]).await;
    let instance = cloud.list().await.unwrap().remove(0);
    cloud.delete(&instance).await.unwrap_err();

    for vm in &mut vcenter.lock().machines {
        vm.settings.extend(strings([(identity::ADOPTED_UUID, "theirs")]));
    }
    cloud.delete(&instance).await.unwrap();
    assert_eq!(vcenter.lock().machines.iter().map(|vm| vm.id).collect::<Vec<_>>(), ["vm-2"]);
}

#[tokio::test]
async fn only_the_disks_of_the_template_are_destroyed() {
    let second = "[ds] a/a_1.vmdk";
    let disks = vec![
        (2000, ROOT_DISK),
        (2001, second),
        (2002, "[ds] a/a_2.vmdk"),
        (2003, "[ds] db/x.vmdk"),
    ];
    let unlisted = Vm { disks, ..original() };
    let mut listed = unlisted.clone();
    listed.settings.extend(strings([(disks::OWN_DISKS, "2000:,2001:")]));
    let swapped = Vm { disks: vec![(2000, "[ds] db/x.vmdk")], ..original() };
    let cases = [(unlisted, vec![ROOT_DISK]), (listed, vec![ROOT_DISK, second]), (swapped, vec![])];
    for (vm, destroyed) in cases {
        let (vcenter, cloud) = start(vec![vm]).await;
        cloud.delete(&only_instance(&cloud).await).await.unwrap();
        let vcenter = vcenter.lock();
        assert!(vcenter.machines.is_empty());
        assert_eq!(vcenter.destroyed_files, destroyed);
    }
}

#[tokio::test]
async fn a_snapshot_that_may_hold_a_strangers_disk_holds_up_the_deletion() {
    let disks = vec![(2000, ROOT_DISK), (2001, "[ds] db/x.vmdk")];
    let (vcenter, cloud) = start(vec![Vm { disks, has_snapshot: true, ..original() }]).await;
    let instance = only_instance(&cloud).await;
    assert!(cloud.delete(&instance).await.unwrap_err().message.contains("snapshot"));
    assert_eq!(vcenter.lock().machines[0].disks.len(), 2);
}
