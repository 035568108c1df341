//! Node and control-plane settings. They end up in files and flags, so each is held to its shape.

use std::{collections::BTreeSet, net::IpAddr};

use serde::Serialize;
use serde_json::json;

use super::{Problem, kubelet::kubelet, names, plain_url};
use crate::{BootSettings, Capabilities, ControlPlaneSettings, ProxyAndRegistries};

/// Every Machine, or every node configuration, holds a copy.
const MOST_BYTES: usize = 64 << 10;

/// Flags that start so are the cluster's identity and wiring.
const RESERVED_FLAGS: &str = "advertise- allocate-node-cidrs anonymous-auth authentication-config \
    bind-address cert-file client-ca-file client-cert-auth cluster-cidr data-dir egress-selector- \
    encryption-provider-config etcd-ca etcd-cert etcd-key etcd-prefix etcd-servers force-new-cluster \
    initial- key-file kubeconfig listen-client- listen-peer- name peer- secure-port \
    service-account-private- service-account-signing-key service-cluster-ip-range tls-cert-file \
    tls-private-key-file trusted-ca-file wal-dir";

fn check(holds: bool, field: String, fix: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(field, fix)) }
}

fn size(at: &str, settings: &impl Serialize) -> Result<(), Problem> {
    let fix = "these settings are past the limit of 64 KiB; shorten them";
    check(json!(settings).to_string().len() <= MOST_BYTES, at.to_owned(), fix)
}

fn is_made_of(text: &str, signs: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

fn is_web_url(text: &str) -> bool {
    is_made_of(text, "-._~:/[]%")
        && plain_url(text).is_some_and(|url| ["http", "https"].contains(&url.scheme()))
}

pub fn boot(at: &str, settings: &BootSettings, capabilities: Capabilities) -> Result<(), Problem> {
    size(at, settings)?;
    settings.kubelet.iter().try_for_each(|own| kubelet(&format!("{at}.kubelet"), own))?;
    for name in settings.sysctls.keys() {
        let field = || format!("{at}.sysctls.{name}");
        let is_name = name.split('.').all(|part| is_made_of(part, "-_"));
        check(is_name, field(), "write a name like net.core.somaxconn")?;
        let is_its_own = name.starts_with("net.") && name != "net.netfilter.nf_hooks_lwtunnel";
        let fix = "a local machine shares that with its host; set only those of its own network";
        check(is_its_own || !capabilities.shares_kernel, field(), fix)?;
    }
    for (index, file) in settings.files.iter().enumerate() {
        let field = |name: &str| format!("{at}.files[{index}].{name}");
        let is_path =
            file.path.starts_with('/') && !file.path.ends_with('/') && !file.path.contains('\0');
        check(is_path, field("path"), "write a file's whole path, like /etc/motd")?;
        check(file.permissions().is_some(), field("mode"), "write it in octal, like \"0644\"")?;
    }
    Ok(())
}

pub fn proxy_and_registries(at: &str, settings: &ProxyAndRegistries) -> Result<(), Problem> {
    size(at, settings)?;
    let mut hosts = BTreeSet::new();
    for (index, registry) in settings.registries.iter().enumerate() {
        let field = |name: &str| format!("{at}.registries[{index}].{name}");
        let is_host = is_made_of(&registry.host, "-.:") && !registry.host.starts_with('.');
        check(
            is_host && is_web_url(&format!("https://{}", registry.host)),
            field("host"),
            "write it as images do, like registry.example.com:5000",
        )?;
        check(hosts.insert(&registry.host), field("host"), "it is listed twice; remove one")?;
        let fix = "write URLs with no password, like https://mirror.example.com";
        check(registry.mirrors.iter().all(|own| is_web_url(own)), field("mirrors"), fix)?;
    }
    for (index, text) in settings.trusted_cas.iter().enumerate() {
        let is_pem = text.contains("-----BEGIN CERTIFICATE-----") && !text.contains("PRIVATE KEY");
        check(
            is_pem,
            format!("{at}.trustedCAs[{index}]"),
            "give a certificate in PEM, and no key",
        )?;
    }
    if let Some(proxy) = &settings.proxy {
        let fix = "write a URL like http://proxy.example.com:3128, and put a password in `secret`";
        check(is_web_url(&proxy.url), format!("{at}.proxy.url"), fix)?;
        let are_hosts = proxy.no_proxy.iter().all(|own| is_made_of(own, "-_.:/*[]"));
        check(are_hosts, format!("{at}.proxy.noProxy"), "write one host, domain or range in each")?;
    }
    for (index, key) in settings.ssh_keys.iter().enumerate() {
        let is_key = key.contains(" AAAA") && !key.trim().contains(char::is_control);
        check(
            is_key,
            format!("{at}.sshKeys[{index}]"),
            "write one public key, like ssh-ed25519 AAAA...",
        )?;
    }
    settings.secrets().try_for_each(|name| names::subdomain(&format!("{at}: secret"), name))
}

pub fn control_plane(settings: &ControlPlaneSettings) -> Result<(), Problem> {
    const AT: &str = "spec.controlPlane";
    size(AT, settings)?;
    let extra = &settings.extra_args;
    let components = [
        ("apiServer", &extra.api_server),
        ("controllerManager", &extra.controller_manager),
        ("scheduler", &extra.scheduler),
        ("etcd", &extra.etcd),
    ];
    for (component, flags) in components {
        for (name, value) in flags {
            let field = || format!("{AT}.extraArgs.{component}.{name}");
            let is_flag = is_made_of(name, "-") && !name.starts_with('-') && !value.contains('\0');
            check(is_flag, field(), "write the flag's name alone, with no dashes in front")?;
            let is_reserved = RESERVED_FLAGS
                .split_whitespace()
                .any(|own| name.starts_with(own) && (own != "name" || name == own));
            check(!is_reserved, field(), "Stockman sets this itself; remove it")?;
        }
    }
    let are_gates = settings.feature_gates.keys().all(|name| is_made_of(name, ""));
    check(are_gates, format!("{AT}.featureGates"), "write names like InPlacePodVerticalScaling")?;
    for name in settings.certificate_names.iter().filter(|own| own.parse::<IpAddr>().is_err()) {
        names::subdomain(
            &format!("{AT}.certificateNames"),
            name.strip_prefix("*.").unwrap_or(name),
        )?;
    }
    let lists = [
        ("auditPolicy", &settings.audit_policy, "rules"),
        ("admissionConfiguration", &settings.admission_configuration, "plugins"),
    ];
    lists.into_iter().try_for_each(|(name, document, list)| {
        let has_list = document.as_ref().is_none_or(|own| own[list].is_array());
        check(has_list, format!("{AT}.{name}.{list}"), "it is missing; add that list")
    })
}
