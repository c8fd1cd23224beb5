//! The operations on one key.

use std::time::Duration;

use bytes::Bytes;

use super::Client;
use crate::item::Mode;
use crate::wire::{Code, Meta, Op, Request};
use crate::{Cas, Cause, Error, Expiry, Item, Result, Write, Written};

impl Client {
    /// The value of `key`, or `None` if it has none. A key is any 1 to 250 bytes.
    ///
    /// ```
    /// use std::time::Duration;
    /// # roundel_tests::with_client(async |client| {
    /// client.set("colour", "teal", Duration::from_secs(60)).await?;
    /// assert_eq!(client.get("colour").await?.unwrap(), "teal");
    /// assert_eq!(client.get("shape").await?, None);
    /// # Ok(()) });
    /// ```
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
        self.meta(key.as_ref(), Op::Get).await.map(Meta::into_value)
    }

    /// The value of `key` with its flags, cas token and expiry.
    pub async fn get_item(&self, key: impl AsRef<[u8]>) -> Result<Option<Item>> {
        self.meta(key.as_ref(), Op::GetItem).await.map(Meta::into_item)
    }

    /// Gets the value and gives it a new expiry, in one step.
    pub async fn get_and_touch(&self, key: impl AsRef<[u8]>, expiry: impl Into<Expiry>) -> Result<Option<Bytes>> {
        self.meta(key.as_ref(), Op::GetAndTouch(expiry.into())).await.map(Meta::into_value)
    }

    /// Gives the item a new expiry. Returns whether there was one.
    pub async fn touch(&self, key: impl AsRef<[u8]>, expiry: impl Into<Expiry>) -> Result<bool> {
        self.meta(key.as_ref(), Op::Touch(expiry.into())).await.map(Meta::succeeded)
    }

    /// Stores `value` under `key`.
    pub async fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, expiry: impl Into<Expiry>) -> Result<()> {
        self.write(Write::new(&key, &value).expiry(expiry)).await.and_then(must_be_stored)
    }

    /// Stores `value` only if `key` has no item, and returns whether it did. Of racing calls, one wins.
    pub async fn add(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, expiry: impl Into<Expiry>) -> Result<bool> {
        self.write(Write::new(&key, &value).expiry(expiry).if_absent()).await.map(Written::is_stored)
    }

    /// Stores `value` only if `key` has an item, and returns whether it did.
    pub async fn replace(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
    ) -> Result<bool> {
        self.write(Write::new(&key, &value).expiry(expiry).if_present()).await.map(Written::is_stored)
    }

    /// Stores `value` only if the item is still the one that `cas` came from.
    ///
    /// ```
    /// use roundel_client::{Expiry, Written};
    /// # roundel_tests::with_client(async |client| {
    /// client.set("door", "shut", Expiry::Never).await?;
    /// let seen = client.get_item("door").await?.unwrap();
    /// assert!(client.compare_and_swap("door", "open", Expiry::Never, seen.cas).await?.is_stored());
    /// assert_eq!(client.compare_and_swap("door", "ajar", Expiry::Never, seen.cas).await?, Written::Exists);
    /// # Ok(()) });
    /// ```
    pub async fn compare_and_swap(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
        cas: Cas,
    ) -> Result<Written> {
        self.write(Write::new(&key, &value).expiry(expiry).if_unchanged(cas)).await
    }

    /// Adds bytes to the end of the value. Returns false if there is none, or if it would grow too large.
    pub async fn append(&self, key: impl AsRef<[u8]>, suffix: impl AsRef<[u8]>) -> Result<bool> {
        self.write(Write::new(&key, &suffix).mode(Mode::Append)).await.map(Written::is_stored)
    }

    /// Adds bytes to the front of the value. Returns false if there is none, or if it would grow too large.
    pub async fn prepend(&self, key: impl AsRef<[u8]>, prefix: impl AsRef<[u8]>) -> Result<bool> {
        self.write(Write::new(&key, &prefix).mode(Mode::Prepend)).await.map(Written::is_stored)
    }

    /// Runs a [`Write`], which can carry flags and returns the new cas token.
    pub async fn write(&self, write: Write<'_>) -> Result<Written> {
        let Request { key, op } = write.into();
        Ok(self.meta(key, op).await?.into_written(write.mode))
    }

    /// Deletes the item, and returns whether there was one. Of racing calls, one is told so.
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        self.meta(key.as_ref(), Op::Delete(None)).await.map(Meta::succeeded)
    }

    /// Deletes the item only if it is still the one that `cas` came from, and returns whether it did.
    pub async fn delete_if_unchanged(&self, key: impl AsRef<[u8]>, cas: Cas) -> Result<bool> {
        self.meta(key.as_ref(), Op::Delete(Some(cas))).await.map(Meta::succeeded)
    }

    /// Adds to a counter, which is a decimal number that wraps at 2^64. Returns the new value, or
    /// `None` if there is no counter.
    pub async fn increment(&self, key: impl AsRef<[u8]>, by: u64) -> Result<Option<u64>> {
        self.meta(key.as_ref(), Op::Increment { by, create: None }).await?.into_count()
    }

    /// Adds to a counter, first creating it at zero with `expiry` if there is none.
    ///
    /// ```
    /// use std::time::Duration;
    /// # roundel_tests::with_client(async |client| {
    /// let minute = Duration::from_secs(60);
    /// assert_eq!(client.increment_or_create("visits", 1, minute).await?, 1);
    /// assert_eq!(client.increment_or_create("visits", 4, minute).await?, 5);
    /// assert_eq!(client.decrement("visits", 9).await?, Some(0));
    /// # Ok(()) });
    /// ```
    pub async fn increment_or_create(&self, key: impl AsRef<[u8]>, by: u64, expiry: impl Into<Expiry>) -> Result<u64> {
        let count = self.meta(key.as_ref(), Op::Increment { by, create: Some(expiry.into()) }).await?.into_count()?;
        count.ok_or_else(not_stored)
    }

    /// Takes from a counter, stopping at zero. Returns the new value, or `None` if there is no counter.
    pub async fn decrement(&self, key: impl AsRef<[u8]>, by: u64) -> Result<Option<u64>> {
        self.meta(key.as_ref(), Op::Decrement { by }).await?.into_count()
    }
}

