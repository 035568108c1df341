//! Breakages of credentials, certificates, networks, disks and programs, and what `why` says of each.

use super::*;

const CONFIG: &str = "/var/lib/stockman/config";
const FIRST_LINES: usize = 5;

impl Host {
    #[track_caller]
    fn why_begins_with(&self, object: &str, cause: &str) {
        let mut last = String::new();
        eventually(&format!("why {object} names {cause:?}"), || {
            let said = self.run(&format!("stockman why {object} 2>&1 || true"));
            if std::mem::replace(&mut last, said) != last {
                println!("{last}");
            }
            last.lines().take(FIRST_LINES).any(|line| line.contains(cause))
        });
    }
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn why_names_what_is_broken_on_a_worker() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({})), pool(1, json!({}))]);
    let node = demo.workers().remove(0);
    let restart_agent = "pkill -f '[s]tockman agent'";
    let cut = "/opt/stockman/bin/nft 'add table ip cut; add chain ip cut out { type filter hook output priority 0; }; add rule ip cut out tcp dport 6443 reject with tcp reset'";
    let expire = format!(
        "cd {CONFIG}; cp kubelet-client.crt /kept; openssl x509 -in /kept -key kubelet-client.key -days 0 -out kubelet-client.crt"
    );
    let hide = |program: &str| {
        format!(
            "mount --bind /usr/bin/false $(realpath /opt/stockman/bin/{program}); pkill -x {program}"
        )
    };
    let show = |program: &str| format!("umount -l $(realpath /opt/stockman/bin/{program})");
    for (breakage, cause, repair) in [
        (
            cut.to_owned(),
            "reaches no API server",
            "/opt/stockman/bin/nft delete table ip cut".to_owned(),
        ),
        (expire, "its certificates have expired", format!("cp /kept {CONFIG}/kubelet-client.crt")),
        (hide("kube-proxy"), "kube-proxy exited", show("kube-proxy")),
        (
            "mount -t tmpfs -o ro none /var/lib/containerd; pkill -x containerd".to_owned(),
            "read-only file system",
            "umount -l /var/lib/containerd".to_owned(),
        ),
        (
            format!(
                "cp {CONFIG}/kubelet-server.key /kept; echo lost > {CONFIG}/kubelet-server.key; pkill -x kubelet"
            ),
            "failed to find any PEM data",
            format!("cp /kept {CONFIG}/kubelet-server.key"),
        ),
        (
            format!(
                "mount -t tmpfs -o size=4k none /etc/cni/net.d; head -c 4096 /dev/zero > /etc/cni/net.d/full; {restart_agent}"
            ),
            "No space left on device",
            "umount -l /etc/cni/net.d".to_owned(),
        ),
    ] {
        let as_root =
            |script: &str| host.on(&node, &format!("sh -ec {}", shlex::try_quote(script).unwrap()));
        as_root(&breakage);
        host.why_begins_with("nodepool/workers", cause);
        as_root(&repair);
        eventually("it is ready again", || demo.waiting(&format!("machine/{node}")).is_empty());
    }
}

#[test]
#[ignore = "slow: cargo xtask apps"]
fn why_names_what_is_broken_between_the_manager_and_a_cluster() {
    let host = Host::new();
    let demo = host.demo_of(&[cluster(json!({}))]);
    let master = demo.masters().remove(0);
    host.on(&master, "pkill -STOP -x etcd");
    host.why_begins_with("cluster/demo", "cannot reach etcd");
    host.why_begins_with(&format!("machine/{master}"), "by its own checks of etcd");
    host.on(&master, "pkill -CONT -x etcd");

    demo.send(
        "create",
        &refusing("nodes", "request.userInfo.username.contains('manager')", "hands off"),
    );
    host.apply(&[pool(1, json!({}))], "");
    host.why_begins_with("nodepool/workers", "hands off");
    host.run("stockman delete nodepool/workers --wait=false");
    demo.kubectl("delete validatingadmissionpolicybinding nodes");

    // The same cluster, as one that someone else runs.
    let view = |conf: &str| {
        host.json(&format!("kubectl --kubeconfig {conf}.conf config view --raw -o json"))
    };
    let (good, stores) = (view("demo"), view("admin"));
    let (mut revoked, mut distrusting, mut misdirected) = (good.clone(), good.clone(), good);
    revoked["users"][0]["user"] = json!({ "token": "revoked" });
    let authority = "certificate-authority-data";
    distrusting["clusters"][0]["cluster"][authority] =
        stores["clusters"][0]["cluster"][authority].clone();
    misdirected["clusters"][0]["cluster"]["server"] = json!("https://127.0.0.1:9");
    let theirs = json!({
        "apiVersion": "stockman.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": "theirs" },
        "spec": { "site": "local", "version": "1.34", "kubeconfigSecret": "access" },
    });
    for (kubeconfig, cause) in [
        (revoked, "credentials"),
        (distrusting, "certificate"),
        (misdirected, "Connection refused"),
    ] {
        let access = secret("access", json!({ "kubeconfig": kubeconfig.to_string() }));
        host.apply(&[theirs.clone(), with(&access, "/metadata/namespace", json!("theirs"))], "");
        host.why_begins_with("cluster/theirs", cause);
    }
}
