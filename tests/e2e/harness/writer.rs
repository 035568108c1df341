//! A client that writes through the endpoint without a pause, and notes what was acknowledged.

use super::{Cluster, eventually};

pub struct Writer<'a>(&'a Cluster<'a>);

/// Like a pod, it has a token, and reads the cluster's authority only once.
const WRITE: &str = r#"
for ((n = 0; ; n++)); do
    if curl -sf -m 2 -o /dev/null --cacert writer.crt -H "Authorization: Bearer $(<writer.token)" -H content-type:application/json \
        -d "{\"metadata\": {\"name\": \"w$n\"}}" "$endpoint/api/v1/namespaces/writes/configmaps"
    then echo "w$n ${EPOCHREALTIME}" >> acknowledged; fi
    sleep 0.25
done"#;

impl<'a> Cluster<'a> {
    pub fn start_writing(&'a self) -> Writer<'a> {
        self.kubectl("create namespace writes");
        self.kubectl("-n writes create serviceaccount writer");
        self.kubectl("-n writes create rolebinding writer --clusterrole cluster-admin --serviceaccount writes:writer");
        self.kubectl("config view --raw -o jsonpath='{.clusters[0].cluster.certificate-authority-data}' | base64 -d > writer.crt");
        self.host.write("write.sh", WRITE);
        self.kubectl("-n writes create token writer > writer.token");
        let endpoint = self.endpoint();
        self.host.run(&format!(
            "touch acknowledged; endpoint={endpoint} setsid bash write.sh >/dev/null 2>&1 &"
        ));
        let writer = Writer(self);
        writer.await_more();
        writer
    }
}

impl Writer<'_> {
    /// Gives it a new token every few seconds, as a kubelet does for a pod every hour.
    pub fn keep_renewing_its_token(&self) {
        let renew = format!(
            "while sleep 3; do stockman kubeconfig {} --user renewer --ttl 1m > renewer.yaml &&
                kubectl --kubeconfig renewer.yaml --request-timeout 3s -n writes create token writer > next.token &&
                mv next.token writer.token; done",
            self.0.name
        );
        self.0.host.write("renew.sh", renew);
        self.0.host.run("setsid bash renew.sh >/dev/null 2>&1 &");
    }

    /// Each write's name, and when it was acknowledged.
    pub fn acknowledged(&self) -> Vec<(String, f64)> {
        let parse = |line: &str| {
            line.split_once(' ').map(|(name, at)| (name.to_owned(), at.parse().unwrap()))
        };
        self.0.host.run("cat acknowledged").lines().filter_map(parse).collect()
    }

    #[track_caller]
    pub fn await_more(&self) {
        let before = self.acknowledged().len();
        eventually("more writes are acknowledged", || self.acknowledged().len() > before + 1);
    }

    #[track_caller]
    pub fn assert_kept(&self, acknowledged: &[(String, f64)]) {
        let stored = self.0.select("-n writes configmaps", ".metadata.name");
        let lost: Vec<_> = acknowledged.iter().filter(|(name, _)| !stored.contains(name)).collect();
        assert!(lost.is_empty(), "acknowledged, and lost: {lost:?}");
    }

    /// Returns the longest time without an acknowledged write, in seconds.
    #[track_caller]
    pub fn assert_nothing_lost(&self) -> f64 {
        self.await_more();
        let all = self.acknowledged();
        self.assert_kept(&all);
        let gap = all.windows(2).map(|pair| pair[1].1 - pair[0].1).fold(0.0, f64::max);
        println!("{} writes acknowledged and kept; the longest gap was {gap:.1} s", all.len());
        gap
    }
}
