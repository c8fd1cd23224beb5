//! The checker must refuse each kind of wrong history, and agree with a naive twin on random ones.

use std::time::Duration;

use super::model::{Model, State};
use super::{Allowances, History, Operation, Reply, Request, Seen};
use crate::sim::Dice;

fn set(value: &str) -> Request {
    Request::Set { value: value.into(), expiry: 0 }
}

fn hit(value: &str) -> Reply {
    Reply::Hit(Seen { value: value.into(), ..Seen::default() })
}

const STORED: Reply = Reply::Stored(None);

/// One operation a second, none overlapping.
fn in_turn(steps: &[(Request, Reply)]) -> History {
    let history = History::default();
    for (second, (request, reply)) in steps.iter().cloned().enumerate() {
        let now = Duration::from_secs(second as u64);
        history.end(history.begin("client", "key", request, now), reply, now);
    }
    history
}

fn accepts(steps: &[(Request, Reply)]) -> bool {
    in_turn(steps).check(Allowances::default()).is_ok()
}

#[test]
fn an_unknown_write_applies_late_or_never_but_not_twice() {
    let start = [(set("1"), STORED), (Request::Incr(1), Reply::Unknown), (Request::Get, hit("1"))];
    let then = |values: &[&str]| [start.to_vec(), values.iter().map(|it| (Request::Get, hit(it))).collect()].concat();
    assert!(accepts(&then(&["1", "1"])));
    assert!(accepts(&then(&["1", "2"])));
    assert!(!accepts(&then(&["2", "1"])));
    assert!(!accepts(&then(&["2", "3"])));
}

#[test]
fn a_weak_write_may_come_before_an_earlier_write_only_for_a_request_under_way() {
    for is_under_way in [true, false] {
        let (history, now) = (History::default(), Duration::ZERO);
        let begin = |request| history.begin("client", "key", request, now);
        let early = is_under_way.then(|| begin(Request::Get));
        history.end(begin(set("strong")), STORED, now);
        history.begin_weak("key", set("weak"), now);
        history.end(early.unwrap_or_else(|| begin(Request::Get)), hit("weak"), now);
        history.end(begin(Request::Get), hit("strong"), now);
        assert_eq!(history.check(Allowances::default()).is_ok(), is_under_way);
    }
}

#[test]
fn a_write_that_was_not_applied_must_never_show() {
    assert!(!accepts(&[(set("a"), Reply::NotApplied), (Request::Get, hit("a"))]));
}

#[test]
fn a_cache_may_forget_but_not_remember_again() {
    let cache = Allowances { eviction: true, ..Allowances::default() };
    let steps = [(set("a"), STORED), (Request::Get, Reply::Miss), (Request::Get, hit("a"))];
    assert!(!accepts(&steps[..2]));
    assert!(in_turn(&steps[..2]).check(cache).is_ok());
    assert!(in_turn(&steps).check(cache).is_err());
}

#[test]
fn an_item_expires_neither_early_nor_late() {
    let until = |expiry, reply| [(Request::Set { value: "a".into(), expiry }, STORED), (Request::Get, reply)];
    assert!(accepts(&until(1, Reply::Miss)) && accepts(&until(2, hit("a"))));
    assert!(!accepts(&until(2, Reply::Miss)) && !accepts(&until(1, hit("a"))));
}

#[test]
fn late_expiry_is_allowed_only_when_it_is_said_to_be() {
    let steps =
        [(Request::Set { value: "a".into(), expiry: 1 }, STORED), (Request::Get, hit("a")), (Request::Get, hit("a"))];
    for (until, is_accepted) in [(1, false), (2, true)] {
        let history = in_turn(&steps);
        history.allow_late_expiry(Duration::ZERO..Duration::from_secs(until));
        assert_eq!(history.check(Allowances::default()).is_ok(), is_accepted);
    }
}

#[test]
fn a_token_serves_once_and_never_repeats() {
    let cas = Request::Cas { value: "b".into(), expiry: 0, token: 5 };
    let first = (set("a"), Reply::Stored(Some(5)));
    assert!(accepts(&[first.clone(), (cas.clone(), STORED), (cas.clone(), Reply::Exists)]));
    assert!(!accepts(&[first.clone(), (cas.clone(), STORED), (cas, STORED)]));
    assert!(!accepts(&[first.clone(), first]));
}

