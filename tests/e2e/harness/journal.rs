//! The database of `examples/journal.yaml`, which keeps its entries on a volume.

use super::{Cluster, eventually, words};

pub struct Journal<'a> {
    cluster: &'a Cluster<'a>,
    /// Its load balancer's.
    pub address: String,
    namespace: &'a str,
}

/// Writes without a pause, and notes each entry that was acknowledged.
const WRITE: &str = r#"for ((n = 0; ; n++)); do
    [[ $(curl -s -m 2 "http://$1/cgi-bin/add?w$n") == stored ]] && echo "w$n" >> journaled
    sleep 0.2
done"#;

impl<'a> Cluster<'a> {
    #[track_caller]
    pub fn deploy_journal(&'a self, namespace: &'a str) -> Journal<'a> {
        self.kubectl(&format!(r#"-n {namespace} apply -f "$REPO/examples/journal.yaml""#));
        self.journal(namespace)
    }

    /// One that has been deployed, once it serves.
    #[track_caller]
    pub fn journal(&'a self, namespace: &'a str) -> Journal<'a> {
        let kubectl = |args: &str| self.kubectl(&format!("-n {namespace} {args}"));
        kubectl("rollout status statefulset/journal --timeout 150s");
        kubectl("wait service/journal --for=jsonpath={.status.loadBalancer.ingress}");
        let address =
            kubectl("get service/journal -o jsonpath={.status.loadBalancer.ingress[0].ip}");
        Journal { cluster: self, address, namespace }
    }
}

impl Journal<'_> {
    #[track_caller]
    fn fetch(&self, path: &str) -> String {
        let (mut answer, curl) =
            (Vec::new(), format!("curl -sf -m 3 'http://{}/{path}'", self.address));
        eventually(&format!("the journal in {} answers", self.namespace), || {
            answer = self.cluster.host.attempt(&curl).stdout;
            !answer.is_empty()
        });
        String::from_utf8(answer).unwrap()
    }

    #[track_caller]
    pub fn add(&self, entry: &str) {
        assert_eq!(self.fetch(&format!("cgi-bin/add?{entry}")).trim(), "stored");
    }

    /// A request that timed out may have been stored too, so each counts once.
    #[track_caller]
    pub fn entries(&self) -> Vec<String> {
        let mut entries = words(&self.fetch("entries"));
        entries.dedup();
        entries
    }

    pub fn start_writing(&self) {
        self.cluster.host.write("journal.sh", WRITE);
        self.cluster.host.run(&format!(
            "touch journaled; setsid bash journal.sh {} >/dev/null 2>&1 &",
            self.address
        ));
        self.await_more();
    }

    pub fn acknowledged(&self) -> Vec<String> {
        words(&self.cluster.host.run("cat journaled"))
    }

    #[track_caller]
    pub fn await_more(&self) {
        let before = self.acknowledged().len();
        eventually("more writes are acknowledged", || self.acknowledged().len() > before + 3);
    }

    #[track_caller]
    pub fn assert_kept(&self, acknowledged: &[String]) {
        let stored = self.entries();
        let lost: Vec<_> = acknowledged.iter().filter(|entry| !stored.contains(entry)).collect();
        assert!(lost.is_empty(), "acknowledged, and lost: {lost:?}");
    }

    #[track_caller]
    pub fn assert_nothing_lost(&self) {
        self.await_more();
        let acknowledged = self.acknowledged();
        self.assert_kept(&acknowledged);
        println!("{} entries were acknowledged and kept", acknowledged.len());
    }
}
