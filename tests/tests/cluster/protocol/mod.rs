//! The client port of real nodes: its guards, its limits, and what the meta protocol promises across nodes.

mod guards;
mod hostile;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use roundel_tests::cluster::Cluster;

#[test]
fn one_client_in_the_whole_cluster_wins_each_recomputation() {
    let cluster = Cluster::start(3);
    let mut writer = cluster[0].client();
    let mut racers: Vec<_> = (0..12).map(|index| cluster[index % 3].client()).collect();
    for round in 0..10 {
        let key = format!("page:{round}");
        let expiring = format!("ms {key} 3 T20\r\nnew");
        for (before, flags) in [(None, "N30"), (Some(format!("md {key} I")), "s"), (Some(expiring), "R60")] {
            if let Some(command) = before {
                assert_eq!(writer.ask(&command).unwrap(), "HD");
            }
            let request = format!("mg {key} {flags}");
            let replies: Vec<_> = thread::scope(|scope| {
                let races: Vec<_> = racers.iter_mut().map(|racer| scope.spawn(|| racer.ask(&request))).collect();
                races.into_iter().map(|race| race.join().unwrap().unwrap()).collect()
            });
            let told = |flag| replies.iter().filter(|reply| reply.split(' ').any(|word| word == flag)).count();
            assert_eq!((told("W"), told("Z")), (1, 11), "{request}: {replies:?}");
        }
    }
}

#[test]
fn a_plain_meta_read_says_whether_the_item_was_read_before_and_changes_nothing() {
    let cluster = Cluster::start(1);
    let mut client = cluster[0].client();
    let token = client.ask("ms k 1 c\r\nx").unwrap();
    for (flags, hit) in [("u", "h0"), ("", "h0"), ("", "h1")] {
        assert_eq!(client.ask(&format!("mg k c h {flags}")).unwrap(), format!("{token} {hit}"));
    }
    let age: u64 = client.ask("mg k l").unwrap().strip_prefix("HD l").unwrap().parse().unwrap();
    assert!(age <= roundel_tests::cluster::PATIENCE.as_secs(), "written {age} s ago");
}

#[test]
fn discovery_names_every_member() {
    let cluster = Cluster::start(3);
    let (mut stream, mut body) = (TcpStream::connect(&cluster[2].address).unwrap(), String::new());
    stream.write_all(b"config get cluster\r\nquit\r\n").and_then(|()| stream.read_to_string(&mut body)).unwrap();
    assert!(body.starts_with("CONFIG cluster 0 ") && body.ends_with("\n\r\nEND\r\n"), "{body}");
    for address in cluster.addresses() {
        assert!(body.contains(&format!("127.0.0.1|{}", address.replace(':', "|"))), "{address} in {body}");
    }
}
