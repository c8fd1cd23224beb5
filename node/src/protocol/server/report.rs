//! The answers to `stats` and its sub-commands, with the fields that exporters and memcached-tool read.
//!
//! Figures are this node's own. There are no slabs, so all items are shown as one class.

use std::fmt::Display;

use super::Server;
use super::stats::Counter;
use crate::command::{Backend, Usage};
use crate::protocol::VERSION;
use crate::protocol::codec::Report;

type Sink<'s> = dyn FnMut(&str, &dyn Display) + 's;

impl<B: Backend> Server<B> {
    pub(super) fn reset_stats(&self) {
        self.counters.reset();
        *self.usage_at_reset.lock() = self.backend.usage();
    }

    /// The backend's figures, with its running totals counted from the last `stats reset`.
    fn usage(&self) -> Usage {
        let (now, then) = (self.backend.usage(), *self.usage_at_reset.lock());
        Usage {
            items_written: now.items_written.saturating_sub(then.items_written),
            evictions: now.evictions.saturating_sub(then.evictions),
            expirations: now.expirations.saturating_sub(then.expirations),
            ..now
        }
    }

    pub(super) fn report(&self, report: Report, stat: &mut Sink<'_>) {
        match report {
            Report::General => self.general(stat),
            Report::Settings => self.settings(stat),
            Report::Items => items(self.usage(), stat),
            Report::Slabs => self.slabs(stat),
            Report::Sizes => stat("sizes_status", &"disabled"),
            Report::Connections => {}
        }
    }

    fn general(&self, stat: &mut Sink<'_>) {
        let usage = self.usage();
        stat("pid", &std::process::id());
        stat("uptime", &self.started.elapsed().as_secs());
        stat("time", &self.backend.now());
        stat("version", &VERSION);
        stat("pointer_size", &usize::BITS);
        if let Some([user, system]) = cpu_seconds() {
            stat("rusage_user", &format_args!("{user:.6}"));
            stat("rusage_system", &format_args!("{system:.6}"));
        }
        stat("max_connections", &self.options.max_connections);
        stat("curr_connections", &self.connections());
        stat("connection_structures", &self.connections());
        self.counters.since_reset().iter().for_each(|(counter, value)| stat(counter.name(), &value));
        stat("limit_maxbytes", &self.options.settings.memory);
        stat("accepting_conns", &u8::from(!self.is_draining()));
        stat("listen_disabled_num", &0);
        stat("threads", &self.options.settings.threads);
        stat("bytes", &usage.bytes);
        stat("curr_items", &usage.items);
        stat("total_items", &usage.items_written);
        stat("evictions", &usage.evictions);
        stat("reclaimed", &usage.expirations);
        stat("tombstones", &usage.tombstones);
        let (messages, hops) = self.backend.routed();
        stat("routed_messages", &messages);
        stat("route_hops", &hops);
    }

    fn settings(&self, stat: &mut Sink<'_>) {
        let (settings, access) = (&self.options.settings, &self.options.access);
        let yes_or_no = |on| if on { "yes" } else { "no" };
        let port = settings.addresses.client.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
        stat("maxbytes", &settings.memory);
        stat("maxconns", &self.options.max_connections);
        stat("tcpport", &port.unwrap_or(0));
        stat("udpport", &0);
        stat("evictions", &if self.backend.is_cache() && settings.evict { "on" } else { "off" });
        stat("num_threads", &settings.threads);
        stat("cas_enabled", &"yes");
        stat("binding_protocol", &"auto-negotiate");
        stat("auth_enabled_sasl", &yes_or_no(access.requires_login()));
        stat("auth_enabled_ascii", &yes_or_no(access.requires_login()));
        stat("item_size_max", &settings.max_value);
        stat("lru_crawler", &"no");
        stat("flush_enabled", &yes_or_no(self.options.flush_enabled));
        stat("dump_enabled", &"yes");
        stat("idle_timeout", &0);
        stat("ssl_enabled", &yes_or_no(access.tls().is_some()));
        stat("durable", &yes_or_no(!self.backend.is_cache()));
        stat("read_quorum", &settings.read_quorum);
        stat("write_quorum", &settings.write_quorum);
    }

    fn slabs(&self, stat: &mut Sink<'_>) {
        use Counter::{CasBadval, CasHits, CmdSet, DecrHits, DeleteHits, GetHits, IncrHits, TouchHits};
        const PAGE: u64 = 1 << 20;
        let (usage, counted) = (self.usage(), self.counters.since_reset());
        if let Some(mean) = usage.bytes.checked_div(usage.items) {
            stat("1:chunk_size", &mean);
            stat("1:chunks_per_page", &(PAGE / mean.max(1)));
            stat("1:total_pages", &usage.bytes.div_ceil(PAGE));
            stat("1:total_chunks", &usage.items);
            stat("1:used_chunks", &usage.items);
            stat("1:free_chunks", &0);
            stat("1:free_chunks_end", &0);
            for counter in [GetHits, CmdSet, DeleteHits, IncrHits, DecrHits, CasHits, CasBadval, TouchHits] {
                stat(&format!("1:{}", counter.name()), &counted[counter]);
            }
        }
        stat("active_slabs", &usage.items.min(1));
        stat("total_malloced", &usage.bytes);
    }
}

fn items(usage: Usage, stat: &mut Sink<'_>) {
    if usage.items > 0 {
        stat("items:1:number", &usage.items);
        stat("items:1:mem_requested", &usage.bytes);
        stat("items:1:evicted", &usage.evictions);
        stat("items:1:reclaimed", &usage.expirations);
        // memcached-tool needs these, and they have no counterpart here.
        for name in ["age", "evicted_time", "outofmemory"] {
            stat(&format!("items:1:{name}"), &0);
        }
    }
}

/// The process's time in user and in kernel mode, where the system says.
fn cpu_seconds() -> Option<[f64; 2]> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The second field is a name in brackets, which may hold spaces. The times are the 14th and 15th.
    let mut ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).map_while(|field| field.parse::<f64>().ok());
    Some([ticks.next()?, ticks.next()?].map(|ticks| ticks / rustix::param::clock_ticks_per_second() as f64))
}
