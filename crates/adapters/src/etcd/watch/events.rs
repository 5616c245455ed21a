//! What a revision changed, in etcd's own encoding.

use prost::Message;

/// One version of a key, as etcd sends it and as its database holds it.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct KeyValue {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub create_revision: u64,
    #[prost(uint64, tag = "3")]
    pub mod_revision: u64,
    #[prost(uint64, tag = "4")]
    pub version: u64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
    /// 0 for none.
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// A put, or a deletion, which has only its key and its revision.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub kv: KeyValue,
}

/// All that one transaction changed.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Revision {
    #[prost(uint64, tag = "1")]
    pub number: u64,
    /// When it was first seen, in milliseconds since 1970. etcd doesn't say when it was made.
    #[prost(int64, tag = "2")]
    pub seen: i64,
    /// Each behind its length. They stay encoded, since one deletion of a range can have millions.
    #[prost(bytes, tag = "3")]
    encoded: Vec<u8>,
}

impl Revision {
    pub fn new(number: u64, seen: i64) -> Self {
        Self { number, seen, encoded: Vec::new() }
    }

    /// About as many bytes as it takes in memory.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.encoded.len()
    }

    pub fn push(&mut self, event: &Event) {
        // A vector grows, so this can't fail.
        let _ = event.encode_length_delimited(&mut self.encoded);
    }

    /// In the order in which they were made. `None` stands for one that isn't an event of this revision, and is the last.
    pub fn events(&self) -> impl Iterator<Item = Option<Event>> {
        let mut rest = self.encoded.as_slice();
        std::iter::from_fn(move || {
            rest.first()?;
            let event = Event::decode_length_delimited(&mut rest).ok().filter(|it| it.kv.mod_revision == self.number);
            if event.is_none() {
                rest = &[];
            }
            Some(event)
        })
    }
}
