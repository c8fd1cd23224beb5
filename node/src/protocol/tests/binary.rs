use bytes::{Buf, BufMut};

use super::*;

pub const NO_FLAGS: &[u8] = &[0; 8];

pub fn packet(opcode: u8, cas: u64, extras: &[u8], key: &str, value: &str) -> Vec<u8> {
    let mut out = vec![0x80, opcode];
    out.put_u16(key.len() as u16);
    out.extend([extras.len() as u8, 0, 0, 0]);
    out.put_u32((extras.len() + key.len() + value.len()) as u32);
    out.put_u32(0xfeed_0000 | u32::from(opcode));
    out.put_u64(cas);
    [&out, extras, key.as_bytes(), value.as_bytes()].concat()
}

/// Each response as `<opcode> <status> <cas> <key>=<value>`.
pub async fn responses(port: &Port, packets: &[Vec<u8>]) -> Vec<String> {
    let mut rest = &port.converse(&[&packets.concat()]).await[..];
    let mut shown = Vec::new();
    while rest.has_remaining() {
        let (magic, opcode, key, extras) = (rest.get_u8(), rest.get_u8(), rest.get_u16(), rest.get_u8());
        let (status, body, opaque, cas) = (rest.get_uint(3), rest.get_u32(), rest.get_u32(), rest.get_u64());
        assert_eq!((magic, opaque), (0x81, 0xfeed_0000 | u32::from(opcode)));
        let (key, value) = rest.split_off(..body as usize).unwrap()[extras.into()..].split_at(key.into());
        shown.push(format!("{opcode:02x} {status:02x} {cas} {}={}", key.escape_ascii(), value.escape_ascii()));
    }
    shown
}

#[tokio::test(start_paused = true)]
async fn quiet_commands_speak_only_of_hits_and_errors() {
    let requests = [
        packet(0x11, 0, NO_FLAGS, "a b", "x"),
        packet(0x12, 0, NO_FLAGS, "a b", "y"),
        packet(0x0d, 0, &[], "none", ""),
        packet(0x0d, 0, &[], "a b", ""),
        packet(0x0c, 0, &[], "none", ""),
        packet(0x01, 1, NO_FLAGS, "a b", "z"),
        packet(0x14, 1, &[], "a b", ""),
        packet(0x14, 2, &[], "a b", ""),
        packet(0x0a, 0, &[], "", ""),
        packet(0x17, 0, &[], "", ""),
        packet(0x0a, 0, &[], "", ""),
    ];
    let exists = "02 0 =Data exists for key.";
    let expected =
        [&format!("12 {exists}"), "0d 00 1 a b=x", "0c 01 0 none=", "01 00 2 =", &format!("14 {exists}"), "0a 00 0 ="];
    assert_eq!(responses(&Port::new(), &requests).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_counter_is_created_unless_its_expiry_forbids_it() {
    let increment = |expiry: u32| {
        packet(0x05, 0, &[&1u64.to_be_bytes()[..], &65u64.to_be_bytes(), &expiry.to_be_bytes()].concat(), "n", "")
    };
    let zeros = "\\x00".repeat(7);
    assert_eq!(
        responses(&Port::new(), &[increment(u32::MAX), increment(0), increment(u32::MAX)]).await,
        ["05 01 0 =Not found", &format!("05 00 1 ={zeros}A"), &format!("05 00 2 ={zeros}B")]
    );
}

#[tokio::test(start_paused = true)]
async fn the_connection_outlives_errors_but_not_a_malformed_packet() {
    let requests = [
        packet(0x50, 0, &[], "key", "body"),
        packet(0x21, 0, &[], "PLAIN", "\0a\0b"),
        packet(0x01, 0, NO_FLAGS, "k", "large"),
        packet(0x09, 0, &[], "down", ""),
        packet(0x10, 0, &[], "sizes", ""),
        packet(0x01, 0, &[], "k", ""),
        packet(0x0a, 0, &[], "", ""),
    ];
    let expected = [
        "50 81 0 =Unknown command",
        "21 81 0 =Unknown command",
        "01 03 0 =Too large.",
        "09 86 0 =not applied: this node has not joined its cluster yet",
        "10 00 0 sizes_status=disabled",
        "10 00 0 =",
        "01 04 0 =Invalid arguments",
    ];
    assert_eq!(responses(&Port::with(|options| options.settings.max_value = 4), &requests).await, expected);
}
