//! etcd, the API server, the controller manager and the scheduler.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use serde_json::{Value, json};
use stockman_api::{
    Endpoint, Foundation, StringMap,
    agent::{ApiServerKeys, ControlPlaneConfig, Identity},
    first_of_each,
};
use stockman_supervisor::Component;

use super::{
    admission, audit,
    config_dir::{CA, ConfigDir, ETCD_CA, FRONT_PROXY_CA},
    flags::{CIPHER_SUITES, flag, ranges_flag_value},
};
use crate::network::egress;

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub const SCHEDULER: &str = "kube-scheduler";

const USUAL_ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
const SERVICE_ACCOUNT_KEY: &str = "service-account.key";

pub struct ControlPlane<'a> {
    pub config: &'a ConfigDir,
    pub data: PathBuf,
    pub audit_log: PathBuf,
    pub address: Ipv4Addr,
    pub ports: Ports,
    pub role_config: &'a ControlPlaneConfig,
    /// `None` for the store, which keeps documents and has no nodes.
    pub cluster: Option<&'a Foundation>,
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ports {
    pub api: u16,
    pub etcd: u16,
    pub etcd_peer: u16,
}

impl Ports {
    pub const STANDARD: Ports = Ports {
        api: Endpoint::PORT,
        etcd: stockman_etcd::CLIENT_PORT,
        etcd_peer: stockman_etcd::PEER_PORT,
    };

    pub fn local_api(&self) -> String {
        format!("https://127.0.0.1:{}", self.api)
    }

    pub fn peer_url(&self, member: Ipv4Addr) -> String {
        format!("https://{member}:{}", self.etcd_peer)
    }

