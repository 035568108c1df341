//! What each personal kubeconfig of the store may ask of the manager.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{body::Body, extract::ConnectInfo, http::Request};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, from_value, json};
use stockman_api::{IssuedCredential, Kind, ObjectKey, ScopeKey};
use stockman_pki::{Authority, DAY, kubeconfig};
use tower::ServiceExt;

use super::harness::{Manager, STRANGER, parsed};
use crate::peer::Unverified;

/// `signer` has the store's key, unless the certificate is a forgery.
fn kubeconfig(
    manager: &Manager,
    id: &str,
    (role, opens): (&str, &str),
    is_forged: bool,
) -> Unverified {
    let ca = Authority::generate("store").unwrap();
    let mut record = json!({
        "apiVersion": "stockman.dev/v1alpha1", "kind": "IssuedCredential", "metadata": { "name": id },
        "spec": {
            "user": "ana", "role": role, "opens": opens, "verifier": ca.personal_issuer(id, DAY).unwrap(),
            "expires": Timestamp::now() + Duration::from_secs(3600),
        },
    });
    manager.put(&record);
    let signer = if is_forged { Authority::generate("store").unwrap() } else { ca };
    record["spec"]["verifier"] = signer.personal_issuer(id, DAY).unwrap().into();
    let record: IssuedCredential = from_value(record).unwrap();
    let signed = kubeconfig::personal_user(&signer, &record, "ana", DAY).unwrap();
    Unverified(Some(Arc::new([
        CertificateDer::from_pem_slice(signed.certificate.as_bytes()).unwrap()
    ])))
}

async fn call(manager: &Manager, shown: &Unverified, line: &str, body: &Value) -> (u16, String) {
    let (method, path) = line.split_once(' ').unwrap();
    let request =
        Request::builder().method(method).uri(path).header("content-type", "application/json");
    let from = ConnectInfo(SocketAddr::from(([192, 0, 2, 1], 9)));
    let request = request.extension(STRANGER).extension(shown.clone()).extension(from);
    let reply =
        manager.routes.people.clone().oneshot(request.body(Body::from(body.to_string())).unwrap());
    let (parts, body) = reply.await.unwrap().into_parts();
    let text = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    (parts.status.as_u16(), String::from_utf8_lossy(&text).into_owned())
}

#[tokio::test(start_paused = true)]
async fn each_role_reaches_its_own_routes_and_those_below() {
    let manager = Manager::new();
    let routes = [
        (0, "GET /internal/about"),
        (0, "POST /internal/plan"),
        (0, "GET /internal/backups/none"),
        (1, "POST /internal/backups/none"),
        (1, "GET /internal/logs/a/m"),
        (1, "POST /internal/images/a"),
        (2, "POST /internal/kubeconfigs"),
        (2, "POST /internal/store-kubeconfigs"),
        (2, "POST /internal/tokens"),
        (2, "POST /internal/invitations"),
        (2, "POST /internal/shells/a/m"),
        (2, "POST /internal/claim"),
    ];
    for (rank, role) in ["view", "edit", "admin"].into_iter().enumerate() {
        let shown = kubeconfig(&manager, role, (role, "store"), false);
        for (needed, line) in routes {
            let (status, text) = call(&manager, &shown, line, &Value::Null).await;
            assert_eq!(status == 403, rank < needed, "{role} {line}: {text}");
        }
    }
}

#[tokio::test]
async fn a_forged_or_revoked_kubeconfig_or_a_clusters_is_nobodys() {
    let manager = Manager::new();
    let status = async |shown: &Unverified| {
        call(&manager, shown, "GET /internal/about", &Value::Null).await.0
    };
    assert_eq!(status(&kubeconfig(&manager, "forged", ("admin", "store"), true)).await, 403);
    assert_eq!(status(&kubeconfig(&manager, "inside", ("admin", "cluster"), false)).await, 403);
    assert_eq!(status(&Unverified(None)).await, 403);
    let real = kubeconfig(&manager, "real", ("admin", "store"), false);
    assert_eq!(status(&real).await, 200);
    let key = ObjectKey {
        kind: Kind::IssuedCredential,
        scope: ScopeKey::Global,
        name: "real".to_owned(),
    };
    manager.state.saw_gone(&key, None);
    assert_eq!(status(&real).await, 403);
}

#[tokio::test]
async fn a_viewers_plan_tells_nothing_of_a_secret_and_writes_nothing() {
    let manager = Manager::new();
    let secret = |name: &str, value: &str| json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name, "namespace": "a" }, "data": { "key": value } });
    manager.store.add_namespace("a");
    let stored = manager.store.put(&secret("login", "cmlnaHQ="));
    let plan = async |shown: &Unverified, document: Value| {
        let asked = json!({ "documents": [["f", document]], "addons": [], "sets": [], "prune": false, "sight": "full" });
        call(&manager, shown, "POST /internal/plan", &asked).await
    };
    let viewer = kubeconfig(&manager, "viewer", ("view", "store"), false);
    let right = parsed(plan(&viewer, secret("login", "cmlnaHQ=")).await);
    let wrong = parsed(plan(&viewer, secret("login", "d3Jvbmc=")).await);
    assert_eq!(
        (&right["objects"], &right["objects"][0]["change"]),
        (&wrong["objects"], &json!("unknown"))
    );
    assert_ne!(right["fingerprint"], wrong["fingerprint"]);

    let admin = kubeconfig(&manager, "admin", ("admin", "store"), false);
    let seen = parsed(plan(&admin, secret("login", "d3Jvbmc=")).await);
    let hidden =
        json!([{ "path": "data.key", "old": "(hidden)", "new": "(hidden)", "hidden": true }]);
    assert_eq!(seen["objects"][0]["fields"], hidden);

    assert_eq!(plan(&viewer, secret("login?fieldManager=x#", "d3Jvbmc=")).await.0, 400);
    assert_eq!(manager.store.get_json("secrets", "a/login"), Some(stored));
}
