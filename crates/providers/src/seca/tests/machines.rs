//! A machine's life, and what goes wrong while it is made.

use stockman_api::{StoreIdentity, native::Choices};

use super::*;
use crate::{RunMode, seca::declaration::DECLARATION, testing};

#[tokio::test(start_paused = true)]
async fn a_machine_is_made_as_its_spec_asks_and_leaves_nothing() {
    let (cloud, seca) = start().await;
    let spec = json!({
        "bootVolume": { "sku": "seca.rd100", "sizeGB": 77 }, "securityGroups": ["web"],
        "sshKeys": ["ssh-ed25519 key"], "antiAffinityGroup": "apart", "labels": { "team": "a&b" },
    });
    let made = seca.create(order(spec.clone())).await.unwrap();
    assert_eq!(made.provider_id.as_str(), format!("seca:///north/acme/dev/{}", name()));
    assert_eq!((made.address.to_string().as_str(), &made.owner), ("10.9.0.10", &owner("a")));
    assert!(matches!(made.power, Power::Running { .. }));
    let [server, nic, disk] =
        [INSTANCES, NICS, DISKS].map(|of| cloud.lock().at(of, &name()).clone());
    assert_eq!(
        [&server["status"]["powerState"], &server["spec"]["antiAffinityGroup"]],
        ["on", "apart"]
    );
    assert_eq!(server["spec"]["sshKeys"], spec["sshKeys"]);
    assert!(server["spec"]["userData"].as_str().unwrap().starts_with("#cloud-config"));
    assert_eq!(nic["spec"]["subnetRef"]["resource"], "networks/main/subnets/nodes-a");
    assert!(nic["spec"]["securityGroupRefs"].to_string().contains("security-groups/web"));
    assert_eq!(disk["spec"]["sizeGB"], 77);
    assert_eq!(disk["spec"]["skuRef"]["resource"], "tenants/acme/skus/seca.rd100");
    assert!([server, nic, disk].iter().all(|resource| resource["labels"]["team"] == "a&b"));

    cloud.lock().writes.clear();
    assert_eq!(create(&seca).await, made);
    assert_eq!(cloud.lock().writes, [""; 0]);
    assert_eq!(seca.list().await.unwrap(), std::slice::from_ref(&made));
    assert_eq!(seca.look_up(&machine_id("a")).await.unwrap(), std::slice::from_ref(&made));
    for _ in 0..2 {
        seca.delete(&made).await.unwrap();
    }
    assert_eq!(cloud.lock().counts(), [0; 3]);
    assert_eq!(seca.look_up(&machine_id("a")).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn power_changes_can_be_repeated_and_a_boot_is_noted() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    let power = async || seca.list().await.unwrap()[0].power;
    for _ in 0..2 {
        seca.stop(&made).await.unwrap();
    }
    assert_eq!(power().await, Power::Stopped);
    for _ in 0..2 {
        seca.start(&made).await.unwrap();
    }
    let started = power().await;
    assert!(matches!(started, Power::Running { since } if since > made.created));

    // The note on the instance must keep what somebody else wrote, even in the meantime.
    let path = format!("{INSTANCES}/{}", name());
    cloud.lock().resources.get_mut(&path).unwrap()["spec"]["newer"] = json!(1);
    seca.reboot(&made).await.unwrap();
    assert_ne!(power().await, started);
    assert!(cloud.lock().writes.contains(&format!("POST {path}/restart")));
    cloud.lock().edited_after_reading = Some((path, |server| server["labels"]["a"] = json!("b")));
    let notes = [("note", String::new())];
    let kind = crate::seca::paths::Kind::Instance;
    seca.annotate(kind, &name(), &owner("a"), &notes).await.unwrap();
    let server = cloud.lock().at(INSTANCES, &name()).clone();
    assert_eq!((&server["spec"]["newer"], &server["labels"]["a"]), (&json!(1), &json!("b")));
    assert_eq!(server["annotations"]["note"], "");
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_makes_nothing_twice() {
    for (method, collection) in
        [("PUT", NICS), ("PUT", DISKS), ("PUT", INSTANCES), ("POST", INSTANCES)]
    {
        let (cloud, seca) = start().await;
        let (request, reply) = (format!("{method} {collection}"), (502, String::new()));
        cloud.lock().mishaps.push(Mishap { request, reply, is_carried_out: true, times: 4 });
        assert_fails(seca.create(order(json!({}))).await, FaultKind::Transient, "502");
        let [found] = &seca.look_up(&machine_id("a")).await.unwrap()[..] else { panic!() };
        assert_eq!(found.power, Power::Unfinished);
        let made = create(&seca).await;
        assert_eq!(cloud.lock().counts(), [1; 3]);

        // What was listed as unfinished has come up since, so that listing deletes nothing.
        assert_fails(seca.delete(found).await, FaultKind::Transient, "instance");
        assert_eq!(seca.list().await.unwrap(), [made]);
        assert_eq!(cloud.lock().counts(), [1; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_resource_that_ends_in_an_error_leaves_nothing() {
    for (collection, reason, kind) in [
        (NICS, "AddressesExhausted", FaultKind::NoCapacity),
        (DISKS, "CorruptImage", FaultKind::Invalid),
        (INSTANCES, "QuotaExceeded", FaultKind::Quota),
        (INSTANCES, "InsufficientCapacity", FaultKind::ZoneFull),
    ] {
        let (cloud, seca) = start().await;
        cloud.lock().failing = Some((collection, reason));
        assert_fails(seca.create(order(json!({}))).await, kind, reason);
        assert_eq!(cloud.lock().counts(), [0; 3]);
        let made_a_disk = cloud.lock().writes.iter().any(|write| write.contains(DISKS));
        assert_eq!(made_a_disk, collection != NICS);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_the_cloud_gets_over_fails_nothing() {
    let (cloud, seca) = start().await;
    cloud.lock().failing = Some((DISKS, "ReconcileError"));
    let recovery = async {
        while cloud.lock().names(DISKS).is_empty() {
            tokio::task::yield_now().await;
        }
        tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        cloud.lock().at(DISKS, &name())["status"]["state"] = json!("active");
    };
    let (made, ()) = tokio::join!(create(&seca), recovery);
    assert!(matches!(made.power, Power::Running { .. }));
}

#[tokio::test(start_paused = true)]
async fn a_start_that_fails_after_it_was_accepted_gives_its_cause_and_leaves_nothing() {
    let (cloud, seca) = start().await;
    cloud.lock().power_fails = Some("over the quota of cores");
    assert_fails(seca.create(order(json!({}))).await, FaultKind::Quota, "of cores");
    assert_eq!(cloud.lock().counts(), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_has_booted_is_kept_though_it_is_off_now() {
    let (cloud, seca) = start().await;
    seca.stop(&create(&seca).await).await.unwrap();
    let stays = |key: &String, _: &mut Value| key != "stockman-address";
    cloud.lock().at(INSTANCES, &name())["annotations"].as_object_mut().unwrap().retain(stays);
    cloud.lock().at(INSTANCES, &name())["status"]["state"] = json!("error");
    assert_fails(seca.create(order(json!({}))).await, FaultKind::Transient, "has booted");
    assert_eq!(cloud.lock().counts(), [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_has_its_kind_shows_no_secret_and_leaves_nothing() {
    for (method, status, detail, kind, words) in [
        ("PUT", 403, "the quota is used up", FaultKind::Quota, "used up"),
        ("PUT", 403, "token-1 has no role", FaultKind::Denied, "(the token) has no role"),
        ("PUT", 422, "too long: #cloud-config secret", FaultKind::Invalid, "too long"),
        ("POST", 409, "over quota", FaultKind::Quota, "over quota"),
    ] {
        let (cloud, seca) = start().await;
        cloud.lock().fail(format!("{method} {INSTANCES}"), problem(status, detail));
        let outcome = seca.create(order(json!({}))).await;
        assert!(!format!("{outcome:?}").contains("secret"));
        assert_fails(outcome, kind, words);
        assert_eq!(cloud.lock().counts(), [0; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_not_final_until_its_parts_are_gone() {
    let (cloud, seca) = start().await;
    cloud.lock().failing = Some((INSTANCES, "Broken"));
    cloud.lock().fail(format!("DELETE {DISKS}"), problem(500, "later"));
    assert_fails(seca.create(order(json!({}))).await, FaultKind::Transient, "Broken");
    cloud.lock().mishaps.clear();
    let [leaked] = &seca.list().await.unwrap()[..] else { panic!() };
    seca.delete(leaked).await.unwrap();
    assert_eq!(cloud.lock().counts(), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_has_booted_is_kept_whatever_fails_then() {
    let (cloud, seca) = start().await;
    let path = format!("{INSTANCES}/{}", name());
    let reply = (200, "{}".to_owned());
    let first = Mishap { request: format!("PUT {path}"), reply, is_carried_out: true, times: 1 };
    cloud.lock().mishaps.push(first);
    cloud.lock().fail(format!("PUT {path}"), problem(422, "too many annotations"));
    assert_fails(seca.create(order(json!({}))).await, FaultKind::Transient, "has booted");
    cloud.lock().mishaps.clear();
    cloud.lock().at(INSTANCES, &name())["status"]["state"] = json!("error");
    cloud.lock().resources.remove("/storage/v1/tenants/public/images/debian");
    let made = create(&seca).await;
    assert!(matches!(made.power, Power::Running { .. }));
    assert_eq!((seca.list().await.unwrap(), cloud.lock().counts()), (vec![made], [1; 3]));
}

#[tokio::test(start_paused = true)]
async fn a_nic_of_an_earlier_try_in_another_zone_is_made_again() {
    let (cloud, seca) = start().await;
    cloud.lock().fail(format!("PUT {INSTANCES}"), problem(500, "later"));
    assert_fails(seca.create(order(json!({}))).await, FaultKind::Transient, "later");
    cloud.lock().mishaps.clear();
    seca.create(order(json!({ "zone": "b" }))).await.unwrap();
    let subnet = cloud.lock().at(NICS, &name())["spec"]["subnetRef"]["resource"].clone();
    assert_eq!((subnet, cloud.lock().counts()), (json!("networks/main/subnets/nodes-b"), [1; 3]));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_name_is_refused_before_anything_is_made() {
    let (cloud, seca) = start().await;
    for (changes, words) in [
        (json!({ "sku": "huge" }), r#"no instance SKU "huge""#),
        (json!({ "zone": "z" }), r#"no zone "z"; it has a, b, c"#),
        (json!({ "zone": "c" }), "is in zone c"),
        (json!({ "image": "debian" }), r#"tenant acme has no image "debian""#),
        (json!({ "image": "tenants/public/images/arm" }), "not for x86-64"),
        (json!({ "image": "tenants/public/images/bare" }), "no cloud-init"),
        (json!({ "image": "../skus/seca.rd500" }), "its image names no image"),
        (json!({ "bootVolume": {} }), "its bootVolume.sku names no storage SKU"),
        (json!({ "bootVolume": { "sku": "seca.le500" } }), "choose a durable one"),
        (json!({ "subnets": ["none"] }), r#"no subnet "none""#),
        (json!({ "nicSku": "fast" }), r#"no network SKU "fast""#),
        (json!({ "securityGroups": ["none"] }), r#"no security group "none""#),
        (json!({ "securityGroups": ["web?a=b"] }), "not the name of a SECA resource"),
    ] {
        let order = order(changes);
        assert_fails(seca.dry_run(&order.resolved_spec).await, FaultKind::Invalid, words);
        assert_fails(seca.create(order).await, FaultKind::Invalid, words);
    }
    assert_eq!(cloud.lock().writes, [""; 0]);
}

#[test]
fn each_field_of_a_spec_takes_effect_or_is_refused() {
    let native = DECLARATION.native_spec.unwrap();
    for (spec, field) in [
        (json!({ "publicIp": true }), "publicIp"),
        (json!({ "bootVolume": { "size": 1 } }), "bootVolume.size"),
        (json!({ "bootVolume": { "sizeGB": 0 } }), "bootVolume.sizeGB"),
        (json!({ "image": "public/debian" }), "image"),
        (json!({ "subnets": ["networks/../subnets/a"] }), "subnets"),
        (json!({ "securityGroups": ["a/b"] }), "securityGroups"),
        (json!({ "labels": { "stockman-machine": "a" } }), "labels.stockman-machine"),
        (json!({ "labels": { "a": "b".repeat(64) } }), "labels.a"),
    ] {
        assert_eq!((native.summarise)("at", &spec).unwrap_err().field, format!("at.{field}"));
    }
    let site = testing::site("seca");
    let choices = Choices {
        zone: "b",
        machine_type: "seca.ds",
        size: &Default::default(),
        subnet: "one, two",
        addressing: site.spec.subnet(None).unwrap(),
        image: Some("new"),
        root_volume: Some((None, 30)),
        spot: false,
    };
    let template = json!({ "image": "old", "bootVolume": { "sku": "s" }, "securityGroups": ["a"] });
    let spec = (native.fill_in)("at", &template, &choices).unwrap();
    assert_eq!((&spec["image"], &spec["subnets"]), (&json!("new"), &json!(["one", "two"])));
    assert_eq!(spec["bootVolume"], json!({ "sku": "s", "sizeGb": 30 }));
    let summary = (native.summarise)("at", &spec).unwrap();
    assert_eq!((&*summary.machine_type, &*summary.zone), ("seca.ds", "b"));
    assert!(summary.has_own_firewall);
}

#[tokio::test(start_paused = true)]
async fn a_released_machine_is_given_up_with_its_parts() {
    let (cloud, seca) = start().await;
    let made = create(&seca).await;
    for _ in 0..2 {
        seca.release(&made).await.unwrap();
    }
    let [listed] = &seca.list().await.unwrap()[..] else { panic!() };
    assert_eq!(listed.owner.store, StoreIdentity::nobody());
    seca.delete(&made).await.unwrap();
    assert_eq!(cloud.lock().counts(), [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn an_adopted_instance_goes_with_its_boot_volume_and_primary_nic() {
    let (cloud, seca) = start().await;
    let to = |resource: &str| json!({ "resource": resource });
    let spec = json!({
        "primaryNicRef": to("seca.network/v1/tenants/acme/workspaces/dev/nics/first"),
        "additionalNicRefs": [to("nics/second")],
        "bootVolume": { "deviceRef": to("block-storages/boot") },
        "dataVolumes": [{ "deviceRef": to("block-storages/data") }],
    });
    let old = json!({ "spec": spec, "labels": { "a": "b" }, "status": { "powerState": "on" } });
    cloud.lock().add(&format!("{INSTANCES}/old"), old);
    for (collection, name) in [(NICS, "first"), (NICS, "second"), (DISKS, "boot"), (DISKS, "data")]
    {
        let part = json!({ "spec": {}, "status": { "addresses": ["fd00::7", "10.9.0.7"] } });
        cloud.lock().add(&format!("{collection}/{name}"), part);
    }
    let id = seca.provider_id("old");
    let adopt =
        async |id: &str, machine, mode| seca.take_over(&id.into(), &owner(machine), mode).await;
    let elsewhere = adopt("seca:///north/acme/prod/old", "a", RunMode::Apply).await;
    assert_fails(elsewhere, FaultKind::Invalid, "seca:///north/acme/dev/NAME");
    let absent = adopt("seca:///north/acme/dev/none", "a", RunMode::Apply).await;
    assert_fails(absent, FaultKind::Invalid, "has no server");
    assert_eq!(
        adopt(id.as_str(), "a", RunMode::DryRun).await.unwrap(),
        "instance old at 10.9.0.7 with NIC first and block storage boot"
    );
    assert_eq!(cloud.lock().writes, [""; 0]);
    adopt(id.as_str(), "a", RunMode::Apply).await.unwrap();
    assert_fails(adopt(id.as_str(), "b", RunMode::Apply).await, FaultKind::Invalid, "another");
    let server = cloud.lock().at(INSTANCES, "old").clone();
    assert_eq!((&server["spec"], &server["labels"]["a"]), (&spec, &json!("b")));

    for (collection, name) in [(INSTANCES, "old"), (NICS, "first"), (DISKS, "boot")] {
        cloud.lock().at(collection, name)["labels"] = Value::Null;
    }
    let [found] = &seca.look_up(&machine_id("a")).await.unwrap()[..] else { panic!() };
    assert_eq!(found.provider_id, id);
    cloud.lock().at(DISKS, "boot")["labels"] = json!({ "stockman-machine": "uid-a" });
    seca.delete(found).await.unwrap();
    let left = [INSTANCES, NICS, DISKS].map(|collection| cloud.lock().names(collection));
    assert_eq!(left, [vec![], vec!["second"], vec!["data"]]);
}
