//! Measures how clusters of real processes heal and stay within their bounds. docs/repair.md has the results.
//!
//! `cargo bench -p roundel-tests --bench upkeep -- MEASUREMENT [NAME=NUMBER ...]`

mod driver;
mod healing;
mod hit_ratio;
mod latency;
mod memory;
mod probe;

use std::process::ExitCode;

/// A measurement's name, its settings with their defaults, and the function that prints its figures.
type Measurement = (&'static str, &'static [(&'static str, u64)], fn(&Settings));

const MEASUREMENTS: &[Measurement] = &[
    ("converge", &[("keys", 1_000_000), ("differing", 100)], healing::converge),
    ("refill", &[("keys", 1_000_000)], healing::refill),
    ("replay", &[("keys", 1_000_000)], healing::replay),
    ("refill-latency", &[("keys", 1_000_000), ("connections", 16)], latency::during_refill),
    (
        "disk",
        &[("keys", 200_000), ("overwrites", 20), ("value", 100), ("hot-percent", 100), ("nodes", 3)],
        healing::disk,
    ),
    ("compaction-latency", &[("keys", 1_000_000)], latency::during_compaction),
    ("shifting-sizes", &[("mib", 128), ("nodes", 3), ("down", 0)], memory::shifting_sizes),
    ("short-lived", &[("mib", 64), ("value", 1000), ("mib-per-second", 12)], memory::short_lived),
    ("per-item", &[("keys", 1_000_000), ("nodes", 1)], memory::per_item),
    (
        "hit-ratio",
        &[("mib", 64), ("nodes", 3), ("keys", 1_000_000), ("gets", 3_000_000), ("skew", 99)],
        hit_ratio::compare,
    ),
];

pub struct Settings(Vec<(&'static str, u64)>);

impl Settings {
    fn parse(defaults: &[(&'static str, u64)], words: &[String]) -> Option<Self> {
        let mut settings = defaults.to_vec();
        for word in words {
            let (name, number) = word.split_once('=')?;
            settings.iter_mut().find(|(known, _)| *known == name)?.1 = number.parse().ok()?;
        }
        Some(Self(settings))
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0.iter().find(|(known, _)| *known == name).expect("a measurement lists its settings").1
    }
}

fn describe(name: &str, settings: &[(&str, u64)]) -> String {
    settings.iter().fold(name.into(), |line, (name, number)| format!("{line} {name}={number}"))
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let chosen = words.split_first().and_then(|(first, rest)| {
        let (name, defaults, run) = MEASUREMENTS.iter().find(|(name, ..)| name == first)?;
        Some((name, Settings::parse(defaults, rest)?, run))
    });
    let Some((name, settings, run)) = chosen else {
        eprintln!("Name one of these measurements, shown with their default settings:");
        MEASUREMENTS.iter().for_each(|(name, defaults, _)| eprintln!("  {}", describe(name, defaults)));
        return if words.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    };
    println!("{}", describe(name, &settings.0));
    run(&settings);
    ExitCode::SUCCESS
}
