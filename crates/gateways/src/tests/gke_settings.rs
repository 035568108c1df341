use kube::ResourceExt;
use serde_json::{Value, json};
use stockman_api::{Cluster, NodePool};

use super::{
    fixture::{Manager, assert_says, key},
    orders::*,
};

fn cluster(manager: &Manager) -> Cluster {
    manager.store.list::<Cluster>().remove(0)
}

fn nodes(manager: &Manager) -> Vec<Value> {
    manager.store.list::<NodePool>().iter().map(|pool| json!(pool.spec.node)).collect()
}

fn bare_metal_pool() -> Value {
    json!({ "nodePoolConfig": { "nodeConfigs": [{}] } })
}

#[tokio::test]
async fn a_retry_turns_auto_repair_off_in_the_pool_that_a_failed_request_missed() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let path = format!("{LOCATION}/vmwareClusters/web");
    acme.expect(200, "PATCH", &format!("{path}?allowMissing=true"), &vmware_cluster()).await;
    for name in ["a", "b"] {
        let pool = json!({ "config": { "imageType": "default" } });
        acme.expect(200, "POST", &format!("{path}/vmwareNodePools?vmwareNodePoolId={name}"), &pool)
            .await;
    }
    let pools = || manager.store.list::<NodePool>();
    let repairing = || Vec::from_iter(pools().iter().map(|pool| pool.spec.repair.enabled));
    for enabled in [false, true] {
        let change = json!({ "autoRepairConfig": { "enabled": enabled } });
        manager.store.fail_next(&format!("update nodepools {}", key(&pools()[1])), 1, 500);
        acme.expect(503, "PATCH", &path, &change).await;
        assert_eq!(repairing(), [enabled, !enabled]);
        assert_ne!(acme.get(200, &path).await["autoRepairConfig"]["enabled"], false);
        acme.expect(200, "PATCH", &path, &change).await;
        assert_eq!(repairing(), [enabled; 2]);
    }
}

#[tokio::test]
async fn node_settings_reach_present_and_new_pools_and_leave_the_operators_alone() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let path = format!("{LOCATION}/bareMetalClusters/web");
    let add_pool = |name: &str| format!("{path}/bareMetalNodePools?bareMetalNodePoolId={name}");
    acme.expect(200, "PATCH", &format!("{path}?allowMissing=true"), &bare_metal_cluster()).await;
    acme.expect(200, "POST", &add_pool("a"), &bare_metal_pool()).await;
    manager.store.edit(&key(&manager.store.list::<NodePool>()[0]), |pool: &mut NodePool| {
        pool.spec.node.boot.kubelet = Some(json!({ "maxPods": 20 }));
    });
    let settings = json!({ "nodeConfig": { "maxPodsPerNode": 64 }, "proxy": { "uri": "http://proxy.test:3128" } });
    acme.expect(200, "PATCH", &path, &settings).await;
    let kubelet = json!({ "registryPullQps": 9, "serializeImagePullsDisabled": true });
    acme.expect(
        200,
        "POST",
        &add_pool("b"),
        &with(&bare_metal_pool(), "/nodePoolConfig/kubeletConfig", kubelet),
    )
    .await;
    let proxy = json!({ "url": "http://proxy.test:3128" });
    let own = json!({ "registryPullQPS": 9, "serializeImagePulls": false });
    assert_eq!(
        nodes(&manager),
        [
            json!({ "kubelet": { "maxPods": 20 }, "proxy": proxy }),
            json!({ "kubelet": with(&own, "/maxPods", json!(64)), "proxy": proxy }),
        ]
    );

    for (bad, field) in [
        (json!({ "nodeConfig": { "maxPodsPerNode": 999 } }), "maxPodsPerNode"),
        (json!({ "proxy": { "uri": "http://ann:secret@proxy.test" } }), "no password"),
    ] {
        assert_says(&acme.expect(400, "PATCH", &path, &bad).await, field);
    }
    acme.expect(200, "PATCH", &format!("{path}?updateMask=proxy,nodeConfig"), &json!({})).await;
    assert_eq!(
        nodes(&manager),
        [json!({ "kubelet": { "maxPods": 20 } }), json!({ "kubelet": own })]
    );
}

#[tokio::test]
async fn only_safe_api_server_arguments_act_and_stored_ones_wait_to_be_written_again() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let path = format!("{LOCATION}/bareMetalClusters/web");
    acme.expect(200, "PATCH", &format!("{path}?allowMissing=true"), &bare_metal_cluster()).await;
    let setting = |argument: &str, value: &str| json!({ "controlPlane": { "apiServerArgs": [{ "argument": argument, "value": value }] } });
    let flags = || json!(cluster(&manager).spec.control_plane.settings.extra_args.api_server);
    for (bad, field) in [
        (setting("anonymous-auth", "true"), "[0].argument"),
        (setting("event-ttl", "soon"), "[0].value"),
    ] {
        assert_says(&acme.expect(400, "PATCH", &path, &bad).await, field);
    }

    manager.store.edit(&key(&cluster(&manager)), |cluster: &mut Cluster| {
        let kept = cluster.annotations_mut().get_mut("stockman.dev/gkeonprem").unwrap();
        let arguments = setting("event-ttl", "2h")["controlPlane"]["apiServerArgs"].take();
        let stored = with(&kept.parse().unwrap(), "/controlPlane/apiServerArgs", arguments);
        *kept = with(&stored, "/nodeConfig/maxPodsPerNode", json!("64")).to_string();
    });
    acme.expect(200, "PATCH", &path, &json!({ "description": "another field" })).await;
    acme.expect(
        200,
        "POST",
        &format!("{path}/bareMetalNodePools?bareMetalNodePoolId=a"),
        &bare_metal_pool(),
    )
    .await;
    assert_eq!((flags(), nodes(&manager)), (json!({}), vec![json!({})]));
    let conditions = || async { acme.get(200, &path).await["status"]["conditions"].take() };
    assert_says(
        &conditions().await,
        "written again: controlPlane.apiServerArgs, nodeConfig.maxPodsPerNode",
    );

    acme.expect(200, "PATCH", &path, &setting("event-ttl", "2h")).await;
    assert_eq!((flags(), nodes(&manager)), (json!({ "event-ttl": "2h" }), vec![json!({})]));
    assert_says(&conditions().await, "written again: nodeConfig.maxPodsPerNode");
    acme.expect(200, "PATCH", &path, &setting("--tls-min-version", "VersionTLS13")).await;
    assert_eq!(flags(), json!({ "tls-min-version": "VersionTLS13" }));
}

#[tokio::test]
async fn a_foreign_address_pool_gives_way_to_the_sites_addresses_and_the_reply_says_so() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let path = format!("{LOCATION}/vmwareClusters/web");
    let order = |range: &str| {
        let pools = json!([{ "pool": "lb", "addresses": [range] }]);
        let balancer = json!({ "metalLbConfig": { "addressPools": pools }, "vipConfig": { "ingressVip": "192.0.2.20" } });
        with(&vmware_cluster(), "/loadBalancer", balancer)
    };
    let create = format!("{path}?allowMissing=true");
    assert_says(
        &acme.expect(400, "PATCH", &create, &order("soon")).await,
        "addressPools[0].addresses[0]",
    );
    acme.expect(200, "PATCH", &create, &order("192.0.2.20-192.0.2.29")).await;
    assert_eq!(cluster(&manager).reserved_ranges().count(), 0);
    assert_says(
        &acme.get(200, &path).await["status"]["conditions"],
        "this location's own addresses",
    );
}
