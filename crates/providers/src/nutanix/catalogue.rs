//! What Prism Central has to build with, and which of those things a `providerSpec` names.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use stockman_api::{Fault, validation::suggest};

use super::{
    api::{Api, equals, parse},
    spec::{self, Reference},
};
use crate::{
    Result,
    cloud::{http::quote, only},
};

const CLUSTERS: &str = "clustermgmt/v4.1/config/clusters";
pub const IMAGES: &str = "vmm/v4.1/content/images";
pub const SUBNETS: &str = "networking/v4.1/config/subnets";
const CATEGORIES: &str = "prism/v4.1/config/categories";
/// Version 4.1 can put a virtual machine in a project, but cannot list projects.
const PROJECTS: &str = "nutanix/v3/projects/list";

/// A Prism Element, or Prism Central itself.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cluster {
    pub ext_id: String,
    pub name: String,
    config: ClusterConfig,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ClusterConfig {
    cluster_function: Vec<String>,
    hypervisor_types: Vec<String>,
    is_available: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Image {
    pub ext_id: String,
    pub name: String,
    r#type: String,
    pub size_bytes: u64,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Subnet {
    pub ext_id: String,
    pub name: String,
    subnet_type: String,
    cluster_reference: Option<String>,
    cluster_reference_list: Vec<String>,
    ip_config: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Category {
    ext_id: String,
    key: String,
    value: String,
}

#[derive(Deserialize)]
struct GpuProfile {
    #[serde(default, rename = "physicalGpuConfig", alias = "virtualGpuConfig")]
    gpu: Gpu,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Gpu {
    /// What a virtual machine calls its mode.
    pub r#type: String,
    pub device_id: u32,
    pub device_name: String,
    pub vendor_name: String,
}

impl Cluster {
    pub fn is_prism_central(&self) -> bool {
        self.config.cluster_function.iter().any(|function| function == "PRISM_CENTRAL")
    }

    pub fn runs_ahv(&self) -> bool {
        !self.is_prism_central() && self.config.hypervisor_types.iter().any(|kind| kind == "AHV")
    }

    /// False while Prism Central cannot reach it.
    pub fn is_available(&self) -> bool {
        self.config.is_available != Some(false)
    }

    /// A zone's name has no capitals, so a name matches in any case.
    pub fn is(&self, reference: Reference<'_>) -> bool {
        match reference {
            Reference::Name(name) => self.name.eq_ignore_ascii_case(name),
            Reference::Uuid(uuid) => self.ext_id.parse() == Ok(uuid),
        }
    }
}

/// Whether Prism Central lists the Prism Element and can reach it.
pub fn is_reachable(clusters: &[Cluster], element: &str) -> bool {
    clusters.iter().any(|cluster| cluster.ext_id == element && cluster.is_available())
}

impl Image {
    /// Otherwise it is an ISO image.
    pub fn is_disk(&self) -> bool {
        self.r#type == "DISK_IMAGE"
    }
}

impl Subnet {
    /// A VPC's subnet spans all Prism Elements.
    pub fn reaches(&self, element: &Cluster) -> bool {
        let mut elements = self.cluster_reference.iter().chain(&self.cluster_reference_list);
        self.subnet_type == "OVERLAY" || elements.any(|id| *id == element.ext_id)
    }

    /// `None` unless Nutanix hands out its addresses.
    pub fn range(&self) -> Option<Ipv4Net> {
        self.ip_config.iter().find_map(|config| {
            let range = &config["ipv4"]["ipSubnet"];
            let address: Ipv4Addr = range["ip"]["value"].as_str()?.parse().ok()?;
            let prefix_length = range["prefixLength"].as_u64()?.try_into().ok()?;
            Some(Ipv4Net::new(address, prefix_length).ok()?.trunc())
        })
    }
}

impl Api {
    pub async fn clusters(&self) -> Result<Vec<Cluster>> {
        self.list(CLUSTERS, &[]).await
    }

    pub async fn element(&self, wanted: Reference<'_>) -> Result<Cluster> {
        let elements = self.clusters().await?.into_iter().filter(|one| !one.is_prism_central());
        let (found, others): (Vec<_>, Vec<_>) = elements.partition(|element| element.is(wanted));
        if found.is_empty() {
            let given = wanted.to_string();
            let fix = suggest(given.trim_matches('"'), others.iter().map(|one| quote(&one.name)));
            return Err(Fault::invalid(format!("the cloud has no Prism Element {wanted}; {fix}")));
        }
        only(found, &format!("Prism Element {wanted}"))
    }

    /// A filter may ignore case, so the caller compares the names.
    async fn candidates<T: DeserializeOwned>(
        &self,
        path: &str,
        wanted: Reference<'_>,
    ) -> Result<Vec<T>> {
        match wanted {
            Reference::Name(name) => self.list(path, &[("$filter", &equals("name", name))]).await,
            Reference::Uuid(uuid) => match self.get(&format!("{path}/{uuid}")).await {
                Err(error) if error.is_not_found() => Ok(Vec::new()),
                read => Ok(vec![parse(&read?.data)?]),
            },
        }
    }

    pub async fn image(&self, wanted: Reference<'_>) -> Result<Image> {
        let mut found: Vec<Image> = self.candidates(IMAGES, wanted).await?;
        found.retain(|image| fits(wanted, &image.name));
        only(found, &format!("image {wanted}"))
    }

    /// Prism Elements often each have a subnet of the same name.
    pub async fn subnet(&self, wanted: Reference<'_>, element: &Cluster) -> Result<Subnet> {
        let mut found: Vec<Subnet> = self.candidates(SUBNETS, wanted).await?;
        found.retain(|subnet| fits(wanted, &subnet.name) && subnet.reaches(element));
        only(found, &format!("subnet {wanted} on Prism Element {:?}", quote(&element.name)))
    }

    /// Returns its id.
    pub async fn category(&self, wanted: &spec::Category) -> Result<String> {
        let spec::Category { key, value } = wanted;
        let filter = format!("{} and {}", equals("key", key), equals("value", value));
        let mut found: Vec<Category> = self.list(CATEGORIES, &[("$filter", &filter)]).await?;
        found.retain(|category| category.key == *key && category.value == *value);
        Ok(only(found, &format!("category {key:?} with the value {value:?}"))?.ext_id)
    }

    /// Returns its id. A uuid is not looked up, so it works where the v3 API is gone.
    pub async fn project(&self, wanted: Reference<'_>) -> Result<String> {
        let Reference::Name(name) = wanted else { return Ok(wanted.to_string()) };
        let (mut found, mut offset) = (Vec::new(), 0);
        loop {
            let query = json!({ "kind": "project", "offset": offset, "length": 100 });
            let page = self.list_v3(PROJECTS, &query).await.map_err(|fault| {
                let fix = "name the project by its uuid, or let the v3 API list projects";
                Fault::new(fault.kind, format!("{fix}: {fault}"))
            })?;
            let total: usize = parse(&page["metadata"]["total_matches"])?;
            let projects = page["entities"].as_array().map(Vec::as_slice).unwrap_or_default();
            for project in projects.iter().filter(|project| project["spec"]["name"] == name) {
                found.push(parse(&project["metadata"]["uuid"])?);
            }
            offset += projects.len();
            if offset >= total {
                return only(found, &format!("project {wanted}"));
            }
            if projects.is_empty() {
                return Err(Fault::transient("Prism Central lists only a part of its projects"));
            }
        }
    }

    /// Those that can be passed through, and then the vGPU profiles.
    pub async fn gpus(&self, element: &Cluster) -> Result<Vec<Gpu>> {
        let mut all = Vec::new();
        for kind in ["physical", "virtual"] {
            let path = format!("{CLUSTERS}/{}/{kind}-gpu-profiles", element.ext_id);
            let profiles: Vec<GpuProfile> = self.list(&path, &[]).await?;
            all.extend(profiles.into_iter().map(|profile| profile.gpu));
        }
        Ok(all)
    }
}

fn fits(wanted: Reference<'_>, name: &str) -> bool {
    matches!(wanted, Reference::Uuid(_)) || wanted == Reference::Name(name)
}
