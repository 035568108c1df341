//! `logs`.

use std::{io::Write, time::Duration};

use anyhow::Result;
use stockman_api::{
    Kind,
    agent::{LogChunk, LogRequest},
};
use stockman_server::operator::LOGS;

use crate::{
    cli::Logs,
    session::{Location, Session},
    target,
    terminal::stdout,
};

pub async fn logs(location: &Location, args: Logs) -> Result<()> {
    let session = Session::open(location).await?;
    let name = args.machine.strip_prefix("machine/").unwrap_or(&args.machine);
    let key = target::find(&session, Kind::Machine, name, args.namespace.name.as_deref()).await?;
    let operator = session.operator().await?;
    let path = format!("{LOGS}/{}/{}", target::namespace_of(&key)?, key.name);
    let mut request = LogRequest { component: args.component, offset: None, lines: args.tail };
    loop {
        let chunk: LogChunk = operator.get(&path, &request).await?;
        stdout().write_all(chunk.text.as_bytes())?;
        if !args.follow {
            return Ok(());
        }
        request.offset = Some(chunk.end);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
