//! `roundel serve`: checks the settings, claims the data dir and the ports, and runs one node.
//!
//! All that can be wrong with the command is found before the node touches its data.

mod advertise;
mod args;
mod lifecycle;
mod process;
mod sockets;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;

pub use args::{CLIENT_PORT, DATA_DIR, LEAST_MEMORY, PEER_PORT, ServeArgs};
pub use process::Leftover;

use super::{Outcome, sources};
use crate::access::{Access, AccessFiles, TlsFiles};
use crate::host::{FileDisk, available_memory};
use crate::protocol;
use crate::secret::{ClusterSecret, SECRET_FILE_NAME, SecretError};
use crate::settings::{Addresses, Settings};
use sockets::Sockets;

const WHERE_THE_SECRET_IS: &str =
    "the first node keeps it as `secret` in its data dir, unless it was given --secret-file";

#[derive(Debug, thiserror::Error)]
enum SettingsError {
    #[error("--join needs the cluster's secret: {WHERE_THE_SECRET_IS}; copy it here and pass --secret-file")]
    NoSecretToJoin,
    #[error("--join needs the cluster's secret, but {0} does not exist: {WHERE_THE_SECRET_IS}; copy it there")]
    SecretNotCopied(PathBuf),
    #[error("the node in {0} was last run with a --secret-file; pass that file again")]
    SecretForgotten(PathBuf),
    #[error("--users-file requires every client to log in, so --allow-anonymous would do nothing; remove one of them")]
    AnonymousAndUsers,
    #[error("--bootstrap-expect {0} needs the peer addresses of all {0} nodes in --join; give each node the same list")]
    TooFewSeeds(usize),
    #[error("--tls-key needs --tls-cert, the certificate that goes with it")]
    KeyWithoutCertificate,
    #[error("--max-value {0} needs at least four times as much --memory, which is {1}; raise one or lower the other")]
    ValueTooLargeForMemory(ByteSize, ByteSize),
}

/// Half of what the machine or cgroup has.
pub fn default_memory() -> u64 {
    available_memory().map_or(Settings::default().memory, |available| available / 2).max(LEAST_MEMORY)
}

pub fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Whether a node has ever run in `data_dir`.
pub fn holds_a_node(data_dir: &Path) -> bool {
    let mut files = std::fs::read_dir(data_dir).into_iter().flatten().flatten();
    files.any(|file| file.path().file_stem().is_some_and(|stem| stem == crate::node::saved::FILE))
}

pub fn run(args: ServeArgs) -> Outcome {
    prepare_process(&args)?;
    run_prepared(args)
}

/// Takes on the user and the log that `args` ask for. May start the program again.
pub fn prepare_process(args: &ServeArgs) -> Outcome {
    args.run_as.as_deref().map(process::become_user).transpose()?;
    process::start_log(args.log_format, args.log_level);
    Ok(())
}

pub fn run_prepared(args: ServeArgs) -> Outcome {
    for (variable, meant) in sources::misspelt_variables(&ServeArgs::names()) {
        tracing::warn!("{variable} is not a setting and is ignored; did you mean {meant}?");
    }
    let mut settings = settings(&args)?;
    let client_addresses = sockets::client_addresses(&args)?;
    let access = Access::open(access_files(&args)?)?;

    let data_dir = args.data_dir.clone().unwrap_or(DATA_DIR.into());
    let disk = FileDisk::open(&data_dir)?;
    let sockets = Sockets::bind(&args, &client_addresses)?;
    let secret = secret(&args, &data_dir)?;
    let _pid_file = args.pid_file.as_deref().map(process::write_pid_file).transpose()?;
    let bound = advertise::Bound {
        peer: sockets.peer.local_addr()?,
        client: sockets.clients.first_address(),
        admin: sockets.admin.local_addr()?,
    };
    settings.addresses = advertise::addresses(&args, &bound);

    let options = protocol::Options {
        max_connections: process::connection_limit(args.max_connections),
        flush_enabled: args.disable_flush_all != Some(true),
        access: Arc::new(access.with_operator(&secret.admin_token())),
        ..protocol::Options::new(&settings)
    };
    let runtime = process::runtime(settings.threads)?;
    let stop_with_stdin = args.stop_with_stdin == Some(true);
    let parts = lifecycle::Parts { settings, options, disk, sockets, secret, stop_with_stdin };
    let outcome = runtime.block_on(lifecycle::run(parts));
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

fn settings(args: &ServeArgs) -> Result<Settings, SettingsError> {
    let memory = args.memory.unwrap_or_else(default_memory);
    if args.max_value > memory / 4 {
        return Err(SettingsError::ValueTooLargeForMemory(ByteSize(args.max_value), ByteSize(memory)));
    }
    if let Some(available) = available_memory().filter(|&available| memory > available) {
        tracing::warn!(available = %ByteSize(available), "--memory is more than the machine or cgroup has");
    }
    // A node may leave itself out of its list.
    if let Some(expected) = args.bootstrap_expect.filter(|&expected| expected > args.join.len() + 1) {
        return Err(SettingsError::TooFewSeeds(expected));
    }
    Ok(Settings {
        name: args.name.clone(),
        zone: args.zone.clone().unwrap_or_default(),
        weight: args.weight,
        addresses: Addresses::default(),
        seeds: args.join.iter().map(|seed| seed.or_port(PEER_PORT).to_string()).collect(),
        bootstrap_expect: args.bootstrap_expect,
        salvage: args.salvage == Some(true),
        replicas: args.replicas,
        cache: args.cache,
        evict: args.disable_evictions != Some(true),
        read_quorum: args.read_quorum,
        write_quorum: args.write_quorum,
        memory,
        max_value: args.max_value as usize,
        threads: args.threads.unwrap_or_else(usable_cores),
        max_links: args.max_links,
        replace_after: args.replace_after,
    })
}

fn access_files(args: &ServeArgs) -> Result<AccessFiles, SettingsError> {
    if args.users_file.is_some() && args.allow_anonymous == Some(true) {
        return Err(SettingsError::AnonymousAndUsers);
    }
    let tls = match (&args.tls_cert, &args.tls_key) {
        (Some(certificate), key) => {
            Some(TlsFiles { certificate: certificate.clone(), key: key.as_ref().unwrap_or(certificate).clone() })
        }
        (None, Some(_)) => return Err(SettingsError::KeyWithoutCertificate),
        (None, None) => None,
    };
    Ok(AccessFiles { users: args.users_file.clone(), tls })
}

/// A secret is made only for a cluster that is being founded: any other would match no peer's.
fn secret(args: &ServeArgs, data_dir: &Path) -> Outcome<ClusterSecret> {
    let path = args.secret_file.clone().unwrap_or_else(|| data_dir.join(SECRET_FILE_NAME));
    let (named, joining) = (args.secret_file.is_some(), !args.join.is_empty());
    match ClusterSecret::load(&path) {
        Err(SecretError::Missing(path)) if named && joining => Err(SettingsError::SecretNotCopied(path).into()),
        Err(SecretError::Missing(_)) if !named && holds_a_node(data_dir) => {
            Err(SettingsError::SecretForgotten(data_dir.to_owned()).into())
        }
        Err(SecretError::Missing(_)) if joining => Err(SettingsError::NoSecretToJoin.into()),
        Err(SecretError::Missing(_)) if !named => Ok(ClusterSecret::load_or_create(&path)?),
        loaded => Ok(loaded?),
    }
}
