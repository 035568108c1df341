//! A machine's life, and what can go wrong in it.

use stockman_api::{FaultKind::*, Power, StoreIdentity};

use super::{
    mock::{GROUP, error, id},
    *,
};
use crate::{RunMode, azure::inventory::part_name};

const SERVER: &str = "virtualMachines/a";
const PUT_SERVER: [&str; 2] = ["PUT", "virtualMachines/a?"];
const GET_SERVER: [&str; 2] = ["GET", "virtualMachines/a?"];
const NOTHING: [&str; 0] = [];

fn with_parts() -> Value {
    let disk = |suffix: &str, lun: u32, policy: &str| json!({ "nameSuffix": suffix, "lun": lun, "diskSizeGB": 4, "deletionPolicy": policy });
    json!({ "publicIP": true, "dataDisks": [disk("scratch", 0, "Delete"), disk("kept", 1, "Detach")] })
}

/// As OpenShift makes one: nothing of it is deleted with it.
fn add_foreign_server(fixture: &Fixture, name: &str) {
    let mut mock = fixture.mock.lock();
    let (interface, address) = (
        id("networkInterfaces", &format!("{name}-nic")),
        id("publicIPAddresses", &format!("c-{name}")),
    );
    let configuration =
        json!({ "privateIPAddress": "10.9.0.8", "publicIPAddress": { "id": address } });
    mock.add(&address, json!({}));
    mock.add(
        &interface,
        json!({ "properties": { "ipConfigurations": [{ "properties": configuration }] } }),
    );
    let properties = json!({
        "storageProfile": { "osDisk": { "name": format!("{name}_OSDisk"), "deleteOption": "Detach" } },
        "networkProfile": { "networkInterfaces": [{ "id": interface }] },
    });
    let server = json!({ "tags": { "team": "web" }, "properties": properties });
    mock.make_machine(&id("virtualMachines", name), server);
}

