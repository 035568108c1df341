use jiff::Timestamp;
use serde_json::{Value, json};
use stockman_api::{Kind, ScopeKey, agent::Report};
use stockman_fixtures::objects::*;

use super::harness::*;
use crate::routes::Routes;

#[tokio::test]
async fn the_command_lines_routes_need_an_operator_and_pass_on_each_cause() {
    let manager = Manager::new();
    let mut initialized = cluster("a");
    initialized["status"]["initialized"] = json!(true);
    manager.put(&initialized);
    manager.put(&json!({
        "apiVersion": Kind::BackupPolicy.resource().api_version, "kind": "BackupPolicy",
        "metadata": { "name": "p" }, "spec": { "directory": "/backups", "every": "1h", "keep": 2 },
    }));
    let source = json!({ "policy": "p", "backup": "b" });
    for (line, body, status, said) in [
        ("GET /internal/instances", json!(null), 503, "instances"),
        ("POST /internal/site-check", json!("s"), 503, "check s"),
        ("POST /internal/adoption", machine("a", "m"), 200, "adoption"),
        (
            "POST /internal/plan",
            json!({ "documents": [["a.yaml", { "spec": 1 }]], "addons": [], "sets": [], "prune": false, "sight": "full" }),
            400,
            "kind",
        ),
        (
            "POST /internal/plan",
            json!({ "documents": [], "addons": [], "sets": [], "prune": false, "sight": "full" }),
            200,
            "machines",
        ),
        ("POST /internal/why-pod", json!(["web", null]), 404, "has a pod web"),
        ("GET /internal/backups/absent", json!(null), 404, "no BackupPolicy absent"),
        ("GET /internal/backups/p", json!(null), 503, "list"),
        ("POST /internal/backups/p", json!(""), 200, "back up Some("),
        ("POST /internal/backups/p", json!("no such folder"), 200, "[]"),
        ("POST /internal/restore-check/a", source.clone(), 400, "check a"),
        ("POST /internal/verify", source.clone(), 400, "verify"),
        ("POST /internal/backup-owner", source.clone(), 400, "owner"),
        ("POST /internal/volume-fates", json!({ "source": source }), 400, "volumes"),
        ("POST /internal/cluster-draft", json!({ "source": source }), 400, "draft"),
        ("POST /internal/cluster-from-backup", json!({ "source": source }), 400, "create"),
        ("POST /internal/takeover", json!(null), 503, "confirm"),
        ("POST /internal/claim", json!(null), 503, "claim"),
        ("POST /internal/images/a", json!("text"), 400, "archive"),
        ("POST /internal/images/c", json!(null), 404, "has no Cluster"),
    ] {
        for caller in [STRANGER, agent_of("a")] {
            assert_eq!(manager.call(&caller, line, body.clone()).await.0, 403, "{line}");
        }
        let reply = manager.call(&operator(), line, body.clone()).await;
        assert!(reply.0 == status && reply.1.contains(said), "{line}: {reply:?}");
        let from_a_cloud =
            send(&manager.routes.agents, &operator(), "127.0.0.1:9", line, Vec::new()).await;
        assert_eq!(from_a_cloud.0, 404);
    }
    manager.state.update_unscoped(|fleet| fleet.paused = true);
    assert_eq!(
        manager.call(&operator(), "POST /internal/backups/p", json!("no such folder")).await.0,
        503
    );
}

