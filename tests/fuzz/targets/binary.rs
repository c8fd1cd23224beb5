//! The binary protocol: raw bytes, or packets whose lengths add up, which the fuzzer seldom finds by itself.

#![no_main]

/// Opcode, cas, extras, key and value.
type Packet<'a> = (u8, u8, &'a [u8], &'a [u8], &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Packet>, &[u8])| {
    let (knobs, packets, raw) = input;
    let mut stream = Vec::new();
    for (opcode, cas, extras, key, value) in packets {
        let body = [extras, key, value].concat();
        stream.extend([0x80, opcode % 0x28]);
        stream.extend((key.len() as u16).to_be_bytes());
        stream.extend([extras.len() as u8, 0, 0, 0]);
        stream.extend((body.len() as u32).to_be_bytes());
        stream.extend([0; 11].into_iter().chain([cas]).chain(body));
    }
    stream.extend([&[0x80], raw].concat());
    roundel_fuzz::conversation::check(knobs, &stream);
});
