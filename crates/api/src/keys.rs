//! The labels, annotations, finalizers and names that Stockman reads and writes.

/// Holds the store's identity and the manager's certificate authority.
pub const SYSTEM_NAMESPACE: &str = "stockman-system";
pub const FIELD_MANAGER: &str = "stockman";

pub const FINALIZER: &str = "stockman.dev/teardown";
pub const MACHINE_FINALIZER: &str = "machine.machine.openshift.io";
pub const CONTROL_PLANE_SET_FINALIZER: &str = "controlplanemachineset.machine.openshift.io";

pub const CLUSTER_LABEL: &str = "machine.openshift.io/cluster-api-cluster";
pub const ROLE_LABEL: &str = "machine.openshift.io/cluster-api-machine-role";
pub const TYPE_LABEL: &str = "machine.openshift.io/cluster-api-machine-type";
pub const MACHINE_SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";
pub const REGION_LABEL: &str = "machine.openshift.io/region";
pub const ZONE_LABEL: &str = "machine.openshift.io/zone";
pub const INSTANCE_TYPE_LABEL: &str = "machine.openshift.io/instance-type";
pub const POOL_LABEL: &str = "stockman.dev/pool";
pub const SIMULATED_LABEL: &str = "stockman.dev/simulated";
/// On a Cluster's credentials and its list of images: the uid of that Cluster.
pub const CLUSTER_UID_LABEL: &str = "stockman.dev/cluster-uid";
/// On all that a tenant has ordered.
pub const TENANT_LABEL: &str = "stockman.dev/tenant";
/// On a tenant's Cluster and its namespace: the API through which it was ordered.
pub const API_LABEL: &str = "stockman.dev/api";
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";

pub const INSTANCE_STATE: &str = "machine.openshift.io/instance-state";
pub const DELETE_MACHINE: &str = "machine.openshift.io/delete-machine";
pub const LEGACY_DELETE_MACHINE: &str = "machine.openshift.io/cluster-api-delete-machine";
pub const EXCLUDE_DRAINING: &str = "machine.openshift.io/exclude-node-draining";
/// On a Machine: how long its drain may take before it is deleted regardless.
pub const DRAIN_TIMEOUT: &str = "stockman.dev/drain-timeout";
/// On a Machine: asks for it to be drained and rebooted.
pub const REBOOT: &str = "stockman.dev/reboot";
/// On a pool's Machine: asks for it to be replaced within the pool's budget.
pub const REPLACE: &str = "stockman.dev/replace";
/// On a Machine that another controller made: asks Stockman to take over its server.
pub const ADOPT: &str = "stockman.dev/adopt";
/// A Machine's condition: its server has been taken over.
pub const ADOPTED: &str = "Adopted";
/// Among an instance's owner tags: its Machine's uid alone, for a cloud to filter by.
pub const MACHINE_TAG: &str = "stockman-machine";
/// On a Machine: the boot that a health check found unhealthy, and ends with a reboot.
pub const REPAIRED_BOOT: &str = "stockman.dev/repaired-boot";
/// On a Machine: an outside controller has been asked to repair it.
pub const REMEDIATING: &str = "stockman.dev/remediating";
pub const BARE_METAL_REMEDIATION: &str = "host.metal3.io/external-remediation";
pub const REMEDIATION_STRATEGY: &str = "machine.openshift.io/remediation-strategy";
/// On a control-plane Machine: its API server is to stop, since its etcd member is about to leave.
pub const STANDING_DOWN: &str = "stockman.dev/standing-down";
/// On a Cluster: asks for a restore, as `NUMBER:POLICY/BACKUP`. Only the next number counts, so an
/// old copy of the Cluster that is applied again restores nothing.
pub const RESTORE: &str = "stockman.dev/restore";
/// The same for one of the cluster's own namespaces, as `NUMBER:POLICY/BACKUP?NAMESPACE`.
pub const RESTORE_NAMESPACE: &str = "stockman.dev/restore-namespace";
/// On a Cluster: what its deletion keeps, as a [`crate::DeletionMode`].
pub const DELETION: &str = "stockman.dev/deletion";
/// A label on the Namespace of a Cluster that has `deletionProtection`. The store goes by it.
pub const PROTECTED_LABEL: &str = "stockman.dev/deletion-protection";
/// On a Cluster: each new value says that its credentials have leaked, and asks for all to be replaced.
pub const LEAK: &str = "stockman.dev/leak";
pub const MIN_SIZE: &str = "machine.openshift.io/cluster-api-autoscaler-node-group-min-size";
pub const MAX_SIZE: &str = "machine.openshift.io/cluster-api-autoscaler-node-group-max-size";
/// On an autoscaled MachineSet: how long a Node must be unneeded.
pub const SCALE_DOWN_AFTER: &str = "stockman.dev/scale-down-after";
/// On a MachineHealthCheck: freezes it.
pub const PAUSED: &str = "cluster.x-k8s.io/paused";
/// Steers pods away from Nodes that a rollout is about to replace.
pub const OUTDATED_TAINT: &str = "stockman.dev/outdated";
/// Keeps new pods off a Node while the autoscaler makes sure that it can go.
pub const CLOSING_TAINT: &str = "stockman.dev/closing";
/// On a Node's Lease: until which Unix time its new kubelet may not call running pods unready.
pub const KUBELET_RESTARTING: &str = "stockman.dev/kubelet-restarting";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// A kubelet gives its Node these.
pub const KUBELET_LABELS: [&str; 5] = [
    HOSTNAME_LABEL,
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
];
/// On a pod or a Node, with the value `true`: neither a rollout nor the autoscaler may end it.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// On a pod, with the value `false`: the same.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// On a Node: its Machine, as `namespace/name`.
pub const NODE_MACHINE: &str = "machine.openshift.io/machine";
/// On a Node: the only address that its kubelet may give it.
pub const NODE_ADDRESS: &str = "stockman.dev/address";
/// A Node registers with this taint, and keeps it until it has been linked to its Machine.
pub const JOINING_TAINT: &str = "stockman.dev/joining";

