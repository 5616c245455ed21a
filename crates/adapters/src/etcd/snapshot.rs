//! The stream of a member's database.

use std::time::Duration;

use etcd_client::{GetOptions, SnapshotResponse, SnapshotStreaming};
use quorate_core::model::{Diagnostic, EtcdClusterId, EtcdVersion};

use super::{Etcd, READ_TIME, within};

/// What a member said of itself just before it sent a snapshot.
pub struct Sender {
    pub cluster_id: EtcdClusterId,
    pub version: Option<EtcdVersion>,
    /// Known only if it had quorum: without, its term may be of an election that wrote nothing.
    pub term: Option<u64>,
}

/// A database in pieces, and then its SHA-256.
pub struct Pieces {
    stream: SnapshotStreaming,
    stall: Duration,
    piece: Option<SnapshotResponse>,
}

impl Etcd {
    /// With quorum, the snapshot has every write that was acknowledged before this call. It works without, too.
    pub async fn snapshot(&self, stall: Duration) -> Result<(Sender, Pieces), Diagnostic> {
        let (mut client, mut led) = (self.client.clone(), self.led.clone());
        let read = within(READ_TIME, led.get("health", Some(GetOptions::new().with_count_only()))).await;
        let status = within(READ_TIME, client.status()).await?;
        let sender = Sender {
            cluster_id: EtcdClusterId(status.header().map_or(0, etcd_client::ResponseHeader::cluster_id)),
            version: EtcdVersion::parse(status.version()),
            term: read.ok().map(|_| status.raft_term()),
        };
        Ok((sender, Pieces { stream: within(stall, client.snapshot()).await?, stall, piece: None }))
    }
}

impl Pieces {
    /// The next bytes, and how many of the database are left after them.
    pub async fn next(&mut self) -> Result<Option<(&[u8], u64)>, Diagnostic> {
        self.piece = within(self.stall, self.stream.message()).await?;
        Ok(self.piece.as_ref().map(|piece| (piece.blob(), piece.remaining_bytes())))
    }
}
