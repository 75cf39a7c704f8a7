//! What a queue gives up, where it goes, and that none of it is lost on the way.

use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

#[test]
fn a_dead_letter_tells_its_history_and_loses_its_time_to_live() {
    in_both_worlds(|world| {
        let to_queue =
            |key| json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": key});
        world.queue("work", to_queue("wait"));
        let mut waits = to_queue("work");
        waits["x-message-ttl"] = 1000.into();
        world.queue("wait", waits);
        world.bind("amq.direct", "k", "work");
        let message = with_headers(via("amq.direct", "k", "m"), json!({"own": 1}));
        world.publish(Message { ttl_ms: Some(60_000), ..message });
        for _ in 0..2 {
            world.handle("work", Outcome::Reject);
            world.restart(0);
            world.wait(1001);
        }
        let (fetched, time) = (world.fetch("work").unwrap(), START.0 / 1000);
        assert_eq!((fetched.message.ttl_ms, fetched.redelivered), (None, false));
        let expected = json!({
            "own": 1,
            "x-first-death-reason": "rejected", "x-first-death-queue": "work",
            "x-first-death-exchange": "amq.direct",
            "x-last-death-reason": "expired", "x-last-death-queue": "wait", "x-last-death-exchange": "",
            "x-death": [
                {"reason": "expired", "queue": "wait", "count": 2, "time": time + 1,
                 "exchange": "", "routing-keys": ["wait"]},
                {"reason": "rejected", "queue": "work", "count": 2, "time": time,
                 "exchange": "amq.direct", "routing-keys": ["k"], "original-expiration": "60000"},
            ],
        });
        assert_eq!(headers_of(&fetched), expected);
    });
}

#[test]
fn a_cycle_without_a_rejection_ends_but_spares_the_queues_beside_it() {
    in_both_worlds(|world| {
        world.queue("q", json!({"x-dead-letter-exchange": "amq.fanout", "x-max-length": 0}));
        ["q", "beside"].into_iter().for_each(|queue| world.bind("amq.fanout", "", queue));
        world.send("q", &["m"]);
        assert_eq!(world.drain("beside"), ["m"]);
        assert_eq!(world.store.inner.placements(), 0);
    });
}

#[test]
fn a_rejected_message_can_go_to_the_back_of_its_own_queue_again_and_again() {
    in_both_worlds(|world| {
        world.queue("q", json!({"x-dead-letter-exchange": ""}));
        world.send("q", &["a", "b"]);
        (0..5).for_each(|_| _ = world.handle("q", Outcome::Reject));
        assert_eq!(world.drain("q"), ["b", "a"]);
    });
}

#[test]
fn after_a_crash_at_any_moment_a_message_is_in_exactly_one_of_the_two_queues() {
    in_both_worlds(|world| {
        world.mortal_queue("q", json!({"x-message-ttl": 10, "x-max-length": 3}));
        world.send("q", &["a", "b", "c"]);
        let start = world.store.log_len();
        world.send("q", &["d"]);
        world.handle("q", Outcome::Reject);
        world.wait(11);
        for groups in start + 1..=world.store.log_len() {
            let mut after = world.crashed_at(groups, 0);
            assert_eq!(after.drain("dead"), ["a", "b", "c", "d"]);
            assert_eq!(after.drain("q"), NONE);
        }
    });
}

#[test]
fn dead_letters_wait_in_order_for_a_full_queue_or_disk_and_through_a_restart() {
    in_both_worlds(|world| {
        world.queue(
            "q",
            json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "small"}),
        );
        world.queue("small", json!({"x-max-length": 1, "x-overflow": "reject-publish"}));
        world.send("q", &["a", "b", "c"]);
        world.store.set_full(true);
        (0..3).for_each(|_| _ = world.handle("q", Outcome::Reject));
        world.wait(1000);
        assert_eq!(world.drain("small"), NONE);
        world.restart(0);
        assert_eq!(world.drain("q"), NONE);
        for body in ["a", "b", "c"] {
            assert_eq!(world.drain("small"), [body]);
            world.wait(1000);
        }
    });
}

#[test]
fn an_unroutable_dead_letter_waits_only_if_its_queue_asks_for_at_least_once() {
    for (strategy, expected) in [("at-most-once", &[][..]), ("at-least-once", &["m"])] {
        let mut world = World::new(false);
        world.queue(
            "q",
            json!({"x-dead-letter-exchange": "later", "x-dead-letter-strategy": strategy}),
        );
        world.send("q", &["m"]);
        world.handle("q", Outcome::Reject);
        world.exchange("later", "fanout", json!({}));
        world.bind("later", "", "dead");
        world.wait(1000);
        assert_eq!(world.drain("dead"), expected);
    }
}

#[test]
fn a_backlog_that_expires_at_once_arrives_whole_and_in_order() {
    in_both_worlds(|world| {
        world.mortal_queue("q", json!({"x-message-ttl": 10}));
        let bodies = Vec::from_iter((0..10_000).map(|it| it.to_string()));
        bodies.iter().for_each(|body| world.send("q", &[body]));
        world.wait(11);
        assert_eq!(world.drain("dead"), bodies);
    });
}

#[test]
fn a_message_dies_when_it_has_come_back_more_often_than_the_limit() {
    for (arguments, limit) in
        [(json!({"x-delivery-limit": 2}), 2), (json!({"x-queue-type": "quorum"}), 20)]
    {
        let mut world = World::new(false);
        world.mortal_queue("q", arguments);
        world.send("q", &["poison"]);
        for count in 0..=limit {
            let stamp = world.handle("q", Outcome::Requeue).stamp;
            assert_eq!(stamp, (count > 0).then_some(Stamp::DeliveryCount(count)));
            world.restart(0);
        }
        assert_eq!(world.drain("q"), NONE);
        assert_eq!(
            headers_of(&world.fetch("dead").unwrap())["x-death"][0]["reason"],
            "delivery_limit"
        );
    }
}
