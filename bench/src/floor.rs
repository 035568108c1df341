//! The plain client. It watches nothing, and reads no more of a reply than it must.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use kube::Client;
use serde::Deserialize;

pub const WIDTH: usize = 64;

#[derive(Deserialize)]
struct Reply {
    metadata: Stored,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub uid: String,
    pub resource_version: String,
}

pub async fn send(client: &Client, method: Method, path: &str, body: String) -> Result<String> {
    let request = http::Request::builder().method(method).uri(path);
    let request = request.header("content-type", "application/json").body(body.into_bytes())?;
    Ok(client.request_text(request).await?)
}

pub async fn store(client: &Client, method: Method, path: &str, body: String) -> Result<Stored> {
    Ok(serde_json::from_str::<Reply>(&send(client, method, path, body).await?)?.metadata)
}

pub async fn each<T>(count: usize, work: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    stream::iter(0..count).map(|index| work(index)).buffer_unordered(WIDTH).try_collect().await
}

/// In one piece, from the API server's cache, and unparsed.
pub async fn list(client: &Client, path: &str) -> Result<()> {
    crate::lab::get(client, &format!("{path}?resourceVersion=0")).await.map(drop)
}
