//! One flat directory of files.
//!
//! What is written may be lost, whole or in part, until its file is synced. A file that was
//! created, renamed or removed may be as it was before until the directory is synced.
//!
//! The futures here may block the thread that polls them, so they belong in a job given to
//! [`Disk::spawn`], never on a thread that serves requests.

use std::io;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

/// One disk operation.
pub type Io<'a, T> = BoxFuture<'a, io::Result<T>>;

pub trait Disk: Send + Sync + 'static {
    /// Runs `job` to its end where it may block. It can use tokio's timers and channels.
    fn spawn(&self, job: BoxFuture<'static, ()>);

    /// How to name the file to an operator.
    fn path(&self, name: &str) -> String;

    /// The names of the files, in order.
    fn list(&self) -> Io<'_, Vec<String>>;

    /// Opens a file that exists, for reading and writing.
    fn open<'a>(&'a self, name: &'a str) -> Io<'a, Box<dyn DiskFile>>;

    /// Makes an empty file, or empties the one of that name.
    fn create<'a>(&'a self, name: &'a str) -> Io<'a, Box<dyn DiskFile>>;

    /// Atomic. Replaces any file called `to`, and leaves open files usable.
    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()>;

    /// Succeeds if there is no such file.
    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()>;

    fn sync_directory(&self) -> Io<'_, ()>;

    /// Bytes that this user may still write to the filesystem.
    fn free_space(&self) -> Io<'_, u64>;
}

pub trait DiskFile: Send + Sync {
    fn read_all(&self) -> Io<'_, Vec<u8>>;

    /// Gives `length` bytes, or fewer if the file ends first.
    fn read_at(&self, offset: u64, length: usize) -> Io<'_, Vec<u8>> {
        Box::pin(async move {
            let all = self.read_all().await?;
            let rest = all.get(offset as usize..).unwrap_or_default();
            Ok(rest[..length.min(rest.len())].to_vec())
        })
    }

    /// Writes all of `bytes`, growing the file if need be. After an error, any part may be there.
    fn write_at<'a>(&'a self, offset: u64, bytes: &'a [u8]) -> Io<'a, ()>;

    /// Grows the file to at least `length` with zeros, and takes the space for them now.
    fn allocate(&self, length: u64) -> Io<'_, ()>;

    fn truncate(&self, length: u64) -> Io<'_, ()>;

    /// Makes the contents and length durable. After an error, what was written since the last
    /// sync may never reach the disk, even if a later sync succeeds.
    fn sync(&self) -> Io<'_, ()>;
}

impl dyn Disk {
    /// Runs `job` where it may block and waits for its result. The job goes on if this is dropped.
    pub async fn run<T: Send + 'static>(&self, job: impl Future<Output = T> + Send + 'static) -> T {
        let (done, result) = oneshot::channel();
        self.spawn(Box::pin(async move {
            let _ = done.send(job.await);
        }));
        match result.await {
            Ok(result) => result,
            // Only the end of the process cuts a job short, and that ends the caller too.
            Err(_) => std::future::pending().await,
        }
    }
}

/// A disk operation that failed, and on what.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path}: {cause}")]
pub struct DiskError {
    action: &'static str,
    path: String,
    cause: io::Error,
}

impl DiskError {
    /// For `map_err`: blames the failure to `action` on the file called `name`.
    pub fn of(disk: &dyn Disk, action: &'static str, name: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self { action, path: disk.path(name), cause }
    }

    /// Whether freeing space is the remedy.
    pub fn is_full(&self) -> bool {
        matches!(self.cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}
