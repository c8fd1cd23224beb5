//! Makes each of a node's flags a `ROUNDEL_*` variable and a key in the config file as well.
//!
//! A setting is declared once, as a flag. The file's values become that flag's defaults, so clap
//! itself ranks flag over variable over file, and checks all three with the same parser.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Command, ValueHint};
use toml::de::{DeTable, DeValue};

use crate::text_file;

const CONFIG: &str = "config";

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot read the config file {0}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{path} line {line}: {fault}")]
    Line { path: PathBuf, line: usize, fault: Fault },
    #[error("{variable}={value:?}: {cause}")]
    Variable { variable: String, value: OsString, cause: String },
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("this is not valid TOML: {0}")]
    Syntax(String),
    #[error("there is no setting `{key}`; did you mean `{nearest}`?")]
    Misspelt { key: String, nearest: String },
    #[error("there is no setting `{0}`; the keys are the flags in `roundel serve --help`")]
    Unknown(String),
    #[error("the file has no sections; remove [{0}] and keep its keys")]
    Section(String),
    #[error("`{0}` is set twice")]
    Repeated(String),
    #[error("`{key}`: {cause}")]
    Value { key: String, cause: String },
}

/// Adds the variables and the file to `command`, for the flags whose long names are `settings`.
/// `words` is its command line, which may name the file.
pub fn layer(command: Command, words: &[OsString], settings: &[String]) -> Result<Command, SourceError> {
    let command = add_variables(command, settings)?;
    // A bad command line is reported by the parse that follows.
    let Ok(matches) = command.clone().try_get_matches_from(words) else { return Ok(command) };
    match matches.get_one::<PathBuf>(CONFIG) {
        Some(path) => {
            let text = text_file::read(path).map_err(|error| SourceError::Unreadable(path.clone(), error))?;
            add_file(command, settings, path, &text)
        }
        None => Ok(command),
    }
}

fn variable_of(setting: &str) -> String {
    format!("ROUNDEL_{}", setting.replace('-', "_").to_uppercase())
}

fn add_variables(mut command: Command, settings: &[String]) -> Result<Command, SourceError> {
    for setting in settings {
        let (arg, variable) = (flag(&command, setting), variable_of(setting));
        match std::env::var_os(&variable) {
            // Templates leave a variable empty to mean that it is not set.
            Some(value) if value.is_empty() => continue,
            Some(value) => check(&arg, &value).map_err(|cause| SourceError::Variable {
                variable: variable.clone(),
                value,
                cause,
            })?,
            None => {}
        }
        command = command.mut_arg(arg.get_id(), |arg| arg.env(variable).hide_env_values(true));
    }
    Ok(command)
}

/// Variables that nearly name a setting, each with the one it resembles. They earn only a warning,
/// as Kubernetes sets variables such as `ROUNDEL_PORT` for a service of that name.
pub fn misspelt_variables(settings: &[String]) -> Vec<(String, String)> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let resembles = |name: String| {
        let setting = name.strip_prefix("ROUNDEL_")?.replace('_', "-").to_lowercase();
        let meant = variable_of(nearest(&setting, settings)?);
        (meant != name).then_some((name, meant))
    };
    names.filter_map(resembles).collect()
}

fn nearest<'a>(word: &str, settings: &'a [String]) -> Option<&'a String> {
    let distance = |setting: &&String| strsim::damerau_levenshtein(word, setting);
    settings.iter().min_by_key(distance).filter(|setting| distance(setting) <= (setting.len() / 4).max(1))
}

fn add_file(mut command: Command, settings: &[String], path: &Path, text: &str) -> Result<Command, SourceError> {
    let at = |offset: usize, fault| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        SourceError::Line { path: path.to_owned(), line, fault }
    };
    let table = DeTable::parse(text)
        .map_err(|error| at(error.span().map_or(0, |span| span.start), Fault::Syntax(error.message().to_owned())))?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);

    let settings: Vec<_> = settings.iter().filter(|&setting| setting != CONFIG).cloned().collect();
    let mut seen = Vec::new();
    for (key, value) in entries {
        let fail = |fault| at(key.span().start, fault);
        let (key, setting) = (key.get_ref().to_string(), key.get_ref().replace('_', "-"));
        if value.get_ref().is_table() {
            return Err(fail(Fault::Section(key)));
        }
        if !settings.contains(&setting) {
            return Err(fail(match nearest(&setting.to_lowercase(), &settings) {
                Some(nearest) => Fault::Misspelt { key, nearest: nearest.clone() },
                None => Fault::Unknown(key),
            }));
        }
        if seen.contains(&setting) {
            return Err(fail(Fault::Repeated(key)));
        }
        let arg = flag(&command, &setting);
        let values = values_for(&arg, value.get_ref(), path).map_err(|cause| fail(Fault::Value { key, cause }))?;
        if !values.is_empty() {
            command = command.mut_arg(arg.get_id(), |arg| arg.default_values(values));
        }
        seen.push(setting);
    }
    Ok(command)
}

