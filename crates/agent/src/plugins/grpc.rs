//! Serves one plugin on a Unix socket, together with the service by which the kubelet registers it.

use std::{convert::Infallible, io, sync::Arc};

use futures::channel::mpsc;
use prost::Message;
use tokio::net::UnixListener;
use tonic::{Status, body::Body, server::Grpc, transport::Server};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::layout::Layout;

const REGISTRY_DIR: &str = "/var/lib/kubelet/plugins_registry";
const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
const NOTIFY_REGISTRATION_STATUS: &str =
    "/pluginregistration.Registration/NotifyRegistrationStatus";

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
    short_name: &str,
    plugin: P,
) -> io::Result<Infallible> {
    // The kubelet sends the socket's path, with its slashes escaped, as each request's authority.
    // h2 refuses a percent sign in a host, but takes all before an `@` for a user's name.
    let socket = layout.path(REGISTRY_DIR).join(format!("{short_name}@stockman.sock"));
    fs_err::create_dir_all(layout.path(REGISTRY_DIR))?;
    stockman_disk::remove(&socket)?;
    let listener = UnixListener::bind(&socket)?;
    let info = PluginInfo {
        plugin_type: P::TYPE.to_owned(),
        name: plugin.driver_name().to_owned(),
        endpoint: socket.display().to_string(),
        supported_versions: vec![P::VERSION.to_owned()],
    };
    let plugin = Arc::new(plugin);
    let service = service_fn(move |request| route(plugin.clone(), info.clone(), request));

    // tonic would spin on a listener that keeps failing, so connections are accepted here.
    let (accepted, incoming) = mpsc::unbounded::<io::Result<_>>();
    let accept = async {
        loop {
            let (stream, _) = listener.accept().await?;
            accepted.unbounded_send(Ok(stream)).ok();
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

async fn route<P: Plugin>(
    plugin: Arc<P>,
    info: PluginInfo,
    request: Request,
) -> Result<Response, Infallible> {
    Ok(match request.uri().path() {
        GET_INFO => unary(request, |()| async { Ok(info.clone()) }).await,
        NOTIFY_REGISTRATION_STATUS => {
            let name = &info.name;
            let log_refusal = |status: RegistrationStatus| async move {
                if !status.plugin_registered {
                    tracing::warn!("the kubelet refuses the driver {name}: {}", status.error);
                }
                Ok(())
            };
            unary(request, log_refusal).await
        }
        _ => plugin.route(request).await,
    })
}
