//! Alternate exchanges, further routing keys and consistent hashing.

use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

#[test]
fn what_an_exchange_cannot_route_goes_down_its_chain_of_alternates() {
    let mut world = World::new(false);
    for (name, alternate) in [("a", "b"), ("b", "c"), ("c", "a"), ("lonely", "missing")] {
        world.exchange(name, "direct", json!({"alternate-exchange": alternate}));
    }
    for (source, key, queue) in [("a", "1", "first"), ("c", "1", "last"), ("c", "3", "last")] {
        world.bind(source, key, queue);
    }
    let verdicts = [("a", "1"), ("a", "3"), ("a", "9"), ("lonely", "1")]
        .map(|(x, key)| world.publish(via(x, key, key)));
    assert_eq!(verdicts, ["Routed", "Routed", "Unroutable", "Unroutable"]);
    assert_eq!([world.drain("first"), world.drain("last")], [["1"], ["3"]]);
}

#[test]
fn further_keys_route_too_and_no_queue_gets_two_copies() {
    for exchange in ["", "amq.direct", "amq.topic"] {
        let mut world = World::new(false);
        for queue in ["a", "b", "c", "d"] {
            ["amq.direct", "amq.topic"]
                .into_iter()
                .for_each(|source| world.bind(source, queue, queue));
        }
        let (copies, blind_copies) = (vec!["b".into(), "a".into()], vec!["c".into(), "b".into()]);
        let annotations =
            Some(Box::new(Annotations { copies, blind_copies, ..Annotations::default() }));
        world.publish(Message { annotations, ..via(exchange, "a", "m") });
        assert_eq!(["a", "b", "c", "d"].map(|queue| world.drain(queue).len()), [1, 1, 1, 0]);
    }
}

fn spread(world: &mut World, queues: &[&str]) -> Vec<Vec<String>> {
    (0..4000).for_each(|key| _ = world.publish(via("x", &key.to_string(), &key.to_string())));
    queues.iter().map(|queue| world.drain(queue)).collect()
}

#[test]
fn a_hash_spreads_keys_by_weight_and_a_new_binding_takes_only_its_own_share() {
    let mut world = World::new(false);
    world.exchange("x", "x-consistent-hash", json!({}));
    [("1", "a"), ("3", "b")].into_iter().for_each(|(weight, queue)| world.bind("x", weight, queue));
    let before = spread(&mut world, &["a", "b"]);
    // Pinned, since another formula would move every user's keys to other queues.
    assert_eq!((before[0].len(), before[1].len()), (991, 3009));
    world.restart(0);
    world.bind("x", "4", "c");
    let after = spread(&mut world, &["a", "b", "c"]);
    assert!((1900..2100).contains(&after[2].len()));
    assert!(
        before.iter().zip(&after).all(|(before, after)| after.iter().all(|it| before.contains(it)))
    );
    for weight in ["0", "-1", "heavy", ""] {
        let refusal = world.client.refusal(binding("x", weight, Destination::Queue("a".into())));
        assert!(refusal.contains("must be an integer greater than 0"), "{refusal}");
    }
}

#[test]
fn a_hash_can_be_of_a_header() {
    let mut world = World::new(false);
    world.exchange("x", "x-consistent-hash", json!({"hash-header": "user"}));
    ["a", "b"].into_iter().for_each(|queue| world.bind("x", "1", queue));
    for count in 0..100 {
        let user = (count % 10).to_string();
        world.publish(with_headers(via("x", &count.to_string(), &user), json!({"user": user})));
    }
    let (a, b) = (world.drain("a"), world.drain("b"));
    assert!(!a.is_empty() && !b.is_empty() && a.iter().all(|user| !b.contains(user)));
}
