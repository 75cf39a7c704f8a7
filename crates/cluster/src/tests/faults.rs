//! Faults that a seed chooses, under numbered traffic. `FAULT_SEEDS=100..200` tries others and more.
//!
//! A seed fixes the faults and the network's delays. Raft's timeouts are drawn anew in each run.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use super::clients::{self, KEPT, WORKED};
use super::world::{NAMES, World, address};

const USUAL_SEEDS: &str = "1..2";
const FAILOVER_TIME_MAX: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    /// Its links keep what is sent, and deliver it late.
    Freeze,
    Isolate,
    /// Nothing reaches it, or nothing leaves it.
    OneWay,
    /// Two nodes reach a third, and not each other.
    Split,
    PowerCut,
    /// Nodes go down and come back without waiting for the cluster to recover.
    Storm,
    EmptyDisk,
    Grow,
    Shrink,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Kill, Freeze, Isolate, OneWay, Split, PowerCut, Storm, EmptyDisk, Grow, Shrink]
};

#[test]
fn nothing_confirmed_is_lost_invented_or_reordered() {
    let time: fn(&mut Writer<'_>) -> fmt::Result =
        |out| write!(out, "{:?}", turmoil::sim_elapsed().unwrap_or_default());
    let of_raft =
        std::env::var("FAULT_RAFT_LOG").map_or(LevelFilter::OFF, |it| it.parse().unwrap());
    let targets = Targets::new().with_default(Level::DEBUG).with_target("openraft", of_raft);
    let log =
        tracing_subscriber::fmt().with_max_level(Level::DEBUG).with_target(false).with_timer(time);
    log.with_test_writer().finish().with(targets).init();
    let seeds = std::env::var("FAULT_SEEDS").unwrap_or(USUAL_SEEDS.into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(play);
}

fn play(seed: u64) {
    let (mut rng, mut world, mut faults) = (Rng::with_seed(seed), World::new(seed), FAULTS);
    rng.shuffle(&mut world.members);
    for name in world.members.clone() {
        world.start(name);
        world.pass(Duration::from_millis(rng.u64(..1000)));
    }
    rng.shuffle(&mut faults);
    for fault in faults {
        world.pass_until("the cluster to settle", World::is_settled);
        await_confirms(&mut world);
        println!("seed {seed}: {fault:?} at {:?}", world.sim.elapsed());
        inflict(fault, &mut world, &mut rng);
    }
    world.pass_until("the cluster to settle", World::is_settled);
    await_confirms(&mut world);
    audit(&mut world);
}

/// Of messages that are sent from now on.
fn await_confirms(world: &mut World) -> Duration {
    let sent = world.ledger.borrow().sent.clone();
    world.pass_until("confirms", |world| {
        let confirmed = &world.ledger.borrow().confirmed;
        let next = |publisher: u64| (publisher, sent.get(publisher as usize).copied().unwrap_or(0));
        let mut publishers = 0..world.ledger.borrow().sent.len() as u64;
        publishers.any(|it| confirmed.range(next(it)..(it + 1, 0)).next().is_some())
    })
}

fn inflict(fault: Fault, world: &mut World, rng: &mut Rng) {
    let mut others = world.members.clone();
    rng.shuffle(&mut others);
    let (victim, time) = (others.remove(0), Duration::from_millis(rng.u64(300..7000)));
    match fault {
        Fault::Kill => {
            world.cut_power(victim, rng.u64(..));
            let failover = await_confirms(world);
            println!("confirms resumed after {failover:?}");
            assert!(failover < FAILOVER_TIME_MAX);
            world.pass(time / 2);
            world.start(victim);
        }
        Fault::Freeze => {
            others.iter().for_each(|&other| world.sim.hold(victim, other));
            world.pass(time);
            others.iter().for_each(|&other| world.sim.release(victim, other));
        }
        Fault::Isolate | Fault::OneWay | Fault::Split => {
            let is_inward = rng.bool();
            others.truncate(if matches!(fault, Fault::Split) { 1 } else { NAMES.len() });
            others.iter().for_each(|&other| match fault {
                Fault::OneWay if is_inward => world.sim.partition_oneway(other, victim),
                Fault::OneWay => world.sim.partition_oneway(victim, other),
                _ => world.sim.partition(victim, other),
            });
            world.pass(2 * time);
            others.iter().for_each(|&other| world.sim.repair(victim, other));
        }
        Fault::PowerCut => {
            others.push(victim);
            others.iter().for_each(|name| world.cut_power(name, rng.u64(..)));
            for name in others {
                world.pass(Duration::from_millis(rng.u64(..1000)));
                world.start(name);
            }
        }
        Fault::Storm => {
            for _ in 0..4 {
                let name = world.members[rng.usize(..world.members.len())];
                world.cut_power(name, rng.u64(..));
                world.pass(Duration::from_millis(rng.u64(..1500)));
                world.start(name);
                world.pass(Duration::from_millis(rng.u64(..1500)));
            }
        }
        Fault::EmptyDisk => {
            world.cut_power(victim, 0);
            world.empty_disk(victim);
            world.pass(time / 4);
            world.start(victim);
        }
        Fault::Grow => grow(world, victim, rng),
        Fault::Shrink => {
            grow(world, victim, rng);
            world.pass_until("the cluster to settle", World::is_settled);
            if rng.bool() {
                world.cut_power(victim, 0);
            }
            world.run_on(others[0], async move |cluster| cluster.remove(victim).await.unwrap());
            world.members.retain(|&name| name != victim);
            world.pass_until("a node to be gone", World::is_settled);
            world.cut_power(victim, 0);
            world.empty_disk(victim);
        }
    }
    world.pass(Duration::from_millis(100));
}

/// An old member goes down for a while, as the replicas move.
fn grow(world: &mut World, old: &'static str, rng: &mut Rng) {
    let new = NAMES.into_iter().find(|name| !world.members.contains(name)).unwrap();
    let asked = world.members.iter().find(|&&name| name != old).unwrap();
    world.run_on(asked, async move |cluster| cluster.add(new, &address(new)).await.unwrap());
    world.members.push(new);
    world.start(new);
    world.pass(Duration::from_millis(rng.u64(300..2000)));
    world.cut_power(old, rng.u64(..));
    world.pass(Duration::from_millis(rng.u64(..2000)));
    world.start(old);
}

fn audit(world: &mut World) {
    let ledger = Rc::clone(&world.ledger);
    ledger.borrow_mut().is_closing = true;
    world.pass(Duration::from_secs(2));
    world.run_on(world.members[0], |cluster| clients::audit(Arc::clone(cluster.broker()), ledger));
    let deliveries =
        |world: &World| world.ledger.borrow().delivered.values().map(Vec::len).sum::<usize>();
    let mut before = 0;
    while std::mem::replace(&mut before, deliveries(world)) < before {
        world.pass(Duration::from_secs(3));
    }
    let ledger = world.ledger.borrow();
    for queue in WORKED.iter().chain(&KEPT) {
        assert_eq!(ledger.missing(queue), [], "{queue} has lost them");
    }
    KEPT.iter().for_each(|queue| ledger.check_order(queue));
    println!("{} of {} were confirmed", ledger.confirmed.len(), ledger.sent.iter().sum::<u64>());
}
