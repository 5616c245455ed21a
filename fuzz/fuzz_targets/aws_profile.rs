//! See `quorate_fuzz::aws_profile`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::aws_profile(bytes));
