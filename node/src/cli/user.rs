//! `roundel user`: edits the users file. Passwords never appear on a command line.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::{Outcome, table};
use crate::access::{Account, PasswordHash, Role, UsersError, UsersFile};
use crate::{secret, text_file};

const LONGEST_PASSWORD: usize = 256;

#[derive(Args)]
pub struct Users {
    #[command(subcommand)]
    verb: Verb,
    /// The file that nodes are given as --users-file
    #[arg(long, global = true, env = "ROUNDEL_USERS_FILE", value_name = "FILE")]
    users_file: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Verb {
    /// Add a user, creating the file if need be
    Add {
        name: String,
        /// read, write (which includes read) or admin (which adds flush_all and the like)
        #[arg(long, default_value = "write")]
        role: Role,
        /// Limit the user to keys that start with this
        #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
        prefix: Option<String>,
        #[command(flatten)]
        password: PasswordSource,
    },
    /// Give a user a new password
    Passwd {
        name: String,
        #[command(flatten)]
        password: PasswordSource,
    },
    /// Remove a user
    Remove { name: String },
    /// Show each user's role and prefix
    List,
}

/// The password is asked for at a terminal, and otherwise read from standard input.
#[derive(Args)]
#[group(skip)]
struct PasswordSource {
    /// Make a strong password and print it, rather than read one from the terminal or standard input
    #[arg(long)]
    generate: bool,
}

#[derive(Debug, thiserror::Error)]
enum UserError {
    #[error("name the users file with --users-file FILE, or set ROUNDEL_USERS_FILE")]
    NoFile,
    #[error("there is already a user {0:?}; `roundel user passwd` changes the password, and `remove` frees the name")]
    Exists(String),
    #[error("there is no user {0:?}; `roundel user list` shows the names")]
    Unknown(String),
    #[error("no password was given; pipe one to standard input, or pass --generate")]
    NoPassword,
    #[error("a password has at most {LONGEST_PASSWORD} bytes and no spaces, which text logins cannot carry")]
    BadPassword,
    #[error("the two passwords differ; nothing was changed")]
    Mistyped,
}

impl Users {
    pub fn run(self) -> Outcome {
        let path = self.users_file.ok_or(UserError::NoFile)?;
        match self.verb {
            Verb::Add { name, role, prefix, password } => password.apply(|password| {
                edit(&path, true, |users| match users.get(&name) {
                    Some(_) => Err(UserError::Exists(name).into()),
                    None => Ok(users.put(Account { name, role, password, prefix: prefix.unwrap_or_default() })?),
                })
            }),
            Verb::Passwd { name, password } => password.apply(|password| {
                edit(&path, false, |users| {
                    let account = users.get(&name).cloned().ok_or(UserError::Unknown(name))?;
                    Ok(users.put(Account { password, ..account })?)
                })
            }),
            Verb::Remove { name } => {
                edit(&path, false, |users| Ok(users.remove(&name).map(drop).ok_or(UserError::Unknown(name))?))
            }
            Verb::List => list(&UsersFile::load(&path)?),
        }
    }
}

fn edit(path: &Path, create: bool, change: impl FnOnce(&mut UsersFile) -> Outcome) -> Outcome {
    // The folder is locked, not the file, because saving replaces the file.
    let lock = File::open(text_file::folder_of(path)).and_then(|folder| folder.lock().map(|()| folder));
    let _lock = lock.map_err(|cause| UsersError::Unwritable(path.to_owned(), cause))?;
    let mut users = match UsersFile::load(path) {
        Err(UsersError::Missing(_)) if create => UsersFile::default(),
        loaded => loaded?,
    };
    change(&mut users)?;
    users.save(path)?;
    Ok(writeln!(io::stderr(), "Saved {}. A running node takes it up on SIGHUP.", path.display())?)
}

fn list(users: &UsersFile) -> Outcome {
    let rows = users.accounts().map(|account| [account.name.clone(), account.role.to_string(), account.prefix.clone()]);
    Ok(writeln!(io::stdout(), "{}", table(["NAME", "ROLE", "PREFIX"], rows))?)
}

impl PasswordSource {
    /// A generated password is printed only once it has been saved.
    fn apply(self, save: impl FnOnce(PasswordHash) -> Outcome) -> Outcome {
        let password = if self.generate { secret::random_text::<18>() } else { read_password()? };
        save(PasswordHash::new(password.as_bytes()))?;
        if self.generate {
            writeln!(io::stdout(), "{password}")?;
        }
        Ok(())
    }
}

fn read_password() -> Outcome<String> {
    let mut line = String::new();
    if io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        let ask = |prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line());
        line = ask("Password: ")?;
        if line != ask("Again: ")? {
            return Err(UserError::Mistyped.into());
        }
    } else {
        io::stdin().lock().take(2 * LONGEST_PASSWORD as u64).read_line(&mut line)?;
    }
    match line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(UserError::NoPassword.into()),
        bad if bad.len() > LONGEST_PASSWORD || bad.contains(|c: char| c == ' ' || c.is_control()) => {
            Err(UserError::BadPassword.into())
        }
        password => Ok(password.to_owned()),
    }
}
