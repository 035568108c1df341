//! `site check` and `site free`.

use anyhow::{Context, Result, bail, ensure};
use kube::{Api, api::PostParams};
use serde_json::json;
use stockman_api::{Kind, ObjectKey, Site, validation::suggest};
use stockman_server::operator::SITE_CHECK;
use stockman_state::Finding;

use super::site_boot;
use crate::{
    cli::Data,
    session::{Location, Session},
    target,
    terminal::{print_data, say},
};

pub async fn check(
    location: &Location,
    name: &str,
    boot: bool,
    output: Option<Data>,
) -> Result<()> {
    let session = Session::open(location).await?;
    let key = target::find(&session, Kind::Site, name.strip_prefix("site/").unwrap_or(name), None)
        .await?;
    let mut findings: Vec<Finding> = session.operator().await?.post(SITE_CHECK, &key.name).await?;
    if boot && findings.iter().all(|finding| finding.ok) {
        findings.push(site_boot::check(&session, &key.name).await?);
    }
    match output {
        Some(format) => print_data(&json!(findings), format)?,
        None => print_findings(&findings)?,
    }
    ensure!(findings.iter().all(|finding| finding.ok), "{key} is not ready for machines");
    Ok(())
}

/// Fails with the first thing that a check finds wrong.
pub async fn ensure_fit(session: &Session, site: &ObjectKey) -> Result<()> {
    let findings: Vec<Finding> = session.operator().await?.post(SITE_CHECK, &site.name).await?;
    match findings.iter().find(|finding| !finding.ok) {
        Some(finding) => bail!("{site} can make no machine: {}", finding.message),
        None => Ok(()),
    }
}

pub async fn free(location: &Location, name: &str, hosts: &[String]) -> Result<()> {
    let session = Session::open(location).await?;
    let key = target::find(&session, Kind::Site, name.strip_prefix("site/").unwrap_or(name), None)
        .await?;
    let sites = Api::<Site>::all(session.store.clone());
    loop {
        let mut site = sites.get(&key.name).await?;
        let outcomes: Result<Vec<_>> =
            hosts.iter().map(|host| free_host(&mut site, host)).collect();
        let outcomes = outcomes.with_context(|| key.to_string())?;
        match sites.replace_status(&key.name, &PostParams::default(), &site).await {
            // A Machine may have claimed one of the hosts meanwhile.
            Err(kube::Error::Api(status)) if status.code == 409 => continue,
            written => written?,
        };
        for outcome in outcomes {
            say!("{outcome}")?;
        }
        return Ok(());
    }
}

/// Returns what it did, in words. A host that the Site no longer lists may still be on record.
fn free_host(site: &mut Site, name: &str) -> Result<String> {
    let status = site.status.get_or_insert_default();
    ensure!(!status.claims.contains_key(name), "host {name} is in use; delete its Machine first");
    let last_use = match site.spec.hosts.iter().find(|host| host.name == name) {
        Some(host) => {
            let last_use = status.uses_of(host).next().cloned();
            status.forget_uses(host);
            last_use
        }
        None if status.used_hosts.contains_key(name) => status.used_hosts.remove(name),
        None => {
            let known = site.spec.hosts.iter().map(|host| &host.name);
            bail!("it has no host {name:?}; {}", suggest(name, known))
        }
    };
    Ok(match last_use {
        Some(used) => format!("host {name} is free for any tenant; it was {used}"),
        None => format!("host {name} was free already"),
    })
}

pub fn print_findings(findings: &[Finding]) -> Result<()> {
    for Finding { subject, ok, message } in findings {
        let mark = if *ok { "ok  " } else { "FAIL" };
        let colon = if message.is_empty() { "" } else { ": " };
        say!("{mark}  {subject}{colon}{message}")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_host_that_is_not_in_use_is_freed() {
        let host = |n: u8| json!({ "name": format!("r{n}"), "address": format!("10.0.1.{n}"), "hostKey": "" });
        let used = |n: u8| json!({ "address": format!("10.0.1.{n}"), "tenant": "acme" });
        let site = json!({
            "metadata": { "name": "rack" },
            "spec": { "provider": "baremetal", "zones": [], "machineTypes": [], "networks": [], "hosts": [host(1), host(2)] },
            "status": { "claims": { "r2": {} }, "usedHosts": { "old": used(1), "r2": used(2), "gone": used(3) } },
        });
        let mut site: Site = serde_json::from_value(site).unwrap();
        for (name, said) in [
            ("r1", "host r1 is free for any tenant; it was kept for tenant acme"),
            ("r1", "host r1 was free already"),
            ("gone", "host gone is free"),
            ("r2", "host r2 is in use"),
            ("r9", "it has no host \"r9\""),
        ] {
            let outcome = free_host(&mut site, name).unwrap_or_else(|error| error.to_string());
            assert!(outcome.starts_with(said), "{outcome}");
        }
        assert_eq!(json!(site.status.unwrap().used_hosts), json!({ "r2": used(2) }));
    }
}
