//! What the CIS Kubernetes Benchmark asks for, as a client and a pod meet it.

use crate::harness::*;

#[test]
#[ignore = "slow: cargo xtask apps"]
fn a_cluster_with_default_settings_is_hardened() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let (master, worker) = (demo.masters().remove(0), demo.workers().remove(0));

    let status = |path: &str| {
        host.run(&format!("curl -ks -o /dev/null -w '%{{http_code}}' {}{path}", demo.endpoint()))
    };
    assert_eq!(
        ["/readyz", "/version", "/api", "/openid/v1/jwks"].map(status),
        ["200", "200", "401", "403"]
    );
    for (machine, port) in [(&master, 6443), (&worker, 10250)] {
        let shakes_hands = |cipher: &str| {
            let own_network = format!("nsenter -n -t {}", host.init_of(machine));
            let address = demo.admin(&format!("get machine {machine} -o jsonpath='{{.status.addresses[?(@.type==\"InternalIP\")].address}}'"));
            host.succeeds(&format!(
                "{own_network} curl -ks --tls-max 1.2 --ciphers {cipher} https://{address}:{port}"
            ))
        };
        assert_eq!(
            ["ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES128-SHA"].map(shakes_hands),
            [true, false]
        );
    }
    demo.pod_on(&worker, "plain", "sleep 1d");
    assert_says(&demo.kubectl("exec plain -- grep Seccomp: /proc/1/status"), &["2"]);
    let limits =
        host.on(&worker, "find /sys/fs/cgroup -path '*kubepods*' -name pids.max -exec cat {} +");
    assert!(words(&limits).contains(&"16384".to_owned()), "{limits}");
    let refusal = host.fails(&demo.script("expose pod plain --port 80 --external-ip 192.0.2.1"));
    assert_says(&refusal, &["external IPs is denied"]);

    let folders = [
        (&master, "/var/lib/stockman/config /var/lib/etcd"),
        (&worker, "/var/lib/stockman/config /etc/cni/net.d"),
    ];
    for (machine, folders) in folders {
        assert_eq!(host.on(machine, &format!("find {folders} -type f -perm /077")), "");
    }
    assert_eq!(host.on(&master, "stat -c %a /var/lib/etcd"), "700");
}
