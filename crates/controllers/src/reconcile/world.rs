//! The calls with which the steps reach the store, the providers and the clusters.

use jiff::Timestamp;
use stockman_api::{
    ClusterId, Fault, Infrastructure, Instance, MachineId, Object, ProviderId, ResolvedSpec,
    ScopeKey,
    etcd::{MemberChange, MemberList},
};
use stockman_planner::{ManagedNodeFields, Node, Pod, Task, Write};
use stockman_state::{Event, State};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    Start,
    Stop,
    Reboot,
    Delete,
    /// Into the present epoch of the store.
    Adopt,
    /// Out of the store, to run on.
    Release,
}

/// What becomes of a cluster's firewall and load balancer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parting {
    Delete,
    /// Out of the store, to stay in place.
    Release,
}

/// Each call is one request, and may take effect although it reports a failure.
pub trait World {
    fn now(&self) -> Timestamp;

    fn state(&self) -> &State;

    /// For people to read.
    fn report(&self, _: &ScopeKey, _: Event) {}

    /// The object as stored, or `None` when it had changed, or is gone.
    fn send(&self, write: &Write) -> impl Future<Output = Result<Option<Object>, Fault>>;

    /// Asks the store itself, and no cache.
    fn machine_exists(&self, machine: &MachineId) -> impl Future<Output = Result<bool, Fault>>;

    /// Asks the store itself, and no cache.
    fn cluster_exists(&self, cluster: &ClusterId) -> impl Future<Output = Result<bool, Fault>>;

    /// Returns the load balancer's host.
    fn keep_infrastructure(
        &self,
        site: &str,
        cluster: &ClusterId,
        wanted: &Infrastructure,
    ) -> impl Future<Output = Result<Option<String>, Fault>>;

    fn part_with_infrastructure(
        &self,
        site: &str,
        cluster: &ClusterId,
        parting: Parting,
    ) -> impl Future<Output = Result<(), Fault>>;

    fn create_instance(
        &self,
        machine: &MachineId,
        cluster: String,
        resolved_spec: ResolvedSpec,
    ) -> impl Future<Output = Result<(), Fault>>;

    fn switch(
        &self,
        site: &str,
        instance: &Instance,
        switch: Switch,
    ) -> impl Future<Output = Result<(), Fault>>;

    fn look_up(
        &self,
        site: &str,
        machine: &MachineId,
    ) -> impl Future<Output = Result<Vec<Instance>, Fault>>;

    fn read_member_list(&self, via: &MachineId) -> impl Future<Output = Result<MemberList, Fault>>;

    /// Refused unless the members are as `expected`.
    fn change_members(
        &self,
        via: &MachineId,
        expected: MemberList,
        change: MemberChange,
    ) -> impl Future<Output = Result<(), Fault>>;

    fn read_node(
        &self,
        namespace: &str,
        name: &str,
    ) -> impl Future<Output = Result<Option<Node>, Fault>>;

    fn update_node(
        &self,
        namespace: &str,
        name: &str,
        version: &str,
        from: &ManagedNodeFields,
        to: &ManagedNodeFields,
    ) -> impl Future<Output = Result<Node, Fault>>;

    /// With the pods that are bound to it. Leaves a Node of that name that is another server's.
    fn delete_node(
        &self,
        machine: &MachineId,
        provider_id: Option<&ProviderId>,
    ) -> impl Future<Output = Result<(), Fault>>;

    fn list_pods(&self, machine: &MachineId) -> impl Future<Output = Result<Vec<Pod>, Fault>>;

    fn evict(&self, namespace: &str, pod: &Pod) -> impl Future<Output = Result<(), Fault>>;

    /// With its grace period, and whatever its budget says.
    fn delete_pod(&self, namespace: &str, pod: &Pod) -> impl Future<Output = Result<(), Fault>>;

    /// The tasks that touch no machine: programs, volumes, credentials, add-ons and requests to others.
    fn provide(&self, scope: &ScopeKey, task: Task) -> impl Future<Output = Result<(), Fault>>;
}
