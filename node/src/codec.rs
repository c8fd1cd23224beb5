//! Cursors over the fixed layouts of hot peer frames and log records.
//!
//! Numbers are little-endian or LEB128 varints. Reading never panics: short or malformed input
//! gives `None`, and leaves the cursor somewhere the caller must not read on from.

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Writes the length as a varint, then the bytes.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Reads from the front of a slice, and moves it past what was read.
pub trait Take<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]>;

    #[inline]
    fn take_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    fn take_u8(&mut self) -> Option<u8> {
        self.take_array().map(u8::from_le_bytes)
    }

    #[inline]
    fn take_u16(&mut self) -> Option<u16> {
        self.take_array().map(u16::from_le_bytes)
    }

    #[inline]
    fn take_u32(&mut self) -> Option<u32> {
        self.take_array().map(u32::from_le_bytes)
    }

    #[inline]
    fn take_u64(&mut self) -> Option<u64> {
        self.take_array().map(u64::from_le_bytes)
    }

    #[inline]
    fn take_varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take_u8()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                // The tenth byte has room for one bit.
                return (shift < 63 || byte <= 1).then_some(number);
            }
        }
        None
    }

    /// Reads what [`put_bytes`] wrote.
    #[inline]
    fn take_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.take_varint()?;
        self.take(length.try_into().ok()?)
    }
}

impl<'a> Take<'a> for &'a [u8] {
    #[inline]
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.split_off(..count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_of_every_width_come_back() {
        for number in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]) {
            let mut out = Vec::new();
            put_varint(&mut out, number);
            let mut cursor = &out[..];
            assert_eq!((cursor.take_varint(), cursor.len()), (Some(number), 0));
            assert_eq!((&out[..out.len() - 1]).take_varint(), None, "cut short");
        }
    }

    #[test]
    fn a_varint_past_64_bits_or_a_length_past_the_end_is_refused() {
        assert_eq!((&b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"[..]).take_varint(), None);
        assert_eq!((&[0x80; 11][..]).take_varint(), None);
        assert_eq!((&b"\x03ab"[..]).take_bytes(), None);
    }
}
