//! Running many seeds on all cores, and reporting what failed and which paths were reached.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use parking_lot::Mutex;

use crate::sim::Tally;

pub struct Campaign {
    pub seeds: Range<u64>,
    pub threads: usize,
    /// It stops after this many failures.
    pub most_failures: usize,
}

#[derive(Default)]
pub struct Findings {
    pub passed: u64,
    pub failures: BTreeMap<u64, String>,
    /// How many times each path was taken, and in how many runs.
    pub times: Tally,
    pub runs: Tally,
}

impl Campaign {
    /// `seeds`, unless `ROUNDEL_SEED=N` or `ROUNDEL_SEEDS=FROM..TO` says otherwise.
    pub fn from_environment(seeds: Range<u64>) -> Self {
        let number = |text: &str| text.parse::<u64>().unwrap_or_else(|_| panic!("{text:?} is not a number"));
        let variable = |name| std::env::var(name).ok();
        let one = variable("ROUNDEL_SEED").map(|seed| number(&seed)..number(&seed) + 1);
        let range = variable("ROUNDEL_SEEDS").map(|range| {
            let (from, to) = range.split_once("..").unwrap_or(("0", &range));
            number(from)..number(to)
        });
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            seeds: one.or(range).unwrap_or(seeds),
            threads: variable("ROUNDEL_SIM_THREADS").map_or(cores, |threads| number(&threads) as usize),
            most_failures: variable("ROUNDEL_SIM_FAILURES").map_or(1, |failures| number(&failures) as usize),
        }
    }

    pub fn run(self) -> Findings {
        let (seeds, findings) = (Mutex::new(self.seeds), Mutex::new(Findings::default()));
        let next_seed = || seeds.lock().next().filter(|_| findings.lock().failures.len() < self.most_failures);
        let work = || {
            while let Some(seed) = next_seed() {
                let outcome = super::run(seed);
                findings.lock().note(seed, outcome.map(|run| run.tally));
            }
        };
        std::thread::scope(|scope| (0..self.threads).for_each(|_| drop(scope.spawn(work))));
        findings.into_inner()
    }
}

impl Findings {
    fn note(&mut self, seed: u64, outcome: Result<Tally, String>) {
        match outcome {
            Ok(tally) => {
                self.passed += 1;
                if self.passed.is_multiple_of(500) {
                    eprintln!("{} seeds have passed", self.passed);
                }
                for (name, count) in tally.0 {
                    self.times.add(name, count);
                    self.runs.add(name, count.min(1));
                }
            }
            Err(failure) => {
                eprintln!("that was seed {seed}");
                self.failures.insert(seed, failure);
            }
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<24} {:>14} {:>8}", "path", "times", "seeds")?;
        for (name, times) in &self.times.0 {
            writeln!(f, "{name:<24} {times:>14} {:>8}", self.runs.get(name))?;
        }
        for (seed, failure) in &self.failures {
            writeln!(f, "\nseed {seed} failed: {failure}")?;
            let command = std::env::var("ROUNDEL_SIM_REPLAY");
            let command = command.as_deref().unwrap_or("cargo test --workspace --test sim random_faults");
            writeln!(f, "replay: ROUNDEL_SEED={seed} ROUNDEL_SIM_LOG=debug {command}")?;
        }
        write!(f, "\n{} seeds passed and {} failed", self.passed, self.failures.len())
    }
}
