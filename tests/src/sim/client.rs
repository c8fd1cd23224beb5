//! A client of one simulated node. It calls the node as the protocols do, and records what it is told.

use std::borrow::Cow;
use std::time::Duration;

use roundel::command::{
    Atomic, Backend, Cause, Command, Count, Expiry, Failure, Get, Invalidate, Item, Op, Outcome, Touch,
};
use roundel::node::Node;
use roundel::settings::{Quorum, REQUEST_DEADLINE};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Sim;
use crate::history::{Reply, Request, Seen};

/// Timers round up to a millisecond.
const DEADLINE_SLACK: Duration = Duration::from_millis(20);

/// A node that is down gives "not applied", and one that dies meanwhile "outcome unknown".
pub type Answer<T = Reply> = Result<T, Failure>;

#[derive(Clone)]
pub struct Client {
    sim: Sim,
    node: String,
    quorum: Option<Quorum>,
    recorded: bool,
}

impl Sim {
    pub fn via(&self, node: &str) -> Client {
        Client { sim: self.clone(), node: node.into(), quorum: None, recorded: true }
    }
}

impl Client {
    /// Leaves its requests out of the history. Keys that it writes must not be read by a client that records.
    pub fn unrecorded(self) -> Self {
        Self { recorded: false, ..self }
    }

    /// Uses `quorum` for gets and sets, and so records nothing.
    pub fn with_quorum(self, quorum: Quorum) -> Self {
        Self { quorum: Some(quorum), ..self.unrecorded() }
    }

    pub async fn get(&self, key: &str) -> Answer<Option<String>> {
        Ok(self.read(key).await?.map(|seen| seen.value))
    }

    /// The value and its cas token.
    pub async fn gets(&self, key: &str) -> Answer<Option<(String, u64)>> {
        Ok(self.read(key).await?.map(|seen| (seen.value, seen.token.expect("a node always shows the token"))))
    }

    pub async fn set(&self, key: &str, value: &str) -> Answer<()> {
        self.ask(key, Request::Set { value: value.into(), expiry: 0 }).await.map(drop)
    }

    /// Sets an item that expires in `seconds`, by the true time.
    pub async fn set_for(&self, key: &str, value: &str, seconds: u32) -> Answer<()> {
        self.ask(key, Request::Set { value: value.into(), expiry: self.sim.unix_seconds() + seconds }).await.map(drop)
    }

    /// Whether it was stored.
    pub async fn add(&self, key: &str, value: &str) -> Answer<bool> {
        Ok(self.ask(key, Request::Add { value: value.into(), expiry: 0 }).await? != Reply::NotStored)
    }

    /// Whether it was stored.
    pub async fn cas(&self, key: &str, value: &str, token: u64) -> Answer<bool> {
        Ok(matches!(self.ask(key, Request::Cas { value: value.into(), expiry: 0, token }).await?, Reply::Stored(_)))
    }

    /// Adds one. `None` if the key is missing or holds no number.
    pub async fn incr(&self, key: &str) -> Answer<Option<u64>> {
        Ok(if let Reply::Counted(number, _) = self.ask(key, Request::Incr(1)).await? { Some(number) } else { None })
    }

    /// Whether the key was there.
    pub async fn touch(&self, key: &str, seconds: u32) -> Answer<bool> {
        Ok(self.ask(key, Request::Touch { expiry: self.sim.unix_seconds() + seconds }).await? != Reply::Miss)
    }

    /// Whether the key was there.
    pub async fn delete(&self, key: &str) -> Answer<bool> {
        Ok(self.ask(key, Request::Delete).await? == Reply::Done)
    }

    pub async fn flush_all(&self) -> Answer<()> {
        self.ask("", Request::Flush).await.map(drop)
    }

    pub async fn ask(&self, key: &str, request: Request) -> Answer {
        self.pipeline(vec![(key.into(), request)]).await.remove(0)
    }

    async fn read(&self, key: &str) -> Answer<Option<Seen>> {
        Ok(if let Reply::Hit(seen) = self.ask(key, Request::Get).await? { Some(seen) } else { None })
    }

    /// Sends the requests as one batch. A flush must be alone in it.
    pub async fn pipeline(&self, requests: Vec<(String, Request)>) -> Vec<Answer> {
        let (sim, history) = (&self.sim, self.sim.history());
        let begin =
            |(key, request): &(String, Request)| history.begin(&self.node, key, request.clone(), sim.unix_time());
        let tickets: Vec<_> = requests.iter().filter(|_| self.recorded).map(begin).collect();
        history.pipelined(&tickets);
        let answers = self.send(requests).await;
        for (ticket, answer) in tickets.into_iter().zip(&answers) {
            let reply = answer.clone().unwrap_or_else(|failure| match failure {
                Failure::NotApplied(_) => Reply::NotApplied,
                Failure::Unknown(_) => Reply::Unknown,
            });
            history.end(ticket, reply, sim.unix_time());
        }
        answers
    }

