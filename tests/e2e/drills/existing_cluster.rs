//! A pool for a cluster that Stockman reaches only through a kubeconfig.

use crate::harness::*;

const FLEET: &str = "
apiVersion: stockman.dev/v1alpha1
kind: Cluster
metadata: {name: theirs}
spec: {site: local, version: '1.34', kubeconfigSecret: access, network: {builtIn: true}}
---
apiVersion: stockman.dev/v1alpha1
kind: NodePool
metadata: {name: extra}
spec: {machineType: small}
";

#[test]
#[ignore = "slow: cargo xtask drills"]
fn a_pool_joins_an_existing_cluster_and_leaves_it_clean() {
    let host = Host::new();
    host.up(&manifest("base", "local", "1.34", 1, ""));
    let base = host.cluster("base");
    // Like most clusters, this one is to sign certificate requests.
    for part in ["crt", "key"] {
        base.admin(&format!(
            r"get secrets -o jsonpath='{{.items[0].data.ca\.{part}}}' | base64 -d > ca.{part}"
        ));
    }
    host.run(
        "setsid kube-controller-manager --kubeconfig base.conf --controllers csrsigning --leader-elect=false \
         --secure-port 0 --cluster-signing-cert-file ca.crt --cluster-signing-key-file ca.key >signer.log 2>&1 &",
    );
    let secret = |file: &str| {
        format!(
            "kubectl create secret generic access --from-file kubeconfig={file} --dry-run=client -o yaml > secret.yaml"
        )
    };

    host.write("theirs.yaml", FLEET);
    host.run("cp base.conf hostile.conf; kubectl --kubeconfig hostile.conf config set-credentials base --exec-command touch --exec-arg ran --exec-api-version client.authentication.k8s.io/v1beta1");
    host.run(&secret("hostile.conf"));
    assert_says(
        &host.fails("stockman apply -f theirs.yaml -f secret.yaml --wait"),
        &["Secret access", "it sets exec"],
    );

    host.run(&secret("base.conf"));
    host.run("stockman apply -f theirs.yaml -f secret.yaml --wait --timeout 3m");
    let extra = base.nodes().remove(0);
    assert!(extra.starts_with("extra-") && base.ready_nodes() == 2);
    base.deploy_hello();
    base.pod_on(&extra, "client", "sleep 1d");
    assert_says(&base.fetch("client", "http://hello"), &["hello from"]);

    host.run("stockman delete cluster theirs");
    base.assert_settled_at(1);
}
