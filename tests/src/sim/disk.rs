//! A disk that keeps only what [`Disk`] promises, and fails on request.
//!
//! A power loss keeps any part of the writes, and any subset of the directory changes, that were
//! not synced. A process that merely dies leaves its writes in the cache for the next one to read.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use roundel::host::{Disk, DiskFile, Io};

use super::platter::Platter;
use super::{Dice, Process};

type Inode = Arc<Mutex<Platter>>;

/// What can be made to happen at a chosen operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskFault {
    /// The process dies just before it.
    Kill,
    /// It fails with an I/O error.
    Error,
    /// From then on the filesystem has no free space.
    Fill,
}

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

struct State {
    dice: Dice,
    names: BTreeMap<String, Inode>,
    durable_names: BTreeMap<String, Inode>,
    unsynced: Vec<Relink>,
    free: u64,
    sync_millis: RangeInclusive<u64>,
    failing_syncs: u32,
    operations: u64,
    planned: Option<(u64, DiskFault)>,
}

/// One atomic change to the directory.
struct Relink {
    remove: Option<String>,
    insert: Option<(String, Inode)>,
}

impl Relink {
    /// Gives the files that lost their names.
    fn apply(&self, names: &mut BTreeMap<String, Inode>) -> Option<Inode> {
        let removed = self.remove.as_ref().and_then(|name| names.remove(name));
        self.insert.clone().map_or(removed, |(name, inode)| names.insert(name, inode))
    }
}

const AMPLE: u64 = 1 << 40;

impl SimDisk {
    pub fn new(dice: Dice) -> Self {
        Self(Arc::new(Mutex::new(State {
            dice,
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced: Vec::new(),
            free: AMPLE,
            sync_millis: 1..=2,
            failing_syncs: 0,
            operations: 0,
            planned: None,
        })))
    }

    /// The disk as `process` sees it.
    pub fn mount(&self, process: &Process) -> Arc<dyn Disk> {
        Arc::new(Mount { disk: self.clone(), process: process.clone() })
    }

    /// Call it once the process that uses the disk is dead.
    pub fn lose_power(&self) {
        let state = &mut *self.0.lock();
        let before = state.used();
        for change in state.unsynced.drain(..).filter(|_| state.dice.chance(0.5)) {
            change.apply(&mut state.durable_names);
        }
        state.names = state.durable_names.clone();
        state.names.values().for_each(|inode| inode.lock().lose_power(&state.dice));
        state.free = (state.free + before).saturating_sub(state.used());
    }

    /// Replaces the disk with an empty, healthy one.
    pub fn wipe(&self) {
        self.files().iter().for_each(|name| self.delete(name));
        self.mend();
    }

    /// Ends every fault that was asked for.
    pub fn mend(&self) {
        let state = &mut *self.0.lock();
        (state.free, state.sync_millis, state.failing_syncs, state.planned) = (AMPLE, 1..=2, 0, None);
    }

    /// As if another program took all of the filesystem but `bytes`.
    pub fn set_free_space(&self, bytes: u64) {
        self.0.lock().free = bytes;
    }

    pub fn set_sync_millis(&self, range: RangeInclusive<u64>) {
        self.0.lock().sync_millis = range;
    }

    /// The next sync of a file fails, and what it covered will never be stored.
    pub fn fail_next_sync(&self) {
        self.0.lock().failing_syncs += 1;
    }

    /// Lets `operations` more pass, and meets the next with `fault`.
    pub fn after(&self, operations: u64, fault: DiskFault) {
        let mut state = self.0.lock();
        state.planned = Some((state.operations + operations, fault));
    }

    /// How many operations of any kind were begun.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    pub fn files(&self) -> Vec<String> {
        self.0.lock().names.keys().cloned().collect()
    }

    /// The total length of the files.
    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        self.0.lock().names[name].lock().read()
    }

    /// Changes a file behind its owner's back, durably.
    pub fn tamper(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.read(name);
        edit(&mut bytes);
        let state = self.0.lock();
        let mut platter = state.names[name].lock();
        platter.resize(0);
        platter.write(0, &bytes);
        platter.sync();
    }

    /// Flips one bit, anywhere before the zeros that end the file.
    pub fn flip_a_bit(&self, name: &str) {
        let dice = self.0.lock().dice.clone();
        self.tamper(name, |bytes| {
            if let Some(last) = bytes.iter().rposition(|&byte| byte != 0) {
                bytes[dice.below(last + 1)] ^= 1 << dice.below(8);
            }
        });
    }

    /// Removes a file behind its owner's back, durably.
    pub fn delete(&self, name: &str) {
        let mut state = self.0.lock();
        state.relink(Some(name), None);
        state.sync_directory();
    }
}

impl State {
    fn used(&self) -> u64 {
        self.names.values().map(|inode| inode.lock().length() as u64).sum()
    }