/// The words that a value in the file stands for. An empty string stands for none.
fn values_for(arg: &Arg, value: &DeValue<'_>, file: &Path) -> Result<Vec<OsString>, String> {
    let items = match value {
        DeValue::Array(items) if matches!(arg.get_action(), ArgAction::Append) => {
            items.iter().map(toml::Spanned::get_ref).collect()
        }
        single => vec![single],
    };
    let mut words = Vec::new();
    for item in items {
        let word: OsString = match item {
            DeValue::String(text) if text.is_empty() => continue,
            // A path in the file means the same wherever the node is started from.
            DeValue::String(text) if arg.get_value_hint() == ValueHint::AnyPath => {
                file.parent().unwrap_or(file).join(&**text).into()
            }
            DeValue::String(text) => text.to_string().into(),
            DeValue::Integer(number) => number.to_string().into(),
            DeValue::Float(number) => number.to_string().into(),
            DeValue::Boolean(truth) => truth.to_string().into(),
            other => return Err(format!("expected one value, not this {}", other.type_str())),
        };
        check(arg, &word).map_err(|cause| format!("{word:?} will not do: {cause}"))?;
        words.push(word);
    }
    Ok(words)
}

fn flag(command: &Command, long: &str) -> Arg {
    command.get_arguments().find(|arg| arg.get_long() == Some(long)).expect("every setting is a flag").clone()
}

/// Tries `value` on its flag alone, so that a fault can be reported with the place it came from.
fn check(arg: &Arg, value: &OsStr) -> Result<(), String> {
    let mut word = OsString::from(format!("--{}=", arg.get_long().unwrap_or_default()));
    word.push(value);
    let alone = Command::new("check").no_binary_name(true).arg(arg.clone().env(None));
    alone.try_get_matches_from([word]).map(drop).map_err(|error| match error.source() {
        Some(cause) => cause.to_string(),
        None => {
            let choices = arg.get_possible_values();
            let names: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
            if names.is_empty() { error.kind().to_string() } else { format!("expected one of {}", names.join(", ")) }
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::cli::serve::ServeArgs;

    fn parse(file: &str, flags: &[&str]) -> Result<ServeArgs, String> {
        let command = ServeArgs::augment_args(Command::new("serve").no_binary_name(true));
        let command = add_file(command, &ServeArgs::names(), Path::new("/etc/r.toml"), file);
        let matches = command.map_err(|error| error.to_string())?.try_get_matches_from(flags).unwrap();
        Ok(ServeArgs::from_arg_matches(&matches).unwrap())
    }

    #[test]
    fn the_file_sets_what_no_flag_does() {
        let file = "name = 'ash'\r\nzone = ''\r\nmax_value = '2MiB'\r\ncache = true\r\nweight = 1_0\r\n\
                    join = ['a:1', 'b,c']\r\nunix-mask = 0o660\r\ndata-dir = 'data'\r\nread-quorum = 2";
        let args = parse(file, &[]).unwrap();
        assert_eq!((args.name.as_deref(), args.zone, args.weight), (Some("ash"), None, 10));
        assert_eq!((args.max_value, args.cache, args.unix_mask, args.join.len()), (2 << 20, Some(true), 0o660, 3));
        assert_eq!(args.data_dir.unwrap(), Path::new("/etc/data"));

        let args = parse(file, &["--name", "birch", "--cache=false", "--join", "d"]).unwrap();
        assert_eq!((args.name.as_deref(), args.cache, args.join.len()), (Some("birch"), Some(false), 1));
    }

    #[test]
    fn a_fault_in_the_file_is_named_with_its_line() {
        for (file, fault) in [
            ("\r\n\r\nmemroy = '1GiB'", "line 3: there is no setting `memroy`; did you mean `memory`?"),
            ("colour = 1", "line 1: there is no setting `colour`; the keys"),
            ("\nmemory = 4096", "line 2: `memory`: \"4096\" will not do: 4096 bytes is too little"),
            ("\nmemory = 4GiB", "line 2: this is not valid TOML"),
            ("log-format = 'xml'", "expected one of text, json"),
            ("name = ['a']", "expected one value"),
            ("[serve]\nname = 'a'", "line 1: the file has no sections"),
            ("max-links = 9\nmax_links = 9", "line 2: `max_links` is set twice"),
        ] {
            let error = parse(file, &[]).err().unwrap();
            assert!(error.contains(fault), "{error}");
        }
    }
}
