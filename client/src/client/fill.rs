//! Filling a missing key without a stampede: one caller in the whole cluster computes, the rest wait.
//!
//! The winner is chosen by memcached's `mg N`, which leaves an empty placeholder for the length of a
//! lease. The value replaces it by cas, so one computed before a `delete` or `set` cannot undo that.

use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::Client;
use crate::backoff::Backoff;
use crate::wire::{Code, Op};
use crate::{Cas, Error, Expiry, Result, Write};

impl Client {
    /// The value of `key`. If it has none, one caller among all clients runs `compute` and stores
    /// the result, while the others wait for that.
    ///
    /// If that caller's future is dropped, another takes over at once; if its process dies, after the
    /// [lease](crate::Builder::lease). The deadline bounds each request, and not the waiting.
    /// Meanwhile this client's reads see a miss, but `add` and other memcached clients see an empty item.
    ///
    /// ```
    /// use std::time::Duration;
    /// # roundel_tests::with_client(async |client| {
    /// let hour = Duration::from_secs(3600);
    /// let page = client.get_or_insert_with("page:/", hour, || async { "<h1>Home</h1>" }).await?;
    /// let again = client.get_or_insert_with("page:/", hour, || async { "not computed" }).await?;
    /// assert_eq!(page, again);
    /// # Ok(()) });
    /// ```
    pub async fn get_or_insert_with<V: Into<Bytes>, F: Future<Output = V>>(
        &self,
        key: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
        compute: impl FnOnce() -> F,
    ) -> Result<Bytes> {
        self.get_or_try_insert_with(key, expiry, || async { Ok(compute().await) }).await
    }

    /// Like [`get_or_insert_with`](Self::get_or_insert_with), for a `compute` that can fail. Its error
    /// goes to its own caller, and one of those waiting takes over.
    pub async fn get_or_try_insert_with<V: Into<Bytes>, E: From<Error>, F: Future<Output = Result<V, E>>>(
        &self,
        key: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
        compute: impl FnOnce() -> F,
    ) -> Result<Bytes, E> {
        let (key, expiry) = (key.as_ref(), expiry.into());
        let mut backoff = Backoff::for_call();
        let lease = loop {
            // A plain read first, as it is cheaper than the atomic claim and nearly always enough.
            let mut found = self.meta(key, Op::Get).await?;
            let asked = Instant::now();
            if found.code == Code::Missing {
                found = self.meta(key, Op::Claim(self.lease.into())).await?;
                if found.won && found.is_placeholder() {
                    break Lease { client: self, key, placeholder: Some(found.cas), since: asked };
                }
            }
            if found.has_value() {
                return Ok(found.value);
            }
            backoff.pause().await;
        };
        let value: Bytes = compute().await?.into();
        lease.fill(Write::new(key, &value).expiry(expiry)).await?;
        Ok(value)
    }
}

/// The right to fill a key. Dropping it unused lets the next caller in.
struct Lease<'a> {
    client: &'a Client,
    key: &'a [u8],
    placeholder: Option<Cas>,
    since: Instant,
}

impl Lease<'_> {
    async fn fill(mut self, write: Write<'_>) -> Result<()> {
        let Some(placeholder) = self.placeholder else { return Ok(()) };
        let stored = self.client.write(write.if_unchanged(placeholder)).await?.is_stored();
        self.placeholder = None;
        // Within the lease, a missing placeholder means that someone changed the key, and their word
        // stands. After it, the value goes in regardless, or a slow one would never be stored at all.
        if !stored && self.since.elapsed() + Duration::from_secs(1) >= self.client.lease {
            let found = self.client.meta(self.key, Op::GetItem).await?;
            if found.code == Code::Missing {
                self.client.write(write.if_absent()).await?;
            } else if found.is_placeholder() {
                self.client.write(write.if_unchanged(found.cas)).await?;
            }
        }
        Ok(())
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let (Some(placeholder), Ok(runtime)) = (self.placeholder, Handle::try_current()) {
            let (client, key) = (self.client.clone(), self.key.to_vec());
            // If this fails, the placeholder expires.
            runtime.spawn(async move { client.delete_if_unchanged(key, placeholder).await });
        }
    }
}
