//! The write-ahead log on a disk that loses power, rots and fills.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use roundel::host::{Disk, FileDisk};
use roundel::store::log::{Log, LogError, LogFailure, Lsn, Recovery, Room};
use roundel_ring::Life;
use roundel_tests::sim::{Dice, DiskFault, Process, SimDisk};
use tokio::time::{sleep, timeout};

const LIFE: Life = Life(7);
const MINUTE: Duration = Duration::from_secs(60);

/// A machine that runs one process at a time. Entries are numbers with some filler.
struct Machine {
    disk: SimDisk,
    process: Process,
}

impl Machine {
    async fn with_new_log(seed: u64) -> (Self, Log) {
        let machine = Self { disk: SimDisk::new(Dice::new(seed)), process: Process::default() };
        let log = Log::create(machine.mount(), LIFE).await.unwrap();
        (machine, log)
    }

    /// Entries 0 to 8, each in a block of its own, in three segments.
    async fn with_three_segments() -> Self {
        let (machine, log) = Self::with_new_log(1).await;
        for number in 0..9 {
            if number == 3 || number == 6 {
                log.start_checkpoint().await.unwrap();
            }
            write(&log, number).await.unwrap();
        }
        machine
    }

    fn mount(&self) -> Arc<dyn Disk> {
        self.disk.mount(&self.process)
    }

    fn segments(&self) -> Vec<String> {
        self.disk.files().into_iter().filter(|name| name != "log-reserve").collect()
    }

    async fn restart(&mut self) -> (Log, Recovery, Vec<u64>) {
        std::mem::take(&mut self.process).kill();
        let mut numbers = Vec::new();
        let (log, recovery) = Log::open(self.mount(), LIFE, |entry| numbers.push(number_of(entry))).await.unwrap();
        (log, recovery, numbers)
    }

    async fn lose_power(&mut self) -> (Log, Recovery, Vec<u64>) {
        self.process.kill();
        self.disk.lose_power();
        self.restart().await
    }
}

fn append(log: &Log, number: u64, filler: usize) -> Lsn {
    log.append(|out| {
        out.extend(number.to_le_bytes());
        out.resize(out.len() + filler, 0xab);
    })
}

async fn write(log: &Log, number: u64) -> Result<(), LogFailure> {
    log.synced(append(log, number, 700)).await
}

fn number_of(entry: &[u8]) -> u64 {
    u64::from_le_bytes(*entry.first_chunk().unwrap())
}

