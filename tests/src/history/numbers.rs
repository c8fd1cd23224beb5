//! What can be told from the number at the front of each value, before any order is tried.
//!
//! An append that starts with a blank leaves that number alone, and increments can raise it only by
//! their sum. So a number that a client saw comes from a write just below it, often from only one.

use std::collections::BTreeSet;

use super::{Operation, Reply, Request};

pub struct Numbers {
    /// Sorted, with one entry for each request that may have taken effect.
    written: Vec<u64>,
    shown: BTreeSet<u64>,
    /// The sum of all increments.
    reach: u64,
}

impl Numbers {
    /// `None` if an append could add digits to a number, or an increment could wrap it.
    pub fn of(operations: &[&Operation]) -> Option<Self> {
        let (mut written, mut reach) = (Vec::new(), 0u64);
        for operation in operations.iter().filter(|operation| operation.reply != Reply::NotApplied) {
            match &operation.request {
                Request::Incr(delta) => reach = reach.checked_add(*delta)?,
                Request::Append(suffix) if !suffix.starts_with(' ') => return None,
                request => written.extend(request.text().and_then(number_in)),
            }
        }
        written.sort_unstable();
        written.last().unwrap_or(&0).checked_add(reach)?;
        Some(Self { written, shown: operations.iter().filter_map(|it| shown_by(&it.reply)).collect(), reach })
    }

    /// Whether no client saw `number`, or any that increments could make of it.
    pub fn is_hidden(&self, number: u64) -> bool {
        self.shown.range(number..=number.saturating_add(self.reach)).next().is_none()
    }

    /// The number in the one request that `number` can have come from, if there is just one.
    pub fn source_of(&self, number: u64) -> Option<u64> {
        let below = &self.written[..self.written.partition_point(|&written| written <= number)];
        let mut within_reach = below.iter().rev().take_while(|&&written| number - written <= self.reach);
        within_reach.next().copied().filter(|_| within_reach.next().is_none())
    }
}

pub fn shown_by(reply: &Reply) -> Option<u64> {
    match reply {
        Reply::Hit(seen) | Reply::Won(seen) => number_in(&seen.value),
        Reply::Counted(number, _) => Some(*number),
        _ => None,
    }
}

/// What `incr` reads: it skips blanks and stops at the next.
pub fn first_word(value: &str) -> &str {
    value.split_ascii_whitespace().next().unwrap_or_default()
}

pub fn number_in(value: &str) -> Option<u64> {
    first_word(value).parse().ok()
}
