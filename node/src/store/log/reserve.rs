//! Disk space kept back so that, when the filesystem fills, what was already appended and the
//! deletes that make room can still be written.

use crate::host::Disk;

const NAME: &str = "log-reserve";
const LEAST: u64 = 128 << 10;
const MOST: u64 = 64 << 20;

#[derive(Default)]
pub struct Reserve {
    held: u64,
}

impl Reserve {
    /// Bytes held. Zero means that the disk is all but full.
    pub fn held(&self) -> u64 {
        self.held
    }

    /// Takes the reserve back, or grows it in step with a log of `log_size`, if `free` bytes allow.
    pub async fn top_up(&mut self, disk: &dyn Disk, log_size: u64, free: u64) {
        let wanted = (log_size / 32).clamp(LEAST, MOST).next_power_of_two();
        // Taking the last of the space would only fill the disk again.
        if wanted <= self.held || free / 2 < wanted {
            return;
        }
        let file = match disk.open(NAME).await {
            Ok(file) => Ok(file),
            Err(_) => disk.create(NAME).await,
        };
        if let Ok(file) = file
            && file.allocate(wanted).await.is_ok()
            && file.truncate(wanted).await.is_ok()
        {
            self.held = wanted;
        }
    }

    /// Gives up what a log that has shrunk to `log_size` no longer needs.
    pub async fn trim(&mut self, disk: &dyn Disk, log_size: u64) {
        let enough = (log_size / 16).clamp(LEAST, MOST).next_power_of_two();
        if self.held > enough && async { disk.open(NAME).await?.truncate(enough).await }.await.is_ok() {
            self.held = enough;
        }
    }

    /// Frees the reserve, which may also be one that an earlier run left.
    pub async fn release(&mut self, disk: &dyn Disk) {
        self.held = 0;
        // If this fails, the write that needed the space fails again and says why.
        let _ = disk.remove(NAME).await;
    }
}
