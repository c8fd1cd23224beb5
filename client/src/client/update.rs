//! Read, compute, and write back only if nothing changed meanwhile.

use bytes::Bytes;
use tokio::time::Instant;

use super::Client;
use crate::backoff::Backoff;
use crate::wire::{Code, Op};
use crate::{Cause, Consistency, Error, Expiry, Result, Write};

impl Client {
    /// Replaces the value with what `change` makes of it, atomically, and returns the new value.
    ///
    /// `change` runs again each time another writer gets in between, until the deadline. The item
    /// keeps its flags and expiry; a new one has neither. After [`Error::OutcomeUnknown`] the change
    /// has been applied once or not at all.
    ///
    /// ```
    /// # roundel_tests::with_client(async |client| {
    /// for _ in 0..3 {
    ///     client.update("tally", |old| [old.unwrap_or_default(), b"|"].concat()).await?;
    /// }
    /// assert_eq!(client.get("tally").await?.unwrap(), "|||");
    /// # Ok(()) });
    /// ```
    pub async fn update<V: Into<Bytes>>(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<&[u8]>) -> V,
    ) -> Result<Bytes> {
        let change = |old: Option<&[u8]>| {
            let new: Bytes = change(old).into();
            Ok((new.clone(), new))
        };
        self.swap_until_stored(key.as_ref(), change).await
    }

    /// `change` gives the bytes to store, and what to return if they are.
    pub(super) async fn swap_until_stored<T>(
        &self,
        key: &[u8],
        mut change: impl FnMut(Option<&[u8]>) -> Result<(Bytes, T)>,
    ) -> Result<T> {
        let deadline = Instant::now() + self.options.deadline;
        // A weaker read could go on showing a token that no majority holds.
        let client = self.with_consistency(Consistency::Quorum);
        let in_time = || client.with_deadline(deadline.saturating_duration_since(Instant::now()));
        let mut backoff = Backoff::for_call();
        loop {
            let found = in_time().meta(key, Op::GetItem).await?;
            let token = (found.code == Code::Success).then_some(found.cas);
            let old = found.into_item();
            let (value, result) = change(old.as_ref().map(|item| &item.value[..]))?;
            let (flags, expiry) = old.map_or((0, Expiry::Never), |item| (item.flags, item.expiry));
            let write = Write::new(key, &value).flags(flags).expiry(expiry);
            if in_time().write(token.map_or(write.if_absent(), |cas| write.if_unchanged(cas))).await?.is_stored() {
                return Ok(result);
            }
            if !backoff.pause_within(deadline).await {
                let contended = "other writers kept changing the key until the deadline";
                return Err(Error::NotApplied(Cause::Unavailable(contended.into())));
            }
        }
    }
}
