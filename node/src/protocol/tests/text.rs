use super::*;

const BAD: &str = "CLIENT_ERROR bad command line format|";

#[tokio::test(start_paused = true)]
async fn each_storage_command_keeps_its_condition() {
    Port::new()
        .expect(&[
            ("replace k 0 0 1|x|append k 0 0 1|x|cas k 0 0 1 1|x|get k|", "NOT_STORED|NOT_STORED|NOT_FOUND|END|"),
            ("add k 7 50 1|b|add k 0 0 1|x|gets k|", "STORED|NOT_STORED|VALUE k 7 1 1|b|END|"),
            ("append k 1 -1 1|c|prepend k 1 -1 1|a|mg k f t v|", "STORED|STORED|VA 3 f7 t50|abc|"),
            ("cas k 0 0 1 0|x|cas k 0 0 1 2|x|cas k 4294967295 0 0 3||", "EXISTS|EXISTS|STORED|"),
            ("get k none k|", "VALUE k 4294967295 0||VALUE k 4294967295 0||END|"),
            ("delete k 5|", "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]|"),
            ("delete k 0 |delete k|delete k 0 noreply|delete noreply|", "DELETED|NOT_FOUND|NOT_FOUND|"),
        ])
        .await;
}

#[tokio::test(start_paused = true)]
async fn expiries_are_relative_up_to_thirty_days_and_a_past_one_removes() {
    Port::new()
        .expect(&[
            ("set k 0 2592000 1|x|mg k t|", "STORED|HD t2592000|"),
            ("add k 0 -1 1|y|touch k 0|mg k t c|", "NOT_STORED|TOUCHED|HD t-1 c1|"),
            ("gats 1800000009 k|mg k t|", "VALUE k 0 1 1|x|END|HD t9|"),
            ("gat -1 k|get k|touch k 5|", "VALUE k 0 1|x|END|END|NOT_FOUND|"),
            ("set k 0 0 1|x|set k 0 2592001 1|y|add k 0 2678400 0||get k|", "STORED|STORED|STORED|END|"),
        ])
        .await;
}