#[test]
fn a_flush_empties_every_key() {
    assert!(!accepts(&[(set("a"), STORED), (Request::Flush, Reply::Done), (Request::Get, hit("a"))]));
}

#[test]
fn pipelined_writes_keep_their_order() {
    for (last_read, right) in [("a", false), ("b", true)] {
        let (history, now) = (History::default(), Duration::ZERO);
        let tickets = ["a", "b"].map(|value| history.begin("client", "key", set(value), now));
        history.pipelined(&tickets);
        tickets.into_iter().for_each(|ticket| history.end(ticket, STORED, now));
        history.end(history.begin("client", "key", Request::Get, now), hit(last_read), now);
        assert_eq!(history.check(Allowances::default()).is_ok(), right);
    }
}

#[test]
fn hundreds_of_unknown_outcomes_on_a_key_do_not_tire_the_search() {
    let kinds = |turn: u64| {
        let value = || (turn * 1000).to_string();
        let add = Request::Add { value: value(), expiry: 0 };
        [set(&value()), add, Request::Incr(1), Request::Append(format!(" +{turn}")), Request::Delete][turn as usize % 5]
            .clone()
    };
    let mut steps: Vec<_> = (1..300).map(|turn| (kinds(turn), Reply::Unknown)).collect();
    for turn in (5..100).step_by(5) {
        let added = Request::Add { value: format!("{}", (1000 + turn) * 1000), expiry: 0 };
        steps.extend([
            (Request::Get, Reply::Miss),
            (added, Reply::NotStored),
            (Request::Get, hit(&format!("{turn}001"))),
        ]);
    }
    assert_eq!(in_turn(&steps).check(Allowances::default()).map_err(|it| it.explanation), Ok(()));
}

/// Tries every order.
fn naive(model: &Model<'_>, state: &State, left: &[&Operation], eviction: bool) -> bool {
    let answered = || left.iter().filter(|operation| operation.reply != Reply::Unknown);
    let Some(horizon) = answered().map(|operation| operation.ended.order).min() else { return true };
    let can_go_first = |index: usize| {
        let (Operation { request, reply, began, .. }, rest) =
            (left[index], [&left[..index], &left[index + 1..]].concat());
        began.order < horizon && model.step(state, request, reply).is_some_and(|it| naive(model, &it, &rest, eviction))
    };
    (0..left.len()).any(can_go_first) || eviction && state.is_some() && naive(model, &None, left, eviction)
}

#[test]
fn the_search_agrees_with_trying_every_order() {
    // Values that repeat and run into each other, and then values that mostly have one source.
    agrees_on(&["1", "2", "1 x"], &[2, 3], &[" x"]);
    agrees_on(&["10", "20", "30", "40", "10 5", " 5"], &[11, 21, 6], &[" 5", " 50", " 60"]);
}

fn agrees_on(values: &[&str], counts: &[u64], suffixes: &[&str]) {
    let mut verdicts = [0, 0];
    for seed in 0..20_000 {
        let (dice, history, mut open) = (Dice::new(seed), History::default(), Vec::new());
        for _ in 0..7 {
            let value = dice.pick(values);
            let (request, reply) = dice.pick(&[
                (set(value), STORED),
                (Request::Get, dice.pick(&[hit(value), Reply::Miss])),
                (Request::Add { value: value.into(), expiry: 0 }, dice.pick(&[STORED, Reply::NotStored])),
                (Request::Incr(1), dice.pick(&[Reply::Counted(dice.pick(counts), None), Reply::Miss])),
                (Request::Append(dice.pick(suffixes).into()), dice.pick(&[STORED, Reply::NotStored])),
                (Request::Delete, dice.pick(&[Reply::Done, Reply::Miss])),
            ]);
            open.push((history.begin("client", "key", request, Duration::ZERO), reply));
            for (ticket, reply) in open.extract_if(.., |_| dice.chance(0.4)) {
                history.end(ticket, reply, Duration::ZERO);
            }
        }
        let eviction = dice.chance(0.3);
        let verdict = history.check(Allowances { eviction, ..Allowances::default() }).is_ok();
        let operations = &history.0.lock().operations;
        assert_eq!(
            verdict,
            naive(&Model::default(), &None, &operations.iter().collect::<Vec<_>>(), eviction),
            "seed {seed}"
        );
        verdicts[usize::from(verdict)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 2000), "{verdicts:?}");
}