    /// Waits until etcd listens. An API server that finds its port closed waits a full second before
    /// it tries again.
    pub async fn etcd_listens(&self) {
        let etcd = SocketAddr::from((Ipv4Addr::LOCALHOST, self.etcd));
        while tokio::net::TcpStream::connect(etcd).await.is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl ControlPlane<'_> {
    /// `others` are the members that it joins, as `name=url`. etcd reads them only on its first start.
    pub fn etcd(&self, others: &[String]) -> io::Result<Component> {
        let ca = self.config.write(ETCD_CA, &self.role_config.etcd_ca)?;
        let certificate = self.config.certificate(Identity::Etcd);
        let key = self.config.key(Identity::Etcd);
        let mut clients = vec![Ipv4Addr::LOCALHOST, self.address];
        clients.dedup();
        let clients: Vec<String> = clients
            .iter()
            .map(|address| format!("https://{address}:{}", self.ports.etcd))
            .collect();
        let name = &self.role_config.member_name;
        let peers = self.ports.peer_url(self.address);
        let members = [others, &[format!("{name}={peers}")]].concat();
        let mut args = vec![
            format!("--name={name}"),
            flag("data-dir", &self.data),
            format!("--listen-client-urls={}", clients.join(",")),
            format!("--advertise-client-urls=https://{}:{}", self.address, self.ports.etcd),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster={}", members.join(",")),
            format!(
                "--initial-cluster-state={}",
                if others.is_empty() { "new" } else { "existing" }
            ),
            format!("--initial-cluster-token={name}"),
            "--snapshot-count=10000".to_owned(),
            "--log-level=warn".to_owned(),
            // A member whose data differs from its peers' does not start, and one that comes to
            // differ raises an alarm. The last check reuses the hashes that compaction makes.
            "--experimental-initial-corrupt-check=true".to_owned(),
            "--experimental-corrupt-check-time=12h".to_owned(),
            "--experimental-compact-hash-check-enabled=true".to_owned(),
        ];
        for side in ["", "peer-"] {
            args.extend([
                flag(&format!("{side}cert-file"), &certificate),
                flag(&format!("{side}key-file"), &key),
                flag(&format!("{side}trusted-ca-file"), &ca),
                format!("--{side}client-cert-auth"),
            ]);
        }
        args.extend(flags(&self.role_config.settings.extra_args.etcd));
        // etcd reads its certificate again for each connection, so a renewal needs no restart.
        Ok(Component { name: ETCD, args, reads: vec![ca], ..Component::default() })
    }

    pub fn api_server(&self) -> io::Result<Component> {
        let config = self.config;
        let keys = &self.role_config.keys;
        let encryption = config.write("encryption.json", encryption(keys).to_string())?;
        let public_key =
            stockman_pki::public_key(&keys.service_account_key).map_err(io::Error::other)?;
        let public_keys = public_key + &keys.verifying_keys.concat();
        let signing_key = config.write(SERVICE_ACCOUNT_KEY, &keys.service_account_key.0)?;
        let mut args = vec![
            format!("--secure-port={}", self.ports.api),
            format!("--advertise-address={}", self.address),
            flag("tls-cert-file", config.certificate(Identity::ApiServer)),
            flag("tls-private-key-file", config.key(Identity::ApiServer)),
            format!("--etcd-servers=https://127.0.0.1:{}", self.ports.etcd),
            flag("etcd-cafile", config.path(ETCD_CA)),
            flag("etcd-certfile", config.certificate(Identity::EtcdClient)),
            flag("etcd-keyfile", config.key(Identity::EtcdClient)),
            flag("encryption-provider-config", &encryption),
            flag("service-account-key-file", config.write("service-account.pub", public_keys)?),
            flag("service-account-signing-key-file", &signing_key),
        ];
        let settings = &self.role_config.settings;
        let mut extra = settings.extra_args.api_server.clone();
        // The first issuer signs. The usual one stays, so that the tokens which pods hold keep working.
        let issuers = extra.remove("service-account-issuer").filter(|own| own != USUAL_ISSUER);
        let issuers = issuers.into_iter().chain([USUAL_ISSUER.to_owned()]);
        args.extend(issuers.map(|issuer| format!("--service-account-issuer={issuer}")));
        args.extend([
            "--profiling=false".to_owned(),
            flag("client-ca-file", config.issuers_file()),
            flag("authentication-config", config.token_issuers(self.role_config.oidc.as_deref())?),
        ]);
        // The values of a repeated list add up, so the user's own list has to stand alone.
        if !settings.extra_args.api_server.contains_key("tls-cipher-suites") {
            args.push(format!("--tls-cipher-suites={}", CIPHER_SUITES.join(",")));
        }
        let Some(cluster) = self.cluster else {
            args.extend(audit::flags(config, &audit::store_policy(), &self.audit_log)?);
            args.extend(
                [
                    "--bind-address=127.0.0.1",
                    "--authorization-mode=RBAC",
                    "--endpoint-reconciler-type=none",
                    // Their number is bounded, so they can outlast a weekend.
                    "--event-ttl=168h",
                    "--service-cluster-ip-range=10.96.0.0/24",
                    // A workload that is applied here by mistake is refused, and not left idle.
                    "--runtime-config=apps/v1=false,batch/v1=false,autoscaling/v1=false,autoscaling/v2=false",
                ]
                .map(String::from),
            );
            return Ok(Component {
                name: API_SERVER,
                args,
                reads: vec![encryption],
                ..Component::default()
            });
        };
        let egress = egress::selector_configuration(self.role_config);
        args.extend([
            flag("egress-selector-config-file", config.write("egress.json", egress.to_string())?),
            format!("--service-cluster-ip-range={}", ranges_flag_value(&cluster.service_ranges())),
            format!(
                "--authorization-mode={}",
                authorization_modes(extra.remove("authorization-mode").as_deref())
            ),
            "--allow-privileged".to_owned(),
            flag("kubelet-certificate-authority", config.path(CA)),
            flag("kubelet-client-certificate", config.certificate(Identity::ApiServerClient)),
            flag("kubelet-client-key", config.key(Identity::ApiServerClient)),
            // Dialled at their pods, aggregated APIs and webhooks get the tunnel of the pod's own node.
            "--enable-aggregator-routing".to_owned(),
            flag("proxy-client-cert-file", config.certificate(Identity::FrontProxyClient)),
            flag("proxy-client-key-file", config.key(Identity::FrontProxyClient)),
            flag(
                "requestheader-client-ca-file",
                config.write(FRONT_PROXY_CA, &self.role_config.front_proxy_ca)?,
            ),
            format!("--requestheader-allowed-names={}", stockman_pki::FRONT_PROXY_USER),
            "--requestheader-username-headers=X-Remote-User".to_owned(),
            "--requestheader-group-headers=X-Remote-Group".to_owned(),
            "--requestheader-extra-headers-prefix=X-Remote-Extra-".to_owned(),
        ]);
        // A running kubelet shows a renewed certificate only to clients that ask for it by name.
        if !settings.extra_args.api_server.contains_key("kubelet-preferred-address-types") {
            args.push("--kubelet-preferred-address-types=Hostname,InternalIP".to_owned());
        }
        let policy = settings.audit_policy.clone().unwrap_or_else(audit::cluster_policy);
        args.extend(audit::flags(config, &policy, &self.audit_log)?);
        args.extend(admission::flags(config, settings)?);
        args.extend(self.user_flags(&extra));
        // It reads renewed certificates by itself.
        Ok(Component { name: API_SERVER, args, reads: vec![encryption], ..Component::default() })
    }

    pub fn controller_manager(&self) -> io::Result<Component> {
        let mut component = self.controller(CONTROLLER_MANAGER, Identity::ControllerManager)?;
        component.args.push("--use-service-account-credentials".to_owned());
        component.args.extend(match self.cluster {
            None => {
                vec!["--controllers=garbagecollector,namespace,clusterrole-aggregation".to_owned()]
            }
            Some(cluster) => vec![
                flag("root-ca-file", self.config.path(CA)),
                // This is Kubernetes' own default. A lower one would delete pods whose logs people want.
                "--terminated-pod-gc-threshold=12500".to_owned(),
                flag("service-account-private-key-file", self.config.path(SERVICE_ACCOUNT_KEY)),
                format!("--allocate-node-cidrs={}", !cluster.has_several_pod_ranges()),
                format!("--cluster-cidr={}", ranges_flag_value(&cluster.pod_ranges())),
                format!(
                    "--service-cluster-ip-range={}",
                    ranges_flag_value(&cluster.service_ranges())
                ),
                format!("--node-monitor-grace-period={}s", self.role_config.node_grace_seconds),
                // A new Node keeps its not-ready taint until the next of these rounds.
                format!(
                    "--node-monitor-period={}s",
                    self.role_config.node_grace_seconds.div_ceil(50)
                ),
            ],
        });
        for range in self.cluster.iter().flat_map(|cluster| first_of_each(&cluster.pod_ranges())) {
            let family = if range.is_ipv6() { 6 } else { 4 };
            component
                .args
                .push(format!("--node-cidr-mask-size-ipv{family}={}", range.node_prefix()));
        }
        component
            .args
            .extend(self.user_flags(&self.role_config.settings.extra_args.controller_manager));
        Ok(component)
    }

    /// One that starts its controllers at once, with kube-proxy's rights, so that they change nothing.
    pub fn controller_manager_on_trial(&self) -> io::Result<Component> {
        let mut component = self.controller_manager()?;
        let kubeconfig = self.config.kubeconfig(Identity::KubeProxy, &self.ports.local_api())?;
        component.args.extend([
            flag("kubeconfig", kubeconfig),
            "--leader-elect=false".to_owned(),
            "--use-service-account-credentials=false".to_owned(),
        ]);
        Ok(component)
    }

    pub fn scheduler(&self) -> io::Result<Component> {
        let mut component = self.controller(SCHEDULER, Identity::Scheduler)?;
        component.args.extend(self.user_flags(&self.role_config.settings.extra_args.scheduler));
        Ok(component)
    }

    /// The user's feature gates and flags. They come last, since the last of a repeated flag counts.
    fn user_flags(&self, extra: &StringMap) -> Vec<String> {
        let gates = self.role_config.settings.feature_gates.iter();
        gates
            .map(|(name, is_on)| format!("--feature-gates={name}={is_on}"))
            .chain(flags(extra))
            .collect()
    }

    fn controller(&self, name: &'static str, identity: Identity) -> io::Result<Component> {
        let kubeconfig = self.config.kubeconfig(identity, &self.ports.local_api())?;
        let mut args = vec![flag("kubeconfig", &kubeconfig)];
        // The store has only one of each, and waiting out its own old lease would slow every start.
        args.push(format!("--leader-elect={}", self.cluster.is_some()));
        // The default rate limit would delay the default ServiceAccount by seconds.
        let common =
            ["--secure-port=0", "--profiling=false", "--kube-api-qps=200", "--kube-api-burst=400"];
        args.extend(common.map(String::from));
        Ok(Component {
            name,
            args,
            reads: vec![kubeconfig, self.config.certificate(identity)],
            ..Component::default()
        })
    }
}

/// An API server refuses a mode that is named twice, and no cluster works without these two.
fn authorization_modes(given: Option<&str>) -> String {
    let given: Vec<&str> = given.iter().flat_map(|modes| modes.split(',')).map(str::trim).collect();
    let lacking = ["Node", "RBAC"].into_iter().filter(|mode| !given.contains(mode));
    lacking.chain(given.iter().copied()).collect::<Vec<_>>().join(",")
}

/// The first key encrypts. A stored Secret names its key, so the names never change.
fn encryption(keys: &ApiServerKeys) -> Value {
    let in_use = (keys.key_generation, keys.encryption_key.clone());
    let named = [&in_use].into_iter().chain(&keys.decrypting_keys).map(|(generation, secret)| {
        let name = if *generation == 1 { "first".to_owned() } else { format!("key-{generation}") };
        json!({ "name": name, "secret": secret })
    });
    let secretbox = json!({ "keys": named.collect::<Vec<_>>() });
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{ "resources": ["secrets"], "providers": [{ "secretbox": secretbox }] }],
    })
}

fn flags(extra: &StringMap) -> impl Iterator<Item = String> {
    extra.iter().map(|(name, value)| format!("--{name}={value}"))
}

#[cfg(test)]
mod tests;
