//! `access list` and `access revoke`.

use std::{collections::BTreeSet, io::Write};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;
use stockman_api::{IssuedCredential, Opens, Tenant, tenants_holder};
use stockman_gateways::{Revocation, Revoked};
use stockman_server::access::REVOCATIONS;

use crate::{
    cli::{Access, Data},
    home::Home,
    session::Session,
    terminal::{note, print_data, printable, say, stdout},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    id: String,
    user: String,
    role: &'static str,
    opens: String,
    /// The token or the sign-in that it ends with.
    #[serde(skip_serializing_if = "Option::is_none")]
    fetched_with: Option<String>,
    expires: Timestamp,
}

pub async fn access(home: &Home, command: Access) -> Result<()> {
    let session = Session::open(home).await?;
    let asked = match command {
        Access::List { output } => return list(&session, output).await,
        Access::Revoke { user: Some(user), .. } => Revocation::User(user),
        Access::Revoke { id, .. } => Revocation::Id(id.unwrap_or_default()),
    };
    Ok(revoke(&session, asked).await?.iter().try_for_each(|id| say!("{id} revoked"))?)
}

/// Returns the ids of all that has ended. It fails if some of that may still work somewhere.
pub async fn revoke(session: &Session, asked: Revocation) -> Result<BTreeSet<String>> {
    let Revoked { ids, unconfirmed, unrecorded } =
        session.operator().await?.post(REVOCATIONS, &asked).await?;
    for policy in unrecorded {
        note!(
            "warning: a restore from backuppolicy/{policy} would undo this, until the manager can write there"
        );
    }
    ensure!(
        unconfirmed.is_empty(),
        "{} revoked, but not confirmed by {}, where it works until the manager gets through; see `stockman status`",
        Vec::from_iter(ids).join(", "),
        Vec::from_iter(unconfirmed).join(", ")
    );
    Ok(ids)
}

async fn list(session: &Session, output: Option<Data>) -> Result<()> {
    let records = session.list::<IssuedCredential>().await?;
    let live = records.iter().filter(|record| record.metadata.deletion_timestamp.is_none());
    let mut entries: Vec<Entry> = live.map(of_record).collect();
    for tenant in session.list::<Tenant>().await? {
        entries.extend(tenant.tokens().iter().map(|token| Entry {
            id: token.id.clone(),
            user: tenants_holder(&tenant.name_any(), &token.subject),
            role: token.grant.role.names()[0],
            opens: format!("tenant/{}", tenant.name_any()),
            fetched_with: None,
            expires: token.expires.0,
        }));
    }
    entries.retain(|entry| entry.expires > Timestamp::now());
    entries.sort_by(|a, b| (&a.user, a.expires).cmp(&(&b.user, b.expires)));
    if let Some(format) = output {
        return print_data(&json!(entries), format);
    }
    let mut table = tabwriter::TabWriter::new(stdout()).padding(3);
    writeln!(table, "ID\tUSER\tROLE\tOPENS\tFETCHED-WITH\tEXPIRES")?;
    for Entry { id, user, role, opens, fetched_with, expires } in entries {
        let (user, fetched_with) = (printable(&user), fetched_with.unwrap_or("-".to_owned()));
        writeln!(table, "{id}\t{user}\t{role}\t{opens}\t{fetched_with}\t{expires}")?;
    }
    Ok(table.flush()?)
}

fn of_record(record: &IssuedCredential) -> Entry {
    let spec = &record.spec;
    let opens = match (spec.opens, &spec.cluster) {
        (_, Some(cluster)) => format!("{}/cluster/{}", cluster.namespace, cluster.name),
        (Opens::Console, None) => "console".to_owned(),
        (Opens::Store | Opens::Cluster, None) => "store".to_owned(),
    };
    let origin = spec.fetched_with.as_ref();
    Entry {
        id: record.name_any(),
        user: record.holder(),
        role: spec.role.name(),
        opens,
        fetched_with: origin.map(|origin| origin.token.clone().unwrap_or("oidc".to_owned())),
        expires: spec.expires.0,
    }
}
