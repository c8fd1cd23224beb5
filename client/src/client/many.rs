//! The operations on many keys: sent to all their nodes at once, with one outcome for each key.

use bytes::Bytes;

use super::single::must_be_stored;
use super::{Client, as_meta};
use crate::wire::{Meta, Op, Request};
use crate::{Expiry, Item, Result, Write, Written};

impl Client {
    /// The value of each key, in the order given.
    ///
    /// No call on many keys is a transaction: each key succeeds or fails by itself, and one deadline
    /// covers them all. If a call writes one key twice, either write may come last.
    ///
    /// ```
    /// use roundel_client::Expiry;
    /// # roundel_tests::with_client(async |client| {
    /// for outcome in client.set_many(&[("a", "1"), ("b", "2")], Expiry::Never).await {
    ///     outcome?;
    /// }
    /// let values = client.get_many(&["a", "nothing", "b"]).await;
    /// assert_eq!(values, [Ok(Some("1".into())), Ok(None), Ok(Some("2".into()))]);
    /// # Ok(()) });
    /// ```
    pub async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<Bytes>>> {
        self.for_each_key(keys, Op::Get, Meta::into_value).await
    }

    /// The item of each key, in the order given.
    pub async fn get_items(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<Item>>> {
        self.for_each_key(keys, Op::GetItem, Meta::into_item).await
    }

    /// Deletes each key, and says of each whether it had an item.
    pub async fn delete_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<bool>> {
        self.for_each_key(keys, Op::Delete(None), Meta::succeeded).await
    }

    /// Stores each value under its key.
    pub async fn set_many(
        &self,
        pairs: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)],
        expiry: impl Into<Expiry>,
    ) -> Vec<Result<()>> {
        let expiry = expiry.into();
        let writes: Vec<_> = pairs.iter().map(|(key, value)| Write::new(key, value).expiry(expiry)).collect();
        self.write_many(&writes).await.into_iter().map(|written| written.and_then(must_be_stored)).collect()
    }

    /// Runs each [`Write`].
    pub async fn write_many(&self, writes: &[Write<'_>]) -> Vec<Result<Written>> {
        let requests: Vec<_> = writes.iter().map(|&write| write.into()).collect();
        let metas = self.metas(&requests).await;
        metas.zip(writes).map(|(meta, write)| Ok(meta?.into_written(write.mode))).collect()
    }

    async fn for_each_key<T>(&self, keys: &[impl AsRef<[u8]>], op: Op<'_>, read: fn(Meta) -> T) -> Vec<Result<T>> {
        let requests: Vec<_> = keys.iter().map(|key| Request { key: key.as_ref(), op }).collect();
        self.metas(&requests).await.map(|meta| meta.map(read)).collect()
    }

    async fn metas(&self, requests: &[Request<'_>]) -> impl Iterator<Item = Result<Meta>> {
        let replies = self.cluster.call_many(requests, self.options).await;
        requests.iter().zip(replies).map(|(request, reply)| as_meta(request, reply))
    }
}
