//! See `quorate_fuzz::v2_store`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::v2_store(bytes));
