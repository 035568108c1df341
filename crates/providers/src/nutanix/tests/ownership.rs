//! When a virtual machine counts as gone, and what a deletion leaves alone.

use serde_json::json;
use stockman_api::{FaultKind, Power, ProviderId, StoreIdentity};

use super::{
    mock::{Interference, connect, disk, refusal, stranger, uuid},
    order, start, start_with_instance,
};
use crate::{
    Provider, RunMode,
    testing::{machine_id, owner},
};

#[tokio::test(start_paused = true)]
async fn a_machine_is_stopped_started_rebooted_released_and_deleted() {
    let (prism, site, cloud, first) = start_with_instance().await;
    let now = async || cloud.look_up(&machine_id("a")).await.unwrap().remove(0);
    for _ in 0..2 {
        cloud.stop(&first).await.unwrap();
    }
    assert_eq!((now().await.power, prism.lock().count("power-off")), (Power::Stopped, 1));
    cloud.start(&first).await.unwrap();
    let started = now().await.power;
    assert!(matches!(started, Power::Running { .. }) && started != first.power);
    cloud.reboot(&first).await.unwrap();
    assert_ne!(now().await.power, started);
    assert_eq!(prism.lock().count("power-cycle"), 1);

    cloud.release(&first).await.unwrap();
    cloud.delete(&first).await.unwrap();
    cloud.reboot(&first).await.unwrap_err();
    let released = now().await;
    assert_eq!(released.owner.store, StoreIdentity::nobody());
    for _ in 0..2 {
        cloud.delete(&released).await.unwrap();
    }
    assert!(connect(&site).await.look_up(&machine_id("a")).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_renamed_machine_is_found_by_a_new_manager() {
    let (prism, site, _, instance) = start_with_instance().await;
    prism.lock().vms[0]["name"] = json!("renamed");
    assert_eq!(connect(&site).await.look_up(&machine_id("a")).await.unwrap(), [instance]);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_lost_its_tags_is_not_gone_and_is_not_deleted() {
    let (prism, site, cloud, instance) = start_with_instance().await;
    prism.lock().vms[0]["description"] = json!("tidied up");
    let fault = connect(&site).await.look_up(&machine_id("a")).await.unwrap_err();
    assert!(fault.message.contains("has this Machine's name"), "{fault}");
    prism.lock().vms[0]["name"] = json!("renamed");
    assert!(cloud.list().await.unwrap().is_empty());
    let fault = cloud.look_up(&machine_id("a")).await.unwrap_err();
    assert!(fault.message.contains("has lost its owner tags"), "{fault}");
    cloud.delete(&instance).await.unwrap_err();
    assert_eq!(prism.lock().vms.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_machine_on_a_prism_element_that_is_out_of_sight_is_not_gone() {
    let (prism, site, cloud, instance) = start_with_instance().await;
    prism.lock().vms.clear();
    prism.lock().clusters[1]["config"]["isAvailable"] = json!(false);
    cloud.look_up(&machine_id("a")).await.unwrap_err();
    let mut east = prism.lock().clusters.remove(1);
    cloud.delete(&instance).await.unwrap_err();
    for cloud in [&cloud, &connect(&site).await] {
        let fault = cloud.look_up(&machine_id("a")).await.unwrap_err();
        assert!(fault.message.contains("may be on Prism Element"), "{fault}");
    }
    east["config"]["isAvailable"] = json!(true);
    prism.lock().clusters.push(east);
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_proxys_404_or_a_withdrawn_permission_is_not_absence() {
    let interferences: [Interference; 4] = [
        |_, call| call.path.contains("/vms/").then(|| (404, "<html>".to_owned())),
        |_, call| call.path.contains("/vms/").then(|| (200, "<html>".to_owned())),
        |_, call| call.path.contains("/vms/").then(|| refusal(404, "RESOURCE_NOT_FOUND")),
        |_, call| call.path.contains("/vms/").then(|| refusal(403, "AUTHORIZATION_ERROR")),
    ];
    let (prism, _, cloud, instance) = start_with_instance().await;
    prism.lock().lags = true;
    for interference in interferences {
        prism.lock().interference = Some(interference);
        cloud.look_up(&machine_id("a")).await.unwrap_err();
        cloud.delete(&instance).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_with_the_name_and_the_tags_is_neither_listed_nor_deleted() {
    let (prism, site, cloud) = start().await;
    let copy = |number: usize| {
        let mut copy = prism.lock().vms[0].clone();
        copy["extId"] = json!(uuid(number));
        copy
    };
    prism.lock().failures.push(("power-on", "OTHER"));
    cloud.create(order(json!({}))).await.unwrap_err();
    let mut early = copy(50);
    early["source"] = json!({ "entityType": "VM", "extId": uuid(1) });
    prism.lock().vms.push(early);
    let instance = cloud.create(order(json!({}))).await.unwrap();
    let late = copy(51);
    prism.lock().vms.push(late);

    let cloud = connect(&site).await;
    assert_eq!(cloud.list().await.unwrap(), std::slice::from_ref(&instance));
    cloud.delete(&instance).await.unwrap();
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
    assert_eq!(prism.lock().vms.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn servers_of_the_same_name_with_another_owner_or_none_are_untouched() {
    let (prism, _, cloud, _) = start_with_instance().await;
    prism.lock().vms.push(stranger(60, "a"));
    let before = prism.lock().vms.clone();
    let mut namesake = order(json!({}));
    namesake.owner.machine.uid = "uid-later".into();
    let machine = namesake.owner.machine.clone();
    let instance = cloud.create(namesake).await.unwrap();
    cloud.delete(&instance).await.unwrap();
    assert!(cloud.look_up(&machine).await.unwrap().is_empty());
    assert_eq!(prism.lock().vms, before);
}

#[tokio::test(start_paused = true)]
async fn volume_groups_are_detached_and_an_added_disk_holds_the_deletion() {
    let (prism, _, cloud, instance) = start_with_instance().await;
    let group = json!({ "volumeGroupExtId": uuid(70) });
    let added = [disk(1, group.clone()), disk(2, group), disk(3, json!({}))];
    prism.lock().vms[0]["disks"].as_array_mut().unwrap().extend(added);
    let fault = cloud.delete(&instance).await.unwrap_err();
    assert!(fault.message.contains("somebody added disk SCSI.3"), "{fault}");
    assert_eq!(prism.lock().vms[0]["powerState"], "ON");

    prism.lock().vms[0]["disks"].as_array_mut().unwrap().pop();
    prism.lock().failures.push(("detach-vm", "OTHER"));
    cloud.delete(&instance).await.unwrap_err();
    assert_eq!(prism.lock().count("DELETE"), 0);
    cloud.delete(&instance).await.unwrap();
    let prism = prism.lock();
    assert_eq!((prism.vms.len(), prism.count("detach-vm")), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_is_added_just_before_the_deletion_survives() {
    let (prism, _, cloud, instance) = start_with_instance().await;
    prism.lock().interference = Some(|prism, call| {
        (call.method == "DELETE").then(|| {
            prism.interference = None;
            prism.vms[0]["disks"].as_array_mut().unwrap().push(disk(1, json!({})));
            refusal(412, "VM_ETAG_MISMATCH")
        })
    });
    let fault = cloud.delete(&instance).await.unwrap_err();
    assert!(fault.message.contains("somebody added disk SCSI.1"), "{fault}");
}

#[tokio::test(start_paused = true)]
async fn adoption_changes_only_the_description_and_refuses_another_owner() {
    let (prism, _, cloud) = start().await;
    let mut theirs = stranger(60, "theirs");
    (theirs["description"], theirs["newerField"]) = (json!("Made by hand"), json!([1]));
    prism.lock().vms.push(theirs.clone());
    prism.lock().lags = true;
    let id: ProviderId = format!("nutanix://{}", uuid(60)).into();
    let said = cloud.take_over(&id, &owner("a"), RunMode::DryRun).await.unwrap();
    assert_eq!(
        (said.as_str(), prism.lock().count("PUT")),
        ("virtual machine theirs at 10.9.0.200", 0)
    );

    cloud.take_over(&id, &owner("a"), RunMode::Apply).await.unwrap();
    let mut adopted = prism.lock().vms[0].clone();
    assert!(adopted["description"].as_str().unwrap().starts_with("Made by hand\nstockman-"));
    adopted["description"] = theirs["description"].clone();
    assert_eq!(adopted, theirs);
    let unknown = format!("nutanix://{}", uuid(61));
    for id in [id.as_str(), &unknown, "nutanix://../images", "aws:///a/b"] {
        let refused = cloud.take_over(&id.into(), &owner("b"), RunMode::Apply).await;
        assert_eq!(refused.unwrap_err().kind, FaultKind::Invalid, "{id}");
    }
    let instance = cloud.look_up(&machine_id("a")).await.unwrap().remove(0);
    cloud.delete(&instance).await.unwrap();
    assert!(prism.lock().vms.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_has_failed_over_is_not_gone() {
    let (prism, site, cloud, _) = start_with_instance().await;
    let former = std::mem::replace(&mut prism.lock().vms[0]["extId"], json!(uuid(50)));
    prism.lock().vms[0]["biosUuid"] = former;
    for cloud in [&cloud, &connect(&site).await] {
        let fault = cloud.look_up(&machine_id("a")).await.unwrap_err();
        assert!(fault.message.contains(&uuid(50)), "{fault}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reboot_that_could_not_be_recorded_is_not_begun() {
    let (prism, _, cloud, instance) = start_with_instance().await;
    let tags = prism.lock().vms[0]["description"].as_str().unwrap().to_owned();
    prism.lock().vms[0]["description"] = json!(format!("{:x>990}", format!("\n{tags}")));
    assert!(cloud.reboot(&instance).await.unwrap_err().message.contains("no room"));
    assert_eq!(prism.lock().count("power-cycle"), 0);
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_prism_elements_old_word_shows_no_stop() {
    let (prism, _, cloud, instance) = start_with_instance().await;
    cloud.stop(&instance).await.unwrap();
    prism.lock().clusters[1]["config"]["isAvailable"] = json!(false);
    assert!(cloud.stop(&instance).await.unwrap_err().message.contains("cannot reach"));
}
