//! However the input is cut into reads, the replies and the data come out the same.

use proptest::prelude::*;

use super::binary::packet;
use super::*;

fn text_request() -> impl Strategy<Value = Vec<u8>> {
    let patterns = [
        "(set|add|replace|append|prepend) [ab] [0-2x] (0|9|-1) (2|2|2|9)( noreply)?\r?\n[0-9]{2}\r\n",
        "cas [ab] 0 0 1 [0-4]\r\n.\r\n",
        "(get|gets|gat 5)( [abc]| [abc]| down){0,3} ?\r?\n",
        "get( [ab]){30,40}( down)?( a){0,3}\r\n",
        "(incr|decr|touch|delete) [ab]( [0-3])?( noreply)?\r\n",
        "(mg|md|ma) [ab]( [vkqctsI]| [NTRCD][0-9]){0,3}\r\n",
        "ms [ab] [29]( [qcI]| M[EAPRS]| C[0-4]){0,2}\r\n[0-9]{2}\r\n",
        "(mn|version|flush_all|mk 0 4096 v|mr|verbosity 1|)\r\n",
        "[ -~\r\n]{0,6}",
    ];
    prop::sample::select(patterns.to_vec()).prop_flat_map(|pattern| pattern.prop_map(String::into_bytes))
}

fn binary_request() -> impl Strategy<Value = Vec<u8>> {
    (0u8..0x26, 0u64..3, "[ab]", "[0-9]{0,9}").prop_map(|(opcode, cas, key, value)| match opcode {
        0x01..=0x03 | 0x11..=0x13 => packet(opcode, cas, &[0; 8], &key, &value),
        0x0e | 0x0f | 0x19 | 0x1a | 0x1b | 0x21 => packet(opcode, cas, &[], &key, &value),
        0x05 | 0x06 | 0x15 | 0x16 => packet(opcode, cas, &[1; 20], &key, ""),
        0x1c..=0x1e | 0x23 | 0x24 => packet(opcode, cas, &[0; 4], &key, ""),
        0x07 | 0x08 | 0x0a | 0x0b | 0x18 => packet(opcode, cas, &[], "", ""),
        _ => packet(opcode, cas, &[], &key, ""),
    })
}

fn input() -> impl Strategy<Value = Vec<u8>> {
    let requests =
        prop_oneof![prop::collection::vec(text_request(), 1..8), prop::collection::vec(binary_request(), 1..8)];
    let damage = prop::option::weighted(0.2, any::<(prop::sample::Index, u8)>());
    (requests, damage).prop_map(|(requests, damage)| {
        let mut input = requests.concat();
        if let Some((at, byte)) = damage.filter(|_| !input.is_empty()) {
            *at.get_mut(&mut input) = byte;
        }
        input
    })
}

async fn result_of(pieces: &[&[u8]]) -> impl PartialEq + std::fmt::Debug + use<> {
    let port = Port::with(|options| (options.settings.max_value, options.settings.cache) = (8, Some(true)));
    let replies = port.converse(pieces).await.escape_ascii().to_string();
    (replies, port.table.state.lock().items.clone())
}

proptest! {
    #[test]
    fn a_cut_at_any_byte_changes_nothing(input in input()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let whole = runtime.block_on(result_of(&[&input]));
        for cut in 1..input.len() {
            prop_assert_eq!(&runtime.block_on(result_of(&[&input[..cut], &input[cut..]])), &whole, "cut at {}", cut);
        }
        prop_assert_eq!(runtime.block_on(result_of(&input.chunks(1).collect::<Vec<_>>())), whole);
    }
}

#[tokio::test(start_paused = true)]
async fn long_requests_survive_cuts_at_every_buffer_size() {
    let input = format!("{}{}get{}|mn|", set("a", 70_000), set("b", 300), " b c".repeat(20_000)).replace('|', "\r\n");
    let whole = Port::new().converse(&[input.as_bytes()]).await;
    assert!(whole.starts_with(b"STORED\r\nSTORED\r\nVALUE b") && whole.ends_with(b"END\r\nMN\r\n"));
    for size in [255, 256, 257, 2047, 2048, 4096, 4097, 65_535, 65_536, 65_537] {
        let pieces: Vec<_> = input.as_bytes().chunks(size).collect();
        assert!(Port::new().converse(&pieces).await == whole, "in pieces of {size}");
    }
}
