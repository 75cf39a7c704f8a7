//! Random histories of a queue with any mix of arguments: no message is lost, doubled or stuck.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

#[derive(Clone, Debug)]
enum Step {
    Publish { priority: u8, ttl_ms: Option<u64>, padding: usize },
    Wait(u64),
    FinishLoads,
    Consume { prefetch: u32 },
    Settle { which: usize, outcome: Outcome },
    Reconnect,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let outcome = prop::sample::select(&[
        Outcome::Accept,
        Outcome::Requeue,
        Outcome::Release,
        Outcome::Reject,
    ]);
    let publish =
        (0..4u8, prop::option::weighted(0.3, 0..60u64), prop::sample::select(&[0, 0, 5000]));
    prop_oneof![
        10 => publish.prop_map(|(priority, ttl_ms, padding)| Step::Publish { priority, ttl_ms, padding }),
        3 => (0..30u64).prop_map(Step::Wait),
        4 => Just(Step::FinishLoads),
        2 => (0..6u32).prop_map(|prefetch| Step::Consume { prefetch }),
        8 => (0..4usize, outcome).prop_map(|(which, outcome)| Step::Settle { which, outcome }),
        1 => Just(Step::Reconnect),
        1 => Just(Step::Restart),
    ]
}

fn arguments() -> impl Strategy<Value = serde_json::Value> {
    let choices = vec![
        json!({"x-message-ttl": 40}),
        json!({"x-max-length": 5}),
        json!({"x-max-length-bytes": 12_000}),
        json!({"x-overflow": "reject-publish-dlx"}),
        json!({"x-max-priority": 2}),
        json!({"x-delivery-limit": 2}),
        json!({"x-delayed-retry-type": "failed", "x-delayed-retry-min": 15}),
        json!({"x-message-deduplication": true}),
        json!({"x-single-active-consumer": true}),
    ];
    prop::sample::subsequence(choices, 0..=6).prop_map(|chosen| {
        chosen.into_iter().flat_map(|it| it.as_object().unwrap().clone()).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_message_ends_acked_or_dead_or_still_queued(
        arguments in arguments(),
        is_cramped: bool,
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let mut world = World::new(is_cramped);
        world.mortal_queue("q", arguments);
        let (mut worker, mut is_consuming) = (Tester::new(&world.broker), false);
        let (mut published, mut held, mut ended) = (0, Vec::<Got>::new(), BTreeSet::new());
        let number = |body: &str| body.trim_matches([' ', '!']).parse::<u32>().unwrap();

        for step in steps {
            world.store.state().holds_loads = true;
            match step {
                Step::Publish { priority, ttl_ms, padding } => {
                    let message = to("q", &format!("{published:padding$}"));
                    let message = with_headers(message, json!({"x-deduplication-header": published}));
                    world.publish(Message { priority, ttl_ms, ..message });
                    published += 1;
                }
                Step::Wait(millis) => world.wait(millis),
                Step::FinishLoads => world.store.finish_loads(),
                Step::Consume { prefetch } if !is_consuming => {
                    worker.ok(consumer("q", AckMode::Always, prefetch));
                    is_consuming = true;
                }
                Step::Settle { which, outcome } if which < held.len() => {
                    let got = held.remove(which);
                    worker.settle(Selection::One(got.tag), outcome);
                    prop_assert!(outcome != Outcome::Accept || ended.insert(number(&got.body)));
                }
                Step::Reconnect | Step::Restart => {
                    if matches!(step, Step::Restart) {
                        world.restart(5);
                    }
                    (worker, is_consuming, held) = (Tester::new(&world.broker), false, vec![]);
                }
                _ => {}
            }
            held.extend(worker.deliveries());
        }

        drop(worker);
        world.store.state().holds_loads = false;
        world.store.finish_loads();
        world.wait(1000);
        for body in [world.drain("q"), world.drain("dead")].concat() {
            prop_assert!(ended.insert(number(&body)), "{} came twice", number(&body));
        }
        prop_assert_eq!(ended, BTreeSet::from_iter(0..published));
        world.restart(0);
        prop_assert_eq!(world.client.depth("q") + world.client.depth("dead"), 0);
    }
}
