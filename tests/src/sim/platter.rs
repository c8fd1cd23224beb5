//! One simulated file: what a reader sees, and what a power loss would leave.

use std::ops::Range;

use super::Dice;

const SECTOR: usize = 512;

/// Bytes followed by zeros, so that padding and reserves cost nothing.
#[derive(Clone, Default, PartialEq)]
struct Contents {
    bytes: Vec<u8>,
    length: usize,
}

impl Contents {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.length = self.length.max(end);
        if offset >= self.bytes.len() && bytes.iter().fold(0, |bits, byte| bits | byte) == 0 {
            return;
        }
        if self.bytes.len() < end {
            self.bytes.resize(end, 0);
        }
        self.bytes[offset..end].copy_from_slice(bytes);
    }

    fn resize(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.length = length;
    }

    fn copy_from(&mut self, other: &Self, range: Range<usize>) {
        let end = range.end.min(other.bytes.len());
        if range.start < end {
            self.write(range.start, &other.bytes[range.start..end]);
        }
    }
}

#[derive(Default)]
pub struct Platter {
    cached: Contents,
    durable: Contents,
    /// Written since the last sync.
    dirty: Vec<Range<usize>>,
    /// The shortest that the file has been cut since the last sync.
    cut: Option<usize>,
}

impl Platter {
    pub fn length(&self) -> usize {
        self.cached.length
    }

    pub fn read(&self) -> Vec<u8> {
        let mut bytes = self.cached.bytes.clone();
        bytes.resize(self.cached.length, 0);
        bytes
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.cached.write(offset, bytes);
        self.dirty.push(offset..offset + bytes.len());
    }

    pub fn resize(&mut self, length: usize) {
        if length < self.cached.length {
            self.cut = Some(self.cut.map_or(length, |cut| cut.min(length)));
        }
        self.cached.resize(length);
    }

    pub fn sync(&mut self) {
        if let Some(cut) = self.cut.take() {
            self.durable.resize(cut);
        }
        for range in self.dirty.drain(..) {
            self.durable.copy_from(&self.cached, range);
        }
        self.durable.resize(self.cached.length);
    }

    /// As Linux does after a failed sync: readers still see the writes, but they will never be stored.
    pub fn forget_writes(&mut self) {
        self.dirty.clear();
    }

    /// Keeps none, all, a prefix or scattered sectors of each write that was not synced.
    pub fn lose_power(&mut self, dice: &Dice) {
        if let Some(cut) = self.cut.take().filter(|_| dice.chance(0.5)) {
            self.durable.resize(cut.min(self.durable.length));
        }
        for range in self.dirty.drain(..) {
            match dice.below(5) {
                0 | 1 => {}
                2 => self.durable.copy_from(&self.cached, range),
                3 => self.durable.copy_from(&self.cached, range.start..range.start + dice.below(range.len() + 1)),
                _ => {
                    for sector in (range.start / SECTOR..range.end.div_ceil(SECTOR)).filter(|_| dice.chance(0.5)) {
                        let part = range.start.max(sector * SECTOR)..range.end.min((sector + 1) * SECTOR);
                        self.durable.copy_from(&self.cached, part);
                    }
                }
            }
        }
        if self.cached.length > self.durable.length && dice.chance(0.5) {
            self.durable.resize(self.cached.length);
        }
        self.cached = self.durable.clone();
    }
}
