//! containerd, the kubelet and kube-proxy.

use std::io;

use procfs::Current;
use serde_json::{Value, json};
use stockman_api::{
    EVICTION_MIB, MOST_PODS, MachineType, Reservation, SHARED_DISK_EVICTION_MIB,
    agent::{INSTALL_DIR, Identity, NodeConfig, ResolvedProxyAndRegistries, WorkerConfig, image},
};
use stockman_supervisor::Component;

use super::{
    config_dir::{CA, ConfigDir},
    flags::{CIPHER_SUITES, flag, overlay, ranges_flag_value},
    proxy_and_registries,
};
use crate::os::OsFacts;

pub const CONTAINERD: &str = "containerd";
pub const KUBELET: &str = "kubelet";
pub const KUBE_PROXY: &str = "kube-proxy";

pub const CONTAINERD_SETTINGS: &str = "containerd.toml";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
/// Where CNI plugins that users install expect to go.
pub const STANDARD_CNI_DIR: &str = "/opt/cni/bin";
/// Threads count too. It is half of the smallest usual `pid_max`, so one pod cannot use up its node's.
const MOST_PROCESSES_IN_A_POD: u32 = 16_384;
/// Debian's and Ubuntu's unattended-upgrades let nothing hold up a shutdown for longer.
const SHUTDOWN_SECONDS: u32 = 30;
const SHUTDOWN_SECONDS_OF_CRITICAL_PODS: u32 = 10;
/// For the agent, containerd with its shims, the kubelet and kube-proxy.
const RESERVED_PROCESSES: u32 = 2000;

pub struct Worker<'a> {
    pub config: &'a ConfigDir,
    pub node_config: &'a NodeConfig,
    pub role_config: &'a WorkerConfig,
    /// The URL at which this machine reaches the API servers.
    pub server: &'a str,
    pub os: OsFacts,
}

