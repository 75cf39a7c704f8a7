//! Seeded histories in which the process is killed or the power cut at any call to the disk.
//!
//! After each crash the store must hold exactly what the model held at some point since the last
//! acknowledgement. So nothing is lost, invented or reordered, and no transaction is split.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use warren_core::storage::*;
use warren_core::{Definition, Message, QueueId};

use super::model::{Happening, Held, Model, Queues};
use super::rig::*;
use crate::error::{Error, Result};
use crate::simulated::SimulatedDisk;

const CRASHES_PER_SEED: usize = 25;

#[derive(Default)]
struct World {
    /// With all that was handed in.
    latest: Model,
    defined: BTreeSet<u64>,
    /// With what was acknowledged.
    safe: Model,
    safely_defined: BTreeSet<u64>,
    unacknowledged: Vec<Vec<Happening>>,
    last_queue: u64,
    last_label: u64,
}

impl World {
    /// Runs one process until the disk stops it.
    fn live(&mut self, disk: &SimulatedDisk, rng: &mut Rng, phase: &mut &str) -> Result<String> {
        let mut rig = Rig::open(disk)?;
        // Reading is no change, so no crash can come during the comparison.
        if let Err(fault) = self.compare(&mut rig) {
            return Ok(fault);
        }
        loop {
            *phase = "writing";
            for _ in 0..rng.usize(1..8) {
                self.act(&rig, rng);
            }
            let ticket = rig.store().append(&[]).ticket;
            let written = rig.parts.writer.write_batch();
            if rig.is_safe(ticket) {
                (self.safe, self.safely_defined) = (self.latest.clone(), self.defined.clone());
                self.unacknowledged.clear();
            }
            written?;
            if rng.u8(0..5) == 0 {
                *phase = "tidying";
                match rng.u8(0..8) {
                    0 => rig.parts.keeper.finish()?,
                    _ => _ = rig.parts.keeper.tidy(&|| false)?,
                }
                if let Some((&queue, messages)) = rng.choice(&self.latest.queues) {
                    let sequences = Vec::from_iter(messages.keys().copied());
                    assert_eq!(
                        rig.read(queue, &sequences)?,
                        all_of(messages.values().map(|it| it.label))
                    );
                }
            }
        }
    }

    fn act(&mut self, rig: &Rig, rng: &mut Rng) {
        let chosen = rng.choice(&self.defined).copied();
        let group = match (rng.u8(0..100), chosen) {
            (_, None) | (0..3, _) if self.defined.len() < 5 => {
                self.last_queue += 1;
                self.defined.insert(self.last_queue);
                rig.store().define(vec![Edit::Put(queue(self.last_queue))]);
                return;
            }
            (3, Some(id)) => {
                self.defined.remove(&id);
                rig.store().define(vec![Edit::Delete(queue(id))]);
                vec![Happening::Dropped(id)]
            }
            (4..8, Some(id)) => match self.latest.readers.get(&id) {
                Some(1..) if rng.u8(0..4) > 0 => vec![Happening::Closed(id)],
                _ => vec![Happening::Opened(id)],
            },
            (8..12, Some(id)) => vec![Happening::Returned(id, self.some_of(id, rng))],
            (12..40, Some(id)) => vec![Happening::Removed(id, self.some_of(id, rng))],
            (40..50, Some(id)) => {
                let mut transaction = Vec::from_iter((0..rng.u8(1..5)).map(|_| self.publish(rng)));
                transaction.push(Happening::Removed(id, self.some_of(id, rng)));
                transaction
            }
            _ => vec![self.publish(rng)],
        };
        let group = hand_in(rig.store(), group, &self.latest);
        group.iter().for_each(|happening| self.latest.apply(happening));
        self.unacknowledged.push(group);
    }

    fn publish(&mut self, rng: &mut Rng) -> Happening {
        self.last_label += 1;
        let chosen =
            BTreeSet::from_iter((0..rng.u8(1..3)).filter_map(|_| rng.choice(&self.defined)));
        let queues = chosen.into_iter().map(|&queue| (queue, rng.u8(0..5) > 0)).collect();
        Happening::Added { sequence: 0, label: self.last_label, queues }
    }

    /// Most of a queue, but seldom those few that leave segments sparse.
    fn some_of(&self, queue: u64, rng: &mut Rng) -> Vec<Sequence> {
        let messages = self.latest.queues.get(&queue).into_iter().flatten();
        let is_chosen = |held: &Held, rng: &mut Rng| match held.label % 10 {
            0 => rng.u8(0..40) == 0,
            _ => rng.u8(0..4) > 0,
        };
        messages.filter(|(_, held)| is_chosen(held, rng)).map(|(sequence, _)| *sequence).collect()
    }

    fn compare(&mut self, rig: &mut Rig) -> Result<(), String> {
        let id = |definition: &Definition| match definition {
            Definition::Queue { spec, .. } if *definition == queue(spec.id.0) => spec.id.0,
            other => panic!("{other:?} was never defined"),
        };
        let defined = BTreeSet::from_iter(rig.recovered.definitions.iter().map(id));
        if defined != self.safely_defined && defined != self.defined {
            return Err(format!("the queues are {defined:?}, not {:?}", self.safely_defined));
        }
        let mut found = Queues::new();
        for (QueueId(queue), tail) in std::mem::take(&mut rig.recovered.queues) {
            let sequences = Vec::from_iter(tail.sequences.iter());
            for (sequence, label) in sequences.iter().zip(rig.read(queue, &sequences).unwrap()) {
                let returns = tail.returns.get(sequence).map_or(0, |returns| returns.all);
                let is_in_doubt = *sequence <= tail.in_doubt_through;
                let held = Held { label: label?, lasts: true, returns, is_in_doubt };
                found.entry(queue).or_default().insert(*sequence, held);
            }
            let bytes: u64 = found[&queue].values().map(|held| size_of(held.label) as u64).sum();
            if tail.body_bytes != bytes {
                return Err(format!("queue {queue} counts {} bytes of {bytes}", tail.body_bytes));
            }
        }

        let mut groups = self.unacknowledged.iter();
        let mut model = self.safe.clone();
        while model.after_restart(&defined) != found {
            let group = groups.next().ok_or("what was acknowledged is not what was found")?;
            group.iter().for_each(|happening| model.apply(happening));
        }
        // As the broker does, so that an id that is used again shows.
        self.last_queue = rig.recovered.last_queue_id;
        self.latest = Model { queues: found, readers: BTreeMap::new() };
        (self.safe, self.unacknowledged) = (self.latest.clone(), vec![]);
        (self.safely_defined, self.defined) = (defined.clone(), defined);
        Ok(())
    }
}

