//! Bytes to commands and outcomes to bytes, for all three protocols.
//!
//! A [`Decoder`] borrows keys and values from the input and copies nothing. Its answers do not
//! depend on how the input was cut into reads, and no input makes it panic. A refused request
//! takes its data block with it, so that a value is never run as a command.

mod batch;
mod binary;
mod control;
mod meta;
mod output;
mod rights;
mod text;
mod words;

pub use batch::Batch;
pub use control::{Action, Listing, Refusal, Report, Voice};
pub use output::Output;
pub use rights::Rights;

use batch::Reply;

use crate::command::{Cause, Command, Expiry, Failure, Item, Op, Outcome, UnixSeconds};

/// The longest command line, its ending included.
pub const MAX_LINE: usize = 2048;
/// The longest line of `get`, `gets`, `gat` or `gats`.
pub const MAX_RETRIEVAL_LINE: usize = 2 << 20;
/// The most bytes of user name and password in a login.
pub const MAX_LOGIN: usize = 1024;

/// What decoding needs to know of the node and of the client.
#[derive(Clone, Copy)]
pub struct Rules<'r> {
    pub now: UnixSeconds,
    pub max_value: usize,
    pub is_cache: bool,
    pub rights: &'r Rights,
    /// The most values that one batch may ask for. At least one.
    pub window: usize,
    /// There is no memory for the rest of the request at the front of the input, so refuse it.
    pub no_room: bool,
}

/// Why decoding stopped. The batch comes first in every case.
#[derive(Debug)]
pub enum Stop<'a> {
    /// What is left, if anything, is not a whole request.
    Starved(Need),
    /// The batch is as large as it may be.
    Full,
    /// A request that the server runs by itself, once every earlier one has finished.
    Control(Action<'a>, Voice),
    /// The client has quit, or has sent something that cannot be read past.
    Close,
}

/// How long the unused input must grow before decoding can go on.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub bytes: usize,
    /// A line feed will do too.
    pub or_line_end: bool,
}

/// Where one connection stands between batches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder {
    /// Settled by the first byte.
    binary: Option<bool>,
    /// Bytes of a refused request that are yet to be thrown away.
    skip: usize,
    /// A get with more keys than fitted in the last batch.
    unfinished: Option<text::Retrieval>,
}

impl Decoder {
    /// Adds requests from the front of `input` to `batch`, and says how many bytes they used.
    /// The next call's input must start with the unused rest.
    pub fn decode<'a>(&mut self, input: &'a [u8], rules: Rules<'_>, batch: &mut Batch<'a>) -> (usize, Stop<'a>) {
        if self.binary.is_none() {
            self.binary = input.first().map(|&byte| byte == binary::REQUEST);
        }
        let mut reader = Reader { request: input, rest: input, decoder: self, batch, rules };
        let stop = loop {
            if let Err(stop) = reader.next_request() {
                break stop;
            }
        };
        let unused = if matches!(stop, Stop::Starved(_)) { reader.request } else { reader.rest };
        (input.len() - unused.len(), stop)
    }

    /// Writes the replies to the batch just decoded, given one outcome for each of its commands.
    pub fn answer(&mut self, batch: &Batch<'_>, outcomes: &[Outcome], now: UnixSeconds, out: &mut Output) {
        let get_failed_early = batch.answer(outcomes, now, out);
        if let Some(retrieval) = self.unfinished.take_if(|_| get_failed_early) {
            self.skip = retrieval.bytes_left;
        }
    }
}

/// The most values that a batch asks for once one of them comes with a write, as in `gat`.
const WRITING_WINDOW: usize = 32;

/// Decoding one request either lets the next follow or stops the batch.
type Step<'a, T = ()> = Result<T, Stop<'a>>;

/// One pass over the input. Each protocol adds its own methods.
struct Reader<'a, 'r> {
    /// The input from the start of the request being read.
    request: &'a [u8],
    /// The input from where reading has got to.
    rest: &'a [u8],
    decoder: &'r mut Decoder,
    batch: &'r mut Batch<'a>,
    rules: Rules<'r>,
}

