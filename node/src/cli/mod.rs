//! The command line, one file for each command.
//!
//! A command that fails prints one line, which names the cause and the remedy, and exits with 1.
//! A command line that makes no sense exits with 2.

mod cluster;
mod data;
mod dev;
mod memcached;
mod secret;
mod serve;
mod signals;
mod sources;
mod target;
mod user;
mod values;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// What a command ends with. Its error is only ever shown.
type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// Memcached that survives failures.
#[derive(Parser)]
#[command(name = "roundel", version, after_help = "To try it, run: roundel dev")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a local cluster of real processes, to try Roundel or develop against it
    Dev(dev::Dev),
    /// Run one node
    Serve(serve::ServeArgs),
    /// Run a cache node from memcached's own command line
    Memcached(memcached::Memcached),
    /// Look at the cluster, or change its members
    Cluster(cluster::Cluster),
    #[command(flatten)]
    Data(data::Command),
    /// Exit with 0 if a node is ready for clients, and otherwise say why it is not
    Ready(target::Target),
    /// Make a new cluster secret in a file
    Secret(secret::Secret),
    /// Edit the file of users who may log in to the memcached port
    User(user::Users),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    match parse().and_then(run) {
        Ok(code) => code,
        // The reader has what it wanted, as in `roundel cluster status | head -1`.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                usage.exit();
            }
            let _ = writeln!(io::stderr(), "error: {}", printable(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

fn parse() -> Outcome<Cli> {
    let words: Vec<_> = std::env::args_os().collect();
    let mut cli = Cli::command();
    let is_memcached = words.get(1).is_some_and(|word| word == "memcached");
    let explain = |error| if is_memcached { memcached::explain(error) } else { error };
    cli = cli.mut_subcommand("memcached", memcached::add_short_flags);
    if let Some(name) = ["serve", "memcached"].into_iter().find(|name| words.get(1).is_some_and(|word| word == name)) {
        let node = cli.find_subcommand(name).expect("declared above").clone();
        let layered = sources::layer(node, &words[1..], &serve::ServeArgs::names())?;
        cli = cli.mut_subcommand(name, |_| layered);
    }
    Ok(Cli::from_arg_matches(&cli.try_get_matches_from(words).map_err(explain)?)?)
}

fn run(cli: Cli) -> Outcome<ExitCode> {
    let outcome = match cli.command {
        Command::Dev(dev) => dev.run(),
        Command::Serve(args) => serve::run(args),
        Command::Memcached(memcached) => memcached.run(),
        Command::Cluster(cluster) => cluster.run(),
        // These also tell a miss and an unknown outcome by their exit code.
        Command::Data(data) => return Ok(data.run()),
        Command::Ready(target) => Ok(target.client()?.ready()?),
        Command::Secret(secret) => secret.run(),
        Command::User(users) => users.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "roundel", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

/// Text from elsewhere, made safe to show on one line of a terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Aligned columns with no borders, so that `grep` and `awk` can read them too.
fn table<const COLUMNS: usize>(header: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A word as it must be typed into a shell, for commands that are printed to be copied.
fn shell_word(word: impl ToString) -> String {
    let word = word.to_string();
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:,=@".contains(c)) {
        true => word,
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().mut_subcommand("memcached", memcached::add_short_flags).debug_assert();
    }
}
