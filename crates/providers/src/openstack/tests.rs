//! The provider against a simulated project.

use serde_json::{Value, json};
use stockman_api::{FaultKind, Power, StoreIdentity};

use super::{foreign, mock::Project, owned_resources};
use crate::{
    Order, Provider, RunMode,
    cloud::{
        Connect,
        tags::{self, Tagger},
    },
    testing::{log_request, machine_id, order_with, owner, site},
};

fn owner_tag() -> String {
    Tagger::new(&site("openstack")).text(&owner("a"))
}

fn server(id: &str, address: &str) -> Value {
    json!({
        "id": id, "status": "ACTIVE", "addresses": { "nodes": [{ "addr": address }] },
        "metadata": { tags::OWNER: owner_tag(), owned_resources::ADDRESS: "10.9.0.2" },
    })
}

fn port(id: &str, server: &str) -> Value {
    json!({ "id": id, "tags": [owner_tag()], "device_id": server })
}

fn order(changes: Value) -> Order {
    let networks = json!([{ "subnets": [{ "filter": { "name": "nodes" } }] }]);
    order_with(json!({ "flavor": "small", "image": "debian", "networks": networks }), changes)
}

/// It uses every kind of resource.
fn full_order() -> Order {
    let mut order = order(json!({
        "availabilityZone": "a", "keyName": "ops", "tags": ["team"], "serverGroupName": "spread",
        "securityGroups": [{ "name": "web" }], "primarySubnet": "storage", "floatingIP": "192.0.2.7",
        "networks": [{
            "filter": { "Name": "inside", "ipVersion": 0, "limit": 1 }, "fixedIp": "10.9.0.50",
            "subnets": [{ "uuid": "nodes", "portTags": ["first"] }],
        }],
        "ports": [{
            "networkID": "net", "nameSuffix": "fast", "description": "SR-IOV", "trunk": true,
            "fixedIPs": [{ "subnetID": "storage" }], "portSecurity": false, "vnicType": "direct",
            "allowedAddressPairs": [{ "ipAddress": "10.9.0.9" }],
            "profile": { "trusted": "true", "capabilities": "[switchdev]", "other": "x" },
        }],
        "rootVolume": { "diskSize": 20, "volumeType": "fast" },
        "additionalBlockDevices": [
            { "name": "etcd", "sizeGiB": 5, "storage": { "type": "Volume", "volume": { "availabilityZone": "z" } } },
            { "name": "scratch", "sizeGiB": 1, "storage": { "type": "Local" } },
        ],
    }));
    order.endpoint = Some("10.9.0.200".parse().unwrap());
    order
}

