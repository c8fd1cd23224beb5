//! Runs the requests that are about no one key: logins, `flush_all`, statistics and the ring.

use std::io;

use super::connection::Connection;
use super::stats::{Counter, Stats};
use crate::access::User;
use crate::command::{Backend, Cause, Failure, Topology};
use crate::protocol::codec::{Action, Output, Refusal, Rights, Voice};

const NOT_JOINED: Refusal = Refusal::Failed(Failure::NotApplied(Cause::NotJoined));

impl<B: Backend> Connection<B> {
    /// `input` is the memory that the connection holds besides `out`.
    pub(super) async fn control(
        &mut self,
        action: Action<'_>,
        voice: Voice,
        out: &mut Output,
        input: usize,
    ) -> io::Result<()> {
        let server = self.seat.0.clone();
        let done = match (self.rights.check_action(&action), action) {
            (Err(denial), action) => {
                if let Some(user) = self.rights.user() {
                    server.warn("denied a request", &self.from, &format_args!("{action:?} by {}", user.name()));
                }
                Err(denial)
            }
            (_, Action::Login { user, password }) => {
                server.counters.count(Counter::AuthCmds);
                let user = server.options.access.login(user, password, &self.from).await;
                self.rights = user.map_or(Rights::Stranger, Rights::User);
                if self.rights.user().is_none() {
                    server.counters.count(Counter::AuthErrors);
                }
                self.rights.user().map(|_| voice.done("STORED", out)).ok_or(Refusal::BAD_LOGIN)
            }
            (_, Action::Flush { .. }) if !server.options.flush_enabled => Err(Refusal::FlushDisabled),
            (_, Action::Flush { at }) => {
                server.counters.count(Counter::CmdFlush);
                let flushed = server.backend.flush_all(at).await;
                let failure = flushed.err().map(tracing::field::display);
                tracing::info!(user = self.user_name(), from = &*self.from, at, failure, "flush_all");
                flushed.map(|()| voice.done("OK", out)).map_err(Refusal::Failed)
            }
            (_, Action::ResetStats) => {
                tracing::info!(user = self.user_name(), from = &*self.from, "stats reset");
                server.reset_stats();
                voice.done("RESET", out);
                Ok(())
            }
            (_, Action::Stats(report)) => {
                server.report(report, &mut |name, value| voice.stat(name, &value.to_string(), out));
                voice.done("END", out);
                Ok(())
            }
            (_, Action::List { form, partitions, prefix }) => self.list(form, partitions, &prefix, out, input).await?,
            (_, Action::Ring { known }) => {
                server.backend.topology().map(|map| ring(&map, known, out)).ok_or(NOT_JOINED)
            }
            (_, Action::Discover) => server.backend.topology().map(|map| discovery(&map, out)).ok_or(NOT_JOINED),
        };
        if let Err(refusal) = done {
            let mut tally = Stats::default();
            tally.count_refusal(refusal);
            server.counters.add(&mut tally);
            voice.refuse(refusal, out);
        }
        Ok(())
    }

    pub(super) fn user_name(&self) -> Option<&str> {
        self.rights.user().map(User::name)
    }
}

/// Whether an address that a member gave can stand as one word of a reply.
fn is_plain(address: &str) -> bool {
    !address.is_empty() && address.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'|')
}

fn ring(topology: &Topology, known: Option<u64>, out: &mut Output) {
    let Topology { cluster, epoch, members, ring } = topology;
    let ring = if known == Some(epoch.0) { &bytes::Bytes::new() } else { ring };
    write!(out, "RING {epoch} {} {} {cluster}\r\n", members.len(), ring.len());
    for (address, up) in members {
        let address = if is_plain(address) { address } else { "-" };
        write!(out, "NODE {address} {}\r\n", if *up { "up" } else { "down" });
    }
    out.value(ring).put("\r\n");
}

/// ElastiCache's list of `name|address|port`. Clients use one field or the other, so the host is in both.
fn discovery(topology: &Topology, out: &mut Output) {
    let addresses = topology.members.iter().map(|(address, _)| address).filter(|address| is_plain(address));
    let nodes = addresses.filter_map(|address| {
        let (host, port) = address.rsplit_once(':')?;
        let host = host.trim_matches(['[', ']']);
        Some(format!("{host}|{host}|{port}"))
    });
    let body = format!("{}\n{}\n", topology.epoch, nodes.collect::<Vec<_>>().join(" "));
    write!(out, "CONFIG cluster 0 {}\r\n{body}\r\nEND\r\n", body.len());
}
