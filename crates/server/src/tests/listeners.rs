//! Real connections, over loopback to ports that the tests open.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use serde_json::json;
use stockman_fixtures::objects::*;
use stockman_pki::{Authority, Credential, ManagerCredentials, Profile};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::watch,
};

use super::harness::*;
use crate::{
    advertised,
    listen::{self, Audience},
    routes::Routes,
    tls::{Tls, TlsError},
};

/// Returns the status, or `None` if the handshake fails.
async fn get(port: u16, ca: &Authority, user: Option<&Credential>, path: &str) -> Option<u16> {
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(der(ca.certificate())).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(stockman_pki::install_tls());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match user {
        Some(user) => {
            let key = PrivateKeyDer::from_pem_slice(user.key.0.as_bytes()).unwrap();
            config.with_client_auth_cert(vec![der(&user.certificate)], key).unwrap()
        }
        None => config.with_no_client_auth(),
    };
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut stream = connector.connect("manager.test".try_into().unwrap(), stream).await.ok()?;
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nhost: manager.test\r\n\r\n").as_bytes())
        .await
        .ok()?;
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.ok()?;
    String::from_utf8_lossy(&start[9..]).parse().ok()
}

fn serve(tls: Tls, routes: &watch::Sender<Routes>) -> u16 {
    let listener = listen::bind(Ipv4Addr::LOCALHOST, 0).unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(listen::serve(listener, tls, Audience::All, routes.subscribe()));
    port
}

#[tokio::test]
async fn only_a_certificate_of_the_managers_own_authority_makes_an_operator() {
    let manager = Manager::new();
    let ca = &manager.view.credentials.ca;
    let routes = watch::Sender::new(manager.routes.clone());
    let port =
        serve(Tls::own(&manager.view.credentials, vec!["manager.test".into()]).unwrap(), &routes);
    let profile = Profile::client("admin").in_group(ManagerCredentials::OPERATOR_GROUP);
    let operator = ca.issue(&profile).unwrap();
    let foreign = Authority::generate("other").unwrap().issue(&profile).unwrap();
    let path = "/internal/backups/absent";
    assert_eq!(get(port, ca, Some(&operator), path).await, Some(404));
    assert_eq!(get(port, ca, None, path).await, Some(403));
    assert_eq!(get(port, ca, Some(&foreign), path).await, None);
    routes.send_replace(Routes::standby(true));
    assert_eq!(get(port, ca, Some(&operator), path).await, Some(421));
}

#[tokio::test]
async fn a_former_authority_still_finds_the_manager_and_makes_no_operator() {
    let manager = Manager::new();
    let old = &manager.view.credentials;
    let new = old.rotate(2, 0, true).unwrap();
    let routes = watch::Sender::new(manager.routes.clone());
    let port = serve(Tls::own(&new, vec!["manager.test".into()]).unwrap(), &routes);
    let profile = Profile::client("admin").in_group(ManagerCredentials::OPERATOR_GROUP);
    for (signer, status) in [(&new.ca, 404), (&old.ca, 403)] {
        let operator = signer.issue(&profile).unwrap();
        let answer = get(port, &old.ca, Some(&operator), "/internal/backups/absent").await;
        assert_eq!(answer, Some(status));
    }
}

/// Lets every timer that is due within that time fire, without waiting for it.
async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_renewed_certificate_is_shown_once_its_files_are_a_pair() {
    let folder = tempfile::tempdir().unwrap();
    let [chain, key] = ["chain", "key"].map(|name| folder.path().join(name));
    let authorities = ["old", "new"].map(|name| Authority::generate(name).unwrap());
    let profile = Profile::server("manager", vec!["manager.test".into()]);
    let [old, new] = authorities.each_ref().map(|ca| ca.issue(&profile).unwrap());
    let open = |chain_text: &str, key_text: &str| {
        std::fs::write(&chain, chain_text).unwrap();
        std::fs::write(&key, key_text).unwrap();
        Tls::from_files(chain.clone(), key.clone())
    };
    assert!(matches!(open("", &old.key.0), Err(TlsError::NoCertificate(_))));
    assert!(matches!(open(&old.certificate, ""), Err(TlsError::NoKey(_))));
    let routes = watch::Sender::new(Routes::standby(true));
    let port = serve(open(&format!("\u{feff}{}", old.certificate), &old.key.0).unwrap(), &routes);

    assert!(
        matches!(open(&new.certificate, &old.key.0), Err(error @ TlsError::Mismatch { .. }) if error.is_retryable())
    );
    skip(11).await;
    assert_eq!(get(port, &authorities[0], None, "/healthz").await, Some(200));
    std::fs::write(&key, &new.key.0).unwrap();
    skip(11).await;
    assert_eq!(get(port, &authorities[1], None, "/healthz").await, Some(200));
}

#[tokio::test]
async fn a_sites_port_is_opened_once_it_is_free_and_serves_only_agents() {
    let manager = Manager::new();
    let taken = listen::bind(Ipv4Addr::LOCALHOST, 0).unwrap();
    let port = taken.local_addr().unwrap().port();
    let mut cloud = site("openstack");
    cloud["spec"]["managerUrl"] = json!(format!("https://manager.test:{port}"));
    manager.put(&cloud);
    let routes = watch::Sender::new(manager.routes.clone());
    tokio::spawn(advertised::follow(manager.view.clone(), routes.subscribe()));
    skip(1).await;
    assert!(manager.state.why_port_is_closed(port).unwrap().starts_with("cannot listen on"));

    drop(taken);
    skip(6).await;
    assert_eq!(manager.state.why_port_is_closed(port), None);
    let ca = &manager.view.credentials.ca;
    assert_eq!(get(port, ca, None, "/agent/v1/program").await, Some(200));
    assert_eq!(get(port, ca, None, "/metrics").await, Some(404));

    manager.put(&site("local"));
    skip(1).await;
    assert!(listen::bind(Ipv4Addr::LOCALHOST, port).is_ok());
}

#[tokio::test]
async fn a_connection_that_is_idle_or_sends_its_headers_slowly_is_closed() {
    let listener = listen::bind(Ipv4Addr::LOCALHOST, 0).unwrap();
    let address = listener.local_addr().unwrap();
    let routes = watch::Sender::new(Routes::standby(true));
    tokio::spawn(listen::serve_monitoring(listener, routes.subscribe()));
    let request = "GET /healthz HTTP/1.1\r\nhost: manager.test\r\n\r\n";
    for sent in [request.to_owned(), format!("{request}GET /healthz HTTP/1.1\r\n")] {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        stream.read_exact(&mut [0; 12]).await.unwrap();
        skip(31).await;
        let mut rest = Vec::new();
        let closed = tokio::time::timeout(Duration::from_secs(10), stream.read_to_end(&mut rest));
        assert!(closed.await.is_ok(), "{sent:?}");
    }
}
