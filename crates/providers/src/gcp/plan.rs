//! Looks up all that a `providerSpec` names, and writes the request for its instance.

use serde_json::{Value, json};
use stockman_api::{Digest, Fault, MachineId, ResolvedSpec, StringMap, validation::suggest};

use super::{
    absence, checks, links,
    messages::{Image, MachineType, MetadataItem, Resource, Subnetwork, TargetPool},
    session::{Gcp, NOT_YET, ORIGINAL, OWN_DISKS, TARGET_POOLS},
    spec::{Disk, NetworkInterface, Shielding, Spec},
    startup,
};
use crate::{
    Order, Result,
    cloud::{json::without_nulls, provider_spec, tags},
};

/// A `providerSpec` of which every part exists.
pub struct Plan {
    pub spec: Spec,
    pub machine_type: MachineType,
    /// Each disk with the link to its image. The boot disk is the first, as Google wants it.
    disks: Vec<(Disk, Option<String>)>,
    pub interfaces: Vec<Attachment>,
    needs_startup_script: bool,
}

/// The links to where an interface lies.
pub struct Attachment {
    pub network: String,
    /// A network in auto mode has a default one in each region.
    pub subnetwork: Option<String>,
}

/// Google attaches a disk that has the name already, with all its data, in place of making one. So
/// the name is one that no other Machine gives, even a later one of the same name.
pub fn disk_name(machine: &MachineId, index: usize) -> String {
    let digest = Digest::of(machine.uid.as_str()).to_string();
    format!("{:.46}-{digest:.12}-{index}", machine.name)
}

impl Gcp {
    /// Reads a `providerSpec`, and holds it to the Site's project and region.
    pub(super) fn read_spec(&self, resolved_spec: &ResolvedSpec) -> Result<Spec> {
        let spec: Spec = provider_spec(resolved_spec)?;
        checks::spec("providerSpec", &spec)
            .map_err(|problem| Fault::invalid(problem.to_string()))?;
        for (field, given, sites) in [
            ("projectID", &spec.project_id, &self.api.project),
            ("region", &spec.region, &self.api.region),
        ] {
            if !given.is_empty() && given != sites {
                return Err(Fault::invalid(format!(
                    "providerSpec.{field} is {given}, and its Site's is {sites}; correct it, or leave it out"
                )));
            }
        }
        if !self.zones.contains(&spec.zone) {
            let (region, zone) = (&self.api.region, &spec.zone);
            let hint = suggest(zone, &self.zones);
            return Err(Fault::invalid(format!("region {region} has no zone {zone:?}; {hint}")));
        }
        Ok(spec)
    }

