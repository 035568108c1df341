//! The agent's connection to its manager: enrolment, then mutual TLS.

use std::{
    collections::{BTreeMap, VecDeque},
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{
    Body, Certificate, Client, ClientBuilder, RequestBuilder, Response, StatusCode,
    header::{CONNECTION, UPGRADE},
};
use serde::{Serialize, de::DeserializeOwned};
use stockman_api::agent::{
    self, CommandReply, EnrolRequest, Enrolment, File, Identity, NodeConfig, PemByIdentity,
    Sensitive, SyncRequest, SyncResponse, UserData,
};
use stockman_api::shell;
use stockman_pki::{Credential, Host, Profile, is_due_for_renewal};
use tokio::time::timeout;

use super::{
    error::{Error, Result},
    storage::Storage,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A little longer than the manager holds a sync request open.
const ANSWER_TIMEOUT: Duration = agent::SYNC_HOLD.saturating_add(Duration::from_secs(5));
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A download that brings nothing for this long is given up, well before its time is over.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// It enrols at its first request, and again whenever its certificate is due for renewal.
pub struct ManagerClient {
    user_data: UserData,
    key: Sensitive,
    pub(super) storage: Arc<dyn Storage>,
    /// Of several managers, only the leader answers. The one to try next is in front.
    urls: parking_lot::Mutex<VecDeque<String>>,
    fails_over: bool,
    /// The certificate of the only authority that it trusts.
    manager_ca: parking_lot::Mutex<String>,
    session: tokio::sync::Mutex<Option<Session>>,
    has_answered: AtomicBool,
    clock_ahead: parking_lot::Mutex<SignedDuration>,
}

/// The certificate in use, and a client that presents it.
struct Session {
    certificate: String,
    manager_ca: String,
    client: Client,
}

fn is_fresh(certificate: &str) -> bool {
    is_due_for_renewal(certificate).is_ok_and(|is_due| !is_due)
}

impl ManagerClient {
    /// `key` must be stored already, since the token binds to the first key that uses it.
    pub fn new(user_data: UserData, key: Sensitive, storage: Arc<dyn Storage>) -> Self {
        let client = Self {
            urls: parking_lot::Mutex::new([user_data.manager_url.clone()].into()),
            manager_ca: parking_lot::Mutex::new(user_data.manager_ca.clone()),
            user_data,
            key,
            storage,
            fails_over: true,
            session: tokio::sync::Mutex::default(),
            has_answered: AtomicBool::new(false),
            clock_ahead: parking_lot::Mutex::default(),
        };
        client.add_managers(&client.user_data.other_managers);
        client
    }

    /// For an agent that lives in its manager's process, and so has no use for another.
    pub fn without_failover(mut self) -> Self {
        self.urls.get_mut().truncate(1);
        self.fails_over = false;
        self
    }

    pub(super) fn add_managers(&self, managers: &[String]) {
        if !self.fails_over {
            return;
        }
        let mut urls = self.urls.lock();
        for url in managers {
            if !urls.contains(url) {
                urls.push_back(url.clone());
            }
        }
    }

    pub(super) fn trust_only(&self, manager_ca: &str) {
        manager_ca.clone_into(&mut self.manager_ca.lock());
    }

    /// Whether a manager has answered this process over mutual TLS.
    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    /// By how much this machine's clock was ahead of the manager's at its last answer.
    pub fn clock_ahead(&self) -> SignedDuration {
        *self.clock_ahead.lock()
    }

    pub(super) async fn sync(&self, request: &SyncRequest) -> Result<SyncResponse> {
        self.post(agent::SYNC, request).await
    }

    pub(super) async fn reply(&self, command_id: u64, reply: &CommandReply) -> Result<()> {
        self.post(&format!("{}/{command_id}", agent::COMMANDS), reply).await
    }

    /// Has the manager sign a certificate for each of the components' keys, which are not sent.
    pub async fn request_certificates(
        &self,
        node_config: &NodeConfig,
        keys: &BTreeMap<Identity, Sensitive>,
    ) -> Result<PemByIdentity> {
        let host = Host::of(node_config);
        let mut requests = PemByIdentity::new();
        for (&identity, key) in keys {
            requests.insert(identity, host.profile(identity).request(key)?);
        }
        self.post(agent::CERTIFICATES, &requests).await
    }

    /// The caller checks the checksum. An answer that is longer than the file is cut off early, so
    /// that it cannot fill the disk.
    pub async fn download(&self, file: File, into: &mut (impl Write + Send)) -> Result<()> {
        let client = self.authenticated().await?;
        let path = format!("{}/{}", agent::FILES, file.sha256);
        let mut response =
            self.send(&path, |url| client.get(url).timeout(TRANSFER_TIMEOUT)).await?;
        let mut received = 0;
        while received <= file.size {
            let next = timeout(STALL_TIMEOUT, response.chunk()).await;
            let Some(chunk) = next.or(Err(Error::DownloadStalled))?? else { break };
            into.write_all(&chunk)?;
            received += chunk.len() as u64;
        }
        Ok(())
    }

    /// Sends the file that a command has asked for.
    pub async fn upload(&self, command_id: u64, content: impl Into<Body>) -> Result<()> {
        let client = self.authenticated().await?;
        let path = format!("{}/{command_id}", agent::UPLOADS);
        self.send(&path, |url| client.put(url).body(content).timeout(TRANSFER_TIMEOUT)).await?;
        Ok(())
    }

    /// Dials the connection that a command to open a shell has asked for.
    pub async fn open_shell(&self, command_id: u64) -> Result<reqwest::Upgraded> {
        let client = self.authenticated().await?;
        let path = format!("{}/{command_id}", agent::SHELLS);
        let request =
            |url| client.get(url).header(CONNECTION, "upgrade").header(UPGRADE, shell::PROTOCOL);
        let response = timeout(ANSWER_TIMEOUT, self.send(&path, request)).await;
        Ok(response.map_err(std::io::Error::from)??.upgrade().await?)
    }

    async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        let client = self.authenticated().await?;
        let response = self.send(path, |url| client.post(url).json(body).timeout(ANSWER_TIMEOUT));
        let answer = response.await?.json().await?;
        self.has_answered.store(true, Relaxed);
        Ok(answer)
    }

    /// Tries one manager. If that one is away or is not the leader, the next request tries another.
    async fn send(
        &self,
        path: &str,
        request: impl FnOnce(String) -> RequestBuilder,
    ) -> Result<Response> {
        let tried = self.urls.lock().front().cloned().unwrap_or_default();
        let sent = request(format!("{tried}{path}")).send().await;
        let is_leader = sent
            .as_ref()
            .is_ok_and(|response| response.status() != StatusCode::MISDIRECTED_REQUEST);
        if !is_leader {
            let mut urls = self.urls.lock();
            // Another request that failed at the same time may have moved on already.
            if urls.front() == Some(&tried) {
                urls.rotate_left(1);
            }
        }
        let response = sent?;
        if let Some(date) = response.headers().get(reqwest::header::DATE)
            && let Ok(sent_at) = DateTimeParser::new().parse_timestamp(date.as_bytes())
        {
            *self.clock_ahead.lock() = Timestamp::now().duration_since(sent_at);
        }
        match response.status() {
            StatusCode::OK | StatusCode::SWITCHING_PROTOCOLS => Ok(response),
            status => Err(Error::Refused { status, text: response.text().await? }),
        }
    }

    fn builder(&self) -> Result<ClientBuilder> {
        Ok(Client::builder()
            .tls_certs_only([Certificate::from_pem(self.manager_ca.lock().as_bytes())?])
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT))
    }

    async fn authenticated(&self) -> Result<Client> {
        let mut session = self.session.lock().await;
        let manager_ca = self.manager_ca.lock().clone();
        if let Some(current) = &*session
            && current.manager_ca == manager_ca
            && is_fresh(&current.certificate)
        {
            return Ok(current.client.clone());
        }
        let certificate = match self.storage.certificate() {
            Some(stored) if is_fresh(&stored) => stored,
            _ => self.enrol().await?,
        };
        let credential = Credential { certificate: certificate.clone(), key: self.key.clone() };
        let identity = reqwest::Identity::from_pem(&credential.bundle())?;
        let client = self.builder()?.identity(identity).build()?;
        *session = Some(Session { certificate, manager_ca, client: client.clone() });
        Ok(client)
    }

    /// This also renews: once a key is bound, the manager needs no valid token from it.
    async fn enrol(&self) -> Result<String> {
        let request = EnrolRequest {
            machine: self.user_data.machine.clone(),
            token: self.user_data.token.clone(),
            csr: Profile::client("agent").request(&self.key)?,
        };
        let client = self.builder()?.timeout(ANSWER_TIMEOUT).build()?;
        let response = self.send(agent::ENROL, |url| client.post(url).json(&request)).await?;
        let Enrolment { certificate } = response.json().await?;
        self.storage.store_certificate(&certificate)?;
        tracing::info!("enrolled as {}", self.user_data.machine);
        Ok(certificate)
    }
}
