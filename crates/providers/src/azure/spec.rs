//! `AzureMachineProviderSpec`.

use serde_json::Value;
use stockman_api::{
    StringMap,
    native::{Choices, Summary},
    validation::Problem,
};

use super::validation;
use crate::cloud::{NativeProviderSpec, specs};

/// What Azure's cloud controller calls the zone of a machine that is in none.
pub const NO_ZONE: &str = "0";

specs! {
    Spec {
        location: String,
        zone: String,
        resource_group: String,
        vm_size: String,
        image: Image,
        os_disk: OsDisk,
        data_disks: Vec<DataDisk>,
        ultra_ssd_capability: String,
        network_resource_group: String,
        vnet: String,
        subnet: String,
        public_ip: bool,
        accelerated_networking: bool,
        security_group: String,
        application_security_groups: Vec<String>,
        public_load_balancer: String,
        internal_load_balancer: String,
        nat_rule: Option<u32>,
        ssh_public_key: String,
        managed_identity: String,
        tags: StringMap,
        spot_vm_options: Option<Spot>,
        security_profile: SecurityProfile,
        availability_set: String,
        diagnostics: Diagnostics,
        capacity_reservation_group_id: String,
    }
    Image { publisher: String, offer: String, sku: String, version: String, resource_id: String, r#type: String }
    OsDisk { os_type: String, managed_disk: OsManagedDisk, disk_size_gb: u32, disk_settings: DiskSettings, caching_type: String }
    DiskSettings { ephemeral_storage_location: String }
    OsManagedDisk { storage_account_type: String, disk_encryption_set: Reference, security_profile: DiskSecurity }
    DiskSecurity { disk_encryption_set: Reference, security_encryption_type: String }
    DataDisk { name_suffix: String, disk_size_gb: u32, managed_disk: DataManagedDisk, lun: u32, caching_type: String, deletion_policy: String }
    DataManagedDisk { storage_account_type: String, disk_encryption_set: Reference }
    Reference { id: String }
    /// The price is a Kubernetes quantity, so it may be a number or text.
    Spot { max_price: Option<Value> }
    SecurityProfile { encryption_at_host: Option<bool>, settings: SecuritySettings }
    SecuritySettings { security_type: String, confidential_vm: Firmware, trusted_launch: Firmware }
    Firmware { uefi_settings: Uefi }
    Uefi { secure_boot: String, virtualized_trusted_platform_module: String }
    Diagnostics { boot: BootDiagnostics }
    BootDiagnostics { storage_account_type: String, customer_managed: CustomerManaged }
    CustomerManaged { storage_account_uri: String }
}

impl Image {
    /// From `PUBLISHER:OFFER:SKU:VERSION`, or else from a resource ID.
    pub fn named(name: &str) -> Self {
        match name.split(':').collect::<Vec<_>>()[..] {
            [publisher, offer, sku, version] => Self {
                publisher: publisher.to_owned(),
                offer: offer.to_owned(),
                sku: sku.to_owned(),
                version: version.to_owned(),
                ..Self::default()
            },
            _ => Self { resource_id: name.to_owned(), ..Self::default() },
        }
    }
}

impl Spot {
    /// In US dollars an hour. Azure takes -1 for the regular price. `None` if it is no number.
    pub fn price(&self) -> Option<f64> {
        let price: f64 = match &self.max_price {
            None => -1.0,
            // Kubernetes stores 0.05 as `50m`.
            Some(Value::String(text)) => {
                text.replace('m', "e-3").replace('u', "e-6").replace('n', "e-9").parse().ok()?
            }
            Some(other) => other.as_f64()?,
        };
        (price == -1.0 || (price > 0.0 && price.is_finite())).then_some(price)
    }
}

impl Spec {
    pub fn has_own_firewall(&self) -> bool {
        !self.security_group.is_empty() || !self.application_security_groups.is_empty()
    }

    pub fn availability_zone(&self) -> Option<&str> {
        Some(self.zone.as_str()).filter(|zone| !zone.is_empty() && *zone != NO_ZONE)
    }
}

impl NativeProviderSpec for Spec {
    const KIND: &str = "AzureMachineProviderSpec";
    const REFUSES_UNKNOWN_FIELDS: bool = true;

    fn summarise(self) -> Summary {
        // The disk driver does not start on a Node whose zone label has another form.
        let zone = match self.availability_zone() {
            Some(zone) if !self.location.is_empty() => {
                format!("{}-{zone}", self.location.replace(' ', "").to_lowercase())
            }
            _ => self.zone.clone(),
        };
        Summary {
            zone,
            is_spot: self.spot_vm_options.is_some(),
            has_own_firewall: self.has_own_firewall(),
            machine_type: self.vm_size,
        }
    }

    fn refuse_ignored_protections(&self, at: &str) -> Result<(), Problem> {
        validation::check(at, self)
    }

    fn choose(mut self, choices: &Choices<'_>) -> Self {
        self.vm_size = choices.machine_type.to_owned();
        self.zone = choices.zone.to_owned();
        if let Some((location, zone)) = choices.zone.rsplit_once('-') {
            self.location = location.to_owned();
            self.zone = zone.to_owned();
        }
        // It is `SUBNET`, `VNET/SUBNET` or `GROUP/VNET/SUBNET`.
        let fields = [&mut self.subnet, &mut self.vnet, &mut self.network_resource_group];
        for (field, name) in fields.into_iter().zip(choices.subnet.rsplitn(3, '/')) {
            name.clone_into(field);
        }
        if let Some(image) = choices.image {
            self.image = Image::named(image);
        }
        if let Some((volume_type, size)) = choices.root_volume {
            self.os_disk.disk_size_gb = size;
            if let Some(volume_type) = volume_type {
                self.os_disk.managed_disk.storage_account_type = volume_type.to_owned();
            }
        }
        if choices.spot {
            self.spot_vm_options.get_or_insert_default();
        }
        self
    }
}
