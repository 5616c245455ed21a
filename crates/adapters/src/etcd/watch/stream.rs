//! One call of etcd's watch API. It doesn't go through etcd-client, which hides whether a reply is a fragment.

use futures_util::stream;
use http::uri::PathAndQuery;
use prost::Message;
use quorate_core::model::Diagnostic;
use tonic::Streaming;
use tonic_prost::ProstCodec;

use super::Event;
use crate::etcd::{Etcd, READ_TIME, within};

#[derive(Clone, Message)]
struct Request {
    #[prost(message, required, tag = "1")]
    create: Create,
}

#[derive(Clone, Message)]
struct Create {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(uint64, tag = "3")]
    start_revision: u64,
    #[prost(bool, tag = "8")]
    fragment: bool,
}

#[derive(Clone, Message)]
pub struct Reply {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(uint64, tag = "5")]
    pub compact_revision: u64,
    #[prost(string, tag = "6")]
    pub cancel_reason: String,
    /// Whether the next reply may go on with this one's last revision.
    #[prost(bool, tag = "7")]
    pub fragment: bool,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

#[derive(Clone, Message)]
pub struct Header {
    /// The member's newest, when it made the reply.
    #[prost(uint64, tag = "3")]
    pub revision: u64,
}

impl Reply {
    /// Whether it is the last, or the only, fragment of what the member had to send at one moment.
    pub fn ends_a_batch(&self) -> bool {
        !self.events.is_empty() && !self.fragment
    }
}

/// The events of every key, from this revision on.
pub async fn open(etcd: &Etcd, start_revision: u64) -> Result<Streaming<Reply>, Diagnostic> {
    let create = Create { key: vec![0], range_end: vec![0], start_revision, fragment: true };
    // etcd goes on after the last request. One that stayed open would keep the watch alive once this is dropped.
    let requests = tonic::Request::new(stream::iter([Request { create }]));
    let mut grpc = tonic::client::Grpc::new(etcd.channel.clone()).max_decoding_message_size(usize::MAX);
    let opening = async {
        grpc.ready().await?;
        let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
        Ok(grpc.streaming(requests, path, ProstCodec::default()).await?)
    };
    Ok(within(READ_TIME, opening).await?.into_inner())
}
