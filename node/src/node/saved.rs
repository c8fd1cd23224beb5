//! What a node must remember across restarts besides its records, even as a cache.

use std::sync::Arc;

use roundel_ring::{ClusterMap, Life, NodeId};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::time::{Instant, timeout_at};

use super::{Node, StartError};
use crate::clock::{Stamps, TICKS_PER_SECOND};
use crate::command::Cause;
use crate::host::Disk;
use crate::membership::MapVote;
use crate::peer::{Contact, wire};
use crate::store::state_file::{StateFile, StateFileError};
use crate::view::View;

pub const FILE: &str = "state";
/// How far ahead of its stamps a node sets the mark that a restart begins above.
const LEASE: u64 = 10 * TICKS_PER_SECOND;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    pub node: NodeId,
    pub name: String,
    pub starts: u32,
    /// The life whose log is in the data dir. A cache has none.
    pub life: Option<Life>,
    /// An earlier life, whose files are kept until this one has been refilled.
    pub former_life: Option<Life>,
    /// The last life that a map has had a place for. Once out of the map, it can never return.
    pub admitted: Option<Life>,
    pub map: Option<Arc<ClusterMap>>,
    /// On the map after `map`.
    pub vote: MapVote,
    pub leased_until: u64,
    /// A Unix time that the members agreed had come.
    #[serde(default)]
    pub agreed_micros: Option<i64>,
    /// The log's tail was cut, and the node has yet to merge from its peers.
    pub mending: bool,
    /// Only a first guess at where the others are.
    pub contacts: Vec<Contact>,
}

pub struct Keeper(Mutex<Kept>);

pub struct Kept {
    file: StateFile,
    pub saved: Saved,
}

impl Kept {
    /// The change takes effect only if it reaches the disk.
    pub async fn update(&mut self, change: impl FnOnce(&mut Saved)) -> Result<(), StateFileError> {
        let mut next = self.saved.clone();
        change(&mut next);
        self.file.save(wire::pack(&next)).await?;
        self.saved = next;
        Ok(())
    }
}

impl Keeper {
    /// Reads the state, or makes that of a new node, and counts this start.
    pub async fn open(disk: &Arc<dyn Disk>, name: Option<&str>, fresh_id: NodeId) -> Result<Self, StartError> {
        let names = disk.list().await.map_err(StartError::disk)?;
        let (file, bytes) = StateFile::open(disk.clone(), FILE).await.map_err(StartError::disk)?;
        let saved = match bytes {
            Some(bytes) => wire::unpack(&bytes).ok_or_else(|| StartError::StateUnreadable(disk.path("")))?,
            None if names.iter().any(|name| name.starts_with("log-")) => {
                return Err(StartError::StateMissing(disk.path("")));
            }
            None => Saved {
                node: fresh_id,
                name: name.map_or_else(|| format!("node-{:06x}", fresh_id.0 >> 40), str::to_owned),
                starts: 0,
                life: None,
                former_life: None,
                admitted: None,
                map: None,
                vote: MapVote::default(),
                leased_until: 0,
                agreed_micros: None,
                mending: false,
                contacts: Vec::new(),
            },
        };
        // A node that never got into a cluster may try again under another name.
        if let Some(asked) = name.filter(|&asked| asked != saved.name && saved.map.is_some()) {
            return Err(StartError::NameDiffers { asked: asked.to_owned(), saved: saved.name });
        }
        let mut kept = Kept { file, saved };
        let count_start = |saved: &mut Saved| {
            saved.starts += 1;
            name.inspect(|&name| name.clone_into(&mut saved.name));
        };
        kept.update(count_start).await.map_err(StartError::disk)?;
        Ok(Self(Mutex::new(kept)))
    }

    pub async fn lock(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().await
    }
}

impl Node {
    /// It rides on saves that are needed anyway, so that an idle node leaves its disk alone.
    pub(crate) fn note_time(&self, saved: &mut Saved) {
        saved.agreed_micros = self.clock.agreed_micros().or(saved.agreed_micros);
    }

    /// Fresh stamps, above all that this node has seen, which no restart will issue again.
    #[inline]
    pub(crate) async fn stamps(&self, view: &View, count: usize, deadline: Instant) -> Result<Stamps, Cause> {
        let slot = view.issuer().ok_or(Cause::NotJoined)?;
        loop {
            match self.clock.reserve(count, slot) {
                Some(stamps) => return Ok(stamps),
                None => Box::pin(self.await_lease(count as u64, deadline)).await?,
            }
        }
    }

    /// The renewal is a task, so that on a slow disk it outlasts the request that gives up on it.
    async fn await_lease(&self, needed: u64, deadline: Instant) -> Result<(), Cause> {
        let (node, (done, renewed)) = (self.shared(), oneshot::channel());
        self.tasks.spawn(async move { _ = done.send(node.renew_lease(needed).await) });
        timeout_at(deadline, renewed).await.ok().and_then(Result::ok).unwrap_or(Err(Cause::Overloaded))
    }

    /// Makes sure that the lease has at least half its length left after `needed` more stamps.
    pub(crate) async fn renew_lease(&self, needed: u64) -> Result<(), Cause> {
        let is_short = || self.clock.next_tick() + needed + LEASE / 2 > self.clock.leased_until();
        if is_short() {
            let mut kept = self.keeper.lock().await;
            if is_short() {
                let until = self.clock.next_tick() + needed + LEASE;
                let renew = |saved: &mut Saved| {
                    saved.leased_until = until;
                    self.note_time(saved);
                };
                kept.update(renew).await.map_err(|_| Cause::DiskFull)?;
                self.clock.extend_lease(until);
            }
        }
        Ok(())
    }
}
