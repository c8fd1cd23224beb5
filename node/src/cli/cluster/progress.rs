//! Following a change to its end: how far it is, how fast it goes, and how long is left.
//!
//! Progress goes to standard error: one line that is redrawn on a terminal, and otherwise a line every
//! few seconds. Only the answer to the change itself says whether it worked.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::admin::AdminClient;
use crate::admin::changes::{CHANGE_PATH, Order};
use crate::cli::Outcome;
use crate::repair::TransferProgress;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LOG_EVERY: Duration = Duration::from_secs(2);
/// Rates are taken over this many looks.
const WINDOW: usize = 20;

pub fn follow(client: &AdminClient, order: &Order) -> Outcome {
    let (began, (sender, answer)) = (Instant::now(), mpsc::channel());
    let (caller, order) = (client.clone(), order.clone());
    std::thread::spawn(move || sender.send(caller.post::<()>(CHANGE_PATH, &order)));
    let (spinner, mut meter, mut next_line) = (ProgressBar::new_spinner(), Meter::default(), began + LOG_EVERY / 2);
    let outcome = loop {
        match answer.recv_timeout(LOOK_EVERY) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => break outcome?,
        }
        // The node may be the one that is leaving, and have just gone.
        let Some(progress) = client.status().ok().and_then(|status| status.transfer) else { continue };
        let line = meter.describe(Instant::now(), progress);
        if !spinner.is_hidden() {
            spinner.set_message(line);
        } else if Instant::now() >= next_line {
            next_line = Instant::now() + LOG_EVERY;
            let _ = writeln!(io::stderr(), "{line}");
        }
    };
    spinner.finish_and_clear();
    outcome?;
    Ok(writeln!(io::stdout(), "Done in {:.1} s.", began.elapsed().as_secs_f64())?)
}

/// Turns successive looks at a transfer into a rate.
#[derive(Default)]
pub struct Meter(VecDeque<(Instant, TransferProgress)>);

impl Meter {
    pub fn describe(&mut self, now: Instant, progress: TransferProgress) -> String {
        let TransferProgress { done, total, records } = progress;
        // The counts begin again when a node restarts or the change is redirected.
        if self.0.back().is_some_and(|(_, last)| last.done > done || last.records > records || last.total != total) {
            self.0.clear();
        }
        self.0.drain(..self.0.len().saturating_sub(WINDOW));
        self.0.push_back((now, progress));
        if done >= total {
            return "Moving: the replicas are making sure that they agree".into();
        }
        let line = format!("Moving: {}%, {done} of {total} partition copies", 100 * done / total);
        let (since, first) = self.0[0];
        let seconds = (now - since).as_secs_f64();
        if done == first.done {
            return line;
        }
        let left = Duration::from_secs((seconds * (total - done) as f64 / (done - first.done) as f64).ceil() as u64);
        let rate = (records - first.records) as f64 / seconds;
        format!("{line}, {rate:.0} items/s, {} left", humantime::format_duration(left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_and_time_left_follow_from_two_looks_and_survive_a_restart() {
        let (mut meter, began) = (Meter::default(), Instant::now());
        let mut look = |second, done, records| {
            meter.describe(began + Duration::from_secs(second), TransferProgress { done, total: 1000, records })
        };
        assert_eq!(look(0, 100, 5000), "Moving: 10%, 100 of 1000 partition copies");
        assert_eq!(look(10, 200, 9000), "Moving: 20%, 200 of 1000 partition copies, 400 items/s, 1m 20s left");
        assert_eq!(look(11, 0, 0), "Moving: 0%, 0 of 1000 partition copies");
    }
}
