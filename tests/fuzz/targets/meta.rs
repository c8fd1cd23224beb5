//! The meta commands. Every request is made to start as one, so that the fuzzer's time goes to their flags.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [knobs, requests @ ..] = input else { return };
    let mut stream = b"ms k 1\r\n7\r\n".to_vec();
    for request in requests.split(|&byte| byte == b'|') {
        stream.extend([b"m", request, b"\r\n"].concat());
    }
    roundel_fuzz::conversation::check(*knobs, &stream);
});
