//! A disk that never fails, and whose bytes the fuzzer can reach.

use std::collections::BTreeMap;
use std::future::ready;
use std::io::ErrorKind;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use roundel::host::{Disk, DiskFile, Io};

#[derive(Default)]
pub struct MemoryDisk(Mutex<BTreeMap<String, File>>);

#[derive(Clone, Default)]
pub struct File(pub Arc<Mutex<Vec<u8>>>);

impl MemoryDisk {
    pub fn files_named(&self, prefix: &str) -> Vec<File> {
        self.0.lock().iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, file)| file.clone()).collect()
    }
}

fn done<'a, T: Send + 'a>(result: T) -> Io<'a, T> {
    Box::pin(ready(Ok(result)))
}

impl Disk for MemoryDisk {
    fn spawn(&self, job: BoxFuture<'static, ()>) {
        tokio::spawn(job);
    }

    fn path(&self, name: &str) -> String {
        name.into()
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        done(self.0.lock().keys().cloned().collect())
    }

    fn open<'a>(&'a self, name: &'a str) -> Io<'a, Box<dyn DiskFile>> {
        let file = self.0.lock().get(name).map(|file| Box::new(file.clone()) as _);
        Box::pin(ready(file.ok_or(ErrorKind::NotFound.into())))
    }

    fn create<'a>(&'a self, name: &'a str) -> Io<'a, Box<dyn DiskFile>> {
        self.0.lock().insert(name.into(), File::default());
        self.open(name)
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        let mut files = self.0.lock();
        let moved = files.remove(from).map(|file| _ = files.insert(to.into(), file));
        Box::pin(ready(moved.ok_or(ErrorKind::NotFound.into())))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        self.0.lock().remove(name);
        done(())
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        done(())
    }

    fn free_space(&self) -> Io<'_, u64> {
        done(1 << 40)
    }
}

impl File {
    fn grow(&self, length: usize) {
        let mut bytes = self.0.lock();
        let zeros = vec![0; length.saturating_sub(bytes.len())];
        bytes.extend_from_slice(&zeros);
    }
}

impl DiskFile for File {
    fn read_all(&self) -> Io<'_, Vec<u8>> {
        done(self.0.lock().clone())
    }

    fn write_at<'a>(&'a self, offset: u64, bytes: &'a [u8]) -> Io<'a, ()> {
        self.grow(offset as usize + bytes.len());
        self.0.lock()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        done(())
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        self.grow(length as usize);
        done(())
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        self.0.lock().truncate(length as usize);
        done(())
    }

    fn sync(&self) -> Io<'_, ()> {
        done(())
    }
}
