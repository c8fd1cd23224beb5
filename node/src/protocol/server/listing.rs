//! Streams the cluster's items, a few partitions at a time and no faster than the client reads.

use std::io;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roundel_ring::Partition;

use super::budget::Share;
use super::connection::Connection;
use super::stats::{Counter, Stats};
use crate::command::{Backend, Cause, Expiry, Failure, Scanned, UnixSeconds};
use crate::protocol::codec::{Listing, Output, Refusal};

/// Reserved for each step, which limits how many listings fetch at once.
const STEP_MEMORY: usize = 2 << 20;

impl<B: Backend> Connection<B> {
    /// The inner error takes the place of the listing's last line.
    pub(super) async fn list(
        &mut self,
        form: Listing,
        partitions: Range<u16>,
        prefix: &[u8],
        out: &mut Output,
        input: usize,
    ) -> io::Result<Result<(), Refusal>> {
        // A backup asks for the ring in many pieces, and is logged once.
        if partitions.start == 0 {
            tracing::info!(user = self.user_name(), from = &*self.from, "listing keys");
        }
        let server = self.seat.0.clone();
        let partitions: Vec<_> = partitions.map(Partition::from).collect();
        let mut rest = &partitions[..];
        let mut wanted = if let Listing::Cachedump { limit } = form { limit } else { usize::MAX };
        while let Some(prefix) = self.rights.narrow(prefix).filter(|_| !rest.is_empty() && wanted > 0) {
            let mut share = Share::new(server.budget.clone());
            if !share.reserve(STEP_MEMORY).await {
                return Ok(Err(Refusal::Failed(Failure::NotApplied(Cause::Overloaded))));
            }
            let (taken, items) = match server.backend.scan(rest, prefix, form == Listing::Keys { values: true }).await {
                Ok(scanned) => scanned,
                Err(failure) => return Ok(Err(Refusal::Failed(failure))),
            };
            rest = &rest[taken..];
            let now = server.backend.now();
            for scanned in items.into_iter().take(wanted) {
                wanted -= 1;
                entry(form, &scanned, now, out);
            }
            drop(share);
            if !out.is_empty() {
                let mut tally = Stats::default();
                tally[Counter::BytesWritten] = out.len() as u64;
                server.counters.add(&mut tally);
                self.link.send(out, input + out.footprint()).await?;
            }
            tokio::task::yield_now().await;
        }
        out.put(if matches!(form, Listing::Keys { .. }) { "EN\r\n" } else { "END\r\n" });
        Ok(Ok(()))
    }
}

fn entry(form: Listing, Scanned { key, item, length }: &Scanned, now: UnixSeconds, out: &mut Output) {
    match form {
        Listing::Keys { values } => {
            out.put("IT ").put(BASE64_STANDARD.encode(key));
            for number in [item.flags.into(), item.expiry.0.into(), item.cas, *length as u64] {
                out.put(" ").number(number);
            }
            if values {
                out.put("\r\n").value(&item.value);
            }
            out.put("\r\n");
        }
        Listing::Metadump => {
            out.put("key=");
            for &byte in key {
                match byte {
                    b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'.' | b'_' | b'~' => _ = out.put([byte]),
                    _ => write!(out, "%{byte:02X}"),
                }
            }
            let expiry = if item.expiry == Expiry::NEVER { -1 } else { item.expiry.0.into() };
            let (expiry, written, cas, flags): (i64, _, _, _) = (expiry, now - item.age(now), item.cas, item.flags);
            writeln!(out, " exp={expiry} la={written} cas={cas} fetch=no cls=1 size={length} flags={flags}");
        }
        // This form has no escapes, so a key that would break the line is left out.
        Listing::Cachedump { .. } if key.iter().any(u8::is_ascii_whitespace) => {}
        Listing::Cachedump { .. } => write!(out.put("ITEM ").put(key), " [{length} b; {} s]\r\n", item.expiry.0),
    }
}
