//! What the Rust client's operations must do, on Roundel and on memcached alike.

use std::time::Duration;

use roundel_client::{Cause, Client, Error, Expiry, Write, Written};

const HOUR: Duration = Duration::from_secs(3600);

/// Checks an empty server with default limits, and leaves it empty.
pub async fn check(client: &Client) {
    conditional_writes(client).await;
    expiries(client).await;
    counters(client).await;
    awkward_keys_and_values(client).await;
    many_keys(client).await;

    assert_eq!(client.update("tally", |_| "1").await.unwrap(), "1");
    assert_eq!(client.get_or_insert_with("empty", HOUR, || async { "" }).await.unwrap(), "");
    assert_eq!(client.get_or_insert_with("empty", HOUR, || async { "again" }).await.unwrap(), "");
    assert!(matches!(client.get_as::<String>("tally").await, Err(Error::NotApplied(Cause::Decode(_)))));
    assert!(client.stats().await.into_values().all(|stats| stats.unwrap().contains_key("curr_items")));
    client.flush_all().await.unwrap();
    assert_eq!(client.get("tally").await, Ok(None));
}

async fn conditional_writes(client: &Client) {
    assert_eq!(client.replace("k", "x", HOUR).await, Ok(false));
    assert_eq!(client.append("k", "x").await, Ok(false));
    assert_eq!(client.add("k", "b", HOUR).await, Ok(true));
    assert_eq!(client.add("k", "x", HOUR).await, Ok(false));
    assert_eq!((client.append("k", "c").await, client.prepend("k", "a").await), (Ok(true), Ok(true)));

    let item = client.get_item("k").await.unwrap().unwrap();
    assert_eq!(item.value, "abc");
    let Ok(Written::Stored(newer)) = client.compare_and_swap("k", "d", HOUR, item.cas).await else { panic!() };
    assert_eq!(client.compare_and_swap("k", "x", HOUR, item.cas).await, Ok(Written::Exists));
    assert_eq!(client.delete_if_unchanged("k", item.cas).await, Ok(false));
    assert_eq!(client.delete_if_unchanged("k", newer).await, Ok(true));
    assert_eq!(client.compare_and_swap("k", "x", HOUR, newer).await, Ok(Written::Missing));
    assert_eq!(client.delete("k").await, Ok(false));
}

async fn expiries(client: &Client) {
    let hours_left = async || {
        let ttl = client.get_item("e").await.unwrap().unwrap().ttl;
        ttl.map(|ttl| (ttl.as_secs_f64() / HOUR.as_secs_f64()).round() as u32)
    };
    client.set("e", "v", HOUR * 24 * 45).await.unwrap();
    assert_eq!(hours_left().await, Some(24 * 45));
    assert_eq!(client.get_and_touch("e", HOUR).await.unwrap().unwrap(), "v");
    assert_eq!(hours_left().await, Some(1));
    assert_eq!(client.touch("e", Expiry::Never).await, Ok(true));
    assert_eq!(hours_left().await, None);
    client.set("e", "v", Duration::ZERO).await.unwrap();
    assert_eq!(client.touch("e", HOUR).await, Ok(false));
}

async fn counters(client: &Client) {
    assert_eq!(client.increment("n", 1).await, Ok(None));
    assert_eq!(client.increment_or_create("n", u64::MAX, HOUR).await, Ok(u64::MAX));
    assert_eq!(client.increment("n", 101).await, Ok(Some(100)));
    assert_eq!(client.decrement("n", 1).await, Ok(Some(99)));
    client.set("n", "many", HOUR).await.unwrap();
    assert!(matches!(client.increment("n", 1).await, Err(Error::NotApplied(Cause::Refused(_)))));
}

async fn awkward_keys_and_values(client: &Client) {
    let every_byte: Vec<u8> = (0..=255).cycle().take(900_000).collect();
    for key in [&b"a b\r\nflush_all\r\n"[..], b"\0", b"\t\xff", &[b'k'; 250]] {
        client.write(Write::new(key, &every_byte).flags(u32::MAX)).await.unwrap();
        let item = client.get_item(key).await.unwrap().unwrap();
        assert!(item.value == every_byte && item.flags == u32::MAX);
    }
    assert_eq!(client.get([b'k'; 251]).await, Err(Error::NotApplied(Cause::KeyLength(251))));
    assert_eq!(client.set("big", vec![0; 2 << 20], HOUR).await, Err(Error::NotApplied(Cause::ValueTooLarge)));
}

async fn many_keys(client: &Client) {
    let keys: Vec<_> = (0..10_000).map(|number| format!("many{number}")).collect();
    let even: Vec<_> = keys.iter().step_by(2).map(|key| (key, key)).collect();
    assert!(client.set_many(&even, HOUR).await.iter().all(Result::is_ok));
    let (values, deleted) = (client.get_many(&keys).await, client.delete_many(&keys).await);
    for (number, key) in keys.iter().enumerate() {
        assert_eq!(values[number], Ok((number % 2 == 0).then(|| key.clone().into())));
        assert_eq!(deleted[number], Ok(number % 2 == 0));
    }
}
