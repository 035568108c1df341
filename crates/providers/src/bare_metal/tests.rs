//! The provider against simulated hosts.

use std::time::Duration;

use serde_json::{Value, json};
use stockman_api::{Claims, FaultKind, Instance, Power, StoreIdentity};
use tokio::time::advance;

use super::{
    mock::{self, SimulatedHost},
    session::BareMetal,
};
use crate::{
    Provider, Result,
    cloud::Connect,
    testing::{log_request, machine_id, order_with, site, store},
};

async fn connect(hosts: &[Value]) -> BareMetal {
    let mut site = site("baremetal");
    site.spec.hosts = serde_json::from_value(json!(hosts)).unwrap();
    BareMetal::connect(&site, &mock::secret(), &store()).await.unwrap()
}

/// Machine `a`, on any of the Site's hosts.
async fn create(cloud: &BareMetal) -> Result<Instance> {
    create_for(cloud, "acme").await
}

async fn create_for(cloud: &BareMetal, tenant: &str) -> Result<Instance> {
    let names: Vec<&String> = cloud.hosts.iter().map(|host| &host.name).collect();
    cloud.create(order_with(json!({ "hosts": names, "tenant": tenant }), json!({}))).await
}

async fn power(cloud: &BareMetal) -> Power {
    cloud.list().await.unwrap()[0].power
}

#[tokio::test(start_paused = true)]
async fn the_first_free_host_is_claimed_once_and_cleaned_after() {
    let taken = SimulatedHost { mark: Some("another".to_owned()), ..SimulatedHost::default() };
    let (taken, first) = taken.start("r1").await;
    let (free, second) = SimulatedHost::default().start("r2").await;
    let cloud = connect(&[first, second]).await;
    let instance = create(&cloud).await.unwrap();
    assert_eq!(instance.provider_id.as_str(), "baremetalhost:///site/r2/uid-a");
    assert_eq!(create(&cloud).await.unwrap(), instance);
    assert_eq!(cloud.headroom().await.unwrap().unwrap(), "1 of 2 hosts are not claimed");
    let checks = cloud.check_hosts().await.unwrap();
    assert_eq!(checks[0].state.as_ref().unwrap_err().message, "it belongs to another");
    assert_eq!(checks[1].state.as_deref(), Ok("in use"));
    assert_eq!(cloud.console(&instance, &log_request(None, 1)).await.unwrap().text, "two\n");

    cloud.delete(&instance).await.unwrap();
    assert_eq!(free.lock().events, ["join", "clean"]);
    assert!(taken.lock().events.is_empty());
    assert_eq!(cloud.list().await.unwrap(), []);
    assert_eq!(
        cloud.check_hosts().await.unwrap()[1].state.as_deref(),
        Ok("free, kept for tenant acme")
    );
}