#[tokio::test(start_paused = true)]
async fn a_machine_is_made_once_switched_and_deleted_but_for_the_disk_to_keep() {
    let fixture = fixture().await;
    let cloud = &fixture.cloud;
    let instance = fixture.create(with_parts()).await;
    let provider_id = format!("azure://{GROUP}/providers/Microsoft.Compute/virtualMachines/a");
    assert_eq!(instance.provider_id.as_str(), provider_id);
    assert_eq!(
        (instance.address.to_string().as_str(), &instance.owner),
        ("10.9.0.4", &testing::owner("a"))
    );
    assert_eq!(cloud.list().await.unwrap(), std::slice::from_ref(&instance));
    fixture.writes();
    assert_eq!(fixture.create(with_parts()).await, instance);
    assert_eq!(fixture.writes(), NOTHING);

    cloud.stop(&instance).await.unwrap();
    assert_eq!(cloud.list().await.unwrap()[0].power, Power::Stopped);
    cloud.reboot(&instance).await.unwrap();
    let power = fixture.look_up().await.unwrap()[0].power;
    assert!(matches!(power, Power::Running { .. }) && power != instance.power);
    let console = cloud.console(&instance, &testing::log_request(None, 1)).await.unwrap();
    assert_eq!((console.text.as_str(), console.end), ("b\n", 4));

    cloud.delete(&instance).await.unwrap();
    assert_eq!(fixture.made(), ["a_kept"]);
    assert_eq!(fixture.look_up().await.unwrap(), []);
    assert_fails(cloud.create(order(with_parts())).await, Invalid, "has a disk a_kept");
    assert_eq!(fixture.made(), ["a_kept"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_makes_no_second_machine() {
    for times in [1, 4] {
        let fixture = fixture().await;
        fixture.mock.lock().lose_reply(["PUT", "networkInterfaces"], 1);
        fixture.mock.lock().lose_reply(PUT_SERVER, times);
        fixture.mock.lock().refuse(["PATCH", "tags"], 4, error(500, "InternalServerError"));
        assert_fails(
            fixture.cloud.create(order(json!({}))).await,
            Transient,
            "InternalServerError",
        );
        let first = fixture.get(SERVER)["etag"].take();
        assert_eq!(fixture.look_up().await.unwrap()[0].power, Power::Unfinished);
        fixture.create(json!({})).await;
        assert_eq!((fixture.made().len(), &fixture.get(SERVER)["etag"]), (3, &first));
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_fails_as_it_is_made_is_removed_with_all_of_its_parts() {
    for (code, kind) in [
        ("ZonalAllocationFailed", ZoneFull),
        ("OSProvisioningTimedOut", Invalid),
        ("InternalOperationError", Transient),
    ] {
        let fixture = fixture().await;
        fixture.mock.lock().next_failure = Some(code);
        assert_fails(
            fixture.cloud.create(order(with_parts())).await,
            kind,
            &format!("{code}: no room"),
        );
        assert_eq!(fixture.made(), NOTHING);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_final_only_once_the_reserved_interface_is_gone() {
    let fixture = fixture().await;
    let quota =
        json!({ "code": "OperationNotAllowed", "message": "exceeding approved Cores quota" });
    fixture.mock.lock().refuse(PUT_SERVER, 2, (409, json!({ "error": quota })));
    fixture.mock.lock().refuse(["DELETE", "-nic"], 1, error(403, "AuthorizationFailed"));
    fixture.mock.lock().refuse(["DELETE", "-nic"], 2, error(400, "NicReservedForAnotherVm"));
    assert_fails(
        fixture.cloud.create(order(with_parts())).await,
        Transient,
        "quota; and in cleaning up",
    );
    let left = fixture.cloud.list().await.unwrap();
    assert_eq!((left.len(), left[0].power), (1, Power::Unfinished));
    assert_eq!(fixture.look_up().await.unwrap(), left);
    assert_fails(fixture.cloud.create(order(with_parts())).await, Quota, "Cores quota");
    assert_eq!(fixture.made(), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_running_machine_whose_last_operation_failed_is_kept() {
    let fixture = fixture().await;
    let instance = fixture.create(json!({})).await;
    fixture.edit(SERVER, |server| server["properties"]["provisioningState"] = json!("Failed"));
    assert_eq!(fixture.create(json!({})).await, instance);
    // Nor does a listing from before it came up get it deleted.
    fixture.cloud.delete(&Instance { power: Power::Unfinished, ..instance.clone() }).await.unwrap();
    fixture.cloud.delete(&crate::cloud::tags::leaked_resources(testing::owner("a"))).await.unwrap();
    assert_eq!(fixture.made().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_out_of_sight_is_not_gone() {
    let fixture = fixture().await;
    let instance = fixture.create(json!({})).await;
    for (answer, kind, words) in [
        (error(404, "ResourceGroupNotFound"), Denied, "ResourceGroupNotFound"),
        (error(404, "SubscriptionNotFound"), Denied, "SubscriptionNotFound"),
        (error(403, "AuthorizationFailed"), Denied, "AuthorizationFailed"),
        ((404, json!("<h1>Not Found</h1>")), Transient, "404"),
        ((200, json!({})), Transient, "not one of Azure's"),
        (error(404, "ResourceNotFound"), Transient, "uses its interface"),
    ] {
        fixture.mock.lock().refuse(GET_SERVER, 1, answer);
        assert_fails(fixture.look_up().await, kind, words);
    }

    let tagged = fixture.get(SERVER);
    fixture.edit(SERVER, |server| server["tags"] = Value::Null);
    assert_eq!(fixture.cloud.list().await.unwrap(), []);
    assert_fails(fixture.look_up().await, Transient, "lacks the tag");
    assert_fails(fixture.cloud.delete(&instance).await, Transient, "lacks the tag");
    assert_fails(fixture.cloud.create(order(json!({}))).await, Transient, "lacks the tag");
    assert_eq!(fixture.made().len(), 3);

    fixture.mock.lock().delete(&id("virtualMachines", "a"));
    fixture.mock.lock().add(&id("virtualMachines", "a").replace("/shop/", "/moved/"), tagged);
    assert_fails(fixture.look_up().await, Transient, "if that was moved");
}

#[tokio::test(start_paused = true)]
async fn a_partial_listing_is_none_and_no_other_host_gets_the_token() {
    let fixture = fixture().await;
    let instance = fixture.create(json!({})).await;
    let elsewhere = Arc::new(Mutex::new(Mock::new()));
    let other_url = mock::serve(&elsewhere).await;
    let circle =
        format!("{}/virtualMachines?x", fixture.site.spec.access.endpoint.as_ref().unwrap());
    for (times, answer, words) in [
        (4, error(503, "ServiceUnavailable"), "ServiceUnavailable"),
        (1, (200, json!({ "next": 1 })), "not one of Azure's"),
        (1, (200, json!({ "value": [], "nextLink": other_url })), "another host"),
        (2, (200, json!({ "value": [], "nextLink": format!("{circle}&page=2") })), "circle"),
    ] {
        fixture.mock.lock().refuse(["/virtualMachines?", "page=2"], times, answer);
        assert_fails(fixture.cloud.list().await, Transient, words);
    }
    fixture.mock.lock().refuse(["POST", "powerOff"], 1, (202, json!({ "operation": other_url })));
    assert_fails(fixture.cloud.stop(&instance).await, Transient, "another host");
    assert_eq!(elsewhere.lock().calls, NOTHING);
    fixture.mock.lock().refuse(["GET", "/virtualMachines?"], 4, error(429, "TooManyRequests"));
    assert_fails(fixture.cloud.list().await, Throttled, "rate");
}

#[tokio::test(start_paused = true)]
async fn copies_and_what_others_attached_survive() {
    let fixture = fixture().await;
    let instance = fixture.create(with_parts()).await;
    let interface = fixture.get(&part_name(&testing::machine_id("a"), "-nic"));
    let copy = json!({ "tags": fixture.get(SERVER)["tags"] });
    {
        let mut mock = fixture.mock.lock();
        mock.add(&id("virtualMachines", "copy"), copy);
        mock.add(&id("networkInterfaces", "second"), json!({ "tags": interface["tags"] }));
        for name in ["a_later", "pvc", "swapped"] {
            mock.add(&id("disks", name), json!({}));
        }
    }
    fixture.edit(SERVER, |server| {
        let disk = |name: &str, lun: u32, option: &str| json!({ "name": name, "lun": lun, "createOption": option, "deleteOption": "Delete" });
        let storage = &mut server["properties"]["storageProfile"];
        storage["osDisk"]["name"] = json!("swapped");
        // A persistent volume has taken the LUN of one of the machine's own disks.
        storage["dataDisks"] = json!([disk("pvc", 0, "Attach"), disk("a_later", 5, "Empty")]);
        let second = json!({ "id": id("networkInterfaces", "second"), "properties": { "deleteOption": "Delete" } });
        server["properties"]["networkProfile"]["networkInterfaces"].as_array_mut().unwrap().push(second);
    });
    assert_eq!(fixture.cloud.list().await.unwrap(), std::slice::from_ref(&instance));

    fixture.mock.lock().refuse(
        ["PATCH", "virtualMachines/a?"],
        1,
        error(403, "AuthorizationFailed"),
    );
    assert_fails(fixture.cloud.delete(&instance).await, Denied, "AuthorizationFailed");
    assert!(fixture.get(SERVER).is_object());
    fixture.cloud.delete(&instance).await.unwrap();
    for survivor in ["copy", "second", "a_later", "pvc", "swapped"] {
        assert!(fixture.made().contains(&survivor.to_owned()), "{survivor}");
    }
    assert_eq!((fixture.get(SERVER), fixture.cloud.list().await.unwrap()), (Value::Null, vec![]));
}

#[tokio::test(start_paused = true)]
async fn another_owners_machine_of_the_same_name_is_untouched() {
    let fixture = fixture().await;
    let former = fixture.create(json!({})).await;
    let mut successor = order(json!({}));
    successor.owner.machine.uid = "later".into();
    assert_fails(fixture.cloud.create(successor).await, Transient, "an earlier Machine's");
    fixture.cloud.delete(&former).await.unwrap();
    add_foreign_server(&fixture, "a");
    let before = (fixture.get(SERVER), fixture.made());
    fixture.writes();
    assert_fails(fixture.cloud.create(order(json!({}))).await, Invalid, "another owner's");
    assert_fails(fixture.cloud.reboot(&former).await, Transient, "no virtual machine");
    fixture.cloud.delete(&former).await.unwrap();
    fixture.cloud.release(&former).await.unwrap();
    assert_eq!((fixture.look_up().await.unwrap(), fixture.writes()), (vec![], vec![]));

    // It appears between the look and the PUT.
    fixture.mock.lock().refuse(GET_SERVER, 1, error(404, "ResourceNotFound"));
    assert_fails(fixture.cloud.create(order(json!({}))).await, Invalid, "another owner's");
    assert_eq!((fixture.get(SERVER), fixture.made()), before);
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_changed_hands_is_not_deleted_by_its_former_store() {
    let fixture = fixture().await;
    let instance = fixture.create(json!({ "publicIP": true })).await;
    fixture.cloud.release(&instance).await.unwrap();
    fixture.cloud.delete(&instance).await.unwrap();
    assert_eq!(fixture.made().len(), 4);
    // What an eviction leaves is the new owner's too.
    fixture.mock.lock().delete(&id("virtualMachines", "a"));
    let left = fixture.cloud.list().await.unwrap().remove(0);
    assert_eq!((&left.owner.store, left.power), (&StoreIdentity::nobody(), Power::Unfinished));
    fixture.cloud.delete(&instance).await.unwrap();
    assert_eq!(fixture.made().len(), 1);
    fixture.cloud.delete(&left).await.unwrap();
    assert_eq!(fixture.made(), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn an_adopted_machine_is_only_tagged_and_later_goes_with_its_parts() {
    let fixture = fixture().await;
    let cloud = &fixture.cloud;
    add_foreign_server(&fixture, "a");
    let provider_id = format!("azure://{}", id("virtualMachines", "a"));
    let adopt = async |id: String, name: &str, mode| {
        cloud.take_over(&id.into(), &testing::owner(name), mode).await
    };
    let said = adopt(provider_id.clone(), "a", RunMode::DryRun).await.unwrap();
    assert_eq!((said.as_str(), fixture.writes()), ("virtual machine a at 10.9.0.8", vec![]));
    assert_fails(adopt(provider_id.clone(), "b", RunMode::Apply).await, Invalid, "that name");
    for wrong in [provider_id.replace("/shop/", "/other/"), format!("{provider_id}/..")] {
        assert_fails(adopt(wrong, "a", RunMode::Apply).await, Invalid, "has no server");
    }
    adopt(provider_id, "a", RunMode::Apply).await.unwrap();
    assert!(fixture.writes().iter().all(|call| call.contains("/tags/default")));
    assert_eq!(fixture.get(SERVER)["tags"]["team"], "web");

    let instance = cloud.list().await.unwrap().remove(0);
    let pairs = fixture.get(SERVER)["tags"].take();
    fixture.edit(SERVER, |server| server["tags"] = Value::Null);
    assert_fails(fixture.look_up().await, Transient, "uses its interface");
    fixture.edit(SERVER, |server| server["tags"] = pairs);
    cloud.delete(&instance).await.unwrap();
    assert_eq!(fixture.made(), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_machine_is_not_deleted_until_azure_shows_that_a_foreign_disk_stays() {
    let fixture = fixture().await;
    let instance = fixture.create(json!({})).await;
    fixture.mock.lock().add(&id("disks", "pvc"), json!({}));
    fixture.edit(SERVER, |server| {
        server["properties"]["storageProfile"]["dataDisks"] =
            json!([{ "name": "pvc", "lun": 0, "createOption": "Attach", "deleteOption": "Delete" }]);
    });
    let server = fixture.get(SERVER);
    fixture.mock.lock().refuse(GET_SERVER, 1, (200, server));
    fixture.mock.lock().refuse(GET_SERVER, 1, error(404, "ResourceNotFound"));
    let denied = error(403, "AuthorizationFailed");
    fixture.mock.lock().refuse(["PATCH", "virtualMachines/a?"], 1, denied);
    assert_fails(fixture.cloud.delete(&instance).await, Denied, "AuthorizationFailed");
    assert!(fixture.made().contains(&"pvc".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_fails_at_its_last_step_leaves_not_even_the_disk_to_keep() {
    let fixture = fixture().await;
    fixture.mock.lock().refuse(["PATCH", "tags"], 1, error(403, "AuthorizationFailed"));
    assert_fails(fixture.cloud.create(order(with_parts())).await, Denied, "AuthorizationFailed");
    assert_eq!(fixture.made(), NOTHING);
}

#[tokio::test(start_paused = true)]
async fn a_failed_creation_leaves_nothing_though_listings_lag() {
    let fixture = fixture().await;
    fixture.mock.lock().next_failure = Some("ZonalAllocationFailed");
    for listing in ["networkInterfaces?", "publicIPAddresses?"] {
        fixture.mock.lock().refuse(["GET", listing], usize::MAX, (200, json!({ "value": [] })));
    }
    assert_fails(fixture.cloud.create(order(with_parts())).await, ZoneFull, "no room");
    assert_eq!(fixture.made(), NOTHING);
}
