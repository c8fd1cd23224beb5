//! Atomic commands on their way to a key's proposer, and outcomes on their way back.
//!
//! Each is a tag and then its fields in order, numbers as varints. The tables at the end of this
//! file are the format: changing one needs a new peer protocol version. Bad bytes decode to `None`.

use bytes::{Buf, Bytes};

use super::{Atomic, Cause, Count, Expiry, Failure, Get, Invalidate, Item, Outcome, Touch};
use crate::codec::{Take, put_bytes, put_varint};

impl<'a> Atomic<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.put(out);
    }

    pub fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let mut reader = Reader { rest: input, frame: &Bytes::new() };
        let atomic = Self::read(&mut reader)?;
        *input = reader.rest;
        Some(atomic)
    }
}

impl Outcome {
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.put(out);
    }

    /// A value shares the memory of `input`.
    pub fn decode(input: &mut Bytes) -> Option<Self> {
        let mut reader = Reader { rest: input, frame: input };
        let outcome = Self::read(&mut reader)?;
        let used = input.len() - reader.rest.len();
        input.advance(used);
        Some(outcome)
    }
}

struct Reader<'a, 'f> {
    rest: &'a [u8],
    /// What `rest` lies in. Only owned values need it, and commands have none.
    frame: &'f Bytes,
}

trait Field<'a>: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn read(from: &mut Reader<'a, '_>) -> Option<Self>;
}

/// Implements [`Field`] from an expression that writes and one that reads.
macro_rules! scalar {
    ($type:ty, |$this:ident, $out:ident| $put:expr, |$from:ident| $read:expr) => {
        impl<'a> Field<'a> for $type {
            #[inline]
            fn put(&self, $out: &mut Vec<u8>) {
                let $this = self;
                $put
            }

            #[inline]
            fn read($from: &mut Reader<'a, '_>) -> Option<Self> {
                $read
            }
        }
    };
}

scalar!(u64, |number, out| put_varint(out, *number), |from| from.rest.take_varint());
scalar!(u32, |number, out| put_varint(out, (*number).into()), |from| from.rest.take_varint()?.try_into().ok());
scalar!(bool, |flag, out| out.push((*flag).into()), |from| from.rest.take_u8().map(|byte| byte != 0));
scalar!(Expiry, |expiry, out| expiry.0.put(out), |from| u32::read(from).map(Expiry));
scalar!(&'a [u8], |value, out| put_bytes(out, value), |from| from.rest.take_bytes());
scalar!(Bytes, |value, out| put_bytes(out, value), |from| Some(from.frame.slice_ref(from.rest.take_bytes()?)));
scalar!(Cause, |cause, out| out.push(*cause as u8), |from| Cause::ALL.get(usize::from(from.rest.take_u8()?)).copied());

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        if let Some(field) = self {
            field.put(out);
        }
    }

    fn read(from: &mut Reader<'a, '_>) -> Option<Self> {
        if bool::read(from)? { T::read(from).map(Some) } else { Some(None) }
    }
}

macro_rules! record {
    ($type:ty: $($field:ident),*) => {
        scalar!($type, |this, out| { $(this.$field.put(out);)* }, |from| Some(Self { $($field: Field::read(from)?),* }));
    };
}

macro_rules! tagged {
    ($type:ty: $($tag:literal $variant:ident $(($inner:ident))? $({ $($field:ident),* })?),* $(,)?) => {
        scalar!(
            $type,
            |this, out| match this {
                $(Self::$variant $(($inner))? $({ $($field),* })? => {
                    out.push($tag);
                    $($inner.put(out);)?
                    $($($field.put(out);)*)?
                })*
            },
            |from| match from.rest.take_u8()? {
                $($tag => {
                    $(let $inner = Field::read(from)?;)?
                    $($(let $field = Field::read(from)?;)*)?
                    Some(Self::$variant $(($inner))? $({ $($field),* })?)
                })*
                _ => None,
            }
        );
    };
}

