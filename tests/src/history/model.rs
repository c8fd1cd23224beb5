//! One key of one memcached. It shares no code with the product, so that it can disagree with it.

use std::collections::BTreeSet;
use std::rc::Rc;

/// An `expiry` is an absolute Unix second, or 0 for never.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Get,
    Set {
        value: String,
        expiry: u32,
    },
    Add {
        value: String,
        expiry: u32,
    },
    Replace {
        value: String,
        expiry: u32,
    },
    /// The token must come from a reply that was recorded before this began.
    Cas {
        value: String,
        expiry: u32,
        token: u64,
    },
    Incr(u64),
    Append(String),
    /// Answered by [`Reply::Hit`] for `gat`, or by [`Reply::Done`] for `touch`.
    Touch {
        expiry: u32,
    },
    Delete,
    Flush,
    /// `mg` with `N`: wins a missing item, which it creates empty, or a stale one that nobody has won.
    Claim {
        expiry: u32,
    },
    /// `md` with `I`: marks the item stale.
    Invalidate,
}

/// Tokens and expiries are `None` where the protocol does not show them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// Also NOT_FOUND.
    Miss,
    Hit(Seen),
    Won(Seen),
    Stored(Option<u64>),
    NotStored,
    Exists,
    /// DELETED, TOUCHED or OK.
    Done,
    /// The new number and its token.
    Counted(u64, Option<u64>),
    NotNumeric,
    /// It never takes effect.
    NotApplied,
    /// It takes effect at most once, at any time after it began.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    pub value: String,
    pub token: Option<u64>,
    pub expiry: Option<u32>,
}

impl Reply {
    /// Whether a `request` that got this reply changed nothing.
    pub(super) fn only_looks(&self, request: &Request) -> bool {
        match self {
            Self::Miss | Self::NotStored | Self::Exists | Self::NotNumeric => true,
            Self::Hit(_) => !matches!(request, Request::Touch { .. }),
            _ => false,
        }
    }
}

pub type State = Option<Item>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    value: Rc<str>,
    /// `None` until a reply shows it.
    token: Option<u64>,
    pub expiry: u32,
    stale: bool,
    claimed: bool,
}

/// Stands for any ending that no client ever saw.
const UNSEEN: &str = "\u{2026}";

pub struct Model<'a> {
    /// Every value that some reply showed.
    seen: BTreeSet<&'a str>,
}

impl<'a> Model<'a> {
    pub fn new(replies: impl Iterator<Item = &'a Reply>) -> Self {
        let value = |reply: &'a Reply| match reply {
            Reply::Hit(seen) | Reply::Won(seen) => Some(seen.value.as_str()),
            _ => None,
        };
        Self { seen: replies.filter_map(value).collect() }
    }

    /// The state after `request` runs on `state`, if that could have given `reply`.
    pub fn step(&self, state: &State, request: &Request, reply: &Reply) -> Option<State> {
        let (mut next, due) = self.run(state.clone(), request);
        let shown = match (due, reply, &next) {
            (_, Reply::Unknown, _) => None,
            (Due::Hit, Reply::Hit(seen), Some(item)) | (Due::Won, Reply::Won(seen), Some(item))
                if *item.value == seen.value && seen.expiry.is_none_or(|expiry| expiry == item.expiry) =>
            {
                seen.token
            }
            (Due::Hit, Reply::Done, _) if matches!(request, Request::Touch { .. }) => None,
            (Due::Stored, Reply::Stored(token), _) => *token,
            (Due::Counted(due), Reply::Counted(number, token), _) if due == *number => *token,
            (Due::Exactly(due), reply, _) if due == *reply => None,
            _ => return None,
        };
        if let (Some(shown), Some(item)) = (shown, &mut next)
            && *item.token.get_or_insert(shown) != shown
        {
            return None;
        }
        Some(next)
    }

    fn run(&self, state: State, request: &Request) -> (State, Due) {
        let store = |value: &str, expiry| (Some(self.item(value, expiry)), Due::Stored);
        let keep = |state, reply| (state, Due::Exactly(reply));
        match (request, state) {
            (Request::Set { value, expiry }, _)
            | (Request::Add { value, expiry }, None)
            | (Request::Replace { value, expiry }, Some(_)) => store(value, *expiry),
            (Request::Add { .. }, state @ Some(_)) | (Request::Replace { .. } | Request::Append(_), state @ None) => {
                keep(state, Reply::NotStored)
            }
            (Request::Flush, _) | (Request::Delete, Some(_)) => keep(None, Reply::Done),
            (Request::Claim { expiry }, None) => (Some(Item { claimed: true, ..self.item("", *expiry) }), Due::Won),
            (_, None) => keep(None, Reply::Miss),

            // A token that nobody has been shown cannot be the one that a client holds.
            (Request::Cas { value, expiry, token }, Some(old)) if old.token == Some(*token) => store(value, *expiry),
            (Request::Cas { .. }, state) => keep(state, Reply::Exists),
            (Request::Append(suffix), Some(old)) => store(&[&*old.value, suffix].concat(), old.expiry),
            (Request::Incr(delta), Some(old)) => match first_word(&old.value).parse::<u64>() {
                Ok(number) => {
                    let number = number.wrapping_add(*delta);
                    (Some(Item { value: number.to_string().into(), token: None, ..old }), Due::Counted(number))
                }
                Err(_) => keep(Some(old), Reply::NotNumeric),
            },
            (Request::Touch { expiry }, Some(old)) => (Some(Item { expiry: *expiry, ..old }), Due::Hit),
            (Request::Invalidate, Some(old)) => {
                keep(Some(Item { token: None, stale: true, claimed: false, ..old }), Reply::Done)
            }
            (Request::Claim { .. }, Some(old)) if old.stale && !old.claimed => {
                (Some(Item { claimed: true, ..old }), Due::Won)
            }
            (Request::Get | Request::Claim { .. }, state) => (state, Due::Hit),
        }
    }

    /// Values that no client will see differ only in the number that `incr` finds in them. Merging
    /// them keeps the search from trying every order of the unknown appends.
    fn item(&self, value: &str, expiry: u32) -> Item {
        let will_show = self.seen.range(value..).next().is_some_and(|seen| seen.starts_with(value));
        let word = first_word(value);
        let value = match word.parse::<u64>() {
            _ if will_show || word.is_empty() => value.into(),
            // An append could still add digits to the number.
            Ok(_) if value.trim_ascii_start() == word => value.into(),
            Ok(number) => format!("{number} {UNSEEN}").into(),
            Err(_) => UNSEEN.into(),
        };
        Item { value, token: None, expiry, stale: false, claimed: false }
    }
}

/// The reply that is due, short of the token.
enum Due {
    Hit,
    Won,
    Stored,
    Counted(u64),
    Exactly(Reply),
}

/// What `incr` reads: it skips blanks and stops at the next.
fn first_word(value: &str) -> &str {
    value.split_ascii_whitespace().next().unwrap_or_default()
}
