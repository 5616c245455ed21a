//! What must hold of the parsers for snapshots and their places.

#[path = "../../src/snapshot/bolt.rs"]
mod bolt;
#[path = "../../src/snapshot/name.rs"]
mod name;
#[path = "../../src/snapshot/profile.rs"]
mod profile;

use std::path::{Component, Path};

use name::Name;

const PAGE: usize = 512;

/// No page makes the reader panic, hang, or count more keys than the file has room for.
pub fn database(pages: &[u8]) {
    // The fuzzer would never guess a header's checksum, so its bytes also go behind a sound one.
    let count = (2 + pages.len() / PAGE) as u64;
    let mut meta = [0x2_ED0C_DAED, PAGE as u64, 2, 0, 0, count, 1].map(u64::to_le_bytes).concat();
    let fnv = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    meta.extend(meta.iter().fold(0xcbf2_9ce4_8422_2325, fnv).to_le_bytes());
    let file = [&[0; 16], meta.as_slice(), &[0; 2 * PAGE - 80], pages].concat();
    for bytes in [pages, &file] {
        let read = |buffer: &mut [u8], offset: u64| {
            bytes.get(usize::try_from(offset).ok()?..)?.get(..buffer.len()).map(|part| buffer.copy_from_slice(part))
        };
        assert!(bytes.len() == pages.len() || bolt::declared_size(&read).is_some());
        let contents = bolt::contents(&read, bytes.len() as u64);
        assert!(contents.is_none_or(|it| it.revision >= 1 && it.key_versions <= bytes.len() as u64 / 16));
    }
}

/// A profile that the file doesn't name has no settings, and no value has a space.
pub fn aws_profile(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let settings = profile::settings(&text, "work");
    assert!(settings.is_empty() || text.contains("work"));
    assert!(settings.values().all(|value| !value.is_empty() && !value.contains(char::is_whitespace)));
}

/// Each file of a name stays in its folder.
pub fn snapshot_name(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let timed = Name::timed(&text, jiff::Timestamp::UNIX_EPOCH);
    assert_eq!(timed.as_str().parse().as_ref(), Ok(&timed));
    for file in [text.parse().ok(), Name::of_file(&text)].iter().flatten().flat_map(Name::files) {
        assert!(matches!(Path::new(&file).components().collect::<Vec<_>>()[..], [Component::Normal(_)]));
        assert!(file.len() < 256 && !file.contains(char::is_control));
    }
}
