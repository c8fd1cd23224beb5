//! One client's bytes, decoded, run on a small table and answered: whole, and again in pieces.

use std::collections::BTreeMap;

use roundel::command::{Atomic, Cause, Command, Context, Failure, Item, MAX_KEY, Op, Outcome};
use roundel::protocol::codec::{Batch, Decoder, Output, Rights, Rules, Stop};

use crate::NOW;

const MAX_VALUE: usize = 64;

/// `knobs` chooses the rules and the size of a read. Neither replies nor data may depend on that size.
pub fn check(knobs: u8, input: &[u8]) {
    let rights = if knobs & 0xe0 == 0xe0 { Rights::Stranger } else { Rights::Open };
    let window = if knobs & 8 == 0 { 1024 } else { 2 };
    let rules =
        Rules { now: NOW, max_value: MAX_VALUE, is_cache: knobs & 16 != 0, rights: &rights, window, no_room: false };
    let piece = [1, 2, 3, 5, 11, 24, 25, 100][usize::from(knobs & 7)];
    let (whole, in_pieces) = (converse(rules, input, usize::MAX), converse(rules, input, piece));
    // Which keys a `gat` touches after one that failed depends on where its batch ends. Its reply says so.
    let is_unknown = |(replies, _): &(Vec<u8>, Table)| replies.windows(15).any(|words| words == b"outcome unknown");
    if !(is_unknown(&whole) && is_unknown(&in_pieces)) {
        assert_eq!(whole, in_pieces, "in pieces of {piece}");
    }
    converse(Rules { no_room: true, ..rules }, input, piece);
}

fn converse(rules: Rules, input: &[u8], piece: usize) -> (Vec<u8>, Table) {
    let (mut decoder, mut table, mut out) = (Decoder::default(), Table::default(), Output::default());
    let (mut done, mut received) = (0, input.len().min(piece));
    loop {
        let mut batch = Batch::default();
        let (used, stop) = decoder.decode(&input[done..received], rules, &mut batch);
        done += used;
        let outcomes: Vec<_> = batch.commands().iter().map(|command| table.run(command)).collect();
        decoder.answer(&batch, &outcomes, NOW, &mut out);
        match stop {
            Stop::Full => assert!(used > 0, "a full batch used no input"),
            Stop::Control(action, voice) => voice.done(action.name(), &mut out),
            Stop::Close => break,
            Stop::Starved(_) if received == input.len() => break,
            Stop::Starved(need) => {
                assert!(need.bytes > received - done, "it waits for bytes that it has");
                // Like the server, decode again only once the need is met.
                let old = received;
                let is_met =
                    |end: usize| end - done >= need.bytes || need.or_line_end && input[old..end].contains(&b'\n');
                while received < input.len() && !is_met(received) {
                    received = input.len().min(received + piece);
                }
                if !is_met(received) {
                    break;
                }
            }
        }
    }
    (out.chunks().collect::<Vec<_>>().concat(), table)
}

#[derive(Debug, Default, PartialEq)]
struct Table {
    items: BTreeMap<Vec<u8>, Item>,
    writes: u64,
}

impl Table {
    /// Keys that start with `!` have no quorum.
    fn run(&mut self, Command { key, op, .. }: &Command) -> Outcome {
        assert!((1..=MAX_KEY).contains(&key.len()), "a key of {} bytes was let through", key.len());
        if key.starts_with(b"!") {
            return Outcome::Failed(Failure::NotApplied(Cause::NoQuorum));
        }
        let mut item = self.items.remove(&key[..]);
        let atomic = match op {
            Op::Get(get) => Atomic::Read(*get),
            Op::Atomic(atomic) => atomic.clone(),
            Op::Set(new) => {
                item = None;
                Atomic::Add(*new)
            }
        };
        let mut forwarded = Vec::new();
        atomic.encode(&mut forwarded);
        assert_eq!(Atomic::decode(&mut &forwarded[..]).as_ref(), Some(&atomic));

        let context = Context { now: NOW, cas: self.writes + 1, max_value: MAX_VALUE };
        let (outcome, changed) = atomic.apply(&mut item, &context);
        self.writes += u64::from(changed);
        if let Some(item) = item {
            assert!(item.value.len() <= MAX_VALUE, "a value of {} bytes was let through", item.value.len());
            self.items.insert(key.to_vec(), item);
        }
        outcome
    }
}
