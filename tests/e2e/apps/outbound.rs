//! What pods on `local` reach beyond the host, and what they do not.

use super::*;

/// Answers every question for an IPv4 address with the one that it listens on.
const NAME_SERVER: &str = r#"
import socket, sys
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind((sys.argv[1], 53))
while True:
    query, client = server.recvfrom(512)
    question = query[12:query.index(0, 12) + 5]
    known = question == b"\x03far\x04test\0\0\1\0\1"
    answer = b"\xc0\x0c\0\1\0\1\0\0\0\5\0\4" + socket.inet_aton("192.168.88.2") if known else b""
    server.sendto(query[:2] + b"\x81\x80\0\1\0" + bytes([known]) + b"\0\0\0\0" + question + answer, client)"#;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn with_forwarding_off_a_pod_reaches_what_its_host_does_but_not_the_hosts_loopback() {
    let host = Host::new();
    let outside = host.run("setsid unshare --net sleep 1d >/dev/null 2>&1 & sleep 0.3; echo $!");
    host.write("names.py", NAME_SERVER);
    // The host has no default route, and resolves through a stub on its loopback, as with systemd.
    host.run(&format!(
        "echo 0 > /proc/sys/net/ipv4/ip_forward
        ip link add out type veth peer name in netns {outside}
        ip address add 192.168.77.1/24 dev out; ip link set out up; ip route add 192.168.88.0/24 via 192.168.77.2
        nsenter -n -t {outside} sh -c 'ip address add 192.168.77.2/24 dev in; ip link set in up; ip link set lo up
            ip address add 192.168.88.2/32 dev lo; ip address add 169.254.7.7/32 dev lo'
        ip route add 169.254.7.7 via 192.168.77.2
        echo 'nameserver 127.0.0.53' > resolv.conf; mount --bind resolv.conf /etc/resolv.conf
        setsid /usr/bin/python3 names.py 127.0.0.53 > /dev/null 2>&1 &
        mkdir far near; echo far > far/index.html; echo near > near/index.html"
    ));
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    host.run(&format!(
        "nsenter -n -t {outside} busybox httpd -p 80 -h far; busybox httpd -p 127.0.0.1:80 -h near"
    ));
    let node = demo.workers().remove(0);
    demo.pod_on(&node, "client", "sleep 1000");
    assert_eq!(demo.fetch("client", "http://far.test"), "far\n");

    host.run(&format!(
        r#"nsenter -n -t {outside} bash "$REPO/tests/e2e/manifests/registry.sh" 192.168.88.2"#
    ));
    let registries = json!([{ "host": "192.168.88.2:5000", "secret": "login" }]);
    let settings = json!({ "trustedCAs": [host.run("cat ca.crt")], "registries": registries });
    let login = secret("login", json!({ "username": "shop", "password": "open-sesame" }));
    host.apply(&[pool(1, settings), login], "--wait");
    let container = json!({ "name": "main", "image": "192.168.88.2:5000/shop/app:1", "command": ["/sleep", "1000"] });
    demo.send("create", &[with(&sleeper("pulled"), "/spec/containers", json!([container]))]);
    assert_eq!(demo.node_of("pulled"), node);

    assert_eq!(host.run("curl -s 127.0.0.1 169.254.7.7"), "near\nfar");
    let gateway = words(&host.on(&node, "ip route show default")).remove(2);
    for address in [&gateway, "169.254.7.7", "192.168.77.1"] {
        host.fails(&demo.script(&format!("exec client -- timeout 3 wget -qO- http://{address}")));
        assert_eq!(host.on(&node, &format!("sh -c 'curl -sm 3 {address}; true'")), "");
    }
    assert_eq!(host.run("cat /proc/sys/net/ipv4/ip_forward"), "0");

    // The way out needs no manager, and a manager puts it back.
    host.run("stockman stop");
    assert_eq!(demo.fetch("client", "http://far.test"), "far\n");
    host.run("pkill -KILL -f 'past[a] .*--netns'; stockman up");
    assert_eq!(demo.fetch("client", "http://far.test"), "far\n");

    host.run("stockman stop; pkill -KILL -f '^stockman local-helper outbound'");
    eventually("pasta ends with its helper", || !host.succeeds("pgrep -f 'past[a] .*--netns'"));
    host.run("stockman up");
    assert_eq!(demo.fetch("client", "http://far.test"), "far\n");
}
