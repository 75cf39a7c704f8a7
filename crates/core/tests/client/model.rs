//! Random histories of one queue, checked against what must hold for all of them.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warren_core::*;

use crate::store::Gated;
use crate::support::*;

#[derive(Clone, Debug)]
enum Step {
    Publish { persistent: bool },
    FinishLoads,
    Consume { prefetch: u32 },
    Read,
    Settle { which: usize, requeue: bool },
    Cancel,
    CloseLane,
    Reconnect,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => any::<bool>().prop_map(|persistent| Step::Publish { persistent }),
        2 => Just(Step::FinishLoads),
        3 => (0..4u32).prop_map(|prefetch| Step::Consume { prefetch }),
        3 => Just(Step::Read),
        6 => (0..8usize, any::<bool>()).prop_map(|(which, requeue)| Step::Settle { which, requeue }),
        1 => Just(Step::Cancel),
        1 => Just(Step::CloseLane),
        1 => Just(Step::Reconnect),
    ]
}

struct Worker {
    tester: Tester,
    is_consuming: bool,
    held: Vec<Got>,
}

impl Worker {
    fn new(tester: Tester) -> Self {
        Self { tester, is_consuming: false, held: vec![] }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_message_is_acked_once_or_still_queued_in_order(
        steps in proptest::collection::vec((0..3usize, step()), 0..200),
        // A head holds all of the messages, or four of them.
        subject_bytes in prop_oneof![Just(1), Just(4000)],
    ) {
        let limits = Limits { memory_bytes_max: 1 << 20, ..Limits::default() };
        let (store, broker) = Gated::with_broker(limits);
        store.state().holds_loads = true;
        let q = &"q".repeat(subject_bytes);
        let mut publisher = Tester::new(&broker);
        publisher.fill(q, &[]);
        let mut workers = [(); 3].map(|()| Worker::new(Tester::new(&broker)));
        let (mut published, mut acked, mut seen) = (0, BTreeSet::new(), BTreeSet::new());

        for (index, step) in steps {
            let worker = &mut workers[index];
            match step {
                Step::FinishLoads => store.finish_loads(),
                Step::Publish { persistent } => {
                    let message = message("", Subject::dotted(q), &format!("{published:03}"));
                    publisher.ok(Command::Publish(Publish::new(Message { persistent, ..message })));
                    published += 1;
                    // The workers' mail stays unread, for a later step to find on its way.
                    continue;
                }
                Step::Consume { prefetch } if !worker.is_consuming => {
                    let (queue, label, acks) = (q.into(), "q".into(), AckMode::Always);
                    let consume = Consume { prefetch, ..Consume::new(queue, label, acks) };
                    worker.tester.ok(Command::Consume(Box::new(consume)));
                    worker.is_consuming = true;
                }
                Step::Settle { which, requeue } if which < worker.held.len() => {
                    let got = worker.held.remove(which);
                    let outcome = if requeue { Outcome::Requeue } else { Outcome::Accept };
                    worker.tester.settle(Selection::One(got.tag), outcome);
                    prop_assert!(requeue || acked.insert(got.body), "acked twice");
                }
                Step::Cancel => {
                    worker.tester.ok(Command::Cancel("q".into()));
                    worker.is_consuming = false;
                }
                Step::CloseLane => worker.tester.submit(LANE, Command::CloseLane),
                Step::Reconnect => *worker = Worker::new(Tester::new(&broker)),
                _ => {}
            }
            for got in worker.tester.deliveries() {
                prop_assert_eq!(got.redelivered, !seen.insert(got.body.clone()));
                prop_assert!(!acked.contains(&got.body), "delivered after its ack");
                worker.held.push(got);
            }
            if !worker.tester.answers().is_empty() {
                (worker.is_consuming, worker.held) = (false, vec![]);
            }
        }

        drop(workers);
        store.state().holds_loads = false;
        store.finish_loads();
        let left = (0..published).map(|it| format!("{it:03}")).filter(|it| !acked.contains(it));
        let marked = left.map(|body| if seen.contains(&body) { body + "!" } else { body });
        prop_assert_eq!(publisher.drain(q), marked.collect::<Vec<_>>());
        prop_assert_eq!(store.inner.placements(), 0);
    }
}