    pub(super) async fn plan(&self, spec: Spec) -> Result<Plan> {
        let machine_type: MachineType =
            self.offered(&spec.zone, "machineTypes", "machine type", &spec.machine_type).await?;
        if machine_type.is_arm() {
            return Err(is_for_arm(&format!("machine type {}", machine_type.name)));
        }
        for gpu in &spec.gpus {
            self.offered::<Resource>(&spec.zone, "acceleratorTypes", "GPU", &gpu.r#type).await?;
        }
        for pool in &spec.target_pools {
            let absent = || {
                Fault::invalid(format!("region {} has no target pool {pool:?}", self.api.region))
            };
            self.api.find::<TargetPool>(&self.target_pool_link(pool)).await?.ok_or_else(absent)?;
        }

        let mut given = spec.disks.clone();
        given.sort_by_key(|disk| !disk.boot);
        if given.first().is_none_or(|first| !first.boot || first.image.is_empty()) {
            let fix = "give one of providerSpec.disks `boot: true` and an image";
            return Err(Fault::invalid(format!("it has no image to boot; {fix}")));
        }
        let mut disks = Vec::new();
        let mut needs_startup_script = false;
        for disk in given {
            if !disk.r#type.is_empty() {
                self.offered::<Resource>(&spec.zone, "diskTypes", "disk type", &disk.r#type)
                    .await?;
            }
            let image = self.image_of(&disk).await?;
            needs_startup_script |=
                disk.boot && image.as_ref().is_some_and(Image::is_googles_debian);
            disks.push((disk, image.map(|image| links::relative(&image.self_link).to_owned())));
        }
        if needs_startup_script {
            startup::ensure_no_script_in(&spec)?;
        }

        let mut interfaces = vec![self.attachment(spec.network_interfaces.first()).await?];
        for further in spec.network_interfaces.iter().skip(1) {
            interfaces.push(self.attachment(Some(further)).await?);
        }
        Ok(Plan { spec, machine_type, disks, interfaces, needs_startup_script })
    }

    async fn offered<T: serde::de::DeserializeOwned>(
        &self,
        zone: &str,
        collection: &str,
        what: &str,
        name: &str,
    ) -> Result<T> {
        let absent = || Fault::invalid(format!("zone {zone} has no {what} {name:?}"));
        if name.is_empty() {
            return Err(absent());
        }
        let link = format!("{}/{collection}/{name}", self.api.zone_link(zone));
        self.api.find(&link).await?.ok_or_else(absent)
    }

    /// `None` for a blank disk.
    async fn image_of(&self, disk: &Disk) -> Result<Option<Image>> {
        let Some(link) = links::image(&self.api.project, &disk.image) else { return Ok(None) };
        let absent = || Fault::invalid(format!("there is no image {link}"));
        let image: Image = self.api.find(&link).await?.ok_or_else(absent)?;
        if disk.boot && image.is_arm() {
            return Err(is_for_arm(&format!("image {}", image.name)));
        }
        let least: u32 = image.disk_size_gb.parse().unwrap_or_default();
        if (1..least).contains(&disk.size_gb) {
            let (name, size) = (&image.name, disk.size_gb);
            return Err(Fault::invalid(format!(
                "image {name} needs a disk of {least} GB, and not {size}"
            )));
        }
        Ok(Some(image))
    }

    pub(super) async fn attachment(
        &self,
        interface: Option<&NetworkInterface>,
    ) -> Result<Attachment> {
        let names_one =
            |given: &&NetworkInterface| !(given.network.is_empty() && given.subnetwork.is_empty());
        let Some(interface) = interface.filter(names_one) else {
            return Err(Fault::invalid(
                "name a subnetwork in each of providerSpec.networkInterfaces",
            ));
        };
        let (network, subnetwork, region) =
            (&interface.network, &interface.subnetwork, &self.api.region);
        let project = self.project_or_own(&interface.project_id);
        if subnetwork.is_empty() {
            let link = format!("projects/{project}/global/networks/{network}");
            let absent = || Fault::invalid(format!("project {project} has no network {network:?}"));
            self.api.find::<Resource>(&link).await?.ok_or_else(absent)?;
            return Ok(Attachment { network: link, subnetwork: None });
        }
        let link = format!("projects/{project}/regions/{region}/subnetworks/{subnetwork}");
        let absent = || {
            Fault::invalid(format!(
                "project {project} has no subnetwork {subnetwork:?} in {region}"
            ))
        };
        let found: Subnetwork = self.api.find(&link).await?.ok_or_else(absent)?;
        let its_network = links::last_segment(&found.network);
        if !network.is_empty() && network != its_network {
            return Err(Fault::invalid(format!(
                "subnetwork {subnetwork} is in network {its_network}, and not in {network}"
            )));
        }
        Ok(Attachment {
            network: links::relative(&found.network).to_owned(),
            subnetwork: Some(link),
        })
    }

    fn project_or_own<'a>(&'a self, given: &'a str) -> &'a str {
        if given.is_empty() { &self.api.project } else { given }
    }

    pub(super) fn target_pool_link(&self, name: &str) -> String {
        format!("{}/targetPools/{name}", self.api.region_link())
    }

    /// The body of `instances.insert`.
    pub(super) fn request(&self, plan: &Plan, order: &Order, firewall_tags: Vec<String>) -> Value {
        let Plan { spec, .. } = plan;
        let machine = &order.owner.machine;
        let zone = self.api.zone_link(&spec.zone);

        let mut metadata: StringMap =
            spec.gcp_metadata.iter().map(|item| (item.key.clone(), item.value.clone())).collect();
        metadata.extend(startup::metadata(&order.user_data, plan.needs_startup_script));
        metadata.extend(self.tagger.pairs(&order.owner));
        let disk_names: Vec<String> =
            (0..plan.disks.len()).map(|index| disk_name(machine, index)).collect();
        let provider_id = format!("gce://{}/{}/{}", self.api.project, spec.zone, machine.name);
        metadata.insert(ORIGINAL.to_owned(), provider_id);
        metadata.insert(tags::BOOTED.to_owned(), NOT_YET.to_owned());
        metadata.insert(OWN_DISKS.to_owned(), disk_names.join(","));
        if !spec.target_pools.is_empty() {
            metadata.insert(TARGET_POOLS.to_owned(), spec.target_pools.join(","));
        }

        let mut network_tags = [spec.tags.clone(), firewall_tags].concat();
        network_tags.sort();
        network_tags.dedup();
        let manager_tags: StringMap = (spec.resource_manager_tags.iter())
            .map(|tag| (format!("{}/{}", tag.parent_id, tag.key), tag.value.clone()))
            .collect();
        let disks = plan.disks.iter().zip(disk_names).map(|((disk, image), name)| {
            json!({
                "boot": disk.boot,
                "autoDelete": disk.auto_delete.unwrap_or(true),
                "diskEncryptionKey": self.encryption_key(disk),
                "initializeParams": {
                    "diskName": name,
                    "description": absence::description(machine),
                    "sourceImage": image,
                    "diskSizeGb": (disk.size_gb > 0).then(|| disk.size_gb.to_string()),
                    "diskType": given(&disk.r#type).map(|name| format!("{zone}/diskTypes/{name}")),
                    "labels": labelled(&disk.labels, machine),
                    "resourceManagerTags": manager_tags,
                },
            })
        });
        let interfaces =
            plan.interfaces.iter().zip(&spec.network_interfaces).map(|(place, interface)| {
                let public = json!([{ "name": "External NAT", "type": "ONE_TO_ONE_NAT" }]);
                json!({
                    "network": place.network,
                    "subnetwork": place.subnetwork,
                    "accessConfigs": interface.public_ip.then_some(public),
                })
            });
        let gpus = spec.gpus.iter().map(|gpu| {
            json!({ "acceleratorType": format!("{zone}/acceleratorTypes/{}", gpu.r#type), "acceleratorCount": gpu.count })
        });
        let confidential = spec.confidential_type().map(
            |kind| json!({ "enableConfidentialCompute": true, "confidentialInstanceType": kind }),
        );
        without_nulls(json!({
            "name": machine.name,
            "description": absence::description(machine),
            "machineType": format!("{zone}/machineTypes/{}", spec.machine_type),
            "labels": labelled(&spec.labels, machine),
            "metadata": { "items": MetadataItem::list(metadata) },
            "tags": { "items": network_tags },
            "params": { "resourceManagerTags": manager_tags },
            "disks": disks.collect::<Value>(),
            "networkInterfaces": interfaces.collect::<Value>(),
            "serviceAccounts": spec.service_accounts,
            "guestAccelerators": gpus.collect::<Value>(),
            "canIpForward": spec.can_ip_forward,
            "deletionProtection": spec.deletion_protection,
            "scheduling": scheduling(plan),
            "shieldedInstanceConfig": shielding(&spec.shielded_instance_config),
            "confidentialInstanceConfig": confidential,
        }))
    }

    fn encryption_key(&self, disk: &Disk) -> Option<Value> {
        let encryption = disk.encryption_key.as_ref()?;
        let key = encryption.kms_key.as_ref()?;
        let (project, location) = (self.project_or_own(&key.project_id), &key.location);
        let (ring, name) = (&key.key_ring, &key.name);
        Some(json!({
            "kmsKeyName": format!("projects/{project}/locations/{location}/keyRings/{ring}/cryptoKeys/{name}"),
            "kmsKeyServiceAccount": given(&encryption.kms_key_service_account),
        }))
    }
}

fn is_for_arm(what: &str) -> Fault {
    Fault::invalid(format!("{what} is for Arm; use one for x86-64"))
}

fn given(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

pub fn labelled(labels: &StringMap, machine: &MachineId) -> StringMap {
    let mut labels = labels.clone();
    labels.insert(tags::MACHINE.to_owned(), machine.uid.to_string());
    labels
}

fn scheduling(plan: &Plan) -> Value {
    let spec = &plan.spec;
    if spec.is_spot() {
        // Only a Spot VM can be deleted as it is taken away, so a preemptible machine is one too.
        return json!({
            "provisioningModel": "SPOT",
            "preemptible": true,
            "instanceTerminationAction": "DELETE",
            "automaticRestart": false,
            "onHostMaintenance": "TERMINATE",
        });
    }
    let cannot_migrate = !spec.gpus.is_empty()
        || !plan.machine_type.accelerators.is_empty()
        || spec.confidential_type().is_some();
    let maintenance = given(&spec.on_host_maintenance).or(cannot_migrate.then_some("Terminate"));
    json!({
        "onHostMaintenance": maintenance.map(str::to_ascii_uppercase),
        "automaticRestart": given(&spec.restart_policy).map(|policy| policy == "Always"),
    })
}

/// With nothing asked, Google switches on what the image supports.
fn shielding(asked: &Shielding) -> Option<Value> {
    let has_tpm = asked.virtualized_trusted_platform_module != "Disabled";
    (*asked != Shielding::default()).then(|| {
        json!({
            "enableSecureBoot": asked.secure_boot == "Enabled",
            "enableVtpm": has_tpm,
            "enableIntegrityMonitoring": has_tpm && asked.integrity_monitoring != "Disabled",
        })
    })
}