impl Worker<'_> {
    pub fn containerd(&self, resolved: &ResolvedProxyAndRegistries) -> io::Result<Component> {
        let built_in_plugins = format!("{INSTALL_DIR}/cni");
        let plugins =
            if self.node_config.built_in_network { &built_in_plugins } else { STANDARD_CNI_DIR };
        let runtime = if self.os.systemd_runs_pods {
            r#"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
"#
        } else {
            ""
        };
        let settings = format!(
            r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
enable_cdi = true
restrict_oom_score_adj = {confined}
disable_apparmor = {confined}

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
{runtime}"#,
            pause = image::PAUSE,
            confined = self.os.is_confined,
        );
        let file = self.config.write(
            CONTAINERD_SETTINGS,
            settings + &proxy_and_registries::registries(self.config, resolved)?,
        )?;
        Ok(Component {
            name: CONTAINERD,
            args: vec![flag("config", &file)],
            variables: proxy_and_registries::variables(self.config, self.node_config, resolved),
            reads: vec![file, proxy_and_registries::authorities(self.config, resolved)?],
            ..Component::default()
        })
    }

    pub fn kubelet(&self) -> io::Result<Component> {
        let config = self.config;
        let node_config = self.node_config;
        let mut settings = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": { "x509": { "clientCAFile": config.path(CA) } },
            "tlsCertFile": config.certificate(Identity::KubeletServer),
            "tlsPrivateKeyFile": config.key(Identity::KubeletServer),
            "containerRuntimeEndpoint": format!("unix://{CONTAINERD_SOCKET}"),
            "cgroupDriver": if self.os.systemd_runs_pods { "systemd" } else { "cgroupfs" },
            "failCgroupV1": false,
            "failSwapOn": false,
            "makeIPTablesUtilChains": false,
            "clusterDomain": "cluster.local",
            "clusterDNS": [node_config.cluster.dns_service()],
            "providerID": self.role_config.provider_id,
            "registerWithTaints": self.role_config.taints,
            "tlsCipherSuites": CIPHER_SUITES,
            "podPidsLimit": MOST_PROCESSES_IN_A_POD,
            "seccompDefault": true,
        });
        if node_config.built_in_network {
            let addresses = node_config.cluster.pod_addresses_of_a_node();
            settings["maxPods"] = json!(addresses.min(MOST_PODS));
        }
        if let Some(file) = self.os.upstream_resolv_conf {
            settings["resolvConf"] = json!(file);
        }
        let given = self.role_config.boot.kubelet.as_ref();
        let is_given = |name: &str| given.is_some_and(|given| given.get(name).is_some());
        if self.role_config.shares_host {
            let (host_cpus, host_bytes) = size()?;
            settings["systemReserved"] =
                surplus(host_cpus.into(), host_bytes, &self.role_config.machine_type);
        } else if self.os.systemd_runs_pods {
            // The memory manager's own list has to add up to all that is reserved.
            if !is_given("reservedMemory") {
                let (cpus, bytes) = size()?;
                let kept =
                    Reservation::for_daemons(cpus, (bytes >> 20).try_into().unwrap_or(u32::MAX));
                settings["kubeReserved"] = json!({
                    "cpu": format!("{}m", kept.millicpus),
                    "memory": format!("{}Mi", kept.memory_mib),
                    "pid": RESERVED_PROCESSES.to_string(),
                });
            }
            // The kubelet refuses a mixture of two ways to say this.
            if !is_given("shutdownGracePeriod") && !is_given("shutdownGracePeriodByPodPriority") {
                settings["shutdownGracePeriod"] = json!(format!("{SHUTDOWN_SECONDS}s"));
                settings["shutdownGracePeriodCriticalPods"] =
                    json!(format!("{SHUTDOWN_SECONDS_OF_CRITICAL_PODS}s"));
            }
        }
        if self.os.is_confined {
            settings["oomScoreAdj"] = json!(0);
            settings["volumePluginDir"] = json!("/var/lib/kubelet/volume-plugins");
            // A share of the disk says nothing when the disk is mostly someone else's.
            settings["imageGCHighThresholdPercent"] = json!(100);
            settings["evictionHard"] = json!({ "memory.available": format!("{EVICTION_MIB}Mi"), "nodefs.available": format!("{SHARED_DISK_EVICTION_MIB}Mi") });
        }
        if let Some(given) = given {
            overlay(&mut settings, given);
        }
        let file = config.write("kubelet.json", settings.to_string())?;
        let kubeconfig = config.kubeconfig(Identity::KubeletClient, self.server)?;
        let mut args = vec![
            flag("config", &file),
            flag("kubeconfig", &kubeconfig),
            format!("--hostname-override={}", node_config.name),
            format!("--node-ip={}", node_config.address),
        ];
        // It takes renewed certificates as it runs, so those are not among these.
        // Only a kubelet that starts registers its Node, which a restored cluster may lack.
        let restores = config.write("restores", node_config.restores.to_string())?;
        let mut reads = vec![file, kubeconfig, restores];
        if self.role_config.external_cloud_provider {
            args.push("--cloud-provider=external".to_owned());
        }
        // A running kubelet may show a renewed certificate only to clients that dial it by name. The
        // manager then has it restarted in its turn. It cannot wait for that where the API server
        // dials it by its address, or where there is no manager.
        if self.role_config.external_cloud_provider || node_config.detached {
            reads.push(config.certificate(Identity::KubeletServer));
        }
        if let Some(restart) = self.role_config.kubelet_restart {
            reads.push(config.write("kubelet-restart", restart.to_string())?);
        }
        Ok(Component { name: KUBELET, args, reads, ..Component::default() })
    }

    pub fn kube_proxy(&self) -> io::Result<Component> {
        let node_config = self.node_config;
        let kubeconfig = self.config.kubeconfig(Identity::KubeProxy, self.server)?;
        let settings = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": { "kubeconfig": kubeconfig },
            "hostnameOverride": node_config.name,
            "bindAddress": node_config.address,
            "clusterCIDR": ranges_flag_value(&node_config.cluster.pod_ranges()),
            "detectLocalMode": if node_config.cluster.has_several_pod_ranges() { "NodeCIDR" } else { "ClusterCIDR" },
            "mode": "nftables",
            // The size of the connection table belongs to the host.
            "conntrack": if self.os.is_confined { json!({ "maxPerCore": 0 }) } else { json!({}) },
            "oomScoreAdj": if self.os.is_confined { 0 } else { -999 },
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

/// The CPUs and the bytes of memory that the kernel has.
fn size() -> io::Result<(u32, u64)> {
    let cpus = procfs::CpuInfo::current().map_err(io::Error::other)?.num_cores();
    let bytes = procfs::Meminfo::current().map_err(io::Error::other)?.mem_total;
    Ok((cpus.try_into().unwrap_or(u32::MAX), bytes))
}

/// The kubelet reports the whole host. Reserving the rest leaves the machine type as allocatable.
fn surplus(host_cpus: u64, host_bytes: u64, machine_type: &MachineType) -> Value {
    let memory =
        host_bytes.saturating_sub((u64::from(machine_type.memory_mib) + EVICTION_MIB) << 20);
    let cpus = host_cpus.saturating_sub(machine_type.cpus.into());
    json!({ "cpu": cpus.to_string(), "memory": memory.to_string() })
}

#[cfg(test)]
mod tests;
