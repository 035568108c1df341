//! Runs scripts as root on a host.

use std::time::Duration;

use russh::ChannelMsg;
use stockman_api::{Fault, Host};
use tokio::time::timeout;

use crate::{
    Result,
    cloud::{
        http::quote,
        ssh::{Ssh, broken, silent},
    },
};

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(300);
/// A host's output is outside input, so no more than this is kept.
const MOST_OUTPUT: usize = 64 << 10;

impl Ssh {
    /// What it prints. The script goes by standard input, so no process list shows it.
    pub async fn run(&self, host: &Host, script: &str) -> Result<String> {
        let user = host.user.as_deref().unwrap_or("root");
        let address = (&*host.address.to_string(), host.port.unwrap_or(22));
        let session = self.log_in(address, user, &host.host_key).await?;
        let exchange = async {
            let mut channel = session.channel_open_session().await?;
            channel.exec(true, if user == "root" { "sh -eu" } else { "sudo -n sh -eu" }).await?;
            // In braces, none of it runs unless all of it has arrived.
            channel.data(format!("{{\n{script}\n}} < /dev/null\n").as_bytes()).await?;
            channel.eof().await?;
            let mut output = Vec::new();
            let mut errors = Vec::new();
            let mut status = None;
            while let Some(message) = channel.wait().await {
                match message {
                    ChannelMsg::Data { data } if output.len() < MOST_OUTPUT => {
                        output.extend_from_slice(&data)
                    }
                    ChannelMsg::ExtendedData { data, .. } if errors.len() < MOST_OUTPUT => {
                        errors.extend_from_slice(&data)
                    }
                    ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                    _ => {}
                }
            }
            Ok((status.ok_or(russh::Error::Disconnect)?, output, errors))
        };
        match timeout(SCRIPT_TIMEOUT, exchange).await.map_err(|_| silent())?.map_err(broken)? {
            (0, output, _) => Ok(String::from_utf8_lossy(&output).into_owned()),
            (_, _, errors) => Err(Fault::transient(quote(
                String::from_utf8_lossy(&errors).lines().last().unwrap_or("a command failed"),
            ))),
        }
    }
}
