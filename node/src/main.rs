//! The `roundel` program. All that it does is in the library.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// `--memory` bounds the whole process, so freed pages go back to the system within half a second
/// rather than ten. A "cache-oblivious" allocator would pad each 32 KiB page of records by 4 KiB,
/// and each thread would hoard a megabyte of such pages and of large buffers.
// SAFETY: jemalloc declares this symbol as a weak `const char *` for programs to define. This is a
// thin pointer to a NUL-terminated string that lives for ever.
#[allow(unsafe_code)]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 =
    &c"dirty_decay_ms:500,muzzy_decay_ms:0,max_background_threads:1,cache_oblivious:false,thp:always,tcache_max:8192"
        .to_bytes_with_nul()[0];

fn main() -> std::process::ExitCode {
    // Until a node finds that it has the room for them.
    roundel::host::allow_huge_pages(false);
    roundel::cli::main()
}
