//! `access list` and `access revoke`.

use std::{collections::BTreeSet, io::Write};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use stockman_api::Credential;
use stockman_gateways::{Revocation, Revoked};
use stockman_server::access::REVOCATIONS;

use crate::{
    cli::{Access, Data},
    session::{Location, Session},
    terminal::{note, print_data, printable, say, stdout},
};

pub async fn access(location: &Location, command: Access) -> Result<()> {
    let session = Session::open(location).await?;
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
    let (records, tenants) = tokio::try_join!(session.list(), session.list())?;
    let entries = Credential::all(&records, &tenants, Timestamp::now());
    if let Some(format) = output {
        return print_data(&json!(entries), format);
    }
    let mut table = tabwriter::TabWriter::new(stdout()).padding(3);
    writeln!(table, "ID\tUSER\tROLE\tOPENS\tFETCHED-WITH\tEXPIRES")?;
    for Credential { id, user, role, opens, fetched_with, expires, .. } in entries {
        let (user, fetched_with) = (printable(&user), fetched_with.unwrap_or("-".to_owned()));
        writeln!(table, "{id}\t{user}\t{role}\t{opens}\t{fetched_with}\t{expires}")?;
    }
    Ok(table.flush()?)
}
