//! Volumes and load balancers.

use super::*;

/// Notes how many machines' pods have the volume mounted, whenever that is more than one.
const WATCH: &str = r#"while sleep 0.1; do
    holders() { for pid in $(pgrep -f '^stockman local-helper init .*/workers-'); do grep -ls ' /run/stockman-volumes/pvc-' /proc/$pid/mountinfo; done; }
    first=$(holders); both=$(comm -12 <(sort <<< "$first") <(holders | sort) | grep -c proc)
    echo "$both" >> holders
done"#;

fn user_of(claim: &str, name: &str, node: &str) -> Value {
    let mut pod = sleeper(name);
    pod["spec"]["nodeName"] = json!(node);
    pod["spec"]["volumes"] =
        json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{ "name": "data", "mountPath": "/data" }]);
    pod
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_stateful_set_keeps_every_write_through_a_rollout_and_the_loss_of_its_machine() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(2, json!({}))]);
    let journal = demo.deploy_journal("default");
    host.write("watch.sh", WATCH);
    host.run("setsid bash watch.sh >/dev/null 2>&1 &");
    journal.start_writing();
    host.fails(&format!("curl -k -m 2 https://{}:10250", journal.address));

    let (first, home) = (demo.workers(), demo.node_of("journal-0"));
    let other = first.iter().find(|worker| **worker != home).unwrap();
    demo.send("create", &[user_of("data-journal-0", "rival", other)]);
    eventually("the other node is refused", || {
        demo.kubectl("events --for pod/rival").contains(&format!("in use on node {home}"))
    });
    demo.kubectl("delete pod rival");

    host.run("stockman replace nodepool/workers --wait --timeout 6m");
    assert!(demo.workers().iter().all(|worker| !first.contains(worker)));
    journal.await_more();

    // Killed, a machine is started again. Destroyed, it is replaced.
    let home = demo.node_of("journal-0");
    host.run(&format!("kill -KILL {}; sleep 3", host.init_of(&home)));
    journal.await_more();
    let home = demo.node_of("journal-0");
    demo.destroy(&home);
    eventually("it is replaced", || !demo.workers().contains(&home));
    journal.await_more();
    assert_ne!(demo.node_of("journal-0"), home);

    demo.kubectl(r#"patch service journal -p '{"spec": {"externalTrafficPolicy": "Local"}}'"#);
    host.run("stockman up --timeout 3m");
    journal.assert_nothing_lost();
    assert_eq!(host.run("sort -u holders | tail -n 1"), "1");

    demo.kubectl("delete statefulset/journal persistentvolumeclaim/data-journal-0");
    eventually("its volume is gone", || demo.all("persistentvolumes").is_empty());
    assert_eq!(host.run("ls home/local/volumes/demo"), "");
    host.run("stockman delete cluster/demo; test ! -e home/local/volumes/demo");
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_volume_on_a_machines_disk_holds_up_its_rollout_until_that_is_waived() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let old = demo.workers().remove(0);
    let on_it = json!([{ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": [old] }] }]);
    let object = |kind: &str, name: &str, spec: Value| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name }, "spec": spec });
    let (size, modes) = (json!({ "storage": "1Gi" }), json!(["ReadWriteOnce"]));
    demo.send("create", &[
        object("PersistentVolume", "disk", json!({ "capacity": size, "accessModes": modes, "local": { "path": "/var" }, "nodeAffinity": { "required": { "nodeSelectorTerms": on_it } } })),
        object("PersistentVolumeClaim", "orders", json!({ "storageClassName": "", "accessModes": modes, "resources": { "requests": size } })),
        object("PersistentVolumeClaim", "shared", json!({ "accessModes": ["ReadWriteMany"], "resources": { "requests": size } })),
    ]);
    demo.kubectl("wait pvc/orders --for=jsonpath={.status.phase}=Bound");
    eventually("a shared volume is refused", || {
        demo.kubectl("events --for pvc/shared").contains("ask for ReadWriteOnce")
    });

    let (mut larger, loss) = (
        with(&pool(1, json!({})), "/spec/machineType", json!("medium")),
        "volume disk of claim default/orders lives on its disk",
    );
    assert_says(&host.plan(&[larger.clone()]), &["replace", loss]);
    host.apply(&[larger.clone()], "");
    host.why_says("nodepool/workers", &[loss, "discardVolumes"]);
    assert_eq!(demo.admin(&format!("get machine {old} -o jsonpath={{.status.phase}}")), "Running");
    larger["spec"]["discardVolumes"] = json!(true);
    host.apply(&[larger], "--wait");
    assert!(!demo.workers().contains(&old));
}

