//! `flush_all`: a plain delete of every key at one stamp, which replicas keep as a single number.
//!
//! A delayed flush is a second in the cluster map. From that second, nodes hold requests back until
//! the driver has flushed and cleared it.

use std::sync::Arc;

use roundel_ring::{ClusterMap, Stamp};
use tokio::time::{Instant, timeout_at};

use super::Deadline;
use super::ask::Ask;
use super::round::{Poll, Round};
use super::write::{Origin, Write, Writes};
use crate::command::{Cause, Failure, UnixSeconds};
use crate::node::Node;
use crate::replica::format::Want;
use crate::settings::Quorum;
use crate::store::{Record, Version};
use crate::view::View;

impl Node {
    pub(crate) async fn flush_cluster(self: Arc<Self>, at: Option<UnixSeconds>) -> Result<(), Failure> {
        let deadline = Deadline::from(Instant::now());
        let mut view = self.serving_view(deadline.ask).await.map_err(Failure::NotApplied)?;
        let at = at.filter(|&second| second > self.clock.now());
        if view.map.flush_at != at {
            let set = |map: &mut ClusterMap| Ok::<_, Cause>(std::mem::replace(&mut map.flush_at, at) != at);
            let changed = timeout_at(deadline.ask, self.change_map(set)).await;
            view = changed.unwrap_or(Err(Cause::NoQuorum)).map_err(Failure::Unknown)?;
        }
        if at.is_some() {
            return Ok(());
        }
        if let Some(flushed) = self.flush_solo(deadline).await {
            return flushed;
        }
        let stamp = loop {
            match self.flush_stamp(&view, deadline.ask).await {
                Some(stamp) => break stamp.map_err(Failure::NotApplied)?,
                None => view = self.next_view(&view, deadline.ask).await.map_err(Failure::NotApplied)?,
            }
        };
        loop {
            match self.store_flush(&view, stamp, deadline.end).await {
                Some(stored) => return stored.map_err(Failure::Unknown),
                None => view = self.next_view(&view, deadline.end).await.map_err(Failure::Unknown)?,
            }
        }
    }

    /// Flushes under this very map or not at all, so that a slow driver cannot flush a second time
    /// after requests have resumed. Returns whether it did.
    pub(crate) async fn flush_under(&self, view: &View) -> bool {
        let deadline = Deadline::from(Instant::now());
        let Some(Ok(stamp)) = self.flush_stamp(view, deadline.ask).await else { return false };
        self.store_flush(view, stamp, deadline.end).await == Some(Ok(()))
    }

    /// A stamp above all that a majority of every partition has seen. `None` if the map has changed.
    async fn flush_stamp(&self, view: &View, deadline: Instant) -> Option<Result<Stamp, Cause>> {
        let mut ask = Ask::new(view, view.groups.len(), false);
        for group in 0..view.groups.len() as u16 {
            ask.push(self.hasher.key(&[]), group, Want::Stamp, Quorum::Majority);
        }
        ask.run(self, view, deadline).await.ok()?;
        Some(match ask.polls.iter().try_for_each(Poll::result) {
            Ok(()) => self.stamps(view, 1, deadline).await.map(|mut stamps| stamps.draw()),
            Err(cause) => Err(cause),
        })
    }

    async fn store_flush(&self, view: &View, stamp: Stamp, deadline: Instant) -> Option<Result<(), Cause>> {
        if stamp <= view.map.purge.fence {
            return Some(Err(Cause::Overtaken));
        }
        // Nodes that read one copy rely on writes reaching all.
        let quorum = if self.settings.write_quorum == Quorum::All { Quorum::All } else { Quorum::Majority };
        let record = Record::blank(Version { stamp, ..Version::default() });
        let write = Write { key: self.hasher.key(&[]), record, origin: Origin::Plain, quorum, holders: 0 };
        let mut polls: Vec<_> = (0..view.groups.len() as u16).map(|group| Poll::new(group, quorum, 0)).collect();
        let writes = vec![write; polls.len()];
        Round::new(self, view, &mut polls, &mut Writes(&writes)).run(deadline).await.ok()?;
        Some(polls.iter().try_for_each(Poll::result))
    }
}
