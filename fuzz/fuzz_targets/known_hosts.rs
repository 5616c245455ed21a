//! See `quorate_fuzz::known_hosts`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::known_hosts(bytes));
