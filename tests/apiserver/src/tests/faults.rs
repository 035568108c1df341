use std::{pin::pin, time::Duration};

use axum::body::{Body, to_bytes};
use futures::StreamExt;
use serde_json::json;
use tokio::time::Instant;
use tower::ServiceExt;

use super::fixtures::{merge, refusal, widget, widgets};
use crate::ApiServer;

#[tokio::test]
async fn only_the_next_matching_requests_fail() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    server.put(&widget("a", json!({ "spec": 1 })));
    server.put(&widget("b", json!({})));
    server.fail_next("write widgets/status", 1, 500);
    server.fail_next("write widgets/* a", 2, 503);
    merge(&api, "b", json!({})).await.unwrap();
    for _ in 0..2 {
        assert_eq!(refusal(merge(&api, "a", json!({ "spec": 2 })).await), "503 ServiceUnavailable");
        assert_eq!(api.get("a").await.unwrap().data["spec"], 1);
    }
    merge(&api, "a", json!({ "spec": 2 })).await.unwrap();
    assert_eq!(server.requests("patch * default/a").len(), 3);
    assert_eq!(server.take_writes()[..2], ["patch widgets default/b", "patch widgets default/a"]);
    assert!(server.requests("*").is_empty());
}

#[test]
#[should_panic(expected = "is not VERB [RESOURCE [NAME]]")]
fn a_pattern_that_could_never_match_is_a_mistake() {
    ApiServer::new().fail_next("POST pods", 1, 500);
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_is_lost_or_late_takes_effect() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    server.lose_next_reply("create widgets a");
    let lost = api.create(&Default::default(), &widget("a", json!({}))).await;
    assert!(matches!(lost, Err(kube::Error::Service(_))), "{lost:?}");

    server.delay_next("patch", 1, Duration::from_secs(30));
    let started = Instant::now();
    assert_eq!(merge(&api, "a", json!({ "spec": 1 })).await.unwrap().data["spec"], 1);
    assert_eq!(started.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn being_away_breaks_requests_and_watches() {
    let server = ApiServer::new();
    let api = widgets(&server, "default");
    let params = Default::default();
    let mut events = pin!(api.watch(&params, "0").await.unwrap());
    server.set_away(true);
    assert!(events.next().await.unwrap().is_err());
    assert!(matches!(api.get_opt("a").await, Err(kube::Error::Service(_))));
    server.set_away(false);
    assert_eq!(api.get_opt("a").await.unwrap(), None);
}

#[tokio::test]
async fn the_router_serves_the_same_server() {
    let server = ApiServer::new();
    let probe = async || {
        let request = http::Request::get("/readyz").body(Body::empty()).unwrap();
        to_bytes(server.router().oneshot(request).await.unwrap().into_body(), 100).await
    };
    assert_eq!(probe().await.unwrap(), "ok");
    server.set_away(true);
    assert!(probe().await.is_err());
    assert_eq!(server.requests("get /readyz").len(), 2);
}
