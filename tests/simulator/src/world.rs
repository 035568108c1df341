//! The controllers' calls, answered by the simulated reality, with faults before and after each.

use std::net::Ipv4Addr;

use jiff::{SignedDuration, Timestamp};
use stockman_api::{
    ClusterId, Fault, FaultKind, Infrastructure, Instance, MachineId, NodePool, Object, OwnerTags,
    Power, ProviderId, ResolvedSpec, Role, ScopeKey,
    agent::DeprecatedApiUse,
    etcd::{MemberChange, MemberList},
};
use stockman_checker::{Action, Checker};
use stockman_controllers::reconcile::{Parting, Switch, World};
use stockman_planner::{
    ManagedNodeFields, MetricsApi, Node, NodeHealth, Pod, Scope, Signing, Task, UpgradeFindings,
    UpgradeSurvey, Verb, Write,
};
use stockman_state::State;

use crate::{
    KubeletFault, Reality, Server,
    backups::{BackupStep, is_about_backups},
    process::Process,
};

#[derive(Clone, Copy, PartialEq)]
enum Service {
    Store,
    Provider,
    Cluster,
    Agent,
}

impl Process {
    /// Here the manager may be killed, and other things may happen first.
    async fn hang(&self) {
        if self.unlucky(6) {
            self.executor.sleep_until(|| true).await;
        }
    }

    async fn call<T>(
        &self,
        service: Service,
        effect: impl FnOnce(&mut Reality, &mut Checker) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        self.hang().await;
        self.executor.take_turns().await;
        let cut = {
            let reality = self.reality.borrow();
            service == Service::Provider && reality.faults.cut_provider
                || service == Service::Agent && reality.faults.cut_cluster
                || service == Service::Cluster
                    && (reality.faults.cut_cluster || !reality.endpoint_answers())
        };
        if cut || self.unlucky(12) {
            return Err(Fault::transient("no connection"));
        }
        let result = effect(&mut self.reality.borrow_mut(), &mut self.checker.borrow_mut());
        self.hang().await;
        if self.unlucky(6) { Err(Fault::transient("the reply was lost")) } else { result }
    }
}

impl World for Process {
    fn now(&self) -> Timestamp {
        self.stage.now()
    }

    fn state(&self) -> &State {
        &self.shared.state
    }

    async fn send(&self, write: &Write) -> Result<Option<Object>, Fault> {
        let effect = |reality: &mut Reality, checker: &mut Checker| {
            let is_new_here = write.verb == Verb::Create && write.object.kind().is_namespaced();
            if is_new_here && reality.namespace.deleted.is_some() {
                return Err(Fault::transient("the namespace is being deleted"));
            }
            if reality.store.accepts(write) {
                if matches!(write.verb, Verb::Create | Verb::Delete) {
                    self.tell(reality.now, || format!("  {:?} {}", write.verb, write.object.key()));
                }
                let action = match write.verb {
                    Verb::Create => Action::ManagerCreates(&write.object),
                    Verb::Delete => Action::ManagerDeletes(&write.object),
                    Verb::Update | Verb::UpdateStatus => Action::ManagerUpdates(&write.object),
                };
                reality.show(checker, action);
                self.tell_of_revision(reality, &write.object);
            }
            let before = reality.store.pool().and_then(NodePool::size);
            let stored = reality.store.write(write, reality.now);
            let after = reality.store.pool().and_then(NodePool::size);
            if let Some((from, to)) = before.zip(after).filter(|(from, to)| from != to) {
                self.tell(reality.now, || format!("  Target {from} to {to}"));
                reality.show(checker, Action::PoolTargetMoved { rose: to > from });
            }
            Ok(stored)
        };
        self.call(Service::Store, effect).await
    }

    async fn machine_exists(&self, machine: &MachineId) -> Result<bool, Fault> {
        self.call(Service::Store, |reality, _| Ok(reality.store.machine(&machine.uid).is_some()))
            .await
    }

