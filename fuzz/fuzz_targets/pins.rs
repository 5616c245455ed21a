//! See `quorate_fuzz::pins`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::pins(bytes));
