//! Browsing, redriving and the record of undelivered messages, where their timing matters.

use std::pin::pin;
use std::task::{Context, Waker};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

fn inspector(world: &World) -> Inspector {
    Operator::system(world.broker.clone()).inspect(DEFAULT_VHOST).unwrap()
}

/// In the form of [`World::drain`].
fn browse(world: &World, queue: &str, range: std::ops::Range<u64>) -> Vec<String> {
    let show = |it: Browsed| {
        let body = str::from_utf8(&it.message.body).unwrap();
        format!("{body}{}", if it.redelivered { "!" } else { "" })
    };
    finish(inspector(world).browse(queue, range)).unwrap().into_iter().map(show).collect()
}

fn redrive(world: &World, count: Option<u64>) -> Redriven {
    let mut redrive = inspector(world).redrive("dead", count).unwrap();
    while finish(redrive.step()).unwrap() {}
    redrive.finish()
}

fn kill(world: &mut World, bodies: &[&str]) {
    for body in bodies {
        world.send("q", &[body]);
        world.handle("q", Outcome::Reject);
    }
    world.wait(0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn pages_add_up_to_what_is_then_delivered(
        is_cramped: bool,
        priorities in prop::collection::vec(0..3u8, 0..150),
        returned in 0..20usize,
        restarts: bool,
        page_size in 1..40u64,
    ) {
        let mut world = World::new(is_cramped);
        world.queue("q", json!({"x-max-priority": 2}));
        for (number, &priority) in priorities.iter().enumerate() {
            world.publish(Message { priority, ..to("q", &number.to_string()) });
        }
        let fetched = Vec::from_iter((0..returned).filter_map(|_| world.fetch("q")));
        for it in fetched.iter().step_by(2) {
            world.client.settle(Selection::One(it.tag), Outcome::Requeue);
        }
        if restarts {
            world.restart(0);
        }
        let records = world.store.log_len();
        let starts = (0..priorities.len() as u64).step_by(page_size as usize);
        let seen = Vec::from_iter(starts.flat_map(|it| browse(&world, "q", it..it + page_size)));
        prop_assert_eq!(world.store.log_len(), records);
        prop_assert_eq!(seen, world.drain("q"));
    }
}

#[test]
fn browsing_is_no_use_of_a_queue_and_shows_resting_messages_last() {
    let mut world = World::new(false);
    world.queue(
        "q",
        json!({"x-expires": 100, "x-delayed-retry-type": "all", "x-delayed-retry-min": 500}),
    );
    world.send("q", &["a", "b"]);
    world.handle("q", Outcome::Requeue);
    world.wait(60);
    assert_eq!(browse(&world, "q", 0..9), ["b", "a!"]);
    world.wait(60);
    assert!(!world.exists("q"));
}

#[test]
fn browsing_fails_at_once_if_the_store_ends_while_it_reads() {
    let mut world = World::new(true);
    world.queue("q", json!({}));
    world.send("q", &["a"]);
    world.restart(0);
    world.store.state().holds_loads = true;
    let (inspector, mut cx) = (inspector(&world), Context::from_waker(Waker::noop()));
    let mut browsing = pin!(inspector.browse("q", 0..1));
    assert!(browsing.as_mut().poll(&mut cx).is_pending());
    world.store.state().loads.clear();
    assert_eq!(finish(browsing).err(), Some(Error::Unavailable));
}

#[test]
fn after_a_crash_at_any_moment_of_a_redrive_a_letter_is_in_exactly_one_queue() {
    in_both_worlds(|world| {
        world.mortal_queue("q", json!({}));
        kill(world, &["a", "b"]);
        world.send("dead", &["alive"]);
        kill(world, &["c"]);
        let start = world.store.log_len();
        assert_eq!(redrive(world, None).count, 3);
        for (moved, groups) in (start..=world.store.log_len()).enumerate() {
            let mut after = world.crashed_at(groups, 0);
            let (back, mut left) = (after.drain("q"), after.drain("dead"));
            assert_eq!(back, ["a", "b", "c"][..moved]);
            left.retain(|body| body != "alive");
            assert_eq!(left, ["a", "b", "c"][moved..]);
        }
        assert_eq!(world.drain("dead"), ["alive"]);
    });
}

#[test]
fn a_step_ends_only_when_its_letters_are_stored_and_waits_for_room() {
    let mut world = World::new(false);
    world.mortal_queue("q", json!({}));
    kill(&mut world, &["a"]);
    let mut redrive = inspector(&world).redrive("dead", None).unwrap();
    let (mut step, mut cx) = (pin!(redrive.step()), Context::from_waker(Waker::noop()));
    world.store.set_full(true);
    assert!(step.as_mut().poll(&mut cx).is_pending());
    assert_eq!(browse(&world, "dead", 0..9), ["a"]);
    world.store.hold_syncs();
    world.store.set_full(false);
    assert!(step.as_mut().poll(&mut cx).is_pending());
    world.store.sync(Ok(()));
    assert_eq!(finish(step), Ok(true));
}

#[test]
fn a_letter_that_a_consumer_takes_while_it_is_read_is_not_redriven_too() {
    let mut world = World::new(true);
    world.mortal_queue("q", json!({}));
    kill(&mut world, &["a", "b", "c"]);
    world.restart(0);
    let mut redrive = inspector(&world).redrive("dead", None).unwrap();
    {
        let mut step = pin!(redrive.step());
        world.store.state().holds_loads = true;
        assert!(step.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        world.store.state().holds_loads = false;
        assert_eq!(&*world.fetch("dead").unwrap().message.body, b"a");
        assert_eq!(finish(step), Ok(true));
    }
    while finish(redrive.step()).unwrap() {}
    assert_eq!(world.drain("q"), ["b", "c"]);
    assert_eq!(world.drain("dead"), NONE);
}

#[test]
fn a_redrive_keeps_its_place_while_the_queue_changes_and_leaves_later_letters() {
    in_both_worlds(|world| {
        world.mortal_queue("q", json!({}));
        world.send("dead", &["alive"; 5]);
        let bodies = Vec::from_iter((0..1500).map(|number| number.to_string()));
        kill(world, &Vec::from_iter(bodies.iter().map(String::as_str)));
        world.queue(
            "other",
            json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}),
        );
        let mut redrive = inspector(world).redrive("dead", None).unwrap();
        assert_eq!(finish(redrive.step()), Ok(true));
        (0..5).for_each(|_| _ = world.handle("dead", Outcome::Accept));
        world.send("other", &["later"]);
        world.handle("other", Outcome::Reject);
        world.wait(0);
        while finish(redrive.step()).unwrap() {}
        assert_eq!(world.drain("q"), bodies);
        assert_eq!(world.drain("dead"), ["later"]);
    });
}

