//! A node that is the whole cluster, and so runs no rounds.

use std::time::Duration;

use futures_util::future::join_all;
use roundel::command::{Cause, Failure};
use roundel::membership::Change;
use roundel::peer::wire::Kind;
use roundel::settings::Settings;
use roundel_tests::sim::{Sim, Traffic};

use crate::TREES;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn it_runs_no_command_for_a_former_member() {
    let sim = Sim::with_nodes(TREES).await;
    let key = &sim.key_on(&["ash"]);
    sim.via("ash").set(key, "0").await.unwrap();
    sim.isolate("cedar");
    sim.change("ash", Change::Remove("cedar".into())).await.unwrap();
    sim.change("ash", Change::Leave("birch".into())).await.unwrap();
    sim.run_for(10 * SECOND).await;

    // Cedar gets through again, but cannot fetch the map that has no place for it.
    sim.drop_messages(Traffic::of(Kind::Control).from("cedar"));
    sim.heal_cuts();
    sim.run_for(5 * SECOND).await;
    assert!(matches!(sim.via("cedar").incr(key).await, Err(Failure::NotApplied(_))));
    assert!(sim.bytes_sent(Traffic::of(Kind::Forward).from("cedar").to("ash")) > 0);
    assert_eq!(sim.via("ash").get(key).await.unwrap().unwrap(), "0");
}

#[tokio::test(start_paused = true)]
async fn it_refuses_writes_rather_than_queue_them_for_a_stalled_disk() {
    let sim = Sim::with_settings(["ash"], Settings { memory: 64 << 20, ..Settings::default() }).await;
    let (client, value) = (sim.via("ash").unrecorded(), "x".repeat(100_000));
    client.set("key", "first").await.unwrap();
    sim.disk("ash").set_sync_millis(10_000..=10_000);

    let answers = join_all((0..200).map(|_| client.set("key", &value))).await;
    assert!(sim.node("ash").store().log().unwrap().backlog() < 3 << 20);
    assert_eq!(answers[199], Err(Failure::NotApplied(Cause::Overloaded)));
}
