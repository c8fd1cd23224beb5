//! How many replicas a call waits for.

use std::num::NonZeroU8;
use std::str::FromStr;

use crate::Cause;

/// How many replicas a plain `get` or `set` waits for. Every other call always uses a majority.
///
/// Keys are linearizable as long as all reads and writes use [`Quorum`](Self::Quorum) or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    /// A write succeeds even with every replica unreachable: another node holds it for them. A read uses one.
    Any,
    /// One replica. The fastest, but a read may miss a recent write.
    One,
    /// This many, or all if there are fewer.
    Count(NonZeroU8),
    /// A majority.
    Quorum,
    /// Every replica. The call fails while one of them is down.
    All,
}

impl FromStr for Consistency {
    type Err = Cause;

    fn from_str(word: &str) -> Result<Self, Cause> {
        match word.to_ascii_lowercase().as_str() {
            "any" => Ok(Self::Any),
            "one" => Ok(Self::One),
            "quorum" => Ok(Self::Quorum),
            "all" => Ok(Self::All),
            count => count
                .parse()
                .map(Self::Count)
                .map_err(|_| Cause::Configuration("expected any, one, quorum, all or a number from 1".into())),
        }
    }
}
