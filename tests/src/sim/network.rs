//! The wires between simulated machines, with the manners of QUIC.
//!
//! Frames wait while a path is cut, and a link that stays silent for a few seconds breaks and loses
//! them. What happens to single messages on a working link is up to [`Meddler`].

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use roundel::host::{FrameReceiver, FrameSender, Link, Network, NetworkError};
use tokio::sync::Notify;
use tokio::time::{Instant, Sleep, sleep};

use super::meddler::{Meddler, Parcel};
use super::{Dice, Process};

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const REDIAL: Duration = Duration::from_millis(300);
const NEVER: Duration = Duration::from_secs(86_400);
/// Bytes in flight beyond which a sender waits.
const WINDOW: usize = 8 << 20;

/// A machine's place in the order they were added.
pub type HostId = usize;

#[derive(Clone)]
pub struct Fabric(Arc<Mutex<Wires>>);

pub struct Wires {
    pub meddler: Meddler,
    /// What each `NAME:PORT` resolves to.
    pub names: BTreeMap<String, String>,
    /// Who listens at each `IP:PORT`.
    ports: BTreeMap<String, Arc<Port>>,
    /// Since when nothing has passed from one host to another.
    cuts: BTreeMap<(HostId, HostId), Instant>,
    /// The two directions of a link have ids that differ in the last bit.
    pipes: BTreeMap<u64, Pipe>,
    next_id: u64,
}

/// One process's socket.
pub struct Port {
    fabric: Fabric,
    host: HostId,
    address: String,
    secret: u64,
    process: Process,
    backlog: Mutex<VecDeque<Link>>,
    arrived: Notify,
}

struct Pipe {
    from: HostId,
    to: HostId,
    /// By when they arrive. `None` is the end of the link.
    frames: BTreeMap<(Instant, u64), Option<Bytes>>,
    bytes: usize,
    /// When the last frame that keeps its place in line arrives.
    tail: Instant,
    /// Wakes the receiver when the first frame is due. The sender sets it, which spares the receiver a step.
    alarm: Pin<Box<Sleep>>,
    receiver: Option<Waker>,
    drained: Arc<Notify>,
}

impl Pipe {
    fn wake(&mut self) {
        self.receiver.take().into_iter().for_each(Waker::wake);
        self.drained.notify_waiters();
    }
}

impl Fabric {
    pub fn new(dice: Dice) -> Self {
        let (names, ports, cuts, pipes) = Default::default();
        Self(Arc::new(Mutex::new(Wires { meddler: Meddler::new(dice), names, ports, cuts, pipes, next_id: 0 })))
    }

    pub fn wires(&self) -> MutexGuard<'_, Wires> {
        self.0.lock()
    }

    /// Has `process` listen at `address`. Only holders of the same `secret` can link to it.
    pub fn bind(&self, host: HostId, address: &str, secret: u64, process: &Process) -> Arc<dyn Network> {
        let (fabric, process, (backlog, arrived)) = (self.clone(), process.clone(), Default::default());
        let port = Arc::new(Port { fabric, host, address: address.into(), secret, process, backlog, arrived });
        let _earlier = self.wires().ports.insert(address.into(), port.clone());
        port
    }

    /// Lets nothing pass from `from` to `to`, until healed.
    pub fn cut(&self, from: HostId, to: HostId) {
        let since = *self.wires().cuts.entry((from, to)).or_insert_with(Instant::now);
        self.break_after(IDLE_TIMEOUT, move |wires, ends| ends == (from, to) && wires.cuts.get(&ends) == Some(&since));
    }

    pub fn heal(&self) {
        let mut wires = self.wires();
        wires.cuts.clear();
        wires.pipes.values_mut().for_each(Pipe::wake);
    }

    /// After `delay`, breaks those of today's links whose `(from, to)` are then `doomed`.
    pub fn break_after(&self, delay: Duration, doomed: impl Fn(&Wires, (HostId, HostId)) -> bool + Send + 'static) {
        let (fabric, existing) = (self.clone(), self.wires().next_id);
        tokio::spawn(async move {
            sleep(delay).await;
            let mut wires = fabric.wires();
            let pipes = wires.pipes.range(..existing);
            let ids: Vec<_> = pipes.filter(|(_, it)| doomed(&wires, (it.from, it.to))).map(|(id, _)| *id).collect();
            ids.into_iter().for_each(|id| wires.break_link(id));
        });
    }

    /// Frees the ports, which hold on to the fabric.
    pub fn dismantle(&self) {
        let ports = std::mem::take(&mut self.wires().ports);
        ports.values().for_each(|port| drop(std::mem::take(&mut *port.backlog.lock())));
    }
}

impl Wires {
    /// Sends on a parcel that the meddler let go.
    pub fn deliver(&mut self, parcel: Parcel) {
        self.enqueue(parcel.pipe, Some(parcel.frame), parcel.detour);
    }

    /// A frame on a `detour` is overtaken by those sent after it.
    fn enqueue(&mut self, id: u64, frame: Option<Bytes>, detour: Duration) {
        let Some(pipe) = self.pipes.get_mut(&id) else { return };
        pipe.tail = pipe.tail.max(Instant::now() + self.meddler.latency());
        pipe.bytes += frame.as_ref().map_or(0, Bytes::len);
        self.next_id += 2;
        let due = pipe.tail + detour;
        pipe.frames.insert((due, self.next_id), frame);
        if due < pipe.alarm.deadline() {
            pipe.alarm.as_mut().reset(due);
        }
    }

