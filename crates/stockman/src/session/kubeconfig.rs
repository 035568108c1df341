//! Reaches the store and the manager with nothing but a kubeconfig.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use reqwest::{Identity, header};
use serde_json::json;
use stockman_api::user;
use stockman_pki::Holder;
use stockman_server::STORE_TLS_NAME;
use stockman_store::ManagerAddress;

use super::operator::manager_client;

pub async fn store_config(file: &Path, context: Option<String>) -> Result<Config> {
    let unusable = || format!("cannot use {}", file.display());
    fs_err::metadata(file)?;
    // The parser's own message could quote a key.
    let kubeconfig = Kubeconfig::read_from(file).ok();
    let kubeconfig =
        kubeconfig.context("it cannot be read as a kubeconfig").with_context(unusable)?;
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &options).await.with_context(unusable)?;
    if config.cluster_url.host() == Some("127.0.0.1") || is_behind_manager(&config) {
        config.proxy_url = None;
    }
    config.connect_timeout = Some(Duration::from_secs(5));
    Ok(config)
}

fn is_behind_manager(config: &Config) -> bool {
    config.tls_server_name.as_deref() == Some(STORE_TLS_NAME)
}

pub fn manager_url(config: &Config, published: &ManagerAddress) -> String {
    match published.store_is_embedded && is_behind_manager(config) {
        true => config.cluster_url.to_string().trim_end_matches('/').to_owned(),
        false => published.url.clone(),
    }
}

/// Returns `None` for a credential that the manager cannot check, such as another cluster's certificate.
pub fn client_by_credential(
    config: &Config,
    manager: &ManagerAddress,
) -> Result<Option<reqwest::Client>> {
    // Only as JSON does it show its keys.
    let user = json!(config.auth_info);
    let read = |inline: &str, file: &str| match (user[inline].as_str(), user[file].as_str()) {
        (Some(text), _) if inline == "token" => anyhow::Ok(Some(text.as_bytes().to_vec())),
        (Some(encoded), _) => Ok(Some(BASE64_STANDARD.decode(encoded)?)),
        (None, path) => Ok(path.map(fs_err::read).transpose()?),
    };
    let client = manager_client(manager.ca.as_bytes())?;
    if let Some(token) = read("token", "tokenFile")? {
        let mut value =
            header::HeaderValue::from_bytes(&[b"Bearer ", token.trim_ascii()].concat())?;
        value.set_sensitive(true);
        let headers = header::HeaderMap::from_iter([(header::AUTHORIZATION, value)]);
        return Ok(Some(client.default_headers(headers).build()?));
    }
    let is_personal = |certificate: &Vec<u8>| {
        let holder = Holder::from_pem(certificate).map(|holder| holder.user).unwrap_or_default();
        manager.store_is_embedded && ![user::EMERGENCY, user::COMMAND_LINE].contains(&&*holder)
    };
    let certificate = read("client-certificate-data", "client-certificate")?.filter(is_personal);
    let Some((certificate, key)) = certificate.zip(read("client-key-data", "client-key")?) else {
        return Ok(None);
    };
    Ok(Some(client.identity(Identity::from_pem(&[certificate, key].join(&b'\n'))?).build()?))
}