    async fn cluster_exists(&self, cluster: &ClusterId) -> Result<bool, Fault> {
        let read = |reality: &mut Reality, _: &mut Checker| {
            Ok(reality.store.cluster().is_some_and(|stored| stored.id() == *cluster))
        };
        self.call(Service::Store, read).await
    }

    async fn keep_infrastructure(
        &self,
        _: &str,
        cluster: &ClusterId,
        wanted: &Infrastructure,
    ) -> Result<Option<String>, Fault> {
        let effect = |reality: &mut Reality, _: &mut Checker| {
            if reality.faults.load_balancers_are_refused {
                return Err(Fault::new(
                    FaultKind::Denied,
                    "the account may not change load balancers",
                ));
            }
            let (host, changes) = reality.keep_infrastructure(cluster, wanted);
            changes.iter().for_each(|change| self.tell(reality.now, || format!("  {change}")));
            Ok(host)
        };
        self.call(Service::Provider, effect).await
    }

    async fn part_with_infrastructure(
        &self,
        _: &str,
        cluster: &ClusterId,
        parting: Parting,
    ) -> Result<(), Fault> {
        let effect = |reality: &mut Reality, checker: &mut Checker| {
            if reality.part_with_infrastructure(checker, cluster, parting) {
                self.tell(reality.now, || format!("  {parting:?} firewall and load balancer"));
            }
            Ok(())
        };
        self.call(Service::Provider, effect).await
    }

    async fn create_instance(
        &self,
        machine: &MachineId,
        cluster: String,
        resolved_spec: ResolvedSpec,
    ) -> Result<(), Fault> {
        let owner =
            OwnerTags { store: self.state().unscoped().store, cluster, machine: machine.clone() };
        let effect = |reality: &mut Reality, checker: &mut Checker| {
            let machine_uid = &machine.uid;
            reality.show(
                checker,
                Action::CreatesInstance { machine_uid, resolved_spec: &resolved_spec },
            );
            if reality.servers.iter().any(|server| server.instance.owner.machine == *machine) {
                return Ok(());
            }
            if let Some(refused) = &mut reality.faults.throttled {
                refused.push(machine.name.clone());
                return Err(Fault::new(FaultKind::Throttled, "too many requests"));
            }
            if reality.faults.full_zone == Some(&resolved_spec.zone) {
                return Err(Fault::new(FaultKind::ZoneFull, "no server is free"));
            }
            let is_worker = resolved_spec.role == Role::Worker;
            let twice = is_worker && std::mem::take(&mut reality.faults.duplicate);
            for _ in 0..=u8::from(twice) {
                let (now, provider_id) = (
                    reality.now,
                    ProviderId::from(format!("{}#{}", machine.name, reality.fresh_id())),
                );
                self.tell(now, || {
                    format!("  Create instance {provider_id} in zone {}", resolved_spec.zone)
                });
                // As on `local`, an address is used again as soon as it is free.
                let is_free = |address: &Ipv4Addr| {
                    reality.servers.iter().all(|s| s.instance.address != *address)
                };
                let address =
                    (2..).map(|host| Ipv4Addr::new(10, 0, 0, host)).find(is_free).unwrap();
                let power = Power::Running { since: now };
                let instance =
                    Instance { provider_id, owner: owner.clone(), address, created: now, power };
                let is_bad = reality.faults.bad_image
                    && resolved_spec
                        .etcd_membership
                        .is_none_or(|etcd_membership| !etcd_membership.bootstrap_member);
                reality.servers.push(Server {
                    kubelet_fault: is_bad.then_some(KubeletFault::Broken),
                    version: resolved_spec.version,
                    ..Server::new(instance, resolved_spec.role, resolved_spec.zone.clone())
                });
            }
            Ok(())
        };
        self.call(Service::Provider, effect).await
    }