#[tokio::test(start_paused = true)]
async fn a_server_gets_all_that_its_spec_names_and_all_of_it_goes_again() {
    let (project, cloud) = Project::new().start().await;
    let instance = cloud.create(full_order()).await.unwrap();
    assert_eq!(instance.provider_id.as_str(), "openstack:///server-1");
    assert_eq!(instance.address.to_string(), "10.9.0.2");
    assert_eq!(cloud.create(full_order()).await.unwrap(), instance);
    {
        let mut project = project.lock();
        let first = json!({
            "name": "a-0", "description": owner_tag(), "network_id": "net", "security_groups": ["web-id"],
            "fixed_ips": [{ "subnet_id": "nodes", "ip_address": "10.9.0.50" }],
            "allowed_address_pairs": [{ "ip_address": "10.9.0.200" }],
        });
        let second = json!({
            "name": "a-fast", "description": owner_tag(), "network_id": "net", "security_groups": [],
            "fixed_ips": [{ "subnet_id": "storage" }], "port_security_enabled": false, "binding:vnic_type": "direct",
            "binding:profile": { "trusted": true, "capabilities": ["switchdev"], "other": "x" },
        });
        assert_eq!(
            project.sent("POST ports"),
            [&json!({ "port": first }), &json!({ "port": second })]
        );
        let metadata = json!({ tags::OWNER: owner_tag() });
        let root = json!({ "name": "a-root", "size": 20, "metadata": metadata, "volume_type": "fast", "availability_zone": "a", "imageRef": "debian-id" });
        let etcd =
            json!({ "name": "a-etcd", "size": 5, "metadata": metadata, "availability_zone": "z" });
        assert_eq!(
            project.sent("POST volumes"),
            [&json!({ "volume": root }), &json!({ "volume": etcd })]
        );

        let [request] = project.sent("POST servers")[..] else { panic!("not one server") };
        assert_eq!(request["os:scheduler_hints"], json!({ "group": "server_group-1" }));
        let expected = json!({
            "flavorRef": "small-id", "imageRef": "", "key_name": "ops", "availability_zone": "a",
            "tags": ["stockman-uid-a", "team"], "networks": [{ "port": "port-1" }, { "port": "port-2" }],
            "block_device_mapping_v2": [
                { "source_type": "volume", "destination_type": "volume", "uuid": "volume-1", "boot_index": 0, "delete_on_termination": true },
                { "source_type": "volume", "destination_type": "volume", "uuid": "volume-2", "boot_index": -1, "delete_on_termination": true, "tag": "etcd" },
                { "source_type": "blank", "destination_type": "local", "volume_size": 1, "boot_index": -1, "delete_on_termination": true, "tag": "scratch" },
            ],
        });
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(request["server"][field], *value, "{field}");
        }
        assert_eq!(project.all("ports")[0]["tags"], json!(["first", owner_tag(), "team"]));
        assert_eq!(project.all("ports")[1]["description"], "SR-IOV");
        assert_eq!(project.all("floatingips")[0]["port_id"], "port-2");
        assert_eq!(project.all("floatingips")[0]["floating_network_id"], "outside");
        assert_eq!(project.all("servers")[0]["metadata"][foreign::SERVER_ID], "server-1");
    }
    cloud.delete(&instance).await.unwrap();
    let all = ["server-1", "port-1", "floatingip-1", "trunk-1", "port-2", "volume-1", "volume-2"];
    assert_eq!(project.lock().deleted, all);
    assert_eq!(cloud.list().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_was_cut_off_is_taken_up_and_makes_nothing_twice() {
    let (project, cloud) = Project::new().start().await;
    project.lock().canned.insert("POST servers", (503, Value::Null));
    assert_eq!(cloud.create(full_order()).await.unwrap_err().kind, FaultKind::Transient);
    assert_eq!(cloud.list().await.unwrap()[0].power, Power::Unfinished);

    project.lock().canned = [("GET servers/server-1", (503, Value::Null))].into();
    cloud.create(full_order()).await.unwrap_err();
    project.lock().canned.clear();
    cloud.create(full_order()).await.unwrap();
    let kinds = ["servers", "ports", "volumes", "trunks", "floatingips", "server_groups"];
    assert_eq!(kinds.map(|kind| project.lock().all(kind).len()), [1, 2, 2, 1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_build_that_fails_for_good_leaves_nothing_behind() {
    let build_fault = Some("No valid host was found. There are not enough hosts available.");
    let (project, cloud) = Project { build_fault, ..Project::new() }.start().await;
    let fault = cloud.create(order(json!({}))).await.unwrap_err();
    assert_eq!(fault.kind, FaultKind::ZoneFull);
    assert!(fault.message.contains("no room for this flavor"));
    assert_eq!(project.lock().deleted, ["server-1", "port-1"]);

    project.lock().canned.insert("DELETE ports/port-1", (403, Value::Null));
    assert_eq!(cloud.create(order(json!({}))).await.unwrap_err().kind, FaultKind::Transient);
}

#[tokio::test(start_paused = true)]
async fn a_floating_ip_of_the_project_is_used_only_if_free_and_is_never_deleted() {
    let address = json!({ "id": "theirs", "floating_ip_address": "192.0.2.7", "port_id": "other" });
    let (project, cloud) = Project::new().with("floatingips", [address]).start().await;
    let order = || order(json!({ "floatingIP": "192.0.2.7" }));
    assert_eq!(cloud.create(order()).await.unwrap_err().kind, FaultKind::Quota);
    project.lock().all("floatingips")[0]["port_id"] = Value::Null;
    let instance = cloud.create(order()).await.unwrap();
    cloud.delete(&instance).await.unwrap();
    assert_eq!(project.lock().all("floatingips")[0]["port_id"], "port-1");
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_the_spec_is_named_and_makes_nothing() {
    let (project, cloud) = Project::new().start().await;
    let same_suffix = json!([{ "networkID": "net", "nameSuffix": "0" }]);
    let cases = [
        (json!({ "flavor": "smal" }), "no flavor \"smal\""),
        (json!({ "availabilityZone": "b" }), "no zone"),
        (json!({ "keyName": "mine" }), "no key pair"),
        (json!({ "image": "" }), "no image is named"),
        (json!({ "image": "theirs" }), "is another project's; name it by its id"),
        (json!({ "rootVolume": { "diskSize": 1, "sourceUUID": "arch" } }), "no image \"arch\""),
        (json!({ "rootVolume": {} }), "diskSize"),
        (json!({ "rootVolume": { "diskSize": 1, "volumeType": "slow" } }), "no volume type"),
        (
            json!({ "additionalBlockDevices": [{ "name": "root", "sizeGiB": 1, "storage": { "type": "Local" } }] }),
            "a name of its own",
        ),
        (json!({ "serverGroupID": "g" }), "no server group with id=\"g\""),
        (json!({ "securityGroups": [{ "name": "db" }] }), "no security group with name=\"db\""),
        (json!({ "networks": [] }), "it has no network"),
        (json!({ "networks": [{}] }), "a network has no uuid"),
        (
            json!({ "networks": [{ "uuid": "outside", "subnets": [{ "uuid": "nodes" }] }] }),
            "no subnet",
        ),
        (json!({ "ports": same_suffix }), "two ports have the nameSuffix"),
    ];
    for (changes, cause) in cases {
        let fault = cloud.create(order(changes.clone())).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Invalid);
        assert!(fault.message.contains(cause), "{fault}");
        assert_eq!(cloud.dry_run(&order(changes).resolved_spec).await, Err(fault));
    }
    cloud.dry_run(&full_order().resolved_spec).await.unwrap();
    assert!(project.lock().writes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn each_boot_is_noted_and_a_released_server_keeps_its_ports_and_volumes() {
    let (project, cloud) = Project::new().start().await;
    let instance = cloud.create(full_order()).await.unwrap();
    let current = async || cloud.look_up(&machine_id("a")).await.unwrap().remove(0);
    for _ in 0..2 {
        cloud.stop(&instance).await.unwrap();
    }
    assert_eq!(current().await.power, Power::Stopped);
    cloud.start(&instance).await.unwrap();
    assert!(![Power::Stopped, instance.power].contains(&current().await.power));
    cloud.reboot(&instance).await.unwrap();
    assert_eq!(cloud.console(&instance, &log_request(None, 1)).await.unwrap().text, "two\n");
    assert_eq!(
        json!(project.lock().sent("POST servers/server-1/action")),
        json!([{ "os-stop": null }, { "os-start": null }, { "reboot": { "type": "HARD" } }, { "os-getConsoleOutput": {} }])
    );

    cloud.release(&instance).await.unwrap();
    cloud.delete(&instance).await.unwrap();
    let owners: Vec<_> =
        cloud.list().await.unwrap().into_iter().map(|one| one.owner.store).collect();
    assert_eq!(owners, [StoreIdentity::nobody()]);
    assert!(project.lock().deleted.is_empty());
    assert_eq!(project.lock().all("ports")[0]["tags"].as_array().unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_came_up_since_it_was_listed_as_unfinished_is_not_deleted() {
    let mut building = server("s1", "10.9.0.2");
    building["status"] = json!("BUILD");
    let (project, cloud) = Project::new().with("servers", [building]).start().await;
    let unfinished = cloud.list().await.unwrap().remove(0);
    project.lock().all("servers")[0]["status"] = json!("ACTIVE");
    cloud.delete(&unfinished).await.unwrap();
    assert!(project.lock().deleted.is_empty());
}

#[tokio::test(start_paused = true)]
async fn adoption_tags_a_server_and_only_the_ports_that_were_made_for_it() {
    const ID: &str = "0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a";
    let theirs =
        json!({ "id": ID, "name": "a", "status": "ACTIVE", "metadata": {}, "tags": ["old"] });
    let port = |name: &str, time: &str, address: &str| json!({ "id": name, "name": name, "device_id": ID, "created_at": time, "fixed_ips": [{ "ip_address": address }] });
    let ports = [port("by-hand", "2026", "10.9.0.8"), port("a-0", "2025", "10.9.0.7")];
    let (project, cloud) =
        Project::new().with("servers", [theirs]).with("ports", ports).start().await;
    let id = format!("openstack:///{ID}").into();
    cloud.take_over(&"openstack:///detail".into(), &owner("a"), RunMode::Apply).await.unwrap_err();
    let said = cloud.take_over(&id, &owner("a"), RunMode::DryRun).await.unwrap();
    assert_eq!(said, "server a at 10.9.0.7 with 1 ports");
    assert!(project.lock().writes.is_empty());

    cloud.take_over(&id, &owner("a"), RunMode::Apply).await.unwrap();
    assert_eq!(project.lock().all("servers")[0]["tags"], json!(["old", "stockman-uid-a"]));
    cloud.take_over(&id, &owner("b"), RunMode::Apply).await.unwrap_err();
    cloud.delete(&cloud.list().await.unwrap()[0]).await.unwrap();
    assert_eq!(project.lock().deleted, [ID, "a-0"]);
}

#[tokio::test(start_paused = true)]
async fn quotas_are_told_in_words_and_one_that_is_used_up_fails() {
    let (project, cloud) = Project::new().start().await;
    let limits = |used: u32| {
        let absolute = json!({ "maxTotalInstances": 10, "totalInstancesUsed": used, "maxTotalCores": -1, "totalCoresUsed": 4, "maxTotalRAMSize": 4096, "totalRAMUsed": 1024 });
        (200, json!({ "limits": { "absolute": absolute } }))
    };
    let ports = json!({ "quota": { "port": { "limit": 50, "used": 1 } } });
    project.lock().canned =
        [("GET limits", limits(9)), ("GET quotas/p/details", (200, ports))].into();
    let room = cloud.headroom().await.unwrap().unwrap();
    assert_eq!(room, "room for 1 servers, 3072 MiB of memory, 49 ports");
    project.lock().canned.insert("GET limits", limits(10));
    assert_eq!(cloud.headroom().await.unwrap_err().kind, FaultKind::Quota);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_is_refused_is_renewed_once_and_a_refused_renewal_ends_the_session() {
    let (project, cloud) = Project::new().start().await;
    assert_eq!(cloud.account(), Some("project p in region (none)"));
    project.lock().canned.insert("GET servers/detail", (401, Value::Null));
    assert_eq!(cloud.list().await.unwrap_err().kind, FaultKind::Denied);
    assert_eq!(project.lock().logins, 2);
    assert!(!cloud.has_expired());
    project.lock().canned.insert("POST v3/auth/tokens", (401, Value::Null));
    cloud.list().await.unwrap_err();
    assert!(cloud.has_expired());
}

#[tokio::test(start_paused = true)]
async fn nulls_and_odd_metadata_of_strangers_spoil_no_listing() {
    let stranger = json!({
        "id": "s2", "name": null, "status": "SHELVED_OFFLOADED", "metadata": { "size": 3, "gone": null },
        "addresses": null, "tags": null, "fault": null, "image": "", "os-extended-volumes:volumes_attached": null,
    });
    let port = json!({ "id": "p", "description": null, "device_id": null, "trunk_details": null });
    let volume = json!({ "id": "v", "name": null, "metadata": null, "snapshot_id": null });
    let project = Project::new().with("servers", [stranger, server("s1", "10.9.0.2")]);
    let (_, cloud) = project.with("ports", [port]).with("volumes", [volume]).start().await;
    assert_eq!(cloud.list().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_cannot_be_read_is_no_absence_and_allows_no_deletion() {
    let attachments = vec![json!({ "volumeId": "theirs", "delete_on_termination": true })];
    let project =
        Project { attachments, ..Project::new() }.with("servers", [server("s1", "10.9.0.2")]);
    let (project, cloud) = project.start().await;
    let instance = cloud.list().await.unwrap().remove(0);
    for reply in
        [(200, json!({})), (200, json!({ "servers": null })), (200, json!([])), (404, json!({}))]
    {
        for request in ["GET servers/detail", "GET servers", "GET ports", "GET volumes/detail"] {
            project.lock().canned = [(request, reply.clone())].into();
            cloud.look_up(&machine_id("b")).await.unwrap_err();
        }
        project.lock().canned = [("GET servers/s1/os-volume_attachments", reply)].into();
        cloud.delete(&instance).await.unwrap_err();
    }
    assert!(project.lock().deleted.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_server_in_a_cell_that_is_down_is_not_absent_and_keeps_its_ports() {
    for ports in [Vec::new(), vec![port("spare", ""), port("first", "s1")]] {
        let project = Project::new().with("servers", [server("s1", "10.9.0.2")]);
        let (project, cloud) = project.with("ports", ports).start().await;
        let instance = cloud.list().await.unwrap().remove(0);
        project.lock().is_cell_down = true;
        assert!(cloud.look_up(&machine_id("a")).await.unwrap_err().message.contains("cells"));
        cloud.delete(&instance).await.unwrap_err();
        cloud.delete(&tags::leaked_resources(owner("a"))).await.unwrap_err();
        assert!(project.lock().deleted.is_empty());
        project.lock().is_cell_down = false;
        assert_eq!(cloud.look_up(&machine_id("a")).await.unwrap(), [instance]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_lost_its_metadata_is_known_by_its_port() {
    let servers = [json!({ "id": "s1", "status": "ACTIVE", "metadata": {} })];
    let ports = [port("spare", ""), port("first", "s1")];
    let (project, cloud) =
        Project::new().with("servers", servers).with("ports", ports).start().await;
    cloud.look_up(&machine_id("a")).await.unwrap_err();
    cloud.delete(&tags::leaked_resources(owner("a"))).await.unwrap_err();
    assert!(project.lock().deleted.is_empty());

    project.lock().all("servers").clear();
    cloud.delete(&tags::leaked_resources(owner("a"))).await.unwrap();
    assert_eq!(project.lock().deleted, ["spare", "first"]);
}

#[tokio::test(start_paused = true)]
async fn copies_of_a_server_and_of_its_volume_survive() {
    let mut noted = server("noted-copy", "10.9.0.7");
    noted["metadata"][foreign::SERVER_ID] = json!("s1");
    let servers = [noted, server("older-copy", "10.9.0.8")];
    let metadata = json!({ tags::OWNER: owner_tag() });
    let volumes = [
        json!({ "id": "restored", "name": "a-root", "metadata": { tags::OWNER: owner_tag(), "src_backup_id": "b" } }),
        json!({ "id": "cloned", "name": "a-root", "metadata": metadata, "source_volid": "v" }),
        json!({ "id": "snapped", "name": "a-root", "metadata": metadata, "snapshot_id": "s" }),
        json!({ "id": "renamed", "name": "mine", "metadata": metadata }),
    ];
    let (project, cloud) =
        Project::new().with("servers", servers).with("volumes", volumes).start().await;
    let listed = cloud.list().await.unwrap();
    assert_eq!((listed.len(), listed[0].provider_id.as_str()), (1, "openstack:///older-copy"));
    assert!(cloud.delete(&listed[0]).await.unwrap_err().message.contains("may be a copy"));
    assert!(project.lock().deleted.is_empty());

    project.lock().all("servers").pop();
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_strangers_volume_is_detached_before_nova_can_delete_it() {
    let attached = |id: &str, device: &str| json!({ "volumeId": id, "device": device, "delete_on_termination": true });
    let attachments = vec![
        attached("root", "/dev/vda"),
        attached("etcd", "/dev/vdb"),
        attached("theirs", "/dev/vdc"),
    ];
    let etcd = json!({ "id": "etcd", "name": "a-etcd", "metadata": { tags::OWNER: owner_tag() } });
    let project = Project { attachments, ..Project::new() }.with("volumes", [etcd]);
    let (project, cloud) = project.with("servers", [server("s1", "10.9.0.2")]).start().await;
    cloud.delete(&cloud.list().await.unwrap()[0]).await.unwrap();
    assert_eq!(project.lock().deleted, ["s1", "root", "etcd"]);
}

#[tokio::test(start_paused = true)]
async fn a_port_on_a_network_without_security_gets_no_groups_and_no_address_pairs() {
    for networks in [json!([{ "uuid": "net" }]), json!([{ "subnets": [{ "uuid": "nodes" }] }])] {
        let mut project = Project::new();
        project.all("networks")[0]["port_security_enabled"] = json!(false);
        let (project, cloud) = project.start().await;
        let own =
            json!([{ "networkID": "net", "allowedAddressPairs": [{ "ipAddress": "10.9.0.9" }] }]);
        let mut order = order(
            json!({ "networks": networks, "ports": own, "securityGroups": [{ "name": "web" }] }),
        );
        order.endpoint = "10.9.0.200".parse().ok();
        cloud.create(order).await.unwrap();
        // Only the network's owner may name that field.
        assert!(
            project
                .lock()
                .sent("POST ports")
                .iter()
                .all(|sent| sent["port"].get("port_security_enabled").is_none())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hidden_or_community_image_is_found_by_its_id_unless_it_is_not_active() {
    let id = "0f0f0f0f-0000-4000-8000-000000000001";
    for (image, boots) in [
        (json!({ "id": id, "status": "active", "os_hidden": true }), true),
        (json!({ "id": id, "status": "active", "visibility": "community" }), true),
        (json!({ "id": id, "status": "deactivated", "os_hidden": true }), false),
    ] {
        let (_, cloud) = Project::new().with("images", [image]).start().await;
        assert_eq!(cloud.create(order(json!({ "image": id }))).await.is_ok(), boots);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_only_softly_deleted_is_forced_out_with_its_ports() {
    for is_deleted_by_another in [false, true] {
        let (project, cloud) = Project { soft_deletes: true, ..Project::new() }.start().await;
        let mut instance = cloud.create(order(json!({}))).await.unwrap();
        if is_deleted_by_another {
            project.lock().all("servers")[0]["status"] = json!("SOFT_DELETED");
            instance = cloud.look_up(&machine_id("a")).await.unwrap().remove(0);
            // It can still be restored, so the planner must not take it for leftovers to clear away.
            assert_eq!(instance.power, Power::Stopped);
        }
        let deleting =
            tokio::time::timeout(std::time::Duration::from_secs(60), cloud.delete(&instance));
        deleting.await.unwrap().unwrap();
        assert_eq!(project.lock().deleted, ["server-1", "port-1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_somebody_softly_deleted_is_listed_and_is_restored_when_it_is_started() {
    let (project, cloud) = Project { soft_deletes: true, ..Project::new() }.start().await;
    let instance = cloud.create(order(json!({}))).await.unwrap();
    project.lock().all("servers")[0]["status"] = json!("SOFT_DELETED");
    let listed = cloud.list().await.unwrap();
    assert_eq!(
        (&listed[0].provider_id, listed[0].power, listed.len()),
        (&instance.provider_id, Power::Stopped, 1)
    );
    cloud.start(&listed[0]).await.unwrap();
    assert_eq!(project.lock().sent("POST servers/server-1/action"), [&json!({ "restore": null })]);
}

#[tokio::test(start_paused = true)]
async fn a_volume_is_asked_for_in_its_servers_zone_only_if_cinder_has_that() {
    for (zones, asked) in [(&["nova"][..], Value::Null), (&["nova", "a"][..], json!("a"))] {
        let (project, cloud) =
            Project { volume_zones: Some(zones), ..Project::new() }.start().await;
        cloud
            .create(order(json!({ "availabilityZone": "a", "rootVolume": { "diskSize": 9 } })))
            .await
            .unwrap();
        assert_eq!(project.lock().sent("POST volumes")[0]["volume"]["availability_zone"], asked);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_server_group_and_a_floating_ip_that_a_member_may_not_name_say_what_to_do() {
    let full = json!({ "forbidden": { "code": 403, "message": "Quota exceeded, too many servers in group" } });
    let policy = json!({ "NeutronError": { "type": "PolicyNotAuthorized", "message": "disallowed by policy" } });
    let mut messages = Vec::new();
    for (request, reply) in [("POST servers", full), ("POST floatingips", policy)] {
        let (project, cloud) = Project::new().start().await;
        project.lock().canned.insert(request, (403, reply));
        messages.push(cloud.create(full_order()).await.unwrap_err().message);
    }
    assert!(
        messages[0].contains("server_group_members")
            && messages[1].contains("allocate it to the project"),
        "{messages:?}"
    );
}
