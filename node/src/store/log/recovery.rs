//! Reading the log back, and judging whether it still holds all that was ever reported durable.

use std::ops::Range;

use roundel_ring::Life;
use tokio::sync::mpsc;

use super::segment::{self, Segment, Tail};
use super::writer::Head;
use super::{LogError, list_segments};
use crate::host::{Disk, DiskError};
use crate::store::preamble;

/// A segment's bytes, and where in them its whole blocks lie.
pub type Verified = (Vec<u8>, Vec<Range<usize>>);

pub enum Found {
    Sound {
        /// Each sealed segment and its length.
        sealed: Vec<(Segment, u64)>,
        head: Head,
    },
    Damaged(String),
}

/// Sends every whole block to `verified`, in order. Changes nothing on a damaged log.
pub async fn read(disk: &dyn Disk, life: Life, verified: mpsc::Sender<Verified>) -> Result<Found, LogError> {
    let mut segments = list_segments(disk).await?;
    segments.retain(|segment| segment.life == life);
    let base = segments.iter().rposition(|segment| segment.base);
    let (outdated, segments) = segments.split_at(base.unwrap_or(0));

    let mut damage = None;
    let mut report = |what: String| damage = damage.take().or(Some(what));
    if base.is_none() {
        report(format!("the start of the log, {}, is missing", disk.path(&format!("log-{life}-*.base"))));
    }
    let (mut sealed, mut head) = (Vec::new(), None::<Head>);
    for (index, &segment) in segments.iter().enumerate() {
        let name = segment.name();
        let path = disk.path(&name);
        let file = disk.open(&name).await.map_err(DiskError::of(disk, "open", &name))?;
        let bytes = file.read_all().await.unwrap_or_else(|cause| {
            report(format!("cannot read {path}: {cause}"));
            Vec::new()
        });
        let intact = preamble::check(segment::MAGIC, &bytes, &path)?;
        let scan = segment.scan(&bytes);

        if let Some(previous) = index.checked_sub(1).map(|index| segments[index].next())
            && previous.number != segment.number
        {
            report(format!("{} is missing", disk.path(&previous.name())));
        }
        if let Some(unsealed) = &head {
            // A crash can leave a new segment, still empty, whose forerunner was not yet sealed.
            if index + 1 == segments.len() && bytes.len() <= preamble::LENGTH {
                break;
            }
            report(format!("{} is damaged at byte {}", disk.path(&unsealed.segment.name()), unsealed.end));
        }
        if let Some(offset) = if intact { scan.damage } else { Some(0) } {
            report(format!("{path} is damaged at byte {offset}"));
        }
        let length = bytes.len() as u64;
        head = (scan.tail != Tail::Sealed).then(|| Head {
            segment,
            file,
            end: scan.end as u64,
            length,
            torn: scan.tail == Tail::Torn,
        });
        if head.is_none() {
            sealed.push((segment, length));
            // The last process may have died between writing the seal and syncing it.
            if index + 2 == segments.len() {
                sync(disk, &name).await?;
            }
        }
        let _ = verified.send((bytes, scan.blocks)).await;
    }

    let head = match (damage, head) {
        (None, Some(head)) => head,
        (Some(damage), _) => return Ok(Found::Damaged(damage)),
        (None, None) => {
            let lost = segments.last().map_or(Segment::first(life), |last| last.next());
            return Ok(Found::Damaged(format!("{} is missing", disk.path(&lost.name()))));
        }
    };
    // What was replayed will be voted with, so it must be on the disk and not only in its cache.
    sync(disk, &head.segment.name()).await?;
    disk.sync_directory().await.map_err(DiskError::of(disk, "sync", ""))?;
    super::remove_segments(disk, outdated).await?;
    Ok(Found::Sound { sealed, head })
}

async fn sync(disk: &dyn Disk, name: &str) -> Result<(), DiskError> {
    async { disk.open(name).await?.sync().await }.await.map_err(DiskError::of(disk, "sync", name))
}
