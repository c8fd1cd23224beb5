//! Counts of what a node has done, for metrics, and for tests that must show a rare path was taken.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! events {
    ($($event:ident $name:literal $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Event {
            $(#[doc = $meaning] $event,)*
        }

        impl Event {
            pub const ALL: &[Self] = &[$(Self::$event,)*];

            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            pub fn meaning(self) -> &'static str {
                [$($meaning,)*][self as usize]
            }
        }
    };
}

events! {
    Hedge "hedges" "Rounds that asked further replicas because the first were slow",
    QuorumFailure "quorum_failures" "Commands that failed for want of a quorum",
    WriteRefused "writes_refused" "Writes refused at the memory or disk limit",
    WriteSlowed "writes_slowed" "Batches of writes that waited for a purge to free memory",
    ReadRepair "read_repairs" "Reads that stored the newest version on a majority before answering",
    ReadByRound "reads_by_round" "Reads that fell back on an atomic round",
    ValueRefetched "values_refetched" "Reads that asked again because only the newest version's number had come",
    AtomicRound "atomic_rounds" "Keys taken through an atomic round",
    AtomicRetry "atomic_retries" "Keys whose atomic round started again",
    AtomicForced "atomic_forced" "Keys whose atomic round stopped waiting for another proposer",
    AtomicForwarded "atomic_forwarded" "Atomic commands sent to another node to run",
    EpochRestart "epoch_restarts" "Rounds that began again under a newer cluster map",
    Overtaken "overtaken" "Stores given up because a purge or a restart of the partition passed them",
    MessageParked "messages_parked" "Peer messages that waited for a newer cluster map",
    MessageDropped "messages_dropped" "Peer messages dropped for want of a route or of room",
    Relayed "relayed" "Messages passed on for another node",
    Routed "routed" "Messages that reached this node through others",
    RouteHops "route_hops" "Hops taken by the messages that reached this node through others",
    PeerBytesSent "peer_sent_bytes" "Bytes sent to peers",
    LinkOpened "links_opened" "Peer links opened",
    HintKept "hints_kept" "Writes kept for a replica that was not answering",
    HintDropped "hints_dropped" "Missed writes left to anti-entropy because hints were at their limit",
    HintDelivered "hints_delivered" "Hints and handed-off records that their replica took",
    SloppyWrite "sloppy_writes" "Writes at quorum any that went to a node that is no replica",
    RepairBytes "repair_bytes" "Bytes exchanged in comparing and fetching partitions",
    RecordRepaired "records_repaired" "Records taken from another replica by anti-entropy, a purge or a transfer",
    PartitionTransferred "partitions_transferred" "Partitions merged for a change of ring",
    PartitionEmptied "partitions_emptied" "Cache partitions restarted empty after losing a majority",
    CutOff "cut_off" "Commands that a cache refused while out of touch with most of the members",
    MapInstalled "maps_installed" "Cluster maps installed",
    MapContended "maps_contended" "Proposals for the cluster map that lost to another",
    ChangeRolledBack "changes_rolled_back" "Changes of ring undone because a newcomer went down",
    MemberDropped "members_dropped" "Down members that this node took out of the map unasked",
    Purge "purges" "Rises of the purge floor",
    Flush "flushes" "Flushes that this node learned of",
    Compaction "compactions" "Compactions of the log",
    TornTail "torn_tails" "Starts that found the log's last block incomplete",
    NewLife "new_lives" "Times that this node came back empty as a new replica",
}

pub struct Events([AtomicU64; Event::ALL.len()]);

impl Default for Events {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; Event::ALL.len()])
    }
}

impl Events {
    #[inline]
    pub fn note(&self, event: Event) {
        self.add(event, 1);
    }

    #[inline]
    pub fn add(&self, event: Event, count: usize) {
        if count > 0 {
            self.0[event as usize].fetch_add(count as u64, Relaxed);
        }
    }

    pub fn count(&self, event: Event) -> u64 {
        self.0[event as usize].load(Relaxed)
    }
}
