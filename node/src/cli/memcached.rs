//! `roundel memcached`: a cache node from memcached's own flags, with their meanings and units.
//!
//! With no word about a cluster it is as self-contained as memcached: it keeps nothing after it
//! exits, and several can run side by side.

use bytesize::ByteSize;
use clap::error::{ContextKind, ErrorKind};
use clap::{ArgAction, Args, Command};

use super::Outcome;
use super::serve::{self, CLIENT_PORT, LEAST_MEMORY, ServeArgs};
use super::values::Address;

const DEFAULT_MEGABYTES: u32 = 64;

/// Settings of `serve` that mean just what a flag of memcached does, with its long name if that differs.
const SHARED_FLAGS: [(&str, char, Option<&str>); 10] = [
    ("listen", 'l', None),
    ("max_connections", 'c', Some("conn-limit")),
    ("max_value", 'I', Some("max-item-size")),
    ("threads", 't', None),
    ("unix_socket", 's', None),
    ("unix_mask", 'a', None),
    ("run_as", 'u', Some("user")),
    ("pid_file", 'P', Some("pidfile")),
    ("disable_evictions", 'M', None),
    ("disable_flush_all", 'F', None),
];

const NO_SLABS: &str = "Roundel has no slab classes to tune; leave it out";
const USERS: &str = "use --users-file, made with `roundel user add`; it serves SASL and text logins";

/// memcached's other flags, and what to do instead.
const UNSUPPORTED_FLAGS: [(&str, &str, &str); 20] = [
    ("-d", "--daemon", "Roundel stays in the foreground; run it under systemd or another supervisor"),
    ("-S", "--enable-sasl", USERS),
    ("-Y", "--auth-file", USERS),
    ("-Z", "--enable-ssl", "use --tls-cert and --tls-key"),
    ("-o", "--extended", "for ssl_chain_cert and ssl_key use --tls-cert and --tls-key; leave the rest out"),
    ("-e", "--memory-file", "to keep data across restarts, run `roundel serve`, which logs it to disk"),
    ("-f", "--slab-growth-factor", NO_SLABS),
    ("-n", "--slab-min-size", NO_SLABS),
    ("-B", "--protocol", "text, meta and binary are always served; leave it out"),
    ("-C", "--disable-cas", "cas tokens take no extra memory; leave it out"),
    ("-R", "--max-reqs-per-event", "connections always take turns; leave it out"),
    ("-b", "--listen-backlog", "set the sysctl net.core.somaxconn instead"),
    ("-k", "--lock-memory", "turn swap off for the service instead, as with systemd's MemorySwapMax=0"),
    ("-L", "--enable-largepages", "set _RJEM_MALLOC_CONF=thp:always in the environment instead"),
    ("-r", "--enable-coredumps", "use `ulimit -c` or systemd's LimitCORE instead"),
    ("-A", "--enable-shutdown", "stop the node with SIGTERM instead"),
    ("-X", "--disable-dumping", "use --users-file; a user can list only the keys that it may read"),
    ("-W", "--disable-watch", "there is no watch command; leave it out"),
    ("-D", "-D", "there are no statistics by prefix; leave it out"),
    ("-V", "--version", "run `roundel --version`"),
];

#[derive(Args)]
pub struct Memcached {
    /// The TCP port, for each address in -l that names none [default: 11211]
    #[arg(short, long)]
    port: Option<u16>,
    /// Megabytes that the process may use [default: 64]
    #[arg(short, long, value_name = "MEGABYTES")]
    memory_limit: Option<u32>,
    /// Only 0 is accepted: clients are not served over UDP
    #[arg(short = 'U', long, value_name = "0", value_parser = no_udp)]
    udp_port: Option<u16>,
    /// Log more; may be repeated
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    node: ServeArgs,
}

fn no_udp(port: &str) -> Result<u16, &'static str> {
    port.parse().ok().filter(|&port| port == 0).ok_or("clients are not served over UDP; pass -U 0 and connect over TCP")
}

pub fn add_short_flags(command: Command) -> Command {
    // Like memcached, it prints nothing unless something is wrong.
    let quiet = command.mut_arg("log_level", |arg| arg.default_value("warn"));
    SHARED_FLAGS.into_iter().fold(quiet, |command, (setting, short, long)| {
        command.mut_arg(setting, |arg| arg.short(short).visible_aliases(long))
    })
}

/// Turns "unexpected argument" into advice, where the argument is one of memcached's.
pub fn explain(error: clap::Error) -> clap::Error {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    match UNSUPPORTED_FLAGS.iter().find(|(short, long, _)| flag == *short || flag == *long) {
        Some((_, _, instead)) if error.kind() == ErrorKind::UnknownArgument => {
            clap::Error::raw(ErrorKind::UnknownArgument, format!("memcached's {flag} is not supported: {instead}\n"))
        }
        _ => error,
    }
}

impl Memcached {
    pub fn run(self) -> Outcome {
        let Self { port, memory_limit, verbose, mut node, udp_port: _ } = self;
        node.log_level = match verbose {
            0 => node.log_level,
            1 => tracing::Level::INFO,
            _ => tracing::Level::DEBUG,
        };
        serve::prepare_process(&node)?;

        if node.cache == Some(false) {
            return Err("`roundel memcached` always runs a cache; for a durable store use `roundel serve`".into());
        }
        node.cache = Some(true);
        if memory_limit.is_some() || node.memory.is_none() {
            let bytes = u64::from(memory_limit.unwrap_or(DEFAULT_MEGABYTES)) << 20;
            if bytes < LEAST_MEMORY {
                tracing::warn!("-m covers the whole process, so it is raised to {}", ByteSize(LEAST_MEMORY));
            }
            node.memory = Some(bytes.max(LEAST_MEMORY));
        }
        node.listen = match port.unwrap_or(CLIENT_PORT) {
            _ if node.unix_socket.is_some() => Vec::new(),
            0 => return Err("-p 0 turns TCP off, which leaves clients no way in; add -s PATH or give a port".into()),
            port if node.listen.is_empty() => vec![Address::loopback(port)],
            port => node.listen.iter().map(|address| address.or_port(port)).collect(),
        };

        let alone = node.join.is_empty()
            && node.peer_listen.is_none()
            && node.advertise.is_none()
            && node.secret_file.is_none();
        let scratch = match alone && node.data_dir.is_none() {
            true => Some(stand_alone(&mut node)?),
            false => None,
        };
        let outcome = serve::run_prepared(node);
        drop(scratch);
        outcome
    }
}

/// Gives the node a temporary data dir, and peer and admin ports that clash with no neighbour's.
fn stand_alone(node: &mut ServeArgs) -> Outcome<tempfile::TempDir> {
    let folder = tempfile::Builder::new().prefix("roundel-").tempdir();
    let folder = folder.map_err(|cause| format!("cannot make a temporary data dir: {cause}; pass --data-dir"))?;
    node.data_dir = Some(folder.path().join("node"));
    node.peer_listen = Some(Address::loopback(0));
    node.admin_listen.get_or_insert(Address::loopback(0));
    Ok(folder)
}
