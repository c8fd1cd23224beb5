//! Peer frames, and every kind of body in them. What decodes must survive being encoded again.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use roundel::clock::TimeReport;
use roundel::command::{Atomic, Context, Item, Outcome};
use roundel::membership::{MapVote, NodeReport};
use roundel::peer::Directory;
use roundel::peer::control::{MapAndContacts, Request};
use roundel::peer::wire::{self, Kind, Message, Relay};
use roundel::replica::format::{Finding, Question};
use roundel::replica::{consult, decode_keys, merge_records};
use roundel::store::{Record, Store};
use roundel::view::View;
use roundel_ring::{ClusterId, ClusterMap, Life, Member, NodeId, Partition, Ring, Slot};

use crate::{LIFE, NOW, store_options};

pub fn check_frame(frame: &[u8]) {
    let Some((header, messages)) = wire::split(frame) else { return };
    assert_eq!(wire::join(header, &messages), frame);
    let store = LazyLock::new(|| Store::in_memory(store_options()));
    for message in messages {
        if let Some(relay) = Relay::read(message.body).filter(|_| message.header.kind == Kind::Relay) {
            assert!(message.body.starts_with(&relay.to_bytes()));
        }
        let Message { header, body } = message.unwrapped();
        check_body(header.kind, body, || &store);
    }
}

/// A body by itself, which the fuzzer can vary without also having to get its length right.
pub fn check_lone_body(kind: u8, body: &[u8]) {
    let store = LazyLock::new(|| Store::in_memory(store_options()));
    check_body(Kind::ALL[usize::from(kind) % Kind::ALL.len()], body, || &store);
}

fn check_body<'s>(kind: Kind, mut body: &[u8], store: impl Fn() -> &'s Store) {
    match kind {
        Kind::Ping | Kind::Pong => {
            if let Some(time) = wire::unpack::<TimeReport>(body) {
                let clock = store_options().clock;
                clock.sample_peer(NodeId(2), time);
                _ = (clock.now(), clock.next_tick(), clock.skew_seconds());
            }
        }
        Kind::Ask => {
            while let Some(question) = Question::read(&mut body) {
                assert_eq!(Question::read(&mut &encoded(|out| question.write(out))[..]), Some(question));
                consult(&mut store().access(), &store().hasher.key(question.key), question.want);
            }
        }
        Kind::Store => {
            while let Some((key, record)) = Record::decode(&mut body) {
                assert_eq!(Record::decode(&mut &encoded(|out| record.encode(key, out))[..]), Some((key, record)));
                _ = store().access().vote(&store().hasher.key(key), &record);
            }
        }
        Kind::Merge => _ = merge_records(store(), body),
        Kind::Reads => _ = decode_keys(store(), body),
        Kind::Forward => {
            let mut item = Some(Item { value: Bytes::from_static(b"7"), cas: 1, ..Item::default() });
            while let Some(atomic) = Atomic::decode(&mut body) {
                assert_eq!(Atomic::decode(&mut &encoded(|out| atomic.encode(out))[..]).as_ref(), Some(&atomic));
                atomic.apply(&mut item, &Context { now: NOW, cas: 2, max_value: 64 });
            }
        }
        Kind::Control => check_request(body),
        Kind::Reply => check_reply(body),
        _ => {}
    }
}

/// Only the caller knows what a reply holds, so try it as each thing.
fn check_reply(mut body: &[u8]) {
    _ = (wire::unpack::<MapAndContacts>(body), wire::unpack::<MapVote>(body), wire::unpack::<NodeReport>(body));
    let mut outcomes = Bytes::copy_from_slice(body);
    while let Some(outcome) = Outcome::decode(&mut outcomes) {
        assert_eq!(Outcome::decode(&mut encoded(|out| outcome.encode(out)).into()), Some(outcome));
    }
    while let Some(finding) = Finding::read(&mut body) {
        let once = encoded(|out| finding.write(out));
        assert_eq!(encoded(|out| Finding::read(&mut &once[..]).unwrap().write(out)), once);
    }
}

/// No fuzzer finds a sound map by chance. `edits` are three bytes each: where to change one, and to what.
pub fn check_edited_map(edits: &[u8]) {
    static SOUND: LazyLock<Vec<u8>> = LazyLock::new(|| wire::pack(&Request::Decided(joint_map().into())));
    let mut body = SOUND.clone();
    for edit in edits.chunks_exact(3) {
        body[usize::from(u16::from_le_bytes([edit[0], edit[1]])) % SOUND.len()] = edit[2];
    }
    check_request(&body);
}

fn check_request(body: &[u8]) {
    let Some(Request::Decided(map) | Request::Accept(_, map)) = wire::unpack(body) else { return };
    assert_eq!(wire::unpack(&wire::pack(&map)).as_ref(), Some(&map));
    _ = (map.is_moving(Partition::from(0)), map.emptied_in(Partition::from(4095)), (*map).clone().take_slot());
    let (store, peers) = (Arc::new(Store::in_memory(store_options())), Directory::default());
    View::new(map, store, NodeId(LIFE.0), 64, |node| peers.get_or_add(node, 1));
}

fn joint_map() -> ClusterMap {
    let member = |number: u16| Member {
        node: NodeId(number.into()),
        life: Life(number.into()),
        slot: Slot(number),
        name: format!("n{number}"),
        zone: String::new(),
        weight: 1,
    };
    let ring = Ring::founded(member(1), 2).unwrap();
    let mut map = ClusterMap::founded(ClusterId(1), ring.clone(), false);
    map.head_for(ring.with_member(member(2)).unwrap().into());
    map
}

fn encoded(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}
