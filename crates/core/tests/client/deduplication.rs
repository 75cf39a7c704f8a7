//! Queues and exchanges that drop repeats.

use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

fn keyed(message: Message, key: &str) -> Message {
    with_headers(message, json!({"x-deduplication-header": key}))
}

/// Publishes each key as a message's body too, and returns what arrives.
fn sift(world: &mut World, exchange: &str, keys: &[&str]) -> Vec<String> {
    for key in keys {
        assert_eq!(world.publish(keyed(via(exchange, "q", key), key)), "Routed");
    }
    world.drain("q")
}

/// Runs a test on a queue `q` with a cache, and on exchanges in front of a plain one.
fn with_a_cache(mut arguments: serde_json::Value, test: impl Fn(&mut World, &str)) {
    let mut world = World::new(false);
    world.exchange("x", "x-message-deduplication", arguments.clone());
    world.bind("x", "", "q");
    test(&mut world, "x");
    arguments["x-message-deduplication"] = true.into();
    let mut world = World::new(false);
    world.exchange("x", "direct", arguments.clone());
    world.bind("x", "q", "q");
    test(&mut world, "x");
    let mut world = World::new(false);
    world.queue("q", arguments);
    test(&mut world, "");
}

#[test]
fn without_a_cache_a_key_counts_for_as_long_as_its_message_is_there() {
    in_both_worlds(|world| {
        world.queue("q", json!({"x-message-deduplication": true}));
        world.publish(keyed(to("q", "a"), "a"));
        world.send("q", &["no key", "no key"]);
        world.restart(0);
        let tag = world.fetch("q").unwrap().tag;
        assert_eq!(sift(world, "", &["a", "b", "b"]), ["no key", "no key", "b"]);
        world.client.settle(Selection::One(tag), Outcome::Accept);
        world.publish(keyed(to("q", "c"), "c"));
        world.client.ok(Command::PurgeQueue("q".into()));
        assert_eq!(sift(world, "", &["a", "b", "c"]), ["a", "b", "c"]);
    });
}

#[test]
fn a_cache_forgets_the_oldest_key_and_survives_a_restart() {
    with_a_cache(json!({"x-cache-size": 2}), |world, exchange| {
        assert_eq!(sift(world, exchange, &["a", "b", "a", "c"]), ["a", "b", "c"]);
        world.restart(1_000_000);
        assert_eq!(sift(world, exchange, &["b", "c", "a", "c", "b"]), ["a", "b"]);
    });
}

#[test]
fn a_cache_forgets_a_key_in_time_unless_its_message_names_another() {
    with_a_cache(json!({"x-cache-ttl": 100}), |world, exchange| {
        let headers = json!({"x-deduplication-header": "long", "x-cache-ttl": 500});
        world.publish(with_headers(via(exchange, "q", "long"), headers));
        assert_eq!(sift(world, exchange, &["a"]), ["long", "a"]);
        world.restart(100);
        assert_eq!(sift(world, exchange, &["a"]), NONE);
        world.wait(1);
        assert_eq!(sift(world, exchange, &["a", "long"]), ["a"]);
    });
}

#[test]
fn no_crash_parts_a_key_from_its_message() {
    with_a_cache(json!({"x-cache-size": 9}), |world, exchange| {
        world.publish(keyed(via(exchange, "q", "a"), "a"));
        for groups in 0..=world.store.log_len() {
            assert_eq!(sift(&mut world.crashed_at(groups, 0), exchange, &["a"]), ["a"]);
        }
    });
}

#[test]
fn a_repeat_is_not_answered_before_the_first_is_safe() {
    with_a_cache(json!({"x-cache-size": 9}), |world, exchange| {
        let mut other = Tester::new(&world.broker);
        world.store.hold_syncs();
        for client in [&mut world.client, &mut other] {
            client
                .submit(LANE, Command::Publish(Publish::new(keyed(via(exchange, "q", "a"), "a"))));
            assert!(client.answers().is_empty());
        }
        world.store.sync(Ok(()));
        assert_eq!(other.answers().len(), 1);
    });
}

#[test]
fn a_transaction_counts_only_when_it_commits() {
    with_a_cache(json!({"x-cache-size": 9}), |world, exchange| {
        for end in [Command::Rollback(TransactionId(0)), Command::Commit(TransactionId(0))] {
            for _ in 0..2 {
                let publish = Publish::new(keyed(via(exchange, "q", "a"), "a"));
                world.client.ok(Command::Publish(Publish {
                    transaction: Some(TransactionId(0)),
                    ..publish
                }));
            }
            world.client.ok(end);
        }
        assert_eq!(world.drain("q"), ["a"]);
    });
}

#[test]
fn a_message_that_was_refused_or_unroutable_can_be_sent_again() {
    let mut world = World::new(false);
    world.exchange("x", "x-message-deduplication", json!({}));
    assert_eq!(world.publish(keyed(via("x", "", "a"), "a")), "Unroutable");
    world.queue(
        "q",
        json!({"x-message-deduplication": true, "x-max-length": 1, "x-overflow": "reject-publish"}),
    );
    world.bind("x", "", "q");
    world.send("q", &["in the way"]);
    assert_eq!(world.publish(keyed(via("x", "", "a"), "a")), "Refused");
    world.restart(0);
    world.drain("q");
    assert_eq!(sift(&mut world, "x", &["a"]), ["a"]);
}

#[test]
fn an_argument_names_another_header_and_a_dead_letter_is_no_repeat() {
    let mut world = World::new(false);
    let arguments = json!({
        "x-message-deduplication": true, "x-deduplication-header": "id", "x-cache-size": 9,
        "x-dead-letter-exchange": "",
    });
    world.queue("q", arguments);
    for id in [json!(7), json!("7")] {
        world.publish(with_headers(to("q", "m"), json!({"id": id})));
    }
    world.handle("q", Outcome::Reject);
    assert_eq!(world.drain("q"), ["m"]);
}

#[test]
fn a_dead_letter_is_no_repeat_after_a_delay_and_takes_no_other_messages_key() {
    let mut world = World::new(false);
    world.exchange("later", "x-delayed-message", json!({"x-delayed-type": "fanout"}));
    world.queue("q", json!({"x-message-deduplication": true, "x-dead-letter-exchange": "later"}));
    world.bind("later", "", "q");
    world.publish(with_headers(
        to("q", "retried"),
        json!({"x-deduplication-header": "a", "x-delay": 10}),
    ));
    world.handle("q", Outcome::Reject);
    world.publish(keyed(to("q", "new"), "a"));
    world.wait(11);
    world.fetch("q").unwrap();
    assert_eq!(world.drain("q"), ["retried"]);
    assert_eq!(sift(&mut world, "", &["a"]), NONE);
}

#[test]
fn a_durable_queue_keeps_the_transient_message_whose_key_it_remembers() {
    let mut world = World::new(false);
    world.queue("q", json!({"x-message-deduplication": true, "x-cache-size": 9}));
    world.publish(Message { persistent: false, ..keyed(to("q", "first"), "a") });
    world.restart(0);
    assert_eq!(sift(&mut world, "", &["a"]), ["first"]);
}
