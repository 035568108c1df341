//! The tasks and operations that reach a provider.

use jiff::Timestamp;
use serde_json::json;
use stockman_api::{
    Fault, FaultKind, Instance, Machine, MachineUid, Power, ScopeKey, StoreIdentity, keys,
};
use stockman_fixtures::objects::*;
use stockman_planner::Task;
use stockman_state::{NotReady, Operations};

use super::harness::*;

fn creation() -> Task {
    let stored: Machine = serde_json::from_value(machine("a", "m")).unwrap();
    let resolved_spec = stored.resolved_spec().unwrap().clone();
    Task::CreateInstance {
        machine: id("a", "m"),
        cluster: "main".into(),
        resolved_spec: Box::new(resolved_spec),
    }
}

fn cloud_site() -> serde_json::Value {
    let mut cloud = site("openstack");
    cloud["spec"]["managerUrl"] = json!("https://public.test:7443");
    cloud["spec"]["access"] = json!({ "secret": "cloud" });
    cloud
}

#[tokio::test]
async fn a_new_instance_gets_a_token_for_its_machine_and_a_url_that_it_can_call() {
    let manager = Manager::new();
    manager.attempt(creation()).await.unwrap();
    let order = manager.provider.orders.lock().remove(0);
    assert_eq!(
        (order.owner.store, &*order.user_data.manager_url),
        (identity(2), "https://manager.test")
    );
    assert!(manager.context.credentials.accepts(
        &order.user_data.token,
        &id("a", "m"),
        Timestamp::now().as_second()
    ));
    assert!(
        manager
            .context
            .state
            .unscoped()
            .inventory("site")
            .unwrap()
            .instances
            .contains_key(&MachineUid::from("a-m"))
    );

    manager.put(&cloud_site());
    manager.attempt(creation()).await.unwrap();
    assert_eq!(
        manager.provider.orders.lock().remove(0).user_data.manager_url,
        "https://public.test:7443"
    );
    manager.context.state.set_closed_ports([(7443, "it is taken".to_owned())].into());
    assert_eq!(manager.attempt(creation()).await.unwrap_err().kind, FaultKind::NoCapacity);

    let mut elsewhere = site("local");
    elsewhere["status"]["home"] = json!("another");
    manager.put(&elsewhere);
    assert_eq!(
        manager.attempt(creation()).await.unwrap_err().message,
        "its machines are on another manager's host"
    );
}

#[tokio::test]
async fn each_switch_reaches_the_provider_but_a_boot_is_ended_only_once() {
    let manager = Manager::new();
    let running = instance(id("a", "m"), identity(2));
    manager.provider.instances.lock().push(running.clone());
    let mut earlier_boot = running.clone();
    earlier_boot.power = Power::Running { since: Timestamp::MIN };
    let site = || "site".to_owned();
    for task in [
        Task::StartInstance { site: site(), instance: running.clone() },
        Task::RebootInstance { site: site(), instance: earlier_boot },
        Task::RebootInstance { site: site(), instance: running.clone() },
        Task::AdoptInstance { site: site(), instance: running.clone() },
        Task::ReleaseInstance { site: site(), instance: running.clone() },
        Task::DeleteInstance { site: site(), instance: running.clone() },
    ] {
        manager.attempt(task).await.unwrap();
    }
    assert_eq!(
        manager.provider.take_calls(),
        ["start m", "reboot m", "retag m 2", "retag m nobody", "delete m"]
    );
    let fleet = manager.context.state.unscoped();
    assert!(
        fleet
            .inventory("site")
            .unwrap()
            .absent
            .get(&MachineUid::from("a-m"))
            .unwrap()
            .follows_deletion
    );
}

#[tokio::test]
async fn an_instance_is_swept_only_if_it_has_no_machine_and_is_still_ours() {
    let manager = Manager::new();
    let [owned, orphan, given_up] =
        ["m", "orphan", "given-up"].map(|name| instance(id("a", name), identity(2)));
    let nobodys = instance(id("a", "given-up"), StoreIdentity::nobody());
    manager.provider.instances.lock().extend([owned.clone(), orphan.clone(), nobodys]);
    for (instance, works) in [(owned, false), (given_up, true), (orphan, true)] {
        assert_eq!(
            manager.attempt(Task::SweepInstance { site: "site".into(), instance }).await.is_ok(),
            works
        );
    }
    assert_eq!(manager.provider.take_calls(), ["delete orphan"]);
}