    async fn switch(&self, _: &str, instance: &Instance, switch: Switch) -> Result<(), Fault> {
        let asked = self.reality.borrow().now;
        let effect = |reality: &mut Reality, checker: &mut Checker| {
            let found = reality
                .servers
                .iter()
                .position(|server| server.instance.provider_id == instance.provider_id);
            let found = found.filter(|index| reality.servers[*index].hidden.is_none());
            let Some(index) = found else { return Ok(()) };
            self.tell(reality.now, || format!("  {switch:?} instance {}", instance.provider_id));
            match switch {
                Switch::Start if reality.servers[index].instance.power != Power::Stopped => {
                    return Ok(());
                }
                Switch::Start => {}
                Switch::Stop => {
                    reality.show(checker, Action::StopsInstance(index));
                    reality.servers[index].instance.power = Power::Stopped;
                    return Ok(());
                }
                Switch::Adopt => {
                    reality.servers[index].instance.owner.store = self.state().unscoped().store;
                    return Ok(());
                }
                Switch::Release => {
                    reality.servers[index].instance.owner.store =
                        stockman_api::StoreIdentity::nobody();
                    return Ok(());
                }
                Switch::Reboot => reality.show(checker, Action::Reboots { server: index, asked }),
                Switch::Delete => {
                    reality.show(checker, Action::DeletesInstance(index));
                    reality.destroy(index);
                    return Ok(());
                }
            }
            // No two boots share a time.
            let since = reality.now + SignedDuration::from_nanos(reality.fresh_id().cast_signed());
            let server = &mut reality.servers[index];
            server.instance.power = Power::Running { since };
            server.kubelet_fault.take_if(|kubelet_fault| *kubelet_fault == KubeletFault::Hung);
            Ok(())
        };
        self.call(Service::Provider, effect).await
    }

    async fn look_up(&self, _: &str, machine: &MachineId) -> Result<Vec<Instance>, Fault> {
        let effect = |reality: &mut Reality, _: &mut Checker| {
            let tagged = reality
                .servers
                .iter()
                .filter(|server| server.hidden.is_none())
                .map(|server| &server.instance)
                .filter(|i| i.owner.machine == *machine);
            Ok(tagged.cloned().collect())
        };
        self.call(Service::Provider, effect).await
    }

    async fn read_member_list(&self, via: &MachineId) -> Result<MemberList, Fault> {
        let read = |reality: &mut Reality, _: &mut Checker| {
            reality.now += SignedDuration::from_secs(reality.faults.slow_etcd.into());
            reality.member_list(&via.uid).ok_or_else(|| Fault::transient("no quorum"))
        };
        self.call(Service::Agent, read).await
    }

    async fn change_members(
        &self,
        via: &MachineId,
        expected: MemberList,
        change: MemberChange,
    ) -> Result<(), Fault> {
        let effect = |reality: &mut Reality, checker: &mut Checker| {
            let member_list =
                reality.member_list(&via.uid).filter(|member_list| member_list.is_like(&expected));
            member_list.ok_or_else(|| Fault::transient("the members have changed"))?;
            let told = reality.change_members(change);
            reality.show(checker, Action::EtcdMembersChanged(&told));
            self.tell(reality.now, || format!("  {told}"));
            Ok(())
        };
        self.call(Service::Agent, effect).await
    }

    async fn read_node(&self, _: &str, name: &str) -> Result<Option<Node>, Fault> {
        self.call(Service::Cluster, |reality, _| Ok(reality.nodes.get(name).cloned())).await
    }

    async fn update_node(
        &self,
        _: &str,
        name: &str,
        version: &str,
        _: &ManagedNodeFields,
        to: &ManagedNodeFields,
    ) -> Result<Node, Fault> {
        let effect = |reality: &mut Reality, _: &mut Checker| {
            let (next, now) = (reality.fresh_id().to_string(), reality.now);
            let node = reality.nodes.get_mut(name).filter(|node| node.resource_version == version);
            let node = node.ok_or_else(|| Fault::transient("the Node has changed"))?;
            if to.cordoned != node.shape.cordoned {
                self.tell(now, || {
                    format!("  {} {name}", if to.cordoned { "Cordon" } else { "Uncordon" })
                });
            }
            (node.shape, node.resource_version) = (to.clone(), next);
            Ok(node.clone())
        };
        self.call(Service::Cluster, effect).await
    }