fn size_of(label: u64) -> usize {
    [0, 96, 704, 3000, 304, 9000, 48][label as usize % 7]
}

/// Returns the group with the numbers that its messages got.
fn hand_in(store: &dyn Store, mut group: Vec<Happening>, model: &Model) -> Vec<Happening> {
    let parts = |happening: &Happening| -> (Arc<Message>, Vec<Placement>, NumberSet) {
        let (label, queues, sequences) = match happening {
            Happening::Added { label, queues, .. } => (*label, &queues[..], &[][..]),
            Happening::Removed(_, it) | Happening::Returned(_, it) => (0, &[][..], &it[..]),
            _ => Default::default(),
        };
        let placements = queues.iter().map(|&(queue, lasts)| placement(queue, label, lasts));
        (message(label, size_of(label)), placements.collect(), sequences.iter().copied().collect())
    };
    let parts = Vec::from_iter(group.iter().map(parts));
    let records =
        group.iter().zip(&parts).map(|(happening, (message, placements, set))| match happening {
            Happening::Added { .. } => Record::Added(message, placements),
            Happening::Removed(queue, sequences) => {
                let lasting =
                    sequences.iter().map(|it| &model.queues[queue][it]).filter(|it| it.lasts);
                Record::Removed(
                    QueueId(*queue),
                    set,
                    lasting.map(|it| size_of(it.label) as u64).sum(),
                )
            }
            Happening::Returned(queue, _) => Record::Returned(QueueId(*queue), set, true),
            Happening::Opened(queue) => Record::Opened(QueueId(*queue)),
            Happening::Closed(queue) => Record::Closed(QueueId(*queue)),
            Happening::Dropped(queue) => Record::Dropped(QueueId(*queue)),
        });
    let mut numbers = store.append(&Vec::from_iter(records)).first..;
    for happening in &mut group {
        if let Happening::Added { sequence, .. } = happening {
            *sequence = numbers.next().unwrap();
        }
    }
    group
}

/// How often a crash came in each phase and kind of file.
type Tally = BTreeMap<String, usize>;

fn run(seed: u64, skips_syncs_of: Option<&'static str>, tally: &mut Tally) -> Result<(), String> {
    let (mut rng, mut world) = (Rng::with_seed(seed), World::default());
    let disk = SimulatedDisk::new(AMPLE_BYTES);
    disk.state().skips_syncs_of = skips_syncs_of;
    for crash in 0..CRASHES_PER_SEED {
        let longest = *rng.choice(&[40, 200, 400]).unwrap();
        disk.state().life = Some(rng.usize(1..longest));
        let mut phase = "recovering";
        match world.live(&disk, &mut rng, &mut phase) {
            Err(_) if disk.state().life == Some(0) => {}
            Err(error @ Error::Damage(_)) => {
                return Err(format!("seed {seed}, start {crash}: {error}"));
            }
            Err(error) => panic!("seed {seed}, start {crash}: {error}"),
            Ok(fault) => return Err(format!("seed {seed}, start {crash}: {fault}")),
        }
        let file = match disk.state().died_at.as_str() {
            name if name.ends_with("-0.log") => "segment",
            name if name.ends_with(".log") => "rewritten segment",
            name if name.starts_with("checkpoint") => "checkpoint",
            name if name.ends_with(".redb") => "definitions",
            _ => "other",
        };
        *tally.entry(format!("{phase}: {file}")).or_default() += 1;
        // After a kill the machine goes on, and a later power cut still finds unsynced writes.
        if rng.u8(0..4) > 0 {
            disk.cut_power(&mut rng);
        }
    }
    Ok(())
}

/// `WARREN_CRASH_SEEDS` asks for a longer run.
#[test]
fn thousands_of_crashes_lose_nothing_that_was_acknowledged() {
    let seeds = std::env::var("WARREN_CRASH_SEEDS").map_or(160, |seeds| seeds.parse().unwrap());
    let mut tally = Tally::new();
    for seed in 0..seeds {
        run(seed, None, &mut tally).unwrap();
    }
    println!("{tally:#?}");
    for place in [
        "recovering: definitions",
        "recovering: segment",
        "writing: definitions",
        "writing: segment",
        "tidying: checkpoint",
        "tidying: segment",
        "tidying: rewritten segment",
    ] {
        assert!(tally.get(place) >= Some(&10), "too few crashes while {place}");
    }
}

#[test]
fn without_any_one_kind_of_sync_they_do() {
    for file in ["-0.log", "-1.log", "checkpoint.new", ".redb", "."] {
        let is_caught = (0..40).any(|seed| run(seed, Some(file), &mut Tally::new()).is_err());
        assert!(is_caught, "nothing went wrong without syncs of {file}");
    }
}
