//! Routes each of the steps' calls to the real store, provider, agent or cluster.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Api;
use stockman_api::{
    Cluster, ClusterId, Fault, FaultKind, Infrastructure, Instance, Machine, MachineId, Object,
    ProviderId, ResolvedSpec, ScopeKey,
    etcd::{MemberChange, MemberList},
};
use stockman_planner::{ManagedNodeFields, Node, Pod, Task, Write};
use stockman_state::{Event, State};
use stockman_store::request_fault;

use super::{
    etcd, instances,
    limits::{REQUEST_TIMEOUT, limited},
    nodes, pods, tasks,
};
use crate::{
    context::Context,
    reconcile::{Parting, Switch, World},
};

/// A Node has its Machine's name, unless another controller made its server.
fn node_name(context: &Context, machine: &MachineId) -> String {
    let stored = || {
        let scope = context.state.scope(&machine.namespace)?;
        let machine = scope.machines.get(&machine.name)?;
        let adopted = || machine.resolved_spec()?.adopted_node.clone();
        machine.node_name().map(str::to_owned).or_else(adopted)
    };
    stored().unwrap_or_else(|| machine.name.clone())
}

impl World for Arc<Context> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn state(&self) -> &State {
        &self.state
    }

    fn report(&self, scope: &ScopeKey, event: Event) {
        let Event { object, step, .. } = &event;
        let place = scope.namespace().unwrap_or("fleet");
        match &event.fault {
            None => tracing::info!("{place}: {step} {object}"),
            Some(fault) => tracing::warn!("{place}: {step} {object}: {fault}"),
        }
        self.events.add(scope, event);
    }

    async fn send(&self, write: &Write) -> Result<Option<Object>, Fault> {
        self.settings.leadership.check()?;
        let sent = tokio::time::timeout(
            REQUEST_TIMEOUT,
            stockman_store::send(&self.store, self.opened, write),
        )
        .await;
        sent.map_err(|_| Fault::new(FaultKind::Throttled, "the store does not answer in time"))?
    }

    async fn machine_exists(&self, machine: &MachineId) -> Result<bool, Fault> {
        let machines = Api::<Machine>::namespaced(self.store.clone(), &machine.namespace);
        let stored = machines.get_metadata_opt(&machine.name).await.map_err(request_fault)?;
        Ok(stored
            .is_some_and(|stored| stored.metadata.uid.as_deref() == Some(machine.uid.as_str())))
    }

    async fn cluster_exists(&self, cluster: &ClusterId) -> Result<bool, Fault> {
        let clusters = Api::<Cluster>::namespaced(self.store.clone(), &cluster.namespace);
        let stored = clusters.get_metadata_opt(&cluster.name).await.map_err(request_fault)?;
        Ok(stored
            .is_some_and(|stored| stored.metadata.uid.as_deref() == Some(cluster.uid.as_str())))
    }

    async fn keep_infrastructure(
        &self,
        site: &str,
        cluster: &ClusterId,
        wanted: &Infrastructure,
    ) -> Result<Option<String>, Fault> {
        let owner = instances::infrastructure_owner(self, cluster.clone());
        self.provider(site).await?.keep_infrastructure(&owner, wanted).await
    }

    async fn part_with_infrastructure(
        &self,
        site: &str,
        cluster: &ClusterId,
        parting: Parting,
    ) -> Result<(), Fault> {
        let owner = instances::infrastructure_owner(self, cluster.clone());
        let provider = self.provider(site).await?;
        match parting {
            Parting::Delete => provider.delete_infrastructure(&owner).await,
            Parting::Release => provider.release_infrastructure(&owner).await,
        }
    }

    async fn create_instance(
        &self,
        machine: &MachineId,
        cluster: String,
        resolved_spec: ResolvedSpec,
    ) -> Result<(), Fault> {
        instances::create(self, machine, cluster, resolved_spec).await
    }

    async fn switch(&self, site: &str, instance: &Instance, switch: Switch) -> Result<(), Fault> {
        instances::switch(self, site, instance, switch).await
    }

    async fn read_member_list(&self, via: &MachineId) -> Result<MemberList, Fault> {
        etcd::read_members(self, via).await
    }

    async fn change_members(
        &self,
        via: &MachineId,
        expected: MemberList,
        change: MemberChange,
    ) -> Result<(), Fault> {
        etcd::change_members(self, via, expected, change).await
    }

    async fn look_up(&self, site: &str, machine: &MachineId) -> Result<Vec<Instance>, Fault> {
        instances::look_up(self, site, machine).await
    }

    async fn read_node(&self, namespace: &str, name: &str) -> Result<Option<Node>, Fault> {
        limited(nodes::read(&self.cluster_client(namespace)?, name)).await
    }

    async fn update_node(
        &self,
        namespace: &str,
        name: &str,
        version: &str,
        from: &ManagedNodeFields,
        to: &ManagedNodeFields,
    ) -> Result<Node, Fault> {
        limited(nodes::update(&self.cluster_client(namespace)?, name, version, from, to)).await
    }

    async fn delete_node(
        &self,
        machine: &MachineId,
        provider_id: Option<&ProviderId>,
    ) -> Result<(), Fault> {
        limited(nodes::delete(
            &self.cluster_client(&machine.namespace)?,
            &node_name(self, machine),
            provider_id,
        ))
        .await
    }

    async fn list_pods(&self, machine: &MachineId) -> Result<Vec<Pod>, Fault> {
        limited(pods::on(&self.cluster_client(&machine.namespace)?, &node_name(self, machine)))
            .await
    }

    async fn evict(&self, namespace: &str, pod: &Pod) -> Result<(), Fault> {
        limited(pods::evict(&self.cluster_client(namespace)?, pod)).await
    }

    async fn delete_pod(&self, namespace: &str, pod: &Pod) -> Result<(), Fault> {
        limited(pods::delete(&self.cluster_client(namespace)?, pod)).await
    }

    async fn provide(&self, scope: &ScopeKey, task: Task) -> Result<(), Fault> {
        tasks::perform(self, scope, task).await
    }
}
