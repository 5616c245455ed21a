//! See `quorate_fuzz::host_addresses`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quorate_fuzz::host_addresses(bytes));
