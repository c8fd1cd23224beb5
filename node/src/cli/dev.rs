//! `roundel dev`: a local cluster of real `roundel serve` processes, made to be tried and broken.
//!
//! The nodes never outlive it, even if it is killed. Their data stays for the next run.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use futures_util::future::{join_all, select_all};
use tokio::process::{Child, ChildStdin, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::serve::{self, CLIENT_PORT, LEAST_MEMORY, Leftover, PEER_PORT};
use super::signals::StopRequests;
use super::values::{self, Address};
use super::{Outcome, cluster, shell_word};
use crate::admin::AdminClient;
use crate::host::FileDisk;
use crate::secret::{ClusterSecret, SECRET_FILE_NAME};

pub const DEV_DIR: &str = "roundel-dev";
/// Tells admin commands where the nodes are. Locked while `dev` runs.
pub const ADMIN_ADDRESSES_FILE: &str = "admin-addresses";

const MOST_NODES: u16 = 64;
const START_DEADLINE: Duration = Duration::from_secs(60);
const STOP_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Dev {
    /// How many nodes to run [default: 3, or as many as last time]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MOST_NODES.into()))]
    nodes: Option<u16>,
    /// The first node's memcached port; the others count up from it
    #[arg(long, default_value_t = CLIENT_PORT, value_parser = first_port())]
    port: u16,
    /// The first node's peer and admin port; the others count up from it
    #[arg(long, value_name = "PORT", default_value_t = PEER_PORT, value_parser = first_port())]
    peer_port: u16,
    /// Where the nodes keep their data and logs
    #[arg(long, value_name = "DIR", default_value = DEV_DIR)]
    data_dir: PathBuf,
    /// Memory for all the nodes together [default: half of the machine or cgroup]
    #[arg(long, value_name = "SIZE", value_parser = values::size_within(LEAST_MEMORY, 1 << 50))]
    memory: Option<u64>,
    /// Keep values in memory only, and evict cold ones
    #[arg(long)]
    cache: bool,
    /// Stop when standard input ends
    #[arg(long)]
    stop_with_stdin: bool,
    /// More flags for each node's `roundel serve`
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<OsString>,
}

fn first_port() -> clap::builder::RangedI64ValueParser<u16> {
    value_parser!(u16).range(1..=(u16::MAX - MOST_NODES).into())
}

#[derive(Debug, thiserror::Error)]
enum DevError {
    #[error("`roundel dev` is already running in {0}; stop it, or pass another --data-dir, --port and --peer-port")]
    AlreadyRunning(PathBuf),
    #[error("{0} holds a cluster of {1} nodes; run with --nodes {1}, or delete that folder to start afresh")]
    TooFewNodes(PathBuf, u16),
    #[error("port {0} is already in use; stop what listens there, or choose another {1}")]
    PortTaken(u16, &'static str),
    #[error("{0} did not start: {1}")]
    Failed(String, String),
    #[error("the nodes did not form a cluster: {0}; see the logs in {1}, or delete that folder to start afresh")]
    Unsettled(String, PathBuf),
}

struct Member {
    name: String,
    client: Address,
    /// Its peer address on UDP, and its admin address on TCP.
    peer: Address,
    data_dir: PathBuf,
    log: PathBuf,
    /// Closing the pipe stops the node.
    process: Option<(Child, Option<ChildStdin>)>,
}

impl Dev {
    pub fn run(self) -> Outcome {
        let _lock = FileDisk::open(&self.data_dir).map_err(|error| match error {
            crate::host::DataDirError::InUse(folder) => DevError::AlreadyRunning(folder).into(),
            other => Box::<dyn std::error::Error + Send + Sync>::from(other),
        })?;
        let mut members = self.members()?;
        ClusterSecret::load_or_create(&self.data_dir.join(SECRET_FILE_NAME))?;
        let addresses = Leftover(self.data_dir.join(ADMIN_ADDRESSES_FILE));
        let mut addresses_file = File::create(&addresses.0)?;
        members.iter().try_for_each(|member| writeln!(addresses_file, "{}", member.peer))?;
        addresses_file.lock()?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            let mut stop = StopRequests::listen(self.stop_with_stdin)?;
            let outcome = tokio::select! {
                biased;
                _ = stop.next() => Ok(()),
                failure = self.supervise(&mut members) => failure,
            };
            join_all(members.iter_mut().map(Member::stop)).await;
            outcome
        });
        runtime.shutdown_background();
        outcome?;
        Ok(writeln!(
            io::stdout(),
            "\nStopped. Run it again to carry on, or delete {} to start afresh.",
            self.data_dir.display()
        )?)
    }

    fn members(&self) -> Result<Vec<Member>, DevError> {
        let member = |index: u16| {
            let name = format!("n{}", index + 1);
            Member {
                client: Address::loopback(self.port + index),
                peer: Address::loopback(self.peer_port + index),
                data_dir: self.data_dir.join(&name),
                log: self.data_dir.join(format!("{name}.log")),
                process: None,
                name,
            }
        };
        let earlier = (0..MOST_NODES).rfind(|&index| member(index).has_run()).map(|index| index + 1);
        let count = self.nodes.or(earlier).unwrap_or(3);
        if let Some(earlier) = earlier.filter(|&earlier| count < earlier) {
            return Err(DevError::TooFewNodes(self.data_dir.clone(), earlier));
        }
        // Checked here so that the remedy names a flag of `dev`, and before any node has joined.
        for (first, flag) in [(self.port, "--port"), (self.peer_port, "--peer-port")] {
            let taken = (first..first + count).find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_err());
            taken.map_or(Ok(()), |port| Err(DevError::PortTaken(port, flag)))?;
        }
        Ok((0..count).map(member).collect())
    }

    /// Returns only with an error.
    async fn supervise(&self, members: &mut [Member]) -> Outcome {
        let total = members.len();
        let mut revivals = signal(SignalKind::user_defined1())?;
        if !members.iter().any(Member::has_run) {
            // With nobody else to join, the first node founds the cluster.
            self.start_stopped(&mut members[..1], total)?;
            self.form_cluster(&mut members[..1]).await?;
        }
        self.start_stopped(members, total)?;
        self.form_cluster(members).await?;
        self.welcome(members)?;
        loop {
            tokio::select! {
                biased;
                (name, cause) = next_exit(members) => {
                    let pid = std::process::id();
                    writeln!(io::stdout(), "\n{name} is down: {cause}. To bring it back:\n  kill -USR1 {pid}")?;
                }
                _ = revivals.recv() => {
                    for index in self.start_stopped(members, total)? {
                        writeln!(io::stdout(), "{} is starting again as pid {}.", members[index].name, members[index].pid())?;
                    }
                }
            }
        }
    }

    /// Starts every node that is not running, and returns their places.
    fn start_stopped(&self, members: &mut [Member], total: usize) -> io::Result<Vec<usize>> {
        let stopped: Vec<_> = (0..members.len()).filter(|&index| members[index].process.is_none()).collect();
        for &index in &stopped {
            let others = members.iter().filter(|other| other.name != members[index].name);
            let seeds: Vec<_> = others.map(|other| other.peer.to_string()).collect();
            let mut command = self.command(&members[index], total)?;
            if !seeds.is_empty() {
                command.args(["--join", &seeds.join(",")]);
            }
            let mut child = command.args(&self.flags).spawn()?;
            let pipe = child.stdin.take();
            members[index].process = Some((child, pipe));
        }
        Ok(stopped)
    }

    fn command(&self, member: &Member, count: usize) -> io::Result<Command> {
        let memory = (self.memory.unwrap_or_else(serve::default_memory) / count as u64).max(LEAST_MEMORY);
        let log = File::options().create(true).append(true).open(&member.log)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--stop-with-stdin", "--name", &member.name]).args(self.cache.then_some("--cache"));
        command.args(["--listen", &member.client.to_string()]);
        command.args(["--peer-listen", &member.peer.to_string(), "--admin-listen", &member.peer.to_string()]);
        command.args([
            "--memory",
            &memory.to_string(),
            "--threads",
            &(serve::usable_cores() / count).max(1).to_string(),
        ]);
        command.arg("--data-dir").arg(&member.data_dir).arg("--secret-file").arg(self.data_dir.join(SECRET_FILE_NAME));
        // Variables meant for a real node must not make these join its cluster.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ROUNDEL_")) {
            command.env_remove(name);
        }
        // In a group of its own, a node does not get the terminal's Ctrl-C as well as our request.
        command.process_group(0).kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        Ok(command)
    }

    async fn form_cluster(&self, members: &mut [Member]) -> Outcome {
        let (count, began) = (members.len(), Instant::now());
        let client = AdminClient::new(members.iter().map(|member| member.peer.to_string()).collect(), None);
        loop {
            let client = client.clone();
            let check = async {
                sleep(Duration::from_millis(50)).await;
                tokio::task::spawn_blocking(move || cluster::wait::obstacle(&client, Some(count))).await
            };
            tokio::select! {
                biased;
                (name, cause) = next_exit(members) => return Err(DevError::Failed(name, cause).into()),
                obstacle = check => match obstacle? {
                    None => return Ok(()),
                    Some(obstacle) if began.elapsed() > START_DEADLINE => {
                        return Err(DevError::Unsettled(obstacle, self.data_dir.clone()).into());
                    }
                    Some(_) => {}
                },
            }
        }
    }

    fn welcome(&self, members: &[Member]) -> io::Result<()> {
        let (first, last) = (&members[0], &members[members.len() - 1]);
        let program = shell_word(std::env::args_os().next().unwrap_or_default().display());
        let target = match self.data_dir == Path::new(DEV_DIR) {
            true => String::new(),
            false => format!(" --node {}", last.peer),
        };
        let mut out = io::stdout().lock();
        writeln!(out, "Roundel is running. Its data and logs are in {}.\n", self.data_dir.display())?;
        for member in members {
            let Member { name, client, peer, .. } = member;
            writeln!(out, "  {name:<3} memcached {client}   dashboard http://{peer}   pid {}", member.pid())?;
        }
        writeln!(out, "\nPoint any memcached client at any node. Or, in another terminal:\n")?;
        writeln!(out, "  {program} set greeting hello{target}")?;
        if members.len() >= 3 {
            writeln!(out, "  kill -9 {}   # {}", first.pid(), first.name)?;
        }
        writeln!(out, "  {program} get greeting{target}")?;
        writeln!(out, "  {program} cluster status{target}")?;
        writeln!(out, "\nCtrl-C stops the cluster.")
    }
}