#[tokio::test(start_paused = true)]
async fn counters_wrap_upwards_stop_at_zero_and_read_what_memcached_reads() {
    let port = Port::new();
    port.expect(&[
        ("incr n 1|set n 3 60 20|18446744073709551615|incr n 101|", "NOT_FOUND|STORED|100|"),
        ("decr n 1|mg n f t v|decr n 500|", "99|VA 2 f3 t60|99|0|"),
        ("incr n -1|incr n x noreply|", "CLIENT_ERROR invalid numeric delta argument|"),
    ])
    .await;
    let incremented =
        async |value: &str| port.say(&format!("set n 0 0 {} noreply|{value}|incr n 1|", value.len())).await;
    for five in [" 5", "5 ", "+5", "005"] {
        assert_eq!(incremented(five).await, "6|");
    }
    for other in ["", "-5", "5x", "1.5", "18446744073709551616"] {
        assert_eq!(incremented(other).await, "CLIENT_ERROR cannot increment or decrement non-numeric value|");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_gets_one_error_and_its_value_is_never_run() {
    let long = "k".repeat(251);
    let port = Port::new();
    port.expect(&[
        ("set  k 0 0  1 \nx|get k \n", "STORED|VALUE k 0 1|x|END|"),
        ("set k 0 0 1|abcget k|", "CLIENT_ERROR bad data chunk|VALUE k 0 1|x|END|"),
        ("GET k|stats bogus|", "ERROR|ERROR|"),
        ("set k x 0 8 noreply|delete k|set k 0 0 1 noreply|abc", ""),
        ("POST / HTTP/1.1|delete k|", ""),
        ("mn|quit|delete k|", "MN|"),
    ])
    .await;
    for line in ["set k 4294967296 0 8", "set k 0 x 8", "cas k 0 0 8", "set k 0 0 8 a b", &format!("set {long} 0 0 8")]
    {
        assert_eq!(port.say(&format!("{line}|delete k|mn|")).await, format!("{BAD}MN|"), "{line}");
    }
    for line in ["", "get", "gat 1", "touch k", "set k 0 0 -1", "set k 0 0 99999999999", &format!("get k {long} k")] {
        assert_eq!(port.say(&format!("mn|{line}|mn|")).await, format!("MN|{BAD}MN|"), "{line}");
    }
    assert_eq!(port.say("get k|").await, "VALUE k 0 1|x|END|");
}

#[tokio::test(start_paused = true)]
async fn only_a_cache_drops_the_old_value_for_an_oversized_set() {
    let too_large = "SERVER_ERROR object too large for cache|";
    for (cache, left) in [(true, "EN|"), (false, "HD|")] {
        Port::with(|options| (options.settings.cache, options.settings.max_value) = (Some(cache), 4))
            .expect(&[
                ("set k 0 0 4|full|append k 0 0 1|x|", "STORED|NOT_STORED|"),
                ("replace k 0 0 5|large|mg k|", &format!("{too_large}HD|")),
                ("set k 0 0 5|large|mg k|", &format!("{too_large}{left}")),
                ("ms k 1 q|x|ms k 5 q|large|mg k|", &format!("{too_large}{left}")),
            ])
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_get_is_one_error_and_never_a_miss() {
    let failed = "SERVER_ERROR not applied: this node has not joined its cluster yet|";
    let many = " absent".repeat(1000);
    Port::new()
        .expect(&[
            ("get down|mg down q|set down 0 0 1|x|", &failed.repeat(3)),
            ("set down 0 0 1 noreply|x|set k 0 0 1|x|", "STORED|"),
            ("gat 0 k down|", &format!("VALUE k 0 1|x|{failed}")),
            ("gat 0 down k|", &failed.replace("not applied", "outcome unknown")),
            (&format!("get k{many} down{many} k|mn|"), &format!("VALUE k 0 1|x|{failed}MN|")),
            (&format!("get k{many} {}|mn|", "k".repeat(251)), &format!("{BAD}MN|")),
        ])
        .await;
}

#[tokio::test(start_paused = true)]
async fn flush_all_is_a_barrier_that_can_be_delayed_or_disabled() {
    let port = Port::new();
    port.expect(&[
        ("set a 0 0 1|x|flush_all |set b 0 0 1|x|get a b|", "STORED|OK|STORED|VALUE b 0 1|x|END|"),
        ("flush_all 10 noreply|flush_all x|mg b|", "CLIENT_ERROR invalid exptime argument|HD|"),
    ])
    .await;
    assert_eq!(port.table.state.lock().flush_at, Some(NOW + 10));
    let guarded = Port::with(|options| options.flush_enabled = false);
    guarded.expect(&[("ms k 0 q||flush_all|mg k|", "CLIENT_ERROR flush_all not allowed|HD|")]).await;
}

#[tokio::test(start_paused = true)]
async fn stats_count_keys_and_a_reset_spares_the_totals() {
    let port = Port::new();
    let stats = port.say("set k 0 0 1|1|get k k none|cas k 0 0 1 9|x|incr k 1|touch none 1|stats |").await;
    let counts =
        ["cmd_get 3", "get_hits 2", "get_misses 1", "cmd_set 2", "cas_badval 1", "incr_hits 1", "touch_misses 1"];
    for stat in counts.into_iter().chain(["curr_items 1", "total_items 2", "curr_connections 1"]) {
        assert!(stats.contains(&format!("|STAT {stat}|")), "no {stat} in {stats}");
    }
    let after = port.say("stats reset|stats|").await;
    assert!(
        after.starts_with("RESET|") && after.contains(" cmd_get 0|") && after.contains(" total_items 0|"),
        "{after}"
    );
    assert_eq!(port.server.stats()[crate::protocol::Counter::CmdGet], 3);
    for group in ["settings", "items", "slabs", "sizes"] {
        let report = port.say(&format!("stats {group}|")).await;
        assert!(report.starts_with("STAT ") && report.ends_with("|END|"), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn listings_escape_keys_and_discovery_names_the_members() {
    let port = Port::new();
    port.expect(&[
        ("lru_crawler metadump all|ms YSBiCg== 2 b F3 T5|hi|", "END|HD|"),
        (
            "lru_crawler metadump all|",
            "key=a%20b%0A exp=1800000005 la=1800000000 cas=1 fetch=no cls=1 size=2 flags=3\nEND|",
        ),
        ("set k 0 0 1|x|stats cachedump 1 0|stats cachedump 2 0|", "STORED|ITEM k [1 b; 0 s]|END|END|"),
        ("mk 0 4096 v pYQ==|mk 0 4096 paw==|", "IT YSBiCg== 3 1800000005 1 2|hi|EN|IT aw== 0 0 2 1|EN|"),
        ("mk 4095 2|", BAD),
        ("mr|", "RING 7 3 4 0000000000000abc|NODE 10.0.0.1:11211 up|NODE - up|NODE [::1]:11212 down|ring|"),
        ("mr 7|", "RING 7 3 0 0000000000000abc|NODE 10.0.0.1:11211 up|NODE - up|NODE [::1]:11212 down||"),
        ("config get cluster|", "CONFIG cluster 0 40|7\n10.0.0.1|10.0.0.1|11211 ::1|::1|11212\n|END|"),
    ])
    .await;
}
