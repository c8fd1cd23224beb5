//! Why a data command failed. A failure never shares its exit code with a miss.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::archive::ArchiveError;

const FAILED: u8 = 1;
/// A key was missing, or a write's condition did not hold.
const MISS: u8 = 3;
const OUTCOME_UNKNOWN: u8 = 4;

#[derive(Debug, thiserror::Error)]
pub enum DataError {
    #[error(transparent)]
    Client(#[from] roundel_client::Error),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: ArchiveError },
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
    #[error("interrupted")]
    Interrupted,
    #[error("{0}; run the same command with --resume to go on from there")]
    Resumable(Box<DataError>),
    /// A whole sentence, with its remedy.
    #[error("{0}")]
    Cannot(String),
}

impl DataError {
    /// For `map_err` on anything done to the file at `path`.
    pub fn in_file<E: Into<ArchiveError>>(path: &Path) -> impl Fn(E) -> Self {
        move |source| Self::File { path: path.into(), source: source.into() }
    }

    pub fn because(reason: impl ToString) -> Self {
        Self::Cannot(reason.to_string())
    }

    pub fn resumable(self) -> Self {
        Self::Resumable(Box::new(self))
    }

    /// Says what happened, and gives the code to exit with.
    pub fn report(self) -> ExitCode {
        let code = match &self {
            // The reader has all that it wants, as `head` does.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
            Self::Client(error) if error.is_outcome_unknown() => OUTCOME_UNKNOWN,
            _ => FAILED,
        };
        eprintln!("error: {}", crate::cli::printable(&self.to_string()));
        code.into()
    }
}

pub fn success_if(hit: bool) -> ExitCode {
    if hit { ExitCode::SUCCESS } else { MISS.into() }
}
