//! Answering other nodes' rounds.
//!
//! The rules are the store's. This adds the two conditions on any vote: it is cast under the
//! coordinator's very map, and it is not sent until all that it rests on is on disk.

pub mod format;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLockReadGuard};
use roundel_ring::{Epoch, Life};
use tokio::sync::Notify;

use self::format::{Finding, Question, Want, vote_to_byte};
use crate::codec::Take;
use crate::events::Event;
use crate::node::Node;
use crate::peer::Peer;
use crate::peer::calls::Rebuff;
use crate::peer::wire::{Kind, Message};
use crate::store::log::Lsn;
use crate::store::{Access, Key, Record, Refusal, Report, Store, Value};
use crate::view::View;

/// A reply takes no more findings once it is this long. The coordinator asks again for the rest.
const REPLY_TARGET: usize = 1 << 20;
/// The log is woken for copies that nobody waits for once this much is waiting.
const LAZY_BACKLOG: usize = 256 << 10;

/// Replies that wait for the log.
#[derive(Default)]
pub struct HeldReplies {
    queue: Mutex<(VecDeque<HeldReply>, usize)>,
    added: Notify,
}

struct HeldReply {
    life: Life,
    lsn: Lsn,
    to: Arc<Peer>,
    call: u64,
    body: Vec<u8>,
}

impl HeldReply {
    fn cost(&self) -> usize {
        self.body.len() + size_of::<Self>()
    }
}

/// Puts one question to the local replica. Questions that need no finding give `None`.
#[inline(always)]
pub fn consult<'a>(access: &'a mut Access, key: &Key, want: Want) -> Option<Result<Report<Value<'a>>, Refusal>> {
    match want {
        Want::Stamp => None,
        Want::Read { used, .. } => Some(Ok(access.shard(key.partition()).read(key, used))),
        Want::Promise(ballot, manner) => Some(access.shard(key.partition()).promise(key, ballot, manner)),
        Want::Release(ballot) => {
            access.shard(key.partition()).release(key, ballot);
            None
        }
    }
}

impl Node {
    /// As [`Node::pin_epoch`], if this node may also vote.
    #[inline]
    pub(crate) fn pin_for_voting(&self, epoch: Epoch) -> Result<(RwLockReadGuard<'_, ()>, Arc<View>), Rebuff> {
        let pinned = self.pin_epoch(epoch)?;
        if self.mending.load(Relaxed) { Err(Rebuff::Unavailable) } else { Ok(pinned) }
    }

    /// Whether this node may vote under `view`, for as long as the caller holds `view_gate`.
    #[inline]
    pub(crate) fn may_vote_under(&self, view: &View) -> bool {
        self.is_current(view) && view.slot.is_some() && !self.mending.load(Relaxed)
    }

    /// The most bytes that may wait for the disk, in the log and in held replies each.
    fn backlog_limit(&self) -> usize {
        (self.settings.memory / 32).clamp(2 << 20, 64 << 20) as usize
    }

    /// Whether the disk is so far behind that it must be given no more.
    #[inline]
    pub(crate) fn is_backlogged(&self, store: &Store) -> bool {
        store.log().is_some_and(|log| log.backlog() > self.backlog_limit())
    }

    /// Requests that came singly to their coordinator have a message each. This overlaps their cache misses.
    #[inline]
    pub(crate) fn warm_for_messages(&self, mut messages: &[u8]) {
        let first_key = |Message { header, mut body }| match header.kind {
            Kind::Ask => Question::read(&mut body).map(|question| question.key).filter(|key| !key.is_empty()),
            Kind::Store => Record::decode(&mut body).map(|(key, _)| key),
            _ => None,
        };
        let keys = std::iter::from_fn(|| Message::read(&mut messages)).filter_map(first_key);
        let keys: smallvec::SmallVec<[Key; 32]> = keys.map(|key| self.hasher.key(key)).collect();
        if keys.len() > 1 {
            self.store().access().warm_versions(keys.iter());
        }
    }

    #[inline]
    pub(crate) fn serve_as_replica(&self, from: &Arc<Peer>, message: Message) {
        if let Err(rebuff) = self.try_serve(from, message) {
            self.answer_call(from, message.header.call, Err(rebuff));
        }
    }

    fn try_serve(&self, from: &Arc<Peer>, Message { header, body }: Message) -> Result<(), Rebuff> {
        let (gate, view) = self.pin_for_voting(header.epoch)?;
        let store = &*view.store;
        // A node that is the whole cluster keeps no promises, so it must not give any.
        if store.is_solo() || (header.kind != Kind::Ask && self.is_backlogged(store)) {
            return Err(Rebuff::Unavailable);
        }
        self.note_activity();
        let mut reply = Vec::new();
        let lsn = match header.kind {
            Kind::Ask => self.answer_questions(&view, body, &mut reply),
            Kind::Store => cast_votes(store, body, &mut reply),
            Kind::Merge => merge_records(store, body).ok().map(|(_, lsn)| lsn),
            _ => store.note_reads_elsewhere(body).map(|()| Lsn::default()),
        };
        if header.kind != Kind::Ask {
            self.refresh_signals(&view);
        }
        drop(gate);
        let lsn = lsn.ok_or(Rebuff::Unavailable)?;
        if header.call == 0 {
            store.log().filter(|log| log.backlog() > LAZY_BACKLOG).inspect(|log| log.commit());
        } else if store.is_durable(lsn) {
            self.answer_call(from, header.call, Ok(&reply));
        } else {
            self.hold_reply(HeldReply { life: store.life, lsn, to: from.clone(), call: header.call, body: reply })?;
        }
        Ok(())
    }

