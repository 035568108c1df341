//! What must not be taken for gone, and what must not be deleted or overwritten.

use stockman_api::StoreIdentity;

use super::*;

#[tokio::test(start_paused = true)]
async fn an_instance_that_lost_its_tags_is_not_gone() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    for collections in [&[INSTANCES][..], &[NICS, DISKS]] {
        for collection in collections {
            cloud.lock().at(collection, &name())["annotations"] = Value::Null;
            cloud.lock().at(collection, &name())["labels"] = Value::Null;
        }
        cloud.lock().writes.clear();
        assert_eq!(seca.list().await.unwrap(), []);
        assert_fails(seca.look_up(&machine_id("a")).await, FaultKind::Transient, "restore");
        assert_fails(seca.create(order(json!({}))).await, FaultKind::Transient, "restore");
        assert_fails(seca.delete(&made).await, FaultKind::Transient, "restore");
        assert_eq!(cloud.lock().writes, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_tags_are_restored_as_the_message_says_runs_again() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    cloud.lock().at(INSTANCES, &name())["annotations"] = Value::Null;
    let advice = "those of its NIC, and stockman-address";
    assert_fails(seca.look_up(&machine_id("a")).await, FaultKind::Transient, advice);
    let mut restored = cloud.lock().at(NICS, &name())["annotations"].clone();
    restored["stockman-address"] = json!(made.address);
    cloud.lock().at(INSTANCES, &name())["annotations"] = restored;
    assert!(matches!(seca.list().await.unwrap()[0].power, Power::Running { .. }));
}

#[tokio::test(start_paused = true)]
async fn a_disk_stays_while_storage_sees_an_instance_that_compute_does_not() {
    let (cloud, seca) = start().await;
    create(&seca).await;
    let holder = json!({ "resource": format!("instances/{}", name()) });
    cloud.lock().at(DISKS, &name())["status"]["attachedTo"] = holder;
    cloud.lock().resources.remove(&format!("{INSTANCES}/{}", name()));
    let remains = seca.list().await.unwrap().remove(0);
    assert_fails(seca.delete(&remains).await, FaultKind::Transient, "uses its block");
    assert_eq!(cloud.lock().counts(), [0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_a_list_skips_is_found() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    cloud.lock().unlisted = vec![format!("{INSTANCES}/{}", name())];
    assert_eq!(seca.list().await.unwrap(), std::slice::from_ref(&made));
    let remains = crate::cloud::tags::leaked_resources(owner("a"));
    assert_fails(seca.delete(&remains).await, FaultKind::Transient, "uses its");
    cloud.lock().unlisted.extend([NICS, DISKS].map(|of| format!("{of}/{}", name())));
    assert_eq!(seca.look_up(&machine_id("a")).await.unwrap(), std::slice::from_ref(&made));
    seca.delete(&made).await.unwrap();
    assert_eq!(cloud.lock().counts(), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn only_the_clouds_own_404_for_the_instance_means_gone() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    let no_route = json!({ "type": "about:blank", "title": "Not Found", "status": 404 });
    for body in ["<h1>Not Found</h1>".to_owned(), no_route.to_string()] {
        cloud.lock().mishaps.clear();
        cloud.lock().fail(format!("GET {INSTANCES}/"), (404, body));
        assert_fails(seca.look_up(&machine_id("a")).await, FaultKind::Transient, "GET");
        assert_fails(seca.delete(&made).await, FaultKind::Transient, "GET");
        assert_fails(seca.stop(&made).await, FaultKind::Transient, "GET");
    }
    cloud.lock().mishaps.clear();
    cloud.lock().resources.retain(|path, _| !path.contains("/workspaces/dev"));
    let words = "no workspace dev";
    assert_fails(seca.list().await, FaultKind::Transient, words);
    assert_fails(seca.look_up(&machine_id("a")).await, FaultKind::Transient, words);
    assert_fails(seca.delete(&made).await, FaultKind::Transient, words);
    assert_fails(seca.stop(&made).await, FaultKind::Transient, words);
    let firewall = crate::testing::infrastructure_owner();
    assert_fails(seca.delete_infrastructure(&firewall).await, FaultKind::Transient, words);
}

#[tokio::test(start_paused = true)]
async fn a_partial_listing_is_no_listing() {
    let (cloud, seca) = start().await;
    for machine in ["a", "b", "c", "d", "e"] {
        let order = crate::Order { owner: owner(machine), ..order(json!({})) };
        seca.create(order).await.unwrap();
    }
    assert_eq!(seca.list().await.unwrap().len(), 5);
    let circle = json!({ "items": null, "metadata": { "skipToken": "2" } });
    for (reply, kind, words) in [
        (problem(500, "later"), FaultKind::Transient, "later"),
        (problem(404, "no such page"), FaultKind::Transient, "no such page"),
        ((200, "{}".to_owned()), FaultKind::Transient, "not in SECA's form"),
        ((200, circle.to_string()), FaultKind::Transient, "circle"),
        ((429, String::new()), FaultKind::Throttled, "rate"),
    ] {
        cloud.lock().mishaps.clear();
        cloud.lock().fail(format!("GET {INSTANCES}?skipToken=4"), reply);
        assert_fails(seca.list().await, kind, words);
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_and_a_disk_that_was_attached_later_survive() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    for collection in [INSTANCES, NICS, DISKS] {
        let copy = cloud.lock().at(collection, &name()).to_string();
        let copy = copy.replace(&format!("/{}", name()), "/copy").parse().unwrap();
        cloud.lock().add(&format!("{collection}/copy"), copy);
    }
    cloud.lock().add(&format!("{DISKS}/data"), json!({ "spec": {} }));
    cloud.lock().at(INSTANCES, &name())["spec"]["dataVolumes"] =
        json!([{ "deviceRef": { "resource": "block-storages/data" } }]);
    assert_eq!(seca.list().await.unwrap(), std::slice::from_ref(&made));
    seca.delete(&made).await.unwrap();
    let left = [INSTANCES, NICS, DISKS].map(|collection| cloud.lock().names(collection));
    assert_eq!(left, [vec!["copy"], vec!["copy"], vec!["copy", "data"]]);
    assert_eq!(seca.look_up(&machine_id("a")).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_another_instance_uses_is_kept() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    let volume = json!({ "deviceRef": { "resource": format!("block-storages/{}", name()) } });
    let rescue = format!("{INSTANCES}/rescue");
    cloud.lock().add(&rescue, json!({ "spec": { "dataVolumes": [volume] } }));
    assert_fails(seca.delete(&made).await, FaultKind::Transient, "instance rescue uses its block");
    cloud.lock().resources.remove(&rescue);
    cloud.lock().at(DISKS, &name())["status"]["attachedTo"] =
        json!({ "workspace": "other", "resource": "instances/far" });
    assert_fails(seca.delete(&made).await, FaultKind::Transient, "far uses its block");
    cloud.lock().at(DISKS, &name())["status"]["attachedTo"] = Value::Null;
    seca.delete(&made).await.unwrap();
    assert_eq!(cloud.lock().counts(), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_resource_of_the_same_name_is_never_overwritten() {
    for collection in [INSTANCES, NICS, DISKS] {
        let (cloud, seca) = start().await;
        let tags = json!({ "stockman-owner": "somebody", "stockman-name": name() });
        let path = format!("{collection}/{}", name());
        cloud.lock().add(&path, json!({ "annotations": tags, "spec": {} }));
        assert_fails(seca.create(order(json!({}))).await, FaultKind::Invalid, "not this Machine's");
        assert_eq!(cloud.lock().counts().iter().sum::<usize>(), 1);
        assert!(cloud.lock().writes.iter().all(|write| !write.contains(&path)));
    }
    let namesake = stockman_api::MachineId { uid: "other".into(), ..machine_id("a") };
    assert_ne!(resource_name(&namesake), name());
    assert_eq!(resource_name(&machine_id(&"a.".repeat(99))).len(), 63);
}

#[tokio::test(start_paused = true)]
async fn what_changes_its_owner_before_the_deletion_stays() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    seca.retag(&made, StoreIdentity { epoch: 2, ..made.owner.store.clone() }).await.unwrap();
    seca.delete(&made).await.unwrap();
    assert_eq!(cloud.lock().counts(), [1; 3]);

    let made = seca.list().await.unwrap().remove(0);
    let give_away = |server: &mut Value| server["annotations"]["stockman-owner"] = json!("other");
    cloud.lock().edited_after_reading = Some((format!("{INSTANCES}/{}", name()), give_away));
    assert_fails(seca.delete(&made).await, FaultKind::Transient, "uses its");
    assert_fails(seca.reboot(&made).await, FaultKind::Transient, "no longer this Machine's");
    assert_fails(seca.stop(&made).await, FaultKind::Transient, "no longer this Machine's");
    assert_eq!(cloud.lock().counts(), [1; 3]);
}
