//! Seating members in partitions so that each meets its quota and few seats change hands.
//!
//! Every partition has the same number of seats, and a [`Rule`] says who may sit together. The rule
//! always holds in the result; the quotas are met if the rule allows. This is a minimum-cost flow
//! problem. Greedy passes settle nearly all of it and cheapest augmenting paths settle the rest,
//! which is fast and comes close to the least movement without promising it.

use crate::{MAX_REPLICAS, PARTITIONS};

/// Stands in a seat whose holder is no longer a member.
pub(crate) const VACANT: u16 = u16::MAX;

/// Who may sit where.
pub(crate) trait Rule {
    /// The members worth considering for a partition: at least all that it could admit.
    fn candidates(&self, partition: usize) -> &[u16];
    /// Whether `member` may take a seat in `partition` beside `others`.
    fn admits(&self, partition: usize, others: &[u16], member: u16) -> bool;
}

/// How many of `seats` each of `members` members holds.
pub(crate) fn tally(seats: &[u16], members: usize) -> Vec<usize> {
    let mut held = vec![0; members];
    seats.iter().filter(|&&member| member != VACANT).for_each(|&member| held[usize::from(member)] += 1);
    held
}

/// The holders of all seats, partition by partition, starting from the holders `before`.
/// The quotas' sum sets the number of seats. Partitions are considered in the given `order`.
pub(crate) fn reseat(rule: &impl Rule, before: &[u16], quotas: &[usize], order: &[usize]) -> Vec<u16> {
    let width = quotas.iter().sum::<usize>() / PARTITIONS;
    let held = tally(before, quotas.len());
    let surplus = held.iter().zip(quotas).map(|(&held, &quota)| held as isize - quota as isize).collect();
    let mut seating = Seating { rule, before, width, seats: vec![VACANT; width * PARTITIONS], surplus };

    let mut reseated = false;
    for &partition in order {
        reseated |= seating.fill(partition);
    }
    if reseated {
        seating.pass_along_chains(Reach::FreeSteps);
    }
    seating.hand_over_directly(order);
    seating.pass_along_chains(Reach::AnySteps);
    seating.seats
}

struct Seating<'a, R> {
    rule: &'a R,
    before: &'a [u16],
    /// Seats per partition.
    width: usize,
    seats: Vec<u16>,
    /// Seats that each member holds beyond its quota; negative if it is short.
    surplus: Vec<isize>,
}

/// Which steps a chain may take. A step is free if it does not add to the seats that change hands.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    FreeSteps,
    AnySteps,
}

/// How the search for a chain got to a member.
#[derive(Clone, Copy, PartialEq)]
enum Reached {
    NotYet,
    HasSurplus,
    ByTaking(usize),
}

