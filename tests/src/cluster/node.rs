//! One `roundel serve` process, which keeps its ports and data dir across restarts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;

use super::program::{read_log, show_if_failing};
use super::{Finished, Ports, Process, TextClient, http, roundel, run, wait_until};

pub struct Node {
    pub name: String,
    /// The memcached port.
    pub address: String,
    pub peer: String,
    pub admin: String,
    pub data_dir: PathBuf,
    /// What follows the name, addresses and data dir on the command line, and so overrides them.
    pub flags: Vec<String>,
    log: PathBuf,
    process: Option<Process>,
    paused: bool,
    _ports: Ports,
}

impl Node {
    pub(super) fn new(name: String, folder: &Path) -> Self {
        let ports = Ports::reserve(2);
        Self {
            address: ports.address(0),
            peer: ports.address(1),
            admin: ports.address(1),
            data_dir: folder.join(&name),
            flags: ["--memory", "512MiB"].map(String::from).into(),
            log: folder.join(format!("{name}.log")),
            process: None,
            paused: false,
            _ports: ports,
            name,
        }
    }

    pub fn command(&self) -> Command {
        let mut command = roundel(&["serve", "--name", &self.name, "--listen", &self.address]);
        command.args(["--peer-listen", &self.peer, "--admin-listen", &self.admin]);
        command.arg("--data-dir").arg(&self.data_dir).args(&self.flags);
        command
    }

    /// Starts the process and waits until it is ready.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_ready();
    }

    /// Starts the process without waiting, as when several nodes need each other to get ready.
    pub fn spawn(&mut self) {
        self.spawn_as(self.command());
    }

    /// Like [`Self::spawn`], with a `serve` or `memcached` command line of the caller's own.
    pub fn spawn_as(&mut self, mut command: Command) {
        assert!(self.process.is_none(), "{} is already running", self.name);
        self.process = Some(Process::start(command.arg("--stop-with-stdin"), &self.log));
        self.paused = false;
    }

    /// Runs a node that is expected to refuse to start.
    #[track_caller]
    pub fn run_to_exit(&self) -> Finished {
        run(&mut self.command())
    }

    #[track_caller]
    pub fn wait_ready(&mut self) {
        wait_until(&format!("{} is ready", self.name), || {
            let exit = self.process().exit_status();
            assert!(exit.is_none(), "{} ended with {exit:?}", self.name);
            self.is_ready()
        });
    }

    pub fn is_ready(&self) -> bool {
        http(&self.admin, "GET /ready", &[], "").is_ok_and(|(status, _)| status == 200)
    }

    /// Whether it was started, and has not been stopped, paused or waited for since.
    pub fn is_running(&self) -> bool {
        self.process.is_some() && !self.paused
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// SIGTERM. Checks that the node then exits with 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait_exit();
        assert!(status.success(), "{} ended with {status}", self.name);
    }

    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        let status = self.process().wait();
        self.process = None;
        status
    }

    /// `kill -9`, then [`Self::start`].
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// SIGSTOP: the node keeps its sockets and answers nothing.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        self.paused = true;
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
        self.paused = false;
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process().signal(signal);
    }

    /// Kills the node and loses its disk.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.data_dir).unwrap();
    }

    #[track_caller]
    pub fn client(&self) -> TextClient {
        TextClient::connect(&self.address).unwrap()
    }

    /// All that the node has logged, over all its runs.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the node is not running").pid()
    }

    pub fn resident_bytes(&self) -> u64 {
        super::resident(self.pid())
    }

    #[track_caller]
    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the node is not running")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A running process shows its own log.
        if self.process.is_none() {
            show_if_failing(&self.log);
        }
    }
}