/// A write whose data block comes next in the input.
struct Upload<'k> {
    key: &'k [u8],
    length: usize,
    /// It is an unconditional set.
    overwrites: bool,
    voice: Voice,
}

impl<'a> Reader<'a, '_> {
    #[inline]
    fn next_request(&mut self) -> Step<'a> {
        if self.decoder.skip > 0 {
            let skipped = self.decoder.skip.min(self.rest.len());
            self.decoder.skip -= skipped;
            self.rest = &self.rest[skipped..];
        }
        self.request = self.rest;
        if self.rest.is_empty() {
            Err(Stop::Starved(Need { bytes: 1, or_line_end: false }))
        } else if self.batch.retrievals >= self.rules.window || self.batch.is_full() {
            Err(Stop::Full)
        } else if self.decoder.binary == Some(true) {
            self.binary_request()
        } else {
            self.text_request()
        }
    }

    #[inline]
    fn take(&mut self, count: usize) -> Step<'a, &'a [u8]> {
        let bytes = self.request.len() - self.rest.len() + count;
        self.rest.split_off(..count).ok_or(Stop::Starved(Need { bytes, or_line_end: false }))
    }

    /// The value of a write, or `None` if the write has been refused.
    #[inline]
    fn value(&mut self, upload: Upload<'_>) -> Step<'a, Option<&'a [u8]>> {
        let ending: &[u8] = if matches!(upload.voice, Voice::Binary(_)) { b"" } else { b"\r\n" };
        let block = upload.length + ending.len();
        let refusal = if let Err(denial) = self.rules.rights.check(upload.key, true) {
            denial
        } else if upload.length > self.rules.max_value {
            if upload.overwrites && self.rules.is_cache {
                self.remove_outdated(upload.key);
            }
            Refusal::TooLarge
        } else if self.rules.no_room && self.rest.len() < block {
            Refusal::Failed(Failure::NotApplied(Cause::Overloaded))
        } else {
            let (value, end) = self.take(block)?.split_at(upload.length);
            if end.is_empty() || end == b"\r\n" {
                return Ok(Some(value));
            }
            self.refuse(upload.voice, Refusal::Malformed("bad data chunk"));
            return Ok(None);
        };
        self.decoder.skip = block;
        self.refuse(upload.voice, refusal);
        Ok(None)
    }

    /// A cache must not go on serving a value that its client has tried to replace.
    #[cold]
    fn remove_outdated(&mut self, key: &[u8]) {
        let op = Op::Set(Item { expiry: Expiry::PAST, ..Item::default() });
        self.batch.push(Command { key: key.to_vec().into(), op, quorum: None }, Reply::Text { quiet: true });
    }

    /// Adds a command that has no data block, if the client may run it.
    #[inline]
    fn submit(&mut self, command: Command<'a>, reply: Reply<'a>, voice: Voice) {
        let writes = !matches!(&command.op, Op::Get(get) if get.create.is_none());
        match self.rules.rights.check(&command.key, writes) {
            Ok(()) => {
                if command.op.is_retrieval() {
                    self.batch.retrievals += 1;
                    self.narrow_window_if(writes);
                }
                self.batch.push(command, reply);
            }
            Err(denial) => self.refuse(voice, denial),
        }
    }

    /// Values that come with a write are copies, and their batch cannot be cut short if they prove long.
    #[inline]
    fn narrow_window_if(&mut self, retrieval_writes: bool) {
        if retrieval_writes {
            self.rules.window = self.rules.window.min(WRITING_WINDOW);
        }
    }

    #[cold]
    fn refuse(&mut self, voice: Voice, refusal: Refusal) {
        self.batch.say(Reply::Refusal(voice, refusal));
    }

    #[inline]
    fn expiry(&self, word: &[u8]) -> Option<Expiry> {
        Some(Expiry::from_exptime(words::signed(word)?, self.rules.now))
    }
}