/// Writes 0, 1, 2, ... with a compaction after every third, which keeps them all.
async fn write_and_compact(log: Log, from: u64, acknowledged: Arc<Mutex<u64>>) -> Result<(), LogFailure> {
    for number in from..from + 7 {
        write(&log, number).await?;
        *acknowledged.lock() = number + 1;
        if number % 3 == 2 {
            let checkpoint = log.start_checkpoint().await?;
            (0..=number).for_each(|kept| _ = append(&log, kept, 100));
            log.finish_checkpoint(checkpoint).await?;
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn no_synced_entry_is_lost_wherever_a_fault_strikes() {
    let mut torn_tails = 0;
    for seed in 0..1500 {
        let dice = Dice::new(seed);
        let (mut machine, mut log) = Machine::with_new_log(seed).await;
        let acknowledged = Arc::new(Mutex::new(0));
        for _ in 0..3 {
            machine.disk.after(dice.roll(0..=70), dice.pick(&[DiskFault::Kill, DiskFault::Error, DiskFault::Fill]));
            let work = write_and_compact(log, *acknowledged.lock(), acknowledged.clone());
            let _ = timeout(Duration::from_secs(1), work).await;
            machine.disk.mend();

            let (reopened, recovery, numbers) =
                if dice.chance(0.7) { machine.lose_power().await } else { machine.restart().await };
            assert!(!matches!(recovery, Recovery::Damaged(_)), "seed {seed}: {recovery:?}");
            assert!((0..*acknowledged.lock()).all(|number| numbers.contains(&number)), "seed {seed}: {numbers:?}");
            torn_tails += u32::from(recovery == Recovery::TornTail);
            // A node votes with whatever was replayed, so that too must last.
            *acknowledged.lock() = numbers.iter().max().map_or(0, |last| last + 1);
            log = reopened;
        }
    }
    assert!(torn_tails > 20, "only {torn_tails} power losses tore a block");
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_not_undone_by_a_crash_during_compaction() {
    const SET: u64 = 1;
    const DELETE: u64 = 2;
    for seed in 0..300 {
        let (mut machine, log) = Machine::with_new_log(seed).await;
        write(&log, SET).await.unwrap();
        log.start_checkpoint().await.unwrap();
        write(&log, DELETE).await.unwrap();

        machine.disk.after(seed % 15, DiskFault::Kill);
        let _ = timeout(MINUTE, async { log.finish_checkpoint(log.start_checkpoint().await?).await }).await;
        machine.disk.mend();
        let (_, _, numbers) = machine.lose_power().await;
        assert!(numbers == [SET, DELETE] || numbers.is_empty(), "seed {seed}: {numbers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flipped_bit_is_never_missed_and_only_the_last_block_passes_for_torn() {
    let mut machine = Machine::with_three_segments().await;
    for name in machine.segments() {
        let last = machine.disk.read(&name).iter().rposition(|&byte| byte != 0).unwrap();
        for offset in (0..60).chain((60..last).step_by(37)).chain(last - 30..=last) {
            machine.disk.tamper(&name, |bytes| bytes[offset] ^= 4);
            let before: Vec<_> = machine.disk.files().iter().map(|name| machine.disk.read(name)).collect();
            let (log, recovery, numbers) = machine.restart().await;
            match recovery {
                Recovery::Clean => panic!("byte {offset} of {name} went unnoticed"),
                Recovery::TornTail => assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 6, 7]),
                Recovery::Damaged(damage) => {
                    assert!(damage.contains(&name) && numbers.len() >= 8, "{damage}: {numbers:?}");
                    assert!(write(&log, 9).await.is_err(), "a damaged log takes no writes");
                }
            }
            assert!(machine.disk.files().iter().map(|name| machine.disk.read(name)).eq(before));
            machine.disk.tamper(&name, |bytes| bytes[offset] ^= 4);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_torn_tail_is_reported_until_a_commit_cuts_it() {
    let mut machine = Machine::with_three_segments().await;
    machine.disk.tamper(&machine.segments()[2], |bytes| bytes.truncate(2000));
    assert_eq!(machine.restart().await.1, Recovery::TornTail);
    let (log, recovery, _) = machine.restart().await;
    assert_eq!(recovery, Recovery::TornTail);

    log.synced(append(&log, 20, 0)).await.unwrap();
    let (_, recovery, numbers) = machine.lose_power().await;
    assert_eq!((recovery, numbers), (Recovery::Clean, vec![0, 1, 2, 3, 4, 5, 6, 7, 20]));
}

#[tokio::test(start_paused = true)]
async fn a_value_that_holds_a_log_does_not_turn_a_torn_tail_into_damage() {
    let mut machine = Machine::with_three_segments().await;
    let name = machine.segments().remove(2);
    let copy = machine.disk.read(&name);
    let (log, _, _) = machine.restart().await;
    log.synced(log.append(|out| out.extend(&copy))).await.unwrap();
    machine.disk.tamper(&name, |bytes| bytes.truncate(10_000));
    assert_eq!(machine.restart().await.1, Recovery::TornTail);
}

#[tokio::test(start_paused = true)]
async fn any_missing_segment_is_damage() {
    for lost in [&[0][..], &[1], &[2], &[1, 2], &[0, 1, 2]] {
        let mut machine = Machine::with_three_segments().await;
        let segments = machine.segments();
        lost.iter().for_each(|&index| machine.disk.delete(&segments[index]));
        let (_, recovery, numbers) = machine.restart().await;
        assert!(matches!(&recovery, Recovery::Damaged(what) if what.contains("missing")), "{lost:?}: {recovery:?}");
        assert_eq!(numbers.len(), 9 - 3 * lost.len());
    }
}

#[tokio::test(start_paused = true)]
async fn a_newer_format_is_refused() {
    let machine = Machine::with_three_segments().await;
    machine.disk.tamper(&machine.segments()[0], |bytes| crate::state_file::set_format(bytes, 2));
    assert!(matches!(Log::open(machine.mount(), LIFE, |_| {}).await, Err(LogError::NewerFormat(_))));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_durable_after_a_failed_sync() {
    let (machine, log) = Machine::with_new_log(1).await;
    write(&log, 0).await.unwrap();
    let durable = log.durable();

    machine.disk.fail_next_sync();
    assert_eq!(write(&log, 1).await, Err(log.failed().await));
    assert!(write(&log, 2).await.is_err() && log.start_checkpoint().await.is_err());
    assert_eq!(log.durable(), durable);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_spends_the_reserve_then_waits_and_loses_nothing() {
    let (mut machine, log) = Machine::with_new_log(1).await;
    machine.disk.set_free_space(0);
    write(&log, 0).await.unwrap();
    assert_eq!(log.room(), Room::DeletesOnly);

    let too_much = append(&log, 1, 1 << 20);
    assert!(timeout(MINUTE, log.synced(too_much)).await.is_err());
    assert_eq!((log.room(), log.failure()), (Room::None, None));

    machine.disk.mend();
    log.synced(too_much).await.unwrap();
    assert_eq!((log.room(), log.backlog()), (Room::Plenty, 0));
    assert_eq!(machine.lose_power().await.2, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn too_little_room_to_compact_allows_only_deletes() {
    let (machine, log) = Machine::with_new_log(1).await;
    machine.disk.set_free_space(10 << 20);
    log.set_headroom(20 << 20);
    sleep(MINUTE).await;
    assert_eq!(log.room(), Room::DeletesOnly);
    machine.disk.mend();
    sleep(MINUTE).await;
    assert_eq!(log.room(), Room::Plenty);
}

#[tokio::test(start_paused = true)]
async fn a_batch_takes_one_sync_and_an_idle_log_leaves_the_disk_alone() {
    let (machine, log) = Machine::with_new_log(1).await;
    write(&log, 0).await.unwrap();
    let before = machine.disk.operations();
    let last = (1..100).map(|number| append(&log, number, 100)).max().unwrap();
    log.synced(last).await.unwrap();
    log.commit();
    sleep(MINUTE).await;
    assert_eq!(machine.disk.operations() - before, 2, "one write and one sync");
}

#[tokio::test(start_paused = true)]
async fn the_size_is_what_the_files_take_and_compaction_gives_it_back() {
    let (machine, log) = Machine::with_new_log(1).await;
    for number in 0..1000 {
        log.synced(append(&log, number, 10_000)).await.unwrap();
    }
    assert!(machine.segments().len() > 1);
    assert_eq!(log.size(), machine.disk.used());
    assert!(log.size() < 12_000_000, "{} bytes hold 10 MB", log.size());

    log.finish_checkpoint(log.start_checkpoint().await.unwrap()).await.unwrap();
    write(&log, 0).await.unwrap();
    assert_eq!(log.size(), machine.disk.used());
    assert!(log.size() < 200_000);
}

#[tokio::test(start_paused = true)]
async fn a_new_life_keeps_the_old_files_until_told() {
    let machine = Machine::with_three_segments().await;
    assert!(matches!(Log::create(machine.mount(), LIFE).await, Err(LogError::Exists(_))));
    Log::create(machine.mount(), Life(8)).await.unwrap();
    assert_eq!(machine.segments().len(), 4);
    Log::remove_other_lives(machine.mount(), Life(8)).await.unwrap();
    assert_eq!(machine.segments(), ["log-0000000000000008-00000001.base"]);
}

#[tokio::test]
async fn real_files_replay_what_followed_the_checkpoint() {
    let directory = tempfile::tempdir().unwrap();
    let disk: Arc<dyn Disk> = Arc::new(FileDisk::open(directory.path()).unwrap());
    let log = Log::create(disk.clone(), LIFE).await.unwrap();
    write(&log, u64::MAX).await.unwrap();
    let checkpoint = log.start_checkpoint().await.unwrap();
    (0..50_000).for_each(|number| _ = append(&log, number, 132));
    log.finish_checkpoint(checkpoint).await.unwrap();
    drop(log);

    let mut numbers = Vec::new();
    let (_, recovery) = Log::open(disk, LIFE, |entry| numbers.push(number_of(entry))).await.unwrap();
    assert_eq!(recovery, Recovery::Clean);
    assert!(numbers.into_iter().eq(0..50_000));
}
