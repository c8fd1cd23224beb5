//! The commands that read and write data. All go through `roundel-client`, as any application would.

mod archive;
mod backup;
mod bench;
mod error;
mod import;
mod keys;
mod load;
mod metadump;
mod progress;
mod restore;
mod scan;
mod target;
mod text;

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use error::DataError;
use rustix::fs::{Mode, OFlags};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the values of keys
    Get(keys::Get),
    /// Store a value
    Set(keys::Set),
    /// Delete keys, or all under a prefix
    Delete(keys::Delete),
    /// Add to a counter and print it
    Incr(keys::Incr),
    /// List the keys under a prefix
    Scan(scan::Scan),
    /// Copy a running cluster's data to a file
    Backup(backup::Backup),
    /// Check a backup, then write its items to a cluster
    Restore(restore::Restore),
    /// Copy a running memcached into the cluster
    Import(import::Import),
    /// Put load on a cluster and report throughput and latency
    Bench(bench::Bench),
}

impl Command {
    /// The command itself runs on the calling thread, where it may block on files and pipes. The
    /// client's connections run on the runtime's own threads meanwhile.
    pub fn run(self) -> ExitCode {
        let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8));
        let outcome = match tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build() {
            Ok(runtime) => runtime.block_on(self.execute()),
            Err(error) => Err(DataError::Cannot(format!("cannot start threads: {error}"))),
        };
        outcome.unwrap_or_else(DataError::report)
    }

    async fn execute(self) -> Result<ExitCode, DataError> {
        match self {
            Self::Get(get) => get.run().await,
            Self::Set(set) => set.run().await,
            Self::Delete(delete) => delete.run().await,
            Self::Incr(incr) => incr.run().await,
            Self::Scan(scan) => scan.run().await,
            Self::Backup(backup) => backup.run().await,
            Self::Restore(restore) => restore.run().await,
            Self::Import(import) => import.run().await,
            Self::Bench(bench) => bench.run().await,
        }
    }
}

/// Lets Ctrl-C end `work` with an error, so that the user can be told how to go on.
async fn unless_interrupted<T>(work: impl Future<Output = Result<T, DataError>>) -> Result<T, DataError> {
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Err(DataError::Interrupted),
        outcome = work => outcome,
    }
}

/// Opens or creates a working file that only its owner can read. Its name is easy to guess, so a
/// symbolic link in its place is refused.
fn open_private(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?.into())
}
