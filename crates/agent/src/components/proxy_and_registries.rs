//! How containerd reaches registries: mirrors, passwords, authorities and a proxy.

use std::{io, path::PathBuf};

use base64::prelude::*;
use serde_json::json;
use stockman_api::agent::{NodeConfig, ResolvedProxyAndRegistries};

use super::ConfigDir;

const CRI: &str = r#"plugins."io.containerd.grpc.v1.cri".registry"#;

/// The end of containerd's settings. It reads the mirrors' files for each pull.
pub fn registries(
    config: &ConfigDir,
    proxy_and_registries: &ResolvedProxyAndRegistries,
) -> io::Result<String> {
    let (folder, all) = (config.path("registries"), &proxy_and_registries.settings.registries);
    let mut text = format!("\n[{CRI}]\nconfig_path = {}\n", json!(folder));
    for entry in stockman_disk::optional(fs_err::read_dir(&folder))?.into_iter().flatten().flatten()
    {
        if all.iter().all(|own| own.mirrors.is_empty() || entry.file_name() != *own.host) {
            stockman_disk::remove(&entry.path())?;
        }
    }
    for registry in all {
        let mirror = |url: &String| {
            format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n", json!(url))
        };
        if !registry.mirrors.is_empty() {
            stockman_disk::write(
                &folder.join(&registry.host).join("hosts.toml"),
                registry.mirrors.iter().map(mirror).collect::<String>(),
            )?;
        }
        if let Some((user, password)) =
            registry.secret.as_ref().and_then(|name| proxy_and_registries.logins.get(name))
        {
            let host =
                if registry.host == "docker.io" { "registry-1.docker.io" } else { &registry.host };
            let login = BASE64_STANDARD.encode(format!("{user}:{}", password.0));
            text += &format!("\n[{CRI}.configs.{}.auth]\nauth = \"{login}\"\n", json!(host));
        }
    }
    Ok(text)
}

pub fn authorities(
    config: &ConfigDir,
    proxy_and_registries: &ResolvedProxyAndRegistries,
) -> io::Result<PathBuf> {
    config.write("trusted/extra.crt", proxy_and_registries.settings.trusted_cas.join("\n"))
}

/// For containerd, and for the commands of the first boot.
pub fn variables(
    config: &ConfigDir,
    machine: &NodeConfig,
    proxy_and_registries: &ResolvedProxyAndRegistries,
) -> Vec<(&'static str, String)> {
    let mut all =
        vec![("SSL_CERT_DIR", format!("{}:/etc/ssl/certs", config.path("trusted").display()))];
    let Some(proxy) = &proxy_and_registries.settings.proxy else { return all };
    let Ok(mut url) = reqwest::Url::parse(&proxy.url) else { return all };
    if let Some((user, password)) =
        proxy.secret.as_ref().and_then(|name| proxy_and_registries.logins.get(name))
    {
        // A percent sign would pass for an escape.
        url.set_username(&user.replace('%', "%25"))
            .and(url.set_password(Some(&password.0.replace('%', "%25"))))
            .ok();
    }
    let ranges = [machine.cluster.pod_ranges(), machine.cluster.service_ranges()].concat();
    let own = ["localhost", "127.0.0.1", ".svc", ".cluster.local"]
        .map(String::from)
        .into_iter()
        .chain([machine.address.to_string()]);
    let direct: Vec<String> =
        own.chain(ranges.iter().map(ToString::to_string)).chain(proxy.no_proxy.clone()).collect();
    all.extend(
        ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
            .map(|name| (name, url.to_string())),
    );
    all.extend(["NO_PROXY", "no_proxy"].map(|name| (name, direct.join(","))));
    all
}
