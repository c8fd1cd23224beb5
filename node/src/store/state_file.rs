//! One small blob that is replaced atomically and never steps back.
//!
//! It is kept in two copies, and a save overwrites and syncs one and then the other. A crash can
//! tear only one, and a save that returned is in both, so whichever copy is whole is at least as new
//! as the last save. Damage to one copy is mended from the other; damage to both is an error.
//! The copies have room to spare and are overwritten in place, so a full disk does not stop a save.

use std::sync::Arc;

use bytes::Buf;
use tokio::sync::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::preamble::{self, NewerFormat};
use crate::host::{Disk, DiskError, DiskFile};

const MAGIC: &[u8; 8] = b"RNDLSTAT";
const LEAST_ROOM: u64 = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum StateFileError {
    #[error("{0} and its copy are both damaged; empty the data dir and let the node rejoin under its name")]
    Damaged(String),
    #[error(transparent)]
    NewerFormat(#[from] NewerFormat),
    #[error(transparent)]
    Disk(#[from] DiskError),
}

pub struct StateFile {
    disk: Arc<dyn Disk>,
    /// Locked by a save until it ends, even if its caller has stopped waiting.
    copies: Arc<Mutex<Copies>>,
}

impl StateFile {
    /// Also gives what was last saved, or `None` if nothing ever was.
    pub async fn open(disk: Arc<dyn Disk>, name: &str) -> Result<(Self, Option<Vec<u8>>), StateFileError> {
        let (copies, state) = disk.run(Copies::load(disk.clone(), name.to_owned())).await?;
        Ok((Self { disk, copies: Arc::new(Mutex::new(copies)) }, state))
    }

    /// Durable once it returns `Ok`. After an error or a cancellation, the next `open` finds either
    /// this state or the one before, and saving again is safe.
    pub async fn save(&mut self, state: impl AsRef<[u8]>) -> Result<(), StateFileError> {
        let state = state.as_ref().to_vec();
        let mut copies = self.copies.clone().lock_owned().await;
        Ok(self.disk.run(async move { copies.save(&state).await }).await?)
    }
}

struct Copies {
    disk: Arc<dyn Disk>,
    /// The second is never the worse, so the first is always safe to overwrite.
    pair: [Copy; 2],
    generation: u64,
}

struct Copy {
    name: String,
    file: Option<Box<dyn DiskFile>>,
    room: u64,
}

impl Copies {
    async fn load(disk: Arc<dyn Disk>, name: String) -> Result<(Self, Option<Vec<u8>>), StateFileError> {
        let names = disk.list().await.map_err(DiskError::of(&*disk, "list", ""))?;
        let mut pair = ["a", "b"].map(|suffix| Copy { name: format!("{name}.{suffix}"), file: None, room: 0 });
        let mut saved = [None, None];
        for (copy, saved) in pair.iter_mut().zip(&mut saved) {
            if names.contains(&copy.name) {
                *saved = copy.load(&*disk).await?;
            }
        }
        if saved[0] > saved[1] {
            pair.swap(0, 1);
            saved.swap(0, 1);
        }
        let [older, newest] = saved;
        let Some((generation, state)) = newest else {
            return match pair.iter().find(|copy| copy.file.is_some()) {
                Some(copy) => Err(StateFileError::Damaged(disk.path(&copy.name))),
                None => Ok((Self { disk, pair, generation: 0 }, None)),
            };
        };
        disk.sync_directory().await.map_err(DiskError::of(&*disk, "sync", ""))?;
        let mut copies = Self { disk, pair, generation };
        // The caller will act on this state, so it must be in both copies, like any other.
        if older.is_none_or(|(older, _)| older != generation) {
            copies.overwrite_one(&encode(generation, &state)).await?;
        }
        Ok((copies, Some(state)))
    }

    async fn save(&mut self, state: &[u8]) -> Result<(), DiskError> {
        self.generation += 1;
        let bytes = encode(self.generation, state);
        self.overwrite_one(&bytes).await?;
        self.overwrite_one(&bytes).await
    }

    async fn overwrite_one(&mut self, bytes: &[u8]) -> Result<(), DiskError> {
        let written = self.pair[0].write(&*self.disk, bytes).await;
        written.map_err(DiskError::of(&*self.disk, "save", &self.pair[0].name))?;
        self.pair.swap(0, 1);
        Ok(())
    }
}

impl Copy {
    async fn load(&mut self, disk: &dyn Disk) -> Result<Option<(u64, Vec<u8>)>, StateFileError> {
        let read = async {
            let file = disk.open(&self.name).await?;
            // The last process may have died between writing and syncing.
            file.sync().await?;
            Ok((file.read_all().await?, file))
        };
        let (bytes, file) = read.await.map_err(DiskError::of(disk, "read", &self.name))?;
        (self.file, self.room) = (Some(file), bytes.len() as u64);
        let intact = preamble::check(MAGIC, &bytes, &disk.path(&self.name))?;
        Ok(intact.then(|| decode(&bytes[preamble::LENGTH..])).flatten())
    }

    async fn write(&mut self, disk: &dyn Disk, bytes: &[u8]) -> std::io::Result<()> {
        if let Some(file) = &self.file {
            return fill(&**file, &mut self.room, bytes).await;
        }
        // A copy gets its name only when whole, so a torn first save is not mistaken for damage.
        let draft = format!("{}.new", self.name);
        let file = disk.create(&draft).await?;
        self.room = 0;
        fill(&*file, &mut self.room, bytes).await?;
        disk.rename(&draft, &self.name).await?;
        disk.sync_directory().await?;
        self.file = Some(file);
        Ok(())
    }
}

async fn fill(file: &dyn DiskFile, room: &mut u64, bytes: &[u8]) -> std::io::Result<()> {
    // Room for twice the state, as a joint map holds two rings. Without it, the state may still fit.
    let wanted = (2 * bytes.len() as u64).next_multiple_of(LEAST_ROOM);
    if wanted > *room && file.allocate(wanted).await.is_ok() {
        *room = wanted;
    }
    file.write_at(0, bytes).await?;
    file.sync().await
}

fn encode(generation: u64, state: &[u8]) -> Vec<u8> {
    let body = [&generation.to_le_bytes(), state].concat();
    [&preamble::encode(MAGIC)[..], &xxh3_64(&body).to_le_bytes(), &(body.len() as u64).to_le_bytes(), &body].concat()
}

fn decode(mut bytes: &[u8]) -> Option<(u64, Vec<u8>)> {
    let (checksum, length) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u64_le().ok()?);
    let mut body = bytes.get(..usize::try_from(length).ok()?).filter(|body| xxh3_64(body) == checksum)?;
    Some((body.try_get_u64_le().ok()?, body.to_vec()))
}
