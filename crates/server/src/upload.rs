//! Receives a large body into a file.

use std::io::Write;

use axum::body::Body;
use futures::TryStreamExt;

use crate::refusal::Refusal;

pub async fn receive(
    body: Body,
    file: &mut (impl Write + Send),
    limit: u64,
) -> Result<(), Refusal> {
    let (mut chunks, mut size) = (body.into_data_stream(), 0);
    while let Some(chunk) = chunks.try_next().await.map_err(Refusal::bad_request)? {
        size += chunk.len() as u64;
        if size > limit {
            return Err(Refusal::bad_request(format!("it is larger than {} GiB", limit >> 30)));
        }
        file.write_all(&chunk).map_err(Refusal::unavailable)?;
    }
    Ok(())
}
