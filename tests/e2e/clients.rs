//! The APIs under their real clients. `cargo xtask clients` runs these.

use crate::harness::*;

const GCLOUD_SETTINGS: &str = "export CLOUDSDK_CORE_CHECK_GCE_METADATA=false CLOUDSDK_METRICS_ENVIRONMENT=local \
    CLOUDSDK_CORE_DISABLE_USAGE_REPORTING=true CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK=true \
    CLOUDSDK_CORE_DISABLE_PROMPTS=1 CLOUDSDK_API_ENDPOINT_OVERRIDES_GKEONPREM=$URL/ \
    CLOUDSDK_AUTH_ACCESS_TOKEN=$TOKEN CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE=$CA";

/// A manager, and the start of a script that can run the clients against it.
fn serve(host: &Host) -> String {
    host.run("stockman up --empty");
    let Tenant { url, token, .. } = host.tenant("--tenant acme --site local");
    format!(
        r#"export URL={url} TOKEN={token} CA=$STOCKMAN_HOME/manager-ca.crt SPECS=$REPO/../shared/specs
        export PATH=$PATH:$REPO/target/clients/bin PYTHONDONTWRITEBYTECODE=1 CLOUDSDK_PYTHON=python3.12
        {GCLOUD_SETTINGS}
        "#
    )
}

fn run_script(script: &str) {
    let Some(_) = shared("specs") else { return };
    let host = Host::new();
    println!(
        "{}",
        host.run(&format!(r#"{} python3.12 "$REPO/tests/clients/{script}""#, serve(&host)))
    );
}

#[test]
#[ignore = "needs the clients"]
fn gcloud_takes_clusters_of_both_kinds_through_their_life() {
    let host = Host::new();
    let settings = serve(&host);
    let membership = "--admin-cluster-membership=projects/acme/locations/global/memberships/admin";
    let vips = "--control-plane-vip=10.0.0.10 --ingress-vip=10.0.0.20";
    let vmware = (
        "vmware",
        "--service-address-cidr-blocks=10.96.0.0/20 --pod-address-cidr-blocks=192.168.0.0/16 --enable-dhcp \
         --metal-lb-config-address-pools=pool=lb,addresses=10.0.0.20-10.0.0.29 --cpus=2 --memory=3072",
        ["--image-type=ubuntu_containerd --replicas=1 --cpus=1 --memory=1536", "--replicas=2"],
        ("upgrade", "onPremVersion"),
    );
    let bare_metal = (
        "bare-metal",
        "--island-mode-service-address-cidr-blocks=10.96.0.0/20 --island-mode-pod-address-cidr-blocks=192.168.0.0/16 \
         --control-plane-load-balancer-port=443 --enable-manual-lb --control-plane-node-configs=node-ip=10.1.0.3 \
         --lvp-share-path=/a --lvp-share-storage-class=a --lvp-node-mounts-config-path=/b --lvp-node-mounts-config-storage-class=b",
        [
            "--node-configs=node-ip=10.1.0.4",
            "--node-configs=node-ip=10.1.0.4 --node-configs=node-ip=10.1.0.5",
        ],
        ("update", "bareMetalVersion"),
    );
    for (kind, cluster_flags, [one_node, two_nodes], (upgrade, version)) in [vmware, bare_metal] {
        let command = |args: &str| {
            format!("{settings} gcloud container {kind} {args} --project=acme --location=local")
        };
        let gcloud = |args: &str| host.run(&command(args));
        gcloud(&format!(
            "clusters create c --version=1.33.4-gke.1 {membership} {vips} {cluster_flags}"
        ));
        gcloud(&format!("node-pools create p --cluster=c --node-labels=tier=web {one_node}"));
        let cluster = host.cluster("c");
        assert_eq!(cluster.select("nodes", ".metadata.labels.tier"), ["web"]);
        assert_says(&gcloud("clusters list"), &["c ", "local", "1.33.4-gke.1", "RUNNING"]);
        assert_says(&gcloud("node-pools list --cluster=c"), &["p ", "RUNNING"]);
        assert_says(&gcloud("clusters query-version-config --cluster=c"), &["1.34.3-gke.1"]);
        gcloud(&format!("node-pools update p --cluster=c {two_nodes}"));
        assert_eq!(cluster.ready_nodes(), 2);
        gcloud(&format!("clusters {upgrade} c --version=1.34.3-gke.1"));
        assert_eq!(cluster.select("nodes", ".status.nodeInfo.kubeletVersion"), ["v1.34.3"; 2]);
        assert_says(
            &gcloud("clusters describe c"),
            &[&format!("{version}: 1.34.3-gke.1"), "state: RUNNING"],
        );
        assert_says(&gcloud("node-pools describe p --cluster=c"), &["tier: web"]);
        assert_says(&gcloud("operations list"), &["operation-"]);
        assert_says(
            &host.fails(&command("clusters delete c")),
            &["FAILED_PRECONDITION", "node pools"],
        );
        gcloud("node-pools delete p --cluster=c");
        assert_eq!(cluster.nodes(), [""; 0]);
        gcloud("clusters delete c");
        assert_eq!(host.run("stockman get clusters,machines -o name"), "");
    }
}

#[test]
#[ignore = "needs the clients"]
fn googles_python_client_does_the_same() {
    run_script("google_client.py");
}

#[test]
#[ignore = "needs the clients"]
fn a_generated_seca_client_goes_from_discovery_to_a_pod() {
    run_script("seca_client.py");
}

#[test]
#[ignore = "needs the clients"]
fn schemathesis_finds_no_server_error_and_no_unlisted_violation() {
    run_script("seca_fuzz.py");
}
