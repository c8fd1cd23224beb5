//! Which operations saw each write, so that an order is given up as soon as it overwrites one too early.
//!
//! Neither a token nor a number with a single source can come back once it is gone.

use std::collections::HashMap;

use super::model::{Item, State};
use super::numbers::{Numbers, number_in, shown_by};
use super::{Operation, Reply, Request};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mark {
    Token(u64),
    Source(u64),
}

pub struct Witnesses<'a> {
    numbers: Option<&'a Numbers>,
    /// Indexes of operations, in rising order.
    of: HashMap<Mark, Vec<usize>>,
}

impl<'a> Witnesses<'a> {
    pub fn new(answered: &[&Operation], numbers: Option<&'a Numbers>) -> Self {
        let mut witnesses = Self { numbers, of: HashMap::new() };
        for (index, operation) in answered.iter().enumerate() {
            let token = match (&operation.request, &operation.reply) {
                (_, Reply::Hit(seen)) => seen.token,
                (Request::Cas { token, .. }, Reply::Stored(_)) => Some(*token),
                _ => None,
            };
            for mark in witnesses.marks(token, shown_by(&operation.reply)).into_iter().flatten() {
                witnesses.of.entry(mark).or_default().push(index);
            }
        }
        witnesses
    }

    /// The operations, from index `first` on, that need what is lost in going from `old` to `new`.
    pub fn bereft(&self, old: &State, new: &State, first: usize) -> impl Iterator<Item = usize> {
        let marks = |item: &Item| self.marks(item.token, number_in(&item.value));
        let [old, new] = [old, new].map(|state| state.as_ref().map(marks).unwrap_or_default());
        let lost = old.into_iter().zip(new).filter_map(|(old, new)| self.of.get(&old.filter(|_| old != new)?));
        lost.flat_map(move |indexes| indexes.iter().rev().copied().take_while(move |&index| index >= first))
    }

    fn marks(&self, token: Option<u64>, number: Option<u64>) -> [Option<Mark>; 2] {
        let source = number.and_then(|number| self.numbers?.source_of(number));
        [token.map(Mark::Token), source.map(Mark::Source)]
    }
}
