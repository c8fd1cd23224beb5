//! Finds the `roundel` program, and runs it to its end or in the background.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, thread};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::wait_until;

/// Until it has begun its own program, a child holds a copy of every socket of this process.
pub(super) static SPAWNING: Mutex<()> = Mutex::new(());

/// `ROUNDEL_BIN`, or else the program that Cargo built with the running test.
///
/// Cargo builds a package's programs before its tests, but never another package's. So this
/// package builds the same `main.rs` under a name of its own.
pub fn binary() -> PathBuf {
    if let Some(chosen) = env::var_os("ROUNDEL_BIN") {
        return fs::canonicalize(chosen).expect("ROUNDEL_BIN must name the program by its absolute path");
    }
    let test = env::current_exe().unwrap();
    // A doctest runs from a temporary folder, and finds the build only by its library path.
    let libraries = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders: Vec<_> = test.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&libraries)).collect();
    let mut candidates = folders.iter().flat_map(|folder| folder.ancestors().take(2));
    candidates
        .find_map(|folder| Some(folder.join("roundel-under-test")).filter(|program| program.is_file()))
        .expect("run `cargo build --workspace` with this profile first, or set ROUNDEL_BIN")
}

/// `roundel WORDS`, with none of the `ROUNDEL_*` variables of whoever runs the tests.
pub fn roundel(words: &[impl AsRef<str>]) -> Command {
    let mut command = Command::new(binary());
    command.arg0("roundel").args(words.iter().map(AsRef::as_ref));
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ROUNDEL_")) {
        command.env_remove(name);
    }
    command
}

/// Runs any command to its end, with nothing on its standard input.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    run_with_input(command, b"")
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: &[u8]) -> Finished {
    let [mut stdin, mut stdout, mut stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let status = Process::spawn(command, None).wait();
    let read = |file: &mut File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    Finished { status, stdout: read(&mut stdout), stderr: read(&mut stderr) }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The output of a command that must have worked.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// Checks that the command failed, and with one line of error that has each of `phrases`.
    #[track_caller]
    pub fn failure(self, phrases: &[&str]) -> String {
        let errors: Vec<_> = self.stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(matches!(self.status.code(), Some(1 | 2)) && errors.len() == 1, "{self:#?}");
        assert!(phrases.iter().all(|phrase| errors[0].contains(phrase)), "expected {phrases:?} in {self:#?}");
        errors[0].to_owned()
    }
}

/// A child that is killed when this is dropped.
pub struct Process {
    child: Child,
    log: Option<PathBuf>,
}

impl Process {
    /// Runs `command` with its output appended to `log`. Given `--stop-with-stdin`, a `roundel`
    /// also ends when the test is killed: its own process group gets it woken if it was paused.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let output = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output).process_group(0);
        Self::spawn(command, Some(log.to_owned()))
    }

    fn spawn(command: &mut Command, log: Option<PathBuf>) -> Self {
        let _spawning = SPAWNING.lock();
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Does nothing once the process has ended, as its id may be another's by then.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process exits", || self.exit_status().is_some());
        self.child.wait().unwrap()
    }

    pub fn output(&self) -> String {
        self.log.as_deref().map(read_log).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if let Some(log) = &self.log {
            show_if_failing(log);
        }
    }
}

pub(super) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub(super) fn show_if_failing(log: &Path) {
    if thread::panicking() {
        let text = read_log(log);
        let lines: Vec<_> = text.lines().collect();
        eprintln!("--- the end of {}\n{}", log.display(), lines[lines.len().saturating_sub(30)..].join("\n"));
    }
}

/// A figure in kibibytes from `/proc/PID/status`, in bytes.
fn status_bytes(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

pub fn resident(pid: u32) -> u64 {
    status_bytes(pid, "VmRSS:")
}

/// The kernel's high-water mark, so no peak falls between two samples.
pub fn peak_resident(pid: u32) -> u64 {
    status_bytes(pid, "VmHWM:")
}