/// Waits for a running node to end, and returns its name and the cause. Cancel-safe.
async fn next_exit(members: &mut [Member]) -> (String, String) {
    let running = members.iter_mut().filter(|member| member.process.is_some());
    let exits: Vec<_> = running.map(|member| Box::pin(member.exit())).collect();
    if exits.is_empty() { std::future::pending().await } else { select_all(exits).await.0 }
}

impl Member {
    fn has_run(&self) -> bool {
        serve::holds_a_node(&self.data_dir)
    }

    fn pid(&self) -> u32 {
        self.process.as_ref().and_then(|(child, _)| child.id()).unwrap_or_default()
    }

    async fn exit(&mut self) -> (String, String) {
        let (child, _) = self.process.as_mut().expect("only running nodes are waited for");
        let status = child.wait().await;
        self.process = None;
        (self.name.clone(), status.map_or_else(|error| error.to_string(), |status| self.cause(status)))
    }

    fn cause(&self, status: ExitStatus) -> String {
        match status.signal() {
            Some(signal) => format!("it was killed by signal {signal}"),
            None if status.success() => "it was stopped".into(),
            None => last_error(&self.log).unwrap_or_else(|| format!("see {}", self.log.display())),
        }
    }

    async fn stop(&mut self) {
        if let Some((mut child, pipe)) = self.process.take() {
            drop(pipe);
            if timeout(STOP_DEADLINE, child.wait()).await.is_err() {
                let _ = child.kill().await;
            }
        }
    }
}

fn last_error(log: &Path) -> Option<String> {
    let (mut file, mut tail) = (File::open(log).ok()?, Vec::new());
    file.seek(SeekFrom::Start(fs::metadata(log).ok()?.len().saturating_sub(1024))).ok()?;
    file.read_to_end(&mut tail).ok()?;
    String::from_utf8_lossy(&tail).lines().rev().find_map(|line| line.strip_prefix("error: ")).map(String::from)
}
