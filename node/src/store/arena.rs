//! Packed records in dense arrays, one array per size class.
//!
//! A class never has holes: freeing a record moves the class's last record into its place. So
//! memory follows the data when sizes shift, and a page that empties goes straight back to the
//! allocator, where any class can reuse it.

use std::sync::LazyLock;

const PAGE: usize = 32 << 10;
const ALIGN: usize = 8;
const LARGEST: usize = 4096;
const OFFSET_BITS: u32 = (PAGE / ALIGN).ilog2();

/// Where a record lies: a page number and an offset. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(pub u64);

impl Handle {
    /// Enough for 256 GiB in one arena.
    pub const BITS: u32 = 35;

    fn new(page: u32, offset: usize) -> Self {
        Self(u64::from(page) << OFFSET_BITS | (offset / ALIGN) as u64)
    }

    #[inline]
    fn page(self) -> usize {
        (self.0 >> OFFSET_BITS) as usize
    }

    #[inline]
    fn offset(self) -> usize {
        self.0 as usize * ALIGN % PAGE
    }
}

/// For each length in units of `ALIGN`, its class's size: the most that fits as many to a page.
static CLASS_SIZES: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let size_for = |units: usize| PAGE / (PAGE / (units.max(1) * ALIGN)) / ALIGN * ALIGN;
    (0..=LARGEST / ALIGN).map(|units| size_for(units) as u16).collect()
});

#[derive(Default)]
struct Page {
    bytes: Option<Box<[u8; PAGE]>>,
    record_size: u16,
}

#[derive(Default)]
struct Class {
    pages: Vec<u32>,
    /// Bytes in use of the last page.
    filled: usize,
}

pub struct Arena {
    pages: Vec<Page>,
    vacant_pages: Vec<u32>,
    /// Indexed by size in units of `ALIGN`.
    classes: Vec<Class>,
}

impl Default for Arena {
    fn default() -> Self {
        // Page zero stays vacant, so that no handle is zero.
        Self { pages: vec![Page::default()], vacant_pages: Vec::new(), classes: Vec::new() }
    }
}

impl Arena {
    /// The bytes that a record of `length` takes up.
    #[inline]
    pub fn size_for(length: usize) -> usize {
        CLASS_SIZES[length.div_ceil(ALIGN)].into()
    }

    /// The record, and any padding after it.
    #[inline]
    pub fn get(&self, handle: Handle) -> &[u8] {
        let page = &self.pages[handle.page()];
        &page.bytes.as_ref().expect("a handle names a live page")[handle.offset()..][..page.record_size.into()]
    }

    #[inline]
    pub fn get_mut(&mut self, handle: Handle) -> &mut [u8] {
        let page = &mut self.pages[handle.page()];
        &mut page.bytes.as_mut().expect("a handle names a live page")[handle.offset()..][..page.record_size.into()]
    }

    pub fn insert(&mut self, record: &[u8]) -> Handle {
        let size = Self::size_for(record.len());
        if self.classes.len() <= size / ALIGN {
            self.classes.resize_with(size / ALIGN + 1, Class::default);
        }
        let class = &mut self.classes[size / ALIGN];
        if class.pages.is_empty() || class.filled + size > PAGE {
            let number = self.vacant_pages.pop().unwrap_or_else(|| {
                self.pages.push(Page::default());
                self.pages.len() as u32 - 1
            });
            let bytes = vec![0; PAGE].into_boxed_slice().try_into().ok();
            self.pages[number as usize] = Page { bytes, record_size: size as u16 };
            class.pages.push(number);
            class.filled = 0;
        }
        let handle = Handle::new(class.pages[class.pages.len() - 1], class.filled);
        class.filled += size;
        self.get_mut(handle)[..record.len()].copy_from_slice(record);
        handle
    }

    /// Frees a record. If another was moved into its place, returns where that one used to be.
    pub fn remove(&mut self, hole: Handle) -> Option<Handle> {
        let size = usize::from(self.pages[hole.page()].record_size);
        let class = &mut self.classes[size / ALIGN];
        let last_page = class.pages[class.pages.len() - 1];
        class.filled -= size;
        let last = Handle::new(last_page, class.filled);
        let emptied = class.filled == 0;
        if emptied {
            class.pages.pop();
            class.filled = PAGE / size * size;
        }
        match self.pages.get_disjoint_mut([last.page(), hole.page()]) {
            Ok([Page { bytes: Some(from), .. }, Page { bytes: Some(to), .. }]) => {
                to[hole.offset()..][..size].copy_from_slice(&from[last.offset()..][..size]);
            }
            _ => {
                let page = self.pages[hole.page()].bytes.as_mut().expect("a handle names a live page");
                page.copy_within(last.offset()..last.offset() + size, hole.offset());
            }
        }
        if emptied {
            self.pages[last.page()] = Page::default();
            self.vacant_pages.push(last_page);
        }
        (last != hole).then_some(last)
    }
}
