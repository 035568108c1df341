use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use stockman_pki::{Authority, Profile};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    task::JoinHandle,
};
use tokio_rustls::TlsAcceptor;

use super::{
    fixture::{Client, Manager, assert_says},
    orders::{LOCATION, WORKSPACE, with},
};

fn new_key() -> EncodingKey {
    let pem = stockman_pki::new_key().unwrap();
    EncodingKey::from_ec_der(PrivateKeyDer::from_pem_slice(pem.0.as_bytes()).unwrap().secret_der())
}

/// Starts a simulated issuer on loopback, and returns its URL. One document holds its settings and keys.
async fn serve_issuer(authority: &Authority, key: &EncodingKey) -> (String, JoinHandle<()>) {
    let issued = authority.issue(&Profile::server("issuer", vec!["127.0.0.1".to_owned()])).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap()];
    let tls_key = PrivateKeyDer::from_pem_slice(issued.key.0.as_bytes()).unwrap();
    let tls = ServerConfig::builder_with_provider(stockman_pki::install_tls())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, tls_key)
        .unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let jwk = Jwk::from_encoding_key(key, Algorithm::ES256).unwrap();
    let body =
        json!({ "issuer": url, "jwks_uri": url, "keys": [{ "kty": "unknown" }, jwk] }).to_string();
    let reply = format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let server = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut lines = BufReader::new(acceptor.accept(stream).await.unwrap()).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            lines.get_mut().write_all(reply.as_bytes()).await.unwrap();
            lines.get_mut().shutdown().await.ok();
        }
    });
    (url, server)
}

#[tokio::test]
async fn an_issuers_tokens_get_their_members_roles_while_its_keys_are_trusted() {
    let manager = Manager::new();
    let authority = Authority::generate("issuer").unwrap();
    let key = new_key();
    let (issuer, server) = serve_issuer(&authority, &key).await;
    let members =
        json!([{ "subject": "ann", "role": "admin" }, { "group": "staff", "role": "viewer" }]);
    let oidc = json!({ "issuer": issuer, "clientId": "stockman", "ca": authority.certificate(), "members": members });
    manager.add_tenant("acme", json!({ "oidc": oidc }));
    let client = |claims: &Value, key: &EncodingKey| Client {
        routes: manager.gateway.clone().routes(),
        token: jsonwebtoken::encode(&Header::new(Algorithm::ES256), claims, key).unwrap(),
    };
    let ann = json!({ "iss": issuer, "aud": ["stockman"], "sub": "ann", "exp": Timestamp::now().as_second() + 600 });
    let workspace = json!({ "spec": {} });
    client(&ann, &key).expect(201, "PUT", WORKSPACE, &workspace).await;
    assert_eq!(manager.audit_log()[0]["subject"], "oidc:ann");
    let bob = with(&ann, "/sub", json!("bob"));
    assert_says(&client(&bob, &key).get(403, LOCATION).await, "no role here");
    let staff = client(&with(&bob, "/groups", json!(["staff"])), &key);
    staff.get(200, WORKSPACE).await;
    staff.expect(403, "PUT", WORKSPACE, &workspace).await;

    assert_says(&client(&ann, &new_key()).get(401, LOCATION).await, "not valid");
    let faults = [
        ("/aud", json!("other"), "another audience"),
        ("/exp", json!(1), "expired"),
        ("/iss", json!("other"), "no tenant trusts"),
    ];
    for (claim, value, text) in faults {
        assert_says(&client(&with(&ann, claim, value), &key).get(401, LOCATION).await, text);
    }

    server.abort();
    server.await.unwrap_err();
    for (minutes, status) in [(59, 200), (2, 503)] {
        tokio::time::pause();
        tokio::time::advance(Duration::from_mins(minutes)).await;
        tokio::time::resume();
        client(&ann, &key).get(status, LOCATION).await;
    }
}
