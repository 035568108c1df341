//! Unary gRPC calls on a Unix socket, for the kubelet's plugins.

use std::convert::Infallible;

use anyhow::{Context, Result};
use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use http::{HeaderMap, HeaderValue, Request, Response};
use prost::Message;
use tokio::{net::UnixListener, task::JoinSet};

const FAILED_PRECONDITION: &str = "9";
const UNIMPLEMENTED: &str = "12";
/// A flag for compression, and the message's length.
const PREFIX: usize = 5;

#[derive(Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub versions: Vec<String>,
}

/// Where the kubelet finds the plugin with that short name. It sends the path as the request's
/// authority, and with an `@`, that reads as a user and a host.
pub fn listen(name: &str) -> Result<(UnixListener, String)> {
    const REGISTRY: &str = "/var/lib/kubelet/plugins_registry";
    let socket = format!("{REGISTRY}/{name}@stockman.sock");
    fs_err::create_dir_all(REGISTRY)?;
    stockman_disk::remove(socket.as_ref())?;
    Ok((UnixListener::bind(&socket)?, socket))
}

/// `answer` gets a method's name and its message, and gives `None` for a method that it lacks.
pub async fn serve<A, F>(listener: UnixListener, answer: A) -> Result<Infallible>
where
    A: Fn(String, Bytes) -> F + Clone + Send + 'static,
    F: Future<Output = Option<Result<Vec<u8>>>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let (stream, answer) = (listener.accept().await?.0, answer.clone());
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let mut connection = h2::server::handshake(stream).await?;
            while let Some((request, reply)) = connection.accept().await.transpose()? {
                tokio::spawn(call(request, reply, answer.clone()));
            }
            Ok::<_, h2::Error>(())
        });
    }
}

async fn call<F: Future<Output = Option<Result<Vec<u8>>>>>(
    mut request: Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    answer: impl Fn(String, Bytes) -> F,
) -> Result<()> {
    let (method, mut body) =
        (request.uri().path().rsplit('/').next().unwrap_or_default().to_owned(), Vec::new());
    while let Some(chunk) = request.body_mut().data().await.transpose()? {
        request.body_mut().flow_control().release_capacity(chunk.len())?;
        body.extend(chunk);
    }
    let answered =
        answer(method, Bytes::copy_from_slice(body.get(PREFIX..).context("it is no message")?));
    let answered = answered.await;
    let mut stream = reply.send_response(
        Response::builder().header("content-type", "application/grpc").body(())?,
        false,
    )?;
    if let Some(Ok(message)) = &answered {
        stream.send_data(
            [&[0], &u32::try_from(message.len())?.to_be_bytes()[..], message].concat().into(),
            false,
        )?;
    }
    let mut trailers = HeaderMap::new();
    let (status, cause) = match answered {
        Some(Ok(_)) => ("0", String::new()),
        Some(Err(error)) => (FAILED_PRECONDITION, format!("{error:#}")),
        None => (UNIMPLEMENTED, String::new()),
    };
    trailers.insert("grpc-status", HeaderValue::from_static(status));
    trailers.insert(
        "grpc-message",
        cause.replace(|c: char| !c.is_ascii_graphic() || c == '%', " ").trim().parse()?,
    );
    Ok(stream.send_trailers(trailers)?)
}
