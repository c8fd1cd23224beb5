//! The table against a naive twin, and a replica's rules one by one.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use roundel_ring::{Position, Slot};

use super::*;
use crate::command::{Expiry, Item};

fn store(memory: u64, evict: bool) -> Store {
    Store::in_memory(StoreOptions {
        life: Life(1),
        memory,
        threads: 1,
        evict,
        hasher: KeyHasher::new(&mut Xoshiro256PlusPlus::seed_from_u64(7)),
        clock: Arc::new(Clock::new(Duration::ZERO, 0)),
        events: Arc::default(),
    })
}

fn stamp(tick: u64) -> Stamp {
    Stamp::new(tick, Slot(0))
}

fn value(tick: u64, ballot: u64, value: &[u8]) -> Record<&[u8]> {
    let version = Version { stamp: stamp(tick), ballot: stamp(ballot), kind: Kind::Value };
    Record { version, item: Item { value, cas: version.latest().0, ..Item::default() } }
}

impl Store {
    fn with<T>(&self, key: &str, work: impl FnOnce(&mut Shard, &Key) -> T) -> T {
        let key = self.hasher.key(key.as_bytes());
        work(self.access().shard(key.partition()), &key)
    }

    fn put(&self, key: &str, record: Record<&[u8]>) -> Result<(), Refusal> {
        self.with(key, |shard, key| shard.vote(key, &record))
    }

    fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.with(key, |shard, key| {
            let record = shard.read(key, true).record;
            record.is_value().then(|| record.item.value.to_vec())
        })
    }

    fn promise(&self, key: &str, ballot: Stamp, manner: Manner) -> Result<(), Refusal> {
        self.with(key, |shard, key| shard.promise(key, ballot, manner).map(drop))
    }

    fn votes(&self, key: &str) -> bool {
        self.with(key, |shard, key| shard.read(key, false).votes)
    }

    fn tidy_all(&self) {
        Partition::all().for_each(|partition| _ = self.access().shard(partition).tidy(partition));
    }
}

#[tokio::test]
async fn the_table_agrees_with_a_plain_map_through_writes_of_every_size() {
    let (store, mut twin) = (store(1 << 30, false), BTreeMap::new());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    // Few partitions, so that indexes grow, wrap and close gaps.
    let keys = (0..).map(|n| format!("k{n}")).filter(|key| Partition::of(key.as_bytes()).index() < 8);
    let keys: Vec<String> = keys.take(1500).collect();
    for tick in 1..40_000 {
        let key = &keys[random.random_range(0..keys.len())];
        if random.random_ratio(if tick / 5000 % 2 == 0 { 1 } else { 3 }, 4) {
            store.with(key, |shard, key| shard.overwrite(key, None));
            twin.remove(key);
        } else {
            let longest = 1 << random.random_range(1..14);
            let bytes = vec![tick as u8; random.random_range(0..longest)];
            store.put(key, value(tick, 0, &bytes)).unwrap();
            twin.insert(key.clone(), (value(tick, 0, b"").version, bytes));
        }
    }
    for key in &keys {
        assert_eq!(store.get(key).as_ref(), twin.get(key).map(|(_, bytes)| bytes), "{key}");
    }
    let sum = |digests: &mut dyn Iterator<Item = u64>| digests.fold(0, u64::wrapping_add);
    let ours = sum(&mut Partition::all().map(|partition| store.access().shard(partition).digest(partition)));
    assert_eq!(ours, sum(&mut twin.iter().map(|(key, (version, _))| version.digest(Position::of(key.as_bytes())))));
    assert_eq!(store.counts().values, twin.len() as u64);

    store.flush(stamp(50_000));
    store.tidy_all();
    let Counts { values, bytes, packed_bytes, warm, .. } = store.counts();
    assert_eq!([values, bytes, packed_bytes, warm], [0; 4], "a flush gives everything back");
}

