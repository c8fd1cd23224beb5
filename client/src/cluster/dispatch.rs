//! Sending requests to the right nodes, and again to others when that is safe.
//!
//! A request is repeated only if it is known not to have been applied, or changes nothing.

use std::sync::Arc;
use std::time::Duration;

use roundel_ring::Partition;
use tokio::time::Instant;

use super::link::{Terms, Ticket};
use super::{Cluster, Link, Placement, View};
use crate::backoff::Backoff;
use crate::wire::{Reply, Request};
use crate::{Cause, Consistency, Error, Result};

/// A call with many keys goes out in waves of at most this much.
const WAVE_REQUESTS: usize = 4096;
const WAVE_BYTES: usize = 4 << 20;

/// What can differ from one call to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub deadline: Duration,
    pub consistency: Option<Consistency>,
}

/// One try of a call.
#[derive(Clone, Copy)]
struct Attempt {
    now: Instant,
    deadline: Instant,
    consistency: Option<Consistency>,
    first: bool,
}

impl Attempt {
    fn first(options: Options) -> Self {
        let now = Instant::now();
        Self { now, deadline: now + options.deadline, consistency: options.consistency, first: true }
    }

    /// Pauses for the next try after `failure`, if there is time for one.
    async fn next(self, failure: &Cause, backoff: &mut Backoff) -> Option<Self> {
        // A cluster that took long to refuse will do so again. Cutting that try short would only
        // turn a clear "not applied" into an unknown outcome.
        let needed = if matches!(failure, Cause::Unavailable(_)) { self.now.elapsed() } else { Duration::ZERO };
        let in_time = backoff.pause_within(self.deadline.checked_sub(needed)?).await;
        in_time.then(|| Self { now: Instant::now(), first: false, ..self })
    }

    /// Only a first try leaves a stalled node, or a slow cluster would be sent each read over and over.
    fn terms(self, view: &View, repeatable: bool) -> Terms {
        let impatient = self.first && repeatable && view.members.len() > 1;
        Terms { cluster: view.cluster, consistency: self.consistency, deadline: self.deadline, impatient }
    }
}

impl Cluster {
    pub async fn call(&self, request: Request<'_>, options: Options) -> Result<Reply> {
        request.check_key()?;
        let (mut attempt, mut backoff) = (Attempt::first(options), Backoff::for_call());
        loop {
            let outcome = match self.submit(request, attempt) {
                Ok((link, ticket)) => judge(request, &link, ticket.reply().await),
                Err(cause) => Err(Error::NotApplied(cause)),
            };
            let Some(failure) = worth_repeating(&outcome) else { return outcome };
            let Some(next) = attempt.next(failure, &mut backoff).await else { return outcome };
            attempt = next;
        }
    }

    fn submit(&self, request: Request<'_>, attempt: Attempt) -> Result<(Arc<Link>, Ticket), Cause> {
        let view = self.view();
        let link = view.choose(placement(request, 1), attempt.now)?;
        Ok((link.clone(), link.submit([request].into_iter(), attempt.terms(&view, request.is_repeatable()))))
    }

    /// Asks one particular node, once.
    pub async fn call_at(&self, link: &Link, request: Request<'_>, options: Options) -> Result<Reply> {
        let terms = Attempt::first(options).terms(&self.view(), false);
        let mut backoff = Backoff::for_call();
        while link.is_untried() && backoff.pause_within(terms.deadline).await {}
        judge(request, link, link.submit([request].into_iter(), terms).reply().await)
    }