#[tokio::test(start_paused = true)]
async fn only_a_host_that_is_off_is_booted_from_its_image() {
    let installed = ["insert", "Cd", "On", "eject", "Hdd", "join", "clean", "ForceOff"];
    for (is_off, events) in [(true, &installed[..]), (false, &installed[5..])] {
        let (host, mut entry) =
            SimulatedHost { is_off, ..SimulatedHost::default() }.start("r1").await;
        entry["bmc"]["image"] = json!("http://127.0.0.1:1/installer.iso");
        let cloud = connect(&[entry]).await;
        cloud.delete(&create(&cloud).await.unwrap()).await.unwrap();
        assert_eq!(host.lock().events, events);
        let check = cloud.check_hosts().await.unwrap().remove(0);
        assert_eq!(check.state.as_deref(), Ok("off, kept for tenant acme"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_was_marked_stays_claimed_when_its_install_fails() {
    let (failing, first) =
        SimulatedHost { install_fails: true, ..SimulatedHost::default() }.start("r1").await;
    let (spare, second) = SimulatedHost::default().start("r2").await;
    let cloud = connect(&[first, second]).await;
    assert_eq!(create(&cloud).await.unwrap_err().message, "host r1: curl: no route");
    assert_eq!(power(&cloud).await, Power::Unfinished);
    failing.lock().install_fails = false;
    assert!(create(&cloud).await.unwrap().provider_id.as_str().contains("/r1/"));
    assert!(spare.lock().events.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_host_with_another_key_is_refused_and_not_claimed() {
    let (_, mut entry) = SimulatedHost::default().start("r1").await;
    entry["hostKey"] = json!(mock::key(8).public_key().to_openssh().unwrap());
    let cloud = connect(&[entry]).await;
    let fault = create(&cloud).await.unwrap_err();
    assert_eq!(fault.kind, FaultKind::Denied);
    assert!(fault.message.contains("another key than its hostKey"));
    assert_eq!(cloud.list().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_host_that_has_become_anothers_is_let_go_untouched() {
    let (host, mut entry) = SimulatedHost::default().start("r1").await;
    entry["bmc"]["image"] = json!("http://127.0.0.1:1/installer.iso");
    let cloud = connect(&[entry]).await;
    let instance = create(&cloud).await.unwrap();
    assert_eq!(cloud.headroom().await.unwrap_err().kind, FaultKind::Quota);
    host.lock().mark = Some("another".to_owned());
    cloud.delete(&instance).await.unwrap();
    assert_eq!(host.lock().events, ["join"]);
    assert_eq!(cloud.list().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_reboot_or_a_stop_goes_through_the_bmc_or_else_through_ssh() {
    for (has_bmc, events) in [
        (true, &["join", "ForceOff", "On", "ForceOff", "On", "retag"][..]),
        (false, &["join", "reboot", "stop", "retag"]),
    ] {
        let (host, mut entry) = SimulatedHost::default().start("r1").await;
        if !has_bmc {
            entry["bmc"] = Value::Null;
        }
        let cloud = connect(&[entry]).await;
        let instance = create(&cloud).await.unwrap();
        cloud.reboot(&instance).await.unwrap();
        assert!(
            matches!(power(&cloud).await, Power::Running { since } if since > instance.created)
        );
        cloud.stop(&instance).await.unwrap();
        cloud.start(&instance).await.unwrap();
        cloud.release(&instance).await.unwrap();
        assert_eq!(cloud.list().await.unwrap()[0].owner.store, StoreIdentity::nobody());
        assert_eq!(host.lock().events, events);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_bmc_that_answers_makes_a_host_count_as_stopped() {
    for (status, pause) in [(401, 600), (409, 30)] {
        let (host, entry) = SimulatedHost::default().start("r1").await;
        let cloud = connect(&[entry]).await;
        let instance = create(&cloud).await.unwrap();
        host.lock().is_off = true;
        host.lock().bmc_refusal = Some(status);
        assert_eq!(power(&cloud).await, instance.power);

        host.lock().bmc_refusal = None;
        let asked = host.lock().bmc_requests;
        advance(Duration::from_secs(pause - 5)).await;
        assert_eq!(power(&cloud).await, instance.power);
        assert_eq!(host.lock().bmc_requests, asked);
        advance(Duration::from_secs(5)).await;
        assert_eq!(power(&cloud).await, Power::Stopped);

        cloud.delete(&instance).await.unwrap();
        assert_eq!(host.lock().events, ["join", "On", "clean"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_does_not_answer_keeps_its_claim_and_counts_as_running() {
    let (host, entry) = SimulatedHost::default().start("r1").await;
    let cloud = connect(&[entry]).await;
    let instance = create(&cloud).await.unwrap();
    host.lock().is_silent = true;
    assert!(cloud.delete(&instance).await.unwrap_err().message.contains("remove it from the Site"));
    cloud.release(&instance).await.unwrap_err();
    assert_eq!(cloud.look_up(&machine_id("a")).await.unwrap(), [instance]);
}

#[tokio::test(start_paused = true)]
async fn a_host_whose_claim_was_lost_is_known_by_its_mark() {
    let (host, entry) = SimulatedHost::default().start("r1").await;
    let cloud = connect(&[entry]).await;
    create(&cloud).await.unwrap();
    cloud.store.claims("site", &Claims::clear).await.unwrap();
    assert!(cloud.look_up(&machine_id("a")).await.unwrap_err().message.contains("host r1"));
    assert!(cloud.look_up(&machine_id("b")).await.unwrap().is_empty());
    host.lock().is_silent = true;
    assert!(cloud.look_up(&machine_id("a")).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_released_host_serves_its_own_tenant_again_and_no_other_until_it_is_freed() {
    let (host, entry) = SimulatedHost::default().start("r1").await;
    let cloud = connect(&[entry]).await;
    for _ in 0..2 {
        cloud.delete(&create(&cloud).await.unwrap()).await.unwrap();
        let refusal = create_for(&cloud, "rival").await.unwrap_err().message;
        assert!(refusal.contains("site free") && !refusal.contains("acme"), "{refusal}");
        assert_eq!(cloud.list().await.unwrap(), []);
    }
    assert_eq!(host.lock().events, ["join", "clean", "join", "clean"]);
    cloud.store.status("site", &|status| status.used_hosts.clear()).await.unwrap();
    create_for(&cloud, "rival").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_host_that_was_not_cleaned_goes_to_nobody_however_free_it_looks() {
    for (mark, is_listed) in [(Some("edited"), true), (None, true), (None, false)] {
        let (host, entry) = SimulatedHost::default().start("r1").await;
        let mut cloud = connect(&[entry]).await;
        let instance = create(&cloud).await.unwrap();
        host.lock().mark = mark.map(str::to_owned);
        let mut hosts = cloud.hosts.clone();
        cloud.hosts.retain(|_| is_listed);
        cloud.delete(&instance).await.unwrap();

        host.lock().mark = None;
        hosts[0].name = "renamed".to_owned();
        cloud.hosts = hosts;
        for tenant in ["acme", "rival"] {
            assert_eq!(create_for(&cloud, tenant).await.unwrap_err().kind, FaultKind::Quota);
        }
        assert_eq!(host.lock().events, ["join"]);
        let check = cloud.check_hosts().await.unwrap().remove(0);
        assert!(check.state.unwrap_err().message.starts_with("in quarantine, since"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_passes_to_another_tenant_only_once_its_installer_has_erased_it() {
    let (host, mut entry) = SimulatedHost::default().start("r1").await;
    entry["bmc"]["image"] = json!("http://127.0.0.1:1/installer.iso");
    let cloud = connect(&[entry]).await;
    cloud.delete(&create(&cloud).await.unwrap()).await.unwrap();
    // Its last tenant set it to wake up, so that it would not be booted from the image.
    host.lock().is_off = false;
    assert!(create_for(&cloud, "rival").await.unwrap_err().message.contains("turn it off"));

    host.lock().is_off = true;
    host.lock().ignores_cd = true;
    assert!(create_for(&cloud, "rival").await.unwrap_err().message.contains("did not erase"));
    assert_eq!(host.lock().mark, None);

    host.lock().is_off = true;
    host.lock().ignores_cd = false;
    create_for(&cloud, "rival").await.unwrap();
    assert_eq!(cloud.status().await.unwrap().used_hosts["r1"].tenant.as_deref(), Some("rival"));
}

#[tokio::test(start_paused = true)]
async fn an_installer_boots_through_each_quirk_of_real_bmcs() {
    use mock::Quirk::*;
    let parameters =
        NeedsParameters(&["TransferProtocolType", "TransferMethod", "UserName", "Password"]);
    let mut failed = Vec::new();
    for quirk in [NoMediaActions, parameters, Supermicro, SettingsObject, WeakEtag, BrokenEtag] {
        let used = SimulatedHost {
            is_off: true,
            is_used: true,
            quirk: Some(quirk),
            ..SimulatedHost::default()
        };
        let (host, mut entry) = used.start("r1").await;
        entry["bmc"]["image"] = json!("http://127.0.0.1:1/installer.iso");
        let created = create(&connect(&[entry]).await).await;
        let host = host.lock();
        if created.is_err() || host.is_used || host.has_cd || host.boot_target != "Hdd" {
            failed.push(quirk);
        }
    }
    assert_eq!(failed, []);
}
