//! Takes a snapshot of the local member.

use std::{io::Write, time::Duration};

use bytes::Bytes;
use http::uri::PathAndQuery;
use sha2::{Digest, Sha256};
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use crate::{
    client::{Etcd, LOCAL, ready},
    error::{Error, Result},
    messages::{self, SnapshotResponse},
};

const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

impl Etcd {
    /// Writes the database and then its SHA-256, which is the file that `etcdutl` restores from.
    pub async fn snapshot(&self, file: &mut (impl Write + Send)) -> Result<()> {
        // A member that is cut off would give old data without a word, so a quorum is checked first.
        self.members(LOCAL).await?;
        self.with_channel(LOCAL, SNAPSHOT_TIMEOUT, |channel| receive(channel, file)).await
    }
}

async fn receive(channel: Channel, file: &mut (impl Write + Send)) -> Result<()> {
    let failed = |status| Error::from_status(LOCAL, status);
    let mut grpc = ready(LOCAL, channel).await?;
    let method = PathAndQuery::from_static(messages::SNAPSHOT);
    let codec = ProstCodec::<(), SnapshotResponse>::new();
    let response = grpc.server_streaming(tonic::Request::new(()), method, codec).await;
    let mut chunks = response.map_err(failed)?.into_inner();

    // The checksum comes last, in a message of its own, so the hash stays one message behind.
    let mut hash = Sha256::new();
    let mut last = Bytes::new();
    while let Some(chunk) = chunks.message().await.map_err(failed)? {
        file.write_all(&chunk.blob)?;
        hash.update(&last);
        last = chunk.blob;
    }
    let checksum = hash.finalize();
    if last.len() != checksum.len() {
        return Err(Error::SnapshotCutShort);
    }
    if last[..] != checksum[..] {
        return Err(Error::SnapshotChecksum);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulated::SimulatedEtcd;

    async fn snapshot_of(chunks: &[&[u8]]) -> Result<Vec<u8>> {
        let etcd = SimulatedEtcd::start(1).await;
        etcd.state.lock().snapshot = chunks.iter().copied().map(Bytes::copy_from_slice).collect();
        let mut file = Vec::new();
        etcd.client().snapshot(&mut file).await?;
        Ok(file)
    }

    #[tokio::test]
    async fn a_snapshot_must_end_with_its_own_checksum() {
        let checksum = &Sha256::digest("onetwo")[..];
        let whole = snapshot_of(&[b"one", b"two", checksum]).await.unwrap();
        assert_eq!(whole, [b"onetwo", checksum].concat());
        assert!(matches!(snapshot_of(&[b"one", b"two"]).await, Err(Error::SnapshotCutShort)));
        assert!(matches!(snapshot_of(&[]).await, Err(Error::SnapshotCutShort)));
        assert!(matches!(snapshot_of(&[b"one", checksum]).await, Err(Error::SnapshotChecksum)));
    }

    #[tokio::test]
    async fn a_member_without_a_quorum_gives_no_snapshot() {
        let etcd = SimulatedEtcd::start(1).await;
        etcd.state.lock().has_no_quorum = true;
        etcd.state.lock().snapshot = vec![Bytes::copy_from_slice(&Sha256::digest(""))];
        let mut file = Vec::new();
        let error = etcd.client().snapshot(&mut file).await.unwrap_err();
        assert_eq!(error.to_string(), "etcdserver: no leader");
        assert!(file.is_empty());
    }
}