fn claim(name: &str, size: &str) -> Value {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": size } } });
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name }, "spec": spec })
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_pod_cannot_write_past_its_claim_and_no_loop_device_outlives_its_machine() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let node = demo.workers().remove(0);
    demo.send("create", &[claim("small", "64Mi"), claim("plain", "4Mi"), claim("huge", "1Ei")]);
    demo.kubectl("wait pvc/small pvc/plain --for=jsonpath={.status.phase}=Bound");
    let volume =
        |claim: &str| demo.kubectl(&format!("get pvc/{claim} -o jsonpath={{.spec.volumeName}}"));
    let (small, plain) = (volume("small"), volume("plain"));
    // This is a volume as earlier releases made it.
    host.run(&format!(
        "cd home/local/volumes/demo/{plain}; rm disk.ext4; mkdir data; echo old > data/note"
    ));
    demo.send("create", &[user_of("small", "writer", &node), user_of("plain", "reader", &node)]);
    demo.kubectl("wait pod/writer pod/reader --for=condition=Ready --timeout 150s");
    assert_eq!(demo.kubectl("exec reader -- cat /data/note"), "old");
    assert_says(&demo.kubectl("events --for pvc/huge"), &["has no room", "ask for less"]);

    assert_eq!(demo.kubectl("exec writer -- ls -A /data"), "");
    demo.kubectl("exec writer -- sh -c 'echo kept > /data/note; sync /data/note'");
    let taken_mib = || -> u32 {
        host.run(&format!("du -sm home/local/volumes/demo/{small} | cut -f1")).parse().unwrap()
    };
    let before = taken_mib();
    assert_says(
        &host.fails(&demo.script("exec writer -- dd if=/dev/zero of=/data/big bs=1M count=200")),
        &["No space left on device"],
    );
    let written: u64 = demo.kubectl("exec writer -- stat -c %s /data/big").parse().unwrap();
    assert!((48 << 20..64 << 20).contains(&written), "{written}");
    assert!((64..=65).contains(&before) && taken_mib() == before, "{before} {}", taken_mib());

    let loop_devices = || {
        host.run(&format!("grep -ls {small} /sys/block/loop*/loop/backing_file || true"))
            .lines()
            .count()
    };
    assert_eq!(loop_devices(), 1);
    host.fails(&format!("flock --nonblock home/local/volumes/demo/{small}/disk.ext4 true"));
    host.fails(&format!("grep {small} /proc/self/mountinfo"));
    host.run(&format!("stockman stop; kill -KILL {}", host.init_of(&node)));
    eventually("the killed machine's loop device is free", || loop_devices() == 0);
    host.run("stockman up --timeout 3m");
    eventually("the pod has its data again", || {
        host.succeeds(&demo.script("exec writer -- grep kept /data/note"))
    });

    demo.kubectl("delete pod/writer");
    eventually("the unused volume's loop device is free", || loop_devices() == 0);
    demo.send("create", &[user_of("small", "last", &node)]);
    demo.kubectl("wait pod/last --for=condition=Ready --timeout 150s");
    host.run("stockman down --yes");
    eventually("no loop device is left", || loop_devices() == 0);
    assert_eq!(host.run("ls -A home"), "");
}
