//! Every setting of a node, declared once. `sources` makes each a variable and a config key too.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{Arg, ArgAction, Args, Command, ValueEnum, value_parser};
use roundel_ring::{MAX_MEMBERS, MAX_REPLICAS, MAX_WEIGHT};

use crate::cli::values::{self, Address};
use crate::settings::{LARGEST_VALUE, Quorum};

pub const CLIENT_PORT: u16 = 11211;
/// UDP for peers, and TCP for the admin API.
pub const PEER_PORT: u16 = 7211;
pub const DATA_DIR: &str = "roundel-data";
/// Below this the program's own code and buffers leave no room for data.
pub const LEAST_MEMORY: u64 = 32 << 20;

const NETWORK: &str = "Addresses";
const CLUSTER: &str = "Cluster";
const LIMITS: &str = "Limits";
const ACCESS: &str = "Access";
const PROCESS: &str = "Process";

#[derive(Args, Debug)]
#[command(args_override_self = true)]
#[command(
    after_help = "Each long flag is also a key in the --config file. A flag beats a variable, which beats the file."
)]
pub struct ServeArgs {
    /// A TOML file of settings, with the names of these flags as its keys
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Holds the node's identity, the cluster map and, without --cache, the data [default: roundel-data]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// Where clients speak the memcached protocol (TCP) [default: 127.0.0.1:11211]
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', help_heading = NETWORK)]
    pub listen: Vec<Address>,
    /// Where other nodes connect (UDP) [default: 127.0.0.1:7211]
    #[arg(long, value_name = "HOST:PORT", help_heading = NETWORK)]
    pub peer_listen: Option<Address>,
    /// HTTP for the admin API, /ready, /metrics and the dashboard (TCP) [default: 127.0.0.1:7211]
    #[arg(long, value_name = "HOST:PORT", help_heading = NETWORK)]
    pub admin_listen: Option<Address>,
    /// Where other nodes reach this one, if not at --peer-listen
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::reachable, help_heading = NETWORK)]
    pub advertise: Option<Address>,
    /// Where clients reach this node, if not at --listen
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::reachable, help_heading = NETWORK)]
    pub advertise_client: Option<Address>,
    /// Serve clients on this Unix socket, and on TCP only if --listen is given too
    #[arg(long, value_name = "PATH", help_heading = NETWORK)]
    pub unix_socket: Option<PathBuf>,
    /// The Unix socket's permissions, in octal
    #[arg(long, value_name = "MODE", default_value = "0700", value_parser = file_mode, help_heading = NETWORK)]
    pub unix_mask: u32,

    /// Peer addresses of nodes in the cluster. Without it, a new data dir founds a cluster
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = Address::reachable, help_heading = CLUSTER)]
    pub join: Vec<Address>,
    /// Found one cluster with the nodes in --join, once N of them answer and none has a cluster
    #[arg(long, value_name = "N", value_parser = count(MAX_MEMBERS as u64), help_heading = CLUSTER)]
    pub bootstrap_expect: Option<usize>,
    /// The cluster secret, of 32 characters or more [default: made once, as `secret` in the data dir]
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    pub secret_file: Option<PathBuf>,
    /// What the status and admin commands call this node [default: made up once]
    #[arg(long, value_parser = values::label, help_heading = CLUSTER)]
    pub name: Option<String>,
    /// The rack or zone. Copies of a key go to different zones where there are enough
    #[arg(long, value_parser = values::label, help_heading = CLUSTER)]
    pub zone: Option<String>,
    /// This node's share of the data, relative to the others', when it joins
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_WEIGHT as i64), help_heading = CLUSTER)]
    pub weight: u32,
    /// Copies of each key. Set when a cluster is founded [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MAX_REPLICAS as i64), help_heading = CLUSTER)]
    pub replicas: Option<u8>,
    /// Keep values in memory only, and evict cold ones. Set when a cluster is founded
    #[arg(long, switch = (), help_heading = CLUSTER)]
    pub cache: Option<bool>,
    /// Replicas that a read waits for: one, quorum, all or a number
    #[arg(long, value_name = "LEVEL", default_value = "quorum", value_parser = read_quorum, help_heading = CLUSTER)]
    pub read_quorum: Quorum,
    /// Replicas that a write waits for: any, one, quorum, all or a number
    #[arg(long, value_name = "LEVEL", default_value = "quorum", help_heading = CLUSTER)]
    pub write_quorum: Quorum,
    /// How long a member may stay down before its copies are rebuilt elsewhere
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = values::duration, help_heading = CLUSTER)]
    pub replace_after: Duration,
    /// Start although the only copy's log is damaged, so that `roundel cluster recover` can save the rest
    #[arg(long, switch = (), help_heading = CLUSTER)]
    pub salvage: Option<bool>,

    /// What the whole process may use, such as 4GiB [default: half of the machine or cgroup]
    #[arg(long, value_name = "SIZE", value_parser = values::size_within(LEAST_MEMORY, 1 << 50), help_heading = LIMITS)]
    pub memory: Option<u64>,
    /// The largest value, not counting its key
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = values::size_within(1 << 10, LARGEST_VALUE as u64), help_heading = LIMITS)]
    pub max_value: u64,
    /// Threads that serve clients and peers [default: the cores that the process may use]
    #[arg(long, value_name = "N", value_parser = count(1024), help_heading = LIMITS)]
    pub threads: Option<usize>,
    /// Clients that may be connected at once [default: 16384, or as many as the open-file limit allows]
    #[arg(long, value_name = "N", value_parser = count(1 << 24), help_heading = LIMITS)]
    pub max_connections: Option<usize>,
    /// With more peers than this, link only to fingers and fellow replicas
    #[arg(long, value_name = "N", default_value_t = 64, help_heading = LIMITS)]
    pub max_links: usize,
    /// Make a full cache refuse writes rather than evict
    #[arg(long, switch = (), help_heading = LIMITS)]
    pub disable_evictions: Option<bool>,

    /// Require clients to log in as a user in this file. `roundel user` edits it; SIGHUP reloads it
    #[arg(long, value_name = "FILE", help_heading = ACCESS)]
    pub users_file: Option<PathBuf>,
    /// Serve clients beyond loopback with no users, so that anyone who can connect can do anything
    #[arg(long, switch = (), help_heading = ACCESS)]
    pub allow_anonymous: Option<bool>,
    /// Require TLS of clients on TCP, with this certificate chain in PEM. SIGHUP reloads it
    #[arg(long, value_name = "FILE", help_heading = ACCESS)]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM [default: the --tls-cert file]
    #[arg(long, value_name = "FILE", help_heading = ACCESS)]
    pub tls_key: Option<PathBuf>,
    /// Refuse flush_all
    #[arg(long, switch = (), help_heading = ACCESS)]
    pub disable_flush_all: Option<bool>,

    /// How the log on standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true, help_heading = PROCESS)]
    pub log_format: LogFormat,
    /// The least that is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", help_heading = PROCESS)]
    pub log_level: tracing::Level,
    /// When started as root, become this system user first
    #[arg(long, value_name = "USER", help_heading = PROCESS)]
    pub run_as: Option<String>,
    /// Keep the process id in this file while running
    #[arg(long, value_name = "FILE", help_heading = PROCESS)]
    pub pid_file: Option<PathBuf>,
    /// Stop when standard input ends, so that the node never outlives the program that started it
    #[arg(long, switch = (), help_heading = PROCESS)]
    pub stop_with_stdin: Option<bool>,
}

impl ServeArgs {
    /// The long name of each setting.
    pub fn names() -> Vec<String> {
        Self::augment_args(Command::new("serve")).get_arguments().filter_map(Arg::get_long).map(String::from).collect()
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

trait Switch {
    /// `--flag` turns it on, and `--flag=false` overrides a variable or the file.
    fn switch(self, _: ()) -> Self;
}

impl Switch for Arg {
    fn switch(self, _: ()) -> Self {
        let optional = self.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true");
        optional.value_parser(BoolishValueParser::new()).value_name("BOOL").hide_possible_values(true)
    }
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn file_mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|&mode| mode <= 0o777);
    mode.ok_or("expected permissions in octal, such as 0660")
}

fn read_quorum(text: &str) -> Result<Quorum, &'static str> {
    text.parse().ok().filter(|&quorum| quorum != Quorum::Any).ok_or("expected one, quorum, all or a number from 1")
}
