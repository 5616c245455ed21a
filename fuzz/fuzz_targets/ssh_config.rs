//! See `quorate_fuzz::ssh_config`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::ssh_config(bytes));
