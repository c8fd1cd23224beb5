//! What one seed's run is like. Each draws only some of the faults, so that none is drowned out by
//! the others and some runs are calm enough for slow things, such as a purge, to finish.

use std::time::Duration;

use roundel::settings::Settings;

use crate::sim::Dice;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Weather,
    /// One kind of message is dropped, held or delayed.
    Censor,
    /// A node falls silent just as it learns that its proposal is the next map.
    Secrecy,
    Partition,
    /// One-way and partial cuts.
    Cut,
    BrokenLinks,
    Pause,
    Crash,
    /// Every machine loses power at once.
    Blackout,
    /// A graceful restart, perhaps at a new address.
    Restart,
    WildClock,
    SlowDisk,
    FullDisk,
    /// A wipe, a flipped bit, a failed sync or an I/O error.
    LostDisk,
    Join,
    Leave,
    Remove,
    Reshape,
}

impl Fault {
    const ALL: [Self; 18] = [
        Self::Weather,
        Self::Censor,
        Self::Secrecy,
        Self::Partition,
        Self::Cut,
        Self::BrokenLinks,
        Self::Pause,
        Self::Crash,
        Self::Blackout,
        Self::Restart,
        Self::WildClock,
        Self::SlowDisk,
        Self::FullDisk,
        Self::LostDisk,
        Self::Join,
        Self::Leave,
        Self::Remove,
        Self::Reshape,
    ];
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub nodes: usize,
    pub cache: bool,
    /// So little memory that a cache evicts, a store refuses, and purges hurry.
    pub cramped: bool,
    /// Nodes relay by fingers.
    pub few_links: bool,
    /// Members that stay down for a few seconds are dropped.
    pub impatient: bool,
    /// The ring may shrink to one copy. Then no disk is lost and no clock is wild, as nothing could make up for it.
    pub fragile: bool,
    pub faults: Vec<Fault>,
    pub length: Duration,
    /// The longest that it is between two faults, and that one lasts.
    pub calm: Duration,
    pub outage: Duration,
    pub clients: usize,
    pub keys: usize,
    pub flushes: bool,
    pub expiry: bool,
    pub weak_quorums: bool,
    /// Enough is written for the log to be compacted.
    pub bulky: bool,
}

impl Plan {
    pub fn draw(dice: &Dice) -> Self {
        let (fragile, share) = (dice.chance(0.15), dice.pick(&[0.2, 0.4, 0.7, 1.0]));
        let mut faults: Vec<_> = Fault::ALL.into_iter().filter(|_| dice.chance(share)).collect();
        faults.retain(|fault| !fragile || !matches!(fault, Fault::LostDisk | Fault::WildClock | Fault::Remove));
        faults.extend(if fragile { [Fault::Leave, Fault::Reshape] } else { [Fault::Weather, Fault::Censor] });
        let (is_long, cramped) = (dice.chance(0.04), dice.chance(0.25));
        let calm = Duration::from_millis(if is_long { 6000 } else { dice.pick(&[300, 1000, 2500]) });
        Self {
            nodes: if fragile { dice.pick(&[1, 2, 3, 3]) } else { dice.pick(&[3, 3, 3, 3, 4, 4, 5]) },
            cache: dice.chance(0.3),
            cramped,
            few_links: dice.chance(0.1),
            impatient: dice.chance(if is_long { 0.5 } else { 0.15 }),
            fragile,
            faults,
            length: dice.millis(if is_long { 40_000..=60_000 } else { 4000..=16_000 }),
            calm,
            outage: calm * if is_long { 12 } else { dice.pick(&[1, 3, 6]) },
            clients: dice.roll(3..=7) as usize,
            keys: dice.pick(&[2, 4, 8]),
            flushes: dice.chance(0.3),
            expiry: dice.chance(0.5),
            weak_quorums: dice.chance(0.25),
            bulky: !cramped && dice.chance(0.1),
        }
    }

    pub fn changes_ring(&self) -> bool {
        self.faults.iter().any(|fault| matches!(fault, Fault::Join | Fault::Leave | Fault::Remove | Fault::Reshape))
    }

    pub fn settings(&self, dice: &Dice) -> Settings {
        let usual = Settings::default();
        Settings {
            cache: Some(self.cache),
            memory: if self.cramped { dice.pick(&[12 << 10, 32 << 10]) } else { usual.memory },
            max_links: if self.few_links { 2 } else { usual.max_links },
            replace_after: if self.impatient { Duration::from_secs(2) } else { usual.replace_after },
            ..usual
        }
    }
}
