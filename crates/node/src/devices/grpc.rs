//! Unary gRPC calls on a Unix socket, and the kubelet's messages for plugins and for DRA.

use std::{collections::HashMap, convert::Infallible};

use anyhow::{Context, Result};
use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use http::{HeaderMap, HeaderValue, Request, Response};
use prost::Message;
use tokio::{net::UnixListener, task::JoinSet};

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

/// To be prepared, or unprepared.
#[derive(Message)]
pub struct Claims {
    #[prost(message, repeated, tag = "1")]
    pub claims: Vec<Claim>,
}

#[derive(Message)]
pub struct Claim {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub name: String,
}

/// By uid. An empty one also answers for a claim that was unprepared.
#[derive(Message)]
pub struct Outcomes {
    #[prost(map = "string, message", tag = "1")]
    pub claims: HashMap<String, Outcome>,
}

#[derive(Message, PartialEq)]
pub struct Outcome {
    #[prost(message, repeated, tag = "1")]
    pub devices: Vec<Prepared>,
    #[prost(string, tag = "2")]
    pub error: String,
}

#[derive(Message, PartialEq)]
pub struct Prepared {
    #[prost(string, repeated, tag = "1")]
    pub requests: Vec<String>,
    #[prost(string, tag = "2")]
    pub pool: String,
    #[prost(string, tag = "3")]
    pub device: String,
    #[prost(string, repeated, tag = "4")]
    pub cdi_ids: Vec<String>,
}

/// `answer` gets a method's name and its message, and gives `None` for a method that it lacks.
pub async fn serve<A, F>(listener: UnixListener, answer: A) -> Result<Infallible>
where
    A: Fn(String, Bytes) -> F + Clone + Send + 'static,
    F: Future<Output = Option<Vec<u8>>> + Send + 'static,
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

async fn call<F: Future<Output = Option<Vec<u8>>>>(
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
    if let Some(message) = &answered {
        stream.send_data(
            [&[0], &u32::try_from(message.len())?.to_be_bytes()[..], message].concat().into(),
            false,
        )?;
    }
    let mut trailers = HeaderMap::new();
    trailers.insert(
        "grpc-status",
        HeaderValue::from_static(if answered.is_some() { "0" } else { UNIMPLEMENTED }),
    );
    Ok(stream.send_trailers(trailers)?)
}
