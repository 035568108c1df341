//! What every cloud's provider has to do, as seen from the cloud's side.

use std::time::Duration;

pub use super::infrastructure::load_balancer_follows_a_rollout;
pub use super::site_init::site_init_passes_the_check;
use super::*;

pub fn holds(cloud: &Cloud) {
    assert_says(
        &cloud.host.run("stockman site check cloud"),
        &["ok    access", "ok    machine type small"],
    );
    cloud.assert_clean();
    cloud.apply(&[cluster()], "--wait");
    machines_come_and_go(cloud);
    wrong_credentials_lose_no_machine(cloud);
    cloud.host.run("stockman delete nodepool/workers --timeout 3m");
    cloud.assert_clean();
    faults_and_crashes_leave_one_server_each(cloud);
    cloud.host.fails(&format!("stockman get all -o yaml | grep -F {PASSWORD} - *.log"));
}

fn machines_come_and_go(cloud: &Cloud) {
    let host = &cloud.host;
    cloud.apply(&[pool(3)], "");
    let names = cloud.settled_at(3);
    let booted = |name: &str| {
        cloud
            .server(name)
            .to_string()
            .split("stockman-booted")
            .nth(1)
            .map(|rest| rest[..45].to_owned())
    };
    let before = booted(&names[0]);
    host.run(&format!("stockman reboot machine/{}", names[0]));
    eventually("it has been rebooted", || booted(&names[0]) != before);

    cloud.shell(&format!("peer stop {}", names[1]));
    // A host cannot vanish.
    if cloud.peer.site["provider"] != "baremetal" {
        cloud.shell(&format!("peer destroy {}", names[2]));
        eventually("the lost one is replaced", || {
            cloud.machines().iter().all(|machine| machine["metadata"]["name"] != names[2])
        });
    }
    assert!(cloud.settled_at(3).contains(&names[1]), "the stopped one is started");

    // Its server is then an orphan.
    let orphan = cloud.server(&names[0])["id"].take();
    let kubectl = "kubectl --kubeconfig admin.conf -n demo";
    let strip = r#"-p '{"metadata": {"finalizers": null}}' --type merge"#;
    host.run(&format!("kill -STOP $(pgrep -f '^stockman serve'); {kubectl} delete machine {0} --wait=false; {kubectl} patch machine {0} {strip}; kill -CONT $(pgrep -f '^stockman serve')", names[0]));
    cloud.settled_at(3);
    // Its replacement may have its name, which in some clouds is all that an ID holds.
    let machines = cloud.machines();
    let is_new = |server: &Value| {
        let mut uids = machines.iter().map(|machine| machine["metadata"]["uid"].as_str().unwrap());
        server["id"] != orphan || uids.any(|uid| server.to_string().contains(uid))
    };
    assert!(cloud.servers().iter().all(is_new));
}

fn wrong_credentials_lose_no_machine(cloud: &Cloud) {
    let before = cloud.settled_at(3);
    let wrong: Value = cloud
        .peer
        .secret
        .to_string()
        .replace(PASSWORD, "wrong")
        .replace("aws_secret", "no")
        .parse()
        .unwrap();
    let replace = |files: &Value| {
        cloud.host.write("secret.json", cloud.secret(files).to_string());
        cloud.host.run("kubectl --kubeconfig admin.conf replace -f secret.json");
    };
    replace(&wrong);
    cloud.why_says(
        "nodepool/workers",
        &["cannot reach Site cloud", "Secret", "stockman site check cloud"],
    );
    assert_says(&cloud.host.fails("stockman site check cloud >&2"), &["FAIL  access"]);
    replace(&cloud.peer.secret);
    cloud.why_says("nodepool/workers", &["joining"]);
    assert_eq!(cloud.settled_at(3), before);
}

fn faults_and_crashes_leave_one_server_each(cloud: &Cloud) {
    cloud.through_faults_and_crashes(|| cloud.apply(&[pool(4)], ""), || cloud.settled_at(4));
    // Some are then deleted while they are still being made.
    let grow_and_shrink = || {
        cloud.apply(&[pool(7)], "");
        std::thread::sleep(Duration::from_secs(1));
        cloud.apply(&[pool(0)], "");
    };
    cloud.through_faults_and_crashes(grow_and_shrink, || cloud.settled_at(0));
    cloud.host.run("stockman delete nodepool/workers --timeout 3m");
    cloud.assert_clean();
}

