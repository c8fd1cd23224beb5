//! The zone rule: which members may hold copies of the same partition.
//!
//! A partition's copies are dealt to the zones in rounds, one to each zone that still has a member
//! without one. Only the last round can run out of copies, so only there is there a choice of zones.
//! With enough zones the first round is the last, and the rule is simply "distinct zones".

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::Member;

/// The zones of a list of members. A member without a zone is alone in one of its own.
pub(crate) struct Zones {
    zone_of: Vec<usize>,
    sizes: Vec<usize>,
    /// Rounds that every zone takes part in, as far as it has members.
    full_rounds: usize,
    /// Copies left for the last round.
    last_round: usize,
}

impl Zones {
    /// `copies` must be between 1 and the number of members.
    pub fn new(members: &[Member], copies: usize) -> Self {
        let mut named = BTreeMap::new();
        let mut sizes = Vec::new();
        let mut zone_of = Vec::with_capacity(members.len());
        for member in members {
            let fresh = sizes.len();
            let zone = if member.zone.is_empty() { fresh } else { *named.entry(&member.zone).or_insert(fresh) };
            if zone == fresh {
                sizes.push(0);
            }
            sizes[zone] += 1;
            zone_of.push(zone);
        }
        let dealt = |rounds: usize| sizes.iter().map(|&size| rounds.min(size)).sum::<usize>();
        let full_rounds = (1..copies).take_while(|&rounds| dealt(rounds) < copies).count();
        let last_round = copies - dealt(full_rounds);
        Self { zone_of, sizes, full_rounds, last_round }
    }

    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    #[inline]
    pub fn of(&self, member: u16) -> usize {
        self.zone_of[usize::from(member)]
    }

    /// How many copies of each partition a zone may hold.
    pub fn copies_in(&self, zone: usize) -> RangeInclusive<usize> {
        self.sizes[zone].min(self.full_rounds)..=self.sizes[zone].min(self.full_rounds + 1)
    }

    /// Whether `member` can join `others` as a replica, leaving a list that can be completed.
    #[inline]
    pub fn admits(&self, others: &[u16], member: u16) -> bool {
        let round = self.round(others, member);
        if round != self.full_rounds {
            return round < self.full_rounds && !others.contains(&member);
        }
        if round == 0 {
            return others.len() < self.last_round;
        }
        let in_last_round = (0..others.len()).filter(|&at| self.round(&others[..at], others[at]) == round).count();
        in_last_round < self.last_round && !others.contains(&member)
    }

    /// Whether a whole replica list obeys the rule.
    pub fn allows(&self, replicas: &[u16]) -> bool {
        (0..replicas.len()).all(|at| self.admits(&replicas[..at], replicas[at]))
    }

    /// The round, from zero, in which `member` would get its copy if `others` already have theirs.
    #[inline]
    fn round(&self, others: &[u16], member: u16) -> usize {
        let zone = self.of(member);
        others.iter().filter(|&&other| self.of(other) == zone).count()
    }
}
