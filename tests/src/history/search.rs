//! The search for an order of one key's operations that respects real time and explains every reply.
//!
//! It is Wing and Gong's depth-first search with Lowe's memory of visited positions. Unknown
//! operations are optional. One is spent only when no order gets further without it, first where
//! the search got furthest, and a position is skipped if it was reached before having spent only
//! some of the same ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::Write;
use std::time::Duration;

use super::model::{Model, State};
use super::numbers::Numbers;
use super::witnesses::Witnesses;
use super::{Allowances, Operation, Reply, Request};

/// Positions to try before giving up, beyond a few for each operation.
const PATIENCE: usize = 1_000_000;

/// How far an order has got. Indexes are into `Search::answered`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Position {
    /// The first operation to end that is not yet placed.
    next: usize,
    /// Later ones that are placed already, in rising order.
    early: Vec<usize>,
    state: State,
}

/// Indexes into `Search::unknown` of those that were applied.
type Spent = Vec<usize>;

enum Step {
    /// Place an answered operation next.
    Place,
    /// Apply unknown operations first.
    Widen,
}

/// How many answered operations are placed, and how few unknown ones that has spent.
type Prospect = (usize, Reverse<usize>);

struct Search<'a> {
    model: Model<'a>,
    witnesses: Witnesses<'a>,
    allowances: Allowances,
    /// In the order they ended.
    answered: Vec<&'a Operation>,
    /// For each of those, the ones from it on that had begun when it ended.
    open_at: Vec<Vec<usize>>,
    /// For each of those, the one that its pipeline puts before it.
    follows: Vec<Option<usize>>,
    /// In the order they began, each with the last earlier one that is just like it.
    unknown: Vec<(&'a Operation, Option<usize>)>,
    visited: HashMap<Position, Vec<Spent>>,
    stack: Vec<(Position, Spent)>,
    /// What spends more unknown operations, the most promising last.
    deferred: BTreeMap<Prospect, Vec<(Step, Position, Spent)>>,
    tried: usize,
}

/// `operations` are in the order they began.
pub fn linearize(operations: &[&Operation], allowances: Allowances) -> Result<(), String> {
    let numbers = Numbers::of(operations);
    let mut search = Search::new(operations, numbers.as_ref(), allowances);
    let mut furthest = Position::default();
    search.stack.push((Position::default(), Spent::new()));
    while let Some((step, position, spent)) = search.pop() {
        if position.next == search.answered.len() {
            return Ok(());
        }
        if (position.next, position.early.len()) > (furthest.next, furthest.early.len()) {
            furthest = position.clone();
        }
        if search.out_of_patience() {
            return Err(search.explain("the search timed out before it could explain", &furthest, operations));
        }
        match step {
            Step::Place => search.place(position, spent),
            Step::Widen => search.widen(position, spent),
        }
    }
    Err(search.explain("not linearizable: no order explains", &furthest, operations))
}

