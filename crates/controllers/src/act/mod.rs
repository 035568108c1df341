//! The real world, as the steps reach it. Nothing here decides anything.

mod addresses;
mod agent_log;
mod backups;
mod core_addons;
mod credentials;
mod etcd;
mod keep;
mod nodes;
pub mod programs;
mod remediation;
pub mod simulated;
mod volumes;
pub mod write;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::Api;
use stockman_api::{
    Fault, FaultKind, Instance, Machine, MachineId, Object, OwnerTags, ResolvedSpec,
    agent::{TOKEN_LIFETIME, UserData},
    etcd::{MemberChange, MemberList},
};
use stockman_planner::{ManagedNodeFields, Node, Pod, Task, Write};
use stockman_providers::{Order, Trial};

use crate::{
    Fleet, addons, external, fault,
    journal::Event,
    steps::{Ledger, Switch, World},
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// For a request to a cluster or the store, which would otherwise hold its subject for minutes.
async fn limited<T>(request: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let answer = tokio::time::timeout(TIMEOUT, request).await;
    answer.map_err(|_| Fault::transient("the request timed out"))?
}

impl Fleet {
    fn node_name(&self, machine: &MachineId) -> String {
        let state = self.state();
        let stored = state
            .snapshot
            .scopes
            .get(&machine.namespace)
            .and_then(|scope| scope.machines.get(&machine.name));
        stored
            .and_then(|stored| stored.resolved_spec()?.adopted_node.clone())
            .unwrap_or_else(|| machine.name.clone())
    }
}

impl World for Arc<Fleet> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn ledger<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        edit(&mut self.state())
    }

    fn report(&self, namespace: &str, event: Event) {
        let Event { object, step, .. } = &event;
        let place = if namespace.is_empty() { "fleet" } else { namespace };
        match &event.fault {
            None => tracing::info!("{place}: {step} {object}"),
            Some(fault) => tracing::warn!("{place}: {step} {object}: {fault}"),
        }
        self.journal.add(namespace, event);
    }

    async fn send(&self, write: &Write) -> Result<Option<Object>, Fault> {
        self.settings.leadership.check()?;
        let sent = tokio::time::timeout(TIMEOUT, write::send(self, write)).await;
        sent.map_err(|_| Fault::new(FaultKind::Throttled, "the store does not answer in time"))?
    }

    async fn machine_exists(&self, machine: &MachineId) -> Result<bool, Fault> {
        let machines = Api::<Machine>::namespaced(self.store.clone(), &machine.namespace);
        let stored = machines.get_metadata_opt(&machine.name).await.map_err(fault)?;
        Ok(stored.is_some_and(|stored| stored.metadata.uid.as_ref() == Some(&machine.uid)))
    }

    async fn create_instance(
        &self,
        machine: &MachineId,
        cluster: String,
        resolved_spec: ResolvedSpec,
    ) -> Result<(), Fault> {
        let (site, provider) = self.provider(&resolved_spec.site)?;
        let expiry = Timestamp::now().as_second().saturating_add_unsigned(TOKEN_LIFETIME.as_secs());
        self.can_be_called_from(&site)?;
        let advertised = site.spec.manager_address().filter(|_| site.spec.provider.is_remote());
        let (manager_url, other_managers) = match advertised {
            Some((host, port)) => (format!("https://{host}:{port}"), Vec::new()),
            None => (self.settings.agent_url.clone(), self.state().managers.clone()),
        };
        let endpoint = {
            let state = self.state();
            let cluster =
                state.snapshot.scopes.get(&machine.namespace).and_then(|scope| scope.cluster());
            cluster
                .filter(|_| resolved_spec.etcd_membership.is_some())
                .and_then(|own| own.endpoint()?.virtual_address())
        };
        let user_data = UserData {
            manager_url,
            other_managers,
            manager_ca: self.credentials.ca.certificate().to_owned(),
            token: self.credentials.token(machine, expiry),
            machine: machine.clone(),
        };
        let owner = OwnerTags {
            store: self.state().snapshot.store.clone(),
            cluster,
            machine: machine.clone(),
        };
        provider.create(&site, Order { owner, resolved_spec, user_data, endpoint }).await.map(drop)
    }

    async fn switch(&self, site: &str, instance: &Instance, switch: Switch) -> Result<(), Fault> {
        let (site, provider) = self.provider(site)?;
        match switch {
            Switch::Start => provider.start(&site, instance).await,
            Switch::Reboot => provider.reboot(&site, instance).await,
            Switch::Delete => provider.delete(&site, instance).await,
            Switch::Release => provider.release(&site, instance).await,
            Switch::Adopt => {
                let store = self.state().snapshot.store.clone();
                provider.retag(&site, instance, store).await
            }
        }
    }

    async fn read_member_list(&self, via: &MachineId) -> Result<MemberList, Fault> {
        self.ask_member_list(via).await
    }

    async fn change_members(
        &self,
        via: &MachineId,
        expected: MemberList,
        change: MemberChange,
    ) -> Result<(), Fault> {
        self.ask_change(via, expected, change).await
    }

    async fn look_up(&self, site: &str, machine: &MachineId) -> Result<Vec<Instance>, Fault> {
        let (site, provider) = self.provider(site)?;
        provider.look_up(&site, machine).await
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
        provider_id: Option<&String>,
    ) -> Result<(), Fault> {
        limited(nodes::delete(
            &self.cluster_client(&machine.namespace)?,
            &self.node_name(machine),
            provider_id,
        ))
        .await
    }

    async fn list_pods(&self, machine: &MachineId) -> Result<Vec<Pod>, Fault> {
        limited(nodes::pods_on(&self.cluster_client(&machine.namespace)?, &self.node_name(machine)))
            .await
    }

    async fn evict(&self, namespace: &str, pod: &Pod) -> Result<(), Fault> {
        limited(nodes::evict(&self.cluster_client(namespace)?, pod)).await
    }

    async fn provide(&self, namespace: &str, task: Task) -> Result<(), Fault> {
        self.settings.leadership.check()?;
        match task {
            Task::BackUp { policy, folder, namespace, fingerprint } => {
                backups::take(self, &policy, folder, namespace, fingerprint).await
            }
            Task::TakeOverServer { machine, cluster, site, provider_id } => {
                let owner =
                    OwnerTags { store: self.state().snapshot.store.clone(), cluster, machine };
                let (site, provider) = self.provider(&site)?;
                provider.take_over(&site, &provider_id, &owner, Trial::No).await.map(drop)
            }
            Task::StageBackup(restore) => {
                self.stage(namespace, &restore).await.map_err(Fault::transient)
            }
            Task::RotateAuthorities { cluster, uid, generation } => {
                limited(credentials::rotate(self, namespace, &cluster, &uid, generation)).await
            }
            Task::Keep { uid, source, wanted, unwanted } => {
                limited(keep::keep(&self.cluster_client(namespace)?, wanted, unwanted)).await?;
                self.state().scope(namespace).kept.insert(uid, (source, Timestamp::now()));
                Ok(())
            }
            Task::FetchPrograms(version) => programs::fetch(self, version).await,
            Task::CreateCredentials { cluster, uid } => {
                limited(credentials::create(self, namespace, &cluster, &uid)).await
            }
            Task::DeleteCredentials { uid, with_volumes } => {
                if with_volumes {
                    let volumes = self.settings.providers.local.volumes(namespace);
                    let removed = tokio::task::spawn_blocking(move || volumes.remove_all()).await;
                    removed.map_err(Fault::transient)?.map_err(Fault::transient)?;
                }
                limited(credentials::delete(self, namespace, &uid)).await
            }
            Task::ReadKubeconfig { uid, secret } => {
                limited(external::read(self, namespace, &uid, &secret)).await.map(drop)
            }
            Task::InstallAddons(addons) => {
                limited(core_addons::install(self, namespace, addons)).await
            }
            Task::SurveyAddon { name, namespace: inside, wanted } => {
                let wanted = wanted.as_ref().map(|(addon, about)| (&**addon, *about));
                addons::survey(self, namespace, &name, &inside, wanted).await
            }
            Task::KeepAddon { addon, about, spare, take_over } => {
                addons::keep(self, namespace, &addon, about, &spare, &take_over).await
            }
            Task::RemoveAddon { name, namespace: inside, spare } => {
                addons::remove(self, namespace, &name, &inside, &spare).await
            }
            Task::DiscardAddonObject(object) => {
                limited(addons::discard(&self.cluster_client(namespace)?, &object)).await
            }
            Task::MarkUnreadable { key, condition } => {
                limited(write::set_condition(&self.store, &key, condition)).await
            }
            Task::ReadAgentLog { machine, offset } => agent_log::read(self, &machine, offset).await,
            Task::ProvideVolume(claim) => limited(volumes::provide(self, namespace, &claim)).await,
            Task::DeleteVolume(name) => volumes::delete(self, namespace, &name).await,
            Task::PublishAddress { namespace: inside, name, address } => {
                limited(addresses::publish(
                    self.cluster_client(namespace)?,
                    &inside,
                    &name,
                    address,
                ))
                .await
            }
            Task::AssignPodRanges => limited(addresses::assign_pod_ranges(self, namespace)).await,
            Task::RegisterSimulatedNode { instance, resolved_spec, shape } => {
                limited(simulated::register(self, &instance, &resolved_spec, shape)).await
            }
            Task::Remediation { machine, template, wanted } => {
                limited(remediation::set(self, &machine, &template, wanted)).await
            }
            other => Err(Fault::transient(format!("{} is not something to provide", other.step()))),
        }
    }
}
