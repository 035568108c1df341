//! A new Node against what the autoscaler expected of it, and its drivers.

use stockman_api::quantity;

use super::*;

/// Each pool is asked what it expects while it has never had a machine.
fn every_machine_type_joins_as_expected(site: &str) {
    let host = Host::new();
    let shop = host.shop(site, &[]);
    let types =
        host.json(&format!("stockman get site/{site} -o json"))["spec"]["machineTypes"].take();
    for name in types.as_array().unwrap().iter().map(|own| own["name"].as_str().unwrap()) {
        let mut pool = autoscaled(name, name, 1);
        pool["spec"]["labels"] = json!({ "type": name });
        pool["spec"]["taints"] = json!([{ "key": "own", "value": name, "effect": "NoSchedule" }]);
        host.apply(&[pool], "--wait");
        let expected = host.json(&format!("stockman get nodepool/{name} -o json"))["status"]["autoscaling"]["expected"].take();
        let mut pod = with(&sleeper(name), "/spec/nodeSelector", json!({ "type": name }));
        pod["spec"]["tolerations"] = json!([{ "key": "own", "operator": "Exists" }]);
        pod["spec"]["containers"][0]["resources"] =
            json!({ "requests": { "ephemeral-storage": "1Gi" } });
        shop.send("create", &[pod]);
        let mut node = host.json(&shop.script(&format!("get node {} -o json", shop.node_of(name))));

        let labels = node["metadata"]["labels"].as_object_mut().unwrap();
        labels.remove("kubernetes.io/hostname").unwrap();
        assert_eq!(expected["labels"], json!(labels), "{name}");
        assert_eq!(expected["taints"], node["spec"]["taints"], "{name}");
        let amounts = |list: &Value| {
            let all = list.as_object().unwrap().iter();
            let all = all.map(|(name, amount)| {
                (name.clone(), quantity::parse(amount.as_str().unwrap()).unwrap())
            });
            Vec::from_iter(all.filter(|(_, amount)| *amount > 0))
        };
        assert_eq!(
            amounts(&expected["allocatable"]),
            amounts(&node["status"]["allocatable"]),
            "{name}"
        );
        assert_eq!(shop.workers().len(), 1);
        host.run(&format!("stockman delete nodepool/{name} --timeout 2m"));
    }
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn every_local_machine_type_joins_as_expected() {
    every_machine_type_joins_as_expected("local");
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn every_simulated_machine_type_joins_as_expected() {
    every_machine_type_joins_as_expected("sim");
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_driver_that_could_not_register_tries_again_and_its_node_is_not_ready_until_then() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({}))]);
    demo.send(
        "create",
        &refusing("csinodes", "has(object.spec.drivers) && object.spec.drivers != null", "not now"),
    );
    host.apply(&[pool(1, json!({}))], "");
    eventually("the Node is Ready", || demo.ready_nodes() == 1);
    let node = demo.workers().remove(0);
    assert_ne!(demo.waiting(&format!("machine/{node}")), "");
    host.why_says("nodepool/workers", &["the kubelet refuses the driver", "not now"]);
    demo.kubectl("delete validatingadmissionpolicybinding csinodes");
    demo.assert_settled_at(1);

    // The API server is away while a new kubelet registers it.
    let master = demo.masters().remove(0);
    demo.kubectl(&format!(
        r#"patch csinode {node} --type merge -p '{{"spec": {{"drivers": null}}}}'"#
    ));
    host.on(&master, "/opt/stockman/bin/nft 'add table ip away; add chain ip away in { type filter hook input priority -10; }; add rule ip away in iif != lo tcp dport 6443 reject with tcp reset'");
    host.on(&node, "sh -c ': > /var/log/stockman/agent.log; pkill -x kubelet'");
    eventually("it is refused", || {
        host.on(&node, "cat /var/log/stockman/agent.log").contains("refuses the driver")
    });
    host.on(&master, "/opt/stockman/bin/nft delete table ip away");
    demo.deploy_journal("default").add("mounted");
    demo.assert_settled_at(1);
}