    /// One outcome for each request, in order, all within one deadline.
    pub async fn call_many(&self, mut requests: &[Request<'_>], options: Options) -> Vec<Result<Reply>> {
        let attempt = Attempt::first(options);
        let mut outcomes = Vec::with_capacity(requests.len());
        while !requests.is_empty() {
            let mut bytes = 0;
            let fits = |request: &&Request<'_>| {
                let before = bytes;
                bytes += request.size();
                before < WAVE_BYTES
            };
            let (wave, rest) = requests.split_at(requests.iter().take(WAVE_REQUESTS).take_while(fits).count());
            let now = Instant::now();
            if outcomes.is_empty() || now < attempt.deadline {
                outcomes.extend(self.wave(wave, Attempt { now, ..attempt }).await);
            } else {
                outcomes.extend(wave.iter().map(|_| Err(Error::NotApplied(Cause::Deadline("the cluster".into())))));
            }
            requests = rest;
        }
        outcomes
    }

    async fn wave(&self, requests: &[Request<'_>], mut attempt: Attempt) -> Vec<Result<Reply>> {
        // Each `Done` is overwritten in the first pass.
        let mut outcomes: Vec<_> = requests.iter().map(|request| request.check_key().map(|()| Reply::Done)).collect();
        let mut open: Vec<usize> = (0..requests.len()).filter(|&index| outcomes[index].is_ok()).collect();
        let mut backoff = Backoff::for_call();
        loop {
            for (link, indexes, ticket) in self.fan_out(requests, &open, attempt, &mut outcomes) {
                for (index, reply) in indexes.into_iter().zip(ticket.replies().await) {
                    outcomes[index] = judge(requests[index], &link, reply);
                }
            }
            open.retain(|&index| worth_repeating(&outcomes[index]).is_some());
            let Some(failure) = open.first().and_then(|&index| worth_repeating(&outcomes[index])) else {
                return outcomes;
            };
            let Some(next) = attempt.next(failure, &mut backoff).await else { return outcomes };
            attempt = next;
        }
    }

    /// Queues the `open` requests at their nodes before any reply is awaited.
    fn fan_out(
        &self,
        requests: &[Request<'_>],
        open: &[usize],
        attempt: Attempt,
        outcomes: &mut [Result<Reply>],
    ) -> Vec<(Arc<Link>, Vec<usize>, Ticket)> {
        let view = self.view();
        let mut groups: Vec<(&Arc<Link>, Vec<usize>)> = Vec::new();
        for &index in open {
            match view.choose(placement(requests[index], open.len()), attempt.now) {
                Ok(link) => match groups.iter_mut().find(|(known, _)| Arc::ptr_eq(known, link)) {
                    Some((_, indexes)) => indexes.push(index),
                    None => groups.push((link, vec![index])),
                },
                Err(cause) => outcomes[index] = Err(Error::NotApplied(cause)),
            }
        }
        let submit = |(link, indexes): (&Arc<Link>, Vec<usize>)| {
            let group = indexes.iter().map(|&index| requests[index]);
            let terms = attempt.terms(&view, group.clone().all(|request| request.is_repeatable()));
            let ticket = link.submit(group, terms);
            (link.clone(), indexes, ticket)
        };
        groups.into_iter().map(submit).collect()
    }
}

fn placement(request: Request<'_>, coming: usize) -> Placement {
    let partition = Partition::of(request.key);
    if request.is_plain() { Placement::Any(partition, coming) } else { Placement::First(partition) }
}

/// Turns every kind of failure into an [`Error`], and steers later calls off a node that could not serve.
fn judge(request: Request<'_>, link: &Link, reply: Result<Reply>) -> Result<Reply> {
    let error = match reply {
        Ok(Reply::Failed(error)) | Err(error) => error,
        Ok(reply @ Reply::Unsupported) => Error::NotApplied(reply.unexpected()),
        Ok(reply) => return Ok(reply),
    };
    if matches!(error.cause(), Cause::Unavailable(_)) {
        link.shun();
    }
    Err(match error {
        Error::OutcomeUnknown(cause) if request.is_repeatable() => Error::NotApplied(cause),
        error => error,
    })
}

fn worth_repeating(outcome: &Result<Reply>) -> Option<&Cause> {
    match outcome {
        Err(Error::NotApplied(cause)) if cause.is_transient() => Some(cause),
        _ => None,
    }
}
