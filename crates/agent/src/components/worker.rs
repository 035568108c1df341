//! containerd, the kubelet and kube-proxy.

use std::io;

use nix::sys::statvfs::{FsFlags, statvfs};
use procfs::Current;
use serde_json::{Value, json};
use stockman_api::{
    MachineType,
    agent::{INSTALL_DIR, Identity, NodeConfig, ResolvedProxyAndRegistries, WorkerConfig, image},
};

use super::{CA, ConfigDir, flag, in_a_flag, proxy_and_registries};
use crate::supervisor::Component;

pub const CONTAINERD: &str = "containerd";
pub const KUBELET: &str = "kubelet";
pub const KUBE_PROXY: &str = "kube-proxy";

pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
/// Where CNI plugins that users install expect to go.
pub const STANDARD_CNI_DIR: &str = "/opt/cni/bin";
const EVICTION_MIB: u64 = 100;

pub struct Worker<'a> {
    pub config: &'a ConfigDir,
    pub node_config: &'a NodeConfig,
    pub role_config: &'a WorkerConfig,
    /// The URL at which this machine reaches the API servers.
    pub server: &'a str,
}

impl Worker<'_> {
    pub fn containerd(&self, asked: &ResolvedProxyAndRegistries) -> io::Result<Component> {
        let own_plugins = format!("{INSTALL_DIR}/cni");
        let plugins =
            if self.node_config.built_in_network { &own_plugins } else { STANDARD_CNI_DIR };
        let settings = format!(
            r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
enable_cdi = true
restrict_oom_score_adj = {confined}
disable_apparmor = {confined}

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
"#,
            pause = image::PAUSE,
            confined = is_confined(),
        );
        let file = self.config.write(
            "containerd.toml",
            settings + &proxy_and_registries::registries(self.config, asked)?,
        )?;
        Ok(Component {
            name: CONTAINERD,
            args: vec![flag("config", &file)],
            variables: proxy_and_registries::variables(self.config, self.node_config, asked),
            reads: vec![file, proxy_and_registries::authorities(self.config, asked)?],
        })
    }

    pub fn kubelet(&self) -> io::Result<Component> {
        let (config, machine) = (self.config, self.node_config);
        let mut settings = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": { "x509": { "clientCAFile": config.path(CA) } },
            "tlsCertFile": config.certificate(Identity::KubeletServer),
            "tlsPrivateKeyFile": config.key(Identity::KubeletServer),
            "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": false,
            "failSwapOn": false,
            "makeIPTablesUtilChains": false,
            "clusterDomain": "cluster.local",
            "clusterDNS": [machine.cluster.dns_service()],
            "providerID": self.role_config.provider_id,
            "registerWithTaints": self.role_config.taints,
        });
        if machine.built_in_network {
            // Less the range's first and last address, and the bridge's.
            let ipv4 = machine.cluster.pod_ranges().into_iter().filter(|own| !own.is_ipv6());
            let narrowest = ipv4.map(|own| own.node_prefix()).max().unwrap_or(24);
            let addresses = (1_u32 << (32 - narrowest)) - 3;
            settings["maxPods"] = json!(addresses.min(110));
        }
        // With systemd-resolved, the usual file names a server on loopback, which no pod can reach.
        const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";
        if std::path::Path::new(RESOLVED).exists() {
            settings["resolvConf"] = json!(RESOLVED);
        }
        if self.role_config.shares_host {
            let host_bytes = procfs::Meminfo::current().map_err(io::Error::other)?.mem_total;
            let host_cpus =
                procfs::CpuInfo::current().map_err(io::Error::other)?.num_cores() as u64;
            settings["systemReserved"] =
                surplus(host_cpus, host_bytes, &self.role_config.machine_type);
        }
        if is_confined() {
            settings["oomScoreAdj"] = json!(0);
            settings["volumePluginDir"] = json!("/var/lib/kubelet/volume-plugins");
            // A share of the disk says nothing when the disk is mostly someone else's.
            settings["imageGCHighThresholdPercent"] = json!(100);
            settings["evictionHard"] = json!({ "memory.available": format!("{EVICTION_MIB}Mi"), "nodefs.available": "200Mi" });
        }
        for (name, value) in
            self.role_config.boot.kubelet.iter().filter_map(Value::as_object).flatten()
        {
            settings[name] = value.clone();
        }
        let file = config.write("kubelet.json", settings.to_string())?;
        let kubeconfig = config.kubeconfig(Identity::KubeletClient, self.server)?;
        let args = vec![
            flag("config", &file),
            flag("kubeconfig", &kubeconfig),
            format!("--hostname-override={}", machine.name),
            format!("--node-ip={}", machine.address),
        ];
        // A restart can mark its pods unready, so it takes renewed certificates as it runs.
        // Only a kubelet that starts registers its Node, which a restored cluster may lack.
        let restores = config.write("restores", machine.restores.to_string())?;
        Ok(Component {
            name: KUBELET,
            args,
            reads: vec![file, kubeconfig, restores],
            ..Component::default()
        })
    }

    pub fn kube_proxy(&self) -> io::Result<Component> {
        let machine = self.node_config;
        let kubeconfig = self.config.kubeconfig(Identity::KubeProxy, self.server)?;
        let settings = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": { "kubeconfig": kubeconfig },
            "hostnameOverride": machine.name,
            "bindAddress": machine.address,
            "clusterCIDR": in_a_flag(&machine.cluster.pod_ranges()),
            "detectLocalMode": if machine.cluster.has_several_pod_ranges() { "NodeCIDR" } else { "ClusterCIDR" },
            "mode": "nftables",
            // The size of the connection table belongs to the host.
            "conntrack": if is_confined() { json!({ "maxPerCore": 0 }) } else { json!({}) },
            "oomScoreAdj": if is_confined() { 0 } else { -999 },
        });
        let file = self.config.write("kube-proxy.json", settings.to_string())?;
        Ok(Component {
            name: KUBE_PROXY,
            args: vec![flag("config", &file)],
            reads: vec![file, kubeconfig],
            ..Component::default()
        })
    }
}

/// The machine is a container, as `local` ones are and a host may be, so its kernel is not its own.
fn is_confined() -> bool {
    statvfs("/proc/sys").is_ok_and(|found| found.flags().contains(FsFlags::ST_RDONLY))
}

/// The kubelet reports the whole host. Reserving the rest leaves the machine type as allocatable.
fn surplus(host_cpus: u64, host_bytes: u64, machine_type: &MachineType) -> Value {
    let memory =
        host_bytes.saturating_sub((u64::from(machine_type.memory_mib) + EVICTION_MIB) << 20);
    let cpus = host_cpus.saturating_sub(machine_type.cpus.into());
    json!({ "cpu": cpus.to_string(), "memory": memory.to_string() })
}