#[tokio::test]
async fn a_replica_keeps_the_higher_version_but_votes_only_above_its_promise() {
    let store = store(1 << 30, false);
    store.put("k", value(10, 0, b"plain")).unwrap();
    store.promise("k", stamp(30), Manner::Polite).unwrap();
    assert_eq!(store.put("k", value(10, 20, b"outbid")), Err(Refusal::Outbid));
    assert_eq!((store.get("k").unwrap(), store.votes("k")), (b"outbid".to_vec(), false));

    store.put("k", value(40, 0, b"newer")).expect("a plain write needs no promise");
    assert_eq!(store.put("k", value(40, 25, b"late")), Err(Refusal::Outbid), "and does not clear one");
    store.put("k", value(10, 30, b"older")).expect("an older version still gets its vote");
    assert_eq!(store.get("k").unwrap(), b"late");
}

#[tokio::test]
async fn a_vote_outlasts_a_later_promise_but_not_one_taken_over_from_an_old_replica() {
    let store = store(1 << 30, false);
    store.put("k", value(10, 20, b"chosen")).unwrap();
    store.promise("k", stamp(30), Manner::Polite).unwrap();
    assert!(store.votes("k"));
    store.with("k", |shard, key| shard.merge_promise(key, stamp(25)));
    assert!(!store.votes("k"));
}

#[tokio::test]
async fn a_polite_proposer_waits_for_the_round_in_progress() {
    let store = store(1 << 30, false);
    let rival = |tick| Stamp::new(tick, Slot(1));
    store.promise("k", stamp(10), Manner::Polite).unwrap();
    assert_eq!(store.promise("k", rival(11), Manner::Polite), Err(Refusal::Held));
    store.with("k", |shard, key| shard.release(key, stamp(10)));
    store.promise("k", rival(12), Manner::Polite).unwrap();
    store.promise("k", stamp(13), Manner::Forceful).unwrap();
    assert_eq!(store.promise("k", rival(12), Manner::Forceful), Err(Refusal::Outbid));
}

#[tokio::test]
async fn an_expired_item_hides_its_older_values_until_the_purge_after_next() {
    let store = store(1 << 30, false);
    let mut record = value(10, 0, b"brief");
    record.item.expiry = Expiry(5);
    store.put("k", record).unwrap();
    store.set_purge(&Purge { fence: stamp(20), ..Purge::default() });
    store.with("k", |shard, key| shard.expire(key.partition(), 5));

    store.set_purge(&Purge { fence: stamp(20), floor: stamp(20), ..Purge::default() });
    store.tidy_all();
    assert_eq!(store.with("k", |shard, key| shard.merge(key, &record)), Ok(false));
    assert_eq!((store.get("k"), store.counts().tombstones), (None, 1));

    store.set_purge(&Purge { fence: stamp(30), floor: stamp(30), ..Purge::default() });
    store.tidy_all();
    assert_eq!(store.counts().bytes, 0);
}

#[tokio::test]
async fn a_scan_does_not_push_out_the_keys_that_are_read() {
    let store = store(4 << 20, true);
    store.set_solo(true);
    let hot: Vec<String> = (0..5000).map(|n| format!("hot{n}")).collect();
    for (tick, key) in (1..).zip(&hot) {
        store.put(key, value(tick, 0, &[0; 200])).unwrap();
        store.get(key);
    }
    for tick in 10_000..110_000 {
        store.put(&format!("scan{tick}"), value(tick, 0, &[0; 200])).unwrap();
        assert!(store.memory().used() <= 4 << 20);
        // Keys that are never read again age out. More than the cache holds passes between these reads.
        if tick % 20_000 == 9_999 && tick < 100_000 {
            hot.iter().for_each(|key| _ = store.get(key));
        }
    }
    let kept = hot.iter().filter(|key| store.get(key).is_some()).count();
    assert!(kept > 4950, "{kept} of 5000 hot keys are left");
    assert!(store.get("scan109999").is_some());
}