/// The user data, as the cloud holds it, makes a node of the guest. The other node needs less time.
pub fn cloud_init_joins(cloud: &Cloud) {
    cloud.apply(&[pool(2)], "");
    for (name, server) in cloud.settled_at(2).iter().zip(["guest", "blank"]) {
        cloud.boot(name, server);
    }
    cloud.await_ready(&[pool(2)]);
    let demo = cloud.host.cluster("demo");
    let ids: Vec<Value> =
        cloud.machines().iter().map(|machine| machine["spec"]["providerID"].clone()).collect();
    assert_eq!(json!(demo.select("nodes", ".spec.providerID")), json!(ids));
    assert_says(&demo.select("nodes", ".status.nodeInfo.kernelVersion")[0], &["cloud-amd64"]);
    demo.deploy_hello();
    let nodes = demo.nodes();
    demo.pod_on(&nodes[0], "client", "sleep 1000");
    eventually("the other node's pod answers", || {
        demo.fetch("client", "http://hello").contains(&nodes[1])
    });
    demo.kubectl("delete pod/client deployment/hello --grace-period 1");
    cloud.host.run("stockman delete nodepool/workers --timeout 3m; kill $(cat guest.pid)");
    cloud.assert_clean();
}

/// A Machine that names something wrongly fails with that name, and leaves nothing.
pub fn refuses(cloud: &Cloud, good: &Value, mistakes: &[(&str, Value, &str)]) {
    for (pointer, value, message) in mistakes {
        cloud.apply(&[machine("wrong", with(good, pointer, value.clone()))], "");
        cloud.why_says("machine/wrong", &[message]);
        cloud.assert_clean();
        cloud.host.run("stockman delete machine/wrong --timeout 3m");
    }
}

/// The bystander becomes a Machine's as it is, and is deleted with that, so this comes last.
pub fn adopts(cloud: &mut Cloud, provider_spec: Value) {
    let before = cloud.at_first["servers"].as_array_mut().unwrap().pop().unwrap();
    let (name, id) =
        (before["name"].as_str().unwrap().to_lowercase().replace('_', "-"), &before["id"]);
    let (host, demo) = (&cloud.host, cloud.host.cluster("demo"));
    let labels = json!({ "set": "old" });
    let mut exported = with(&machine(&name, provider_spec), "/metadata/labels", labels.clone());
    let template = json!({ "metadata": { "labels": labels }, "spec": exported["spec"] });
    let set = object(
        "MachineSet",
        "old",
        json!({ "replicas": 1, "selector": { "matchLabels": labels }, "template": template }),
    );
    exported["spec"]["providerID"] = id.clone();
    exported["metadata"]["ownerReferences"] = json!([{ "apiVersion": set["apiVersion"], "kind": "MachineSet", "name": "old", "uid": "elsewhere", "controller": true }]);
    host.write("exported.json", json!([set, exported]).to_string());
    assert_says(
        &host.fails("stockman adopt -f exported.json --yes >&2"),
        &["no one Node", "nothing was adopted"],
    );

    let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "theirs" }, "spec": { "providerID": id } });
    host.write("node.json", node.to_string());
    demo.kubectl("apply -f node.json");
    demo.kubectl(&format!(r#"run there --image {BUSYBOX} --grace-period 0 --overrides '{{"spec": {{"nodeName": "theirs", "terminationGracePeriodSeconds": 0}}}}'"#));
    let is_tagged = || cloud.listing()["servers"].to_string().contains("stockman-owner");
    assert_says(
        &host.fails("echo no | stockman adopt -f exported.json >&2"),
        &["and Node theirs", "nothing was deleted or changed"],
    );
    assert!(!is_tagged() && cloud.machines().is_empty());

    assert_says(
        &host.run("stockman adopt -f exported.json --yes --timeout 2m"),
        &["machineset/old created"],
    );
    assert_eq!(
        (cloud.settled_at(1), &cloud.servers()[0]["id"], is_tagged()),
        (vec![name.clone()], id, true)
    );
    eventually("its set has claimed it", || {
        cloud.machines()[0]["metadata"]["ownerReferences"][0]["name"] == "old"
    });
    assert_says(
        &host.fails(&format!(
            "sed s/'\"{name}\"'/'\"twin\"'/ exported.json | stockman adopt -f - --yes >&2"
        )),
        &["names the same server"],
    );
    host.run("stockman delete machineset/old --timeout 2m");
    cloud.settled_at(0);
    assert_eq!((demo.nodes(), demo.select("pods", ".metadata.name")), (Vec::new(), Vec::new()));
}
