//! `backup` and `restore`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures_util::TryStreamExt;
use roundel_client::{Bytes, Expiry, Write};
use roundel_tests::cluster::{Cluster, roundel, run};

use super::json;
use crate::client::patient_client;

/// Each key's value, flags and expiry.
type Contents = BTreeMap<Bytes, (Bytes, u32, Expiry)>;

/// In the year 2100.
const FAR_OFF: u32 = 4_102_444_800;

fn one_node() -> Cluster {
    Cluster::start_with(1, &["--cache"])
}

fn sample(count: u32, value_size: usize) -> Contents {
    let item = |n: u32| {
        let key = [b"key \n", &n.to_le_bytes()[..]].concat().into();
        (key, (n.to_le_bytes().repeat(value_size / 4).into(), n, Expiry::from_unix(n % 2 * (FAR_OFF + n))))
    };
    (0..count).map(item).collect()
}

async fn fill(cluster: &Cluster, contents: &Contents) {
    let writes =
        contents.iter().map(|(key, (value, flags, expiry))| Write::new(key, value).flags(*flags).expiry(*expiry));
    for outcome in patient_client(&cluster[0].address).await.write_many(&writes.collect::<Vec<_>>()).await {
        outcome.unwrap();
    }
}

async fn contents(cluster: &Cluster) -> Contents {
    let entries = patient_client(&cluster[0].address).await.scan("");
    entries.map_ok(|entry| (entry.key, (entry.value, entry.flags, entry.expiry))).try_collect().await.unwrap()
}

/// The path of a backup of `contents`, and the cluster that it was taken from.
async fn backup_of(contents: &Contents) -> (String, Cluster) {
    let source = one_node();
    fill(&source, contents).await;
    let file = source.file("backup", "");
    source.command(&["backup", &file]).success();
    (file, source)
}

#[tokio::test]
async fn a_backup_taken_with_a_node_down_restores_onto_any_size() {
    let (mut source, data) = (Cluster::start(3), sample(5000, 100));
    fill(&source, &data).await;
    source[2].kill();
    let file = source.folder().join("backup").display().to_string();
    assert_eq!(json(source.command(&["backup", &file, "--json"]))["items"], 5000);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);
    drop(source.nodes.drain(..));

    for size in [1, 4] {
        let target = Cluster::start(size);
        assert_eq!(json(target.command(&["restore", &file, "--json"]))["stored"], 5000);
        assert!(contents(&target).await == data);
    }
}

#[tokio::test]
async fn a_backup_is_as_new_as_the_last_write_even_if_a_replica_missed_it() {
    let mut cluster = Cluster::start(3);
    fill(&cluster, &sample(300, 4)).await;
    cluster[2].kill();
    let newer = sample(300, 8);
    fill(&cluster, &newer).await;
    cluster[2].start();
    cluster[1].kill();
    let file = cluster.file("backup", "");
    cluster.command_via(2, &["backup", &file]).success();

    let target = one_node();
    target.command(&["restore", &file]).success();
    assert!(contents(&target).await == newer);
}

#[tokio::test]
async fn a_restore_keeps_existing_keys_unless_told_otherwise() {
    let (backed_up, live) = (sample(10, 4), sample(4, 8));
    let (file, _source) = backup_of(&backed_up).await;
    let target = one_node();
    fill(&target, &live).await;

    let summary = target.command(&["restore", &file]).success();
    assert!(summary.contains("Restored 6 items") && summary.contains("4 items; --overwrite"), "{summary}");
    assert_eq!(contents(&target).await, backed_up.clone().into_iter().chain(live).collect());
    target.command(&["restore", &file, "--overwrite"]).success();
    assert_eq!(contents(&target).await, backed_up);
}

#[tokio::test]
async fn a_damaged_file_is_refused_before_anything_is_written() {
    let (file, _source) = backup_of(&sample(5000, 100)).await;
    let (sound, target) = (fs::read(&file).unwrap(), one_node());
    let mut flipped = sound.clone();
    flipped[sound.len() - 60] ^= 1;
    let cases: [(&[u8], _); 4] = [
        (&flipped, "damaged"),
        (&sound[..sound.len() - 1], "cut short"),
        (b"", "not a Roundel"),
        (b"ROUNDELB\x02\0\0\0", "newer"),
    ];
    for (bytes, reason) in cases {
        target.command(&["restore", &target.file("bad", bytes)]).failure(&[reason]);
    }
    assert!(contents(&target).await.is_empty());
    assert_eq!(json(run(&mut roundel(&["restore", &file, "--check", "--json"])))["items"], 5000);
}