impl<'a> Search<'a> {
    fn new(operations: &[&'a Operation], numbers: Option<&'a Numbers>, allowances: Allowances) -> Self {
        let model = Model::new(operations.iter().map(|operation| &operation.reply), numbers);
        let (mut answered, mut unknown, mut last_like) = (Vec::new(), Vec::new(), HashMap::new());
        for &operation in operations {
            match operation.reply {
                Reply::NotApplied => {}
                Reply::Unknown if operation.request == Request::Get => {}
                Reply::Unknown => {
                    let twin = last_like.insert(model.likeness(&operation.request), unknown.len());
                    unknown.push((operation, twin));
                }
                _ => answered.push(operation),
            }
        }
        answered.sort_by_key(|operation| operation.ended.order);

        let mut open_at = vec![Vec::new(); answered.len()];
        for (index, operation) in answered.iter().enumerate() {
            let first = answered.partition_point(|other| other.ended.order < operation.began.order);
            open_at[first..=index].iter_mut().for_each(|open| open.push(index));
        }
        let index_of: HashMap<_, _> = answered.iter().enumerate().map(|(index, it)| (it.ticket.0, index)).collect();
        let earlier: HashMap<_, _> = operations.iter().filter_map(|it| Some((it.ticket.0, it.follows?.0))).collect();
        let follows = answered.iter().map(|operation| {
            let pipeline = std::iter::successors(Some(&operation.ticket.0), |ticket| earlier.get(ticket));
            pipeline.skip(1).find_map(|ticket| index_of.get(ticket).copied())
        });
        Self {
            model,
            witnesses: Witnesses::new(&answered, numbers),
            follows: follows.collect(),
            allowances,
            answered,
            open_at,
            unknown,
            visited: HashMap::new(),
            stack: Vec::new(),
            deferred: BTreeMap::new(),
            tried: 0,
        }
    }

    fn pop(&mut self) -> Option<(Step, Position, Spent)> {
        if let Some((position, spent)) = self.stack.pop() {
            return Some((Step::Place, position, spent));
        }
        let mut best = self.deferred.last_entry()?;
        if best.get().len() > 1 { best.get_mut().pop() } else { best.remove().pop() }
    }

    fn defer(&mut self, step: Step, position: Position, spent: Spent) {
        let rank = (position.next + position.early.len(), Reverse(spent.len()));
        self.deferred.entry(rank).or_default().push((step, position, spent));
    }

    fn out_of_patience(&self) -> bool {
        self.tried > PATIENCE + 1000 * self.answered.len()
    }

    fn place(&mut self, position: Position, spent: Spent) {
        // A read that fits now loses nothing by being placed now, so nothing else need be tried.
        let fits = |&index: &usize| {
            let Operation { request, reply, .. } = self.answered[index];
            reply.only_looks(request) && self.outcomes(&position, self.answered[index]).any(|it| it == position.state)
        };
        let read = self.candidates(&position).find(fits);
        if let Some(index) = read {
            return self.push(position.after(index, position.state.clone()), &spent);
        }
        self.successors(&position).into_iter().rev().for_each(|successor| self.push(successor, &spent));
        if !self.unknown.is_empty() {
            self.defer(Step::Widen, position, spent);
        }
    }

    fn widen(&mut self, position: Position, spent: Spent) {
        let horizon = self.answered[position.next].ended.order;
        let begun = self.unknown.partition_point(|(operation, _)| operation.began.order < horizon);
        let (mut queue, mut reached) = (VecDeque::from([(position, spent)]), Vec::new());
        while let Some((position, spent)) = queue.pop_front().filter(|_| !self.out_of_patience()) {
            for index in 0..begun {
                let (operation, twin) = self.unknown[index];
                if spent.contains(&index) || twin.is_some_and(|twin| !spent.contains(&twin)) {
                    continue;
                }
                let states: Vec<_> = self.outcomes(&position, operation).filter(|it| *it != position.state).collect();
                for state in states {
                    let next = (Position { state, ..position.clone() }, [&spent[..], &[index]].concat());
                    if self.keeps_witnesses(&position, &next.0) && self.is_new(&next.0, &next.1) {
                        queue.push_back(next);
                    }
                }
            }
            reached.push((position, spent));
        }
        for (position, spent) in reached.iter().skip(1) {
            for successor in self.successors(position) {
                if self.is_new(&successor, spent) {
                    self.defer(Step::Place, successor, spent.clone());
                }
            }
        }
    }

    /// The likeliest is first: the operation that ended first, with no item lost.
    fn successors(&self, position: &Position) -> Vec<Position> {
        let after = |index| self.outcomes(position, self.answered[index]).map(move |it| position.after(index, it));
        self.candidates(position).flat_map(after).filter(|next| self.keeps_witnesses(position, next)).collect()
    }

    /// Whether all that saw something which this step does away with have been placed.
    fn keeps_witnesses(&self, from: &Position, to: &Position) -> bool {
        self.witnesses.bereft(&from.state, &to.state, to.next).all(|index| to.early.contains(&index))
    }

    fn push(&mut self, position: Position, spent: &Spent) {
        if self.is_new(&position, spent) {
            self.stack.push((position, spent.clone()));
        }
    }

    fn is_new(&mut self, position: &Position, spent: &Spent) -> bool {
        self.tried += 1;
        let ways = self.visited.entry(position.clone()).or_default();
        let is_new = !ways.iter().any(|way| way.iter().all(|index| spent.contains(index)));
        self.tried += ways.len() / 16;
        if is_new {
            ways.push(spent.clone());
        }
        is_new
    }

    fn candidates(&self, position: &Position) -> impl Iterator<Item = usize> {
        let placed = |index: usize| index < position.next || position.early.contains(&index);
        let open = self.open_at[position.next].iter().copied();
        open.filter(move |&index| !placed(index) && self.follows[index].is_none_or(placed))
    }

    /// The states that `operation` can leave: with the item as it is, or with it expired or evicted first.
    fn outcomes(&self, position: &Position, operation: &Operation) -> impl Iterator<Item = State> + use<> {
        let Allowances { eviction, clock_error } = self.allowances;
        let expiry = position.state.as_ref().map(|item| item.expiry).filter(|&expiry| expiry != 0);
        let expired_by = |time| expiry.is_some_and(|expiry| Duration::from_secs(expiry.into()) <= time);
        let may_stay = operation.may_lag || !expired_by(operation.began.time.saturating_sub(clock_error));
        let may_go = eviction || expired_by(self.answered[position.next].ended.time + clock_error);
        let step = |state| self.model.step(state, &operation.request, &operation.reply);
        let kept = may_stay.then(|| step(&position.state));
        let lost = (may_go && position.state.is_some()).then(|| step(&None));
        kept.into_iter().chain(lost).flatten()
    }

    fn explain(&self, verdict: &str, furthest: &Position, operations: &[&Operation]) -> String {
        let stuck = self.answered[furthest.next];
        let from = self.answered[furthest.next.saturating_sub(15)].ended.order;
        let mut text = format!("{verdict}\n{stuck}\nwith the key at {:?}, after:\n", furthest.state);
        for operation in operations.iter().take_while(|operation| operation.began.order <= stuck.ended.order) {
            if operation.ended.order >= from || operation.reply == Reply::Unknown {
                let _ = writeln!(text, "{operation}");
            }
        }
        text
    }
}

impl Position {
    fn after(&self, placed: usize, state: State) -> Self {
        let (mut next, mut early) = (self.next, self.early.clone());
        early.insert(early.partition_point(|&index| index < placed), placed);
        while early.first() == Some(&next) {
            early.remove(0);
            next += 1;
        }
        Self { next, early, state }
    }
}
