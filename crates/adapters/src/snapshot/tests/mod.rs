//! Tests on snapshots that real etcds made.

mod formats;
mod opening;
mod storing;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use quorate_core::model::Diagnostic;

use super::{Checked, Identities, LocalStore, check};

pub(super) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/format-1/snapshots").join(name)
}

pub(super) fn bytes_of(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

fn file_with(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub(super) fn test_key() -> Identities {
    Identities::read(&[fixture("test-key.txt")]).unwrap()
}

/// Checks bytes, and that nothing is left of the attempt.
pub(super) async fn open(bytes: &[u8], identities: &Identities) -> Result<Checked, Diagnostic> {
    let folder = tempfile::tempdir().unwrap();
    let progress = |done, total| assert!(done <= total);
    let result = check(file_with(bytes), "it", identities, &LocalStore::new(folder.path()), &progress).await;
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    result
}
