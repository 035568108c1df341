//! What providers keep in the store, `site check`, and the plan of `adopt`.

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::PostParams};
use serde::{Deserialize, Serialize};
use stockman_api::{
    Claims, Fault, FaultKind, Machine, OwnerTags, Placement, RootVolume, Site, StringMap, keys,
    validation,
};
use stockman_providers::{Records, Trial};

use crate::{Fleet, fault, secret_files};

pub(crate) struct SiteRecords(pub Client);

#[async_trait]
impl Records for SiteRecords {
    async fn secret(&self, name: &str) -> Result<StringMap, Fault> {
        let secrets = Api::<Secret>::namespaced(self.0.clone(), keys::SYSTEM_NAMESPACE);
        let absent =
            || format!("there is no Secret {name} in {}; create it", keys::SYSTEM_NAMESPACE);
        let found = secrets.get_opt(name).await.map_err(fault)?;
        found.as_ref().map(secret_files).ok_or_else(|| Fault::new(FaultKind::Denied, absent()))
    }

    async fn claims(
        &self,
        site: &str,
        edit: &(dyn for<'c> Fn(&'c mut Claims) + Sync),
    ) -> Result<Claims, Fault> {
        let sites = Api::<Site>::all(self.0.clone());
        loop {
            let mut stored = sites.get(site).await.map_err(Fault::transient)?;
            let claims = &mut stored.status.get_or_insert_default().claims;
            let before = claims.clone();
            edit(claims);
            let after = claims.clone();
            if after == before {
                return Ok(after);
            }
            match sites.replace_status(site, &PostParams::default(), &stored).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                written => return written.map(|_| after).map_err(Fault::transient),
            }
        }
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
        let hosts = provider.inspect(&site).await?;
        findings
            .extend(hosts.into_iter().map(|(name, state)| finding(format!("host {name}"), state)));
        for (subject, placement) in samples(&site) {
            let dry_run = async {
                let resolved_spec =
                    validation::placement("spec", &placement, &sites).map_err(invalid)?;
                provider.dry_run(&site, &resolved_spec).await.map(|()| String::new())
            };
            findings.push(finding(subject, dry_run.await));
        }
        Ok(findings)
    }

    /// What adopting it would take over. Changes nothing.
    pub async fn check_adoption(&self, machine: &Machine) -> Finding {
        let dry_run = async {
            let (resolved_spec, store) = {
                let snapshot = &self.state().snapshot;
                (
                    stockman_planner::adoption(snapshot, machine, Timestamp::now()),
                    snapshot.store.clone(),
                )
            };
            let resolved_spec = resolved_spec.map_err(Fault::transient)?;
            let (site, provider) = self.provider(&resolved_spec.site)?;
            let owner = OwnerTags { store, cluster: String::new(), machine: machine.id() };
            let id = machine.spec.provider_id.as_deref().unwrap_or_default();
            let server = provider.take_over(&site, id, &owner, Trial::Yes).await?;
            Ok(format!("{server}, and Node {}", resolved_spec.adopted_node.unwrap_or_default()))
        };
        finding(format!("machine/{}", machine.name_any()), dry_run.await)
    }
}
