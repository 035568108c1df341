//! The tasks that write to a cluster or to the store.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Secret};
use serde_json::{Value, json};
use stockman_api::{ClusterUid, Digest, FaultKind, MachineUid, agent::Identity, keys};
use stockman_fixtures::objects::*;
use stockman_planner::{AddonFinding, Addons, Claim, Task};
use stockman_state::Operations;

use super::harness::*;
use crate::observe::nodes::summarise;

fn pod(name: &str, node: &str) -> Value {
    let volumes =
        json!([{ "name": "v", "persistentVolumeClaim": { "claimName": "c" } }, { "name": "w" }]);
    core("Pod", name, json!({ "spec": { "nodeName": node, "containers": [], "volumes": volumes } }))
}

#[tokio::test]
async fn a_node_is_updated_only_as_it_was_seen_and_keeps_others_labels() {
    let manager = Manager::new();
    let labels = json!({ "metadata": { "labels": { "old": "1", "theirs": "1" } } });
    manager.cluster.put(&core("Node", "m", labels));
    let read = || summarise(manager.cluster.get::<Node>("m").unwrap());
    let seen = read();
    let mut to = seen.shape.clone();
    to.labels.remove("old");
    to.cordoned = true;
    let task = Task::UpdateNode {
        machine: id("a", "m"),
        node: "m".into(),
        resource_version: seen.resource_version,
        from: seen.shape,
        to: to.clone(),
    };
    manager.attempt(task.clone()).await.unwrap();
    assert_eq!(read().shape, to);
    assert!(manager.attempt(task).await.is_err());

    for (node, exists) in [("m", true), ("absent", false)] {
        manager.attempt(Task::ReadNode { machine: id("a", "m"), node: node.into() }).await.unwrap();
        assert_eq!(
            manager
                .scope()
                .node_readings
                .get(&MachineUid::from("a-m"))
                .unwrap()
                .conditions
                .is_some(),
            exists
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_eviction_names_its_cause_and_a_slow_one_times_out() {
    let manager = Manager::new();
    manager.cluster.put(&pod("shop/web", "m"));
    manager.cluster.put(&pod("shop/elsewhere", "other"));
    manager.attempt(Task::ListPods { machine: id("a", "m") }).await.unwrap();
    let listed = || manager.scope().pods.get(&MachineUid::from("a-m")).unwrap().pods.clone();
    let [web] = listed().try_into().unwrap();
    assert_eq!((&*web.name, web.claims, web.belongs_to_node), ("web", 1, false));

    manager.cluster.refuse_evictions("the budget allows none");
    let refusal = manager.attempt(Task::Evict(web.clone())).await.unwrap_err();
    assert_eq!((refusal.kind, &*refusal.message), (FaultKind::Throttled, "the budget allows none"));
    manager.cluster.heal();
    manager.cluster.delay_next("create pods/eviction", 1, Duration::from_secs(60));
    assert_eq!(
        manager.attempt(Task::Evict(web.clone())).await.unwrap_err().message,
        "the request timed out"
    );
    assert_eq!(listed()[0].deadline, None);
    manager.attempt(Task::Evict(web)).await.unwrap();
    assert!(listed()[0].deadline.is_some());
}

#[tokio::test]
async fn a_machine_is_released_with_its_node_and_pods_but_not_with_another_servers() {
    let manager = Manager::new();
    manager.cluster.put(&core("Node", "m", json!({ "spec": { "providerID": "simulated:m" } })));
    manager.cluster.put(&pod("shop/web", "m"));
    manager
        .attempt(Task::ForgetNode { machine: id("a", "m"), provider_id: Some("other".into()) })
        .await
        .unwrap();
    assert!(manager.cluster.take_writes().is_empty());

    let mut held = machine("a", "m");
    held["metadata"]["finalizers"] = json!([keys::MACHINE_FINALIZER, "hooks.test/theirs"]);
    manager.put(&held);
    manager.attempt(Task::ReleaseWithNode { machine: id("a", "m") }).await.unwrap();
    assert_eq!(manager.cluster.take_writes(), ["delete nodes m", "delete pods shop/web"]);
    assert_eq!(
        manager.store.get_json("machines", "a/m").unwrap()["metadata"]["finalizers"],
        json!(["hooks.test/theirs"])
    );
}

#[tokio::test]
async fn credentials_are_made_once_rotated_once_and_deleted_past_their_finalizer() {
    let manager = Manager::new();
    let create = Task::CreateCredentials { cluster: "main".into(), uid: "a-main".into() };
    manager.attempt(create.clone()).await.unwrap();
    let authority =
        || manager.context.cluster_credentials("a").unwrap().ca.certificate().to_owned();
    let first = authority();
    manager.attempt(create).await.unwrap();
    assert_eq!(authority(), first);
    manager.store.take_writes();
    for (from, generation) in [(1, 2), (1, 2), (1, 3)] {
        let rotate = Task::RotateAuthorities {
            cluster: "main".into(),
            uid: "a-main".into(),
            from,
            generation,
        };
        manager.attempt(rotate).await.unwrap();
        assert_eq!(manager.scope().authority().unwrap().generation, 2);
    }
    assert_eq!(manager.store.take_writes().len(), 1);

    for with_volumes in [false, true] {
        manager
            .attempt(Task::DeleteCredentials { uid: "a-main".into(), with_volumes })
            .await
            .unwrap();
        assert_eq!(manager.provider.take_calls().contains(&"remove a/*".to_owned()), with_volumes);
        assert!(
            manager.store.list::<Secret>().is_empty() && manager.scope().credentials.is_empty()
        );
    }
}

#[tokio::test]
async fn a_volume_is_made_for_a_claim_that_it_suits_and_goes_only_once_released() {
    let manager = Manager::new();
    manager.cluster.put(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": { "name": "disk" },
        "provisioner": keys::VOLUME_DRIVER, "reclaimPolicy": "Delete",
    }));
    let provide = async |mode: &str, uid: &str| {
        let spec = json!({ "accessModes": [mode], "storageClassName": "disk", "resources": { "requests": { "storage": "1Ki" } } });
        manager.cluster.put(&core(
            "PersistentVolumeClaim",
            "shop/data",
            json!({ "metadata": { "uid": "u" }, "spec": spec }),
        ));
        manager
            .attempt(Task::ProvideVolume(Claim {
                namespace: "shop".into(),
                name: "data".into(),
                uid: uid.into(),
            }))
            .await
    };
    assert_eq!(provide("ReadWriteMany", "u").await.unwrap_err().kind, FaultKind::Invalid);
    provide("ReadWriteOnce", "of-an-earlier-claim").await.unwrap();
    assert_eq!(manager.cluster.take_writes(), ["create events shop/pvc-u"]);
    for _ in 0..2 {
        provide("ReadWriteOnce", "u").await.unwrap();
        assert_eq!(manager.provider.take_calls(), ["create a/pvc-u 1024"]);
    }

    manager.attempt(Task::DeleteVolume("pvc-u".into())).await.unwrap();
    assert!(manager.provider.take_calls().is_empty());
    let mut volume = manager.cluster.get_json("persistentvolumes", "pvc-u").unwrap();
    volume["status"] = json!({ "phase": "Released" });
    manager.cluster.put(&volume);
    manager.attempt(Task::DeleteVolume("pvc-u".into())).await.unwrap();
    assert_eq!(manager.provider.take_calls(), ["remove a/pvc-u"]);
    assert_eq!(manager.cluster.get_json("persistentvolumes", "pvc-u"), None);
}

#[tokio::test]
async fn the_oldest_nodes_get_the_free_pod_ranges_until_none_is_left() {
    let manager = Manager::new();
    let created = |second| json!({ "metadata": { "creationTimestamp": format!("2020-01-01T00:00:0{second}Z") } });
    manager.cluster.put(&core("Node", "has", json!({ "spec": { "podCIDRs": ["10.244.0.0/24"] } })));
    for index in 0..32 {
        manager.cluster.put(&core("Node", &format!("new-{index}"), created(2)));
    }
    manager.cluster.put(&core("Node", "old", created(1)));
    assert_eq!(
        manager.attempt(Task::AssignPodRanges).await.unwrap_err().kind,
        FaultKind::NoCapacity
    );
    assert_eq!(manager.cluster.take_writes()[..2], ["patch nodes old", "patch nodes new-0"]);
    let nodes = manager.cluster.list::<Node>();
    let ranges = nodes.iter().filter_map(|node| node.spec.as_ref()?.pod_cidrs.as_ref());
    let mut starts: Vec<_> = ranges.flatten().map(|range| range.split('/').next()).collect();
    starts.sort();
    assert!(starts.windows(2).all(|pair| pair[0] != pair[1]), "{starts:?}");
}

#[tokio::test]
async fn a_service_gets_its_address_unless_it_has_gone() {
    let manager = Manager::new();
    manager.cluster.put(&core("Service", "shop/web", json!({})));
    for name in ["web", "gone"] {
        let task = Task::PublishAddress {
            namespace: "shop".into(),
            name: name.into(),
            address: Some([10, 0, 0, 9].into()),
        };
        manager.attempt(task).await.unwrap();
    }
    let service = manager.cluster.get_json("services", "shop/web").unwrap();
    assert_eq!(service["status"]["loadBalancer"]["ingress"][0]["ip"], "10.0.0.9");
}

fn default_account() -> serde_json::Value {
    core("ServiceAccount", "default/default", json!({}))
}

#[tokio::test(start_paused = true)]
async fn a_new_cluster_is_not_ready_before_its_controllers_have_made_pods_and_roles_work() {
    let manager = Manager::new();
    let lacking = async || {
        let installed =
            manager.attempt(Task::InstallAddons(Addons { restore_generation: 0 })).await;
        assert_eq!(manager.scope().addons.is_some(), installed.is_ok());
        installed.err().map(|fault| fault.message).unwrap_or_default()
    };
    let put_role = |name: &str, verbs: &[&str]| {
        let rules: Vec<_> = verbs.iter().map(|verb| json!({ "verbs": [verb] })).collect();
        let role = json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": { "name": name }, "aggregationRule": {}, "rules": rules });
        manager.cluster.put(&role);
    };
    put_role("view", &[]);
    put_role("edit", &["create"]);
    assert!(lacking().await.ends_with("make the default ServiceAccount"));
    manager.cluster.put(&default_account());
    assert!(lacking().await.ends_with("fill the ClusterRole view"));
    put_role("view", &["list"]);
    assert!(lacking().await.ends_with("fill the ClusterRole edit"));
    put_role("edit", &["create", "list"]);
    assert_eq!(lacking().await, "");
}

#[tokio::test]
async fn core_addons_are_put_right_except_for_what_users_may_edit() {
    let manager = Manager::new();
    manager.cluster.put(&default_account());
    let install = async || {
        manager.attempt(Task::InstallAddons(Addons { restore_generation: 0 })).await.unwrap();
        let writes = manager.cluster.take_writes().join(" ");
        ["services", "configmaps", "storageclasses"].map(|plural| writes.contains(plural))
    };
    assert_eq!(install().await, [true; 3]);
    assert_eq!(install().await, [true, false, false]);
    assert!(manager.scope().addons.is_some());
}

#[tokio::test]
async fn agents_get_rights_only_on_the_built_in_network_and_anothers_cluster_gets_nothing_else() {
    let written = async |is_external: bool, built_in: bool| {
        let manager = Manager::new();
        manager.cluster.put(&default_account());
        let mut cluster = cluster("a");
        cluster["spec"]["network"] = json!({ "builtIn": built_in });
        cluster["spec"]["kubeconfigSecret"] = json!(is_external.then_some("access"));
        manager.put(&cluster);
        manager.attempt(Task::InstallAddons(Addons { restore_generation: 0 })).await.unwrap();
        let writes = manager.cluster.take_writes();
        let rights = writes.iter().filter(|write| write.contains("network-policy")).count();
        (rights, writes.len() > rights)
    };
    assert_eq!(written(false, true).await, (2, true));
    assert_eq!(written(false, false).await, (0, true));
    assert_eq!(written(true, true).await, (2, false));
}

#[tokio::test]
async fn an_object_without_stockmans_label_is_neither_changed_nor_deleted() {
    let manager = Manager::new();
    let [ours, theirs] = ["ours", "theirs"].map(|name| core("Namespace", name, json!({})));
    manager.cluster.put(&theirs);
    let task =
        |wanted, unwanted| Task::Keep { uid: "u".into(), source: Digest::of(""), wanted, unwanted };
    let refusal = manager.attempt(task(vec![ours.clone(), theirs.clone()], vec![])).await;
    assert_eq!(refusal.unwrap_err().kind, FaultKind::Invalid);
    assert!(manager.scope().kept.is_empty());
    manager.attempt(task(vec![], vec![ours, theirs])).await.unwrap();
    assert_eq!(manager.cluster.take_writes(), ["patch namespaces ours", "delete namespaces ours"]);
    assert!(manager.scope().kept.contains_key("u"));
}

#[tokio::test]
async fn a_remediation_request_is_cloned_from_its_template_once() {
    let manager = Manager::new();
    let custom = |kind: &str, name: &str, spec: Value| {
        json!({
            "apiVersion": "repair.test/v1", "kind": kind, "metadata": { "namespace": "a", "name": name }, "spec": spec,
        })
    };
    manager.store.put(&custom("Fix", "other", json!({})));
    manager.store.put(&custom(
        "FixTemplate",
        "t",
        json!({ "template": { "spec": { "how": "gently" } } }),
    ));
    let template = json!({ "apiVersion": "repair.test/v1", "kind": "FixTemplate", "name": "t" });
    for wanted in [true, true, false, false] {
        let template = serde_json::from_value(template.clone()).unwrap();
        manager
            .attempt(Task::Remediation { machine: id("a", "m"), template, wanted })
            .await
            .unwrap();
        let how =
            manager.store.get_json("fixes", "a/m").map(|request| request["spec"]["how"].clone());
        assert_eq!(how, wanted.then(|| json!("gently")));
        assert_eq!(manager.scope().remediations.get(&MachineUid::from("a-m")), Some(&wanted));
    }
}

#[tokio::test]
async fn an_addon_is_not_blamed_while_helm_or_the_cluster_is_missing() {
    let manager = Manager::new();
    manager
        .attempt(Task::CreateCredentials { cluster: "main".into(), uid: "a-main".into() })
        .await
        .unwrap();
    let addon = Box::new(stockman_api::Addon { name: "web".into(), ..Default::default() });
    let about = Digest::of("");
    let wanted = Some((addon.clone(), about));
    manager
        .attempt(Task::SurveyAddon { name: "web".into(), namespace: "apps".into(), wanted })
        .await
        .unwrap();
    let survey = manager.scope().addon_surveys.get("web").cloned().unwrap();
    assert!(
        survey.installed.is_empty() && survey.rendered.is_none() && survey.about == Some(about)
    );

    let cause = async |task| {
        manager.attempt(task).await.unwrap();
        match &manager.scope().addon_reports.get("web").unwrap().finding {
            AddonFinding::Unreachable(cause) => cause.clone(),
            other => panic!("{other:?}"),
        }
    };
    let install = Task::KeepAddon { addon, about, spare: vec![], take_over: vec![] };
    assert_eq!(cause(install).await, "Helm has not been fetched yet");
    manager.context.cluster_clients.lock().clear();
    let remove = Task::RemoveAddon { name: "web".into(), namespace: "apps".into(), spare: vec![] };
    assert_eq!(cause(remove).await, "the cluster's API server does not answer");
}

#[tokio::test(start_paused = true)]
async fn a_signing_request_is_approved_and_then_removed_even_if_nobody_signs() {
    let manager = Manager::new();
    let signed =
        manager.operations().sign_in_cluster("a", Identity::KubeletServer, "request").await;
    assert!(
        signed.unwrap_err().message.contains("signer kubernetes.io/kubelet-serving did not sign")
    );
    let writes = manager.cluster.take_writes();
    let verbs: Vec<_> = writes.iter().map(|write| write.split(' ').next().unwrap()).collect();
    assert_eq!(verbs, ["create", "patch", "delete"]);
}

#[tokio::test]
async fn a_failed_update_is_read_from_the_agents_log() {
    let manager = Manager::new();
    manager.simulate_agent("m", |_, _| Ok(json!({ "text": "error: no such file\n", "end": 20 })));
    manager.attempt(Task::ReadAgentLog { machine: id("a", "m"), offset: Some(0) }).await.unwrap();
    let reading = manager.scope().agent_logs.get(&MachineUid::from("a-m")).cloned().unwrap();
    assert_eq!(
        (reading.end, reading.failure.as_deref()),
        (20, Some("the agent exited: no such file"))
    );
}

#[tokio::test]
async fn a_damaged_catalogue_needs_a_person() {
    let fetched = Manager::new().attempt(Task::FetchPrograms("1.34.1".parse().unwrap())).await;
    assert_eq!(fetched.unwrap_err().kind, FaultKind::Invalid);
}

#[tokio::test]
async fn a_kubeconfig_counts_as_credentials_only_once_it_is_usable() {
    let manager = Manager::new();
    let read =
        || manager.attempt(Task::ReadKubeconfig { uid: "a-main".into(), secret: "k".into() });
    let put = |server: &str| {
        let kubeconfig = json!({
            "current-context": "c",
            "contexts": [{ "name": "c", "context": { "cluster": "k", "user": "u" } }],
            "clusters": [{ "name": "k", "cluster": { "server": server, "certificate-authority-data": "Y2E=" } }],
            "users": [{ "name": "u", "user": { "token": "t" } }],
        });
        let text = k8s_openapi::ByteString(kubeconfig.to_string().into());
        manager.store.put(&core("Secret", "a/k", json!({ "data": { "kubeconfig": text } })));
    };
    assert!(read().await.unwrap_err().message.starts_with("Secret k: it does not exist"));
    put("http://other.test");
    assert_eq!(read().await.unwrap_err().kind, FaultKind::Invalid);
    assert!(manager.scope().credentials.is_empty());
    put("https://other.test/");
    read().await.unwrap();
    assert!(manager.scope().credentials.contains(&ClusterUid::from("a-main")));
}
