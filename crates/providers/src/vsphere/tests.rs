//! The provider against a simulated vCenter.

use std::sync::Arc;

use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use stockman_api::{FaultKind, Instance, Power, StoreIdentity, StringMap};

use super::{
    disks,
    mock::{ROOT_DISK, TAG, VCenter, Vm, connect, original, template},
    session::VSphere,
    virtual_machine::ADOPTED_UUID,
};
use crate::cloud::xml::Paths;
use crate::{
    Order, Provider, RunMode,
    cloud::{Connect, tags},
    testing::{machine_id, order_with, owner, strings},
};

async fn start(machines: Vec<Vm>) -> (Arc<Mutex<VCenter>>, VSphere) {
    let vcenter = Arc::new(Mutex::new(VCenter { machines, ..VCenter::default() }));
    let cloud = connect(&vcenter, "password\n").await.unwrap();
    (vcenter, cloud)
}

fn order(changes: Value) -> Order {
    let network = json!({ "devices": [{ "networkName": "Network" }] });
    order_with(json!({ "template": "debian", "network": network }), changes)
}

async fn only_instance(cloud: &VSphere) -> Instance {
    let mut listed = cloud.list().await.unwrap();
    assert_eq!(listed.len(), 1);
    listed.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_machine_with_no_config_is_out_of_sight_and_stops_no_other() {
    for name in ["a", "%2fvmfs%2fvolumes%2fds%2fa%2fa.vmx"] {
        let (_, cloud) = start(vec![Vm { name, is_readable: false, ..original() }]).await;
        cloud.look_up(&machine_id("a")).await.unwrap_err();
        assert!(cloud.look_up(&machine_id("b")).await.unwrap().is_empty());
    }
    let (_, cloud) = start(vec![Vm { name: "Unknown 1", is_readable: false, ..original() }]).await;
    cloud.look_up(&machine_id("a")).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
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

#[tokio::test(start_paused = true)]
async fn a_machine_that_lost_its_tags_or_was_registered_again_is_not_absent() {
    let untagged = Vm { settings: StringMap::new(), ..original() };
    for vm in [untagged, Vm { instance_uuid: "new", ..original() }] {
        let (_, cloud) = start(vec![vm]).await;
        cloud.look_up(&machine_id("a")).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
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

#[tokio::test(start_paused = true)]
async fn an_adopted_machine_is_not_deleted_while_a_copy_of_its_files_looks_the_same() {
    let mut adopted = Vm { instance_uuid: "theirs", ..original() };
    adopted.settings.extend(strings([(tags::ADOPTED, "vsphere://bios-1")]));
    let copy = Vm { id: "vm-2", instance_uuid: "other", ..adopted.clone() };
    let (vcenter, cloud) = start(vec![copy, adopted]).await;
    let instance = cloud.list().await.unwrap().remove(0);
    cloud.delete(&instance).await.unwrap_err();

    for vm in &mut vcenter.lock().machines {
        vm.settings.extend(strings([(ADOPTED_UUID, "theirs")]));
    }
    cloud.delete(&instance).await.unwrap();
    assert_eq!(vcenter.lock().machines.iter().map(|vm| vm.id).collect::<Vec<_>>(), ["vm-2"]);
}

#[tokio::test(start_paused = true)]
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

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_may_hold_a_strangers_disk_holds_up_the_deletion() {
    let disks = vec![(2000, ROOT_DISK), (2001, "[ds] db/x.vmdk")];
    let (vcenter, cloud) = start(vec![Vm { disks, has_snapshot: true, ..original() }]).await;
    let instance = only_instance(&cloud).await;
    assert!(cloud.delete(&instance).await.unwrap_err().message.contains("snapshot"));
    assert_eq!(vcenter.lock().machines[0].disks.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_clone_gets_its_size_cards_disk_and_user_data_and_is_made_once() {
    let (vcenter, cloud) = start(vec![template()]).await;
    let devices = json!([
        { "networkName": "Network", "ipAddrs": ["10.9.0.7/24"], "gateway": "10.9.0.1" },
        { "networkName": "/DC/network//switched/" },
    ]);
    let order = || {
        order(json!({
            "numCPUs": 4, "diskGiB": 20, "network": { "devices": devices },
            "workspace": { "datastore": "Datastore", "folder": "Folder" },
        }))
    };
    let instance = cloud.create(order()).await.unwrap();
    assert_eq!(instance.provider_id.as_str(), "vsphere://bios-1");
    assert_eq!(instance.address.to_string(), "10.9.0.7");
    assert_eq!(cloud.create(order()).await.unwrap(), instance);

    let vcenter = vcenter.lock();
    let [cloning] = vcenter.sent("CloneVM_Task")[..] else { panic!("not one clone") };
    assert_eq!(cloning.text("folder"), "Folder");
    assert_eq!(cloning.text("spec/location/datastore"), "Datastore");
    assert!(cloning.all("spec/snapshot").is_empty());
    let fitting = vcenter.sent("ReconfigVM_Task")[0];
    assert_eq!(fitting.text("spec/numCPUs"), "4");
    assert!(fitting.all("spec/memoryMB").is_empty());
    let changes = fitting.all("spec/deviceChange");
    let operations: Vec<String> = changes.iter().map(|change| change.text("operation")).collect();
    assert_eq!(operations, ["remove", "add", "add", "edit"]);
    assert_eq!(changes[1].text("device/backing/deviceName"), "Network");
    assert_eq!(changes[2].text("device/backing/port/switchUuid"), "switch-uuid");
    assert_eq!(changes[3].text("device/capacityInKB"), (20 << 20).to_string());
    assert_eq!(changes[3].text("device/backing/fileName"), ROOT_DISK);

    let settings = &vcenter.machines[1].settings;
    let decoded = |key: &str| BASE64_STANDARD.decode(&settings[key]).unwrap();
    assert!(decoded("guestinfo.userdata").starts_with(b"#cloud-config"));
    let metadata: Value = serde_json::from_slice(&decoded("guestinfo.metadata")).unwrap();
    let cards = &metadata["network"]["ethernets"];
    assert_eq!(cards["card0"]["match"]["macaddress"], "mac");
    assert_eq!(cards["card0"]["routes"], json!([{ "to": "0.0.0.0/0", "via": "10.9.0.1" }]));
    assert_eq!([&cards["card0"]["dhcp4"], &cards["card1"]["dhcp4"]], [false, true]);
    assert_eq!(settings[disks::OWN_DISKS], "2000:");
}

#[tokio::test(start_paused = true)]
async fn a_linked_clone_uses_its_snapshot_and_keeps_the_size_of_its_disk() {
    for (name, snapshot) in [("", "current"), ("child", "nested")] {
        let (vcenter, cloud) = start(vec![Vm { has_snapshot: true, ..template() }]).await;
        let changes = json!({ "cloneMode": "linkedClone", "snapshot": name, "diskGiB": 20 });
        assert_eq!(cloud.create(order(changes)).await.unwrap().address.to_string(), "10.9.0.2");
        let vcenter = vcenter.lock();
        assert_eq!(vcenter.sent("CloneVM_Task")[0].text("spec/snapshot"), snapshot);
        assert_eq!(vcenter.sent("ReconfigVM_Task")[0].all("spec/deviceChange").len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_the_spec_is_named_and_clones_nothing() {
    let (vcenter, cloud) = start(vec![template()]).await;
    let cases = [
        (json!({ "template": "" }), "no template is named"),
        (json!({ "template": "arch" }), "no VirtualMachine \"arch\""),
        (json!({ "workspace": { "folder": "/DC/vm/none" } }), "no Folder at"),
        (json!({ "diskGiB": 1 }), "larger than 1 GiB"),
        (json!({ "cloneMode": "linkedClone", "snapshot": "old" }), "no snapshot \"old\""),
        (json!({ "network": { "devices": [{ "ipAddrs": ["10.9.0.7"] }] } }), "with its prefix"),
    ];
    for (changes, cause) in cases {
        let fault = cloud.create(order(changes.clone())).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Invalid);
        assert!(fault.message.contains(cause), "{fault}");
        assert_eq!(cloud.dry_run(&order(changes).resolved_spec).await, Err(fault));
    }
    assert_eq!(vcenter.lock().machines.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_cannot_boot_is_removed_unless_the_fault_may_pass() {
    let cases = [
        ("InsufficientMemoryResourcesFault", FaultKind::ZoneFull, 1),
        ("InvalidDeviceSpec", FaultKind::Invalid, 1),
        ("NoPermission", FaultKind::Denied, 1),
        ("TaskInProgress", FaultKind::Transient, 2),
    ];
    for (name, kind, machines) in cases {
        let (vcenter, cloud) = start(vec![template()]).await;
        vcenter.lock().boot_fault = Some(name);
        assert_eq!(cloud.create(order(json!({}))).await.unwrap_err().kind, kind);
        assert_eq!(vcenter.lock().machines.len(), machines, "{name}");
        vcenter.lock().boot_fault = None;
        cloud.create(order(json!({}))).await.unwrap();
        assert_eq!(vcenter.lock().machines.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn each_boot_is_noted_and_a_released_machine_is_not_deleted() {
    let (vcenter, cloud) = start(vec![original()]).await;
    let stopped = only_instance(&cloud).await;
    assert_eq!(stopped.power, Power::Stopped);
    cloud.start(&stopped).await.unwrap();
    let started = only_instance(&cloud).await;
    assert!(matches!(started.power, Power::Running { since } if since > started.created));
    cloud.reboot(&started).await.unwrap();
    assert_eq!(vcenter.lock().sent("ResetVM_Task").len(), 1);
    for _ in 0..2 {
        cloud.stop(&started).await.unwrap();
    }
    assert_eq!(only_instance(&cloud).await.power, Power::Stopped);
    assert_eq!(vcenter.lock().sent("PowerOffVM_Task").len(), 1);

    cloud.release(&started).await.unwrap();
    cloud.delete(&started).await.unwrap();
    let released = only_instance(&cloud).await;
    assert_eq!(released.owner.store, StoreIdentity::nobody());
    cloud.delete(&released).await.unwrap();
    assert!(vcenter.lock().machines.is_empty());
}

#[tokio::test(start_paused = true)]
async fn adoption_tags_a_machine_that_reports_an_address() {
    let theirs = Vm { instance_uuid: "theirs", settings: StringMap::new(), ..original() };
    let (vcenter, cloud) = start(vec![theirs]).await;
    let adopt = async |mode| cloud.take_over(&"vsphere://bios-1".into(), &owner("b"), mode).await;
    adopt(RunMode::Apply).await.unwrap_err();
    vcenter.lock().machines[0].is_on = true;
    assert_eq!(adopt(RunMode::DryRun).await.unwrap(), "virtual machine a at 10.9.0.2");
    assert_eq!(cloud.list().await.unwrap(), []);
    adopt(RunMode::Apply).await.unwrap();
    assert_eq!(cloud.look_up(&machine_id("b")).await.unwrap()[0].owner, owner("b"));
}

#[tokio::test(start_paused = true)]
async fn what_was_last_seen_outlasts_a_session_that_vcenter_ends() {
    let (vcenter, first) = start(vec![Vm { name: "renamed", ..original() }]).await;
    assert_eq!(first.headroom().await.unwrap().unwrap(), "3 GiB on Datastore");
    let instance = only_instance(&first).await;
    assert!(!first.has_expired());
    vcenter.lock().is_logged_in = false;
    vcenter.lock().machines[0].is_readable = false;
    assert_eq!(first.list().await.unwrap_err().kind, FaultKind::Transient);
    assert!(first.has_expired());

    let refusal = connect(&vcenter, "wrong").await.err().unwrap();
    assert_eq!(refusal.kind, FaultKind::Denied);
    let mut second = connect(&vcenter, "password").await.unwrap();
    second.inherit(&first);
    assert_eq!(only_instance(&second).await, instance);
    second.look_up(&machine_id("a")).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_clone_of_an_ova_reads_its_user_data() {
    let (vcenter, cloud) = start(vec![template()]).await;
    cloud.create(order(json!({}))).await.unwrap();
    assert!(!vcenter.lock().machines[1].has_vapp_settings);
}

#[tokio::test(start_paused = true)]
async fn clones_do_not_share_a_dhcp_lease_even_on_the_templates_own_card() {
    for devices in [json!([{ "networkName": "Network" }]), json!([])] {
        let (vcenter, cloud) = start(vec![template()]).await;
        cloud.create(order(json!({ "network": { "devices": devices } }))).await.unwrap();
        let metadata = BASE64_STANDARD
            .decode(&vcenter.lock().machines[1].settings["guestinfo.metadata"])
            .unwrap();
        let metadata: Value = serde_json::from_slice(&metadata).unwrap();
        assert_eq!(metadata["network"]["ethernets"]["card0"]["dhcp-identifier"], "mac");
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_on_an_nsx_segment_has_an_opaque_backing() {
    let (vcenter, cloud) = start(vec![template()]).await;
    cloud
        .create(order(json!({ "network": { "devices": [{ "networkName": "/DC/network/nsx" }] } })))
        .await
        .unwrap();
    let vcenter = vcenter.lock();
    let backing = vcenter.sent("ReconfigVM_Task")[0].all("spec/deviceChange/device/backing")[0];
    assert_eq!(
        [backing.text("opaqueNetworkId"), backing.text("opaqueNetworkType")],
        ["segment-1", "nsx.LogicalSwitch"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_clone_gets_its_group_tags_and_data_disks_and_the_disks_go_with_it() {
    let (vcenter, cloud) = start(vec![template()]).await;
    vcenter.lock().group = vec!["vm-9".to_owned()];
    let mut disks =
        vec![json!({ "name": "fast", "sizeGiB": 2, "provisioningMode": "EagerlyZeroed" })];
    disks.extend((1..7).map(|n| json!({ "name": format!("d{n}"), "sizeGiB": 1 })));
    let spec = json!({ "workspace": { "server": "127.0.0.1", "vmGroup": "rack" }, "tagIDs": [TAG], "dataDisks": disks });
    let instance = cloud.create(order(spec)).await.unwrap();
    cloud.delete(&instance).await.unwrap();
    let vcenter = vcenter.lock();
    let tagged =
        format!(r#"{TAG}?~action=attach {{"object_id":{{"id":"vm-1","type":"VirtualMachine"}}}}"#);
    assert_eq!(
        (&vcenter.group[..], &vcenter.tagged[..]),
        (&["vm-9", "vm-1"].map(String::from)[..], &[tagged][..])
    );
    assert_eq!((vcenter.destroyed_files.len(), vcenter.has_rest_session), (8, false));
    let first = vcenter.sent("CloneVM_Task")[0].all("spec/config/deviceChange/device")[0];
    assert_eq!(
        [first.text("capacityInKB"), first.text("backing/eagerlyScrub")],
        ["2097152", "true"]
    );
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_given_is_refused_before_anything_is_cloned() {
    let (vcenter, cloud) = start(vec![template()]).await;
    let pooled = json!([{ "networkName": "Network", "addressesFromPools": [{ "name": "p" }] }]);
    for (spec, named) in [
        (json!({ "workspace": { "server": "other.example" } }), "workspace.server"),
        (json!({ "workspace": { "vmGroup": "none" } }), "no VM group"),
        (json!({ "tagIDs": ["urn:vmomi:InventoryServiceTag:2:GLOBAL"] }), "no tag"),
        (json!({ "tagIDs": ["../session"] }), "tagIDs"),
        (
            json!({ "dataDisks": [{ "name": "d", "sizeGiB": 1, "provisioningMode": "Fat" }] }),
            "provisioningMode",
        ),
        (json!({ "network": { "devices": pooled } }), "addressesFromPools"),
    ] {
        let fault = cloud.create(order(spec)).await.unwrap_err();
        assert!(fault.kind == FaultKind::Invalid && fault.message.contains(named), "{fault}");
    }
    assert!(vcenter.lock().sent("CloneVM_Task").is_empty());
}
