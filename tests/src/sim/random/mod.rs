//! Runs that a seed makes up: a cluster, racing clients and overlapping faults.
//!
//! When the faults end, the cluster must settle unaided, serve through every node and purge its
//! tombstones, and all that clients were told must be linearizable.

mod campaign;
mod nemesis;
mod plan;
mod workload;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use roundel::command::Backend;
use tokio::time::Instant;

pub use self::campaign::{Campaign, Findings};
use self::nemesis::{NAMES, Nemesis};
use self::plan::Plan;
use self::workload::Workload;
use super::{Dice, Sim, Tally};
use crate::history::{Allowances, Reply, Request};

/// Honest clocks' skew, and the time that a report of the time may spend on its way.
const CLOCK_ERROR: Duration = Duration::from_millis(1500);
/// Reads do not see a write that a stand-in holds for its replicas, and a node hands off about once a second.
const HANDOFF_TIME: Duration = Duration::from_secs(5);

/// What a run that passed went through.
#[derive(Debug, PartialEq)]
pub struct Run {
    pub tally: Tally,
    pub fingerprint: u64,
}

/// `Err` says what went wrong.
pub fn run(seed: u64) -> Result<Run, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime with only timers needs nothing from the system");
    let _entered = runtime.enter();
    let dice = Dice::new(seed);
    let plan = Plan::draw(&dice);
    let sim = Sim::empty(dice.any(), plan.settings(&dice));
    tracing::info!("{plan:?}");
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(play(&sim, &plan, &dice))));
    sim.switch_off();
    outcome.map_err(|panic| format!("{}\n{plan:?}", super::panic_message(&*panic)))
}

async fn play(sim: &Sim, plan: &Plan, dice: &Dice) -> Run {
    NAMES[..plan.nodes].iter().for_each(|name| nemesis::add_node(sim, name, dice));
    sim.settle().await;
    sim.seed_with_others(NAMES[0]);

    let (workload, nemesis) = (Workload::new(sim, plan, dice.fork()), Nemesis::new(sim, plan, dice.fork()));
    let faults = async {
        nemesis.run().await;
        nemesis.relent();
    };
    tokio::join!(biased; workload.run(), faults);
    // A node whose start met a disk fault has only now exited.
    nemesis.relent();
    nemesis.reseed_strays().await;
    sim.settle().await;
    demand_service(sim, &workload).await;
    if dice.chance(0.2) {
        sim.until("tombstones are purged", || sim.nodes().iter().all(|node| node.usage().tombstones == 0)).await;
        demand_service(sim, &workload).await;
    }

    let mut tally = sim.tally();
    let eviction = plan.cache && (plan.cramped || nemesis.was_emptied());
    if !eviction && !plan.flushes && !nemesis.may_have_lost_a_copy() {
        let client = sim.via(sim.nodes()[0].name()).unrecorded();
        let began = Instant::now();
        for key in workload.weakly_written.into_inner() {
            while !matches!(client.get(&key).await, Ok(Some(_))) {
                assert!(began.elapsed() < HANDOFF_TIME, "the weak write of {key} was lost");
                sim.run_for(HANDOFF_TIME / 20).await;
            }
        }
    }
    nemesis.set_back.get().inspect(|&&since| sim.excuse_doubts_after(since));
    sim.assert_linearizable_allowing(Allowances { eviction, clock_error: CLOCK_ERROR });
    tally.add("replies", sim.history().count(|reply| !matches!(reply, Reply::Unknown | Reply::NotApplied)) as u64);
    tally.add("replies_unknown", sim.history().count(|reply| *reply == Reply::Unknown) as u64);
    tally.add("replies_not_applied", sim.history().count(|reply| *reply == Reply::NotApplied) as u64);
    Run { tally, fingerprint: sim.fingerprint() }
}

/// Every node must read every key and run an atomic command on it, within a few tries.
async fn demand_service(sim: &Sim, workload: &Workload<'_>) {
    for node in sim.nodes() {
        let requests = workload.keys().flat_map(|key| [(key.clone(), Request::Get), (key, Request::Incr(1))]);
        let requests: Vec<_> = requests.collect();
        for tries in 1.. {
            let answers = sim.via(node.name()).pipeline(requests.clone()).await;
            if answers.iter().all(Result::is_ok) || sim.ending(node.name()).is_some() {
                break;
            }
            assert!(tries < 10, "{} does not serve after the faults have ended: {answers:?}", node.name());
            sim.run_for(Duration::from_secs(1)).await;
        }
    }
}
