//! A manager that signs what it is asked to, and gives the answers that a test has queued.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{from_value, json};
use stockman_api::{
    Digest,
    agent::{self, EnrolRequest, File, PemByIdentity, SyncRequest, SyncResponse, UserData},
};
use stockman_pki::{Authority, ClusterCredentials, Host, Profile, ProvenKey};

use super::{
    https::{Answer, HttpsServer, Received},
    machine::{SimulatedMachine, file_of},
};
use crate::protocol::ManagerClient;

#[derive(Default)]
pub struct ManagerState {
    /// The status of every answer, if set.
    pub refusal: Option<u16>,
    pub files: BTreeMap<Digest, Vec<u8>>,
    /// While there is none, sync requests are held open.
    pub sync_responses: VecDeque<SyncResponse>,
}

pub struct SimulatedManager {
    pub server: HttpsServer,
    pub state: Arc<Mutex<ManagerState>>,
    /// The machine's client of this manager.
    pub client: Arc<ManagerClient>,
    user_data: UserData,
}

impl SimulatedManager {
    /// To keep it short, the cluster's authority is also the manager's.
    pub async fn start(machine: &SimulatedMachine) -> Self {
        let state = Arc::<Mutex<ManagerState>>::default();
        let shared = state.clone();
        let credentials = machine.credentials.clone();
        let host = Host::of(&machine.worker());
        let server = machine
            .serve(move |request| answer(&mut shared.lock(), &credentials, &host, request))
            .await;
        let user_data = json!({
            "managerUrl": server.url(),
            "managerCa": machine.credentials.ca.certificate(),
            "machine": { "namespace": "shop", "name": "node", "uid": "1" },
            "token": "secret",
        });
        let user_data: UserData = from_value(user_data).unwrap();
        Self { server, state, client: machine.client(user_data.clone()).into(), user_data }
    }

    pub fn user_data(&self) -> UserData {
        self.user_data.clone()
    }

    /// Makes a file available for download.
    pub fn offer(&self, content: &str) -> File {
        self.state.lock().files.insert(Digest::of(content), content.into());
        file_of(content)
    }

    pub fn syncs(&self) -> Vec<SyncRequest> {
        let requests = self.server.received(agent::SYNC);
        requests.iter().map(|request| from_value(request.json()).unwrap()).collect()
    }
}

fn sign(authority: &Authority, profile: &Profile, request: &str) -> String {
    authority.sign(profile, &ProvenKey::from_request(request).unwrap()).unwrap()
}

fn answer(
    state: &mut ManagerState,
    credentials: &ClusterCredentials,
    host: &Host,
    request: &Received,
) -> Answer {
    if let Some(status) = state.refusal {
        return Some((status, b"simulated refusal".to_vec()));
    }
    let body = match request.path.as_str() {
        agent::ENROL => {
            let asked: EnrolRequest = from_value(request.json()).unwrap();
            json!({ "certificate": sign(&credentials.ca, &Profile::client("machine"), &asked.csr) })
        }
        _ if request.user.is_none() => return Some((401, Vec::new())),
        agent::SYNC => json!(state.sync_responses.pop_front()?),
        agent::CERTIFICATES => {
            let mut pems: PemByIdentity = from_value(request.json()).unwrap();
            for (&identity, pem) in &mut pems {
                *pem = sign(credentials.signer(identity), &host.profile(identity), pem);
            }
            json!(pems)
        }
        path if path.starts_with(agent::FILES) => {
            let checksum: Digest = path.rsplit('/').next()?.parse().unwrap();
            let content = state.files.get(&checksum);
            return Some(content.map_or((404, Vec::new()), |content| (200, content.clone())));
        }
        _ => json!(null),
    };
    Some((200, body.to_string().into()))
}
