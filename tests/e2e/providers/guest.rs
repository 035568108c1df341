//! What a node on a real server has to be, as seen from inside the guest.

use super::*;

pub struct Guest<'a> {
    pub demo: &'a Cluster<'a>,
    pub name: String,
    address: String,
}

/// Makes the key with which the tests log in, and returns its public half.
pub fn key(host: &Host) -> String {
    host.run("test -e guest-key || ssh-keygen -q -t ed25519 -N '' -f guest-key; cat guest-key.pub")
}

/// A second node that costs no emulation.
pub fn neighbour() -> Value {
    let placement = json!({ "apiVersion": "stockman.dev/v1alpha1", "kind": "Placement", "site": "local", "machineType": "small" });
    machine("neighbour", placement)
}

impl<'a> Guest<'a> {
    /// The only machine of the pool.
    pub fn of(demo: &'a Cluster<'a>) -> Self {
        let name = demo.workers().remove(0);
        let address = demo
            .admin(&format!("get machine {name} -o jsonpath='{{.status.addresses[0].address}}'"));
        Self { demo, name, address }
    }

    pub fn script(&self, command: &str) -> String {
        let options = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ConnectTimeout=20";
        format!("ssh -q {options} -i guest-key root@{} sh <<'END'\n{command}\nEND", self.address)
    }

    #[track_caller]
    pub fn run(&self, command: &str) -> String {
        self.demo.host.run(&self.script(command))
    }

    /// Runs a web server on it, behind the Service `hello`, and a client on the neighbour.
    pub fn serve(&self) {
        let place = r#"{"spec": {"replicas": 1, "template": {"spec": {"nodeSelector": {"stockman.dev/pool": "workers"}}}}}"#;
        self.demo.host.run(&format!(
            r#"{} | {}"#,
            self.demo.script(&format!(r#"patch --local -o json --type merge -p '{place}' -f <(sed '/^---/,$d' "$REPO/examples/hello.yaml")"#)),
            self.demo.script("apply -f -"),
        ));
        self.demo.kubectl("expose deployment hello --port 80");
        self.demo.pod_on("neighbour", "client", "sleep 1d");
        self.assert_serves();
    }

    #[track_caller]
    pub fn assert_serves(&self) {
        let ask = self.demo.script("exec client -- timeout 3 wget -qO- http://hello");
        in_the_end("the neighbour's pod reaches the guest's", || {
            String::from_utf8_lossy(&self.demo.host.attempt(&ask).stdout).contains(&self.name)
        });
    }

    #[track_caller]
    pub fn assert_is_set_up_as_a_server(&self) {
        self.run("set -e; test -d /sys/fs/cgroup/kubepods.slice; test ! -e /usr/sbin/nft");
        let scores = "for name in stockman containerd kubelet kube-proxy; do cat /proc/$(pgrep -fo ^/opt/stockman/.*$name)/oom_score_adj; done";
        assert_eq!(words(&self.run(scores)), ["-999"; 4]);
        assert_eq!(self.run("cat /proc/$(pgrep -xo httpd)/oom_score_adj"), "1000");
        assert_says(&self.run("systemd-inhibit --list --no-pager"), &["kubelet"]);
        let node =
            self.demo.host.json(&self.demo.script(&format!("get node {} -o json", self.name)));
        assert!(node["status"]["allocatable"]["cpu"].as_str().unwrap().ends_with('m'), "{node}");
        assert_says(
            &node["status"]["nodeInfo"].to_string(),
            &["containerd://2.", "Debian GNU/Linux 13"],
        );
    }

    pub fn assert_survives_a_restart_of_networkd(&self) {
        let routes = || self.run("ip route show proto 83");
        let before = routes();
        assert_ne!(before, "");
        self.run(
            "systemctl restart systemd-networkd; /usr/lib/systemd/systemd-networkd-wait-online",
        );
        eventually("the routes are back", || routes() == before);
        self.assert_serves();
        self.run("ip route flush proto 83");
        eventually("the routes are back again", || routes() == before);
    }

    /// Only with VMware's card. A Node in another subnet makes the agent open its tunnel.
    pub fn assert_computes_its_tunnels_checksums(&self) {
        let status = json!({ "addresses": [{ "type": "InternalIP", "address": "10.184.8.1" }] });
        let far = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "far" }, "status": status });
        self.demo.host.write("far.json", far.to_string());
        self.demo.kubectl("create -f far.json");
        // The guest has no ethtool. This is what `ethtool --show-offload` asks of tx-checksumming.
        let ask = self.script(
            r#"python3 -c 'import array, fcntl, socket, struct
answer = array.array("I", [0x16, 1])
fcntl.ioctl(socket.socket(), 0x8946, struct.pack("16sP16x", b"stockman-vxlan", answer.buffer_info()[0]))
exit(answer[1])'"#,
        );
        eventually("the card is left no checksums", || self.demo.host.succeeds(&ask));
        self.demo.kubectl("delete node far");
    }
}
