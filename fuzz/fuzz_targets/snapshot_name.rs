//! See `quorate_fuzz::snapshot_name`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::snapshot_name(bytes));
