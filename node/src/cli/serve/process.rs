//! What a node asks of the operating system: its user, its limits, its log and its pid file.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use super::args::LogFormat;
use crate::protocol::Options;

/// Descriptors kept back from clients, for the log's segments, listeners and admin connections.
const OWN_DESCRIPTORS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("there is no system user {0:?} to run as; create it, or name another")]
    NoSuchUser(String),
    #[error("cannot run as the system user {0:?}: {1}")]
    CannotBecome(String, io::Error),
    #[error("cannot write the pid file {0}: {1}")]
    PidFile(PathBuf, io::Error),
}

/// Starts this same command again as `name`, in place of this process and without root's groups.
/// Like memcached, does nothing unless run as root.
pub fn become_user(name: &str) -> Result<(), ProcessError> {
    if !geteuid().is_root() {
        return Ok(());
    }
    let user = uzers::get_user_by_name(name).ok_or_else(|| ProcessError::NoSuchUser(name.to_owned()))?;
    if user.uid() == 0 {
        return Ok(());
    }
    let failed = |cause| ProcessError::CannotBecome(name.to_owned(), cause);
    let words: Vec<_> = env::args_os().collect();
    let again = |program: &Path| {
        Command::new(program).arg0(&words[0]).args(&words[1..]).gid(user.primary_group_id()).uid(user.uid()).exec()
    };
    let refusal = again(&env::current_exe().map_err(failed)?);
    // The program may lie in a folder that the user cannot enter.
    let _ = again(Path::new("/proc/self/exe"));
    Err(failed(refusal))
}

/// Raises the open-file limit as far as it goes, and returns how many clients to allow.
pub fn connection_limit(wanted: Option<usize>) -> usize {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
    let possible = files.saturating_sub(OWN_DESCRIPTORS).max(files / 2);
    if wanted.is_some_and(|wanted| wanted > possible) {
        tracing::warn!(possible, "the open-file limit allows fewer clients than --max-connections; raise `ulimit -Hn`");
    }
    wanted.unwrap_or(Options::DEFAULT_MAX_CONNECTIONS).min(possible)
}

pub fn start_log(format: LogFormat, level: tracing::Level) {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level).with_target(false);
    // Reporting a failed write would mean writing again, and panicking when that fails too.
    let log = log.log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

pub fn runtime(threads: usize) -> io::Result<Runtime> {
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).max_blocking_threads(16).thread_name("roundel").enable_all().build()
}

pub fn write_pid_file(path: &Path) -> Result<Leftover, ProcessError> {
    let written = fs::write(path, format!("{}\n", std::process::id()));
    written.map(|()| Leftover(path.to_owned())).map_err(|cause| ProcessError::PidFile(path.to_owned(), cause))
}

/// A file that means something only while this process runs, and is removed when it stops.
pub struct Leftover(pub PathBuf);

impl Drop for Leftover {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
