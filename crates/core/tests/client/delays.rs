//! Delayed exchanges, and the rest before a retry.

use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

fn delayed(key: &str, body: &str, delay: serde_json::Value) -> Message {
    with_headers(via("later", key, body), json!({"x-delay": delay}))
}

fn prepare(world: &mut World) {
    world.exchange("later", "x-delayed-message", json!({"x-delayed-type": "topic"}));
    world.bind("later", "a.*", "q");
}

#[test]
fn messages_leave_in_order_of_due_time_through_a_restart() {
    in_both_worlds(|world| {
        prepare(world);
        for (body, delay) in
            [("d", json!(300)), ("b", json!("100")), ("c", json!(100.0)), ("a", json!(50))]
        {
            let message = Message { persistent: false, ..delayed("a.b", body, delay) };
            assert_eq!(world.publish(message), "Routed");
        }
        world.wait(50);
        assert_eq!(world.drain("q"), NONE);
        world.restart(100);
        assert_eq!(headers_of(&world.handle("q", Outcome::Accept)), json!({"x-delay": -50}));
        assert_eq!(world.drain("q"), ["b", "c"]);
        world.wait(151);
        assert_eq!(world.drain("q"), ["d"]);
        world.restart(1000);
        assert_eq!(world.drain("q"), NONE);
    });
}

#[test]
fn without_a_positive_delay_a_message_is_routed_at_once() {
    let mut world = World::new(false);
    prepare(&mut world);
    for delay in [json!(0), json!(-5), json!("soon"), json!(null)] {
        world.publish(delayed("a.b", "m", delay.clone()));
        assert_eq!(world.drain("q"), ["m"]);
        assert_eq!(world.publish(delayed("other", "m", delay)), "Unroutable");
    }
}

#[test]
fn a_message_meets_the_bindings_of_its_due_time_and_starts_to_age_then() {
    let mut world = World::new(false);
    prepare(&mut world);
    world.client.ok(binding("amq.fanout", "", Destination::Exchange("later".into())));
    let message = Message {
        exchange: "amq.fanout".into(),
        ttl_ms: Some(10),
        ..delayed("b", "m", json!(100))
    };
    world.bind("amq.fanout", "", "prompt");
    world.publish(message);
    assert_eq!(world.drain("prompt"), ["m"]);
    world.bind("later", "b", "new");
    world.wait(101);
    assert_eq!(["new", "prompt", "q"].map(|queue| world.drain(queue).len()), [1, 0, 0]);
}

#[test]
fn a_crash_during_a_release_neither_loses_nor_doubles() {
    let mut world = World::new(false);
    prepare(&mut world);
    ["a", "b", "c"].into_iter().for_each(|body| _ = world.publish(delayed("a.b", body, json!(5))));
    let start = world.store.log_len();
    world.wait(6);
    for groups in start..=world.store.log_len() {
        assert_eq!(world.crashed_at(groups, 0).drain("q"), ["a", "b", "c"]);
    }
}

#[test]
fn deleting_the_exchange_drops_what_it_holds() {
    let mut world = World::new(false);
    prepare(&mut world);
    world.publish(delayed("a.b", "m", json!(5)));
    world.client.ok(Command::DeleteExchange { name: "later".into(), if_unused: false });
    prepare(&mut world);
    world.wait(100);
    assert_eq!((world.drain("q").len(), world.store.inner.placements()), (0, 0));
}

#[test]
fn the_rest_grows_with_each_failure_up_to_the_maximum_and_outlasts_a_restart() {
    in_both_worlds(|world| {
        let retry = json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": 100, "x-delayed-retry-max": 250});
        world.queue("q", retry);
        world.send("q", &["m"]);
        let (failed, put_off) = (Outcome::Requeue, Outcome::Release);
        for (outcome, rest) in
            [(put_off, 100), (failed, 100), (failed, 200), (put_off, 200), (failed, 250)]
        {
            world.handle("q", outcome);
            world.restart(rest);
            assert!(world.fetch("q").is_none());
            world.wait(1);
        }
        assert_eq!(world.fetch("q").unwrap().stamp, Some(Stamp::DeliveryCount(5)));
    });
}

#[test]
fn the_retry_type_says_which_returns_rest_while_the_others_go_by() {
    let cases = [
        ("disabled", [false, false]),
        ("all", [true, true]),
        ("failed", [true, false]),
        ("returned", [false, true]),
    ];
    for (kind, rests) in cases {
        for (outcome, rests) in [Outcome::Requeue, Outcome::Release].into_iter().zip(rests) {
            in_both_worlds(|world| {
                world.queue("q", json!({"x-delayed-retry-type": kind, "x-delayed-retry-min": 100}));
                world.send("q", &["a", "b", "c"]);
                world.handle("q", outcome);
                let next = world.handle("q", Outcome::Accept).message;
                assert_eq!(&*next.body, if rests { b"b" } else { b"a" });
                world.wait(101);
                assert_eq!(world.drain("q"), [if rests { "a!" } else { "b" }, "c"]);
            });
        }
    }
}

#[test]
fn a_message_whose_rest_is_over_has_its_old_place_after_a_restart() {
    let mut world = World::new(false);
    world.queue("q", json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": 100}));
    world.send("q", &["a", "b"]);
    world.fetch("q");
    world.handle("q", Outcome::Requeue);
    world.restart(101);
    assert_eq!(world.drain("q"), ["a", "b!"]);
}
