//! The client against a simulated S3 server, which lives in memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stockman_api::BackupName;
use stockman_pki::Files;
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::bucket::{Bucket, PART_BYTES};
use crate::{Error, Key, Origin, Repository, seal};

#[derive(Clone, Copy, Debug)]
enum Failure {
    Answer(u16, &'static str),
    Unreachable,
    Hang,
}

#[derive(Debug, Default)]
struct Server {
    /// The keys are the paths of URLs.
    objects: BTreeMap<String, Vec<u8>>,
    /// The parts of the upload that is in progress.
    parts: Option<Vec<Vec<u8>>>,
    /// A request fails if its method and URL hold this text, at most this many times.
    failure: Option<(&'static str, usize, Failure)>,
    requests: Vec<String>,
    authorization: String,
}

#[derive(Clone, Debug, Default)]
struct SimulatedS3(Arc<Mutex<Server>>);

fn answer(status: u16, body: impl Into<Vec<u8>>) -> HttpResponse {
    let body = body.into();
    let length = body.len();
    let mut response = HttpResponse::new(body.into());
    *response.status_mut() = status.try_into().unwrap();
    response.headers_mut().insert("etag", 1.into());
    response.headers_mut().insert("content-length", length.into());
    response
}

impl Server {
    /// Each page has one object, and its token is that object's key.
    fn page(&self, query: &BTreeMap<String, String>) -> String {
        let after = query.get("continuation-token").map_or("", String::as_str);
        let mut keys = self.objects.keys().filter_map(|path| path.strip_prefix("/base/backups/"));
        let found = keys.find(|key| key.starts_with(&query["prefix"]) && *key > after);
        let page = found.map_or(String::new(), |key| {
            format!(
                "<NextContinuationToken>{key}</NextContinuationToken><Contents><Key>{key}</Key>\
                 <Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            )
        });
        format!("<ListBucketResult>{page}</ListBucketResult>")
    }

    fn serve(&mut self, method: &str, url: &reqwest::Url, body: Vec<u8>) -> HttpResponse {
        let query: BTreeMap<String, String> = url.query_pairs().into_owned().collect();
        let path = url.path().to_owned();
        let absent = answer(404, "<Error><Code>NoSuchKey</Code></Error>");
        match (method, query.contains_key("uploadId")) {
            ("GET", _) if query.contains_key("list-type") => return answer(200, self.page(&query)),
            ("GET", _) => {
                return self.objects.get(&path).map_or(absent, |data| answer(200, &**data));
            }
            ("PUT", false) => drop(self.objects.insert(path, body)),
            ("POST", false) => self.parts = Some(Vec::new()),
            ("PUT", true) => self.parts.as_mut().unwrap().push(body),
            ("POST", true) => drop(self.objects.insert(path, self.parts.take().unwrap().concat())),
            ("DELETE", true) => self.parts = None,
            ("DELETE", false) if self.objects.remove(&path).is_some() => {}
            _ => return absent,
        }
        answer(200, "<Result><UploadId>1</UploadId><ETag>1</ETag></Result>")
    }
}

#[async_trait::async_trait]
impl HttpService for SimulatedS3 {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes().to_vec();
        let line = format!("{} {}", head.method, head.uri);
        let failure = {
            let mut server = self.0.lock();
            server.requests.push(line.clone());
            server.authorization = head.headers["authorization"].to_str().unwrap().to_owned();
            match &mut server.failure {
                Some((text, times, failure)) if line.contains(*text) && *times > 0 => {
                    *times -= 1;
                    *failure
                }
                _ => {
                    let url = head.uri.to_string().parse().unwrap();
                    return Ok(server.serve(head.method.as_str(), &url, body));
                }
            }
        };
        match failure {
            Failure::Answer(status, body) => Ok(answer(status, body)),
            Failure::Unreachable => {
                Err(HttpError::new(HttpErrorKind::Connect, std::io::Error::other("no route")))
            }
            Failure::Hang => std::future::pending().await,
        }
    }
}

fn settings(changes: Value) -> stockman_api::S3Bucket {
    let mut all = json!({ "endpoint": "http://s3.test/base", "bucket": "backups", "secret": "s3" });
    all.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(all).unwrap()
}

fn secret() -> Files {
    [("accessKeyId".into(), " id\n".into()), ("secretAccessKey".into(), "hunter2".into())].into()
}

impl SimulatedS3 {
    fn bucket(&self, changes: Value) -> Bucket {
        Bucket::with_client(&settings(changes), &secret(), HttpClient::new(self.clone())).unwrap()
    }

    fn fail(&self, requests: &'static str, times: usize, failure: Failure) {
        self.0.lock().failure = Some((requests, times, failure));
    }

