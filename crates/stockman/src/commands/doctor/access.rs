//! Credentials that `access revoke` cannot end, and how to end them.

use anyhow::Result;
use kube::ResourceExt;
use stockman_api::{Cluster, MachineId};
use stockman_server::access::FORMER_TRUST;
use stockman_store::read_credentials;

use super::report::{Report, Verdict};
use crate::{home::StoreSettings, manager::embedded_store::EmbeddedStore, session::Session};

const UNLISTED: &str =
    "kubeconfigs from an earlier release are in no `access list`, and cannot be revoked";

pub async fn check(session: &Session, report: &mut Report) -> Result<()> {
    if let Some((home, settings)) = session.home()
        && let StoreSettings::Embedded(_) = settings.store
        && !EmbeddedStore::new(home).credentials()?.lists_kubeconfigs
    {
        let advice =
            format!("{UNLISTED}; they last ten years, and `stockman rotate --manager` ends them");
        report.add("store", Verdict::Note, advice);
    }
    for cluster in session.list::<Cluster>().await? {
        let credentials = read_credentials(&session.store, &cluster).await?;
        if credentials.is_some_and(|credentials| !credentials.lists_kubeconfigs) {
            let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
            let advice = format!(
                "{UNLISTED}; `stockman rotate {name} -n {namespace} --overlap 0s` ends them"
            );
            report.add(&format!("cluster/{name}"), Verdict::Note, advice);
        }
    }
    if stockman_store::manager_credentials(&session.store).await?.generation > 1 {
        let behind: Vec<MachineId> = session.operator().await?.get(FORMER_TRUST, &()).await?;
        if let Some(machine) = behind.first() {
            let advice = format!(
                "{} still trust an earlier authority of the manager, such as {machine}; update or replace them",
                behind.len()
            );
            report.add("machines", Verdict::Note, advice);
        }
    }
    Ok(())
}
