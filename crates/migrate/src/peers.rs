//! Tells from a stopped member's files whether it may have peers.
//!
//! No tool of etcd's lists a stopped member's cluster, and a server that is started to ask talks to its peers at once.

use std::collections::BTreeSet;
use std::io::BufRead;

/// The id of every member that a WAL or snapshot file mentions. Removed members count, and so do look-alikes in values.
pub fn mentioned(bytes: &[u8]) -> BTreeSet<u64> {
    // The first is a path in the v2 store, which a snapshot holds. The second is the entry that adds a member.
    let paths = after(bytes, b"/0/members/").filter_map(|rest| Some(number(rest, 16)?.0));
    let added = after(bytes, br#"{"id":"#).filter_map(|rest| number(rest, 10));
    paths.chain(added.filter(|(_, rest)| rest.starts_with(br#","peerURLs""#)).map(|(id, _)| id)).collect()
}

/// What follows each occurrence of `sign`.
fn after<'a>(mut bytes: &'a [u8], sign: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    std::iter::from_fn(move || {
        while bytes.skip_until(sign[0]).ok()? > 0 {
            if let Some(rest) = bytes.strip_prefix(&sign[1..]) {
                return Some(rest);
            }
        }
        None
    })
}

fn number(bytes: &[u8], radix: u32) -> Option<(u64, &[u8])> {
    let (digits, rest) = bytes.split_at(bytes.iter().take_while(|byte| char::from(**byte).is_digit(radix)).count());
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_member_among_any_other_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let noise: [&[u8]; 8] = [b"/", b"/0", b"/0/members/x", b"{", br#"{"id":7}"#, b"\0", b"\xff", br#"{"id":"#];
        for _ in 0..2000 {
            let ids: BTreeSet<_> = (0..rng.usize(..4)).map(|_| rng.u64(..)).collect();
            let mut bytes = Vec::new();
            for id in &ids {
                (0..rng.usize(..5)).for_each(|_| bytes.extend(rng.choice(noise).unwrap()));
                let forms = [format!("/0/members/{id:x}/attributes"), format!(r#"{{"id":{id},"peerURLs":[]}}"#)];
                bytes.extend(rng.choice(forms).unwrap().bytes());
            }
            bytes.extend(rng.choice(noise).unwrap());
            assert_eq!(mentioned(&bytes), ids);
        }
    }
}
