//! Sessions: what they keep while they have no client, for how long, and what they share.

use std::task::Waker;

use serde_json::json;
use warren_core::Assurance::{AtLeastOnce, AtMostOnce, ExactlyOnce};
use warren_core::*;

use crate::support::*;
use crate::world::*;

fn subscribed(world: &World, session: OpenSession, shared_queue: Option<&str>) -> Tester {
    let (mut client, _) = world.attend(session);
    client.ok(subscription("t", shared_queue, ExactlyOnce));
    client
}

fn publish_all(world: &mut World, bodies: &[&str]) {
    bodies.iter().for_each(|body| assert_eq!(world.publish(on("t", body)), "Routed"));
}

fn once(body: &str) -> Message {
    Message { exactly_once: true, ..on("t", body) }
}

/// Each delivery as its number and body, with a `!` if it is sent again.
fn seen(client: &mut Tester) -> Vec<String> {
    let show = |it: Got| format!("{} {}{}", it.tag, it.body, if it.redelivered { "!" } else { "" });
    client.deliveries().into_iter().map(show).collect()
}

fn step(client: &mut Tester, step: Handshake) -> bool {
    matches!(client.ok(Command::Handshake(step)), Answer::Removed(1))
}

fn with_will(expiry_ms: u64, delay_ms: u64) -> OpenSession {
    let will = Some(Will { publish: to_queue("wills", "gone"), delay_ms });
    OpenSession { expiry_ms, will, ..session("s") }
}

#[test]
fn unfinished_deliveries_come_first_with_their_numbers_and_within_the_new_window() {
    for restarts in [false, true] {
        in_both_worlds(|world| {
            let mut client = subscribed(world, kept("s"), None);
            publish_all(world, &["a", "b", "c", "d"]);
            assert_eq!(seen(&mut client), ["1 a", "2 b", "3 c", "4 d"]);
            assert!(step(&mut client, Handshake::Accepted(2)));
            drop(client);
            publish_all(world, &["e"]);
            if restarts {
                world.restart(0);
            }

            let (mut client, is_resumed) = world.attend(OpenSession { window: 2, ..kept("s") });
            assert!(is_resumed);
            assert_eq!(seen(&mut client), ["1 a!", "3 c!"]);
            assert!(step(&mut client, Handshake::Accepted(3)));
            assert_eq!(seen(&mut client), ["4 d!"]);
            assert!(step(&mut client, Handshake::Accepted(1)));
            assert_eq!(seen(&mut client), ["5 e"]);
        });
    }
}

#[test]
fn a_delivery_may_be_acknowledged_before_it_is_sent_again() {
    let mut world = World::new(false);
    let mut client = subscribed(&world, kept("s"), None);
    publish_all(&mut world, &["a", "b", "c"]);
    client.deliveries();
    drop(client);
    publish_all(&mut world, &["d"]);

    world.store.state().holds_loads = true;
    let (mut client, _) = world.attend(kept("s"));
    assert!(step(&mut client, Handshake::Accepted(1)) && step(&mut client, Handshake::Accepted(3)));
    assert_eq!(seen(&mut client), NONE);
    world.store.state().holds_loads = false;
    world.store.finish_loads();
    assert_eq!(seen(&mut client), ["2 b!", "4 d"]);
}

#[test]
fn a_delivery_in_flight_is_safe_from_expiry_and_from_a_purge() {
    let mut world = World::new(false);
    let mut client = subscribed(&world, kept("s"), None);
    world.publish(Message { ttl_ms: Some(10), ..once("sent") });
    assert_eq!(seen(&mut client), ["1 sent"]);
    drop(client);
    world.publish(Message { ttl_ms: Some(10), ..once("waiting") });
    world.wait(100);
    world.client.ok(Command::PurgeQueue("s".into()));
    assert_eq!(seen(&mut world.attend(kept("s")).0), ["1 sent!"]);
}

#[test]
fn a_step_that_fits_no_handshake_changes_nothing() {
    let mut world = World::new(false);
    let mut client = subscribed(&world, kept("s"), None);
    publish_all(&mut world, &["at least once"]);
    world.publish(once("exactly once"));
    client.deliveries();
    use Handshake::*;
    for wrong in [Received(1), Completed(1), Accepted(2), Completed(2), Accepted(3), Released(1)] {
        assert!(!step(&mut client, wrong), "{wrong:?}");
    }
    assert!(step(&mut client, Received(2)) && step(&mut client, Received(2)));
    assert!(!step(&mut client, Refused(2)), "it is too late for that");
    drop(client);
    let mut client = Tester::new(&world.broker);
    assert!(
        matches!(client.ok(open(kept("s"))), Answer::Session { received, .. } if received == [2])
    );
    assert_eq!(seen(&mut client), ["1 at least once!"]);
}

