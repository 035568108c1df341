//! A cluster's control-plane machines, and what can happen to them.

use serde_json::Value;

use super::{Cluster, eventually, words};

impl Cluster<'_> {
    pub fn masters(&self) -> Vec<String> {
        let role = "machine.openshift.io/cluster-api-machine-role=master";
        words(
            &self.admin(&format!(
                "get machines -l {role} -o jsonpath='{{.items[*].metadata.name}}'"
            )),
        )
    }

    pub fn endpoint(&self) -> String {
        self.kubectl("config view -o jsonpath='{.clusters[0].cluster.server}'")
    }

    /// The machine that has the endpoint's address, which is etcd's leader.
    #[track_caller]
    pub fn holder(&self) -> String {
        let endpoint = self.endpoint();
        let address = endpoint.trim_start_matches("https://").trim_end_matches(":6443");
        let holders = format!(
            r"for pid in $(pgrep -f '^stockman local-helper init .*/{}-master'); do
                if nsenter -n -t $pid ip address | grep -F ' {address}/' >/dev/null; then nsenter -u -t $pid hostname; fi
            done",
            self.name
        );
        let mut found = Vec::new();
        eventually("one machine holds the endpoint", || {
            found = words(&self.host.run(&holders));
            found.len() == 1
        });
        found.remove(0)
    }

    /// Asks etcd itself, on that machine.
    pub fn etcd(&self, machine: &str, path: &str) -> Value {
        self.etcd_with(machine, path, &serde_json::json!({}))
    }

    pub fn etcd_with(&self, machine: &str, path: &str, body: &Value) -> Value {
        let files = "/var/lib/stockman/config";
        let tls = format!(
            "--cacert {files}/etcd-ca.crt --cert {files}/etcd-client.crt --key {files}/etcd-client.key"
        );
        serde_json::from_str(
            &self.host.on(
                machine,
                &format!("curl -sS {tls} -d '{body}' https://127.0.0.1:2379/v3/{path}"),
            ),
        )
        .unwrap()
    }

    /// Waits until the Machines are ready. They must then be etcd's voters, and its only members.
    #[track_caller]
    pub fn await_control_plane_of(&self, size: usize) {
        eventually("the control plane is ready", || {
            self.waiting(&format!("cluster/{}", self.name)).is_empty()
                && self.masters().len() == size
        });
        let masters = self.masters();
        let list = self.etcd(&masters[0], "cluster/member/list");
        let voter = |member: &Value| {
            assert!(member["isLearner"] != true, "{list}");
            member["name"].as_str().unwrap().split('.').next().unwrap().to_owned()
        };
        let mut members: Vec<String> =
            list["members"].as_array().unwrap().iter().map(voter).collect();
        members.sort();
        assert_eq!(members, masters);
    }

    /// The audit log of its first control-plane machine.
    pub fn audit_log(&self) -> Vec<Value> {
        let lines = self.host.on(&self.masters()[0], "cat /var/log/stockman/audit.log");
        lines.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// With its disk, so that nothing can start it again.
    pub fn destroy(&self, machine: &str) {
        let init = self.host.init_of(machine);
        self.host.run(&format!(
            "mkdir -p gone; mv home/local/machines/{machine}-* gone; kill -KILL {init}"
        ));
    }
}
