//! What each atomic command does to an item: memcached's semantics, as pure functions.
//!
//! The coordinator decides which item is current and makes the result durable. Nothing here knows
//! of replicas, and the same inputs always give the same result.

use bytes::Bytes;

use super::{Atomic, Count, Expiry, Get, Invalidate, Item, Outcome, Touch, UnixSeconds};

/// What a command needs to know besides the item.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub now: UnixSeconds,
    /// A fresh token, used if this command writes.
    pub cas: u64,
    pub max_value: usize,
}

impl Context {
    fn token(&self, chosen: u64) -> u64 {
        if chosen == 0 { self.cas } else { chosen }
    }

    fn own(&self, item: &Item<&[u8]>) -> Item {
        Item { cas: self.token(item.cas), ..item.with_value(Bytes::copy_from_slice(item.value)) }
    }
}

/// An outcome, and whether the item changed.
type Applied = (Outcome, bool);

impl Atomic<'_> {
    /// Runs the command on `current`, which is `None` for a missing or expired item, before and
    /// after. Returns the outcome and whether `current` changed.
    pub fn apply(&self, current: &mut Option<Item>, context: &Context) -> (Outcome, bool) {
        let existed = current.is_some();
        let (outcome, changed) = self.run(current, context);
        if changed && current.take_if(|item| item.expiry.has_passed(context.now)).is_some() {
            return (outcome, existed);
        }
        (outcome, changed)
    }

    /// Whether it can take more memory. Those that cannot go on at the limit.
    #[inline]
    pub fn may_grow(&self) -> bool {
        match self {
            Self::Read(get) | Self::Touch(Touch { get, .. }) => get.create.is_some(),
            Self::Delete { .. } | Self::Invalidate(_) => false,
            Self::Add(_) | Self::Replace(_) | Self::Cas { .. } | Self::Concat { .. } | Self::Count(_) => true,
        }
    }

    fn run(&self, current: &mut Option<Item>, context: &Context) -> Applied {
        match (self, current.as_mut()) {
            (Self::Read(get) | Self::Touch(Touch { get, .. }), None) => get.on_miss(current, context),
            (Self::Read(get), Some(item)) => get.on_hit(item),
            (Self::Touch(touch), Some(item)) => touch.on_hit(item),

            (Self::Add(new) | Self::Concat { item: new, create: true, .. }, None) | (Self::Replace(new), Some(_)) => {
                store(current, context.own(new))
            }
            (Self::Add(_), Some(_)) | (Self::Replace(_) | Self::Concat { .. }, None) => (Outcome::NotStored, false),

            (Self::Cas { item, expected, .. }, Some(old)) if old.has_cas(*expected) => {
                store(current, context.own(item))
            }
            (Self::Cas { item, expected, accept_older: true }, Some(old)) if (1..old.cas).contains(expected) => {
                let late = Item { expiry: old.expiry, stale: true, claimed: old.claimed, ..context.own(item) };
                store(current, late)
            }
            (Self::Cas { .. }, Some(_)) => (Outcome::Exists, false),

            // memcached looks for an empty value before it looks at the token.
            (Self::Count(_), Some(old)) if old.value.is_empty() => (Outcome::NotNumeric, false),
            (Self::Concat { expected, .. } | Self::Count(Count { expected, .. }), Some(old))
                if *expected != 0 && !old.has_cas(*expected) =>
            {
                (Outcome::Exists, false)
            }
            (Self::Concat { item, in_front, .. }, Some(old)) => {
                let length = old.value.len() + item.value.len();
                if length > context.max_value {
                    return (Outcome::NotStored, false);
                }
                let parts = if *in_front { [item.value, &old.value] } else { [&old.value, item.value] };
                let (value, cas) = (parts.concat().into(), context.token(item.cas));
                *old = Item { value, cas, flags: old.flags, expiry: old.expiry, ..Item::default() };
                (Outcome::Joined { cas, length: length as u64 }, true)
            }

            (Self::Count(count), Some(item)) => count.on_hit(item, context),
            (Self::Count(count @ Count { create: Some(expiry), .. }), None) => {
                let item = current.insert(Item { expiry: *expiry, ..Item::default() });
                count.write(item, count.initial, true, context)
            }

            (Self::Delete { expected } | Self::Invalidate(Invalidate { expected, .. }), Some(old))
                if expected.is_some_and(|expected| !old.has_cas(expected)) =>
            {
                (Outcome::Exists, false)
            }
            (Self::Delete { .. }, Some(_)) => {
                *current = None;
                (Outcome::Deleted, true)
            }
            (Self::Invalidate(invalidate), Some(item)) => invalidate.on_hit(item, context),

            (Self::Cas { .. } | Self::Count(_) | Self::Delete { .. } | Self::Invalidate(_), None) => {
                (Outcome::Miss, false)
            }
        }
    }
}

