//! What a new virtual machine has, and what a failure leaves.

use base64::prelude::*;
use serde_json::{Value, json};
use stockman_api::{FaultKind, Power};

use super::{
    mock::{DEBIAN, EAST, WEST, connect, refusal, uuid},
    named, order, start, start_with_instance,
};
use crate::{Provider, cloud::boot, testing::machine_id};

#[tokio::test(start_paused = true)]
async fn a_machine_gets_its_user_data_and_its_own_address_and_is_made_once() {
    let (prism, site, cloud, instance) = start_with_instance().await;
    assert_eq!(instance.provider_id.as_str(), format!("nutanix://{}", uuid(1)));
    assert_eq!(instance.address.to_string(), "10.9.0.7");
    assert!(matches!(instance.power, Power::Running { .. }));
    assert_eq!(cloud.list().await.unwrap(), std::slice::from_ref(&instance));
    assert_eq!(connect(&site).await.create(order(json!({}))).await.unwrap(), instance);

    let prism = prism.lock();
    let script = &prism.vms[0]["guestCustomization"]["config"]["cloudInitScript"]["value"];
    assert_eq!(*script, BASE64_STANDARD.encode(boot::user_data(&order(json!({})).user_data)));
    assert_eq!((prism.vms.len(), prism.count("power-on")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn every_field_of_the_spec_takes_effect() {
    let (prism, _, cloud) = start().await;
    let container = json!({ "type": "uuid", "uuid": uuid(401) });
    let changes = json!({
        "image": { "type": "uuid", "uuid": DEBIAN.to_uppercase() },
        "vcpusPerSocket": 3, "memorySize": "4G", "bootType": "SecureBoot", "systemDiskMode": "Flash",
        "project": named("shop"), "categories": [{ "key": "team", "value": "Bo's" }],
        "gpus": [{ "type": "Name", "name": "Tesla T4" }, { "type": "DeviceID", "deviceID": 230 }],
        "dataDisks": [
            { "diskSize": "1Gi", "storageConfig": { "diskMode": "Flash", "storageContainer": container } },
            { "diskSize": "5Gi", "dataSource": named("debian"), "deviceProperties": { "deviceType": "Disk", "adapterType": "SCSI", "deviceIndex": 1 } },
            { "diskSize": "1Gi", "dataSource": named("tools"), "deviceProperties": { "deviceType": "CDRom", "adapterType": "SATA" } },
        ],
    });
    let instance = cloud.create(order(changes)).await.unwrap();
    let vm = prism.lock().vms[0].clone();
    let expected = json!({
        "/name": "a", "/cluster/extId": EAST, "/nics/0/nicNetworkInfo/subnet/extId": uuid(701),
        "/numSockets": 2, "/numCoresPerSocket": 3, "/memorySizeBytes": 3815_u64 << 20,
        "/machineType": "Q35", "/bootConfig/isSecureBootEnabled": true,
        "/project/extId": uuid(501), "/categories": [{ "extId": uuid(601) }],
        "/gpus": [
            { "mode": "PASSTHROUGH_COMPUTE", "vendor": "NVIDIA", "deviceId": 7864 },
            { "mode": "VIRTUAL", "vendor": "NVIDIA", "deviceId": 230 },
        ],
        "/disks/0/backingInfo/diskSizeBytes": 20_u64 << 30,
        "/disks/0/backingInfo/dataSource/reference/imageExtId": DEBIAN,
        "/disks/0/backingInfo/storageConfig/isFlashModeEnabled": true,
        "/disks/1/diskAddress": { "busType": "SCSI", "index": 2 },
        "/disks/1/backingInfo/storageContainer/extId": uuid(401),
        "/disks/1/backingInfo/storageConfig/isFlashModeEnabled": true,
        "/disks/2/diskAddress/index": 1,
        "/disks/2/backingInfo/dataSource/reference/imageExtId": DEBIAN,
        "/cdRoms/0/diskAddress": { "busType": "SATA", "index": 0 },
        "/cdRoms/0/backingInfo/dataSource/reference/imageExtId": uuid(802),
    });
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(vm.pointer(pointer), Some(value), "{pointer}");
    }
    cloud.delete(&instance).await.unwrap();
    assert!(prism.lock().vms.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_failure_domain_overrides_the_prism_element_and_any_subnets_that_it_lists() {
    for (domain, element, subnets) in [("a", EAST, vec![701]), ("b", WEST, vec![703, 702])] {
        let (prism, _, cloud) = start().await;
        let changes = json!({ "cluster": named("none"), "failureDomain": { "name": domain } });
        cloud.create(order(changes)).await.unwrap();
        let vm = prism.lock().vms[0].clone();
        let subnet = |nic: &Value| nic["nicNetworkInfo"]["subnet"]["extId"].clone();
        let found: Vec<Value> = vm["nics"].as_array().unwrap().iter().map(subnet).collect();
        assert_eq!(found, subnets.into_iter().map(uuid).collect::<Vec<_>>());
        assert_eq!(vm["cluster"]["extId"], element);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_name_is_refused_before_anything_is_made() {
    let (prism, _, cloud) = start().await;
    for (changes, message) in [
        (json!({ "cluster": null }), "providerSpec.cluster: it is missing"),
        (json!({ "cluster": named("Esat") }), r#"did you mean "East"?"#),
        (json!({ "cluster": named("Unnamed") }), r#"no Prism Element "Unnamed""#),
        (json!({ "failureDomain": { "name": "c" } }), r#"no failure domain "c"; use one of: a, b"#),
        (json!({ "image": named("a' or name eq 'debian") }), "no image"),
        (json!({ "image": { "type": "uuid", "uuid": uuid(0) } }), "no image 00000000-"),
        (json!({ "image": named("twin") }), r#"2 match image "twin""#),
        (json!({ "image": named("tools") }), "is an ISO"),
        (json!({ "systemDiskSize": "2Gi" }), "needs at least 3Gi"),
        (
            json!({ "subnets": [named("storage")] }),
            r#"no subnet "storage" on Prism Element "East""#,
        ),
        (json!({ "categories": [{ "key": "team", "value": "b&c" }] }), "no category"),
        (json!({ "project": named("none") }), r#"no project "none""#),
        (json!({ "gpus": [{ "type": "Name", "name": "Tesla T5" }] }), r#"mean "Tesla T4"?"#),
    ] {
        let fault = cloud.create(order(changes)).await.unwrap_err();
        assert!(fault.kind == FaultKind::Invalid && fault.message.contains(message), "{fault:?}");
    }
    let prism = prism.lock();
    assert_eq!(prism.count("POST /api/vmm"), 0);
    assert_eq!(prism.count("$filter=name+eq+'a''+or+name+eq+''debian'&"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_makes_no_second_machine_even_if_listings_lag_and_the_manager_restarts() {
    let (prism, site, cloud) = start().await;
    prism.lock().lags = true;
    prism.lock().lost_replies = 4;
    assert_eq!(cloud.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Transient);
    let cloud = connect(&site).await;
    let instance = cloud.create(order(json!({}))).await.unwrap();
    assert_eq!(cloud.look_up(&machine_id("a")).await.unwrap(), [instance]);
    assert_eq!(prism.lock().vms.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_fails_leaves_nothing_and_the_next_try_is_a_new_request() {
    for (step, group, kind) in [
        ("POST", "PROJECT_QUOTA_EXCEEDED", FaultKind::Quota),
        ("POST", "INTERNAL_ERROR", FaultKind::Transient),
        ("power-on", "INSUFFICIENT_RESOURCES_ERROR", FaultKind::ZoneFull),
        ("POST", "VM_DISK_STORAGE_CONTAINER_NOT_FOUND_ERROR", FaultKind::Invalid),
        ("POST", "VM_NIC_ADDRESS_POOL_EXHAUSTED", FaultKind::NoCapacity),
        ("POST", "VM_UNAUTHORIZED_REQUEST", FaultKind::Denied),
        ("power-on", "NO_SCHEDULABLE_HOST_ERROR", FaultKind::ZoneFull),
        ("PUT", "VM_INVALID_ARGUMENT", FaultKind::Invalid),
    ] {
        let (prism, _, cloud) = start().await;
        prism.lock().failures.push((step, group));
        let fault = cloud.create(order(json!({}))).await.unwrap_err();
        assert!(fault.kind == kind && fault.message.contains(group), "{fault:?}");
        assert!(prism.lock().vms.is_empty());
        cloud.create(order(json!({}))).await.unwrap();
        assert_eq!(prism.lock().vms.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_manager_gets_past_the_old_outcome_of_its_first_request() {
    for step in ["POST", "power-on"] {
        let (prism, site, cloud) = start().await;
        prism.lock().failures.push((step, "INSUFFICIENT_RESOURCES_ERROR"));
        cloud.create(order(json!({}))).await.unwrap_err();
        let cloud = connect(&site).await;
        assert_ne!(cloud.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Invalid);
        cloud.create(order(json!({}))).await.unwrap();
        assert_eq!(prism.lock().vms.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_final_while_its_machine_is_left() {
    let (prism, _, cloud) = start().await;
    prism.lock().failures = vec![("power-on", "VM_INVALID_ARGUMENT"), ("DELETE", "OTHER")];
    assert_eq!(cloud.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Transient);
    assert_eq!(cloud.list().await.unwrap()[0].power, Power::Unfinished);
    cloud.create(order(json!({}))).await.unwrap();
    assert_eq!(prism.lock().vms.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_cannot_be_read_is_asked_for_again_and_one_that_was_purged_is_given_up() {
    let (prism, _, cloud) = start().await;
    prism.lock().lags = true;
    prism.lock().interference =
        Some(|_, call| call.path.contains("/tasks/").then(|| refusal(503, "OTHER")));
    cloud.create(order(json!({}))).await.unwrap_err();
    prism.lock().interference = None;
    cloud.create(order(json!({}))).await.unwrap();
    assert_eq!(prism.lock().vms.len(), 1);

    prism.lock().vms.clear();
    prism.lock().interference =
        Some(|_, call| call.path.contains("/tasks/").then(|| refusal(404, "TASK_NOT_FOUND")));
    assert_eq!(cloud.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Transient);
    prism.lock().interference = None;
    cloud.create(order(json!({}))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_prism_element_that_is_unreachable_counts_as_a_full_zone() {
    let (prism, _, cloud) = start().await;
    prism.lock().clusters[1]["config"]["isAvailable"] = json!(false);
    assert_eq!(cloud.create(order(json!({}))).await.unwrap_err().kind, FaultKind::ZoneFull);
}

#[tokio::test(start_paused = true)]
async fn a_role_that_cannot_read_tasks_is_denied_even_as_it_cleans_up() {
    let (prism, _, cloud) = start().await;
    prism.lock().interference =
        Some(|_, call| call.path.contains("/tasks/").then(|| refusal(403, "OTHER")));
    assert_eq!(cloud.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Denied);
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_gets_no_address_is_kept_and_the_likely_causes_are_named() {
    let (prism, _, cloud) = start().await;
    prism.lock().interference = Some(|prism, _| {
        prism.vms.first_mut()?["nics"][0]["nicNetworkInfo"]["ipv4Info"].take();
        None
    });
    let fault = cloud.create(order(json!({}))).await.unwrap_err();
    assert!(fault.kind == FaultKind::Transient && fault.message.contains("DHCP"), "{fault}");
    assert_eq!(prism.lock().vms.len(), 1);
}
