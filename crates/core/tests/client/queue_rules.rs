//! Expiry, length limits, priorities and the rules for consumers.

use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

#[test]
fn a_message_expires_at_the_earlier_of_its_own_time_and_its_queues() {
    in_both_worlds(|world| {
        world.mortal_queue("q", json!({"x-message-ttl": 100}));
        world.publish(Message { ttl_ms: Some(30), ..to("q", "short") });
        world.publish(Message { ttl_ms: Some(500), ..to("q", "long") });
        for (wait, dead) in [(30, &[][..]), (1, &["short"]), (69, &[]), (1, &["long"])] {
            world.wait(wait);
            assert_eq!(world.drain("dead"), dead);
        }
        assert_eq!(world.store.inner.placements(), 0);
    });
}

#[test]
fn the_alarm_follows_the_head_through_a_fetch_a_purge_and_a_requeue() {
    in_both_worlds(|world| {
        world.mortal_queue("q", json!({}));
        let brief = |body| Message { ttl_ms: Some(10), ..to("q", body) };
        world.send("q", &["lasting"]);
        world.publish(brief("behind"));
        world.handle("q", Outcome::Accept);
        world.wait(11);
        assert_eq!(world.drain("dead"), ["behind"]);

        world.publish(Message { ttl_ms: Some(10_000), ..to("q", "purged") });
        world.client.ok(Command::PurgeQueue("q".into()));
        world.publish(brief("out"));
        let tag = world.fetch("q").unwrap().tag;
        world.wait(11);
        assert_eq!(world.drain("dead"), NONE, "a delivery does not expire");
        world.client.settle(Selection::One(tag), Outcome::Requeue);
        assert_eq!(world.drain("dead"), ["out"]);
    });
}

#[test]
fn with_no_time_to_live_a_message_goes_only_to_a_consumer_that_waits() {
    in_both_worlds(|world| {
        world.mortal_queue("q", json!({"x-message-ttl": 0}));
        world.send("q", &["early"]);
        world.client.ok(consumer("q", AckMode::Always, 1));
        world.send("q", &["in time", "no credit"]);
        assert_eq!(world.client.bodies(), ["in time"]);
        assert_eq!(world.drain("dead"), ["early", "no credit"]);
    });
}

#[test]
fn time_passes_while_the_broker_is_down() {
    let mut world = World::new(false);
    world.mortal_queue("q", json!({}));
    world.publish(Message { ttl_ms: Some(100), ..to("q", "a") });
    world.publish(Message { ttl_ms: Some(300), ..to("q", "b") });
    world.restart(200);
    assert_eq!(world.drain("dead"), ["a"]);
    world.wait(101);
    assert_eq!(world.drain("dead"), ["b"]);
}

#[test]
fn a_queue_expires_when_nobody_has_used_it_and_publishing_is_no_use() {
    in_both_worlds(|world| {
        let arguments = json!({"x-expires": 100});
        world.queue("q", arguments.clone());
        world.wait(90);
        world.queue("q", arguments);
        world.wait(90);
        assert!(world.fetch("q").is_none());
        world.wait(90);
        world.client.ok(consumer("q", AckMode::Never, 0));
        world.wait(1000);
        world.client.ok(Command::Cancel("q".into()));
        world.wait(100);
        world.send("q", &["m"]);
        world.wait(1);
        assert!(!world.exists("q"));
        assert_eq!(world.store.inner.placements(), 0);
    });
}

#[test]
fn each_overflow_mode_keeps_to_a_limit_of_messages_or_of_bytes() {
    let modes = [
        ("drop-head", "Routed", ["bb", "cc"], &["aa"][..]),
        ("reject-publish", "Refused", ["aa", "bb"], &[]),
        ("reject-publish-dlx", "Refused", ["aa", "bb"], &["cc"]),
    ];
    for (mode, verdict, kept, dead) in modes {
        for (limit, max) in [("x-max-length", 2), ("x-max-length-bytes", 5)] {
            for restarts in [false, true] {
                in_both_worlds(|world| {
                    world.mortal_queue("q", json!({"x-overflow": mode, limit: max}));
                    world.send("q", &["aa", "bb"]);
                    if restarts {
                        world.restart(0);
                    }
                    assert_eq!(world.publish(to("q", "cc")), verdict);
                    assert_eq!(world.drain("dead"), dead, "{mode} {limit}");
                    assert_eq!(world.drain("q"), kept, "{mode} {limit}");
                    world.restart(0);
                    assert_eq!(world.drain("q"), NONE);
                });
            }
        }
    }
}

#[test]
fn one_full_queue_refuses_a_message_that_the_others_take() {
    let mut world = World::new(false);
    world.queue("full", json!({"x-overflow": "reject-publish", "x-max-length": 0}));
    ["full", "roomy"].into_iter().for_each(|queue| world.bind("amq.fanout", "", queue));
    assert_eq!(world.publish(via("amq.fanout", "", "m")), "Refused");
    assert_eq!(world.drain("roomy"), ["m"]);
}

