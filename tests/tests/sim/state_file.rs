//! The state file on a disk that loses power, rots and fills.

use std::time::Duration;

use roundel::store::state_file::{StateFile, StateFileError};
use roundel_tests::sim::{Dice, DiskFault, Process, SimDisk};
use tokio::time::timeout;

async fn open(disk: &SimDisk) -> Result<(StateFile, Option<Vec<u8>>), StateFileError> {
    StateFile::open(disk.mount(&Process::default()), "state").await
}

async fn saved_twice() -> SimDisk {
    let disk = SimDisk::new(Dice::new(1));
    let (mut file, state) = open(&disk).await.unwrap();
    assert_eq!(state, None);
    file.save("old vote").await.unwrap();
    file.save("new vote").await.unwrap();
    disk
}

/// Rewrites a file's preamble as a release that writes `version` would have.
pub fn set_format(file: &mut [u8], version: u32) {
    file[8..12].copy_from_slice(&version.to_le_bytes());
    let checksum = xxhash_rust::xxh3::xxh3_64(&file[..12]);
    file[12..20].copy_from_slice(&checksum.to_le_bytes());
}

#[tokio::test(start_paused = true)]
async fn the_state_never_steps_back_wherever_a_fault_strikes() {
    for seed in 0..1500 {
        let dice = Dice::new(seed);
        let disk = SimDisk::new(dice.fork());
        let (mut known, mut next) = (None, 0);
        for _ in 0..5 {
            let process = Process::default();
            disk.after(dice.roll(0..=25), dice.pick(&[DiskFault::Kill, DiskFault::Error, DiskFault::Fill]));
            let run = async {
                let (mut file, state) = match StateFile::open(disk.mount(&process), "state").await {
                    Err(StateFileError::Disk(_)) => return,
                    opened => opened.unwrap_or_else(|error| panic!("seed {seed}: {error}")),
                };
                let found = state.map(|state| state[0]);
                assert!(found >= known, "seed {seed}: found {found:?} after {known:?}");
                known = found;
                for _ in 0..3 {
                    next += 1;
                    if dice.chance(0.1) {
                        disk.fail_next_sync();
                    }
                    if file.save(vec![next; dice.pick(&[10, 2000, 40_000])]).await.is_ok() {
                        known = Some(next);
                    }
                }
            };
            let _ = timeout(Duration::from_secs(1), run).await;
            process.kill();
            disk.mend();
            if dice.chance(0.7) {
                disk.lose_power();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_damaged_or_missing_copy_is_mended_from_the_other() {
    let disk = saved_twice().await;
    for name in ["state.a", "state.b"].repeat(100) {
        disk.flip_a_bit(name);
        assert_eq!(open(&disk).await.unwrap().1.unwrap(), b"new vote");
    }
    for name in ["state.a", "state.b"] {
        disk.delete(name);
        assert_eq!(open(&disk).await.unwrap().1.unwrap(), b"new vote");
    }
}

#[tokio::test(start_paused = true)]
async fn damage_to_both_copies_is_an_error() {
    let disk = saved_twice().await;
    disk.flip_a_bit("state.a");
    disk.flip_a_bit("state.b");
    assert!(matches!(open(&disk).await, Err(StateFileError::Damaged(_))));
}

#[tokio::test(start_paused = true)]
async fn a_newer_format_is_refused() {
    let disk = saved_twice().await;
    disk.tamper("state.b", |bytes| set_format(bytes, 2));
    assert!(matches!(open(&disk).await, Err(StateFileError::NewerFormat(_))));
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_still_takes_a_state_twice_the_size() {
    let disk = saved_twice().await;
    let (mut file, _) = open(&disk).await.unwrap();
    file.save(vec![1; 100_000]).await.unwrap();
    disk.set_free_space(0);
    file.save(vec![2; 200_000]).await.unwrap();
    disk.lose_power();
    assert_eq!(open(&disk).await.unwrap().1.unwrap(), vec![2; 200_000]);
}
