//! What the certificates of a machine's components say.

use std::net::Ipv4Addr;

use stockman_api::agent::{Identity, NodeConfig, RoleConfig};

use crate::Profile;

pub const API_SERVER_USER: &str = stockman_api::user::API_SERVER;
/// It is part of the name of each front proxy's authority.
pub const FRONT_PROXY_AUTHORITY: &str = "front-proxy-ca";
pub const FRONT_PROXY_USER: &str = "front-proxy-client";

/// The names and addresses that the manager has on record for a machine.
pub struct Host {
    pub name: String,
    pub address: Ipv4Addr,
    /// The further names and addresses at which its API server answers.
    pub api_hosts: Vec<String>,
}

impl Host {
    pub fn of(node_config: &NodeConfig) -> Self {
        let endpoint = node_config.cluster.endpoint.as_ref().map(|endpoint| endpoint.host.clone());
        let api_hosts = endpoint.into_iter().chain([node_config.cluster.api_service().to_string()]);
        let more = match &node_config.role_config {
            RoleConfig::ControlPlane(role_config) => role_config.settings.certificate_names.clone(),
            RoleConfig::Worker(_) => Vec::new(),
        };
        Self {
            name: node_config.name.clone(),
            address: node_config.address,
            api_hosts: api_hosts.chain(more).collect(),
        }
    }

    /// What the certificate of one of this machine's components says.
    pub fn profile(&self, identity: Identity) -> Profile {
        let hosts = vec![self.name.clone(), self.address.to_string(), "127.0.0.1".to_owned()];
        let node = format!("system:node:{}", self.name);
        match identity {
            Identity::Etcd => Profile::peer("etcd", hosts),
            Identity::EtcdClient | Identity::ApiServerClient => Profile::client(API_SERVER_USER),
            Identity::FrontProxyClient => Profile::client(FRONT_PROXY_USER),
            Identity::ApiServer => Profile::server(
                API_SERVER_USER,
                hosts.into_iter().chain(self.api_names()).collect(),
            ),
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

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str) -> Host {
        let api_hosts = vec!["Balancer".to_owned()];
        Host { name: name.to_owned(), address: [10, 0, 0, 9].into(), api_hosts }
    }

    #[test]
    fn each_component_has_the_user_and_group_that_kubernetes_grants_its_rights() {
        for (identity, user, group, names) in [
            (Identity::Etcd, "etcd", None, 3),
            (Identity::EtcdClient, "kube-apiserver", None, 0),
            (Identity::ApiServer, "kube-apiserver", None, 9),
            (Identity::FrontProxyClient, "front-proxy-client", None, 0),
            (Identity::ControllerManager, "system:kube-controller-manager", None, 0),
            (Identity::Scheduler, "system:kube-scheduler", None, 0),
            (Identity::KubeProxy, "system:kube-proxy", None, 0),
            (Identity::KubeletClient, "system:node:a", Some("system:nodes"), 0),
            (Identity::KubeletServer, "system:node:a", Some("system:nodes"), 2),
        ] {
            let profile = host("a").profile(identity);
            let found = (&*profile.user, profile.group.as_deref(), profile.hosts.len());
            assert_eq!(found, (user, group, names));
        }
    }

    #[test]
    fn a_kubelet_is_certified_under_its_name_unless_that_could_be_an_api_server() {
        let hosts = |name: &str| host(name).profile(Identity::KubeletServer).hosts;
        assert_eq!(hosts("workers-abcde"), ["workers-abcde", "10.0.0.9"]);
        for name in ["kubernetes", "kubernetes.default.svc", "balancer", "10.0.0.2"] {
            assert_eq!(hosts(name), ["10.0.0.9"]);
        }
    }
}