#[test]
fn a_transaction_that_does_not_fit_commits_nothing() {
    for mode in ["reject-publish", "reject-publish-dlx"] {
        let mut world = World::new(false);
        world.queue("small", json!({"x-overflow": mode, "x-max-length": 1}));
        world.client.fill("in", &["job"]);
        world.client.fill("roomy", &[]);
        let (tag, transaction) = (world.fetch("in").unwrap().tag, Some(TransactionId(0)));
        world
            .client
            .ok(Command::Settle(Settle { transaction, ..Settle::one(tag, Outcome::Accept) }));
        for queue in ["roomy", "small", "small"] {
            world.client.ok(Command::Publish(Publish { transaction, ..to_queue(queue, "m") }));
        }
        let error = world.client.ask_on(LANE, Command::Commit(TransactionId(0))).unwrap_err();
        assert_eq!(
            error.to_string(),
            "queue 'small' in vhost '/' is full, so nothing was committed"
        );
        world.client.ok(Command::CloseLane);
        assert_eq!(["in", "roomy", "small"].map(|queue| world.drain(queue).len()), [1, 0, 0]);
    }
}

#[test]
fn higher_priorities_go_first_and_a_requeued_message_regains_its_place() {
    for restarts in [false, true] {
        in_both_worlds(|world| {
            world.queue("q", json!({"x-max-priority": 5}));
            for (priority, body) in [(0, "e"), (3, "c"), (5, "a"), (200, "b"), (3, "d"), (0, "f")] {
                world.publish(Message { priority, ..to("q", body) });
            }
            (0..3).for_each(|_| _ = world.fetch("q"));
            world.client.settle(Selection::All, Outcome::Requeue);
            if restarts {
                world.restart(0);
            }
            assert_eq!(world.drain("q"), ["a!", "b!", "c!", "d", "e", "f"]);
        });
    }
}

#[test]
fn a_consumer_of_lower_priority_gets_only_what_the_higher_has_no_credit_for() {
    let mut world = World::new(false);
    world.queue("q", json!({}));
    world.client.ok(consumer_with("q", "low", 0, table(json!({"x-priority": -1}))));
    world.client.ok(consumer_with("q", "high", 2, table(json!({"x-priority": 9}))));
    world.send("q", &["1", "2", "3"]);
    world.client.settle(Selection::One(1), Outcome::Accept);
    world.send("q", &["4", "5"]);
    let served = Vec::from_iter(world.client.deliveries().into_iter().map(|got| got.consumer));
    assert_eq!(served, ["high", "high", "low", "high", "low"]);
}

#[test]
fn the_next_single_active_consumer_starts_with_what_the_last_one_held() {
    in_both_worlds(|world| {
        world.queue("q", json!({"x-single-active-consumer": true}));
        let [mut first, mut second, mut third] = [(); 3].map(|()| Tester::new(&world.broker));
        first.ok(consumer("q", AckMode::Always, 2));
        second.ok(consumer("q", AckMode::Always, 0));
        third.ok(consumer("q", AckMode::Always, 0));
        world.send("q", &["a", "b", "c"]);
        assert_eq!(first.bodies(), ["a", "b"]);
        assert_eq!(second.bodies(), NONE);
        drop(first);
        assert_eq!(second.bodies(), ["a", "b", "c"]);
        assert_eq!(third.bodies(), NONE);
    });
}

#[test]
fn a_delivery_times_out_by_its_consumers_time_or_its_queues_or_the_brokers() {
    let own = |millis| json!({"x-consumer-timeout": millis});
    for (of_queue, of_consumer, timeout) in [
        (json!({}), json!({}), 1_800_000),
        (own(5000), json!({}), 5000),
        (own(5000), own(900), 900),
    ] {
        let mut world = World::new(false);
        world.queue("q", of_queue);
        world.client.ok(consumer_with("q", "c", 0, table(of_consumer)));
        world.send("q", &["acked in time"]);
        world.wait(500);
        world.send("q", &["forgotten"]);
        world.client.settle(Selection::One(1), Outcome::Accept);
        for (wait, expected) in [(timeout, &[][..]), (101, &[(LANE, timeout)]), (timeout, &[])] {
            world.wait(wait);
            world.client.deliveries();
            assert_eq!(std::mem::take(&mut world.client.seen.timed_out), expected);
        }
    }
}

#[test]
fn a_timeout_frees_the_memory_that_holds_its_own_client() {
    let mut world = World::new(true);
    world.queue("q", json!({"x-consumer-timeout": 1000}));
    let mut worker = Tester::new(&world.broker);
    worker.ok(consumer("q", AckMode::Always, 0));
    world.send("q", &[&"x".repeat(500_000)]);
    worker.deliveries();
    worker.submit(LANE, Command::Publish(to_queue("q", "held")));
    assert!(worker.answers().is_empty());
    world.wait(1001);
    worker.deliveries();
    assert_eq!(worker.answers().len(), 1);
    assert_eq!(worker.seen.blocked, [Some(Shortage::Memory), None]);
}

#[test]
fn a_quorum_queue_redelivers_before_it_drops_what_is_past_its_limit() {
    let mut world = World::new(false);
    world.queue("q", json!({"x-queue-type": "quorum", "x-max-length": 1}));
    world.client.ok(consumer("q", AckMode::Always, 0));
    world.send("q", &["a", "b"]);
    world.client.settle(Selection::All, Outcome::Requeue);
    assert_eq!(world.client.bodies(), ["a", "b", "a", "b"]);
    world.client.ok(Command::CloseLane);
    assert_eq!(world.drain("q"), ["b!"]);
}
