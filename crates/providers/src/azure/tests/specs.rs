//! What a `providerSpec` may say, and what becomes of it.

use base64::prelude::*;
use stockman_api::{FaultKind::*, Placement, validation};

use super::*;
use crate::azure::{declaration::DECLARATION, replies::ApiError};

fn refused_field(spec: &Value) -> Option<String> {
    (DECLARATION.native_spec.unwrap().summarise)("v", spec).err().map(|problem| problem.field)
}

#[test]
fn a_value_that_would_have_no_effect_or_name_something_else_is_refused() {
    let disk = json!({ "nameSuffix": "a", "diskSizeGB": 4, "deletionPolicy": "Delete" });
    let mut twin = disk.clone();
    twin["nameSuffix"] = json!("b");
    let secure_boot = json!({ "uefiSettings": { "secureBoot": "Enabled" } });
    for (spec, field) in [
        (json!({ "vmSise": "a" }), "vmSise"),
        (json!({ "osDisk": { "osType": "Windows" } }), "osDisk.osType"),
        (json!({ "subnet": "../../other" }), "subnet"),
        (json!({ "vnet": ".." }), "vnet"),
        (json!({ "securityGroup": "a?api-version=1" }), "securityGroup"),
        (json!({ "image": { "resourceID": "/resourceGroups/../x" } }), "image.resourceID"),
        (json!({ "image": { "resourceID": "/a", "offer": "b" } }), "image.resourceID"),
        (json!({ "image": { "resourceID": "/a", "version": "1.2.3" } }), "image.version"),
        (json!({ "image": { "type": "MarketplaceWithPlan" } }), "image.type"),
        (json!({ "dataDisks": [disk, twin] }), "dataDisks[1].lun"),
        (
            json!({ "dataDisks": [{ "nameSuffix": "a", "diskSizeGB": 4 }] }),
            "dataDisks[0].deletionPolicy",
        ),
        (json!({ "spotVMOptions": { "maxPrice": "cheap" } }), "spotVMOptions.maxPrice"),
        (json!({ "natRule": 0 }), "natRule"),
        (json!({ "availabilitySet": "a", "zone": "1" }), "availabilitySet"),
        (json!({ "tags": { "Stockman-Owner": "me" } }), "tags.Stockman-Owner"),
        (json!({ "sshPublicKey": "key" }), "sshPublicKey"),
        (
            json!({ "securityProfile": { "settings": { "trustedLaunch": secure_boot } } }),
            "securityProfile.settings.trustedLaunch",
        ),
        (
            json!({ "securityProfile": { "settings": { "securityType": "ConfidentialVM" } } }),
            "osDisk.managedDisk.securityProfile.securityEncryptionType",
        ),
        (
            json!({ "diagnostics": { "boot": { "storageAccountType": "CustomerManaged" } } }),
            "diagnostics.boot.customerManaged.storageAccountURI",
        ),
    ] {
        assert_eq!(refused_field(&spec), Some(format!("v.{field}")));
    }
    assert_eq!(refused_field(&spec()), None);
}

#[test]
fn a_placement_becomes_azures_own_spec() {
    let mut site = testing::site("azure");
    site.spec.zones = vec!["centralus-2".to_owned()];
    site.spec.networks[0].subnets[0].id = Some("hub/net/nodes".to_owned());
    site.spec.machine_types = serde_json::from_value(
        json!([{ "name": "s", "id": "Standard_D2s_v5", "cpus": 2, "memoryMiB": 8192 }]),
    )
    .unwrap();
    site.spec.template = Some(json!({ "vnet": "old", "image": { "resourceID": "/old" } }));
    let placement =
        json!({ "site": "site", "machineType": "s", "image": "A:b:c:1.2", "spot": true });
    let placement: Placement = serde_json::from_value(placement).unwrap();
    let resolved =
        validation::placement("spec", &placement, &[("site".into(), site)].into()).unwrap();
    let native = resolved.native.unwrap();
    let fields = ["location", "zone", "networkResourceGroup", "vnet", "subnet"];
    assert_eq!(fields.map(|field| &native[field]), ["centralus", "2", "hub", "net", "nodes"]);
    assert_eq!(
        native["image"],
        json!({ "publisher": "A", "offer": "b", "sku": "c", "version": "1.2" })
    );
    let summary = (DECLARATION.native_spec.unwrap().summarise)("v", &native).unwrap();
    assert!(summary.is_spot && !summary.has_own_firewall);
    assert_eq!([summary.zone, summary.machine_type], ["centralus-2", "Standard_D2s_v5"]);
    let mut spelt_out = native;
    spelt_out["location"] = json!("Central US");
    let summary = (DECLARATION.native_spec.unwrap().summarise)("v", &spelt_out).unwrap();
    assert_eq!(summary.zone, "centralus-2");
}

