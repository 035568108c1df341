//! The long-lived secrets of a cluster and of a manager, and how each is laid out as files.

use std::{collections::BTreeMap, net::Ipv4Addr};

use stockman_api::agent::{
    ControlPlaneConfig, Identity, NodeConfig, Origin, RoleConfig, Sensitive,
};

use crate::{Authority, Credential, Error, Profile, Result, new_key, new_secret};

/// By file name, as a Secret holds them.
pub type Files = BTreeMap<String, String>;

/// Bound to `cluster-admin` in every cluster. Unlike `system:masters`, it can be unbound.
pub const ADMIN_GROUP: &str = "stockman:admins";
pub const API_SERVER_USER: &str = "kube-apiserver";
pub const FRONT_PROXY_USER: &str = "front-proxy-client";

#[derive(Clone, Debug)]
pub struct ClusterCredentials {
    pub ca: Authority,
    pub etcd_ca: Authority,
    pub front_proxy_ca: Authority,
    pub service_account_key: Sensitive,
    pub encryption_key: Sensitive,
    /// Of the three authorities, which rotate together.
    pub generation: u32,
    /// When they last did, in Unix seconds.
    pub rotated: i64,
}

/// The names and addresses that the manager has on record for a machine.
pub struct Host {
    pub name: String,
    pub address: Ipv4Addr,
    /// The further names and addresses at which its API server answers.
    pub api_hosts: Vec<String>,
}

impl ClusterCredentials {
    pub fn generate(cluster: &str) -> Result<Self> {
        Ok(Self {
            ca: Authority::generate(&format!("{cluster}-ca"))?,
            etcd_ca: Authority::generate(&format!("{cluster}-etcd-ca"))?,
            front_proxy_ca: Authority::generate(&format!("{cluster}-front-proxy-ca"))?,
            service_account_key: new_key()?,
            encryption_key: new_secret()?,
            generation: 1,
            rotated: 0,
        })
    }

    pub fn rotate(&self, cluster: &str, generation: u32, now: i64) -> Result<Self> {
        let next = |old: &Authority, name| old.successor(&format!("{cluster}-{name}-{generation}"));
        Ok(Self {
            ca: next(&self.ca, "ca")?,
            etcd_ca: next(&self.etcd_ca, "etcd-ca")?,
            front_proxy_ca: next(&self.front_proxy_ca, "front-proxy-ca")?,
            generation,
            rotated: now,
            ..self.clone()
        })
    }

    /// The certificate of `authority` for a machine that trusts that generation.
    pub fn root<'a>(&self, authority: &'a Authority, trusted: u32) -> &'a str {
        let previous = authority.previous.as_deref().filter(|_| trusted < self.generation);
        previous.unwrap_or(authority.certificate())
    }

    /// For a client, which may outlast a rotation that is under way.
    pub fn roots_for_clients(&self, trusted: u32) -> String {
        let mut roots = vec![self.ca.certificate(), self.root(&self.ca, trusted)];
        roots.dedup();
        roots.concat()
    }

    pub fn to_files(&self) -> Files {
        let mut files = Files::from([
            ("service-account.key".to_owned(), self.service_account_key.0.clone()),
            ("encryption.key".to_owned(), self.encryption_key.0.clone()),
            ("generation".to_owned(), self.generation.to_string()),
            ("rotated".to_owned(), self.rotated.to_string()),
        ]);
        put_authority(&mut files, "ca", &self.ca);
        put_authority(&mut files, "etcd-ca", &self.etcd_ca);
        put_authority(&mut files, "front-proxy-ca", &self.front_proxy_ca);
        files
    }

    pub fn from_files(files: &Files) -> Result<Self> {
        Ok(Self {
            ca: authority(files, "ca")?,
            etcd_ca: authority(files, "etcd-ca")?,
            front_proxy_ca: authority(files, "front-proxy-ca")?,
            service_account_key: file(files, "service-account.key")?,
            encryption_key: file(files, "encryption.key")?,
            generation: number(files, "generation")?,
            rotated: number(files, "rotated")?,
        })
    }

    /// What a lone control-plane machine is given. No authority's key is among it.
    pub fn role_config(&self, member_name: String, trusted: u32) -> ControlPlaneConfig {
        ControlPlaneConfig {
            member_name,
            origin: Origin::Empty,
            first_etcd_revision: 0,
            serves: true,
            oidc: None,
            etcd_ca: self.root(&self.etcd_ca, trusted).to_owned(),
            front_proxy_ca: self.root(&self.front_proxy_ca, trusted).to_owned(),
            service_account_key: self.service_account_key.clone(),
            encryption_key: self.encryption_key.clone(),
            node_grace_seconds: 0,
            settings: Box::default(),
        }
    }

    pub fn signer(&self, identity: Identity) -> &Authority {
        match identity {
            Identity::Etcd | Identity::EtcdClient => &self.etcd_ca,
            Identity::FrontProxyClient => &self.front_proxy_ca,
            _ => &self.ca,
        }
    }
}

