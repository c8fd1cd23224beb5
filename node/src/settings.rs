//! What an operator chooses for one node, after flags, variables and the config file are merged.

use std::time::Duration;
use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Every request is answered within this time, with an error if need be.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(2);

/// The most that `--max-value` can be.
pub const LARGEST_VALUE: usize = 128 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` keeps the name in the data dir, or makes one up for a new node.
    pub name: Option<String>,
    /// Empty for a node in no particular zone.
    pub zone: String,
    /// Used when the node joins. Later changes go through `roundel cluster weight`.
    pub weight: u32,
    pub addresses: Addresses,
    /// Peer addresses to join through. Empty makes a new data dir found a cluster.
    pub seeds: Vec<String>,
    /// Found a cluster together with the seeds, once they are this many nodes and none has one.
    pub bootstrap_expect: Option<usize>,
    /// Start even if the only copy's log is damaged, so that a recovery can save what it holds.
    pub salvage: bool,
    /// `None` takes the cluster's, or 3 when founding.
    pub replicas: Option<u8>,
    /// `None` takes the cluster's, or a durable store when founding.
    pub cache: Option<bool>,
    /// Whether a full cache evicts. If not, it refuses writes as a store does.
    pub evict: bool,
    pub read_quorum: Quorum,
    pub write_quorum: Quorum,
    /// Bytes that the whole process may use.
    pub memory: u64,
    pub max_value: usize,
    pub threads: usize,
    /// Beyond this many peers, a node links only to its fingers and fellow replicas.
    pub max_links: usize,
    /// How long a member may stay down before its copies are rebuilt elsewhere.
    pub replace_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: None,
            zone: String::new(),
            weight: 1,
            addresses: Addresses::default(),
            seeds: Vec::new(),
            bootstrap_expect: None,
            salvage: false,
            replicas: None,
            cache: None,
            evict: true,
            read_quorum: Quorum::Majority,
            write_quorum: Quorum::Majority,
            memory: 1 << 30,
            max_value: 1 << 20,
            threads: 1,
            max_links: 64,
            replace_after: Duration::from_secs(3600),
        }
    }
}

/// Where others reach a node, each as `HOST:PORT`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub peer: String,
    pub client: String,
    pub admin: String,
}

/// How many replicas a plain read or write waits for. Atomic commands always use a majority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    /// Writes only: one replica, or failing that any node, which holds the write as a hint.
    Any,
    /// This many, capped by the number of replicas. Never zero.
    Count(u8),
    Majority,
    All,
}

impl Quorum {
    /// The votes needed out of `replicas`.
    #[inline]
    pub fn of(self, replicas: u32) -> u32 {
        match self {
            Self::Any => 1,
            Self::Count(count) => u32::from(count).min(replicas),
            Self::Majority => replicas / 2 + 1,
            Self::All => replicas,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected one, quorum, all, a number from 1, or for writes any")]
pub struct BadQuorum;

impl FromStr for Quorum {
    type Err = BadQuorum;

    fn from_str(word: &str) -> Result<Self, BadQuorum> {
        match word.to_ascii_lowercase().as_str() {
            "any" => Ok(Self::Any),
            "one" => Ok(Self::Count(1)),
            "quorum" => Ok(Self::Majority),
            "all" => Ok(Self::All),
            number => number.parse().ok().filter(|&count| count > 0).map(Self::Count).ok_or(BadQuorum),
        }
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Count(1) => f.write_str("one"),
            Self::Count(count) => count.fmt(f),
            Self::Majority => f.write_str("quorum"),
            Self::All => f.write_str("all"),
        }
    }
}
