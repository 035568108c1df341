//! Refuses a `providerSpec` with a value that would have no effect, or that would name another
//! resource than it seems to. A Site's template is checked too, so no field is required here.

use std::collections::BTreeSet;

use base64::prelude::*;
use stockman_api::validation::Problem;

use super::{
    ids::is_name,
    spec::{DataDisk, Firmware, Image, Spec},
};

/// Its field is relative to the `providerSpec`.
type Checked = Result<(), Problem>;

const CACHING_TYPES: &[&str] = &["None", "ReadOnly", "ReadWrite"];
const SWITCH: &[&str] = &["Enabled", "Disabled"];
const LAST_LUN: u32 = 63;

pub fn check(at: &str, spec: &Spec) -> Checked {
    let checks = [names, image, disks, security, others];
    let outcome = checks.iter().try_for_each(|check| check(spec));
    outcome.map_err(|problem| Problem::new(format!("{at}.{}", problem.field), problem.message))
}

fn refuse_if(is_wrong: bool, field: &str, fix: &str) -> Checked {
    if is_wrong { Err(Problem::new(field, fix)) } else { Ok(()) }
}

fn one_of(field: &str, given: &str, known: &[&str]) -> Checked {
    if given.is_empty() || known.contains(&given) {
        return Ok(());
    }
    Err(Problem::unknown(field, "value", given, known))
}

fn name(field: &str, given: &str) -> Checked {
    let fix = format!("{given:?} is no name in Azure; use letters, digits and -_.()");
    refuse_if(!given.is_empty() && !is_name(given), field, &fix)
}

fn resource_id(field: &str, given: &str) -> Checked {
    let is_id = given.strip_prefix('/').is_some_and(|path| path.split('/').all(is_name));
    let fix = format!("{given:?} is no resource ID; write one like /subscriptions/…");
    refuse_if(!given.is_empty() && !is_id, field, &fix)
}

fn names(spec: &Spec) -> Checked {
    name("resourceGroup", &spec.resource_group)?;
    name("networkResourceGroup", &spec.network_resource_group)?;
    name("vnet", &spec.vnet)?;
    name("subnet", &spec.subnet)?;
    name("securityGroup", &spec.security_group)?;
    name("publicLoadBalancer", &spec.public_load_balancer)?;
    name("internalLoadBalancer", &spec.internal_load_balancer)?;
    name("availabilitySet", &spec.availability_set)?;
    for (index, group) in spec.application_security_groups.iter().enumerate() {
        let field = format!("applicationSecurityGroups[{index}]");
        refuse_if(group.is_empty(), &field, "it is empty; remove it")?;
        name(&field, group)?;
    }
    let identity = if spec.managed_identity.starts_with('/') { resource_id } else { name };
    identity("managedIdentity", &spec.managed_identity)?;
    resource_id("capacityReservationGroupID", &spec.capacity_reservation_group_id)
}