impl Host {
    pub fn of(node_config: &NodeConfig) -> Self {
        let endpoint = node_config.cluster.endpoint.as_ref().map(|endpoint| endpoint.host.clone());
        let api_hosts = endpoint.into_iter().chain([node_config.cluster.api_service().to_string()]);
        let more = match &node_config.role_config {
            RoleConfig::ControlPlane(role_config) => role_config.settings.certificate_names.clone(),
            RoleConfig::Worker(_) => Vec::new(),
        };
        let (name, address) = (node_config.name.clone(), node_config.address);
        Self { name, address, api_hosts: api_hosts.chain(more).collect() }
    }

    /// What the certificate of one of this machine's components says.
    pub fn profile(&self, identity: Identity) -> Profile {
        let own = vec![self.name.clone(), self.address.to_string(), "127.0.0.1".to_owned()];
        let node = format!("system:node:{}", self.name);
        match identity {
            Identity::Etcd => Profile::peer("etcd", own),
            Identity::EtcdClient | Identity::ApiServerClient => Profile::client(API_SERVER_USER),
            Identity::FrontProxyClient => Profile::client(FRONT_PROXY_USER),
            Identity::ApiServer => {
                Profile::server(API_SERVER_USER, own.into_iter().chain(self.api_names()).collect())
            }
            Identity::ControllerManager => Profile::client("system:kube-controller-manager"),
            Identity::Scheduler => Profile::client("system:kube-scheduler"),
            Identity::KubeProxy => Profile::client("system:kube-proxy"),
            Identity::KubeletClient => Profile::client(&node).in_group("system:nodes"),
            Identity::KubeletServer => {
                // A Machine could be named `kubernetes`, and pose as the API server.
                let poses = self.name.parse::<std::net::IpAddr>().is_ok()
                    || self.api_names().any(|name| name.eq_ignore_ascii_case(&self.name));
                let name = (!poses).then(|| self.name.clone());
                let hosts = name.into_iter().chain([self.address.to_string()]).collect();
                Profile::server(&node, hosts).in_group("system:nodes")
            }
        }
    }

    fn api_names(&self) -> impl Iterator<Item = String> {
        let standard = [
            "localhost",
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
            "kubernetes.default.svc.cluster.local",
        ];
        standard.map(String::from).into_iter().chain(self.api_hosts.iter().cloned())
    }
}

#[derive(Clone, Debug)]
pub struct ManagerCredentials {
    pub ca: Authority,
    pub token_key: Sensitive,
}

impl ManagerCredentials {
    pub const AGENT_GROUP: &str = "stockman:agents";
    pub const OPERATOR_GROUP: &str = "stockman:operators";

    pub fn generate() -> Result<Self> {
        Ok(Self { ca: Authority::generate("stockman-manager-ca")?, token_key: new_secret()? })
    }

    pub fn to_files(&self) -> Files {
        let mut files = Files::from([("token.key".to_owned(), self.token_key.0.clone())]);
        put_authority(&mut files, "ca", &self.ca);
        files
    }

    pub fn from_files(files: &Files) -> Result<Self> {
        Ok(Self { ca: authority(files, "ca")?, token_key: file(files, "token.key")? })
    }
}

fn file(files: &Files, name: &str) -> Result<Sensitive> {
    files.get(name).cloned().map(Sensitive).ok_or_else(|| Error::Missing(name.to_owned()))
}

fn number<T: std::str::FromStr>(files: &Files, name: &str) -> Result<T> {
    file(files, name)?.0.parse().map_err(|_| Error::Missing(name.to_owned()))
}

fn authority(files: &Files, name: &str) -> Result<Authority> {
    let certificate = file(files, &format!("{name}.crt"))?.0;
    Ok(Authority {
        own: Credential { certificate, key: file(files, &format!("{name}.key"))? },
        bridge: files.get(&format!("{name}-bridge.crt")).cloned(),
        previous: files.get(&format!("{name}-previous.crt")).cloned(),
    })
}

fn put_authority(files: &mut Files, name: &str, authority: &Authority) {
    let parts = [
        (".crt", Some(&authority.own.certificate)),
        (".key", Some(&authority.own.key.0)),
        ("-bridge.crt", authority.bridge.as_ref()),
        ("-previous.crt", authority.previous.as_ref()),
    ];
    files.extend(
        parts.iter().filter_map(|(end, text)| Some((format!("{name}{end}"), (*text)?.clone()))),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_is_certified_under_its_name_unless_that_could_be_an_api_server() {
        let hosts = |name: &str| {
            let (address, api_hosts) = ([10, 0, 0, 9].into(), vec!["Balancer".to_owned()]);
            Host { name: name.to_owned(), address, api_hosts }
                .profile(Identity::KubeletServer)
                .hosts
        };
        assert_eq!(hosts("workers-abcde"), ["workers-abcde", "10.0.0.9"]);
        for name in ["kubernetes", "kubernetes.default.svc", "balancer", "10.0.0.2"] {
            assert_eq!(hosts(name), ["10.0.0.9"]);
        }
    }
}