#[test]
fn a_letter_goes_back_to_a_session_with_the_assurance_that_it_subscribed_for() {
    let mut world = World::new(false);
    world.mortal_queue("s", json!({}));
    let (mut device, _) = world.attend(kept("s"));
    device.ok(subscription("a/+", None, Assurance::AtLeastOnce));
    world.publish(on("a/v1.2", "m"));
    let number = device.deliveries()[0].tag as u16;
    device.ok(Command::Handshake(Handshake::Refused(number)));
    assert_eq!(redrive(&world, None).count, 1);
    assert_eq!(device.deliveries()[0].assurance, Assurance::AtLeastOnce);
}

#[test]
fn a_flood_to_one_address_hides_no_other_and_one_to_many_is_bounded() {
    let mut world = World::new(false);
    let keys = |world: &World| {
        let all = Operator::system(world.broker.clone()).undelivered(None).unwrap();
        Vec::from_iter(
            all.iter().map(|it| it.example.as_ref().unwrap().message.subject.text.clone()),
        )
    };
    for key in ["rare"].into_iter().chain(["chatty"; 1000]) {
        world.publish(via("amq.direct", key, ""));
    }
    assert_eq!(keys(&world).len(), 2);
    for second in 0..2 {
        world.wait(1000);
        (0..500).for_each(|n| _ = world.publish(via("amq.direct", &format!("{second}.{n}"), "")));
        let listed = keys(&world);
        assert_eq!(listed.len(), 200);
        assert!(listed.iter().all(|key| key.starts_with(&format!("{second}."))));
    }
}
