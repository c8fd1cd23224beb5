//! The ways in which a long-running command is asked to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

pub struct StopRequests {
    terminate: Signal,
    interrupt: Signal,
    end_of_input: mpsc::Receiver<()>,
}

impl StopRequests {
    /// A parent that holds the other end of standard input takes this process with it however it
    /// dies, if `with_stdin` is set.
    pub fn listen(with_stdin: bool) -> io::Result<Self> {
        let (ended, end_of_input) = mpsc::channel(1);
        if with_stdin {
            std::thread::Builder::new().name("roundel-stdin".into()).spawn(move || {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                let _ = ended.try_send(());
            })?;
        }
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            end_of_input,
        })
    }

    /// Waits for the next request and names it. Cancel-safe.
    pub async fn next(&mut self) -> &'static str {
        tokio::select! {
            biased;
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
            Some(()) = self.end_of_input.recv() => "the end of standard input",
        }
    }
}
