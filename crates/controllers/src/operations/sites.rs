//! `site check`, and the plan of `adopt`.

use jiff::Timestamp;
use kube::ResourceExt;
use stockman_api::{Fault, Machine, OwnerTags, Placement, RootVolume, Site, validation};
use stockman_providers::RunMode;
use stockman_state::Finding;

use crate::context::Context;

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
    let machine_type =
        spec.machine_types.first().map(|first| first.name.clone()).unwrap_or_default();
    let first = || Placement {
        site: site.name_any(),
        machine_type: machine_type.clone(),
        ..Placement::default()
    };
    let types = spec.machine_types.iter().map(|offered| {
        (
            format!("machine type {}", offered.name),
            Placement { machine_type: offered.name.clone(), ..first() },
        )
    });
    let zones = spec
        .zones
        .iter()
        .map(|zone| (format!("zone {zone}"), Placement { zone: Some(zone.clone()), ..first() }));
    let subnets = spec.subnets().map(|subnet| {
        (
            format!("subnet {}", subnet.name),
            Placement { subnet: Some(subnet.name.clone()), ..first() },
        )
    });
    let volumes = spec.volume_types.iter().map(|volume_type| {
        let root_volume = Some(RootVolume { type_: Some(volume_type.name.clone()), size_gb: 100 });
        (format!("volume type {}", volume_type.name), Placement { root_volume, ..first() })
    });
    types.chain(zones).chain(subnets).chain(volumes).collect()
}

pub async fn check(context: &Context, name: &str) -> Result<Vec<Finding>, Fault> {
    let site = context.site(name)?;
    let sites = context.state.unscoped().sites;
    let invalid = |problem: validation::Problem| Fault::invalid(problem.to_string());
    let log_in = async {
        validation::site(&site, &sites).map_err(invalid)?;
        let provider = context.provider(name).await?;
        provider.list().await?;
        Ok(provider)
    };
    let provider = match log_in.await {
        Ok(provider) => provider,
        Err(fault) => return Ok(vec![finding("access", Err(fault))]),
    };
    let account = provider.account().unwrap_or("this host");
    let mut findings = vec![finding("access", Ok(account.to_owned()))];
    if !site.capabilities().is_remote {
        return Ok(findings);
    }
    let url = site.spec.manager_url.clone().unwrap_or_default();
    let is_callable = context.ensure_callable_from(&site);
    findings.push(finding("manager", is_callable.map(|()| format!("machines must reach {url}"))));
    findings.push(finding("quota", provider.headroom().await.map(Option::unwrap_or_default)));
    for host in provider.check_hosts().await? {
        findings.push(finding(format!("host {}", host.name), host.state));
    }
    for (subject, placement) in samples(&site) {
        let dry_run = async {
            let resolved_spec =
                validation::placement("spec", &placement, &sites).map_err(invalid)?;
            provider.dry_run(&resolved_spec).await.map(|()| String::new())
        };
        findings.push(finding(subject, dry_run.await));
    }
    Ok(findings)
}

pub async fn check_adoption(context: &Context, machine: &Machine) -> Finding {
    let dry_run = async {
        let adoption =
            stockman_planner::adoption(&context.state.snapshot(), machine, Timestamp::now());
        let resolved_spec = adoption.map_err(Fault::transient)?;
        let provider = context.provider(&resolved_spec.site).await?;
        // A dry run writes no tag, so the cluster's name plays no part.
        let owner = OwnerTags {
            store: context.identity.clone(),
            cluster: String::new(),
            machine: machine.id(),
        };
        let id = machine.spec.provider_id.as_ref();
        let id = id.ok_or_else(|| Fault::invalid("it has no spec.providerID"))?;
        let server = provider.take_over(id, &owner, RunMode::DryRun).await?;
        Ok(format!("{server}, and Node {}", resolved_spec.adopted_node.unwrap_or_default()))
    };
    finding(format!("machine/{}", machine.name_any()), dry_run.await)
}
