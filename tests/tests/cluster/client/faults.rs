//! Where the client sends calls, and what it does when a node fails at the worst moment.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use futures_util::{FutureExt, TryStreamExt};
use roundel_client::{Cause, Client, Error, Expiry};

use super::scripted::{Command, Scripted, Step, close, reply, value};
use super::{connect_to_all, until};

async fn scripted(nodes: u16, script: impl Fn(&Command) -> Step + Send + Sync + 'static) -> (Scripted, Client) {
    let cluster = Scripted::start(nodes, script).await;
    let client = connect_to_all(&cluster.addresses[0]).await;
    (cluster, client)
}

fn echo_key(command: &Command) -> Step {
    value(&command.words[1])
}

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("key{number}")).collect()
}

#[tokio::test]
async fn plain_calls_go_to_a_replica_and_atomic_ones_to_the_first() {
    let (cluster, client) = scripted(7, |_| value("1")).await;
    for key in keys(100) {
        client.get(&key).await.unwrap();
        client.increment(&key, 1).await.unwrap();
    }
    client.get_many(&keys(500)).await;

    assert_eq!(cluster.commands().len(), 700);
    for Command { node, words, .. } in cluster.commands() {
        let replicas = cluster.replicas_of(&words[1]);
        assert!(if words[0] == "ma" { replicas[0] == node } else { replicas.contains(&node) }, "{words:?} at {node}");
    }
}

#[tokio::test]
async fn a_write_cut_off_is_unknown_and_is_never_sent_again() {
    let (cluster, client) = scripted(3, |_| close()).await;
    assert!(client.set("k", "v", Expiry::Never).await.unwrap_err().is_outcome_unknown());
    assert!(client.increment("k", 1).await.unwrap_err().is_outcome_unknown());
    assert_eq!(cluster.commands().len(), 2);
}

#[tokio::test]
async fn a_write_is_repeated_elsewhere_only_if_the_node_says_it_was_not_applied() {
    let (cluster, client) = scripted(3, |command| match command.earlier {
        0 => reply("SERVER_ERROR not applied: too few replicas answered"),
        1 => reply("HD c1"),
        2 => reply("SERVER_ERROR outcome unknown: too few replicas answered"),
        _ => reply("SERVER_ERROR not applied: out of memory storing object"),
    })
    .await;
    client.set("k", "v", Expiry::Never).await.unwrap();
    assert!(client.set("k", "v", Expiry::Never).await.unwrap_err().is_outcome_unknown());
    assert!(matches!(client.set("k", "v", Expiry::Never).await, Err(Error::NotApplied(Cause::Full(_)))));

    let commands = cluster.commands();
    assert_eq!(commands.len(), 4);
    assert_ne!(commands[0].node, commands[1].node);
}

#[tokio::test]
async fn a_read_moves_on_from_a_node_that_dies_or_hangs() {
    let (_cluster, client) = scripted(3, |command| match command.earlier {
        0 => Step::ReplyAndClose("VA 9\r\nhalf".into()),
        2 => Step::Hang,
        _ => echo_key(command),
    })
    .await;
    assert_eq!(client.get("first").await.unwrap().unwrap(), "first");
    assert_eq!(client.get("second").await.unwrap().unwrap(), "second");
}

#[tokio::test]
async fn a_failed_read_is_an_error_and_not_a_miss() {
    let (_cluster, client) = scripted(1, |_| reply("SERVER_ERROR outcome unknown: no quorum")).await;
    let outcome = client.with_deadline(Duration::from_millis(200)).get("k").await;
    assert!(matches!(outcome, Err(Error::NotApplied(_))), "{outcome:?}");
}

