//! Reads all keys of a prefix, and writes keys that nobody else has changed.

use etcd_client::{Compare, CompareOp, GetOptions, KvClient, PutOptions, Txn, TxnOp, TxnOpResponse};
use quorate_core::model::{Code, Diagnostic};

use super::watch::KeyValue;
use super::{CALL_TIME, CallError, Etcd, errors, within};

/// etcd limits a page only by its number of keys, so that number follows the sizes that come.
const FIRST_PAGE: usize = 32;
const LONGEST_PAGE: usize = 10_000;
const PAGE_BYTES: usize = 8 << 20;

/// A put or a deletion.
pub struct Write<'a> {
    pub key: &'a [u8],
    /// The mod revision that the key must still have. 0 if it must not exist.
    pub expected: u64,
    /// The value and its lease. `None` deletes the key.
    pub value: Option<(Vec<u8>, i64)>,
}

/// What became of a [`Write`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Written {
    /// The key is as it should be, perhaps from an earlier try whose reply was lost.
    Done,
    Conflict,
    LeaseEnded,
    TooLarge,
}

impl Etcd {
    fn keys(&self) -> KvClient {
        self.led.kv_client().max_decoding_message_size(usize::MAX)
    }

    /// Visits the keys of a prefix in order, as they were at a revision, or with 0 as each is when it is read.
    ///
    /// Returns false if the member doesn't have that revision, which a compaction can cause half-way.
    pub async fn read_prefix(
        &self,
        prefix: &[u8],
        revision: u64,
        visit: &mut (dyn FnMut(KeyValue) -> Result<(), Diagnostic> + Send),
    ) -> Result<bool, Diagnostic> {
        let (mut from, mut limit) = (prefix.to_vec(), FIRST_PAGE);
        loop {
            let options = GetOptions::new().with_range(end_of(prefix)).with_revision(revision.cast_signed());
            let options = options.with_limit(limit.try_into().unwrap_or(1));
            let mut page = match within(CALL_TIME, self.keys().get(from.clone(), Some(options))).await {
                Err(error) if errors::says_compacted(&error) || errors::says_future(&error) => return Ok(false),
                page => page?,
            };
            let mut bytes = 1;
            for kv in page.take_kvs() {
                let [create_revision, mod_revision, version] =
                    [kv.create_revision(), kv.mod_revision(), kv.version()].map(i64::unsigned_abs);
                let (lease, (key, value)) = (kv.lease(), kv.into_key_value());
                (from, bytes) = ([&key[..], &[0]].concat(), bytes + key.len() + value.len());
                visit(KeyValue { key, create_revision, mod_revision, version, value, lease })?;
            }
            if !page.more() {
                return Ok(true);
            }
            limit = (limit.saturating_mul(PAGE_BYTES) / bytes).clamp(1, LONGEST_PAGE.min(4 * limit));
        }
    }

    /// Each write succeeds or fails by itself. They share a transaction where etcd allows that, and may be tried again.
    pub async fn write_unless_changed(&self, writes: &[Write<'_>]) -> Result<Vec<Written>, CallError> {
        let (mut waiting, mut all) = (vec![writes], Vec::new());
        while let Some(writes) = waiting.pop() {
            let txn = Txn::new().and_then(writes.iter().map(Write::guarded).collect::<Vec<_>>());
            let failure = match within(CALL_TIME, self.keys().txn(txn)).await {
                Ok(reply) => {
                    let replies = reply.op_responses();
                    let written = writes.iter().enumerate().map(|(index, write)| write.outcome(replies.get(index)?));
                    let too_old = || Diagnostic::new(Code::Etcd, "this etcd has no nested transactions");
                    all.extend(written.collect::<Option<Vec<_>>>().ok_or_else(|| CallError::Final(too_old()))?);
                    continue;
                }
                Err(error) if errors::says_too_large(&error) => Written::TooLarge,
                Err(error) if errors::says_no_such_lease(&error) => Written::LeaseEnded,
                Err(error) => return Err(CallError::of(error)),
            };
            match writes.split_at(writes.len() / 2) {
                ([], _) => all.push(failure),
                (first, second) => waiting.extend([second, first]),
            }
        }
        Ok(all)
    }
}

impl Write<'_> {
    fn guarded(&self) -> TxnOp {
        let write = match &self.value {
            Some((value, lease)) => TxnOp::put(self.key, &value[..], Some(PutOptions::new().with_lease(*lease))),
            None => TxnOp::delete(self.key, None),
        };
        let is_unchanged = Compare::mod_revision(self.key, CompareOp::Equal, self.expected.cast_signed());
        TxnOp::txn(Txn::new().when([is_unchanged]).and_then([write]).or_else([TxnOp::get(self.key, None)]))
    }

    fn outcome(&self, reply: &TxnOpResponse) -> Option<Written> {
        let TxnOpResponse::Txn(reply) = reply else { return None };
        let wanted = self.value.as_ref().map(|(value, lease)| (&value[..], *lease));
        Some(match reply.op_responses().first() {
            Some(TxnOpResponse::Get(found)) if found.kvs().first().map(|it| (it.value(), it.lease())) != wanted => {
                Written::Conflict
            }
            _ => Written::Done,
        })
    }
}

/// The first key after all that have a prefix, or etcd's sign for no end.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|byte| *byte < u8::MAX);
    last.map_or(vec![0], |last| [&prefix[..last], &[prefix[last] + 1]].concat())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_prefix_ends_after_its_last_byte_that_can_grow() {
        assert_eq!([&b"/a/"[..], b"a\xff\xff", b"\xff"].map(super::end_of), [&b"/a0"[..], b"b", b"\0"]);
    }
}