    fn count(&self, text: &str) -> usize {
        self.0.lock().requests.iter().filter(|request| request.contains(text)).count()
    }
}

/// Each part starts with its own number, so a part that is out of place shows.
fn file_of(length: usize) -> (NamedTempFile, Vec<u8>) {
    let mut content = vec![0; length];
    for (index, part) in content.chunks_mut(PART_BYTES).enumerate() {
        part[0] = index as u8 + 1;
    }
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, &content).unwrap();
    (file, content)
}

#[tokio::test]
async fn a_request_is_addressed_by_path_and_signed_with_the_secret() {
    let server = SimulatedS3::default();
    let (file, _) = file_of(1);
    let bucket = server.bucket(json!({ "prefix": "/my fleet//#1/", "region": "eu-1" }));
    bucket.put("a.b/1.age", file.path()).await.unwrap();
    let expected = "PUT http://s3.test/base/backups/my%20fleet/%231/a.b/1.age";
    assert_eq!(server.0.lock().requests, [expected]);
    let signature = server.0.lock().authorization.clone();
    assert!(signature.contains("Credential=id/") && signature.contains("/eu-1/s3/"), "{signature}");

    server.bucket(json!({})).list("").await.unwrap();
    assert!(server.0.lock().authorization.contains("/us-east-1/s3/"));
}

#[tokio::test(start_paused = true)]
async fn a_large_file_goes_in_parts_and_a_part_that_fails_is_sent_again() {
    for (length, parts) in [(0, 0), (PART_BYTES, 1), (2 * PART_BYTES + 1, 3)] {
        let server = SimulatedS3::default();
        let bucket = server.bucket(json!({}));
        server.fail("partNumber=1", 1, Failure::Answer(503, ""));
        let (file, content) = file_of(length);
        bucket.put("a.age", file.path()).await.unwrap();
        assert_eq!(server.count("partNumber"), parts + parts.min(1));
        let mut fetched = Vec::new();
        bucket.get("a.age", &mut fetched).await.unwrap();
        assert!(fetched == content, "{length} bytes came back changed");
        assert_eq!(server.count("DELETE"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_fails_or_is_cancelled_leaves_no_parts() {
    let (file, _) = file_of(PART_BYTES + 1);
    for (request, failure, is_cancelled) in [
        ("partNumber=2", Failure::Answer(403, ""), false),
        ("a.age?uploadId", Failure::Answer(400, ""), false),
        ("partNumber=2", Failure::Hang, true),
    ] {
        let server = SimulatedS3::default();
        let bucket = server.bucket(json!({}));
        server.fail(request, 1, failure);
        let upload =
            tokio::time::timeout(Duration::from_secs(60), bucket.put("a.age", file.path()));
        match upload.await {
            Ok(result) => assert!(result.is_err() && !is_cancelled),
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
        assert_eq!(server.count("partNumber"), 2);
        let server = server.0.lock();
        assert!(server.parts.is_none() && server.objects.is_empty(), "after {request} {failure:?}");
    }
}

#[tokio::test]
async fn a_listing_has_every_page_and_is_not_stopped_by_the_objects_of_others() {
    let server = SimulatedS3::default();
    for key in
        ["p/a.1/1.age", "p/a//1.age", "p/a/../log", "p/a.2/1.age", "p/b.1/1.age", "a.3/1.age"]
    {
        server.0.lock().objects.insert(format!("/base/backups/{key}"), Vec::new());
    }
    let bucket = server.bucket(json!({ "prefix": "p" }));
    assert_eq!(bucket.list("a").await.unwrap(), [("a.1/1.age".into(), 1), ("a.2/1.age".into(), 1)]);
}

#[tokio::test]
async fn a_deletion_can_be_repeated_but_not_in_a_bucket_that_is_missing() {
    let server = SimulatedS3::default();
    server.0.lock().objects.insert("/base/backups/a.age".into(), Vec::new());
    let bucket = server.bucket(json!({}));
    bucket.delete("a.age").await.unwrap();
    bucket.delete("a.age").await.unwrap();
    let error = bucket.get("a.age", &mut Vec::new()).await.unwrap_err();
    assert_eq!(error.to_string(), "the S3 server answered 404 Not Found NoSuchKey");
    server.fail("DELETE", 1, Failure::Answer(404, "<Code>NoSuchBucket</Code>"));
    assert!(matches!(bucket.delete("a.age").await, Err(Error::Refused(_))));
}

#[tokio::test(start_paused = true)]
async fn a_failure_names_its_cause_and_whether_a_retry_can_help() {
    let denied = "<Error><Code>AccessDenied</Code><Request>signed</Request></Error>";
    let stalled = "<Code>RequestTimeout</Code>";
    for (failure, ending, is_retryable, tries) in [
        (Failure::Answer(403, denied), "answered 403 Forbidden AccessDenied", false, 1),
        (Failure::Answer(500, ""), "answered 500 Internal Server Error ", true, 3),
        (Failure::Answer(429, ""), "answered 429 Too Many Requests ", true, 3),
        (Failure::Answer(400, stalled), "400 Bad Request RequestTimeout", true, 3),
        (Failure::Answer(200, "<html></html>"), "no S3 listing; check the endpoint", false, 1),
        (Failure::Unreachable, "does not answer: no route", true, 3),
        (Failure::Hang, "does not answer: timed out after 30s", true, 1),
    ] {
        let server = SimulatedS3::default();
        server.fail("GET", usize::MAX, failure);
        let error = server.bucket(json!({})).list("").await.unwrap_err();
        assert!(error.to_string().ends_with(ending), "{error}");
        assert_eq!((error.is_retryable(), server.count("GET")), (is_retryable, tries), "{error}");
    }
}

#[test]
fn a_setting_that_cannot_be_used_is_named() {
    stockman_pki::install_tls();
    let refusal = |changes: Value, key: &str, value: Option<&str>| {
        let mut secret = secret();
        secret.remove(key);
        secret.extend(value.map(|value| (key.to_owned(), value.to_owned())));
        let error = Bucket::new(&settings(changes), &secret).err().unwrap();
        assert!(!error.is_retryable());
        error.to_string()
    };
    let broken_ca = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
    for (said, expected) in [
        (refusal(json!({}), "secretAccessKey", None), "Secret s3 has no key secretAccessKey"),
        (refusal(json!({}), "accessKeyId", Some("a\nb")), "accessKeyId of Secret s3 cannot"),
        (refusal(json!({}), "ca.crt", Some(broken_ca)), "ca.crt of Secret s3 cannot"),
        (refusal(json!({ "region": "eu\n1" }), "ca.crt", None), "spec.s3.region cannot"),
    ] {
        assert!(said.starts_with(expected), "{said}");
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    stockman_pki::install_tls();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
        let redirect = b"HTTP/1.1 307 Go\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n";
        stream.write_all(redirect).await.unwrap();
    });
    let bucket = Bucket::new(&settings(json!({ "endpoint": endpoint })), &secret()).unwrap();
    let error = bucket.list("").await.unwrap_err();
    assert!(error.to_string().contains("answered 307"), "{error}");
}

#[tokio::test]
async fn a_repository_in_a_bucket_stores_lists_opens_and_removes_a_backup() {
    let repository = Repository::in_bucket(SimulatedS3::default().bucket(json!({ "prefix": "p" })));
    let name: BackupName = "store.1/20260101T000000.000Z.age".parse().unwrap();
    let key = Key::generate();
    let (snapshot, content) = file_of(100);
    let sealed = NamedTempFile::new().unwrap();
    let origin = Origin::Store { credentials: Files::new(), home: json!({}) };
    seal(&key, &origin, snapshot.path(), None, sealed.as_file()).unwrap();

    repository.add(&name, sealed.path()).await.unwrap();
    assert_eq!(repository.list("store.").await.unwrap(), std::slice::from_ref(&name));
    let scratch = tempfile::tempdir().unwrap();
    let opened = repository.open(&name, &key, scratch.path()).await.unwrap().snapshot;
    assert_eq!(std::fs::read(opened).unwrap(), content);
    repository.remove(&name).await.unwrap();
    assert_eq!(repository.list("").await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_volume_in_a_bucket_is_stored_once_read_back_and_erased() {
    let server = SimulatedS3::default();
    let repository = Repository::in_bucket(server.bucket(json!({ "prefix": "p" })));
    let data = crate::ClusterData { repository, folder: "shop.1".into(), key: Key::generate() };
    let ((volume, content), copy) = (file_of(100_000), NamedTempFile::new().unwrap());
    let packs = || server.0.lock().objects.keys().filter(|key| key.contains("-0/data/")).count();
    let store = async |day: u8| {
        let name = format!("shop.1/2026010{day}T000000.000Z.age").parse().unwrap();
        data.store(&name, "pvc-1", crate::Layout::Blocks, volume.path()).await.unwrap()
    };
    store(1).await;
    let first = packs();
    data.read(&store(2).await, Some(copy.path())).await.unwrap();
    assert!(first > 0 && packs() == first && std::fs::read(&copy).unwrap() == content);
    data.repository.erase("shop.1").await.unwrap();
    assert_eq!(server.0.lock().objects.len(), 0);
}
