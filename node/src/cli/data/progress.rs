//! Progress on standard error: a bar on a terminal, and elsewhere a line now and then.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

const LINE_EVERY: Duration = Duration::from_secs(5);

/// The bar is cleared when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    last_line: Option<Instant>,
}

impl Progress {
    pub fn new(doing: &'static str, steps: u64) -> Self {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}%  {msg}, {eta} left");
        let bar = ProgressBar::new(steps).with_style(style.expect("the template is valid"));
        let bar = bar.with_prefix(doing).with_finish(ProgressFinish::AndClear);
        Self { bar, last_line: (!stderr().is_terminal()).then(Instant::now) }
    }

    pub fn show(&mut self, step: u64, count: u64) {
        self.bar.set_position(step);
        self.bar.set_message(items(count));
        if self.last_line.is_some_and(|time| time.elapsed() >= LINE_EVERY) {
            let percent = step * 100 / self.bar.length().unwrap_or(0).max(step).max(1);
            eprintln!("{}: {percent}%, {}", self.bar.prefix(), items(count));
            self.last_line = Some(Instant::now());
        }
    }
}

pub fn items(count: u64) -> String {
    format!("{} item{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
