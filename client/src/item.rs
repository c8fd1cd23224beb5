//! What is read from the store, and what is written to it.

use std::time::Duration;

use bytes::Bytes;

use crate::Expiry;

/// A token that names one version of an item. Every write changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cas(pub u64);

/// A value with all that is kept beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// The stored bytes.
    pub value: Bytes,
    /// A number that the server keeps for the writer. Other memcached clients note their encoding in it.
    pub flags: u32,
    /// The token for [`Write::if_unchanged`].
    pub cas: Cas,
    /// The time left when it was read, or `None` if it never expires.
    pub ttl: Option<Duration>,
    /// Its expiry, in the form to write it back with.
    pub expiry: Expiry,
}

/// A write with every option, for [`Client::write`](crate::Client::write) and
/// [`Client::write_many`](crate::Client::write_many).
///
/// ```
/// use std::time::Duration;
/// use roundel_client::{Write, Written};
/// # roundel_tests::with_client(async |client| {
/// let write = Write::new("greeting", "hello").flags(16).expiry(Duration::from_secs(60)).if_absent();
/// assert!(client.write(write).await?.is_stored());
/// assert_eq!(client.write(write).await?, Written::Exists);
/// # Ok(()) });
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a write does nothing until it is passed to a client"]
pub struct Write<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    pub(crate) flags: u32,
    pub(crate) expiry: Expiry,
    pub(crate) mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Set,
    Add,
    Replace,
    Swap(Cas),
    Append,
    Prepend,
}

impl<'a> Write<'a> {
    /// An unconditional write, with no flags and no expiry.
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: key.as_ref(), value: value.as_ref(), flags: 0, expiry: Expiry::Never, mode: Mode::Set }
    }

    /// The key that it writes.
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// Sets the item's [flags](Item::flags).
    pub fn flags(self, flags: u32) -> Self {
        Self { flags, ..self }
    }

    /// Sets the item's expiry.
    pub fn expiry(self, expiry: impl Into<Expiry>) -> Self {
        Self { expiry: expiry.into(), ..self }
    }

    /// Stores only if the key has no item. A write has one condition: the last one given.
    pub fn if_absent(self) -> Self {
        self.mode(Mode::Add)
    }

    /// Stores only if the key has an item.
    pub fn if_present(self) -> Self {
        self.mode(Mode::Replace)
    }

    /// Stores only if the key's item is still the one that `cas` came from.
    pub fn if_unchanged(self, cas: Cas) -> Self {
        self.mode(Mode::Swap(cas))
    }

    pub(crate) fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }
}

/// What came of a [`Write`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// The value was stored, and has this token.
    Stored(Cas),
    /// Not stored: the key has an item, or another one than was expected.
    Exists,
    /// Not stored: the key has no item.
    Missing,
}

impl Written {
    /// Whether the value was stored.
    pub fn is_stored(self) -> bool {
        matches!(self, Self::Stored(_))
    }
}

/// An item found by a scan, with its key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The item's key.
    pub key: Bytes,
    /// The stored bytes. Empty in a scan of keys alone.
    pub value: Bytes,
    /// The length of the stored bytes, even where they were left out.
    pub length: usize,
    /// The item's [flags](Item::flags).
    pub flags: u32,
    /// Either never, or a time.
    pub expiry: Expiry,
    /// The token for [`Write::if_unchanged`].
    pub cas: Cas,
}
