//! `token`.

use std::io::Write;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use stockman_api::{Grant, IssuedToken, Site, Tenant, validation::Problem};
use stockman_gateways::{Admission, NewToken, Revocation, TokenRequest};
use stockman_server::{admissions::ADMISSIONS, operator::TOKENS};

use crate::{
    cli::{Data, Token, TokenCreate},
    session::{Location, Session},
    terminal::{note, print_data, say, stdout},
};

pub async fn token(location: &Location, command: Token) -> Result<()> {
    let session = Session::open(location).await?;
    match command {
        Token::Create(args) => create(&session, args).await,
        Token::List { tenant, output } => list(&session, tenant, output).await,
        Token::Revoke { id } => {
            super::access::revoke(&session, Revocation::Id(id.clone())).await?;
            Ok(say!("token {id} revoked")?)
        }
    }
}

async fn create(session: &Session, args: TokenCreate) -> Result<()> {
    let TokenCreate { tenant, sites, role, workspaces, subject, ttl } = args;
    ensure!(
        (1..=8760 * 3600).contains(&ttl.as_secs()),
        "--ttl is out of range; write one from 1s to 8760h"
    );
    let sites = find_sites(session, &sites).await?;
    let asked = TokenRequest {
        tenant,
        subject,
        grant: Grant { role, workspaces },
        expires: Timestamp::now() + ttl,
    };
    let operator = session.operator().await?;
    let made: NewToken = operator.post(TOKENS, &asked).await?;
    for site in sites {
        let (tenant, name) = (&asked.tenant, site.name_any());
        let admission = Admission { tenant: tenant.clone(), site: name.clone() };
        operator.post::<()>(ADMISSIONS, &admission).await?;
        if site.capabilities().shares_kernel {
            note!(
                "Site {name} admits {tenant}, whose privileged pods there are root on the manager's host."
            );
        }
    }
    note!("Token {} works until {:.0}.", made.id, asked.expires);
    Ok(say!("{}", made.token.0)?)
}

/// This comes first, so that a slip in a name makes no token.
async fn find_sites(session: &Session, names: &[String]) -> Result<Vec<Site>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let known: Vec<Site> = session.list().await?;
    let find = |name: &String| {
        let unknown = || Problem::unknown("--site", "site", name, known.iter().map(Site::name_any));
        Ok(known.iter().find(|site| site.name_any() == *name).ok_or_else(unknown)?.clone())
    };
    names.iter().map(find).collect()
}

async fn list(session: &Session, only: Option<String>, output: Option<Data>) -> Result<()> {
    let mut tenants: Vec<Tenant> = session.list().await?;
    tenants.retain(|tenant| only.is_none() || tenant.metadata.name == only);
    let all = tenants
        .iter()
        .flat_map(|tenant| tenant.tokens().iter().map(|token| (tenant.name_any(), token)));
    let live = all.filter(|(_, token)| token.expires.0 > Timestamp::now());
    if let Some(format) = output {
        let item = |(tenant, token): (String, &IssuedToken)| {
            let mut item = json!(IssuedToken { checksum: None, ..token.clone() });
            item["tenant"] = json!(tenant);
            item
        };
        return print_data(&live.map(item).collect(), format);
    }
    let mut table = tabwriter::TabWriter::new(stdout()).padding(3);
    writeln!(table, "ID\tTENANT\tSUBJECT\tROLE\tWORKSPACES\tEXPIRES")?;
    for (tenant, IssuedToken { id, subject, grant, expires, .. }) in live {
        let workspaces =
            if grant.workspaces.is_empty() { "all".to_owned() } else { grant.workspaces.join(",") };
        writeln!(
            table,
            "{id}\t{tenant}\t{subject}\t{}\t{workspaces}\t{}",
            grant.role.names()[0],
            expires.0
        )?;
    }
    Ok(table.flush()?)
}