/// Its store is paused, has the epoch 2, and knows only the Machine `m`.
fn restored_manager(instances: &[Instance]) -> Manager {
    let manager = Manager::new();
    *manager.provider.instances.lock() = instances.to_vec();
    manager.context.state.listed("site", Ok((None, instances.to_vec())));
    manager.store.put(&core(
        "ConfigMap",
        "stockman-system/store",
        json!({ "data": { "paused": "true" } }),
    ));
    manager.context.state.update_unscoped(|fleet| fleet.paused = true);
    manager
}

#[tokio::test]
async fn a_restore_is_confirmed_only_once_the_old_store_can_tell_that_it_is_superseded() {
    let manager = restored_manager(&["m", "new"].map(|name| instance(id("a", name), identity(1))));
    let is_paused = async || stockman_store::is_paused(&manager.store.client()).await.unwrap();

    *manager.provider.outage.lock() = Some(Fault::transient("away"));
    let refusal = manager.operations().confirm_takeover().await.unwrap_err().message;
    assert!(refusal.starts_with("cannot take over any instance on Site site: away"), "{refusal}");
    assert!(is_paused().await && manager.context.state.unscoped().paused);

    *manager.provider.outage.lock() = None;
    manager.provider.take_calls();
    manager.operations().confirm_takeover().await.unwrap();
    assert_eq!(manager.provider.take_calls(), ["retag m 2"]);
    assert!(!is_paused().await);
}

#[tokio::test]
async fn the_statuses_in_a_backup_do_not_make_a_restored_manager_ready() {
    let manager = restored_manager(&[]);
    let state = &manager.context.state;
    state.finish_listing(Timestamp::now());
    for scope in [ScopeKey::Global, ScopeKey::Namespace("a".into())] {
        state.confirm_statuses(&scope);
    }
    assert_eq!(state.readiness(), Ok(()));
    manager.operations().confirm_takeover().await.unwrap();
    assert_eq!(state.readiness(), Err(NotReady::Starting));
}

#[tokio::test]
async fn a_restored_store_claims_only_its_own_instances_and_only_once_confirmed() {
    let foreign = instance(id("a", "foreign"), StoreIdentity { id: "other".into(), epoch: 1 });
    let all =
        vec![instance(id("a", "m"), identity(2)), instance(id("a", "old"), identity(1)), foreign];
    let manager = restored_manager(&all);
    let operations = manager.operations();
    assert!(
        operations.instances().await.is_err() && operations.claim_all_instances().await.is_err()
    );

    operations.confirm_takeover().await.unwrap();
    assert!(!stockman_store::is_paused(&manager.store.client()).await.unwrap());
    assert_eq!(operations.instances().await.unwrap(), all[..2]);
    operations.claim_all_instances().await.unwrap();
    assert_eq!(manager.provider.take_calls(), ["retag old 2"]);
    let site = manager.store.get_json("sites", "site").unwrap();
    assert_eq!(site["metadata"]["annotations"][keys::DISCARD_INSTANCES], "a-old");

    *manager.provider.outage.lock() = Some(Fault::transient("away"));
    assert_eq!(operations.instances().await.unwrap_err().message, "cannot reach Site site: away");
}

#[tokio::test]
async fn a_site_check_tries_all_that_a_cloud_offers_once_it_has_access() {
    let manager = Manager::new();
    let check = async || {
        let findings = manager.operations().check_site("site").await.unwrap();
        let line = |finding: &stockman_state::Finding| match finding.ok {
            true => finding.subject.clone(),
            false => format!("{}: {}", finding.subject, finding.message),
        };
        findings.iter().map(line).collect::<Vec<_>>()
    };
    assert_eq!(check().await, ["access"]);
    manager.put(&cloud_site());
    assert_eq!(
        check().await,
        ["access", "manager", "quota", "machine type small", "zone a", "subnet net"]
    );
    *manager.provider.outage.lock() = Some(Fault::transient("away"));
    assert_eq!(check().await, ["access: away"]);
    assert!(manager.provider.orders.lock().is_empty());
}

#[tokio::test]
async fn unchanged_claims_are_not_written_and_an_absent_secret_is_denied() {
    use stockman_providers::SiteStore;

    let manager = Manager::new();
    let sites = crate::site_store::StoredSites(manager.store.client());
    assert_eq!(sites.secret("absent").await.unwrap_err().kind, FaultKind::Denied);
    sites.claims("site", &|_| {}).await.unwrap();
    assert!(manager.store.take_writes().is_empty());
}
