//! `restore`: checks a whole backup, and only then writes its items to the cluster.
//!
//! How far it has come is noted in `FILE.progress`. The note only saves time: without it, a second
//! run reaches the same result.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write as _};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures_util::{TryStreamExt, stream};
use roundel_client::{Client, Expiry, Write};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::archive::{ArchiveError, Block, Frame, Header, Position, Reader};
use super::load::{self, Tally, Writers};
use super::progress::{Progress, items};
use super::target::Target;
use super::text::Output;
use super::{DataError, open_private, unless_interrupted};

const NOTE_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub struct Restore {
    /// A file written by `roundel backup`
    file: PathBuf,
    /// Replace the values of keys that the cluster already has
    #[arg(long)]
    overwrite: bool,
    /// Skip what an interrupted restore of this file to this cluster has done
    #[arg(long)]
    resume: bool,
    /// Only check the file; this needs no cluster
    #[arg(long, conflicts_with_all = ["overwrite", "resume"])]
    check: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

/// The contents of `FILE.progress`.
#[derive(Serialize, Deserialize)]
struct Note {
    job: Job,
    /// This many blocks from the front are done.
    blocks: usize,
    tally: Tally,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Job {
    backup: u64,
    cluster: Option<u64>,
    overwrite: bool,
}

impl Restore {
    pub async fn run(self) -> Result<ExitCode, DataError> {
        let started = Instant::now();
        if self.file == Path::new("-") || fs::metadata(&self.file).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(DataError::Cannot(
                "a backup is read twice, so it must be a file and not a pipe or folder".into(),
            ));
        }
        let file = File::open(&self.file).map_err(DataError::in_file(&self.file))?;
        let (header, end) = verify(&file).map_err(DataError::in_file(&self.file))?;
        if self.check {
            let began =
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(header.began.min(u32::MAX.into())));
            match self.json {
                true => Output::say(json!({ "items": end.items, "bytes": end.bytes, "began_at": header.began }))?,
                false => Output::say(format!("The backup is sound: {}, begun at {began}.", items(end.items)))?,
            }
            return Ok(ExitCode::SUCCESS);
        }
        let mut writers = Writers::connect(&self.target).await?;
        let cluster = writers.take_turn().cluster_id().map(|id| id.0);
        let job = Job { backup: end.checksum, cluster, overwrite: self.overwrite };
        let mut note = self.earlier_note(&job).unwrap_or(Note { job, blocks: 0, tally: Tally::default() });
        if let Err(error) = unless_interrupted(self.load(writers, &file, end.items, &mut note)).await {
            return Err(if note.blocks > 0 && self.save(&note).is_ok() { error.resumable() } else { error });
        }
        // There may be none, and one left behind would only be ignored or skip what is done.
        let _ = fs::remove_file(self.note_path());
        note.tally.report("Restored", started, self.json)
    }

    async fn load(&self, mut writers: Writers, file: &File, total: u64, note: &mut Note) -> Result<(), DataError> {
        let blocks = read_blocks(file).map_err(DataError::in_file(&self.file))?.skip(note.blocks);
        let batches = stream::iter(blocks).map_err(DataError::in_file(&self.file));
        let mut tallies =
            pin!(load::in_parallel(batches.map_ok(|block| store(writers.take_turn(), block, self.overwrite))));
        let (mut progress, mut noted) = (Progress::new("Restoring", total), None);
        while let Some(tally) = tallies.try_next().await? {
            note.blocks += 1;
            note.tally += tally;
            progress.show(note.tally.total(), note.tally.total());
            if noted.is_none_or(|time: Instant| time.elapsed() >= NOTE_EVERY) {
                // A backup on read-only storage must still restore.
                let _ = self.save(note);
                noted = Some(Instant::now());
            }
        }
        Ok(())
    }

    fn note_path(&self) -> PathBuf {
        self.file.with_added_extension("progress")
    }

    fn earlier_note(&self, job: &Job) -> Option<Note> {
        if !self.resume {
            return None;
        }
        let note = fs::read(self.note_path()).ok().and_then(|text| serde_json::from_slice::<Note>(&text).ok());
        let note = note.filter(|note| note.job == *job);
        match &note {
            Some(note) => eprintln!("Going on after {}.", items(note.tally.total())),
            None => eprintln!("Found no such restore under way; starting from the beginning."),
        }
        note
    }

    /// A note that a crash tore does not parse, and so counts as none.
    fn save(&self, note: &Note) -> io::Result<()> {
        let (mut file, text) = (open_private(&self.note_path())?, serde_json::to_vec(note)?);
        file.write_all(&text)?;
        file.set_len(text.len() as u64)
    }
}

fn verify(file: &File) -> Result<(Header, Position), ArchiveError> {
    let mut progress = Progress::new("Checking", file.metadata()?.len());
    let (mut reader, header) = Reader::open(BufReader::new(file))?;
    while reader.next_frame()?.is_some() {
        progress.show(reader.position().bytes, reader.position().items);
    }
    Ok((header, reader.position()))
}

fn read_blocks(mut file: &File) -> Result<impl Iterator<Item = Result<Block, ArchiveError>>, ArchiveError> {
    file.rewind()?;
    let (mut reader, _) = Reader::open(BufReader::new(file))?;
    Ok(std::iter::from_fn(move || reader.next_frame().transpose()).filter_map(|frame| match frame {
        Ok(Frame::Items(block)) => Some(Ok(block)),
        Ok(Frame::Checkpoint(_)) => None,
        Err(error) => Some(Err(error)),
    }))
}

async fn store(client: Client, block: Block, overwrite: bool) -> Result<Tally, DataError> {
    let now = SystemTime::now();
    let (mut writes, mut expired) = (Vec::new(), 0);
    for record in block.records() {
        match Expiry::from_unix(record.expiry) {
            // Written over a live value, an expired item would delete it.
            Expiry::At(time) if time <= now => expired += 1,
            expiry => writes.push(Write::new(record.key, record.value).flags(record.flags).expiry(expiry)),
        }
    }
    let mut tally = load::store(&client, writes, overwrite).await?;
    tally.gone += expired;
    Ok(tally)
}
