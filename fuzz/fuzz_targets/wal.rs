//! See `quorate_fuzz::wal`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::wal(bytes));