impl<'a, R: Rule> Seating<'a, R> {
    fn former_holders(&self, partition: usize) -> &'a [u16] {
        let width = self.before.len() / PARTITIONS;
        &self.before[partition * width..][..width]
    }

    fn surplus(&self, member: u16) -> isize {
        self.surplus[usize::from(member)]
    }

    fn may_take(&self, seat: usize, member: u16) -> bool {
        let (partition, last) = (seat / self.width, self.width - 1);
        let mut others = [VACANT; MAX_REPLICAS as usize];
        others[..self.width].copy_from_slice(&self.seats[partition * self.width..][..self.width]);
        others.swap(seat % self.width, last);
        self.rule.admits(partition, &others[..last], member)
    }

    fn give(&mut self, seat: usize, member: u16) {
        self.surplus[usize::from(self.seats[seat])] -= 1;
        self.surplus[usize::from(member)] += 1;
        self.seats[seat] = member;
    }

    /// Fills a partition's seats within the rule, keeping as many former holders as it can and
    /// favouring members that are short. Returns whether anything had to change.
    fn fill(&mut self, partition: usize) -> bool {
        let (rule, former) = (self.rule, self.former_holders(partition));
        let seats = &mut self.seats[partition * self.width..][..self.width];
        let may_stay = |at: usize| former[at] != VACANT && rule.admits(partition, &former[..at], former[at]);
        if former.len() == seats.len() && (0..former.len()).all(may_stay) {
            seats.copy_from_slice(former);
            return false;
        }

        let mut staying: Vec<u16> = former.iter().copied().filter(|&member| member != VACANT).collect();
        staying.iter().for_each(|&member| self.surplus[usize::from(member)] -= 1);
        for at in 0..seats.len() {
            let admitted = |member| rule.admits(partition, &seats[..at], member);
            let member = shortest(&self.surplus, &staying, isize::MAX, admitted)
                .or_else(|| shortest(&self.surplus, rule.candidates(partition), isize::MAX, admitted))
                .expect("a list that the rule admits can be completed");
            staying.retain(|&other| other != member);
            self.surplus[usize::from(member)] += 1;
            seats[at] = member;
        }
        true
    }

    /// Gives seats from members with a surplus straight to members that are short.
    fn hand_over_directly(&mut self, order: &[usize]) {
        let mut misplaced: isize = self.surplus.iter().filter(|&&surplus| surplus > 0).sum();
        for &partition in order {
            if misplaced == 0 {
                return;
            }
            let seats = partition * self.width..(partition + 1) * self.width;
            let offers = seats.filter(|&seat| self.surplus(self.seats[seat]) > 0).filter_map(|seat| {
                let candidates = self.rule.candidates(partition);
                Some((seat, shortest(&self.surplus, candidates, 0, |member| self.may_take(seat, member))?))
            });
            if let Some((seat, taker)) = offers.max_by_key(|&(seat, _)| self.surplus(self.seats[seat])) {
                self.give(seat, taker);
                misplaced -= 1;
            }
        }
    }

    /// Moves surplus through other members, each of which takes one seat and gives up another.
    fn pass_along_chains(&mut self, reach: Reach) {
        if self.surplus.iter().all(|&surplus| surplus == 0) {
            return;
        }
        let mut seats_of = vec![Vec::new(); self.surplus.len()];
        self.seats.iter().enumerate().for_each(|(seat, &member)| seats_of[usize::from(member)].push(seat));
        while let Some(chain) = self.cheapest_chain(&seats_of, reach) {
            for (seat, taker) in chain {
                seats_of[usize::from(self.seats[seat])].retain(|&held| held != seat);
                seats_of[usize::from(taker)].push(seat);
                self.give(seat, taker);
            }
        }
    }

    /// Searches outwards from the members with a surplus for one that is short, taking every free
    /// step before each paid one. Returns the seats on the way, each with its taker.
    fn cheapest_chain(&self, seats_of: &[Vec<usize>], reach: Reach) -> Option<Vec<(usize, u16)>> {
        let mut queue: Vec<u16> = (0..self.surplus.len() as u16).filter(|&member| self.surplus(member) > 0).collect();
        let mut reached = vec![Reached::NotYet; self.surplus.len()];
        queue.iter().for_each(|&member| reached[usize::from(member)] = Reached::HasSurplus);
        let mut unreached: Vec<u16> = (0..self.surplus.len() as u16).collect();

        // Members before these marks have had their free, and their paid, steps tried.
        let (mut free_mark, mut paid_mark, mut level_end) = (0, 0, 0);
        loop {
            if paid_mark == level_end && free_mark == queue.len() && reach == Reach::AnySteps {
                level_end = queue.len();
            }
            let paying = paid_mark < level_end;
            let mark = if paying { &mut paid_mark } else { &mut free_mark };
            let giver = *queue.get(*mark)?;
            *mark += 1;

            for &seat in &seats_of[usize::from(giver)] {
                let partition = seat / self.width;
                let former = self.former_holders(partition);
                let takers = match self.rule.candidates(partition) {
                    _ if !paying && former.contains(&giver) => former,
                    few if few.len() < unreached.len() => few,
                    _ => {
                        unreached.retain(|&member| reached[usize::from(member)] == Reached::NotYet);
                        &unreached
                    }
                };
                for &taker in takers {
                    // Two steps in one partition could each obey the rule and break it together.
                    if reached.get(usize::from(taker)) != Some(&Reached::NotYet)
                        || !self.may_take(seat, taker)
                        || self.chain_to(giver, &reached).any(|(used, _)| used / self.width == partition)
                    {
                        continue;
                    }
                    reached[usize::from(taker)] = Reached::ByTaking(seat);
                    if self.surplus(taker) < 0 {
                        return Some(self.chain_to(taker, &reached).collect());
                    }
                    queue.push(taker);
                }
            }
        }
    }

    /// The steps that led the search to `member`, last first.
    fn chain_to(&self, member: u16, reached: &[Reached]) -> impl Iterator<Item = (usize, u16)> {
        let step_to = move |taker: u16| match reached[usize::from(taker)] {
            Reached::ByTaking(seat) => Some((seat, taker)),
            Reached::NotYet | Reached::HasSurplus => None,
        };
        std::iter::successors(step_to(member), move |&(seat, _)| step_to(self.seats[seat]))
    }
}

/// The admitted member with the least surplus, if that is below `limit`.
fn shortest(surplus: &[isize], members: &[u16], mut limit: isize, admitted: impl Fn(u16) -> bool) -> Option<u16> {
    let mut best = None;
    for &member in members {
        if surplus[usize::from(member)] < limit && admitted(member) {
            (best, limit) = (Some(member), surplus[usize::from(member)]);
        }
    }
    best
}
