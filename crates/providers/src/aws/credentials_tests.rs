//! Every request here goes through a proxy that is the mock, so none can leave loopback.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::testing::{Call, serve, strings};

const BASE: &str = "[base]\naws_access_key_id = BASE\naws_secret_access_key = key\n";

fn sts(calls: &mut Vec<Call>, call: Call) -> (u16, String) {
    let is_allowed = call.body.contains("RoleArn=allowed");
    calls.push(call);
    if !is_allowed {
        let error = "<Error><Code>AccessDenied</Code><Message>not for AKIA</Message></Error>";
        return (403, format!("<ErrorResponse>{error}</ErrorResponse>"));
    }
    let keys = "<AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>key</SecretAccessKey>\
        <SessionToken>token</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>";
    let result = format!("<AssumeRoleResult><Credentials>{keys}</Credentials></AssumeRoleResult>");
    (200, format!("<AssumeRoleResponse>{result}</AssumeRoleResponse>"))
}

struct Fixture {
    calls: Arc<Mutex<Vec<Call>>>,
    url: String,
    access: Access,
    config: ProviderConfig,
}

impl Fixture {
    async fn new() -> Self {
        let calls = Arc::default();
        let url = serve(&calls, sts).await;
        let client = reqwest::Client::builder().proxy(reqwest::Proxy::all(&url).unwrap());
        let access = Access {
            profile: Some("ci".to_owned()),
            region: Some("test".to_owned()),
            endpoint: Some(url.clone()),
            ..Access::default()
        };
        let config = sdk_http::config(&client.build().unwrap(), &access);
        Self { calls, url, access, config }
    }

    fn finder(&self) -> Finder<'_> {
        Finder { access: &self.access, remote: self.config.clone(), direct: self.config.clone() }
    }

    async fn with_secret_file(&self, text: &str) -> Result<Credentials> {
        self.finder().in_secret("cloud", &strings([("credentials", text)])).await
    }

    async fn with_shared_file(&self, text: String) -> Result<Credentials> {
        let provider = with_only_file(self.finder().profiles(), text).build();
        ask(provider).await.map_err(|error| fault(&error))
    }
}

#[test]
fn only_a_site_that_says_so_asks_for_the_instances_role() {
    use Source::*;
    let mut access = Access::default();
    assert_eq!(sources(&access), [Environment, SharedFiles, WebIdentity, Container]);
    access.profile = Some("ci".to_owned());
    assert_eq!(sources(&access), [SharedFiles]);
    access.instance_metadata = true;
    assert_eq!(sources(&access), [InstanceRole]);
}

#[tokio::test]
async fn a_profile_cannot_ask_for_the_instances_role() {
    let fixture = Fixture::new().await;
    let file = format!(
        "[ci]\nrole_arn = allowed\ncredential_source = Ec2InstanceMetadata\nec2_metadata_service_endpoint = {}\n",
        fixture.url
    );
    let fault = fixture.with_shared_file(file).await.unwrap_err();
    assert_eq!(fault.kind, FaultKind::Denied);
    assert!(fault.message.contains("spec.access.instanceMetadata"), "{fault}");
    assert!(fixture.calls.lock().is_empty());
}

#[tokio::test]
async fn a_credentials_file_reads_however_it_was_saved() {
    let fixture = Fixture::new().await;
    let file = "\u{feff}# ours\r\n[default]\r\naws_access_key_id=A\r\n[ci]\r\naws_access_key_id = B \r\naws_secret_access_key = x/+y\r\n";
    let found = fixture.with_secret_file(file).await.unwrap();
    assert_eq!((found.access_key_id(), found.secret_access_key()), ("B", "x/+y"));
    for lacking in [BASE, "[ci]\naws_access_key_id = B"] {
        let fault = fixture.with_secret_file(lacking).await.unwrap_err();
        assert!(fault.message.starts_with("Secret cloud holds no keys"));
    }
    let fault = fixture.with_secret_file("[ci").await.unwrap_err();
    assert!(fault.message.starts_with("Secret cloud: credentials: line 1 "), "{fault}");
}

#[tokio::test]
async fn a_role_is_assumed_at_the_sites_endpoint() {
    let fixture = Fixture::new().await;
    let file = |role: &str| format!("{BASE}[ci]\nrole_arn = {role}\nsource_profile = base\n");
    let found = fixture.with_secret_file(&file("allowed")).await.unwrap();
    assert_eq!((found.access_key_id(), found.session_token()), ("ROLE", Some("token")));
    let call = fixture.calls.lock().remove(0);
    assert!(call.header("authorization").contains("Credential=BASE/"));
    assert_eq!(call.header("host"), "sts.test.amazonaws.com");

    let fault = fixture.with_secret_file(&file("other")).await.unwrap_err();
    let message = "cannot get the role's keys: AWS answers AccessDenied";
    assert_eq!(fault, Fault::new(FaultKind::Denied, message));
}

#[tokio::test]
async fn only_the_managers_own_files_may_run_a_program() {
    let fixture = Fixture::new().await;
    let dir = tempfile::tempdir().unwrap();
    let ran = dir.path().join("ran");
    let keys = r#"{"Version": 1, "AccessKeyId": "PROGRAM", "SecretAccessKey": "key"}"#;
    let program = format!("credential_process = touch {} && echo '{keys}'", ran.display());
    let with_role = "[ci]\nrole_arn = allowed\nsource_profile = base\n[base]\n";
    for file in [format!("[ci]\n{program}"), format!("{with_role}{program}")] {
        fixture.with_secret_file(&file).await.unwrap_err();
        assert!(!ran.exists());
    }
    let found = fixture.with_shared_file(format!("[ci]\n{program}")).await.unwrap();
    assert_eq!(found.access_key_id(), "PROGRAM");
    assert!(ran.exists());

    let failing = "[ci]\ncredential_process = echo hush >&2 && exit 3";
    let fault = fixture.with_shared_file(failing.to_owned()).await.unwrap_err();
    assert_eq!(fault.kind, FaultKind::Transient);
    assert!(fault.message.contains("exited") && !fault.message.contains("hush"), "{fault}");
}

#[test]
fn a_value_of_several_lines_carries_no_other_setting() {
    let file = "[ci]\nrole_arn = a\nexternal_id = b\rcredential_process = c\n";
    let file = vendor_file::ini(file).unwrap();
    assert_eq!(allowed_settings(&file), "[ci]\nrole_arn = a\n");
}
