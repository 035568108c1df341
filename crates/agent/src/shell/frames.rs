//! Sends and receives a shell's frames. Both ends of the connection use this.

use std::io;

use futures::{SinkExt, Stream, TryStreamExt};
use stockman_api::shell::{CHUNK, Frame, PING_EVERY};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    sync::mpsc,
    time::timeout,
};
use tokio_util::codec::LengthDelimitedCodec;

/// How many frames may wait for a slow connection before their source is held up.
pub const QUEUE: usize = 8;

pub fn receive(
    connection: impl AsyncRead + Unpin,
) -> impl Stream<Item = io::Result<Frame>> + Unpin {
    let framed = LengthDelimitedCodec::builder().max_frame_length(2 * CHUNK).new_read(connection);
    framed.map_ok(|bytes| Frame::decode(&bytes))
}

/// Sends what comes from the queue until that ends, and a ping whenever nothing does.
pub async fn send(
    connection: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<Frame>,
) -> io::Result<()> {
    let mut framed = LengthDelimitedCodec::builder().new_write(connection);
    while let Some(frame) = timeout(PING_EVERY, queue.recv()).await.unwrap_or(Some(Frame::Ping)) {
        framed.send(tokio_util::bytes::Bytes::from(frame.encode())).await?;
    }
    Ok(())
}

/// Queues all that `source` gives. A terminal whose program has ended gives an error, and no end.
pub async fn forward(
    mut source: impl AsyncRead + Unpin,
    frame: fn(Vec<u8>) -> Frame,
    queue: &mpsc::Sender<Frame>,
) {
    let mut buffer = vec![0; CHUNK];
    while let Ok(read @ 1..) = source.read(&mut buffer).await {
        if queue.send(frame(buffer[..read].to_vec())).await.is_err() {
            return;
        }
    }
}