record!(Item<&'a [u8]>: value, flags, expiry, cas, stale, claimed);
record!(Item: value, flags, expiry, cas, stale, claimed);
record!(Get: peek, may_win, win_before, create, cas);
record!(Touch: get, expiry, omit_value, show_old_expiry, win_by_new_expiry);
record!(Count: delta, down, expected, create, initial, expiry, cas);
record!(Invalidate: expected, stale, empty, expiry, cas);

tagged!(Failure: 0 NotApplied(cause), 1 Unknown(cause));

tagged!(Atomic<'a>:
    0 Read(get),
    1 Touch(touch),
    2 Add(item),
    3 Replace(item),
    4 Cas { item, expected, accept_older },
    5 Concat { item, in_front, create, expected },
    6 Count(count),
    7 Delete { expected },
    8 Invalidate(invalidate),
);

tagged!(Outcome:
    0 Miss,
    1 Hit { item, fetched },
    2 Won { item, created },
    3 Stored { cas },
    4 NotStored,
    5 Exists,
    6 Deleted,
    7 Counted { value, cas, expiry, created },
    8 NotNumeric,
    9 Failed(failure),
    10 Joined { cas, length },
);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_command_comes_back_and_no_prefix_of_one_decodes() {
        let item =
            Item { value: &b"pear"[..], flags: 7, expiry: Expiry(9), cas: u64::MAX, stale: true, claimed: false };
        let get = Get { peek: true, may_win: true, win_before: 300, create: Some(Expiry::NEVER), cas: 4 };
        for atomic in [
            Atomic::Read(get),
            Atomic::Touch(Touch { get, expiry: Expiry(5), show_old_expiry: true, ..Touch::default() }),
            Atomic::Add(item),
            Atomic::Replace(item),
            Atomic::Cas { item, expected: 3, accept_older: true },
            Atomic::Concat { item, in_front: true, create: false, expected: 8 },
            Atomic::Count(Count { delta: 1 << 40, down: true, initial: 2, ..Count::default() }),
            Atomic::Delete { expected: Some(0) },
            Atomic::Invalidate(Invalidate { stale: true, empty: Some(1), ..Invalidate::default() }),
        ] {
            let mut out = Vec::new();
            atomic.encode(&mut out);
            let mut cursor = &out[..];
            assert_eq!((Atomic::decode(&mut cursor), cursor.len()), (Some(atomic), 0));
            assert!((0..out.len()).all(|cut| Atomic::decode(&mut &out[..cut]).is_none()));
        }
    }

    #[test]
    fn outcomes_come_back_one_after_another() {
        let item = Item { value: Bytes::from_static(b"pear"), claimed: true, ..Item::default() };
        let mut outcomes = vec![
            Outcome::Miss,
            Outcome::Hit { item, fetched: true },
            Outcome::Won { item: Item::default(), created: true },
            Outcome::Stored { cas: 1 << 60 },
            Outcome::Joined { cas: 2, length: 3 },
            Outcome::NotStored,
            Outcome::Exists,
            Outcome::Deleted,
            Outcome::Counted { value: 5, cas: 6, expiry: Expiry(7), created: false },
            Outcome::NotNumeric,
        ];
        for failure in [Failure::NotApplied, Failure::Unknown] {
            outcomes.extend(Cause::ALL.map(|cause| Outcome::Failed(failure(cause))));
        }
        let mut out = Vec::new();
        outcomes.iter().for_each(|outcome| outcome.encode(&mut out));
        let mut frame = Bytes::from(out);
        assert_eq!(std::iter::from_fn(|| Outcome::decode(&mut frame)).collect::<Vec<_>>(), outcomes);
    }

    proptest! {
        #[test]
        fn whatever_noise_decodes_to_survives_another_trip(noise in prop::collection::vec(0u8..12, 0..32)) {
            let mut out = Vec::new();
            if let Some(outcome) = Outcome::decode(&mut Bytes::from(noise.clone())) {
                outcome.encode(&mut out);
                prop_assert_eq!(Outcome::decode(&mut std::mem::take(&mut out).into()), Some(outcome));
            }
            if let Some(atomic) = Atomic::decode(&mut &noise[..]) {
                atomic.encode(&mut out);
                prop_assert_eq!(Atomic::decode(&mut &out[..]), Some(atomic));
            }
        }
    }
}