#[test]
fn a_damaged_delivery_is_given_up_and_the_rest_go_on() {
    let mut world = World::new(false);
    let mut client = subscribed(&world, kept("s"), None);
    world.publish(once("a"));
    publish_all(&mut world, &["b", "c"]);
    client.deliveries();
    drop(client);
    world.store.state().damaged = vec![1, 2];
    let (mut client, _) = world.attend(kept("s"));
    assert_eq!((seen(&mut client), &client.seen.abandoned[..]), (vec!["3 c!".into()], &[1][..]));
    assert!(step(&mut client, Handshake::Completed(1)));
}

#[test]
fn a_session_expires_counting_from_when_its_client_left() {
    let expiring = || OpenSession { expiry_ms: 1000, ..session("s") };
    let mut world = World::new(false);
    let client = subscribed(&world, expiring(), None);
    world.wait(5000);
    drop(client);
    world.wait(600);
    world.restart(300);
    assert!(world.exists("s"));
    world.wait(102);
    assert!(!world.exists("s"));
    assert_eq!(world.publish(on("t", "late")), "Unroutable");
    assert!(!world.attend(expiring()).1);
}

#[test]
fn a_crash_does_not_count_against_a_session_that_had_a_client() {
    let world = World::new(false);
    let _client = subscribed(&world, OpenSession { expiry_ms: 1000, ..session("s") }, None);
    let mut world = world.crashed_at(world.store.log_len(), 60_000);
    world.wait(1000);
    assert!(world.exists("s"));
    world.wait(1);
    assert!(!world.exists("s"));
}

#[test]
fn a_session_that_ends_leaves_nothing_behind() {
    let endings: [fn(&mut World, Tester); 3] = [
        |_, mut client| {
            _ = client.ok(Command::AmendSession { expiry_ms: Some(0), keeps_will: true })
        },
        |world, client| {
            drop(client);
            assert!(!world.attend(OpenSession { starts_anew: true, ..session("s") }).1);
        },
        |world, client| {
            drop(client);
            let (name, if_unused, if_empty) = ("s".into(), false, false);
            world.client.ok(Command::DeleteQueue { name, if_unused, if_empty });
        },
    ];
    for end in endings {
        let mut world = World::new(false);
        world.queue("wills", json!({}));
        let definitions = world.store.state().definitions.clone();
        let mut client = subscribed(&world, with_will(FOREVER_MS, 60_000), None);
        client.ok(subscription("t", Some("shared"), ExactlyOnce));
        world.publish(once("in flight"));
        assert_eq!(client.deliveries().len(), 2);
        end(&mut world, client);
        assert_eq!(world.drain("wills"), ["gone"], "the end of a session brings its will forward");
        assert_eq!(world.store.inner.placements(), 0);
        assert_eq!(world.store.state().definitions, definitions);
    }
}

#[test]
fn a_will_waits_for_its_delay_even_through_a_restart_and_is_published_once() {
    let mut world = World::new(false);
    world.queue("wills", json!({}));
    drop(world.attend(with_will(FOREVER_MS, 1000)));
    world.restart(900);
    assert_eq!(world.drain("wills"), NONE);
    world.wait(101);
    assert_eq!(world.drain("wills"), ["gone"]);
    world.restart(5000);
    assert_eq!(world.drain("wills"), NONE);
    assert!(world.attend(kept("s")).1);
}

#[test]
fn a_client_that_is_back_in_time_cancels_the_will() {
    let mut world = World::new(false);
    world.queue("wills", json!({}));
    drop(world.attend(with_will(FOREVER_MS, 1000)));
    world.wait(999);
    drop(world.attend(kept("s")));
    world.restart(5000);
    assert_eq!(world.drain("wills"), NONE);
}

#[test]
fn a_will_is_published_once_wherever_a_crash_comes() {
    let mut world = World::new(false);
    world.queue("wills", json!({}));
    for wills in 1..=2 {
        let client = world.attend(with_will(FOREVER_MS, 0));
        let connected = world.store.log_len();
        drop(client);
        for groups in connected..=world.store.log_len() {
            assert_eq!(world.crashed_at(groups, 0).drain("wills").len(), wills);
        }
    }
}

#[test]
fn a_session_without_deadlines_comes_and_goes_without_an_edit() {
    let world = World::new(false);
    drop(subscribed(&world, with_will(FOREVER_MS, 0), None));
    world.store.state().definitions.clear();
    drop(subscribed(&world, with_will(FOREVER_MS, 0), None));
    assert_eq!(world.store.state().definitions, []);
}

