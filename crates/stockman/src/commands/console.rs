//! `console`.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use stockman_api::{Grant, agent::Sensitive};
use stockman_gateways::{Invitation, TokenRequest};
use stockman_server::operator::INVITATIONS;

use crate::{
    cli::Console,
    person,
    session::{Location, Session},
    terminal::{note, say},
};

pub async fn console(location: &Location, Console { tenant, role, ttl }: Console) -> Result<()> {
    ensure!(
        (1..=24 * 3600).contains(&ttl.as_secs()),
        "--ttl is out of range; write one from 1s to 24h"
    );
    let expires = Timestamp::now() + ttl;
    let grant = Grant { role, workspaces: Vec::new() };
    let user = person::name();
    let subject = Some(format!("console:{user}"));
    let invitation = tenant.map_or(Invitation::Operator { user, expires }, |tenant| {
        Invitation::Tenant(TokenRequest { tenant, subject, grant, expires })
    });
    let session = Session::open(location).await?;
    let operator = session.operator().await?;
    let Sensitive(path) = operator.post(INVITATIONS, &invitation).await?;
    say!("{}{path}", operator.url)?;
    let authority = match session.home() {
        Some((home, _)) => home.ca_file().display().to_string(),
        None => "the manager's authority".to_owned(),
    };
    note!("The link works once, within 10 minutes. A browser warns until it trusts {authority}.");
    Ok(())
}
