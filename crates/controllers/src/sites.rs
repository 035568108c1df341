//! A Site's credentials, and `site check`.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use stockman_api::{Fault, FaultKind, Placement, RootVolume, Site, StringMap, keys, validation};
use stockman_providers::Secrets;

use crate::{Fleet, fault, secret_files};

pub(crate) struct StoredSecrets(pub Client);

#[async_trait]
impl Secrets for StoredSecrets {
    async fn read(&self, name: &str) -> Result<StringMap, Fault> {
        let secrets = Api::<Secret>::namespaced(self.0.clone(), keys::SYSTEM_NAMESPACE);
        let absent =
            || format!("there is no Secret {name} in {}; create it", keys::SYSTEM_NAMESPACE);
        let found = secrets.get_opt(name).await.map_err(fault)?;
        found.as_ref().map(secret_files).ok_or_else(|| Fault::new(FaultKind::Denied, absent()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub subject: String,
    pub ok: bool,
    pub message: String,
}

fn finding(subject: impl Into<String>, result: Result<String, Fault>) -> Finding {
    Finding {
        subject: subject.into(),
        ok: result.is_ok(),
        message: result.unwrap_or_else(|fault| fault.message),
    }
}

/// One machine for each thing that the Site offers, with the first of all else.
fn samples(site: &Site) -> Vec<(String, Placement)> {
    let spec = &site.spec;
    let machine_type = spec.machine_types.first().map(|own| own.name.clone()).unwrap_or_default();
    let first = || Placement {
        site: site.name_any(),
        machine_type: machine_type.clone(),
        ..Placement::default()
    };
    let types = spec.machine_types.iter().map(|own| {
        (
            format!("machine type {}", own.name),
            Placement { machine_type: own.name.clone(), ..first() },
        )
    });
    let zones = spec
        .zones
        .iter()
        .map(|own| (format!("zone {own}"), Placement { zone: Some(own.clone()), ..first() }));
    let subnets = spec.subnets().map(|own| {
        (format!("subnet {}", own.name), Placement { subnet: Some(own.name.clone()), ..first() })
    });
    let volumes = spec.volume_types.iter().map(|own| {
        let root_volume = Some(RootVolume { type_: Some(own.name.clone()), size_gb: 100 });
        (format!("volume type {}", own.name), Placement { root_volume, ..first() })
    });
    types.chain(zones).chain(subnets).chain(volumes).collect()
}

impl Fleet {
    /// Makes nothing.
    pub async fn check_site(&self, name: &str) -> Result<Vec<Finding>, Fault> {
        let ((site, provider), sites) = (self.provider(name)?, self.state().snapshot.sites.clone());
        let invalid = |problem: validation::Problem| Fault::invalid(problem.to_string());
        let reach = async {
            validation::site(&site, &sites).map_err(invalid)?;
            provider.list(&site).await?;
            Ok(provider.account(&site).await?.unwrap_or("this host".to_owned()))
        };
        let mut findings = vec![finding("access", reach.await)];
        if findings.iter().any(|finding| !finding.ok) || !site.spec.provider.is_remote() {
            return Ok(findings);
        }
        let url = site.spec.manager_url.clone().unwrap_or_default();
        findings.push(finding(
            "manager",
            self.can_be_called_from(&site).map(|()| format!("machines must reach {url}")),
        ));
        findings.push(finding("quota", provider.headroom(&site).await));
        for (subject, placement) in samples(&site) {
            let rehearse = async {
                let admission =
                    validation::placement("spec", &placement, &sites).map_err(invalid)?;
                provider.rehearse(&site, &admission).await.map(|()| String::new())
            };
            findings.push(finding(subject, rehearse.await));
        }
        Ok(findings)
    }
}
