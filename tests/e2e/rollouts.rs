//! Replacing real nodes, and saying why that waits.

use crate::harness::*;

fn demo_with(host: &Host, from: &str, to: &str) {
    let demo = std::fs::read_to_string(repository().join("examples/demo.yaml")).unwrap();
    host.write("changed.yaml", demo.replace(from, to));
}

#[test]
fn a_new_machine_type_rolls_out_as_planned_while_a_service_answers() {
    let host = Host::new();
    let demo = host.demo();
    demo.deploy_hello();
    demo.kubectl("create poddisruptionbudget hello --selector app=hello --min-available 1");
    let old = demo.workers();
    // On a node of its own, which the rollout leaves alone.
    let aside = "{apiVersion: stockman.dev/v1alpha1, kind: NodePool, metadata: {name: aside}, spec: {machineType: small, taints: [{key: aside, effect: NoSchedule}]}}";
    host.run(&format!("stockman apply --wait -f - <<< '{aside}'"));
    demo.start_asking(&demo.nodes()[0]);
    assert_eq!(host.run(r#"stockman plan -f "$REPO/examples/demo.yaml""#), "No changes.");

    demo_with(&host, "small", "medium");
    let printed = host.attempt("stockman plan -f changed.yaml");
    assert_eq!(printed.status.code(), Some(3));
    assert_says(
        &String::from_utf8_lossy(&printed.stdout),
        &[&old[0], "nodepool/workers spec.machineType", "2 to replace"],
    );
    let plan = host.json("stockman plan -f changed.yaml -o json || true");
    let planned = |field: &str| -> Vec<String> {
        plan["machines"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| change[field].as_str().unwrap().to_owned())
            .collect()
    };
    assert_eq!((planned("action"), planned("machine")), (words("replace replace"), old.clone()));
    assert_eq!(demo.workers().len(), 3, "`plan` changed something");

    let answered = demo.answers();
    host.run("stockman apply -f changed.yaml --wait --timeout 3m");
    demo.assert_settled_at(3);
    let of_pool = |label: &str| {
        demo.select("nodes -l stockman.dev/pool=workers", &format!(".metadata.labels.{label}"))
    };
    assert_eq!(of_pool(r"node\.kubernetes\.io/instance-type"), planned("machineType"));
    let (mut zones, mut planned_zones) =
        (of_pool(r"topology\.kubernetes\.io/zone"), planned("zone"));
    zones.sort();
    planned_zones.sort();
    assert_eq!(zones, planned_zones);
    assert!(demo.workers().iter().all(|machine| !old.contains(machine)));
    assert_eq!(host.run("grep -c 'Create machine/workers' home/logs/manager.log"), "4");
    assert!(demo.answers() > answered + 10);

    host.run("stockman pause pool/workers; stockman undo pool/workers --wait");
    assert_says(&host.run("stockman why nodepool/workers"), &["paused", "stockman resume"]);
    assert_says(&host.run("stockman get pool/workers"), &["small"]);
    assert_eq!(of_pool(r"node\.kubernetes\.io/instance-type"), ["medium", "medium"]);
    host.run("stockman undo pool/workers; stockman resume pool/workers --wait");
    assert_eq!(host.run("stockman plan -f changed.yaml"), "No changes.");
}

#[test]
fn why_names_the_hook_and_then_the_budget_that_hold_a_machine() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let old = demo.workers().remove(0);
    demo.pod_on(&old, "db", "sleep 1d");
    demo.kubectl("create poddisruptionbudget keep-db --selector run=db --min-available 1");
    let hooks = |list: &str| {
        format!(
            r#"patch machine {old} --type merge -p '{{"spec":{{"lifecycleHooks":{{"preDrain":{list}}}}}}}'"#
        )
    };
    demo.admin(&hooks(r#"[{"name":"backup","owner":"storage-team"}]"#));
    assert_eq!(host.run("stockman why cluster/demo"), "cluster/demo is waiting for nothing.");

    let why = || host.run("stockman why cluster/demo");
    host.run(&format!("stockman replace machine/{old}"));
    eventually("why names the hook", || why().contains("hook backup"));
    assert_says(
        &why(),
        &["nodepool/workers", &format!("machine/{old}"), "storage-team", "What to do"],
    );
    let another = hooks(r#"[{"name":"late","owner":"someone"}]"#);
    assert_says(
        &host.fails(&format!("kubectl --kubeconfig admin.conf -n demo {another}")),
        &["can only be removed"],
    );

    demo.admin(&hooks("null"));
    eventually("why names the budget", || why().contains("keep-db"));
    assert_says(&why(), &["pod default/db"]);
    assert_says(
        &host.fails("stockman scale pool/workers --replicas 1 --wait --timeout 1s"),
        &["pod default/db", "keep-db"],
    );
    demo.kubectl("delete poddisruptionbudget keep-db");
    host.run("stockman scale pool/workers --replicas 1 --wait --timeout 3m");
    demo.assert_settled_at(1);

    let new = demo.workers().remove(0);
    let boot = || demo.select("nodes", ".status.nodeInfo.bootID");
    let before = boot();
    host.run(&format!("stockman reboot machine/{new} --wait --timeout 3m"));
    assert!(
        new != old && boot() != before && demo.select("nodes", ".spec.unschedulable").is_empty()
    );
}
