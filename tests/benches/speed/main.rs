//! Times Roundel beside memcached, and rewrites the tables and the chart of docs/performance.md.
//!
//! `cargo bench -p roundel-tests --bench speed -- main | wide | steady | scale | SETUP [WORD ...]`

mod load;
mod page;
mod systems;
mod workload;

use std::process::ExitCode;
use std::time::Duration;

use self::load::Pace;
use self::page::Row;
use self::systems::{Cores, SETUPS, Setup, System};
use self::workload::Workload;

/// Systems take short turns, so that a slow spell of the machine falls on all of them.
const TURN: Duration = Duration::from_millis(200);
const STEADY_RUN: Duration = Duration::from_secs(8);

/// A title, and the words of a workload.
type Described = (&'static str, &'static str);

const MAIN: &[Described] = &[
    ("One request at a time", ""),
    ("Gets of 32 keys", "multi=32 writes=0"),
    ("32 pipelined sets", "depth=32 writes=100"),
    ("Gets of 8 values of 4 KiB", "multi=8 value=4096 keys=20000"),
    ("32 pipelined increments on 16 keys", "verb=incr depth=32 writes=100 keys=16"),
    ("One connection", "connections=1"),
];

const WIDE: &[Described] = &[
    ("Gets of 32 values of 10 B", "multi=32 value=10"),
    ("Values of 64 KiB", "value=65536 keys=1000"),
    ("Values of 1 MiB", "value=1048576 keys=64 connections=12"),
    ("5,000 connections", "connections=5000"),
    ("Gets of 32 of 1,000 keys", "multi=32 keys=1000"),
    ("Gets of 32 Zipf keys", "multi=32 zipf"),
    ("Gets of 32 keys, 90% missing", "multi=32 writes=0 filled=10"),
    ("Gets of 32 keys with expiry", "multi=32 expiry=3600"),
    ("Evicting: 32 pipelined sets", "depth=32 writes=100 value=1000 evicts"),
    ("One `incr` at a time", "verb=incr writes=100"),
    ("32 pipelined `incr`", "verb=incr depth=32 writes=100"),
    ("32 pipelined `replace`", "verb=replace depth=32 writes=100"),
    ("32 pipelined `cas` that fail", "verb=cas depth=32 writes=100"),
    ("32 pipelined `append`", "verb=append depth=32 writes=100"),
    ("32 pipelined `touch`", "verb=touch depth=32 writes=100"),
    ("32 pipelined `delete` or `set`", "verb=churn depth=32 writes=100"),
];

/// Each with the setup to run it on.
const STEADY: &[(Described, &str)] = &[
    (("10% sets", ""), "alone"),
    (("10% sets", ""), "cache"),
    (("10% sets", ""), "store"),
    (("Tables grow: half are sets of new keys", "verb=insert writes=50"), "cache"),
    (("Purges: half are deletes or sets", "verb=churn writes=50"), "cache"),
    (("Compaction: half are sets of 1 KB", "writes=50 value=1000 keys=20000"), "store"),
];

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn setup(name: &str) -> Result<&'static Setup, String> {
    let names = || SETUPS.map(|setup| setup.name).join(", ");
    let found = SETUPS.iter().find(|setup| setup.name == name);
    found.ok_or_else(|| format!("expected main, wide, steady, scale, or one of {} and a workload", names()))
}

/// The first system's keys a second, and each other's as a multiple of that.
fn race(runners: &[(System, Workload)], turns: u64) -> (f64, Vec<f64>) {
    let turn = |seed| -> Vec<_> {
        runners.iter().map(|(system, load)| system.run(load, seed, Pace::Flat, TURN).keys_per_second).collect()
    };
    let turns: Vec<_> = (1..=turns).map(turn).collect();
    let ratios = (1..runners.len()).map(|runner| median(turns.iter().map(|rates| rates[runner] / rates[0])));
    (median(turns.iter().map(|rates| rates[0])), ratios.collect())
}

fn compare(cores: &Cores, setups: &[&Setup], title: &'static str, words: &str, turns: u64) -> Result<Row, String> {
    let workload = Workload::parse(words)?;
    let everyone = [None].into_iter().chain(setups.iter().copied().map(Some));
    let runners: Vec<_> = everyone.map(|setup| (System::start(cores, setup, &workload), workload.clone())).collect();
    let (memcached, ratios) = race(&runners, turns);
    eprintln!("{title}: memcached {memcached:.0} keys/s, Roundel {ratios:.2?}");
    Ok(Row { title, memcached, ratios })
}