#[tokio::test(start_paused = true)]
async fn what_azure_lacks_is_found_before_anything_is_made() {
    let fixture = fixture().await;
    for (changes, kind, words) in [
        (json!({ "vmSize": "Standard_D2s_v6" }), Invalid, r#"did you mean "Standard_D2s_v5"?"#),
        (json!({ "vmSize": "Standard_D2ps_v5" }), Invalid, "not for x86-64"),
        (json!({ "acceleratedNetworking": true }), Invalid, "no accelerated networking"),
        (json!({ "zone": "4" }), Invalid, r#"no zone "4""#),
        (json!({ "vmSize": "Standard_E2s_v5", "zone": "2" }), ZoneFull, "in zone 2"),
        (json!({ "vmSize": "Standard_NC4" }), Quota, r#""gpu" has 0 of 0 in use"#),
        (
            json!({ "image": { "publisher": "a", "offer": "b", "sku": "c" } }),
            Invalid,
            "no image a:b:c:latest",
        ),
        (json!({ "subnet": "nodés(2)" }), Invalid, "no subnet nodés(2)"),
        (json!({ "subnet": "a/../nodes" }), Invalid, "is no name"),
        (json!({ "publicLoadBalancer": "none" }), Invalid, "no load balancer none"),
        (json!({ "location": "westus" }), Invalid, "its Site's region is centralus"),
        (json!({ "resourceGroup": "other" }), Invalid, "a Site for each group"),
    ] {
        assert_fails(
            fixture.cloud.dry_run(&order(changes.clone()).resolved_spec).await,
            kind,
            words,
        );
        assert_fails(fixture.cloud.create(order(changes)).await, kind, words);
    }
    assert_eq!(fixture.writes(), [""; 0]);
    assert_eq!(fixture.cloud.headroom().await.unwrap().unwrap(), "room for 10 vCPUs");
    fixture.mock.lock().cores_in_use = 10;
    assert_fails(fixture.cloud.headroom().await, Quota, "10 of 10");
}

#[tokio::test(start_paused = true)]
async fn a_spot_machine_is_deleted_when_it_is_evicted_and_has_no_password() {
    let fixture = fixture().await;
    fixture.mock.lock().cores_in_use = 10;
    let key = BASE64_STANDARD.encode("ssh-rsa AAAA me\n");
    fixture.create(json!({ "spotVMOptions": { "maxPrice": "12500u" }, "sshPublicKey": key })).await;
    let properties = fixture.get("virtualMachines/a")["properties"].take();
    assert_eq!([&properties["priority"], &properties["evictionPolicy"]], ["Spot", "Delete"]);
    assert_eq!(properties["billingProfile"]["maxPrice"], 0.0125);
    let linux = &properties["osProfile"]["linuxConfiguration"];
    assert_eq!(linux["ssh"]["publicKeys"][0]["keyData"], "ssh-rsa AAAA me");
    assert_eq!(linux["disablePasswordAuthentication"], true);
    fixture.mock.lock().delete(&mock::id("virtualMachines", "a"));
    assert_eq!(fixture.made(), [""; 0]);
}

#[test]
fn each_error_has_the_kind_that_the_planner_needs() {
    let message = format!("Interface '{}' is in use", mock::id("networkInterfaces", "a"));
    for (status, code, kind) in [
        (Some(409), "SkuNotAvailable", ZoneFull),
        (None, "OverconstrainedZonalAllocationRequest", ZoneFull),
        (Some(400), "PublicIPCountLimitReached", Quota),
        (Some(400), "SubnetIsFull", NoCapacity),
        (Some(403), "RequestDisallowedByPolicy", Denied),
        (Some(409), "ScopeLocked", Denied),
        (Some(404), "PlatformImageNotFound", Invalid),
        (Some(409), "OperationNotAllowed", Invalid),
        (Some(400), "NicInUse", Transient),
        (Some(409), "AnotherOperationInProgress", Transient),
        (None, "KeyVaultAccessForbidden", Denied),
        (None, "SomethingNew", Transient),
    ] {
        let error = ApiError { code: code.to_owned(), message: message.clone(), details: vec![] };
        let words = format!(
            "Azure says {code}: Interface 'Microsoft.Network/networkInterfaces/a' is in use"
        );
        assert_eq!(error.refusal(status).fault, Fault::new(kind, words));
    }
}

#[test]
fn a_spot_price_above_the_limit_fails_no_machine() {
    let message = "the provided max price '0.03 USD' is lower than the current spot price".into();
    let error = ApiError { code: "OperationNotAllowed".to_owned(), message, details: vec![] };
    assert_eq!(error.refusal(Some(409)).fault.kind, ZoneFull);
}