#[tokio::test]
async fn an_interrupted_backup_goes_on_where_it_stopped() {
    let (old, new) = (sample(3000, 4), sample(3000, 8));
    let (file, source) = backup_of(&old).await;
    let whole = fs::read(&file).unwrap();
    let interrupted = &whole[..whole.len() / 2];
    fill(&source, &new).await;

    source.file("backup.partial", interrupted);
    assert_eq!(json(source.command(&["backup", &file, "--resume", "--json"]))["items"], 3000);
    let target = one_node();
    assert_eq!(json(target.command(&["restore", &file, "--json"]))["stored"], 3000);
    let restored = contents(&target).await;
    let count = |from: &Contents| restored.iter().filter(|(key, item)| from.get(*key) == Some(item)).count();
    assert!(count(&old) > 0 && count(&new) > 0 && count(&old) + count(&new) == 3000);

    source.file("backup.partial", interrupted);
    target.command(&["backup", &file, "--resume"]).failure(&["another cluster"]);
    source.command(&["backup", &file]).success();
    target.command(&["restore", &file, "--overwrite"]).success();
    assert!(contents(&target).await == new, "without --resume, nothing old is kept");
}

#[tokio::test]
async fn a_restore_that_filled_the_cluster_goes_on_once_there_is_room() {
    let data = sample(700, 100_000);
    let (file, _source) = backup_of(&data).await;
    let mut target = Cluster::start_with(1, &["--memory", "64MiB"]);
    target.command(&["restore", &file]).failure(&["out of memory", "--resume"]);

    target[0].flags.extend(["--memory".into(), "512MiB".into()]);
    target[0].restart();
    let resumed = target.command(&["restore", &file, "--resume"]);
    assert!(resumed.stderr.contains("Going on after"), "{resumed:#?}");
    resumed.success();
    assert!(contents(&target).await == data);
    assert!(!fs::exists(format!("{file}.progress")).unwrap());
}

#[tokio::test]
async fn an_item_too_large_for_the_target_fails_the_restore_but_not_the_rest() {
    let small = sample(20, 4);
    let large = (Bytes::from("large"), (vec![0; 5000].into(), 0, Expiry::Never));
    let (file, _source) = backup_of(&small.clone().into_iter().chain([large]).collect()).await;
    let target = Cluster::start_with(1, &["--max-value", "1KiB"]);
    target.command(&["restore", &file]).failure(&["1 item", "large", "--max-value"]);
    assert_eq!(contents(&target).await, small);
}

#[test]
fn a_backup_goes_to_a_pipe_but_never_over_another_file() {
    let cluster = one_node();
    for key in ["a:1", "b:1"] {
        cluster[0].client().set(key, "v").unwrap();
    }
    let piped = roundel(&["backup", "-", "--prefix", "a:", "--server", &cluster[0].address]).output().unwrap();
    assert_eq!(json(cluster.command(&["restore", &cluster.file("piped", piped.stdout), "--json"]))["kept"], 1);

    let thesis = cluster.file("thesis.txt", "years of work");
    cluster.command(&["backup", &thesis]).failure(&["not a backup"]);
    assert_eq!(fs::read_to_string(thesis).unwrap(), "years of work");
}

/// The file was written by version 0.1.0 and must never be regenerated.
#[tokio::test]
async fn a_backup_in_format_1_still_restores() {
    let target = one_node();
    let file = target.file("backup", include_bytes!("../../../fixtures/backup-v1.roundel"));
    target[0].client().set("expired", "live").unwrap();
    assert_eq!(json(target.command(&["restore", &file, "--overwrite", "--json"]))["gone"], 1);

    let item = |key: &'static [u8], value: &'static [u8], flags, expiry| {
        (key.into(), (value.into(), flags, Expiry::from_unix(expiry)))
    };
    let expected = [
        item(b"plain", b"hello", 0, 0),
        item(b"empty", b"", 1, 0),
        item(b"\0 \xff\n", b"\r\n\0\xff", u32::MAX, FAR_OFF),
        item(b"expired", b"live", 0, 0),
    ];
    assert_eq!(contents(&target).await, expected.into());
}
