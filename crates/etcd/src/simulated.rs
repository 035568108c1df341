//! A simulated etcd for this crate's tests. Member `n` listens on 127.0.0.`n`, with mutual TLS.

use std::{convert::Infallible, future::ready, net::Ipv4Addr, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use stockman_pki::{Authority, Profile};
use tokio::{net::TcpListener, task::JoinSet};
use tonic::{
    Code, Status,
    body::Body,
    server::Grpc,
    transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::{
    client::{ClientFiles, Etcd},
    messages::*,
};

type Request = http::Request<Body>;
type Response = http::Response<Body>;

#[derive(Default)]
pub struct State {
    pub members: Vec<Member>,
    pub leader: u64,
    pub unhealthy: Vec<u64>,
    pub alarms: Vec<AlarmMember>,
    pub snapshot: Vec<Bytes>,
    /// The answer to every change.
    pub refusal: Option<Code>,
    pub has_no_quorum: bool,
    pub hangs: bool,
    pub changes: Vec<String>,
    pub alarm_reads: usize,
    pub connections: usize,
}

pub struct SimulatedEtcd {
    pub files: ClientFiles,
    pub port: u16,
    pub state: Arc<Mutex<State>>,
    _servers: JoinSet<Result<(), tonic::transport::Error>>,
    _folder: tempfile::TempDir,
}

impl SimulatedEtcd {
    pub async fn start(size: u8) -> Self {
        let authority = Authority::generate("etcd-ca").unwrap();
        let client = authority.issue(&Profile::client("client")).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let write = |name, content: &str| {
            fs_err::write(folder.path().join(name), content).unwrap();
            folder.path().join(name)
        };
        let files = ClientFiles {
            ca: write("ca.crt", authority.certificate()),
            certificate: write("client.crt", &client.certificate),
            key: write("client.key", &client.key.0),
        };
        let state = Arc::new(Mutex::new(State { leader: 1, ..State::default() }));
        let mut servers = JoinSet::new();
        let mut port = 0;
        for number in 1..=size {
            let address = Ipv4Addr::new(127, 0, 0, number);
            let id = u64::from(number);
            let listener = TcpListener::bind((address, port)).await.unwrap();
            port = listener.local_addr().unwrap().port();
            state.lock().members.push(Member {
                id,
                name: format!("member-{id}"),
                peer_urls: vec![format!("https://{address}:2380")],
                is_learner: false,
            });
            let issued =
                authority.issue(&Profile::peer("etcd", vec![address.to_string()])).unwrap();
            let tls = ServerTlsConfig::new()
                .identity(Identity::from_pem(issued.certificate, issued.key.0))
                .client_ca_root(Certificate::from_pem(authority.certificate()));
            let counted = state.clone();
            let incoming = TcpIncoming::from(listener)
                .with_nodelay(Some(true))
                .inspect(move |_| counted.lock().connections += 1);
            let state = state.clone();
            let service = service_fn(move |request| answer(state.clone(), id, request));
            let server = Server::builder().tls_config(tls).unwrap();
            servers.spawn(server.serve_with_incoming(service, incoming));
        }
        Self { files, port, state, _servers: servers, _folder: folder }
    }

    pub fn client(&self) -> Etcd {
        Etcd::open(&self.files, self.port).unwrap()
    }
}

async fn unary<In: Message + Default + 'static, Out: Message + 'static>(
    request: Request,
    handle: impl Fn(In) -> Result<Out, Status>,
) -> Response {
    let service = service_fn(|request: tonic::Request<In>| {
        ready(handle(request.into_inner()).map(tonic::Response::new))
    });
    Grpc::new(ProstCodec::new()).unary(service, request).await
}

async fn answer(
    state: Arc<Mutex<State>>,
    id: u64,
    request: Request,
) -> Result<Response, Infallible> {
    if state.lock().hangs {
        return std::future::pending().await;
    }
    let path = request.uri().path_and_query().unwrap().to_string();
    let record = |message: &dyn std::fmt::Debug| {
        let mut state = state.lock();
        state.changes.push(format!("{id} {} {message:?}", path.rsplit('/').next().unwrap()));
        state.refusal.map_or(Ok(()), |code| Err(Status::new(code, "etcdserver: simulated refusal")))
    };
    Ok(match path.as_str() {
        "/health?exclude=NOSPACE" => {
            let status = if state.lock().unhealthy.contains(&id) { 503 } else { 200 };
            http::Response::builder().status(status).body(Body::empty()).unwrap()
        }
        STATUS => unary(request, |()| Ok(status(&state.lock(), id))).await,
        MEMBER_LIST => {
            let list = |asked: MemberListRequest| {
                let state = state.lock();
                if asked.linearizable && state.has_no_quorum {
                    return Err(Status::unavailable("etcdserver: no leader"));
                }
                Ok(MemberListResponse { members: state.members.clone() })
            };
            unary(request, list).await
        }
        ALARM => {
            let alarms = |asked: AlarmRequest| {
                match asked.action() {
                    AlarmAction::Get => state.lock().alarm_reads += 1,
                    AlarmAction::Deactivate => record(&asked)?,
                }
                Ok(AlarmResponse { alarms: state.lock().alarms.clone() })
            };
            unary(request, alarms).await
        }
        SNAPSHOT => {
            let service = service_fn(|_: tonic::Request<()>| {
                let blobs = state.lock().snapshot.clone();
                let chunks = stream::iter(blobs).map(|blob| Ok(SnapshotResponse { blob }));
                ready(Ok(tonic::Response::new(chunks)))
            });
            Grpc::new(ProstCodec::new()).server_streaming(service, request).await
        }
        MEMBER_ADD => unary(request, |asked: MemberAddRequest| record(&asked)).await,
        COMPACT => unary(request, |asked: CompactionRequest| record(&asked)).await,
        DEFRAGMENT => unary(request, |()| record(&())).await,
        _ => unary(request, |asked: MemberRequest| record(&asked)).await,
    })
}

fn status(state: &State, id: u64) -> StatusResponse {
    let errors = state.alarms.iter().map(|raised| format!("alarm:{}", raised.alarm));
    StatusResponse {
        header: Some(ResponseHeader { member_id: id, revision: 42 }),
        db_size: 100,
        db_size_in_use: 50,
        leader: state.leader,
        errors: errors.collect(),
        is_learner: state.members.iter().any(|member| member.id == id && member.is_learner),
    }
}
