//! `site check`.

use anyhow::{Result, ensure};
use serde_json::json;
use stockman_api::Kind;
use stockman_server::operator::SITE_CHECK;
use stockman_state::Finding;

use crate::{
    cli::Data,
    home::Home,
    session::Session,
    target,
    terminal::{print_data, say},
};

pub async fn check(home: &Home, name: &str, output: Option<Data>) -> Result<()> {
    let session = Session::open(home).await?;
    let key = target::find(&session, Kind::Site, name.strip_prefix("site/").unwrap_or(name), None)
        .await?;
    let findings: Vec<Finding> = session.operator().await?.post(SITE_CHECK, &key.name).await?;
    match output {
        Some(format) => print_data(&json!(findings), format)?,
        None => print_findings(&findings)?,
    }
    ensure!(findings.iter().all(|finding| finding.ok), "{key} is not ready for machines");
    Ok(())
}

pub fn print_findings(findings: &[Finding]) -> Result<()> {
    for Finding { subject, ok, message } in findings {
        let mark = if *ok { "ok  " } else { "FAIL" };
        let colon = if message.is_empty() { "" } else { ": " };
        say!("{mark}  {subject}{colon}{message}")?;
    }
    Ok(())
}