    fn break_link(&mut self, id: u64) {
        [id, id ^ 1].iter().filter_map(|id| self.pipes.remove(id)).for_each(|mut pipe| pipe.wake());
    }

    /// Who would answer `host` at `address` just now.
    fn answering(&self, host: HostId, address: &str) -> Option<Arc<Port>> {
        let port = self.ports.get(address).filter(|port| !port.process.is_dead() && !port.process.is_paused())?;
        (!self.cuts.contains_key(&(host, port.host)) && !self.cuts.contains_key(&(port.host, host)))
            .then(|| port.clone())
    }
}

impl Port {
    fn connect(&self, other: &Self) -> Link {
        let mut wires = self.fabric.wires();
        let id = wires.next_id;
        wires.next_id += 2;
        let [near, far] = [(id, self, other), (id ^ 1, other, self)].map(|(id, port, peer)| {
            let (frames, bytes, receiver, drained) = Default::default();
            let (from, to, tail, alarm) = (port.host, peer.host, Instant::now(), Box::pin(sleep(NEVER)));
            wires.pipes.insert(id, Pipe { from, to, frames, bytes, tail, alarm, receiver, drained });
            let end = Arc::new(End { fabric: self.fabric.clone(), outgoing: id, process: port.process.clone() });
            Link { sender: Box::new(Half(end.clone())), receiver: Box::new(Half(end)), remote: peer.address.clone() }
        });
        other.backlog.lock().push_back(far);
        other.arrived.notify_one();
        near
    }
}

impl Network for Port {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<Link, NetworkError>> {
        Box::pin(async move {
            let unreachable = |cause: &str| NetworkError::Unreachable { address: address.into(), cause: cause.into() };
            let deadline = Instant::now() + DIAL_TIMEOUT;
            let handshake = 2 * self.fabric.wires().meddler.latency().max(Duration::from_millis(1));
            sleep(handshake).await;
            let is_name = !address.starts_with(|first: char| first.is_ascii_digit());
            let resolved = if is_name { self.fabric.wires().names.get(address).cloned() } else { Some(address.into()) };
            let resolved = resolved.ok_or_else(|| unreachable("the name does not resolve"))?;
            while Instant::now() < deadline {
                let answering = self.fabric.wires().answering(self.host, &resolved);
                match answering {
                    Some(port) if port.secret == self.secret => return Ok(self.connect(&port)),
                    Some(_) => return Err(NetworkError::WrongSecret(address.into())),
                    None => sleep(REDIAL).await,
                }
            }
            Err(unreachable("timed out"))
        })
    }

    fn accept(&self) -> BoxFuture<'_, Option<Link>> {
        Box::pin(async {
            loop {
                if let Some(link) = self.backlog.lock().pop_front() {
                    return Some(link);
                }
                self.arrived.notified().await;
            }
        })
    }
}

/// One side's hold on a link.
struct End {
    fabric: Fabric,
    outgoing: u64,
    process: Process,
}

impl Drop for End {
    fn drop(&mut self) {
        // A process that was killed says no goodbye.
        if !self.process.is_dead() {
            self.fabric.wires().enqueue(self.outgoing, None, Duration::ZERO);
        }
    }
}

struct Half(Arc<End>);

fn closed() -> NetworkError {
    NetworkError::Closed("the connection was lost".into())
}

impl FrameSender for Half {
    fn send(&mut self, frame: Bytes) -> BoxFuture<'_, Result<(), NetworkError>> {
        let End { fabric, outgoing, .. } = &*self.0;
        Box::pin(async move {
            loop {
                let drained = {
                    let wires = &mut *fabric.wires();
                    let pipe = wires.pipes.get(outgoing).ok_or_else(closed)?;
                    if pipe.bytes < WINDOW {
                        let parcels = wires.meddler.inspect(*outgoing, pipe.from, pipe.to, frame);
                        parcels.into_iter().for_each(|parcel| wires.deliver(parcel));
                        return Ok(());
                    }
                    pipe.drained.clone().notified_owned()
                };
                drained.await;
            }
        })
    }
}

impl FrameReceiver for Half {
    fn receive(&mut self) -> BoxFuture<'_, Result<Bytes, NetworkError>> {
        let (fabric, incoming) = (&self.0.fabric, self.0.outgoing ^ 1);
        Box::pin(poll_fn(move |context| {
            let (wires, now) = (&mut *fabric.wires(), Instant::now());
            let pipe = wires.pipes.get_mut(&incoming).ok_or_else(closed)?;
            let first = pipe.frames.first_entry().filter(|_| !wires.cuts.contains_key(&(pipe.from, pipe.to)));
            let due = first.as_ref().map_or(now + NEVER, |first| first.key().0);
            let Some(first) = first.filter(|_| due <= now) else {
                pipe.receiver.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
                pipe.alarm.as_mut().reset(due);
                ready!(pipe.alarm.as_mut().poll(context));
                unreachable!("the alarm is set for later");
            };
            let Some(frame) = first.remove() else {
                wires.break_link(incoming);
                return Poll::Ready(Err(closed()));
            };
            if pipe.bytes >= WINDOW {
                pipe.drained.notify_waiters();
            }
            pipe.bytes -= frame.len();
            Poll::Ready(Ok(frame))
        }))
    }
}
