//! The commands that one connection runs together, and the replies that it owes for them.

use super::binary::{self, Echo};
use super::{Output, Refusal, Voice, meta, text};
use crate::command::{Command, Outcome, UnixSeconds};

/// Bounds a batch's memory, and how long it keeps other connections waiting.
const MAX_REPLIES: usize = 1024;

#[derive(Debug, Default)]
pub struct Batch<'a> {
    pub(super) commands: Vec<Command<'a>>,
    replies: Vec<Reply<'a>>,
    pub(super) retrievals: usize,
}

/// How to answer one request.
#[derive(Debug)]
pub(super) enum Reply<'a> {
    // These answer for no command.
    Fixed(&'static str),
    Version,
    Packet(Echo, &'static str),
    NoSuchStats(Echo),
    Refusal(Voice, Refusal),
    /// Answers for `keys` commands. Unless it is the `last`, the next batch has more of the same get.
    Values {
        keys: usize,
        with_cas: bool,
        last: bool,
    },
    // These answer for one.
    Text {
        quiet: bool,
    },
    Meta(meta::Request<'a>),
    Binary(Echo),
}

impl<'a> Batch<'a> {
    pub fn commands(&self) -> &[Command<'a>] {
        &self.commands
    }

    /// How many of the commands ask for a value.
    pub fn retrievals(&self) -> usize {
        self.retrievals
    }

    pub fn refusals(&self) -> impl Iterator<Item = Refusal> {
        self.replies.iter().filter_map(|reply| match reply {
            Reply::Refusal(_, refusal) => Some(*refusal),
            _ => None,
        })
    }

    /// Empties the batch and keeps its memory, for input of another lifetime.
    pub fn recycle<'b>(self) -> Batch<'b> {
        // Collecting a vector's own iterator reuses its allocation.
        fn emptied<T, U>(old: Vec<T>) -> Vec<U> {
            old.into_iter().filter_map(|_| None).collect()
        }
        Batch { commands: emptied(self.commands), replies: emptied(self.replies), retrievals: 0 }
    }

    pub fn footprint(&self) -> usize {
        self.commands.capacity() * size_of::<Command>() + self.replies.capacity() * size_of::<Reply>()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.replies.len() >= MAX_REPLIES
    }

    #[inline]
    pub(super) fn push(&mut self, command: Command<'a>, reply: Reply<'a>) {
        self.commands.push(command);
        self.replies.push(reply);
    }

    #[inline]
    pub(super) fn say(&mut self, reply: Reply<'a>) {
        self.replies.push(reply);
    }

    /// Returns whether a get has failed that has keys left for the next batch.
    pub(super) fn answer(&self, outcomes: &[Outcome], now: UnixSeconds, out: &mut Output) -> bool {
        assert_eq!(self.commands.len(), outcomes.len(), "a backend gives one outcome for each command");
        let mut next = 0;
        let mut take = |count| {
            next += count;
            (&self.commands[next - count..next], &outcomes[next - count..next])
        };
        let mut failed_early = false;
        for reply in &self.replies {
            match *reply {
                Reply::Fixed(line) => _ = out.put(line),
                Reply::Version => _ = out.put("VERSION ").put(crate::protocol::VERSION).put("\r\n"),
                Reply::Packet(echo, body) => echo.success(body, out),
                Reply::NoSuchStats(echo) => echo.not_found(out),
                Reply::Refusal(voice, refusal) => voice.refuse(refusal, out),
                Reply::Values { keys, with_cas, last } => {
                    let (commands, outcomes) = take(keys);
                    match text::values(commands, outcomes, with_cas, last, out) {
                        Ok(()) if last => _ = out.put("END\r\n"),
                        Ok(()) => {}
                        Err(failure) => {
                            Voice::TEXT.refuse(Refusal::Failed(failure), out);
                            failed_early = !last;
                        }
                    }
                }
                Reply::Text { quiet: true } => _ = take(1),
                Reply::Text { quiet: false } => text::status(&take(1).1[0], out),
                Reply::Meta(ref request) => request.answer(&take(1).1[0], now, out),
                Reply::Binary(echo) => {
                    let (command, outcome) = take(1);
                    binary::answer(echo, &command[0], &outcome[0], out);
                }
            }
        }
        failed_early
    }
}
