#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| wavegate_fuzz::ring(input));
