//! Saves a cluster's audit logs before a leak's rotation replaces the machines that hold them.

use std::{io::Write, path::Path};

use anyhow::Result;
use kube::ResourceExt;
use stockman_api::{
    Cluster, Machine,
    agent::{LogChunk, LogRequest},
};
use stockman_disk as disk;
use stockman_server::operator::LOGS;
use stockman_supervisor::logs;

use crate::{
    errors::explain,
    session::{Operator, Session},
    terminal::{note, say},
};

/// A log is cut at 100 MB. An agent that sends more than this is not believed.
const LARGEST_LOG: usize = 128 << 20;

/// A log that cannot be had is named, and does not hold up the rotation.
pub async fn save_audit_logs(session: &Session, clusters: &[Cluster]) -> Result<()> {
    let name = format!("leak-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let folder = match session.home() {
        Some((home, _)) => home.path("logs").join(name),
        None => std::path::absolute(name)?,
    };
    let operator = session.operator().await?;
    for machine in session.list::<Machine>().await? {
        let is_concerned =
            clusters.iter().any(|cluster| cluster.namespace() == machine.namespace());
        if is_concerned
            && machine.etcd_membership().is_some()
            && let Err(error) = save(operator, &machine, &folder).await
        {
            note!("warning: cannot save the audit log of {}: {}", machine.id(), explain(&error));
        }
    }
    if folder.exists() {
        say!("The audit logs so far are in {}.", folder.display())?;
    }
    Ok(())
}

async fn save(operator: &Operator, machine: &Machine, folder: &Path) -> Result<()> {
    let id = machine.id();
    let route = format!("{LOGS}/{}/{}", id.namespace, id.name);
    let mut request = LogRequest { component: "audit".to_owned(), offset: Some(0), lines: 0 };
    disk::create_dir(folder, disk::PRIVATE)?;
    let (mut file, mut size) = (disk::draft(folder)?, 0);
    loop {
        let chunk: LogChunk = operator.get(&route, &request).await?;
        file.write_all(chunk.text.as_bytes())?;
        size += chunk.text.len();
        // A busy log never ends, so a chunk that is not full counts as the last.
        if chunk.text.len() < logs::MAX_CHUNK as usize / 2 || size > LARGEST_LOG {
            return Ok(disk::keep(
                file,
                &folder.join(format!("{}.{}.log", id.namespace, id.name)),
            )?);
        }
        request.offset = Some(chunk.end);
    }
}
