//! Instances' lives, when Compute Engine or its users do the unexpected.

use serde_json::json;
use stockman_api::{FaultKind, Power, StoreIdentity};

use super::mock::*;
use crate::{
    Provider, RunMode,
    testing::{log_request, machine_id, owner},
};

#[tokio::test(start_paused = true)]
async fn an_instance_is_listed_switched_retagged_and_deleted_with_its_disk() {
    let (mock, gcp, instance) = running().await;
    assert_eq!(
        (instance.provider_id.as_str(), &instance.owner),
        ("gce://shop/north-a/a", &owner("a"))
    );
    assert!(matches!(instance.power, Power::Running { .. }));
    assert_eq!(gcp.list().await.unwrap(), std::slice::from_ref(&instance));
    let power = async || gcp.look_up(&machine_id("a")).await.unwrap()[0].power;

    gcp.stop(&instance).await.unwrap();
    assert_eq!(power().await, Power::Stopped);
    gcp.start(&instance).await.unwrap();
    let started = power().await;
    assert!(matches!(started, Power::Running { .. }) && started != instance.power);
    gcp.reboot(&instance).await.unwrap();
    let rebooted = power().await;
    assert_ne!(rebooted, started);
    // A machine that is resumed goes on with the same boot.
    mock.cloud().at(VM)["status"] = json!("SUSPENDED");
    gcp.start(&instance).await.unwrap();
    assert_eq!(power().await, rebooted);

    let store = StoreIdentity { epoch: 2, ..instance.owner.store.clone() };
    for _ in 0..2 {
        gcp.retag(&instance, store.clone()).await.unwrap();
    }
    assert!(mock.cloud().metadata("user-data").unwrap().starts_with("#cloud-config"));
    gcp.delete(&instance).await.unwrap();
    let retagged = gcp.list().await.unwrap().remove(0);
    assert_eq!(retagged.owner.store, store, "the former store cannot delete it");
    for _ in 0..2 {
        gcp.delete(&retagged).await.unwrap();
    }
    assert_eq!(gcp.look_up(&machine_id("a")).await.unwrap(), []);
    assert_eq!(mock.cloud().all("disks"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_or_a_repeat_makes_no_second_instance() {
    let (mock, gcp) = connected().await;
    mock.cloud().loses_reply_to = Some("/instances");
    mock.reply_to(&format!("GET {ZONE}/operations"), (503, String::new()));
    assert_eq!(gcp.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Transient);
    assert_eq!(gcp.list().await.unwrap()[0].power, Power::Unfinished);

    mock.cloud().canned.clear();
    // It was stopped meanwhile.
    mock.cloud().at(VM)["status"] = json!("TERMINATED");
    let instance = gcp.create(order(json!({}))).await.unwrap();
    assert!(matches!(instance.power, Power::Running { .. }));
    assert_eq!(gcp.create(order(json!({}))).await.unwrap(), instance);
    assert_eq!(mock.cloud().changes.iter().filter(|line| line.ends_with("/instances")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_ends_in_an_error_has_its_kind_and_leaves_no_disk() {
    let (mock, gcp) = connected().await;
    let disks = json!({ "disks": [{ "sizeGb": 5, "autoDelete": false }, { "boot": true, "image": "node" }] });
    for (status, code, kind) in [
        (503, "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", FaultKind::ZoneFull),
        (403, "QUOTA_EXCEEDED", FaultKind::Quota),
        (400, "IP_SPACE_EXHAUSTED", FaultKind::NoCapacity),
        (403, "RESOURCE_OPERATION_RATE_EXCEEDED", FaultKind::Throttled),
        (400, "SERVICE_ACCOUNT_ACCESS_DENIED", FaultKind::Denied),
        (400, "INVALID_FIELD_VALUE", FaultKind::Invalid),
        (503, "INTERNAL_ERROR", FaultKind::Transient),
    ] {
        mock.cloud().insert_fails = Some((status, code));
        let fault = gcp.create(order(disks.clone())).await.unwrap_err();
        assert_eq!(
            (fault.kind, fault.message.as_str()),
            (kind, "Compute Engine: It did not work out.")
        );
        assert_eq!(mock.cloud().all("disks"), [""; 0], "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_has_its_kind_and_never_quotes_the_user_data() {
    let (mock, gcp) = connected().await;
    let echo = "Invalid value for field 'resource.metadata': '#cloud-config enrolment-token'";
    let policy = "Constraint constraints/compute.vmExternalIpAccess violated";
    for (reply, kind) in [
        (refusal(403, "rateLimitExceeded", "Quota exceeded for 'Queries'"), FaultKind::Throttled),
        (refusal(403, "forbidden", "Required 'compute.instances.create'"), FaultKind::Denied),
        (refusal(412, "conditionNotMet", policy), FaultKind::Denied),
        (refusal(400, "resourceNotReady", "The subnetwork is not ready"), FaultKind::Transient),
        (refusal(400, "unsupported", "It failed to start due to preemption."), FaultKind::ZoneFull),
        (not_found(&format!("{ZONE}/instances/7")), FaultKind::Transient),
        (refusal(400, "invalid", echo), FaultKind::Invalid),
        ((400, format!("<html>{echo}")), FaultKind::Transient),
    ] {
        mock.reply_to(&format!("POST {ZONE}/instances"), reply);
        let fault = gcp.create(order(json!({}))).await.unwrap_err();
        assert!(fault.kind == kind && !fault.message.contains("enrolment-token"), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_lost_its_tags_is_not_gone() {
    let (mock, gcp, instance) = running().await;
    mock.cloud().at(VM)["labels"] = json!({});
    assert_eq!(gcp.look_up(&machine_id("a")).await.unwrap(), std::slice::from_ref(&instance));
    assert_eq!(gcp.list().await.unwrap(), std::slice::from_ref(&instance));

    mock.cloud().at(VM)["metadata"] = json!({});
    for fault in [
        gcp.look_up(&machine_id("a")).await.unwrap_err(),
        gcp.create(order(json!({}))).await.unwrap_err(),
        gcp.delete(&instance).await.unwrap_err(),
    ] {
        assert!(
            fault.kind == FaultKind::Transient && fault.message.contains("lacks stockman-owner")
        );
    }
    assert_eq!(mock.cloud().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn only_googles_word_on_the_instance_itself_shows_that_it_is_gone() {
    let (mock, gcp, instance) = running().await;
    for reply in [
        not_found("projects/shop"),
        not_found(ZONE),
        not_found(&format!("{VM}-2")),
        (404, "<html>Not Found".to_owned()),
        (200, "{}".to_owned()),
        refusal(403, "accessNotConfigured", "Compute Engine API has not been used in project 1"),
    ] {
        mock.reply_to("GET ", reply.clone());
        assert!(gcp.look_up(&machine_id("a")).await.is_err(), "{reply:?}");
        assert!(gcp.delete(&instance).await.is_err(), "{reply:?}");
        assert!(gcp.list().await.is_err(), "{reply:?}");
    }
    // It is the Site that is wrong, so no Machine may fail for it.
    mock.reply_to("GET ", not_found("projects/shop"));
    assert_eq!(gcp.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Denied);
}

#[tokio::test(start_paused = true)]
async fn a_partial_listing_shows_no_absence() {
    let (mock, gcp, instance) = running().await;
    let second_page = "GET projects/shop/aggregated/instances?pageToken";
    let endless = json!({ "kind": "compute#instanceAggregatedList", "nextPageToken": "1" });
    let partial = json!({ "kind": "compute#instanceAggregatedList", "warning": { "code": "PARTIAL_SUCCESS" } });
    for reply in [(500, String::new()), (200, endless.to_string()), (200, partial.to_string())] {
        mock.reply_to(second_page, reply);
        assert_eq!(gcp.list().await.unwrap_err().kind, FaultKind::Transient);
    }
    mock.cloud().canned.clear();

    mock.cloud().unreachable = vec!["zones/south-a"];
    assert_eq!(gcp.look_up(&machine_id("other")).await.unwrap(), []);
    // A zone of its region that is away does not stop the others.
    mock.cloud().unreachable = vec!["zones/north-b"];
    assert_eq!(gcp.list().await.unwrap(), std::slice::from_ref(&instance));
    let fault = gcp.look_up(&machine_id("other")).await.unwrap_err();
    assert_eq!(fault.message, "Compute Engine cannot list zone north-b");
    mock.reply_to("GET projects/shop/zones/north-b", (503, String::new()));
    assert_eq!(gcp.look_up(&machine_id("a")).await.unwrap(), [instance]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_with_the_same_tags_is_never_listed_or_deleted() {
    let (mock, gcp, instance) = running().await;
    let mut copy = mock.cloud().at(VM).clone();
    mock.cloud().put(&format!("{ZONE}/instances/copy"), copy.clone());
    copy["zone"] = json!("zones/north-b");
    mock.cloud().put("projects/shop/zones/north-b/instances/a", copy);
    assert_eq!(gcp.list().await.unwrap(), std::slice::from_ref(&instance));
    gcp.delete(&instance).await.unwrap();
    assert_eq!(gcp.look_up(&machine_id("a")).await.unwrap(), []);
    assert_eq!(mock.cloud().all("instances").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_instance_of_the_same_name_with_another_owner_is_untouched() {
    let (mock, gcp, instance) = running().await;
    let mut successor = order(json!({}));
    successor.owner.machine.uid = "later".into();
    assert_eq!(gcp.create(successor).await.unwrap_err().kind, FaultKind::Transient);

    mock.cloud().put(VM, json!({ "zone": ZONE, "status": "RUNNING" }));
    let fault = gcp.create(order(json!({}))).await.unwrap_err();
    assert!(fault.kind == FaultKind::Invalid && fault.message.contains("another owner"));
    gcp.stop(&instance).await.unwrap();
    gcp.delete(&instance).await.unwrap();
    gcp.reboot(&instance).await.unwrap_err();
    gcp.release(&instance).await.unwrap_err();
    assert_eq!(mock.cloud().changes, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_was_attached_later_survives_and_so_does_a_protected_instance() {
    let (mock, gcp, instance) = running().await;
    mock.cloud().attach("claim", true);
    mock.cloud().at(VM)["deletionProtection"] = json!(true);
    assert!(gcp.delete(&instance).await.unwrap_err().message.contains("--no-deletion-protection"));
    assert_eq!(mock.cloud().changes, [""; 0]);

    mock.cloud().at(VM)["deletionProtection"] = json!(false);
    gcp.delete(&instance).await.unwrap();
    assert_eq!(mock.cloud().all("disks"), [format!("{ZONE}/disks/claim")]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_joins_and_leaves_its_target_pools_or_is_not_left_behind() {
    let (mock, gcp) = connected().await;
    let (pool, pooled) = (format!("{REGION}/targetPools/api"), json!({ "targetPools": ["api"] }));
    let instance = gcp.create(order(pooled.clone())).await.unwrap();
    assert!(mock.cloud().at(&pool)["instances"][0].as_str().unwrap().ends_with(VM));
    gcp.delete(&instance).await.unwrap();
    assert_eq!(mock.cloud().at(&pool)["instances"], json!([]));

    mock.reply_to(&format!("POST {pool}"), refusal(400, "invalid", "It is in another network"));
    let mut kept = order(pooled);
    kept.resolved_spec.native.as_mut().unwrap()["disks"][0]["autoDelete"] = json!(false);
    assert_eq!(gcp.create(kept).await.unwrap_err().kind, FaultKind::Invalid);
    assert_eq!(mock.cloud().all("instances"), [""; 0]);
    assert_eq!(mock.cloud().all("disks"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_adopted_instance_keeps_its_metadata_and_is_deleted_with_the_disks_that_it_had() {
    let (mock, gcp) = connected().await;
    let theirs = json!({
        "zone": ZONE, "status": "RUNNING", "disks": [], "labels": { "team": "web" },
        "networkInterfaces": [{ "networkIP": "10.9.0.7" }],
        "metadata": { "items": [{ "key": "user-data", "value": "ignition" }] },
    });
    mock.cloud().put(VM, theirs);
    mock.cloud().attach("boot", true);
    let (id, new) = ("gce://shop/north-a/a".into(), owner("new"));
    for other in ["gce://other/north-a/a", "gce://shop/south-a/a", "gce://shop/north-a/b"] {
        let fault = gcp.take_over(&other.into(), &new, RunMode::Apply).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Invalid);
    }
    assert_eq!(gcp.take_over(&id, &new, RunMode::DryRun).await.unwrap(), "instance a at 10.9.0.7");
    assert_eq!(mock.cloud().changes, [""; 0]);

    gcp.take_over(&id, &new, RunMode::Apply).await.unwrap();
    mock.cloud().attach("claim", true);
    gcp.take_over(&id, &new, RunMode::Apply).await.unwrap();
    gcp.take_over(&id, &owner("rival"), RunMode::Apply).await.unwrap_err();
    assert_eq!(mock.cloud().metadata("user-data").unwrap(), "ignition");
    assert_eq!(mock.cloud().at(VM)["labels"]["team"], "web");
    let found = gcp.look_up(&machine_id("new")).await.unwrap();
    assert_eq!(gcp.list().await.unwrap(), found);
    gcp.delete(&found[0]).await.unwrap();
    assert_eq!(mock.cloud().all("disks"), [format!("{ZONE}/disks/claim")]);
}

#[tokio::test(start_paused = true)]
async fn the_consoles_offsets_count_what_google_has_dropped() {
    let (mock, gcp, instance) = running().await;
    let port =
        format!("GET {ZONE}/instances/{}/serialPort", mock.cloud().at(VM)["id"].as_str().unwrap());
    mock.reply_to(&port, (200, json!({ "contents": "b\nc\n", "start": "100" }).to_string()));
    for (offset, expected) in [(None, "c\n"), (Some(102), "c\n"), (Some(7), "b\nc\n")] {
        let chunk = gcp.console(&instance, &log_request(offset, 1)).await.unwrap();
        assert_eq!((chunk.text.as_str(), chunk.end), (expected, 104));
    }
}

#[tokio::test(start_paused = true)]
async fn an_instance_with_only_the_two_keys_restored_runs_and_owns_its_disks() {
    let (mock, gcp, _) = running().await;
    let is_named = |item: &serde_json::Value| {
        item["key"] == "stockman-owner" || item["key"] == "stockman-instance"
    };
    mock.cloud().at(VM)["metadata"]["items"].as_array_mut().unwrap().retain(is_named);
    let found = gcp.look_up(&machine_id("a")).await.unwrap().remove(0);
    assert!(matches!(found.power, Power::Running { .. }));
    gcp.delete(&found).await.unwrap();
    assert_eq!(mock.cloud().all("disks"), [""; 0]);
}
