//! The address at which operators on other hosts reach the manager, its store and its console.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result, ensure};
use stockman_api::{Grant, Member, Tenant, TenantIssuer, TenantRole, TenantSpec, validation};
use stockman_pki::ManagerCredentials;
use stockman_server::{Routes, Tls};
use tokio::sync::watch;

use crate::cli::{self, OperatorsOidc};

pub struct Remote {
    listener: TcpListener,
    /// The names in its certificate.
    hosts: Vec<String>,
    pub url: String,
}

impl Remote {
    /// Before all else, so that a mistake leaves nothing half made.
    pub fn open(asked: cli::Remote) -> Result<Option<Self>> {
        let Some(address) = asked.remote_listen else { return Ok(None) };
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let url = match asked.remote_url {
            Some(url) => url,
            None if address.ip().is_unspecified() => {
                let name = nix::unistd::gethostname()?;
                let url = format!("https://{}:{}", name.to_string_lossy(), address.port());
                url.parse().context("this host's name makes no URL; pass --remote-url")?
            }
            None => format!("https://{address}").parse()?,
        };
        let (origin, host) =
            (url.origin().ascii_serialization(), url.host_str().unwrap_or_default());
        ensure!(
            url.scheme() == "https" && url.as_str().trim_end_matches('/') == origin,
            "--remote-url is not like https://HOST:PORT; write it so"
        );
        ensure!(
            host != stockman_server::STORE_TLS_NAME,
            "--remote-url names the store; use another name"
        );
        // The last two are for a forwarded port.
        let hosts =
            [host.trim_matches(['[', ']']), "localhost", "127.0.0.1"].map(String::from).into();
        Ok(Some(Self { listener, hosts, url: origin }))
    }

    /// `store` is the embedded store's port.
    pub fn serve(
        self,
        credentials: &ManagerCredentials,
        store: Option<u16>,
        routes: watch::Receiver<Routes>,
    ) -> Result<()> {
        let tls = Tls::for_people(credentials, self.hosts)?;
        let store = store.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        tokio::spawn(stockman_server::serve_remote(listener, tls, store, routes));
        tracing::info!("serving operators at {}", self.url);
        Ok(())
    }
}

pub fn operators_issuer(asked: OperatorsOidc) -> Result<Option<TenantIssuer>> {
    let Some((issuer, client_id)) = asked.oidc_issuer.zip(asked.oidc_client_id) else {
        return Ok(None);
    };
    let grant = Grant { role: TenantRole::Admin, workspaces: Vec::new() };
    let member = |group| Member { subject: None, group: Some(group), grant: grant.clone() };
    let oidc = Some(TenantIssuer {
        issuer,
        client_id,
        groups_claim: None,
        ca: asked.oidc_ca.map(fs_err::read_to_string).transpose()?,
        members: asked.oidc_groups.into_iter().map(member).collect(),
    });
    // It is held to the same rules as a tenant's.
    let like_a_tenant = Tenant::new("operators", TenantSpec { oidc, ..TenantSpec::default() });
    validation::tenant(&like_a_tenant).context("the --oidc flags")?;
    Ok(like_a_tenant.spec.oidc)
}