    fn answer_questions(&self, view: &View, mut body: &[u8], reply: &mut Vec<u8>) -> Option<Lsn> {
        let mut questions = smallvec::SmallVec::<[_; 2]>::with_capacity(body.len() / 24 + 1);
        while !body.is_empty() {
            let question = Question::read(&mut body)?;
            questions.push((view.store.hasher.key(question.key), question));
        }
        reply.reserve(12 + questions.len());
        reply.resize(12, 0);
        let mut access = view.store.access();
        access.warm_versions(questions.iter().map(|(key, _)| key));
        let mut answered = 0u32;
        for (key, Question { want, have, .. }) in &questions {
            match consult(&mut access, key, *want) {
                None => {}
                Some(Err(refusal)) => Finding::Refused(refusal).write(reply),
                Some(Ok(Report { record, votes, fetched })) => {
                    let report = || Report { record: record.borrowed(), votes, fetched };
                    let finding = match record.version.rank(view.floor()).cmp(&have.rank(view.floor())) {
                        std::cmp::Ordering::Equal => Finding::Same { votes, fetched },
                        order if order.is_lt() || matches!(want, Want::Read { value: false, .. }) => {
                            Finding::Version(report())
                        }
                        _ => Finding::Whole(report()),
                    };
                    finding.write(reply);
                }
            }
            answered += 1;
            if reply.len() > REPLY_TARGET {
                break;
            }
        }
        reply[..8].copy_from_slice(&self.clock.highest().0.to_le_bytes());
        reply[8..12].copy_from_slice(&answered.to_le_bytes());
        Some(access.finish())
    }

    fn hold_reply(&self, reply: HeldReply) -> Result<(), Rebuff> {
        let (queue, bytes) = &mut *self.held_replies.queue.lock();
        if *bytes > self.backlog_limit() {
            self.events.note(Event::MessageDropped);
            return Err(Rebuff::Unavailable);
        }
        *bytes += reply.cost();
        queue.push_back(reply);
        self.held_replies.added.notify_one();
        Ok(())
    }

    /// Sends held replies as the log reaches them. It never returns.
    pub(crate) async fn release_replies(&self, store: &Store) {
        loop {
            let oldest = self.held_replies.queue.lock().0.front().map(|reply| (reply.life, reply.lsn));
            let Some((life, lsn)) = oldest else {
                self.held_replies.added.notified().await;
                continue;
            };
            let mut failed = life != store.life || store.synced(lsn).await.is_err();
            let (queue, bytes) = &mut *self.held_replies.queue.lock();
            while let Some(reply) =
                queue.pop_front_if(|next| failed || (next.life == life && store.is_durable(next.lsn)))
            {
                *bytes -= reply.cost();
                let answer = if std::mem::take(&mut failed) { Err(Rebuff::Unavailable) } else { Ok(&reply.body[..]) };
                self.answer_call(&reply.to, reply.call, answer);
            }
        }
    }
}

type KeyedRecord<'a> = (Key<'a>, Record<&'a [u8]>);

fn decode_records<'a>(store: &Store, mut body: &'a [u8]) -> Option<Vec<KeyedRecord<'a>>> {
    let mut records = Vec::with_capacity((body.len() / 96).min(256) + 1);
    while !body.is_empty() {
        let (key, record) = Record::decode(&mut body)?;
        records.push((store.hasher.key(key), record));
    }
    Some(records)
}

fn cast_votes(store: &Store, body: &[u8], reply: &mut Vec<u8>) -> Option<Lsn> {
    let records = decode_records(store, body)?;
    let mut access = store.access();
    access.warm(records.iter().map(|(key, _)| key));
    reply.extend(records.iter().map(|(key, record)| vote_to_byte(access.vote(key, record))));
    Some(access.finish())
}

/// Keeps those of the encoded records that are newer, and says how many were. It fails if any was refused.
pub fn merge_records(store: &Store, body: &[u8]) -> Result<(usize, Lsn), Rebuff> {
    let records = decode_records(store, body).ok_or(Rebuff::Unavailable)?;
    let mut access = store.access();
    access.warm(records.iter().map(|(key, _)| key));
    let (mut kept, mut refused) = (0, false);
    for (key, record) in &records {
        let merged = access.shard(key.partition()).merge(key, record);
        kept += usize::from(merged == Ok(true));
        refused |= merged.is_err();
    }
    if refused { Err(Rebuff::Unavailable) } else { Ok((kept, access.finish())) }
}

/// Keys as [`crate::codec::put_bytes`] wrote them.
pub fn decode_keys<'a>(store: &Store, mut body: &'a [u8]) -> Option<Vec<Key<'a>>> {
    let mut keys = Vec::new();
    while !body.is_empty() {
        keys.push(store.hasher.key(body.take_bytes()?));
    }
    Some(keys)
}
