//! The words and numbers of a command line.

use crate::command::decimal;

/// The words of a line, which only spaces separate.
#[derive(Clone, Copy, Debug)]
pub struct Words<'a>(pub &'a [u8]);

impl<'a> Words<'a> {
    /// The next word, found in a way that suits long ones.
    #[inline]
    pub fn key(&mut self) -> Option<&'a [u8]> {
        self.next_by(|rest| memchr::memchr(b' ', rest))
    }

    #[inline]
    fn next_by(&mut self, find_space: impl Fn(&[u8]) -> Option<usize>) -> Option<&'a [u8]> {
        while let [b' ', rest @ ..] = self.0 {
            self.0 = rest;
        }
        let word;
        (word, self.0) = self.0.split_at(find_space(self.0).unwrap_or(self.0.len()));
        (!word.is_empty()).then_some(word)
    }

    /// Takes a final `noreply` off the line, and says whether there was one.
    #[inline]
    pub fn strip_noreply(&mut self) -> bool {
        let before = self.0.trim_ascii_end().strip_suffix(b" noreply");
        self.0 = before.unwrap_or(self.0);
        before.is_some()
    }

    /// Whether no more than `count` words are left.
    #[inline]
    pub fn at_most(mut self, count: usize) -> bool {
        self.nth(count).is_none()
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.next_by(|rest| rest.iter().position(|&byte| byte == b' '))
    }
}

#[inline]
pub fn unsigned<T: TryFrom<u64>>(word: &[u8]) -> Option<T> {
    decimal(word.strip_prefix(b"+").unwrap_or(word))?.try_into().ok()
}

#[inline]
pub fn signed(word: &[u8]) -> Option<i64> {
    match word.strip_prefix(b"-") {
        Some(digits) => 0i64.checked_sub_unsigned(decimal(digits)?),
        None => unsigned(word),
    }
}

/// The length of a data block. As in memcached, 2 GiB is not a length but a mistake.
#[inline]
pub fn length(word: &[u8]) -> Option<usize> {
    unsigned(word).filter(|&length| length < i32::MAX as usize - 1)
}
