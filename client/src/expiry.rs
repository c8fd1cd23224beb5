//! When an item ends, and how that is said in memcached's one overloaded number.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Up to this, the protocol's number counts seconds from now. Above it, it is a Unix time.
const LONGEST_RELATIVE: u64 = 30 * 24 * 60 * 60;
const ALREADY_PAST: i64 = -1;

/// When an item is to be gone. Calls take a [`Duration`] or a [`SystemTime`] in its place.
///
/// Servers count whole seconds, so a fraction is rounded up, and an item may still end up to a second early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    /// The item stays until it is deleted, or evicted from a cache.
    #[default]
    Never,
    /// This long from now: by the cluster's clock up to 30 days, and by this machine's beyond.
    /// Zero means at once.
    After(Duration),
    /// At this time by the cluster's clock.
    At(SystemTime),
}

impl Expiry {
    /// The expiry at a Unix time, where zero stands for never.
    pub fn from_unix(seconds: u32) -> Self {
        if seconds == 0 { Self::Never } else { Self::At(UNIX_EPOCH + Duration::from_secs(seconds.into())) }
    }

    /// The Unix time of this expiry, or zero for never. Times past the year 2106 are cut to it.
    pub fn to_unix(self) -> u32 {
        let since_epoch = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let seconds = match self {
            Self::Never => return 0,
            Self::After(span) => since_epoch(SystemTime::now()).as_secs().saturating_add(whole_seconds(span)),
            Self::At(time) => whole_seconds(since_epoch(time)),
        };
        seconds.try_into().unwrap_or(u32::MAX).max(1)
    }

    pub(crate) fn on_the_wire(self) -> i64 {
        match self {
            Self::Never => 0,
            Self::After(Duration::ZERO) => ALREADY_PAST,
            Self::After(span) if whole_seconds(span) <= LONGEST_RELATIVE => whole_seconds(span) as i64,
            _ => match self.to_unix() {
                time if u64::from(time) <= LONGEST_RELATIVE => ALREADY_PAST,
                time => time.into(),
            },
        }
    }
}

fn whole_seconds(span: Duration) -> u64 {
    span.as_secs().saturating_add((span.subsec_nanos() > 0).into())
}

impl From<Duration> for Expiry {
    fn from(span: Duration) -> Self {
        Self::After(span)
    }
}

impl From<Option<Duration>> for Expiry {
    fn from(span: Option<Duration>) -> Self {
        span.map_or(Self::Never, Self::After)
    }
}

impl From<SystemTime> for Expiry {
    fn from(time: SystemTime) -> Self {
        Self::At(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_span_never_turns_into_never() {
        assert_eq!(Expiry::After(Duration::from_millis(1)).on_the_wire(), 1);
        assert_eq!(Expiry::After(Duration::ZERO).on_the_wire(), ALREADY_PAST);
        assert_eq!(Expiry::Never.on_the_wire(), 0);
    }

    #[test]
    fn a_span_over_thirty_days_is_sent_as_a_time_in_the_future() {
        let now = i64::from(Expiry::At(SystemTime::now()).to_unix());
        assert_eq!(Expiry::After(Duration::from_secs(LONGEST_RELATIVE)).on_the_wire(), LONGEST_RELATIVE as i64);
        assert!(
            Expiry::After(Duration::from_secs(LONGEST_RELATIVE + 1)).on_the_wire() >= now + LONGEST_RELATIVE as i64
        );
        assert_eq!(Expiry::After(Duration::MAX).on_the_wire(), i64::from(u32::MAX));
    }

    #[test]
    fn a_time_early_in_1970_is_past_and_not_a_span() {
        assert_eq!(Expiry::At(UNIX_EPOCH).on_the_wire(), ALREADY_PAST);
        assert_eq!(Expiry::from_unix(60).on_the_wire(), ALREADY_PAST);
        assert_eq!(Expiry::from_unix(2_000_000_000).on_the_wire(), 2_000_000_000);
    }
}
