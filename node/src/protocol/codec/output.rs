//! Replies that wait to be sent.

use bytes::Bytes;

/// From this size a value is sent from where it lies, which costs less than copying it.
const SHARE_FROM: usize = 16 << 10;

#[derive(Debug, Default)]
pub struct Output {
    bytes: Vec<u8>,
    /// Large values, each with the place in `bytes` where it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
}

impl Output {
    #[inline]
    pub fn put(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.bytes.extend_from_slice(bytes.as_ref());
        self
    }

    #[inline]
    pub fn number(&mut self, number: u64) -> &mut Self {
        let digit = |place: u64| b'0' + (number / place % 10) as u8;
        // Most flags and lengths are short, and a copy of fixed size takes no call.
        match number {
            0..10 => self.put([digit(1)]),
            10..100 => self.put([digit(10), digit(1)]),
            100..1000 => self.put([digit(100), digit(10), digit(1)]),
            _ => self.put(itoa::Buffer::new().format(number)),
        }
    }

    #[inline]
    pub fn value(&mut self, value: &Bytes) -> &mut Self {
        if value.len() < SHARE_FROM {
            return self.put(value);
        }
        self.shared.push((self.bytes.len(), value.clone()));
        self.shared_len += value.len();
        self
    }

    /// Lets `write!` be used where speed does not matter.
    pub fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) {
        self.put(std::fmt::format(text));
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.shared_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The memory that it keeps alive.
    pub fn footprint(&self) -> usize {
        self.bytes.capacity() + self.shared_len
    }

    /// Its content, in order.
    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        let tail = &self.bytes[self.shared.last().map_or(0, |(at, _)| *at)..];
        let mut start = 0;
        let pairs = self.shared.iter().flat_map(move |(at, value)| {
            let before = &self.bytes[std::mem::replace(&mut start, *at)..*at];
            [before, &value[..]]
        });
        pairs.chain([tail])
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.shared.clear();
        self.shared_len = 0;
    }

    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
    }
}
