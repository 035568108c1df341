//! libvirt, against real daemons and QEMU under software emulation.

use super::{guest::Guest, *};

const VIEW: &str = r#"peer() { /usr/bin/python3 "$REPO/tests/peers/hypervisors.py" "$@"; }"#;

/// Hosts `a`, `b` and `c`, which are reached by a socket, by SSH and by TLS. Their image boots nothing.
fn three_hosts() -> Peer {
    let subnet = json!({ "name": "lan", "id": "bridge=br0", "cidr": "10.185.0.0/24", "machines": "10.185.0.64/26" });
    Peer {
        start: "peer start a b c",
        view: VIEW,
        secret: json!({}),
        site: json!({
            "provider": "libvirt",
            "template": { "image": "blank.qcow2", "storagePool": "images" },
            "machineTypes": [{ "name": "small", "cpus": 1, "memoryMiB": 256 }],
            "networks": [{ "name": "lan", "cidr": "10.185.0.0/24", "subnets": [subnet] }],
        }),
    }
}

/// Serves the guest's image under two names, and returns the URL of the first.
fn serve_image(host: &Host) -> String {
    let sum = host.run(
        r#"mkdir mirror; for name in one two; do ln -s "$REPO/target/guest/debian.qcow2" mirror/$name.qcow2; done
        /usr/bin/python3 -m http.server -b 127.0.0.1 -d mirror 8000 > mirror.log 2>&1 &
        sha256sum < mirror/one.qcow2 | cut -c-64"#,
    );
    format!("http://127.0.0.1:8000/one.qcow2#sha256={sum}")
}

#[test]
#[ignore = "needs the peers"]
fn libvirt_keeps_the_contract() {
    contract::holds(&three_hosts().start());
}