#[tokio::test]
async fn each_key_of_a_batch_has_its_own_outcome() {
    let (_cluster, client) = scripted(1, |command| match command.earlier {
        0 => reply("HD c1"),
        1 => reply("SERVER_ERROR object too large for cache"),
        _ => close(),
    })
    .await;
    let outcomes = client.set_many(&[("a", "1"), ("", "2"), ("c", "3"), ("d", "4")], Expiry::Never).await;
    let refused = |cause| Err(Error::NotApplied(cause));
    assert_eq!(outcomes[..3], [Ok(()), refused(Cause::KeyLength(0)), refused(Cause::ValueTooLarge)]);
    assert!(outcomes[3].as_ref().is_err_and(Error::is_outcome_unknown));
}

#[tokio::test]
async fn abandoned_calls_never_hand_their_replies_to_others() {
    let (_cluster, client) = scripted(1, echo_key).await;
    let hasty = client.with_deadline(Duration::ZERO);
    let calls = keys(300).into_iter().map(async |key| {
        assert!(client.get("dropped").now_or_never().is_none());
        assert!(client.get_many(&["dropped", "too"]).now_or_never().is_none());
        assert!(client.set("dropped", [b'\n'; 20_000], Expiry::Never).now_or_never().is_none());
        if let Ok(found) = hasty.get("hasty").await {
            assert_eq!(found.unwrap(), "hasty");
        }
        assert_eq!(client.get(&key).await.unwrap().unwrap(), key);
    });
    join_all(calls).await;
}

#[tokio::test]
async fn a_silent_node_costs_a_deadline_and_a_bounded_queue() {
    let (_cluster, client) = scripted(1, |_| Step::Hang).await;
    let (client, value) = (client.with_deadline(Duration::from_millis(300)), vec![0; 1 << 20]);
    let outcomes = join_all((0..100).map(|_| client.set("k", &value, Expiry::Never))).await;
    assert!(matches!(outcomes[0], Err(Error::OutcomeUnknown(Cause::Deadline(_)))), "{:?}", outcomes[0]);
    let turned_away = |outcome: &&_| matches!(outcome, Err(Error::NotApplied(Cause::Overloaded(_))));
    assert!(outcomes.iter().filter(turned_away).count() > 50);
}

#[tokio::test]
async fn a_write_with_no_node_to_go_to_is_not_applied() {
    let (cluster, client) = scripted(1, echo_key).await;
    drop(cluster);
    until("the connection closes", async || !client.nodes()[0].connected).await;
    let outcome = client.with_deadline(Duration::from_millis(100)).set("k", "v", Expiry::Never).await;
    assert!(matches!(outcome, Err(Error::NotApplied(Cause::Connection(_)))), "{outcome:?}");
}

#[tokio::test]
async fn an_advertised_address_that_leads_to_another_cluster_is_not_used() {
    let (ours, theirs) = (Scripted::start(3, echo_key).await, Scripted::start(3, echo_key).await);
    ours.advertise(&theirs.addresses);
    let client = Client::connect(&ours.addresses[0]).await.unwrap();
    for key in keys(200) {
        assert_eq!(client.get(&key).await.unwrap().unwrap(), key);
    }
    assert!(theirs.commands().is_empty());

    ours.advertise(&ours.addresses);
    until("the client follows the new addresses", async || client.nodes().iter().all(|node| node.connected)).await;
}

#[tokio::test]
async fn a_scan_that_breaks_off_goes_on_elsewhere_and_repeats_no_key() {
    let (_cluster, client) = scripted(3, |command| {
        let [first, count] = [1, 2].map(|word| command.words[word].parse::<u32>().unwrap());
        let item = |partition: u32| format!("IT {} 0 0 1 5\r\n", BASE64_STANDARD.encode(partition.to_string()));
        let items: String = (first..first + count).map(item).collect();
        match command.earlier % 5 {
            1 => Step::ReplyAndClose(items),
            3 => Step::Reply(items + "SERVER_ERROR not applied: no quorum\r\n"),
            _ => Step::Reply(items + "EN\r\n"),
        }
    })
    .await;
    let found: Vec<_> = client.scan_keys("").try_collect().await.unwrap();
    assert_eq!(found.len(), 4096);
    assert_eq!(found.iter().collect::<BTreeSet<_>>().len(), 4096);
}
