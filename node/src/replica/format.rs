//! The bodies of the two rounds' messages. They have a fixed layout because they are decoded once per key.
//!
//! ```text
//! Ask     question...          reply  highest u64 | answered u32 | finding...
//! Store   record...            reply  one byte per record: 0 for a vote, or a refusal
//! ```

use roundel_ring::Stamp;

use crate::codec::{Take, put_bytes};
use crate::store::{Kind, Manner, Record, Refusal, Report, Version};

/// What a coordinator asks of a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    /// Only the replica's highest stamp, which is above the key's and takes no lookup.
    Stamp,
    Read {
        /// Counts as a use of the item.
        used: bool,
        /// Send the value if it is newer than the version that the coordinator has.
        value: bool,
    },
    Promise(Stamp, Manner),
    Release(Stamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question<'a> {
    pub want: Want,
    pub key: &'a [u8],
    /// A version whose value the coordinator has already.
    pub have: Version,
}

const HAS_BALLOT: u8 = 1 << 5;

impl<'a> Question<'a> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let (mode, ballot) = match self.want {
            Want::Stamp => return out.push(0),
            Want::Release(ballot) => (1, Some(ballot)),
            Want::Promise(ballot, manner) => (2 + u8::from(manner == Manner::Forceful), Some(ballot)),
            Want::Read { used, value } => (4 + u8::from(used) + 2 * u8::from(value), None),
        };
        let has_ballot = self.have.ballot != Stamp::ZERO;
        out.push(mode | (self.have.kind as u8) << 3 | if has_ballot { HAS_BALLOT } else { 0 });
        put_bytes(out, self.key);
        out.extend_from_slice(&self.have.stamp.0.to_le_bytes());
        if has_ballot {
            out.extend_from_slice(&self.have.ballot.0.to_le_bytes());
        }
        if let Some(ballot) = ballot {
            out.extend_from_slice(&ballot.0.to_le_bytes());
        }
    }

    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let first = input.take_u8()?;
        if first == 0 {
            return Some(Self { want: Want::Stamp, key: &[], have: Version::default() });
        }
        let key = input.take_bytes().filter(|key| key.len() <= u8::MAX.into())?;
        let stamp = Stamp(input.take_u64()?);
        let ballot = Stamp(if first & HAS_BALLOT != 0 { input.take_u64()? } else { 0 });
        let want = match first & 7 {
            0 => return None,
            1 => Want::Release(Stamp(input.take_u64()?)),
            2 => Want::Promise(Stamp(input.take_u64()?), Manner::Polite),
            3 => Want::Promise(Stamp(input.take_u64()?), Manner::Forceful),
            mode => Want::Read { used: mode & 1 != 0, value: mode & 2 != 0 },
        };
        Some(Self { want, key, have: Version { stamp, ballot, kind: Kind::from_bits((first >> 3).into()) } })
    }
}

/// The reply to a batch of questions.
pub struct AskReply<'a> {
    /// The replica's highest stamp.
    pub highest: Stamp,
    /// How many questions from the front it covers.
    pub answered: usize,
    pub findings: &'a [u8],
}

impl<'a> AskReply<'a> {
    #[inline]
    pub fn read(mut input: &'a [u8]) -> Option<Self> {
        Some(Self { highest: Stamp(input.take_u64()?), answered: input.take_u32()? as usize, findings: input })
    }
}

/// A replica's answer to one question about a key.
#[derive(Clone, Copy, Debug)]
pub enum Finding<'a> {
    /// It holds the version that the coordinator has.
    Same {
        votes: bool,
        fetched: bool,
    },
    /// Its version, with no value.
    Version(Report<&'a [u8]>),
    Whole(Report<&'a [u8]>),
    Refused(Refusal),
}

const VOTES: u8 = 1 << 6;
const FETCHED: u8 = 1 << 7;
const REFUSALS: [Refusal; 4] = [Refusal::Outbid, Refusal::Held, Refusal::MemoryFull, Refusal::DiskFull];

impl<'a> Finding<'a> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let marks = |votes, fetched| if votes { VOTES } else { 0 } | if fetched { FETCHED } else { 0 };
        let (tag, report) = match *self {
            Self::Same { votes, fetched } => return out.push(marks(votes, fetched)),
            Self::Refused(refusal) => return out.push(2 + vote_to_byte(Err(refusal))),
            Self::Version(report) => (1, Report { record: report.record.with_value(&[][..]), ..report }),
            Self::Whole(report) => (2, report),
        };
        out.push(tag | marks(report.votes, report.fetched));
        report.record.encode(&[], out);
    }

    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        let first = input.take_u8()?;
        let (votes, fetched) = (first & VOTES != 0, first & FETCHED != 0);
        let mut report = || Some(Report { record: Record::decode(input)?.1, votes, fetched });
        Some(match first & !(VOTES | FETCHED) {
            0 => Self::Same { votes, fetched },
            1 => Self::Version(report()?),
            2 => Self::Whole(report()?),
            tag => Self::Refused(vote_from_byte(tag - 2)?.err()?),
        })
    }
}

#[inline]
pub fn vote_to_byte(vote: Result<(), Refusal>) -> u8 {
    vote.map_or_else(|refusal| 1 + refusal as u8, |()| 0)
}

#[inline]
pub fn vote_from_byte(byte: u8) -> Option<Result<(), Refusal>> {
    match byte.checked_sub(1) {
        None => Some(Ok(())),
        Some(refusal) => REFUSALS.get(usize::from(refusal)).copied().map(Err),
    }
}
