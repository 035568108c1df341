//! How containerd reaches registries: mirrors, passwords, authorities and a proxy.

use std::{
    io,
    path::{Path, PathBuf},
};

use base64::prelude::*;
use serde_json::json;
use stockman_api::{
    Registry,
    agent::{NodeConfig, ResolvedProxyAndRegistries},
};
use stockman_disk as disk;

use super::config_dir::ConfigDir;

const CRI: &str = r#"plugins."io.containerd.grpc.v1.cri".registry"#;

/// Writes the mirrors' files, and returns the end of containerd's settings.
pub fn registries(config: &ConfigDir, resolved: &ResolvedProxyAndRegistries) -> io::Result<String> {
    let folder = config.path("registries");
    write_mirrors(&folder, &resolved.settings.registries)?;
    let mut text = format!("\n[{CRI}]\nconfig_path = {}\n", json!(folder));
    for registry in &resolved.settings.registries {
        if let Some(secret) = &registry.secret
            && let Some((user, password)) = resolved.logins.get(secret)
        {
            let host =
                if registry.host == "docker.io" { "registry-1.docker.io" } else { &registry.host };
            let login = BASE64_STANDARD.encode(format!("{user}:{}", password.0));
            text += &format!("\n[{CRI}.configs.{}.auth]\nauth = \"{login}\"\n", json!(host));
        }
    }
    Ok(text)
}

/// containerd reads these for each pull, so a change needs no restart.
fn write_mirrors(folder: &Path, registries: &[Registry]) -> io::Result<()> {
    let mirrored = || registries.iter().filter(|registry| !registry.mirrors.is_empty());
    if let Some(entries) = disk::optional(fs_err::read_dir(folder))? {
        for entry in entries.flatten() {
            if !mirrored().any(|registry| entry.file_name() == *registry.host) {
                disk::remove(&entry.path())?;
            }
        }
    }
    for registry in mirrored() {
        let section = |url: &String| {
            format!("[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n", json!(url))
        };
        let sections: String = registry.mirrors.iter().map(section).collect();
        disk::write(&folder.join(&registry.host).join("hosts.toml"), sections)?;
    }
    Ok(())
}

/// Writes the authorities that the user trusts beside the system's.
pub fn authorities(
    config: &ConfigDir,
    resolved: &ResolvedProxyAndRegistries,
) -> io::Result<PathBuf> {
    config.write("trusted/extra.crt", resolved.settings.trusted_cas.join("\n"))
}

/// The environment of containerd, and of the commands of the first boot.
pub fn variables(
    config: &ConfigDir,
    node_config: &NodeConfig,
    resolved: &ResolvedProxyAndRegistries,
) -> Vec<(&'static str, String)> {
    let trusted = format!("{}:/etc/ssl/certs", config.path("trusted").display());
    let mut variables = vec![("SSL_CERT_DIR", trusted)];
    let Some(proxy) = &resolved.settings.proxy else { return variables };
    let Ok(mut url) = reqwest::Url::parse(&proxy.url) else { return variables };
    if let Some(secret) = &proxy.secret
        && let Some((user, password)) = resolved.logins.get(secret)
    {
        // A percent sign would pass for an escape.
        url.set_username(&user.replace('%', "%25")).ok();
        url.set_password(Some(&password.0.replace('%', "%25"))).ok();
    }
    let cluster = &node_config.cluster;
    let mut direct =
        ["localhost", "127.0.0.1", ".svc", ".cluster.local"].map(String::from).to_vec();
    direct.push(node_config.address.to_string());
    direct.extend(cluster.pod_ranges().iter().map(ToString::to_string));
    direct.extend(cluster.service_ranges().iter().map(ToString::to_string));
    direct.extend(proxy.no_proxy.clone());
    let proxy_names = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
    variables.extend(proxy_names.map(|name| (name, url.to_string())));
    variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name, direct.join(","))));
    variables
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::Value;

    use super::*;
    use crate::testing::SimulatedMachine;

    fn resolved(settings: Value) -> ResolvedProxyAndRegistries {
        let logins = json!({ "login": ["me", "50%@x"] });
        serde_json::from_value(json!({ "settings": settings, "logins": logins })).unwrap()
    }

    #[test]
    fn mirrors_come_and_go_and_a_login_names_the_host_that_is_really_asked() {
        let machine = SimulatedMachine::new();
        let config = machine.layout.config();
        let mirrored = |host| json!({ "host": host, "mirrors": ["https://mirror.test"] });
        let first = json!({ "registries": [mirrored("docker.io"), mirrored("b.test")] });
        assert!(!registries(&config, &resolved(first)).unwrap().contains("auth"));

        let hub = json!({ "host": "docker.io", "secret": "login" });
        let second = resolved(json!({ "registries": [hub, mirrored("b.test")] }));
        let text = registries(&config, &second).unwrap();
        let login = BASE64_STANDARD.encode("me:50%@x");
        assert!(text.ends_with(&format!(".\"registry-1.docker.io\".auth]\nauth = \"{login}\"\n")));
        assert!(!config.path("registries/docker.io").exists());
        let hosts = fs_err::read_to_string(config.path("registries/b.test/hosts.toml")).unwrap();
        assert!(hosts.starts_with("[host.\"https://mirror.test\"]\n"));
    }

    #[test]
    fn the_proxy_carries_its_escaped_login_and_is_never_asked_for_the_cluster() {
        let machine = SimulatedMachine::new();
        let proxy =
            json!({ "url": "http://proxy.test:3128", "secret": "login", "noProxy": [".lan"] });
        let settings = resolved(json!({ "proxy": proxy }));
        let all = variables(&machine.layout.config(), &machine.worker(), &settings);
        let all = BTreeMap::from_iter(all);
        assert_eq!(all["https_proxy"], "http://me:50%25%40x@proxy.test:3128/");
        assert!(
            all["NO_PROXY"].ends_with(".cluster.local,127.0.0.1,10.1.0.0/16,10.96.0.0/16,.lan")
        );
    }
}
