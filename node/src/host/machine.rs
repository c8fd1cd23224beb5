//! The real [`Machine`], and what it allows this process.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use tikv_jemalloc_ctl::{Access, Name, arenas, epoch, stats};

use super::Machine;

/// Huge pages round memory up, so they are only for a node with a large limit that holds some data.
const HUGE_PAGES_LEAST_LIMIT: u64 = 1 << 30;
const HUGE_PAGES_LEAST_RESIDENT: u64 = 20 << 20;

pub struct RealMachine {
    /// Kept open, so that the gauge still works when clients have taken every descriptor.
    statm: Option<File>,
    has_huge_pages: AtomicBool,
}

impl Default for RealMachine {
    fn default() -> Self {
        Self { statm: File::open("/proc/self/statm").ok(), has_huge_pages: AtomicBool::new(false) }
    }
}

impl RealMachine {
    fn resident(&self) -> Option<u64> {
        let mut line = [0; 128];
        let length = self.statm.as_ref()?.read_at(&mut line, 0).ok()?;
        let pages: u64 = str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(pages * rustix::param::page_size() as u64)
    }
}

impl Machine for RealMachine {
    fn wall_clock(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// The heap's live pages plus all that is resident outside the heap: code, stacks and so on.
    /// Takes tens of microseconds.
    fn footprint(&self) -> Option<u64> {
        epoch::advance().ok()?;
        let live = (stats::active::read().ok()? + stats::metadata::read().ok()?) as u64;
        let heap = stats::resident::read().ok()? as u64;
        Some(live + self.resident().map_or(0, |resident| resident.saturating_sub(heap)))
    }

    fn trim_to(&self, limit: u64) {
        let Some(resident) = self.resident() else { return };
        // Past half the limit, memory must come and go in small pages for the bound to hold.
        let is_roomy = limit >= HUGE_PAGES_LEAST_LIMIT && (HUGE_PAGES_LEAST_RESIDENT..limit / 2).contains(&resident);
        if self.has_huge_pages.swap(is_roomy, Relaxed) != is_roomy {
            allow_huge_pages(is_roomy);
        }
        if resident > limit {
            // An arena that no thread has used yet refuses, and has nothing to return.
            (0..arenas::narenas::read().unwrap_or(0)).for_each(|arena| _ = return_freed_pages(arena));
        }
    }
}

/// The allocator always asks for huge pages, and this decides whether the kernel grants them.
/// Looking keys up at random is mostly waiting for page tables, which they spare.
pub fn allow_huge_pages(allow: bool) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!allow);
    #[cfg(not(target_os = "linux"))]
    let _ = allow;
}

/// Setting an arena's decay time to zero returns its freed pages at once. The old time is then put back.
#[allow(unsafe_code)]
fn return_freed_pages(arena: u32) -> Option<()> {
    let name = CString::new(format!("arena.{arena}.dirty_decay_ms")).ok()?;
    // SAFETY: jemalloc documents this control as a `ssize_t` that may be read and written.
    let decay = unsafe { Name::<isize>::from_c_str(&name) }.ok()?;
    decay.write(decay.update(0).ok()?).ok()
}

/// The machine's memory, or the tightest limit of the control groups that this process is in.
pub fn available_memory() -> Option<u64> {
    let installed = fs::read_to_string("/proc/meminfo").ok().and_then(|text| installed_memory(&text));
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    installed.into_iter().chain(group_limit(Path::new("/sys/fs/cgroup"), &groups)).min()
}

fn installed_memory(meminfo: &str) -> Option<u64> {
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    Some(total.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// A limit on any ancestor binds too. In a container the group's own folder is the mount's root.
fn group_limit(mount: &Path, groups: &str) -> Option<u64> {
    let mut limits = Vec::new();
    for (controllers, group) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        let (root, files): (_, &[_]) = match controllers {
            "" => (mount.to_owned(), &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), &["memory.limit_in_bytes"])
            }
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            let texts = files.iter().filter_map(|file| fs::read_to_string(root.join(folder).join(file)).ok());
            limits.extend(texts.filter_map(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_any_enclosing_group_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pods/memory.max", "4096\n"),
            ("pods/one/memory.max", "max\n"),
            ("pods/other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "2048\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(group_limit(mount.path(), "0::/pods/one\n"), Some(4096));
        assert_eq!(group_limit(mount.path(), "5:cpu:/x\n4:memory:/docker/abc\n"), Some(2048));
        assert_eq!(group_limit(mount.path(), "0::/\n"), None);
        assert_eq!(installed_memory("MemTotal:       16 kB\nMemFree: 1 kB\n"), Some(16 << 10));
    }
}
