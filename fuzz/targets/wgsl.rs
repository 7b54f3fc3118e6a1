#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| wavegate_fuzz::wgsl(input));

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    wavegate_fuzz::mutate(wavegate_fuzz::tokens, (buffer, size, most), seed)
        .unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(buffer, size, most))
});