fn tabulate(cores: &Cores, table: &str, setups: &[&str], workloads: &[Described], turns: u64) -> Result<(), String> {
    let setups = setups.iter().copied().map(setup).collect::<Result<Vec<_>, _>>()?;
    let rows = workloads.iter().map(|(title, words)| compare(cores, &setups, title, words, turns));
    let (rows, columns): (_, Vec<_>) =
        (rows.collect::<Result<Vec<_>, _>>()?, setups.iter().map(|it| it.title).collect());
    page::publish(table, &page::table(&columns, &rows));
    if table == "main" {
        page::publish_chart(&columns, &rows);
    }
    Ok(())
}

fn steady(cores: &Cores) -> Result<(), String> {
    let mut text = "| Workload | System | Requests/s | Median | p99 | p99.9 | Longest |\n".to_owned();
    text += "| --- | --- | ---: | ---: | ---: | ---: | ---: |\n";
    let ours = STEADY.iter().map(|&(described, name)| setup(name).map(|setup| (described, Some(setup))));
    for entry in [Ok((STEADY[0].0, None))].into_iter().chain(ours) {
        let ((title, words), setup) = entry?;
        let workload = Workload::parse(words)?;
        let system = System::start(cores, setup, &workload);
        let rate = system.run(&workload, 1, Pace::Flat, 5 * TURN).keys_per_second / 2.0;
        let results = system.run(&workload, 2, Pace::Fixed(rate), STEADY_RUN);
        let times = [0.5, 0.99, 0.999, 1.0].map(|at| format!("{:.2} ms", results.latency(at).as_secs_f64() * 1e3));
        let name = setup.map_or("memcached", |setup| setup.title);
        let line = format!("| {title} | {name} | {:.0}k | {} |\n", rate / 1e3, times.join(" | "));
        eprint!("{line}");
        text += &line;
    }
    page::publish("steady", &text);
    Ok(())
}

fn scale(cores: &Cores) -> Result<(), String> {
    let mut text = "| Workload | One cache node | Three cache nodes |\n| --- | ---: | ---: |\n".to_owned();
    let mut costs = Vec::new();
    for name in ["alone", "cache"] {
        let sized = |keys: u32, words: &str| Workload::parse(&format!("keys={keys} {words}"));
        let start =
            |keys| Ok::<_, String>((System::start(cores, Some(setup(name)?), &sized(keys, "")?), sized(keys, "")?));
        let mut runners = [start(1_000_000)?, start(10_000_000)?];
        for (_, words) in &MAIN[..3] {
            (runners[0].1, runners[1].1) = (sized(1_000_000, words)?, sized(10_000_000, words)?);
            costs.push(1.0 / race(&runners, 7).1[0]);
        }
    }
    for (row, (title, _)) in MAIN[..3].iter().enumerate() {
        text += &format!("| {title} | {:.2} | {:.2} |\n", costs[row], costs[3 + row]);
    }
    eprint!("{text}");
    page::publish("scale", &text);
    Ok(())
}

fn run(first: &str, words: &[String]) -> Result<(), String> {
    let cores = &Cores::choose()?;
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let most = rustix::process::Rlimit { current: files.maximum, ..files };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, most).map_err(|error| error.to_string())?;
    match first {
        "main" => tabulate(cores, "main", &["alone", "cache", "cache-r1", "store"], MAIN, 11),
        "wide" => {
            tabulate(cores, "wide", &["alone", "cache"], WIDE, 5)?;
            tabulate(cores, "shapes", &["six", "one-down", "two-threads"], &MAIN[..3], 5)
        }
        "steady" => steady(cores),
        "scale" => scale(cores),
        name => compare(cores, &[setup(name)?], "Your workload", &words.join(" "), 7).map(drop),
    }
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (first, rest) = words.split_first().map_or(("", &[][..]), |(first, rest)| (first, rest));
    let Err(error) = run(first, rest) else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    // A bare `cargo bench` runs every benchmark with no words.
    if words.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
