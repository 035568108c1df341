//! The long-lived secrets of a cluster and of a manager, and how each is laid out as files.

use std::{collections::BTreeMap, net::Ipv4Addr};

use stockman_api::agent::{ControlPlaneDuty, Identity, Sensitive};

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
}

/// The names and addresses that the manager has on record for a machine.
pub struct Host<'a> {
    pub name: &'a str,
    pub address: Ipv4Addr,
    /// The further addresses at which its API server answers.
    pub api_addresses: &'a [Ipv4Addr],
}

impl ClusterCredentials {
    pub fn generate(cluster: &str) -> Result<Self> {
        Ok(Self {
            ca: Authority::generate(&format!("{cluster}-ca"))?,
            etcd_ca: Authority::generate(&format!("{cluster}-etcd-ca"))?,
            front_proxy_ca: Authority::generate(&format!("{cluster}-front-proxy-ca"))?,
            service_account_key: new_key()?,
            encryption_key: new_secret()?,
        })
    }

    pub fn to_files(&self) -> Files {
        let mut files = Files::from([
            ("service-account.key".to_owned(), self.service_account_key.0.clone()),
            ("encryption.key".to_owned(), self.encryption_key.0.clone()),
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
        })
    }

    /// What a control-plane machine is given. No authority's key is among it.
    pub fn duty(&self, node_grace_seconds: u32) -> ControlPlaneDuty {
        ControlPlaneDuty {
            etcd_ca: self.etcd_ca.certificate().to_owned(),
            front_proxy_ca: self.front_proxy_ca.certificate().to_owned(),
            service_account_key: self.service_account_key.clone(),
            encryption_key: self.encryption_key.clone(),
            node_grace_seconds,
        }
    }

    /// Who signs a component's certificate, and what it says.
    pub fn profile(&self, identity: Identity, host: &Host<'_>) -> (&Authority, Profile) {
        let own = [host.name.to_owned(), host.address.to_string()];
        let with = |more: &[&str]| {
            own.iter().cloned().chain(more.iter().map(|&name| name.to_owned())).collect()
        };
        let node = format!("system:node:{}", host.name);
        match identity {
            Identity::Etcd => (&self.etcd_ca, Profile::peer("etcd", with(&["127.0.0.1"]))),
            Identity::EtcdClient => (&self.etcd_ca, Profile::client(API_SERVER_USER)),
            Identity::FrontProxyClient => (&self.front_proxy_ca, Profile::client(FRONT_PROXY_USER)),
            Identity::ApiServer => {
                let mut hosts: Vec<String> = with(&[
                    "127.0.0.1",
                    "localhost",
                    "kubernetes",
                    "kubernetes.default",
                    "kubernetes.default.svc",
                    "kubernetes.default.svc.cluster.local",
                ]);
                hosts.extend(host.api_addresses.iter().map(Ipv4Addr::to_string));
                (&self.ca, Profile::server(API_SERVER_USER, hosts))
            }
            Identity::ApiServerClient => (&self.ca, Profile::client(API_SERVER_USER)),
            Identity::ControllerManager => {
                (&self.ca, Profile::client("system:kube-controller-manager"))
            }
            Identity::Scheduler => (&self.ca, Profile::client("system:kube-scheduler")),
            Identity::KubeProxy => (&self.ca, Profile::client("system:kube-proxy")),
            Identity::KubeletClient => (&self.ca, Profile::client(&node).in_group("system:nodes")),
            // The address alone: a Machine could be named `kubernetes`, and pose as the API server.
            Identity::KubeletServer => {
                (&self.ca, Profile::server(&node, vec![host.address.to_string()]))
            }
        }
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

fn authority(files: &Files, name: &str) -> Result<Authority> {
    let certificate = file(files, &format!("{name}.crt"))?.0;
    Ok(Authority(Credential { certificate, key: file(files, &format!("{name}.key"))? }))
}

fn put_authority(files: &mut Files, name: &str, Authority(credential): &Authority) {
    files.insert(format!("{name}.crt"), credential.certificate.clone());
    files.insert(format!("{name}.key"), credential.key.0.clone());
}