    async fn delete_node(
        &self,
        machine: &MachineId,
        provider_id: Option<&ProviderId>,
    ) -> Result<(), Fault> {
        let effect = |reality: &mut Reality, _: &mut Checker| {
            reality.nodes.retain(|name, node| {
                *name != machine.name || node.provider_id.as_ref() != provider_id
            });
            Ok(())
        };
        self.call(Service::Cluster, effect).await
    }

    async fn list_pods(&self, machine: &MachineId) -> Result<Vec<Pod>, Fault> {
        let describe = |pod: &crate::reality::Pod| Pod {
            namespace: "shop".to_owned(),
            name: format!("web-{}", pod.id),
            uid: pod.id.to_string(),
            family: format!("web-{}", pod.id),
            deadline: pod.deadline,
            ..Pod::default()
        };
        let effect = |reality: &mut Reality, _: &mut Checker| {
            Ok(reality.pods.iter().filter(|pod| pod.node == machine.name).map(describe).collect())
        };
        self.call(Service::Cluster, effect).await
    }

    async fn evict(&self, _: &str, pod: &Pod) -> Result<(), Fault> {
        let effect = |reality: &mut Reality, _: &mut Checker| {
            let Some(index) = reality.pods.iter().position(|own| own.id.to_string() == pod.uid)
            else {
                return Ok(());
            };
            let counts = reality.pods[index].deadline.is_none()
                && reality.is_ready(&reality.pods[index].node);
            if counts && reality.healthy_pods() <= reality.keep_pods {
                return Err(Fault::new(
                    FaultKind::Throttled,
                    "the disruption budget web allows none",
                ));
            }
            self.tell(reality.now, || {
                format!("  Evict {} from {}", pod.name, reality.pods[index].node)
            });
            reality.pods[index].deadline.get_or_insert(reality.now + SignedDuration::from_secs(30));
            Ok(())
        };
        self.call(Service::Cluster, effect).await
    }

    async fn delete_pod(&self, _: &str, pod: &Pod) -> Result<(), Fault> {
        let effect = |reality: &mut Reality, checker: &mut Checker| {
            reality.show(checker, Action::DeletesPod);
            let now = reality.now;
            if let Some(found) = reality.pods.iter_mut().find(|own| own.id.to_string() == pod.uid) {
                self.tell(now, || format!("  End {} on {}", pod.name, found.node));
                found.deadline.get_or_insert(now + SignedDuration::from_secs(30));
            }
            Ok(())
        };
        self.call(Service::Cluster, effect).await
    }

