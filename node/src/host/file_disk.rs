//! The data dir on a real filesystem: locked against a second node, and private to its user.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::{Disk, DiskFile, Io};

const LOCK: &str = "lock";

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error(
        "the data dir {0} is in use by another roundel process; stop that one, or give this node its own --data-dir"
    )]
    InUse(PathBuf),
    #[error("cannot use the data dir {path}: {cause}; give --data-dir a directory that this user can write")]
    Unusable { path: PathBuf, cause: io::Error },
}

pub struct FileDisk {
    path: PathBuf,
    directory: File,
    /// The kernel drops the lock when the process ends, however it ends.
    _lock: File,
}

impl FileDisk {
    /// Creates the directory if it is missing, and holds it until this is dropped.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, DataDirError> {
        let path = path.as_ref().to_owned();
        let unusable = |cause| DataDirError::Unusable { path: path.clone(), cause };
        create_directory(&path).map_err(unusable)?;
        let directory = File::open(&path).map_err(unusable)?;
        let lock = private().create(true).open(path.join(LOCK)).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, directory, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(DataDirError::InUse(path)),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }
}

/// Creates `path` and its missing parents so that they survive a power loss.
fn create_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn private() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    options
}

impl Disk for FileDisk {
    fn spawn(&self, job: BoxFuture<'static, ()>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        std::thread::Builder::new()
            .name("roundel-disk".into())
            .spawn(move || runtime.expect("a runtime with only timers needs nothing from the system").block_on(job))
            .expect("cannot start a thread for disk work; raise the limit on processes");
    }

    fn path(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        Box::pin(async {
            let mut names = Vec::new();
            for entry in fs::read_dir(&self.path)? {
                names.extend(entry?.file_name().into_string());
            }
            names.sort();
            Ok(names)
        })
    }

    fn open<'a>(&'a self, name: &'a str) -> Io<'a, Box<dyn DiskFile>> {
        Box::pin(async move { Ok(Box::new(private().open(self.path.join(name))?) as _) })
    }

    fn create<'a>(&'a self, name: &'a str) -> Io<'a, Box<dyn DiskFile>> {
        Box::pin(async move { Ok(Box::new(private().create(true).truncate(true).open(self.path.join(name))?) as _) })
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        Box::pin(async move { fs::rename(self.path.join(from), self.path.join(to)) })
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        Box::pin(async move {
            match fs::remove_file(self.path.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                result => result,
            }
        })
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        Box::pin(async { self.directory.sync_all() })
    }

    fn free_space(&self) -> Io<'_, u64> {
        Box::pin(async {
            let filesystem = rustix::fs::fstatvfs(&self.directory)?;
            // A filesystem with no fixed size reports no blocks at all.
            Ok(if filesystem.f_blocks == 0 {
                u64::MAX
            } else {
                filesystem.f_bavail.saturating_mul(filesystem.f_frsize)
            })
        })
    }
}

impl DiskFile for File {
    fn read_all(&self) -> Io<'_, Vec<u8>> {
        Box::pin(async {
            let mut bytes = vec![0; self.metadata()?.len() as usize];
            self.read_exact_at(&mut bytes, 0)?;
            Ok(bytes)
        })
    }

    fn read_at(&self, offset: u64, length: usize) -> Io<'_, Vec<u8>> {
        Box::pin(async move {
            let (mut file, mut bytes) = (self, Vec::with_capacity(length));
            file.seek(SeekFrom::Start(offset))?;
            file.take(length as u64).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    fn write_at<'a>(&'a self, offset: u64, bytes: &'a [u8]) -> Io<'a, ()> {
        Box::pin(async move { self.write_all_at(bytes, offset) })
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        Box::pin(async move {
            match rustix::fs::fallocate(self, FallocateFlags::empty(), 0, length) {
                Err(Errno::OPNOTSUPP | Errno::NOSYS) => {
                    let end = self.metadata()?.len();
                    self.write_all_at(&vec![0; length.saturating_sub(end) as usize], end)
                }
                result => Ok(result?),
            }
        })
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        Box::pin(async move { self.set_len(length) })
    }

    fn sync(&self) -> Io<'_, ()> {
        Box::pin(async { self.sync_data() })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_data_dir_serves_one_node_at_a_time() {
        let directory = tempfile::tempdir().unwrap();
        let first = FileDisk::open(directory.path()).unwrap();
        let refusal = FileDisk::open(directory.path()).err().unwrap().to_string();
        assert!(refusal.contains("in use") && refusal.contains("--data-dir"), "{refusal}");
        drop(first);
        FileDisk::open(directory.path()).unwrap();
    }

    #[test]
    fn a_file_is_refused_as_a_data_dir() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(matches!(FileDisk::open(file.path()), Err(DataDirError::Unusable { .. })));
    }

    #[tokio::test]
    async fn only_the_owner_can_read_the_data() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("new/data");
        FileDisk::open(&path).unwrap().create("file").await.unwrap();
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&path), mode(&path.join("file"))), (0o700, 0o600));
    }
}
