//! The users file: a line `NAME ROLE HASH [PREFIX]` for each user. A word that starts with `#`
//! begins a comment. Editing one user leaves every other line as it was written.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::{Account, AccountError};
use crate::text_file;

#[derive(Debug, thiserror::Error)]
pub enum UsersError {
    #[error("the users file {0} does not exist; `roundel user add NAME --users-file {0}` creates it")]
    Missing(PathBuf),
    #[error("cannot read the users file {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot write the users file {0}: {1}")]
    Unwritable(PathBuf, io::Error),
    #[error("{path} line {line}: {cause}")]
    BadLine { path: PathBuf, line: usize, cause: AccountError },
}

#[derive(Debug, Default)]
pub struct UsersFile {
    lines: Vec<Line>,
}

#[derive(Debug)]
struct Line {
    text: String,
    account: Option<Account>,
}

impl UsersFile {
    pub fn load(path: &Path) -> Result<Self, UsersError> {
        let text = text_file::read(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => UsersError::Missing(path.to_owned()),
            _ => UsersError::Unreadable(path.to_owned(), error),
        })?;
        let (mut lines, mut names) = (Vec::new(), BTreeSet::new());
        // A lone CR ends a line too. Read as a space, it would hide users inside a comment.
        for (text, line) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
            let bad_line = |cause| UsersError::BadLine { path: path.to_owned(), line, cause };
            let account = parse(text).map_err(bad_line)?;
            if account.as_ref().is_some_and(|account| !names.insert(account.name.clone())) {
                return Err(bad_line(AccountError::Repeated));
            }
            lines.push(Line { text: text.to_owned(), account });
        }
        Ok(Self { lines })
    }

    pub fn save(&self, path: &Path) -> Result<(), UsersError> {
        let text: String = self.lines.iter().flat_map(|line| [&line.text, "\n"]).collect();
        text_file::write_private(path, &text).map_err(|error| UsersError::Unwritable(path.to_owned(), error))
    }

    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.lines.iter().filter_map(|line| line.account.as_ref())
    }

    pub fn get(&self, name: &str) -> Option<&Account> {
        self.accounts().find(|account| account.name == name)
    }

    /// Adds the account, or replaces the one of the same name.
    pub fn put(&mut self, account: Account) -> Result<(), AccountError> {
        account.check()?;
        let Account { name, role, password, prefix } = &account;
        let place = self.place_of(name);
        let comment = place.map_or("", |place| split_comment(&self.lines[place].text).1);
        let fields = format!("{name} {role} {password} {prefix}");
        let text = format!("{} {comment}", fields.trim_end()).trim_end().to_owned();
        let line = Line { text, account: Some(account) };
        match place {
            Some(place) => self.lines[place] = line,
            None => self.lines.push(line),
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Option<Account> {
        self.lines.remove(self.place_of(name)?).account
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        self.lines.iter().position(|line| line.account.as_ref().is_some_and(|account| account.name == name))
    }
}

fn split_comment(line: &str) -> (&str, &str) {
    let starts_word = |&at: &usize| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line.split_at(line.match_indices('#').map(|(at, _)| at).find(starts_word).unwrap_or(line.len()))
}

fn parse(line: &str) -> Result<Option<Account>, AccountError> {
    let words: Vec<_> = split_comment(line).0.split_whitespace().collect();
    let (name, role, password, prefix) = match words[..] {
        [] => return Ok(None),
        [name, role, password] => (name, role, password, ""),
        [name, role, password, prefix] => (name, role, password, prefix),
        _ => return Err(AccountError::Shape),
    };
    let account =
        Account { name: name.into(), role: role.parse()?, password: password.parse()?, prefix: prefix.into() };
    account.check()?;
    Ok(Some(account))
}