#[tokio::test]
async fn a_pod_whose_name_is_in_two_clusters_needs_a_namespace() {
    let manager = Manager::new();
    for namespace in ["a", "b"] {
        let pod =
            json!({ "metadata": { "namespace": "shop", "name": "web", "uid": "u" }, "spec": {} });
        manager.state.update_scope(namespace, |scope| {
            scope.demand.get_or_insert_default().see(
                stockman_planner::scheduling::Source::Pod,
                &pod,
                true,
            )
        });
    }
    for (within, is_ambiguous) in
        [(None, true), (Some("shop"), true), (Some("a"), false), (Some("b/shop"), false)]
    {
        let (_, said) =
            manager.call(&operator(), "POST /internal/why-pod", json!(["web", within])).await;
        assert_eq!(said.ends_with("-n: a/shop, b/shop"), is_ambiguous, "{said}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_console_stands_in_only_for_a_silent_agents_own_log() {
    let manager = Manager::new();
    let logs = async |component: &str| {
        let line = format!("GET /internal/logs/a/m?component={component}&lines=1");
        manager.call(&operator(), &line, Value::Null).await
    };
    assert_eq!(logs("agent").await.0, 404);
    manager.state.listed("site", Ok((None, vec![instance(id("a", "m"), identity(1))])));
    assert_eq!(parsed(logs("agent").await)["text"], "from the console");
    assert_eq!(logs("kubelet").await.0, 503);
}

#[tokio::test]
async fn an_images_progress_is_what_each_worker_reports() {
    let manager = Manager::new();
    let image = load_image(&manager, "a").await;
    manager.put(&machine("a", "not-joined"));
    let path = format!("/internal/images/a/{image}");
    let progress =
        async || parsed(manager.call(&operator(), &format!("GET {path}"), Value::Null).await);
    let report = |error: Option<String>| {
        manager.view.agent_reported(
            &id("a", "m"),
            Report { images: [(image, error)].into(), ..Report::default() },
        );
    };
    assert_eq!(progress().await, json!({ "done": [], "pending": ["m"], "failed": {} }));
    report(Some("full".into()));
    assert_eq!(progress().await["failed"], json!({ "m": "full" }));
    report(None);
    assert_eq!(progress().await["done"], json!(["m"]));

    let mut agent = manager.view.subscribe_to_node_config(&id("a", "m")).unwrap();
    parsed(manager.call(&operator(), &format!("DELETE {path}"), Value::Null).await);
    tokio::time::timeout(std::time::Duration::from_secs(60), agent.changed()).await.unwrap();
    assert_eq!(
        manager.call(&agent_of("a"), &format!("GET /agent/v1/files/{image}"), Value::Null).await.0,
        404
    );
}

#[tokio::test]
async fn metrics_and_the_cause_of_unreadiness_stay_on_loopback() {
    let manager = Manager::new();
    let get = async |router, from: &str, path: &str| {
        send(router, &STRANGER, from, &format!("GET {path}"), Vec::new()).await
    };
    let Routes { all, monitoring, .. } = &manager.routes;
    let near = "127.0.0.1:9";
    let far = "192.0.2.1:9";
    assert_eq!(get(all, near, "/metrics").await, (200, "simulated metrics".into()));
    assert_eq!(get(all, far, "/metrics").await.0, 403);
    assert_eq!(get(monitoring, far, "/metrics").await.0, 200);
    assert_eq!(get(all, near, "/readyz").await, (503, "\"starting\"".into()));
    assert_eq!(get(all, far, "/readyz").await, (503, String::new()));
    manager.state.finish_listing(Timestamp::now());
    for scope in [ScopeKey::Global, ScopeKey::namespaced("a"), ScopeKey::namespaced("b")] {
        manager.state.confirm_statuses(&scope);
    }
    assert_eq!(get(all, far, "/readyz").await.0, 200);

    let standby = Routes::standby(false);
    assert_eq!(get(&standby.all, near, "/readyz").await.0, 503);
    assert_eq!(get(&standby.all, near, "/agent/v1/program").await.0, 421);
    assert!(get(&standby.monitoring, far, "/metrics").await.1.contains("stockman_leader 0"));
}

#[tokio::test]
async fn the_operators_changes_are_audited_with_their_cluster_and_no_secret() {
    let manager = Manager::new();
    let last_line = || -> Value {
        let files = std::fs::read_dir(manager.home.path().join("audit")).unwrap();
        let newest = files.map(|file| file.unwrap().path()).max().unwrap();
        std::fs::read_to_string(newest).unwrap().lines().last().unwrap().parse().unwrap()
    };
    let source = json!({ "policy": "p", "backup": "b" });
    manager.call(&operator(), "POST /internal/restore-check/a", source).await;
    let line = last_line();
    assert_eq!(line["subject"], operator().0.unwrap().user);
    assert_eq!(line["cluster"], cluster("a")["metadata"]["name"]);
    assert_eq!(line["arguments"], json!({ "policy": "p", "backup": "b" }));

    manager.call(&operator(), "POST /internal/revocations", json!({ "id": "open-sesame" })).await;
    let line = last_line();
    assert!(line["status"] == 400 && !line.to_string().contains("open-sesame"), "{line}");
    manager.call(&operator(), "POST /internal/why-pod", json!(["web", null])).await;
    assert_eq!(last_line(), line);
    manager.call(&STRANGER, "POST /internal/claim", Value::Null).await;
    assert_eq!((&last_line()["status"], &last_line()["subject"]), (&json!(403), &Value::Null));
}