    async fn provide(&self, _: &ScopeKey, task: Task) -> Result<(), Fault> {
        let now = self.now();
        if let Task::SurveyAddon { .. }
        | Task::KeepAddon { .. }
        | Task::RemoveAddon { .. }
        | Task::DiscardAddonObject(_) = task
        {
            let effect = |reality: &mut Reality, checker: &mut Checker| {
                self.update_scope(|scope| reality.run_helm(checker, scope, &task, now));
                Ok(())
            };
            return self.call(Service::Cluster, effect).await;
        }
        if let Task::SurveyUpgrade(query) = task {
            let effect = |reality: &mut Reality, _: &mut Checker| {
                let survey = UpgradeSurvey { at: now, query, findings: reality.upgrade_findings() };
                self.update_scope(|scope| scope.upgrade_survey = Some(survey));
                Ok(())
            };
            return self.call(Service::Cluster, effect).await;
        }
        if is_about_backups(&task) {
            let effect = |reality: &mut Reality, checker: &mut Checker| {
                let now = reality.now + SignedDuration::from_secs(reality.faults.clock_off);
                BackupStep { process: self, reality, checker, now }.perform(task)
            };
            return self.call(Service::Store, effect).await;
        }
        let effect = |reality: &mut Reality, checker: &mut Checker| {
            match &task {
                Task::FetchPrograms(version) => self.state().update_unscoped(|fleet| {
                    fleet.fetched.insert(*version, reality.release.revisions(*version));
                    fleet.programs = reality.release.held().into();
                }),
                Task::ProtectNamespace(wanted) => reality.namespace.is_protected = *wanted,
                Task::RotateAuthorities { from, generation, .. } => {
                    let signing = reality.signing();
                    if signing.generation < *generation && signing.generation == *from {
                        reality.show(checker, Action::Rotates);
                        reality.authority =
                            Some(Signing { generation: *generation, since: now, ..signing });
                    }
                }
                Task::AddKeys { from, .. } => {
                    let signing = reality.signing();
                    if signing.keys == *from {
                        reality.show(checker, Action::Rotates);
                        reality.authority = Some(Signing { keys: from + 1, ..signing });
                    }
                }
                Task::RewriteSecrets(rewrite) => {
                    self.update_scope(|scope| scope.rewritten_secrets = Some(*rewrite))
                }
                Task::PruneIssuers { source, .. } => {
                    self.update_scope(|scope| scope.pruned_issuers = Some(*source))
                }
                Task::MarkUnreadable { key, condition } => self.update_scope(|scope| {
                    if let Some(unreadable) = scope.unreadable.get_mut(key) {
                        unreadable.says = Some(condition.message.clone());
                    }
                }),
                Task::InstallAddons(addons) => {
                    self.update_scope(|scope| scope.addons = Some(*addons))
                }
                Task::SetMetricsApi { is_served } => {
                    let api = if *is_served { MetricsApi::BuiltIn } else { MetricsApi::Absent };
                    reality.contents.metrics_api = api;
                    self.update_scope(|scope| {
                        scope.contents.iter_mut().for_each(|seen| seen.metrics_api = api)
                    });
                }
                Task::CreateCredentials { uid, .. } => reality.credentials = vec![uid.clone()],
                Task::DeleteCredentials { .. } => reality.credentials.clear(),
                Task::Remediation { machine, wanted, .. } => {
                    self.tell(reality.now, || {
                        format!("  Remediation of {} is {wanted}", machine.name)
                    });
                    self.update_scope(|scope| {
                        scope.remediations.insert(machine.uid.clone(), *wanted)
                    });
                }
                _ => return Err(Fault::new(FaultKind::Invalid, "not simulated")),
            }
            self.update_scope(|scope| reality.show_credentials(scope));
            Ok(())
        };
        self.call(Service::Store, effect).await
    }
}

impl Reality {
    fn upgrade_findings(&self) -> UpgradeFindings {
        let old_client = self.faults.has_old_client.then(|| DeprecatedApiUse {
            removed_in: "1.34".to_owned(),
            api: "widgets.v1beta1.example.k8s.io".to_owned(),
            user: "ci".to_owned(),
            program: "deployer/1.0".to_owned(),
        });
        let is_rigid = self.wanted_pods > 0 && self.keep_pods >= self.wanted_pods;
        UpgradeFindings {
            deprecated_apis: Vec::from_iter(old_client),
            rigid_budgets: Vec::from_iter(is_rigid.then(|| "shop/web".to_owned())),
            unsupported_addons: Vec::new(),
        }
    }

    fn signing(&self) -> Signing {
        self.authority.unwrap_or(Signing { generation: 1, since: Timestamp::UNIX_EPOCH, keys: 1 })
    }

    pub(crate) fn show_credentials(&self, scope: &mut Scope) {
        let signing = self.signing();
        scope.credentials = self.credentials.iter().cloned().collect();
        scope.authorities = self.credentials.iter().map(|uid| (uid.clone(), signing)).collect();
    }

    pub(crate) fn destroy(&mut self, index: usize) {
        let instance = self.servers.remove(index).instance;
        let (name, id) = (instance.owner.machine.name, Some(instance.provider_id));
        if self.nodes.get(&name).is_some_and(|node| node.provider_id == id) {
            self.set_health(name, id, NodeHealth::Unreachable);
        }
    }
}
