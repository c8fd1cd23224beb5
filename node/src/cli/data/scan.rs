//! `scan`: lists the keys under a prefix.

use std::ffi::OsString;
use std::process::ExitCode;

use roundel_client::{Contents, Cursor, Entry};

use super::DataError;
use super::progress::items;
use super::target::Target;
use super::text::{Output, Style, escaped};

#[derive(Debug, clap::Args)]
pub struct Scan {
    /// [default: every key]
    prefix: Option<OsString>,
    /// Print the values too: after a tab and escaped, or exactly with --json
    #[arg(long)]
    values: bool,
    /// End each key with a NUL, for `xargs -0`
    #[arg(short = '0', long, conflicts_with_all = ["json", "values"])]
    null: bool,
    /// Stop after this many keys
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
}

impl Scan {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        let prefix = self.style.key(self.prefix.as_deref().unwrap_or_default())?;
        let contents = if self.values { Contents::Values } else { Contents::Keys };
        let mut pages = self.target.connect_for_bulk().await?.scan_pages(prefix, contents, Cursor::START);
        let (mut output, mut wanted, mut left_out) = (Output::new(), self.limit.unwrap_or(usize::MAX), 0);
        while wanted > 0
            && let Some(page) = pages.try_next().await?
        {
            for entry in page.entries.iter().take(wanted) {
                left_out += u64::from(!self.print(entry, &mut output)?);
                wanted -= 1;
            }
            output.flush()?;
        }
        if left_out > 0 {
            let remedy = "whose keys contain the separator; use --json or --base64 to see them";
            return Err(DataError::Cannot(format!("left out {} {remedy}", items(left_out))));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns false for a key that a reader would take for two others.
    fn print(&self, entry: &Entry, output: &mut Output) -> std::io::Result<bool> {
        let key = self.style.shown_key(&entry.key);
        let end = if self.null { "\0" } else { "\n" };
        if self.style.json {
            let object = self.style.object(&entry.key).with_details(entry.length, entry.flags, entry.expiry, entry.cas);
            output.json(if self.values { object.with_bytes("value", &entry.value) } else { object })?;
        } else if self.values {
            output.bytes(escaped(&key).as_bytes(), "\t")?;
            output.bytes(escaped(&entry.value).as_bytes(), end)?;
        } else if output.is_terminal {
            output.bytes(escaped(&key).as_bytes(), end)?;
        } else if key.contains(&end.as_bytes()[0]) {
            return Ok(false);
        } else {
            output.bytes(&key, end)?;
        }
        Ok(true)
    }
}
