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

fn many() -> Vec<String> {
    (0..5000).map(|it| it.to_string()).collect()
}

/// Runs the client and the timekeeper until the command is answered.
fn finish(world: &mut World, command: Command) -> Answer {
    world.client.submit(LANE, command);
    for _ in 0..100 {
        if let Some(answer) = world.client.answers().pop() {
            return answer.unwrap();
        }
        world.store.state().holds_loads = false;
        world.store.finish_loads();
        world.wait(0);
    }
    panic!("no answer");
}

fn reject_all(client: &mut Tester) {
    client.deliveries();
    client.tell(Command::Settle(Settle {
        deliveries: Selection::All,
        outcome: Outcome::Reject,
        transaction: None,
    }));
}

#[test]
fn a_purge_or_a_deletion_lets_the_messages_that_have_overflowed_leave_first() {
    let delete = || Command::DeleteQueue { name: "q".into(), if_unused: false, if_empty: false };
    for command in [|| Command::PurgeQueue("q".into()), delete] {
        let mut world = World::new(true);
        world.mortal_queue("q", json!({"x-max-length": 2}));
        world.store.state().holds_loads = true;
        many().iter().for_each(|body| world.send("q", &[body]));
        assert!(matches!(finish(&mut world, command()), Answer::Removed(2)));
        assert_eq!(world.drain("dead"), many()[..4998]);
    }
}

#[test]
fn a_queue_that_ends_with_its_client_lets_its_dead_letters_leave_first() {
    let arguments = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"});
    for (exclusive, is_redeclared) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = World::new(false);
        world.queue("dead", json!({}));
        let mut worker = Tester::new(&world.broker);
        worker.declare(DeclareQueue {
            exclusive,
            auto_delete: !exclusive,
            ..with("q", arguments.clone())
        });
        many().iter().for_each(|body| world.send("q", &[body]));
        worker.ok(consumer("q", AckMode::Always, 0));
        reject_all(&mut worker);
        worker.turn(std::task::Waker::noop());
        drop(worker);
        if is_redeclared {
            finish(&mut world, Command::DeclareQueue(Box::new(durable("q"))));
        }
        assert_eq!(world.drain("dead"), many());
        assert_eq!(world.exists("q"), is_redeclared);
    }
}

#[test]
fn what_has_overflowed_and_waits_is_still_dead_after_a_restart() {
    for (mode, kept, dead) in [("drop-head", "b", "a"), ("reject-publish-dlx", "a", "b")] {
        let mut world = World::new(false);
        let arguments = json!({
            "x-max-length": 1, "x-overflow": mode,
            "x-dead-letter-exchange": "later", "x-dead-letter-strategy": "at-least-once",
        });
        world.queue("q", arguments);
        ["a", "b"].into_iter().for_each(|body| _ = world.publish(to("q", body)));
        assert_eq!(world.drain("q"), [kept]);
        world.restart(0);
        assert_eq!(world.drain("q"), NONE);
        world.exchange("later", "fanout", json!({}));
        world.bind("later", "", "dead");
        world.wait(1000);
        assert_eq!(world.drain("dead"), [dead]);
    }
}

#[test]
fn transient_letters_that_wait_and_messages_that_rest_go_to_the_log() {
    let waits =
        json!({"x-dead-letter-exchange": "missing", "x-dead-letter-strategy": "at-least-once"});
    let cases = [
        json!({"x-max-length": 0}),
        json!({"x-max-length": 0, "x-overflow": "reject-publish-dlx"}),
        json!({"x-delivery-limit": 0}),
        json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": 1000}),
    ];
    for mut arguments in cases {
        arguments.as_object_mut().unwrap().extend(waits.as_object().unwrap().clone());
        let mut world = World::new(true);
        // A length limit is met only by a consumer that keeps what it has.
        let requeues = arguments.get("x-max-length").is_none();
        world.queue("q", arguments);
        world.client.ok(consumer("q", AckMode::Always, 1));
        for _ in 0..200 {
            world.publish(Message { persistent: false, ..to("q", &"x".repeat(10_000)) });
            if requeues {
                world.client.settle(Selection::All, Outcome::Requeue);
            }
        }
        assert_eq!(world.client.seen.blocked, []);
    }
}