fn image(spec: &Spec) -> Checked {
    let Image { publisher, offer, sku, version, resource_id: id, r#type } = &spec.image;
    name("image.publisher", publisher)?;
    name("image.offer", offer)?;
    name("image.sku", sku)?;
    name("image.version", version)?;
    resource_id("image.resourceID", id).map_err(|problem| {
        Problem::new(problem.field, format!("{}, or PUBLISHER:OFFER:SKU:VERSION", problem.message))
    })?;
    one_of("image.type", r#type, &["ID", "MarketplaceNoPlan", "MarketplaceWithPlan"])?;
    let is_unused = !id.is_empty() && !version.is_empty() && version != "latest";
    refuse_if(is_unused, "image.version", "write the version at the end of image.resourceID")?;
    let product = [publisher, offer, sku];
    if r#type == "MarketplaceWithPlan" {
        let lacks_one = product.iter().any(|part| part.is_empty());
        return refuse_if(lacks_one, "image.type", "a plan needs publisher, offer and sku");
    }
    let names_two = !id.is_empty() && product.iter().any(|part| !part.is_empty());
    refuse_if(names_two, "image.resourceID", "give either this, or publisher, offer and sku")
}

fn disks(spec: &Spec) -> Checked {
    let os_disk = &spec.os_disk;
    let fix = "Stockman's nodes run Linux; use a Debian or Ubuntu image";
    refuse_if(os_disk.os_type == "Windows", "osDisk.osType", fix)?;
    one_of("osDisk.osType", &os_disk.os_type, &["Linux"])?;
    one_of("osDisk.cachingType", &os_disk.caching_type, CACHING_TYPES)?;
    let location = &os_disk.disk_settings.ephemeral_storage_location;
    one_of("osDisk.diskSettings.ephemeralStorageLocation", location, &["Local"])?;
    one_of("ultraSSDCapability", &spec.ultra_ssd_capability, SWITCH)?;

    let mut suffixes = BTreeSet::new();
    let mut luns = BTreeSet::new();
    for (index, disk) in spec.data_disks.iter().enumerate() {
        let field = |name: &str| format!("dataDisks[{index}].{name}");
        let DataDisk { name_suffix, deletion_policy, .. } = disk;
        let is_distinct = !name_suffix.is_empty() && suffixes.insert(name_suffix.to_lowercase());
        refuse_if(!is_distinct, &field("nameSuffix"), "give each disk one of its own")?;
        name(&field("nameSuffix"), name_suffix)?;
        let is_free = disk.lun <= LAST_LUN && luns.insert(disk.lun);
        refuse_if(!is_free, &field("lun"), "give each disk one of its own, from 0 to 63")?;
        refuse_if(disk.disk_size_gb < 4, &field("diskSizeGB"), "it must be at least 4")?;
        one_of(&field("cachingType"), &disk.caching_type, CACHING_TYPES)?;
        refuse_if(deletion_policy.is_empty(), &field("deletionPolicy"), "write Delete or Detach")?;
        one_of(&field("deletionPolicy"), deletion_policy, &["Delete", "Detach"])?;
    }
    Ok(())
}

fn security(spec: &Spec) -> Checked {
    let settings = &spec.security_profile.settings;
    let at = "securityProfile.settings";
    let types = ["ConfidentialVM", "TrustedLaunch"];
    one_of(&format!("{at}.securityType"), &settings.security_type, &types)?;
    for (field, needed_type, firmware) in [
        ("confidentialVM", "ConfidentialVM", &settings.confidential_vm),
        ("trustedLaunch", "TrustedLaunch", &settings.trusted_launch),
    ] {
        let at = format!("{at}.{field}");
        let is_unused = *firmware != Firmware::default() && settings.security_type != needed_type;
        refuse_if(is_unused, &at, &format!("it needs securityType: {needed_type}"))?;
        let uefi = &firmware.uefi_settings;
        one_of(&format!("{at}.uefiSettings.secureBoot"), &uefi.secure_boot, SWITCH)?;
        let module = &uefi.virtualized_trusted_platform_module;
        one_of(&format!("{at}.uefiSettings.virtualizedTrustedPlatformModule"), module, SWITCH)?;
    }

    let disk = &spec.os_disk.managed_disk.security_profile;
    let field = "osDisk.managedDisk.securityProfile.securityEncryptionType";
    one_of(field, &disk.security_encryption_type, &["VMGuestStateOnly", "DiskWithVMGuestState"])?;
    let is_encrypted = !disk.security_encryption_type.is_empty();
    let is_confidential = settings.security_type == "ConfidentialVM";
    let fix = "this and securityType: ConfidentialVM need each other; set both or neither";
    refuse_if(is_encrypted != is_confidential, field, fix)?;
    let has_key = !disk.disk_encryption_set.id.is_empty();
    refuse_if(has_key && !is_encrypted, field, "the diskEncryptionSet beside it needs one; add it")
}

fn others(spec: &Spec) -> Checked {
    let has_bad_key = !spec.ssh_public_key.is_empty() && ssh_key(&spec.ssh_public_key).is_none();
    refuse_if(has_bad_key, "sshPublicKey", "write an OpenSSH public key, plain or in base64")?;
    let has_bad_price = spec.spot_vm_options.iter().any(|spot| spot.price().is_none());
    refuse_if(has_bad_price, "spotVMOptions.maxPrice", "write US dollars an hour, like 0.05")?;
    let has_lone_rule = spec.nat_rule.is_some() && spec.public_load_balancer.is_empty();
    refuse_if(has_lone_rule, "natRule", "it needs a publicLoadBalancer")?;
    let has_both = !spec.availability_set.is_empty() && spec.availability_zone().is_some();
    refuse_if(has_both, "availabilitySet", "a machine in a zone can be in none; remove either")?;
    // Azure compares the names of tags in any case.
    for key in spec.tags.keys() {
        let is_reserved = key.to_lowercase().starts_with("stockman-");
        refuse_if(is_reserved, &format!("tags.{key}"), "Stockman writes such tags; rename it")?;
    }

    let boot = &spec.diagnostics.boot;
    let types = ["AzureManaged", "CustomerManaged"];
    one_of("diagnostics.boot.storageAccountType", &boot.storage_account_type, &types)?;
    let has_account = !boot.customer_managed.storage_account_uri.is_empty();
    refuse_if(
        has_account != (boot.storage_account_type == "CustomerManaged"),
        "diagnostics.boot.customerManaged.storageAccountURI",
        "this and storageAccountType: CustomerManaged need each other; set both or neither",
    )
}

/// OpenShift has the key in base64.
pub fn ssh_key(field: &str) -> Option<String> {
    let joined: String = field.split_whitespace().collect();
    let decoded = BASE64_STANDARD.decode(joined).ok().and_then(|key| String::from_utf8(key).ok());
    let key = decoded.as_deref().unwrap_or(field).trim();
    (key.starts_with("ssh-") && !key.contains('\n')).then(|| key.to_owned())
}
