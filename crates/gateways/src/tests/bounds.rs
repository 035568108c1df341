use std::time::Duration;

use axum::http::Request;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    fixture::{Client, Manager, assert_says},
    orders::*,
};
use crate::Connection;

#[tokio::test]
async fn a_tenant_with_no_quota_set_is_told_which_default_it_has_reached() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let create = format!("{LOCATION}/vmwareClusters?vmwareClusterId=large");
    let sized = |size: Value| with(&vmware_cluster(), "/controlPlaneNode", size);
    for (size, field) in [
        (json!({ "cpus": 33 }), "quota.hostedCpus"),
        (json!({ "memory": 30_000, "replicas": 3 }), "quota.hostedMemoryMiB"),
    ] {
        assert_says(&acme.expect(429, "POST", &create, &sized(size)).await, field);
    }

    let wide = with(&seca_cluster(), "/spec/podCidr", json!("10.128.0.0/12"));
    for number in 0..10 {
        acme.expect(201, "PUT", &format!("{CLUSTERS}/c{number}"), &wide).await;
    }
    assert_says(&acme.expect(429, "POST", &create, &vmware_cluster()).await, "quota.clusters");
    let pool = format!("{CLUSTERS}/c0/node-pools/front");
    assert_says(&acme.expect(403, "PUT", &pool, &seca_pool(491)).await, "quota of 500 machines");
    acme.expect(201, "PUT", &pool, &seca_pool(490)).await;
}

#[tokio::test]
async fn a_pools_labels_count_once_for_each_machine_that_gets_them() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "editor").await;
    let cluster = format!("{LOCATION}/vmwareClusters/web");
    acme.expect(200, "PATCH", &format!("{cluster}?allowMissing=true"), &vmware_cluster()).await;
    let labels: Value = (0..2000).map(|n| (format!("label-{n:057}"), "v".repeat(40))).collect();
    let pool = |replicas: u32| json!({ "config": { "imageType": "cos", "replicas": replicas, "labels": labels } });
    let path = format!("{cluster}/vmwareNodePools/front?allowMissing=true");
    assert_says(
        &acme.expect(429, "PATCH", &path, &pool(200)).await,
        "quota of 32 MiB in the store",
    );
    acme.expect(200, "PATCH", &path, &pool(2)).await;
}

#[tokio::test]
async fn a_tenant_above_its_quotas_keeps_what_it_has_and_may_shrink_it() {
    let manager = Manager::new();
    let mut acme = with_workspace(&manager).await;
    let cluster = format!("{CLUSTERS}/web");
    let pool = format!("{cluster}/node-pools/front");
    acme.expect(201, "PUT", &cluster, &seca_cluster()).await;
    acme.expect(201, "PUT", &pool, &seca_pool(3)).await;
    for (field, path, body) in [
        ("pools", format!("{pool}2"), seca_pool(1)),
        ("hostedDiskGiB", format!("{cluster}2"), seca_cluster()),
        ("storeMiB", format!("{WORKSPACE}2"), json!({ "spec": {} })),
        ("machines", pool.clone(), seca_pool(4)),
    ] {
        manager.add_tenant("acme", json!({ "quota": { field: 0 } }));
        acme = sign_in(&manager, "acme", "admin").await;
        assert_says(&acme.expect(403, "PUT", &path, &body).await, &format!("quota.{field}"));
        acme.expect(200, "PUT", &cluster, &seca_cluster()).await;
        acme.expect(200, "PUT", &pool, &seca_pool(2)).await;
    }
    acme.expect(202, "DELETE", &cluster, &Value::Null).await;
}

#[tokio::test(start_paused = true)]
async fn rewriting_one_large_object_cannot_fill_the_stores_history() {
    let manager = Manager::new();
    let acme = with_workspace(&manager).await;
    let mut statuses = Vec::new();
    for round in 0..180 {
        let notes = json!({ "note": format!("{round:03}").repeat(64 << 10) });
        let body = with(&seca_cluster(), "/extensions", notes);
        statuses.push(acme.send(Request::put(format!("{CLUSTERS}/web")), &body).await.0);
    }
    assert_eq!((statuses[160], statuses[179]), (200, 429));
    acme.get(200, &format!("{CLUSTERS}/web")).await;
}

#[tokio::test(start_paused = true)]
async fn a_tenant_has_256_connections_and_a_closed_one_makes_room() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "viewer").await;
    let other = sign_in(&manager, "other", "viewer").await;
    let over = async |client: &Client, connection: &Connection| {
        let request = Request::get("/providers/seca.region/v1/regions");
        client.send(request.extension(connection.clone()), &Value::Null).await
    };
    let mut open: Vec<_> = (0..256).map(|_| Connection::new(())).collect();
    for connection in &open {
        assert_eq!(over(&acme, connection).await.0, 200);
    }
    let extra = Connection::new(());
    assert_says(&over(&acme, &extra).await.2, "256 connections");
    assert_eq!(over(&acme, &open[0]).await.0, 200);
    assert_eq!(over(&other, &extra).await.0, 200);
    open.pop();
    assert_eq!(over(&acme, &extra).await.0, 200);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_refusals_is_slowed_and_a_good_request_is_not() {
    let manager = Manager::new();
    let acme = sign_in(&manager, "acme", "viewer").await;
    let stranger = Client { routes: acme.routes.clone(), token: "nonsense".to_owned() };
    let began = Instant::now();
    for _ in 0..500 {
        stranger.get(401, LOCATION).await;
    }
    acme.get(200, LOCATION).await;
    assert_eq!(began.elapsed(), Duration::ZERO);
    stranger.get(401, LOCATION).await;
    assert_eq!(began.elapsed(), Duration::from_secs(1));
}