pub(super) fn must_be_stored(written: Written) -> Result<()> {
    written.is_stored().then_some(()).ok_or_else(not_stored)
}

fn not_stored() -> Error {
    Error::NotApplied(Cause::Refused("the value was not stored".into()))
}

impl Meta {
    pub(super) fn succeeded(self) -> bool {
        self.code == Code::Success
    }

    /// Whether this is no value, but the empty item that holds a key while a caller computes one.
    pub(super) fn is_placeholder(&self) -> bool {
        (self.claimed || self.won) && !self.stale && self.value.is_empty()
    }

    pub(super) fn has_value(&self) -> bool {
        self.code == Code::Success && !self.is_placeholder()
    }

    pub(super) fn into_value(self) -> Option<Bytes> {
        self.has_value().then_some(self.value)
    }

    pub(super) fn into_item(self) -> Option<Item> {
        let ttl = self.ttl.map(|seconds| Duration::from_secs(seconds.into()));
        // memcached tells only the time left, and Roundel also the time itself.
        let by_own_clock = || ttl.map_or(0, |ttl| Expiry::After(ttl).to_unix());
        let expiry = Expiry::from_unix(self.unix_expiry.unwrap_or_else(by_own_clock));
        self.has_value().then_some(Item { value: self.value, flags: self.flags, cas: self.cas, ttl, expiry })
    }

    pub(super) fn into_written(self, mode: Mode) -> Written {
        match (self.code, mode) {
            (Code::Success, _) => Written::Stored(self.cas),
            (Code::Exists, _) | (Code::NotStored, Mode::Add) => Written::Exists,
            (Code::Missing | Code::NotStored, _) => Written::Missing,
        }
    }

    fn into_count(self) -> Result<Option<u64>> {
        let count = str::from_utf8(&self.value).ok().and_then(|digits| digits.trim().parse().ok());
        if self.code == Code::Success && count.is_none() {
            return Err(Error::OutcomeUnknown(Cause::Protocol("the server's count is not a number".into())));
        }
        Ok(count)
    }
}