    async fn send(&self, requests: Vec<(String, Request)>) -> Vec<Answer> {
        let count = requests.len();
        let Some((node, process)) = self.sim.running(&self.node) else {
            return vec![Err(Failure::NotApplied(Cause::NotJoined)); count];
        };
        let (quorum, (answered, answers)) = (self.quorum, oneshot::channel());
        let own = process.clone();
        process.spawn(async move {
            let (began, pauses) = (Instant::now(), own.pauses());
            tracing::trace!("client asks {requests:?}");
            let answers = execute(&node, &requests, quorum).await;
            tracing::trace!("client asked {requests:?} and is told {answers:?}");
            let took = began.elapsed();
            // Pipelined commands on one key each have a deadline of their own.
            let deadline = (REQUEST_DEADLINE + DEADLINE_SLACK) * requests.len() as u32;
            assert!(took <= deadline || own.pauses() > pauses, "{requests:?} took {took:?}");
            let _ = answered.send(answers);
        });
        let answers = answers.await;
        self.sim.assert_no_panic();
        answers.unwrap_or_else(|_| vec![Err(Failure::Unknown(Cause::NoQuorum)); count])
    }
}

async fn execute(node: &Node, requests: &[(String, Request)], quorum: Option<Quorum>) -> Vec<Answer> {
    if let [(_, Request::Flush)] = requests {
        return vec![node.flush_all(None).await.map(|()| Reply::Done)];
    }
    let commands: Vec<_> = requests
        .iter()
        .map(|(key, request)| Command { key: Cow::Borrowed(key.as_bytes()), op: op(request), quorum })
        .collect();
    let mut outcomes = Vec::new();
    node.execute(&commands, &mut outcomes).await;
    assert_eq!(outcomes.len(), commands.len(), "each command has one outcome");
    outcomes.into_iter().map(reply).collect()
}

fn op(request: &Request) -> Op<'_> {
    fn item(value: &str, expiry: u32) -> Item<&[u8]> {
        Item { value: value.as_bytes(), expiry: Expiry(expiry), ..Item::default() }
    }
    Op::Atomic(match request {
        Request::Get => return Op::Get(Get::default()),
        Request::Claim { expiry } => {
            return Op::Get(Get { may_win: true, create: Some(Expiry(*expiry)), ..Get::default() });
        }
        Request::Set { value, expiry } => return Op::Set(item(value, *expiry)),
        Request::Add { value, expiry } => Atomic::Add(item(value, *expiry)),
        Request::Replace { value, expiry } => Atomic::Replace(item(value, *expiry)),
        Request::Cas { value, expiry, token } => {
            Atomic::Cas { item: item(value, *expiry), expected: *token, accept_older: false }
        }
        Request::Incr(delta) => Atomic::Count(Count { delta: *delta, ..Count::default() }),
        Request::Append(suffix) => {
            Atomic::Concat { item: item(suffix, 0), in_front: false, create: false, expected: 0 }
        }
        Request::Touch { expiry } => Atomic::Touch(Touch { expiry: Expiry(*expiry), ..Touch::default() }),
        Request::Delete => Atomic::Delete { expected: None },
        Request::Invalidate => Atomic::Invalidate(Invalidate { stale: true, ..Invalidate::default() }),
        Request::Flush => panic!("a flush cannot share a batch"),
    })
}

fn reply(outcome: Outcome) -> Answer {
    let seen = |item: Item| Seen {
        value: String::from_utf8_lossy(&item.value).into(),
        token: Some(item.cas),
        expiry: Some(item.expiry.0),
    };
    Ok(match outcome {
        Outcome::Miss => Reply::Miss,
        Outcome::Hit { item, .. } => Reply::Hit(seen(item)),
        Outcome::Won { item, .. } => Reply::Won(seen(item)),
        Outcome::Stored { cas } | Outcome::Joined { cas, .. } => Reply::Stored(Some(cas)),
        Outcome::NotStored => Reply::NotStored,
        Outcome::Exists => Reply::Exists,
        Outcome::Deleted => Reply::Done,
        Outcome::Counted { value, cas, .. } => Reply::Counted(value, Some(cas)),
        Outcome::NotNumeric => Reply::NotNumeric,
        Outcome::Failed(failure) => return Err(failure),
    })
}
