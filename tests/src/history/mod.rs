//! What clients asked and were told, and whether one memcached could have told them that.
//!
//! Record with [`History::begin`] just before sending and [`History::end`] just after the reply, from
//! any thread; then [`History::check`]. A request that never ends counts as [`Reply::Unknown`].
//! The search is quickest when written values start with numbers that are far apart, appends start
//! with a blank, and increments are equal.
//!
//! The checker is our own because the model is not deterministic: an unknown write may apply at any
//! later time or never, and an item may expire or be evicted between any two commands.

mod model;
mod numbers;
mod search;
#[cfg(test)]
mod tests;
mod witnesses;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;

pub use model::{Reply, Request, Seen};

/// What the store may do unasked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowances {
    /// Any item may vanish at any time, as in a cache.
    pub eviction: bool,
    /// How far the cluster's clock may be from the recorder's, either way.
    pub clock_error: Duration,
}

/// A request that has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(usize);

/// When something was recorded.
#[derive(Clone, Copy, Debug)]
struct Moment {
    order: u64,
    /// Since the Unix epoch.
    time: Duration,
}

#[derive(Clone, Debug)]
struct Operation {
    ticket: Ticket,
    client: String,
    /// `None` for a flush, which is on every key.
    key: Option<String>,
    request: Request,
    reply: Reply,
    began: Moment,
    ended: Moment,
    /// The request on this key just before it in the same pipeline.
    follows: Option<Ticket>,
    /// It may find an item that should have expired.
    may_lag: bool,
}

#[derive(Default)]
pub struct History(Mutex<Recorded>);

#[derive(Default)]
struct Recorded {
    operations: Vec<Operation>,
    moments: u64,
}

impl Recorded {
    fn moment(&mut self, time: Duration) -> Moment {
        self.moments += 1;
        Moment { order: self.moments, time }
    }
}

/// Why a key's history was not accepted, with the operations around the trouble.
#[derive(Debug)]
pub struct Violation {
    pub key: String,
    pub explanation: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key {}: {}", self.key, self.explanation)
    }
}

impl History {
    /// `client` only labels the report, and `now` is Unix time. A [`Request::Flush`] ignores `key`.
    pub fn begin(&self, client: &str, key: &str, request: Request, now: Duration) -> Ticket {
        let mut recorded = self.0.lock();
        let (ticket, began) = (Ticket(recorded.operations.len()), recorded.moment(now));
        let (client, key) = (client.to_owned(), (request != Request::Flush).then(|| key.to_owned()));
        let reply = Reply::Unknown;
        let (ended, follows, may_lag) = (began, None, false);
        recorded.operations.push(Operation { ticket, client, key, request, reply, began, ended, follows, may_lag });
        ticket
    }

    /// A write at a weak quorum. Its outcome counts as unknown, and clocks decide its place: a request
    /// that is under way may see it, though a write that has since been acknowledged outranks it.
    pub fn begin_weak(&self, key: &str, request: Request, now: Duration) -> Ticket {
        let is_under_way = |it: &&Operation| it.key.as_deref() == Some(key) && it.ended.order == it.began.order;
        let earliest = self.0.lock().operations.iter().find(is_under_way).map(|operation| operation.began);
        let ticket = self.begin("weak", key, request, now);
        self.end(ticket, Reply::Unknown, now);
        let operation = &mut self.0.lock().operations[ticket.0];
        operation.began = earliest.unwrap_or(operation.began);
        ticket
    }

    /// Says that these were pipelined, so that those on one key must take effect in this order.
    pub fn pipelined(&self, tickets: &[Ticket]) {
        let operations = &mut self.0.lock().operations;
        for (index, ticket) in tickets.iter().enumerate() {
            let same_key = |earlier: &Ticket| operations[earlier.0].key == operations[ticket.0].key;
            operations[ticket.0].follows = tickets[..index].iter().copied().rfind(same_key);
        }
    }

    pub fn end(&self, ticket: Ticket, reply: Reply, now: Duration) {
        let mut recorded = self.0.lock();
        let ended = recorded.moment(now);
        let operation = &mut recorded.operations[ticket.0];
        (operation.reply, operation.ended) = (reply, ended);
    }

    /// Lets the requests that could have run during `span` find items past their expiry. None may expire early.
    pub fn allow_late_expiry(&self, span: Range<Duration>) {
        for operation in &mut self.0.lock().operations {
            let is_over = operation.reply != Reply::Unknown && operation.ended.time < span.start;
            operation.may_lag |= !span.is_empty() && !is_over && operation.began.time <= span.end;
        }
    }

    /// How many requests got a reply that `counts`.
    pub fn count(&self, counts: impl Fn(&Reply) -> bool) -> usize {
        self.0.lock().operations.iter().filter(|operation| counts(&operation.reply)).count()
    }

    /// Checks that every key is linearizable. A search that runs too long is a violation too.
    pub fn check(&self, allowances: Allowances) -> Result<(), Violation> {
        let operations = &self.0.lock().operations;
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        operations.iter().for_each(|operation| by_key.entry(operation.key.as_ref()).or_default().push(operation));
        let flushes = by_key.remove(&None).unwrap_or_default();
        by_key.into_iter().try_for_each(|(key, mut of_key)| {
            of_key.extend(&flushes);
            of_key.sort_by_key(|operation| operation.began.order);
            check_tokens(&of_key)
                .and_then(|()| search::linearize(&of_key, allowances))
                .map_err(|explanation| Violation { key: key.cloned().unwrap_or_default(), explanation })
        })
    }
}

/// A cas token stands for one write and one value.
fn check_tokens(operations: &[&Operation]) -> Result<(), String> {
    let (mut writes, mut reads) = (BTreeMap::new(), BTreeMap::new());
    for operation in operations {
        let clash = match &operation.reply {
            Reply::Stored(Some(token)) | Reply::Counted(_, Some(token)) => writes.insert(token, operation),
            Reply::Hit(Seen { token: Some(token), value, .. }) => {
                reads.insert(token, (value, operation)).filter(|(other, _)| *other != value).map(|(_, other)| other)
            }
            _ => None,
        };
        if let Some(other) = clash {
            return Err(format!("a cas token repeats:\n{other}\n{operation}"));
        }
    }
    Ok(())
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = |moment: Moment| moment.time.as_secs_f64() % 10_000.0;
        let Self { client, request, reply, began, ended, .. } = self;
        write!(f, "  {:8.3} to {:8.3} (#{} to #{}) ", seconds(*began), seconds(*ended), began.order, ended.order)?;
        write!(f, "{client}: {request:?} -> {reply:?}")
    }
}
