//! Why a call failed, and what became of it.

/// What every fallible call returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. It is always one of two kinds, and never stands for a miss.
///
/// The client has already repeated whatever was safe to repeat, until the deadline.
///
/// ```
/// use roundel_client::{Error, Expiry};
/// # roundel_tests::with_client(async |client| {
/// match client.set("order:7", "paid", Expiry::Never).await {
///     Ok(()) => println!("stored"),
///     Err(Error::NotApplied(cause)) => println!("nothing changed: {cause}"),
///     Err(Error::OutcomeUnknown(cause)) => println!("read the key to find out: {cause}"),
/// }
/// # Ok(()) });
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The call took no effect and never will, so it is safe to repeat. A failed read is always this.
    #[error("not applied: {0}")]
    NotApplied(Cause),
    /// The write may have taken effect or may yet, once at most.
    #[error("outcome unknown: {0}")]
    OutcomeUnknown(Cause),
}

impl Error {
    /// What went wrong.
    pub fn cause(&self) -> &Cause {
        let (Self::NotApplied(cause) | Self::OutcomeUnknown(cause)) = self;
        cause
    }

    /// Whether the write may have taken effect.
    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self, Self::OutcomeUnknown(_))
    }
}

/// What went wrong in a failed call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The key is empty or too long. Holds its length.
    #[error("a key must be 1 to 250 bytes long, and this one is {0}")]
    KeyLength(usize),
    /// An address, a user name or a certificate given to the [`Builder`](crate::Builder) is unusable.
    #[error("{0}")]
    Configuration(String),
    /// No connection could be made, or the one in use broke.
    #[error("{0}")]
    Connection(String),
    /// The server wants a login, or refused the one given.
    #[error("{0}")]
    Login(String),
    /// The deadline passed. Holds the address of the node that was being waited for.
    #[error("no answer from {0} in time")]
    Deadline(String),
    /// Too many calls are already waiting for one node. Holds its address.
    #[error("too many calls are waiting for {0}")]
    Overloaded(String),
    /// The cluster could not run the command for now, as when too few replicas are up.
    #[error("{0}")]
    Unavailable(String),
    /// The cluster is at its memory or disk limit. Reads and deletes still work.
    #[error("{0}")]
    Full(String),
    /// The value is over the server's limit. A cache also drops the key's old value, as memcached does.
    #[error("the value is larger than the server's --max-value")]
    ValueTooLarge,
    /// The server will not run this command: the user may not, or a counter holds no number.
    #[error("the server refused the command: {0}")]
    Refused(String),
    /// The server's reply made no sense.
    #[error("{0}")]
    Protocol(String),
    /// A typed value could not be written as MessagePack.
    #[error("cannot encode the value: {0}")]
    Encode(String),
    /// The stored value is not MessagePack of the type asked for.
    #[error("the stored value is not of the type asked for: {0}")]
    Decode(String),
}

impl Cause {
    /// Whether the same call may succeed shortly with nobody stepping in.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Connection(_) | Self::Deadline(_) | Self::Overloaded(_) | Self::Unavailable(_))
    }
}