#[test]
fn many_filters_take_turns_and_get_one_answer() {
    let mut client = Tester::new(&broker());
    client.ok(open(session("s")));
    let parts =
        (0..2000).flat_map(|number| match subscription(&number.to_string(), None, AtMostOnce) {
            Command::Subscribe(parts) => parts,
            other => panic!("{other:?}"),
        });
    client.submit(LANE, Command::Subscribe(parts.collect()));
    assert!(!client.turn(Waker::noop()) && client.seen.answers.is_empty());
    assert!(
        matches!(&client.answers()[..], [Ok(Answer::Each(all))] if *all == vec![Ok(true); 2000])
    );
}

#[test]
fn a_shared_queue_in_exclusive_use_does_not_keep_its_members_out() {
    let mut world = World::new(false);
    drop(subscribed(&world, kept("s"), Some("shared")));
    let consume = Consume::new("shared".into(), "c".into(), AckMode::Never);
    world.client.ok(Command::Consume(Box::new(Consume { exclusive: true, ..consume })));
    assert!(world.attend(kept("s")).1);
}

#[test]
fn a_queue_that_has_the_sessions_name_is_adopted_or_replaced_and_never_in_the_way() {
    let mut world = World::new(false);
    world.queue("prepared", json!({"x-max-length": 1}));
    world.send("prepared", &["dropped", "kept"]);
    let (mut client, is_resumed) = world.attend(kept("prepared"));
    assert_eq!((is_resumed, client.bodies()), (false, vec!["kept".into()]));

    for session in [kept("locked"), session("locked too")] {
        world.client.declare(DeclareQueue::private(QueueName::Chosen(session.name.clone())));
        let mut client = subscribed(&world, session, None);
        publish_all(&mut world, &["a"]);
        assert_eq!(client.bodies(), ["a"]);
    }
}

#[test]
fn sessions_that_share_a_queue_take_turns_each_on_its_own_terms() {
    let mut world = World::new(false);
    let mut members = [AtMostOnce, AtLeastOnce, ExactlyOnce].map(|assurance| {
        let (mut client, _) = world.attend(session(&format!("{assurance:?}")));
        client.ok(subscription("t", Some("shared"), assurance));
        (client, assurance)
    });
    (0..6).for_each(|number| _ = world.publish(once(&number.to_string())));
    for (client, assurance) in &mut members {
        assert_eq!(
            Vec::from_iter(client.deliveries().iter().map(|it| it.assurance)),
            [*assurance; 2]
        );
    }
    drop(members);
    assert!(!world.exists("shared"));
}

#[test]
fn only_an_exactly_once_delivery_stays_with_a_member_that_leaves() {
    for restarts in [false, true] {
        let mut world = World::new(false);
        let mut first = subscribed(&world, kept("first"), Some("shared"));
        publish_all(&mut world, &["anybody's"]);
        world.publish(once("mine"));
        assert_eq!(seen(&mut first), ["1 anybody's", "2 mine"]);
        if restarts {
            world.restart(0);
        }
        drop(first);
        let mut second = subscribed(&world, kept("second"), Some("shared"));
        assert_eq!(seen(&mut second), ["1 anybody's"]);
        assert_eq!(seen(&mut world.attend(kept("first")).0), ["2 mine!"]);
    }
}

#[test]
fn a_shared_queue_waits_for_sleeping_members_but_not_for_those_that_a_crash_ended() {
    let mut world = World::new(false);
    drop(subscribed(&world, kept("s"), Some("kept")));
    let _clean = subscribed(&world, session("clean"), Some("passing"));
    publish_all(&mut world, &["a"]);
    world.restart(0);
    assert!(!world.exists("passing"));
    let (mut client, _) = world.attend(kept("s"));
    assert_eq!(client.bodies(), ["a"]);
    let filter =
        Filter { pattern: Pattern::slashed("t").unwrap(), shared_queue: Some("kept".into()) };
    client.ok(Command::Unsubscribe(vec![filter]));
    assert!(!world.exists("kept"));
    assert!(step(&mut client, Handshake::Accepted(1)));
}

#[test]
fn a_session_has_a_limited_number_of_shares() {
    let mut client = Tester::new(&broker());
    client.ok(open(session("s")));
    let mut share =
        |number: usize| match client.ok(subscription("t", Some(&number.to_string()), AtMostOnce)) {
            Answer::Each(mut results) => results.remove(0).map_err(|error| error.to_string()),
            other => panic!("{other:?}"),
        };
    (0..1024).for_each(|number| assert_eq!(share(number), Ok(true)));
    assert_eq!(share(0), Ok(true));
    assert_eq!(share(1024), Err("a client may have no more than 1024 shared subscriptions".into()));
}