#[test]
#[ignore = "needs the peers"]
fn libvirt_names_each_mistake_leaves_nothing_and_loses_no_machine_to_a_host_that_is_away() {
    let cloud = three_hosts().start();
    let (host, site) = (&cloud.host, cloud.site("cloud"));
    cloud.apply(&[cluster()], "--wait");
    let in_zone = |name: &str, zone: &str| {
        with(&with(&pool(1), "/metadata/name", json!(name)), "/spec/zones", json!([zone]))
    };
    host.run("mkdir mirror; echo page > mirror/page; busybox httpd -p 127.0.0.1:8000 -h mirror");
    let page = |sum: &str| json!(format!("http://127.0.0.1:8000/page#sha256={sum}"));
    for (pointer, value, message) in [
        ("/spec/networks/0/subnets/0/id", json!("bridge=br9"), r#"host a: it has no bridge "br9""#),
        ("/spec/networks/0/subnets/0/id", json!("br0"), "for a bridge write bridge=NAME"),
        ("/spec/template/storagePool", json!("full"), r#"its storage pool "full" is full"#),
        ("/spec/template/image", json!("blank.qcow"), r#"did you mean "blank.qcow2"?"#),
        ("/spec/template/image", page(&"0".repeat(64)), "correct the image's checksum"),
        (
            "/spec/template/image",
            page(&host.checksum("mirror/page")),
            "neither qcow2 nor a raw disk",
        ),
    ] {
        cloud.apply(&[with(&site, pointer, value)], "--wait");
        cloud.apply(&[in_zone("workers", "a")], "");
        cloud.why_says("nodepool/workers", &[message]);
        host.run("stockman delete nodepool/workers --timeout 3m");
        cloud.assert_clean();
    }

    cloud.apply(&[site], "--wait");
    cloud.apply(&[in_zone("near", "a"), in_zone("far", "c")], "");
    let names = cloud.settled_at(2);
    let (far, near) = (&names[0], &names[1]);
    let disk = || cloud.shell(&format!("peer disk {near}"));
    let before = disk();
    cloud.shell(&format!("peer undefine {near}"));
    eventually("its domain is defined again", || cloud.server(near)["on"] == true);
    assert_eq!(disk(), before);

    // Its image has no cloud-init, and no system at all.
    cloud.shell("peer freeze c");
    cloud.why_says("nodepool/far", &["host c: libvirt does not answer"]);
    assert_says(&host.fails("stockman site check cloud >&2"), &["ok    host a", "FAIL  host c"]);
    in_the_end("enrolment is overdue", || {
        host.run("stockman why nodepool/near").contains("overdue")
    });
    cloud.why_says(
        "nodepool/near",
        &["needs cloud-init", "x86-64", "console's output", "No bootable device"],
    );
    cloud.shell("peer thaw c");
    assert_eq!(cloud.settled_at(2), names);
    assert_eq!(cloud.server(far)["on"], true);
    host.run("stockman delete nodepool/near nodepool/far --timeout 3m");
    cloud.assert_clean();
}

#[test]
#[ignore = "needs the peers"]
fn libvirt_runs_a_guest_that_survives_restarts_and_is_replaced_and_repaired() {
    let mut peer = Peer { start: "peer start a", ..three_hosts() };
    peer.site["template"] = json!({});
    peer.site["machineTypes"][0]["memoryMiB"] = json!(2048);
    let cloud = peer.start();
    let (host, image) = (&cloud.host, serve_image(&cloud.host));
    cloud.apply(&[cluster(), guest::neighbour()], "--wait");
    // This is the test's own network namespace, and the guests' way to the control plane.
    host.run("echo 1 > /proc/sys/net/ipv4/ip_forward");
    let mut workers = with(&pool(1), "/spec/image", json!(image));
    // Nothing else would have loaded the module that this sysctl belongs to.
    workers["spec"]["node"] = json!({ "sshKeys": [guest::key(host)], "sysctls": { "net.netfilter.nf_conntrack_udp_timeout": "31" } });
    cloud.await_ready(&[workers.clone()]);
    let demo = host.cluster("demo");
    let first = Guest::of(&demo);
    first.serve();
    first.assert_is_set_up_as_a_server();
    first.assert_survives_a_restart_of_networkd();

    let boot_id = || {
        demo.kubectl(&format!("get node {} -o jsonpath={{.status.nodeInfo.bootID}}", first.name))
    };
    let before = boot_id();
    host.attempt(&first.script("systemctl reboot"));
    in_the_end("it has rebooted", || boot_id() != before);
    first.assert_serves();
    assert_says(&demo.kubectl("get pods -o json"), &["imminent node shutdown"]);

    workers["spec"]["image"] = json!(image.replace("one", "two"));
    host.write("workers.json", workers.to_string());
    assert_says(
        &host.run("stockman plan -f workers.json || test $? = 3"),
        &["spec.image", "1 to replace"],
    );
    cloud.await_ready(&[workers.clone()]);
    let second = Guest::of(&demo);
    assert_ne!(second.name, first.name);
    assert_eq!(cloud.settled_at(1), [second.name.as_str()]);
    second.assert_serves();

    cloud.shell(&format!("peer destroy {}", second.name));
    in_the_end("it is replaced", || !demo.workers().contains(&second.name));
    cloud.await_ready(&[workers]);
    Guest::of(&demo).assert_serves();
    assert_eq!(host.run("grep -c 'GET /two' mirror.log"), "1");
    host.run("stockman delete nodepool/workers --timeout 5m");
    cloud.assert_clean();
}

#[test]
#[ignore = "needs the peers"]
fn libvirt_needs_nothing_but_up_and_site_check_boots_a_machine() {
    let host = Host::new();
    let peer = |args: &str| host.run(&format!("{VIEW}\npeer {args}"));
    let image = serve_image(&host);
    let up = format!("stockman up --provider libvirt --image '{image}' --timeout 20m");
    host.run("mount -t tmpfs tmpfs /run");
    assert_says(&host.fails(&format!("{up} --empty")), &["install libvirt and QEMU"]);
    peer("start a");
    host.run(r#"ln -s "$PWD/a/run/libvirt" /run/libvirt"#);
    let at_first = peer("list");
    eventually("the Site works", || host.succeeds(&format!("{up} --empty")));
    assert_says(
        &host.run("stockman site check libvirt --boot"),
        &["ok    boot: a machine enrolled"],
    );
    assert_eq!(peer("list"), at_first);
    assert_eq!(host.json("stockman get clusters -A -o json")["items"], json!([]));

    // The demo's second worker is more than two cores can emulate.
    host.write("fleet.yaml", manifest("demo", "libvirt", "1.34", 1, ""));
    host.run(&format!("{up} -f fleet.yaml"));
    let demo = host.cluster("demo");
    demo.deploy_hello();
    assert_says(&demo.fetch("deployment/hello", "http://hello"), &["hello from"]);
    assert!(!host.run("ss -Hltn").contains("0.0.0.0:2"), "the manager listens on every address");
    host.run("stockman down --yes");
    assert_eq!(peer("list"), at_first);
}