    fn inode(&self, name: &str) -> io::Result<Inode> {
        self.names.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn relink(&mut self, remove: Option<&str>, insert: Option<(&str, Inode)>) {
        let change = Relink { remove: remove.map(Into::into), insert: insert.map(|(name, file)| (name.into(), file)) };
        self.free += change.apply(&mut self.names).map_or(0, |inode| inode.lock().length() as u64);
        self.unsynced.push(change);
    }

    fn sync_directory(&mut self) {
        self.durable_names = self.names.clone();
        self.unsynced.clear();
    }

    /// Sets the file's length, or gets as near as the free space allows.
    fn resize(&mut self, platter: &mut Platter, length: usize) -> io::Result<()> {
        let most = self.free + platter.length() as u64;
        platter.resize(length.min(most as usize));
        self.free = most - platter.length() as u64;
        if platter.length() < length { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

#[derive(Clone)]
struct Mount {
    disk: SimDisk,
    process: Process,
}

impl Mount {
    fn operate<'a, T>(
        &'a self,
        is_sync: bool,
        operation: impl FnOnce(&mut State) -> io::Result<T> + Send + 'a,
    ) -> Io<'a, T> {
        Box::pin(async move {
            let (fault, delay) = {
                let state = &mut *self.disk.0.lock();
                let fault = state.planned.take_if(|(at, _)| *at == state.operations).map(|(_, fault)| fault);
                state.operations += 1;
                (fault, is_sync.then(|| state.dice.millis(state.sync_millis.clone())))
            };
            match fault {
                Some(DiskFault::Kill) => self.process.kill(),
                Some(DiskFault::Error) => return Err(io::Error::other("input/output error")),
                Some(DiskFault::Fill) => self.disk.set_free_space(0),
                None => {}
            }
            if self.process.is_dead() {
                std::future::pending::<()>().await;
            }
            if let Some(delay) = delay.filter(|delay| !delay.is_zero()) {
                tokio::time::sleep(delay).await;
            }
            operation(&mut self.disk.0.lock())
        })
    }

    fn file(&self, inode: Inode) -> Box<dyn DiskFile> {
        Box::new(OpenFile { mount: self.clone(), inode })
    }
}

impl Disk for Mount {
    fn spawn(&self, job: BoxFuture<'static, ()>) {
        self.process.spawn(job);
    }

    fn path(&self, name: &str) -> String {
        format!("data/{name}")
    }

    fn list(&self) -> Io<'_, Vec<String>> {
        self.operate(false, |state| Ok(state.names.keys().cloned().collect()))
    }

    fn open<'a>(&'a self, name: &'a str) -> Io<'a, Box<dyn DiskFile>> {
        self.operate(false, |state| Ok(self.file(state.inode(name)?)))
    }

    fn create<'a>(&'a self, name: &'a str) -> Io<'a, Box<dyn DiskFile>> {
        self.operate(false, move |state| {
            if !state.names.contains_key(name) {
                state.relink(None, Some((name, Inode::default())));
            }
            let inode = state.inode(name)?;
            state.resize(&mut inode.lock(), 0)?;
            Ok(self.file(inode))
        })
    }

    fn rename<'a>(&'a self, from: &'a str, to: &'a str) -> Io<'a, ()> {
        self.operate(false, move |state| state.inode(from).map(|inode| state.relink(Some(from), Some((to, inode)))))
    }

    fn remove<'a>(&'a self, name: &'a str) -> Io<'a, ()> {
        self.operate(false, move |state| {
            state.relink(Some(name), None);
            Ok(())
        })
    }

    fn sync_directory(&self) -> Io<'_, ()> {
        self.operate(true, |state| {
            state.sync_directory();
            Ok(())
        })
    }

    fn free_space(&self) -> Io<'_, u64> {
        self.operate(false, |state| Ok(state.free))
    }
}

struct OpenFile {
    mount: Mount,
    inode: Inode,
}

impl DiskFile for OpenFile {
    fn read_all(&self) -> Io<'_, Vec<u8>> {
        self.mount.operate(false, |_| Ok(self.inode.lock().read()))
    }

    fn write_at<'a>(&'a self, offset: u64, bytes: &'a [u8]) -> Io<'a, ()> {
        self.mount.operate(false, move |state| {
            let (offset, platter) = (offset as usize, &mut *self.inode.lock());
            let grown = state.resize(platter, platter.length().max(offset + bytes.len()));
            let fits = platter.length().saturating_sub(offset).min(bytes.len());
            if fits > 0 {
                platter.write(offset, &bytes[..fits]);
            }
            grown
        })
    }

    fn allocate(&self, length: u64) -> Io<'_, ()> {
        self.mount.operate(false, move |state| {
            let platter = &mut *self.inode.lock();
            state.resize(platter, platter.length().max(length as usize))
        })
    }

    fn truncate(&self, length: u64) -> Io<'_, ()> {
        self.mount.operate(false, move |state| state.resize(&mut self.inode.lock(), length as usize))
    }

    fn sync(&self) -> Io<'_, ()> {
        self.mount.operate(true, |state| {
            let mut platter = self.inode.lock();
            if state.failing_syncs > 0 {
                state.failing_syncs -= 1;
                platter.forget_writes();
                return Err(io::Error::other("input/output error"));
            }
            platter.sync();
            Ok(())
        })
    }
}
