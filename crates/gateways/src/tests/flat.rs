use serde_json::{from_value, json};
use stockman_api::{Cluster, NodePool};

use super::{fixture::Manager, orders::with};
use crate::flat::{Fleet, is_flat};

#[tokio::test]
async fn a_flat_document_becomes_manifests_and_reads_back() {
    let offer = Manager::new().gateway.offer();
    let fleet = Fleet { offer: &offer, clusters: &[], pools: &[] };
    let pool = json!({ "name": "front", "cpus": 2, "memoryMb": 4096, "replicas": 3, "imageType": "cos", "state": "PROVISIONING" });
    for name in
        ["web", "namespaces/shop/clusters/web", "projects/acme/locations/local/vmwareClusters/web"]
    {
        let document = json!({ "name": name, "description": "a shop", "nodePools": [pool] });
        let manifests = fleet.expand(document.clone(), None).unwrap();
        assert!(is_flat(&document) && !is_flat(&manifests[0]));
        let cluster: Cluster = from_value(manifests[0].clone()).unwrap();
        let pools: [NodePool; 1] = [from_value(manifests[1].clone()).unwrap()];
        assert_eq!(cluster.spec.version, "1.34.3");
        let shown = Fleet { pools: &pools, ..fleet }.show(&cluster);
        for field in ["name", "description", "nodePools"] {
            assert_eq!(shown[field], document[field]);
        }
    }
    let document = json!({ "name": "web", "nodePools": [with(&pool, "/cpus", json!(0))] });
    assert_eq!(
        fleet.expand(document, None).unwrap_err().field.as_deref(),
        Some("nodePools[0].cpus")
    );
}