/// The only name that a ControlPlaneMachineSet may have.
pub const CONTROL_PLANE_SET_NAME: &str = "cluster";

/// On a Cluster: asks for it to be detached. It holds the Cluster's uid, so no copy is detached too.
pub const DETACH: &str = "stockman.dev/detach";
/// On a Machine of such a Cluster: when its instance was last seen to be given up.
pub const RELEASED: &str = "stockman.dev/released";
/// On a Site: the virtual addresses that detached clusters still use, with commas.
pub const DETACHED_ADDRESSES: &str = "stockman.dev/detached-addresses";
/// On a Machine: it may go although persistent volumes live on its disk.
pub const DISCARD_VOLUMES: &str = "stockman.dev/discard-volumes";
/// The CSI driver of `local`'s volumes.
pub const VOLUME_DRIVER: &str = "volumes.stockman.dev";
/// On a Machine that was rolled back: asks for its revision to be tried again.
pub const RETRY_REVISION: &str = "stockman.dev/retry-revision";
/// On a Site: the Machine uids, with commas, of kept instances that may be destroyed.
pub const DISCARD_INSTANCES: &str = "stockman.dev/discard-instances";
/// A label on a NodePool that follows its cluster's template: that template's name.
pub const TEMPLATE_LABEL: &str = "stockman.dev/template";
/// On such a pool: the spec that the template last gave it. What differs from that was set by hand.
pub const TEMPLATE_SPEC: &str = "stockman.dev/template-spec";
/// On a Cluster: when it was woken by hand. A scheduled sleep that began before then is over.
pub const WOKEN: &str = "stockman.dev/woken";
/// On a Cluster: a version, like `1.34`, to which it upgrades whatever the checks find.
pub const SKIP_UPGRADE_CHECKS: &str = "stockman.dev/skip-upgrade-checks";

/// The file from which `apply` last wrote an object. `--prune` goes by it.
pub const APPLIED_FROM: &str = "stockman.dev/applied-from";
