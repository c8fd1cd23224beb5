//! One key of one memcached. It shares no code with the product, so that it can disagree with it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::numbers::{Numbers, first_word, number_in};

/// An `expiry` is an absolute Unix second, or 0 for never.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

impl Request {
    /// What it would write or append.
    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Set { value, .. } | Self::Add { value, .. } | Self::Replace { value, .. } => Some(value),
            Self::Cas { value, .. } | Self::Append(value) => Some(value),
            _ => None,
        }
    }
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
    pub value: Rc<str>,
    /// `None` until a reply shows it.
    pub token: Option<u64>,
    pub expiry: u32,
    stale: bool,
    claimed: bool,
}

/// Stands for any ending that no client ever saw.
const UNSEEN: &str = "\u{2026}";
/// Stands for any value that starts with a [hidden](Numbers::is_hidden) number.
const HIDDEN: &str = "#\u{2026}";

/// The default one merges no values.
#[derive(Default)]
pub struct Model<'a> {
    /// Every value that some reply showed.
    seen: Option<BTreeSet<&'a str>>,
    numbers: Option<&'a Numbers>,
}

impl<'a> Model<'a> {
    pub fn new(replies: impl Iterator<Item = &'a Reply>, numbers: Option<&'a Numbers>) -> Self {
        let value = |reply: &'a Reply| match reply {
            Reply::Hit(seen) | Reply::Won(seen) => Some(seen.value.as_str()),
            _ => None,
        };
        Self { seen: Some(replies.filter_map(value).collect()), numbers }
    }

    /// A request that no client could tell from this one, and that is the same for as many as can be.
    pub fn likeness(&self, request: &Request) -> Request {
        let is_shown = |suffix: &str| self.seen.iter().flatten().any(|seen| seen.contains(suffix));
        let mut likeness = request.clone();
        match &mut likeness {
            _ if !request.text().is_some_and(|text| self.is_hidden(text)) => {}
            Request::Append(suffix) if is_shown(suffix) => {}
            Request::Set { value, .. }
            | Request::Add { value, .. }
            | Request::Replace { value, .. }
            | Request::Cas { value, .. }
            | Request::Append(value) => *value = HIDDEN.into(),
            _ => {}
        }
        likeness
    }

    fn is_hidden(&self, value: &str) -> bool {
        value.starts_with(HIDDEN)
            || self.numbers.is_some_and(|all| number_in(value).is_some_and(|it| all.is_hidden(it)))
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
            // No reply has this number, so only an unknown outcome fits.
            (Request::Incr(_), Some(old)) if *old.value == *HIDDEN => {
                keep(Some(Item { token: None, ..old }), Reply::Unknown)
            }
            (Request::Incr(delta), Some(old)) => match first_word(&old.value).parse::<u64>() {
                Ok(number) => {
                    let number = number.wrapping_add(*delta);
                    (Some(Item { value: self.merged(&number.to_string()), token: None, ..old }), Due::Counted(number))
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

    fn item(&self, value: &str, expiry: u32) -> Item {
        Item { value: self.merged(value), token: None, expiry, stale: false, claimed: false }
    }

    /// Values that no client will see differ only in the number that `incr` finds in them. Merging
    /// them keeps the search from trying every order of the unknown writes.
    fn merged(&self, value: &str) -> Rc<str> {
        if self.is_hidden(value) {
            return HIDDEN.into();
        }
        let will_show = |seen: &BTreeSet<&str>| seen.range(value..).next().is_some_and(|it| it.starts_with(value));
        let word = first_word(value);
        match word.parse::<u64>() {
            _ if self.seen.as_ref().is_none_or(will_show) || word.is_empty() => value.into(),
            // An append could still add digits to the number.
            Ok(_) if value.trim_ascii_start() == word => value.into(),
            Ok(number) => format!("{number} {UNSEEN}").into(),
            Err(_) => UNSEEN.into(),
        }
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
