//! See `quorate_fuzz::migrate`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::migrate(bytes));