fn store(current: &mut Option<Item>, item: Item) -> Applied {
    (Outcome::Stored { cas: current.insert(item).cas }, true)
}

impl Get {
    /// The atomic command to run instead, if what a plain read `found` calls for a write.
    #[inline]
    pub fn follow_up(&self, found: Option<&Item>, now: UnixSeconds) -> Option<Atomic<'static>> {
        if !self.may_win && self.create.is_none() {
            return None;
        }
        let writes = match found.filter(|item| !item.expiry.has_passed(now)) {
            Some(item) => self.wins(item, item.expiry),
            None => self.create.is_some(),
        };
        writes.then_some(Atomic::Read(*self))
    }

    #[inline]
    fn wins(&self, item: &Item, expiry: Expiry) -> bool {
        let expiring = expiry != Expiry::NEVER && expiry.0 < self.win_before;
        self.may_win && !item.claimed && (item.stale || expiring)
    }

    fn on_miss(&self, current: &mut Option<Item>, context: &Context) -> Applied {
        let Some(expiry) = self.create else { return (Outcome::Miss, false) };
        let item = current.insert(Item { expiry, cas: context.token(self.cas), claimed: true, ..Item::default() });
        (Outcome::Won { item: item.clone(), created: true }, true)
    }

    fn on_hit(&self, item: &mut Item) -> Applied {
        let won = self.wins(item, item.expiry);
        item.claimed |= won;
        (found(item.clone(), won), won)
    }
}

/// A round does not learn whether replicas have served the item, and most items that get this far have been.
fn found(item: Item, won: bool) -> Outcome {
    if won { Outcome::Won { item, created: false } } else { Outcome::Hit { item, fetched: true } }
}

impl Touch {
    fn on_hit(&self, item: &mut Item) -> Applied {
        let old = std::mem::replace(&mut item.expiry, self.expiry);
        let won = self.get.wins(item, if self.win_by_new_expiry { self.expiry } else { old });
        item.claimed |= won;
        let mut shown = item.with_value(if self.omit_value { Bytes::new() } else { item.value.clone() });
        if self.show_old_expiry {
            shown.expiry = old;
        }
        (found(shown, won), won || old != self.expiry)
    }
}

impl Count {
    fn on_hit(&self, item: &mut Item, context: &Context) -> Applied {
        let Some(old) = counter(&item.value) else { return (Outcome::NotNumeric, false) };
        item.expiry = self.expiry.unwrap_or(item.expiry);
        let value = if self.down { old.saturating_sub(self.delta) } else { old.wrapping_add(self.delta) };
        self.write(item, value, false, context)
    }

    fn write(&self, item: &mut Item, value: u64, created: bool, context: &Context) -> Applied {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(value).as_bytes();
        // A counter seldom changes its length, so its old buffer mostly serves again.
        item.value = match std::mem::take(&mut item.value).try_into_mut() {
            Ok(mut buffer) if buffer.len() == digits.len() => {
                buffer.copy_from_slice(digits);
                buffer.freeze()
            }
            _ => Bytes::copy_from_slice(digits),
        };
        item.cas = context.token(self.cas);
        (Outcome::Counted { value, cas: item.cas, expiry: item.expiry, created }, true)
    }
}

/// Reads a value as memcached does: blanks, an optional `+`, digits, and then the end or a blank.
fn counter(value: &[u8]) -> Option<u64> {
    let value = value.trim_ascii_start();
    let digits = value.strip_prefix(b"+").unwrap_or(value);
    let end = digits.iter().position(|&byte| byte == 0 || byte.is_ascii_whitespace());
    super::decimal(&digits[..end.unwrap_or(digits.len())])
}

impl Invalidate {
    fn on_hit(&self, item: &mut Item, context: &Context) -> Applied {
        if let Some(flags) = self.empty {
            (item.value, item.flags) = (Bytes::new(), flags);
        }
        item.expiry = self.expiry.unwrap_or(item.expiry);
        (item.cas, item.stale, item.claimed) = (context.token(self.cas), self.stale, false);
        (Outcome::Deleted, true)
    }
}
