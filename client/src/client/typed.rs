//! Values of any serde type, stored as MessagePack with field names so that a struct can gain fields.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Client;
use crate::{Cause, Error, Expiry, Result};

/// The bytes that [`Client::set_as`] stores for `value`, for use with any other write.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Bytes> {
    let encoded = rmp_serde::to_vec_named(value);
    encoded.map(Bytes::from).map_err(|error| Error::NotApplied(Cause::Encode(error.to_string())))
}

/// What [`Client::get_as`] makes of `bytes`, for use with any other read.
pub fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T> {
    let undecodable = |reason: String| Error::NotApplied(Cause::Decode(reason));
    let value = rmp_serde::from_read(&mut bytes).map_err(|error| undecodable(error.to_string()))?;
    // Any ASCII text begins with a valid MessagePack number: "42" would pass for 52.
    if bytes.is_empty() { Ok(value) } else { Err(undecodable(format!("{} bytes are left over", bytes.len()))) }
}

impl Client {
    /// The value of `key` as a `T`. A value of another type is an error, not a miss.
    ///
    /// ```
    /// use roundel_client::Expiry;
    /// # roundel_tests::with_client(async |client| {
    /// #[derive(serde::Serialize, serde::Deserialize, Debug, PartialEq)]
    /// struct User { name: String, logins: u32 }
    ///
    /// let ann = User { name: "Ann".into(), logins: 3 };
    /// client.set_as("user:1", &ann, Expiry::Never).await?;
    /// assert_eq!(client.get_as("user:1").await?, Some(ann));
    /// # Ok(()) });
    /// ```
    pub async fn get_as<T: DeserializeOwned>(&self, key: impl AsRef<[u8]>) -> Result<Option<T>> {
        self.get(key).await?.as_deref().map(decode).transpose()
    }

    /// The value of each key as a `T`, in the order given.
    pub async fn get_many_as<T: DeserializeOwned>(&self, keys: &[impl AsRef<[u8]>]) -> Vec<Result<Option<T>>> {
        self.get_many(keys).await.into_iter().map(|value| value?.as_deref().map(decode).transpose()).collect()
    }

    /// Stores `value` as MessagePack.
    pub async fn set_as<T: Serialize + ?Sized>(
        &self,
        key: impl AsRef<[u8]>,
        value: &T,
        expiry: impl Into<Expiry>,
    ) -> Result<()> {
        self.set(key, encode(value)?, expiry).await
    }

    /// [`update`](Self::update) for a typed value.
    ///
    /// ```
    /// # roundel_tests::with_client(async |client| {
    /// let cart = client.update_as("cart:7", |cart: Option<Vec<String>>| {
    ///     let mut cart = cart.unwrap_or_default();
    ///     cart.push("apple".into());
    ///     cart
    /// }).await?;
    /// assert_eq!(cart, ["apple"]);
    /// # Ok(()) });
    /// ```
    pub async fn update_as<T: Serialize + DeserializeOwned>(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<T>) -> T,
    ) -> Result<T> {
        let change = |old: Option<&[u8]>| {
            let new = change(old.map(decode).transpose()?);
            Ok((encode(&new)?, new))
        };
        self.swap_until_stored(key.as_ref(), change).await
    }

    /// [`get_or_try_insert_with`](Self::get_or_try_insert_with) for a typed value.
    pub async fn get_or_try_insert_as<T, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
        compute: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Error>,
        F: Future<Output = Result<T, E>>,
    {
        let compute = || async { Ok::<_, E>(encode(&compute().await?)?) };
        Ok(decode(&self.get_or_try_insert_with(key, expiry, compute).await?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_not_mistaken_for_a_number() {
        assert_eq!(decode(&encode(&42_u64).unwrap()), Ok(42_u64));
        assert!(matches!(decode::<u64>(b"42"), Err(Error::NotApplied(Cause::Decode(_)))));
    }
}
