//! The address at which tenants on other hosts reach the HTTP APIs.

use std::net::TcpListener;

use anyhow::{Context, Result};
use stockman_pki::ManagerCredentials;
use stockman_server::{Audience, Routes, Tls};
use tokio::sync::watch;

use crate::cli::Listen;

pub struct Public {
    listener: TcpListener,
    given: Option<Tls>,
}

impl Public {
    /// Before all else, so that a mistake leaves nothing half made.
    pub fn open(asked: Listen) -> Result<Option<Self>> {
        let Some(address) = asked.listen else { return Ok(None) };
        let given =
            asked.tls_cert.zip(asked.tls_key).map(|(chain, key)| Tls::from_files(chain, key));
        let given = given.transpose()?;
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        listener.set_nonblocking(true)?;
        Ok(Some(Self { listener, given }))
    }

    pub fn serve(
        self,
        credentials: &ManagerCredentials,
        routes: watch::Receiver<Routes>,
    ) -> Result<()> {
        let address = self.listener.local_addr()?;
        let name = nix::unistd::gethostname()?.into_string().ok().filter(|name| name.is_ascii());
        let hosts =
            [address.ip().to_string(), "localhost".to_owned()].into_iter().chain(name).collect();
        let tls = self.given.map_or_else(|| Tls::own(credentials, hosts), Ok)?;
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        tokio::spawn(stockman_server::serve(listener, tls, Audience::Tenants, routes));
        tracing::info!("serving tenants at https://{address}");
        Ok(())
    }
}
