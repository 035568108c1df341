//! An API server and a scheduler with no controllers, so that Nodes and pods stay as they are made.

use serde_json::{Value, json};

use super::{Cluster, Host, eventually};

impl Host {
    /// `server` is the start of a kube-apiserver command.
    pub fn bare(&self, server: &str) -> Cluster<'_> {
        self.run("test -e home || { stockman up --empty; stockman stop; }");
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "contexts": [{ "name": "c", "context": { "cluster": "c", "user": "c" } }],
            "clusters": [{ "name": "c", "cluster": { "server": "https://127.0.0.1:7443", "insecure-skip-tls-verify": true } }],
            "users": [{ "name": "c", "user": { "token": "admin" } }],
        });
        self.write("bare.conf", config.to_string());
        self.run(&format!(
            "openssl genrsa -out bare.key; echo admin,admin,1,system:masters > tokens
            etcd --data-dir bare --unsafe-no-fsync &> etcd.out &
            {server} --etcd-servers http://127.0.0.1:2379 --secure-port 7443 --cert-dir bare-certificates \\
                --advertise-address 192.0.2.1 --bind-address 127.0.0.1 --token-auth-file tokens --service-account-issuer https://bare \\
                --service-account-key-file bare.key --service-account-signing-key-file bare.key \\
                --disable-admission-plugins ServiceAccount,TaintNodesByCondition &> server.log &"
        ));
        let cluster = Cluster { host: self, name: "bare" };
        eventually("it serves", || self.succeeds(&cluster.script("get namespace default")));
        cluster
    }
}

impl Cluster<'_> {
    pub fn start_scheduler(&self) {
        self.host.run("kube-scheduler --kubeconfig bare.conf --leader-elect=false --secure-port 0 --kube-api-qps 999 --kube-api-burst 999 &> scheduler.log &");
    }

    /// `verb` is `create`, or `apply` with its flags.
    #[track_caller]
    pub fn send(&self, verb: &str, objects: &[Value]) {
        self.host.write(
            "sent.json",
            json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string(),
        );
        self.kubectl(&format!("{verb} -f sent.json"));
    }

    #[track_caller]
    pub fn all(&self, resource: &str) -> Vec<Value> {
        serde_json::from_value(
            self.host.json(&self.script(&format!("get {resource} -A -o json")))["items"].take(),
        )
        .unwrap()
    }
}
