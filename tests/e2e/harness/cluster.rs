//! A cluster on a test host, as its user sees it.

use super::{Host, eventually, words};

pub const BUSYBOX: &str = "localhost/stockman/busybox:builtin";

pub struct Cluster<'a> {
    pub host: &'a Host,
    pub name: &'a str,
}

/// A Cluster and a pool named `workers`. `more` goes into the Cluster's spec.
pub fn manifest(name: &str, site: &str, version: &str, replicas: u32, more: &str) -> String {
    format!(
        "apiVersion: stockman.dev/v1alpha1
kind: Cluster
metadata: {{name: {name}}}
spec: {{site: {site}, version: '{version}', {more}}}
---
apiVersion: stockman.dev/v1alpha1
kind: NodePool
metadata: {{name: workers, namespace: {name}}}
spec: {{replicas: {replicas}, machineType: small}}
---
"
    )
}

impl Host {
    /// Plain `stockman up`.
    #[track_caller]
    pub fn demo(&self) -> Cluster<'_> {
        self.run("stockman up --timeout 3m");
        self.cluster("demo")
    }

    #[track_caller]
    pub fn up(&self, manifest: &str) {
        self.write("fleet.yaml", manifest);
        self.run("stockman up --timeout 3m -f fleet.yaml");
    }

    pub fn cluster<'a>(&'a self, name: &'a str) -> Cluster<'a> {
        self.run(&format!(
            "stockman kubeconfig {name} > {name}.conf; stockman kubeconfig --admin > admin.conf"
        ));
        Cluster { host: self, name }
    }
}

impl Cluster<'_> {
    pub fn script(&self, args: &str) -> String {
        format!("kubectl --kubeconfig {}.conf {args}", self.name)
    }

    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        self.host.run(&self.script(args))
    }

    /// kubectl on the store, in this cluster's namespace.
    #[track_caller]
    pub fn admin(&self, args: &str) -> String {
        self.host.run(&format!("kubectl --kubeconfig admin.conf -n {} {args}", self.name))
    }

    #[track_caller]
    pub fn select(&self, what: &str, path: &str) -> Vec<String> {
        words(&self.kubectl(&format!("get {what} -o jsonpath='{{.items[*]{path}}}'")))
    }

    pub fn nodes(&self) -> Vec<String> {
        self.select("nodes", ".metadata.name")
    }

    pub fn ready_nodes(&self) -> usize {
        let states = self.select("nodes", r#".status.conditions[?(@.type=="Ready")].status"#);
        states.iter().filter(|state| *state == "True").count()
    }

    pub fn workers(&self) -> Vec<String> {
        let role = "machine.openshift.io/cluster-api-machine-role=worker";
        words(
            &self.admin(&format!(
                "get machines -l {role} -o jsonpath='{{.items[*].metadata.name}}'"
            )),
        )
    }

    /// The message of an object's Ready condition.
    pub fn waiting(&self, object: &str) -> String {
        self.admin(&format!(
            r#"get {object} -o jsonpath='{{.status.conditions[?(@.type=="Ready")].message}}'"#
        ))
    }

    #[track_caller]
    pub fn deploy_hello(&self) {
        self.kubectl(r#"apply -f "$REPO/examples/hello.yaml""#);
        self.kubectl("rollout status deployment/hello --timeout 150s");
    }

    /// A pod that runs `script` on `node`. It ends at once when it is asked to.
    #[track_caller]
    pub fn pod_on(&self, node: &str, name: &str, script: &str) {
        let pod = serde_json::json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "labels": { "run": name } },
            "spec": {
                "nodeName": node,
                "terminationGracePeriodSeconds": 0,
                "containers": [{
                    "name": name, "image": BUSYBOX, "command": ["sh", "-c", script],
                    "volumeMounts": [{ "name": "disk", "mountPath": "/disk" }],
                }],
                "volumes": [{ "name": "disk", "hostPath": { "path": "/var/test", "type": "DirectoryOrCreate" } }],
            },
        });
        self.host.write("pod.json", pod.to_string());
        self.kubectl("apply -f pod.json");
        self.kubectl(&format!("wait --for=condition=Ready pod/{name} --timeout 150s"));
    }

    /// Waits for `url` to answer when it is fetched from `pod`.
    #[track_caller]
    pub fn fetch(&self, pod: &str, url: &str) -> String {
        let mut answer = Vec::new();
        eventually(&format!("{url} answers {pod}"), || {
            answer = self
                .host
                .attempt(&self.script(&format!("exec {pod} -- timeout 3 wget -qO- {url}")))
                .stdout;
            !answer.is_empty()
        });
        String::from_utf8(answer).unwrap()
    }

    /// Starts a pod that asks the hello Service by name five times a second, for [`Self::answers`].
    #[track_caller]
    pub fn start_asking(&self, node: &str) {
        let ask = "timeout 10 wget -qO- http://hello";
        let script = format!(
            "for i in 1 2 3; do until {ask} >/dev/null 2>&1; do sleep 0.2; done; done; while :; do {ask} || echo FAILED; sleep 0.2; done"
        );
        self.pod_on(node, "asker", &script);
        eventually("the asker gets answers", || self.answers() > 0);
    }

    /// How many answers the asker has had. It must not have missed one.
    #[track_caller]
    pub fn answers(&self) -> usize {
        let log = self.kubectl("logs asker");
        assert!(!log.contains("FAILED"), "the Service did not answer every request:\n{log}");
        log.matches("hello from").count()
    }
}
