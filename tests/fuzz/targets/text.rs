//! The classic text protocol, after one item has been stored.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [knobs, requests @ ..] = input {
        roundel_fuzz::conversation::check(*knobs, &[b"set k 0 0 1\r\n7\r\n", requests].concat());
    }
});
