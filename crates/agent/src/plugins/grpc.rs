//! Serves one plugin on a Unix socket, together with the service by which the kubelet registers it.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use futures::channel::mpsc;
use prost::Message;
use tokio::{
    net::UnixListener,
    sync::watch,
    time::{sleep, timeout},
};
use tonic::{Status, body::Body, server::Grpc, transport::Server};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::{layout::Layout, obstacles::Obstacles};

const REGISTRY_DIR: &str = "/var/lib/kubelet/plugins_registry";
const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
const NOTIFY_REGISTRATION_STATUS: &str =
    "/pluginregistration.Registration/NotifyRegistrationStatus";

/// A kubelet that has seen the socket answers well within this.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const AFTER_REFUSAL: Duration = Duration::from_secs(2);
/// A kubelet that has only just started may refuse once or twice.
const PATIENCE_WITH_REFUSALS: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq)]
enum Registration {
    Awaited,
    Accepted,
    Refused(String),
}

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

pub trait Plugin: Send + Sync + 'static {
    /// The kubelet's name for this type of plugin.
    const TYPE: &str;
    /// The version of that type's API which the plugin serves.
    const VERSION: &str;

    fn driver_name(&self) -> &str;

    /// Answers a call of the plugin's own service, usually through [`unary`].
    fn route(self: Arc<Self>, request: Request) -> impl Future<Output = Response> + Send;
}

#[derive(Clone, Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    plugin_type: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    endpoint: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

#[derive(Message)]
struct RegistrationStatus {
    #[prost(bool, tag = "1")]
    plugin_registered: bool,
    #[prost(string, tag = "2")]
    error: String,
}

/// Decodes the request, and encodes what `method` answers. `()` stands for an empty message.
pub async fn unary<In, Out, F>(request: Request, method: impl Fn(In) -> F) -> Response
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Result<Out, Status>>,
{
    let service = service_fn(move |request: tonic::Request<In>| {
        let answer = method(request.into_inner());
        async { answer.await.map(tonic::Response::new) }
    });
    Grpc::new(ProstCodec::new()).unary(service, request).await
}

pub fn unimplemented(request: &Request) -> Response {
    Status::unimplemented(request.uri().path()).into_http()
}

/// `short_name` names the socket. Runs until something fails.
pub async fn serve<P: Plugin>(
    layout: &Layout,
    obstacles: &Obstacles,
    short_name: &str,
    plugin: P,
) -> io::Result<Infallible> {
    // The kubelet sends the socket's path, with its slashes escaped, as each request's authority.
    // h2 refuses a percent sign in a host, but takes all before an `@` for a user's name.
    let socket = layout.path(REGISTRY_DIR).join(format!("{short_name}@stockman.sock"));
    fs_err::create_dir_all(layout.path(REGISTRY_DIR))?;
    let info = PluginInfo {
        plugin_type: P::TYPE.to_owned(),
        name: plugin.driver_name().to_owned(),
        endpoint: socket.display().to_string(),
        supported_versions: vec![P::VERSION.to_owned()],
    };
    let plugin = Arc::new(plugin);
    let (driver, registration) = (info.name.clone(), watch::Sender::new(Registration::Awaited));
    let told = registration.clone();
    let service =
        service_fn(move |request| route(plugin.clone(), info.clone(), told.clone(), request));

    // tonic would spin on a listener that keeps failing, so connections are accepted here.
    let (accepted, incoming) = mpsc::unbounded::<io::Result<_>>();
    // A kubelet tries each socket once, so a new one is how a driver asks again.
    let accept = async {
        loop {
            stockman_disk::remove(&socket)?;
            registration.send_replace(Registration::Awaited);
            let listener = UnixListener::bind(&socket)?;
            let mut failed = std::pin::pin!(until_unregistered(&driver, &registration, obstacles));
            loop {
                tokio::select! {
                    stream = listener.accept() => drop(accepted.unbounded_send(Ok(stream?.0))),
                    () = &mut failed => break,
                }
            }
        }
    };
    // With a signal, even one that never comes, the connections close when this future is dropped.
    let never = std::future::pending();
    let server = Server::builder().serve_with_incoming_shutdown(service, incoming, never);
    tokio::select! {
        failed = accept => failed,
        ended = server => Err(ended.map_or_else(io::Error::other, |()| io::ErrorKind::BrokenPipe.into())),
    }
}

/// Follows the kubelet's answers, of which each new kubelet gives one. Returns when it is time to
/// ask again.
async fn until_unregistered(
    driver: &str,
    registration: &watch::Sender<Registration>,
    obstacles: &Obstacles,
) {
    let name = format!("driver {driver}");
    let mut answers = registration.subscribe();
    loop {
        let latest = answers.borrow_and_update().clone();
        match latest {
            Registration::Awaited => {
                obstacles.note_awaited(
                    &name,
                    format!("the kubelet has not registered the {name}"),
                    ANSWER_TIMEOUT,
                );
                if timeout(ANSWER_TIMEOUT, answers.changed()).await.is_err() {
                    return;
                }
            }
            Registration::Accepted => {
                obstacles.clear(&name);
                obstacles.clear(&format!("refused {name}"));
                answers.changed().await.ok();
            }
            Registration::Refused(error) => {
                let cause = format!("the kubelet refuses the {name}: {error}");
                tracing::warn!("{cause}");
                obstacles.note_awaited(&format!("refused {name}"), cause, PATIENCE_WITH_REFUSALS);
                // Its own words say more than that the driver is awaited.
                obstacles.clear(&name);
                return sleep(AFTER_REFUSAL).await;
            }
        }
    }
}

async fn route<P: Plugin>(
    plugin: Arc<P>,
    info: PluginInfo,
    registration: watch::Sender<Registration>,
    request: Request,
) -> Result<Response, Infallible> {
    Ok(match request.uri().path() {
        GET_INFO => {
            registration.send_replace(Registration::Awaited);
            unary(request, |()| async { Ok(info.clone()) }).await
        }
        NOTIFY_REGISTRATION_STATUS => {
            let note = |status: RegistrationStatus| {
                registration.send_replace(match status.plugin_registered {
                    true => Registration::Accepted,
                    false => Registration::Refused(status.error),
                });
                async { Ok(()) }
            };
            unary(request, note).await
        }
        _ => plugin.route(request).await,
    })
}
