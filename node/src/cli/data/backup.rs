//! `backup`: a scan of the running cluster, written to a file.
//!
//! The file grows as `FILE.partial` and takes its name only when it is complete and on disk, so
//! `FILE` is always a whole backup: the new one, or the one that was there before.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, IsTerminal, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use indicatif::HumanBytes;
use roundel_client::{Client, Contents, Cursor};
use serde_json::json;

use super::archive::{ArchiveError, Frame, Header, MAGIC, Position, Reader, Record, Writer};
use super::progress::{Progress, items};
use super::target::Target;
use super::text::Output;
use super::{DataError, open_private, unless_interrupted};
use crate::text_file::folder_of;

#[derive(Debug, clap::Args)]
pub struct Backup {
    /// Where to write; - is standard output. An older backup there is replaced once the new one is complete
    file: PathBuf,
    /// Only the keys that start with this
    #[arg(long)]
    prefix: Option<OsString>,
    /// Go on with an interrupted backup, if there is one, in place of starting over
    #[arg(long)]
    resume: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Backup {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        let started = Instant::now();
        let to_pipe = self.file == Path::new("-");
        if to_pipe && (self.resume || io::stdout().is_terminal()) {
            return Err(DataError::Cannot("a backup to - needs a pipe or a redirection, and cannot be resumed".into()));
        }
        let client = self.target.connect_for_bulk().await?;
        let Some(cluster) = client.cluster_id() else {
            return Err(DataError::Cannot("that is a plain memcached; `roundel import` copies from one".into()));
        };
        let header = Header {
            began: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            cluster: cluster.0,
            prefix: self.prefix.clone().unwrap_or_default().into_encoded_bytes(),
        };
        let end = if to_pipe {
            let writer = Writer::begin(io::stdout(), &header).map_err(DataError::in_file(&self.file))?;
            copy(&client, &header, Cursor::START, writer, &self.file).await?
        } else {
            self.write_file(&client, &header).await?
        };
        let seconds = started.elapsed().as_secs_f64();
        let summary = match self.json {
            true => json!({ "items": end.items, "bytes": end.bytes, "seconds": seconds }).to_string(),
            false => format!("Backed up {} ({}) in {seconds:.1} s.", items(end.items), HumanBytes(end.bytes)),
        };
        if to_pipe {
            eprintln!("{summary}");
        } else {
            Output::say(summary)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn write_file(&self, client: &Client, header: &Header) -> Result<Position, DataError> {
        check_replaceable(&self.file)?;
        let partial = self.file.with_added_extension("partial");
        let failed = DataError::in_file::<io::Error>(&partial);
        let mut file = open_private(&partial).map_err(&failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => failed(io::Error::other("another backup is writing it")),
            TryLockError::Error(error) => failed(error),
        })?;
        let checkpoint = if self.resume { last_checkpoint(&file, &partial, header)? } else { None };
        if !self.resume && file.metadata().map_err(&failed)?.len() > 0 {
            eprintln!("Starting over; --resume would have gone on with {}.", partial.display());
        }
        let kept = checkpoint.map_or(0, |(_, at)| at.bytes);
        file.set_len(kept).and_then(|()| file.seek(SeekFrom::Start(kept))).map_err(&failed)?;
        let (from, writer) = match checkpoint {
            Some((cursor, at)) => (cursor, Writer::resume(&file, at)),
            None => (Cursor::START, Writer::begin(&file, header)),
        };
        let copying = copy(client, header, from, writer.map_err(&failed)?, &partial);
        let end = unless_interrupted(copying).await.map_err(DataError::resumable)?;
        file.sync_all().map_err(&failed)?;
        let renamed = fs::rename(&partial, &self.file).and_then(|()| File::open(folder_of(&self.file))?.sync_all());
        renamed.map(|()| end).map_err(DataError::in_file(&self.file))
    }
}

async fn copy(
    client: &Client,
    header: &Header,
    from: Cursor,
    mut writer: Writer<impl io::Write>,
    path: &Path,
) -> Result<Position, DataError> {
    let failed = DataError::in_file(path);
    let mut progress = Progress::new("Backing up", Cursor::END.0.into());
    let mut pages = client.scan_pages(&header.prefix, Contents::Values, from);
    while let Some(page) = pages.try_next().await? {
        for entry in &page.entries {
            let record =
                Record { key: &entry.key, value: &entry.value, flags: entry.flags, expiry: entry.expiry.to_unix() };
            writer.add(record).map_err(&failed)?;
        }
        writer.checkpoint(page.next).map_err(&failed)?;
        progress.show(page.next.0.into(), writer.items());
    }
    writer.finish().map_err(&failed)
}

/// A slip of the keyboard must not cost a file that is no backup.
fn check_replaceable(path: &Path) -> Result<(), DataError> {
    let Ok(metadata) = fs::metadata(path) else { return Ok(()) };
    let mut start = Vec::new();
    if metadata.is_file() {
        let read = File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start));
        if read.map_err(DataError::in_file(path))? == 0 || start == MAGIC {
            return Ok(());
        }
    }
    Err(DataError::Cannot(format!("{} exists and is not a backup; name another file, or - for a pipe", path.display())))
}

/// The furthest point of an unfinished backup up to which it is sound.
fn last_checkpoint(file: &File, path: &Path, wanted: &Header) -> Result<Option<(Cursor, Position)>, DataError> {
    let (mut reader, found) = match Reader::open(BufReader::new(file)) {
        Ok(opened) => opened,
        Err(error @ ArchiveError::Io(_)) => return Err(DataError::in_file(path)(error)),
        Err(_) => return Ok(None),
    };
    if (found.cluster, &found.prefix) != (wanted.cluster, &wanted.prefix) {
        let reason = "is from another cluster or prefix; leave out --resume to start over";
        return Err(DataError::Cannot(format!("{} {reason}", path.display())));
    }
    let mut last = None;
    while let Ok(Some(frame)) = reader.next_frame() {
        if let Frame::Checkpoint(cursor) = frame {
            last = Some((cursor, reader.position()));
        }
    }
    if let Some((_, at)) = last {
        let age = humantime::format_duration(Duration::from_secs(wanted.began.saturating_sub(found.began)));
        eprintln!("Going on with the backup begun {age} ago, after {}.", items(at.items));
    }
    Ok(last)
}
