//! Retained messages, and the broker's own under `$SYS`.

use std::collections::BTreeMap;
use std::task::Waker;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use warren_core::*;

use crate::store::Gated;
use crate::support::*;
use crate::world::*;

fn retain(world: &mut World, message: Message) -> String {
    world.publish(Message { retain: true, ..message })
}

fn bind_for_retained(exchange: &str, queue: &str, pattern: Pattern) -> Command {
    let binding = Binding::new(exchange, Destination::Queue(queue.into()), pattern);
    Command::Bind(Box::new(Bind { retained: Replay::Always, ..Bind::new(binding) }))
}

/// What a new binding gets.
fn found(world: &mut World, exchange: &str, pattern: Pattern) -> Vec<String> {
    let name = GeneratedName::for_queue();
    world.client.declare(DeclareQueue::private(QueueName::Generated(name.clone())));
    world.client.ok(bind_for_retained(exchange, &name.name(), pattern));
    let bodies = world.drain(&name.name());
    world.client.ok(Command::DeleteQueue { name: name.name(), if_unused: false, if_empty: false });
    bodies
}

fn under(world: &mut World, filter: &str) -> Vec<String> {
    found(world, TOPIC_EXCHANGE, Pattern::slashed(filter).unwrap())
}

fn text(word: &'static str, separator: &'static str) -> impl Strategy<Value = String> {
    vec(word, 0..4).prop_map(|words| words.join(separator))
}

fn subject() -> impl Strategy<Value = Subject> {
    const WORD: &str = "a|a|b|ab||é|\\$a|a\\.b|a/b|\\*";
    prop_oneof![
        text(WORD, "/").prop_map(Subject::slashed),
        text(WORD, ".").prop_map(Subject::dotted)
    ]
}

fn pattern() -> impl Strategy<Value = Pattern> {
    const WORD: &str = "a|b|ab||é|\\$a|a\\.b|a/b|\\*|\\+|\\+|#";
    let slashed = text(WORD, "/").prop_filter_map("a filter", |it| Pattern::slashed(&it));
    prop_oneof![slashed, text(WORD, ".").prop_map(Pattern::dotted)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

    #[test]
    fn a_binding_finds_what_it_would_have_got_live(
        subjects in vec(subject(), 0..60),
        patterns in vec(pattern(), 12),
        exchange in "amq\\.(topic|topic|topic|direct|fanout)",
    ) {
        let mut world = World::new(false);
        // A direct exchange knows no slashed patterns, which only the topic exchange is given.
        let is_fit = |it: &Pattern| exchange == TOPIC_EXCHANGE || format!("{it:?}").contains("Dot");
        let patterns = Vec::from_iter(patterns.into_iter().filter(is_fit).enumerate());
        for (place, pattern) in &patterns {
            world.client.declare(durable(&place.to_string()));
            world.client.ok(bind_for_retained(&exchange, &place.to_string(), pattern.clone()));
        }
        let mut last = BTreeMap::new();
        for (place, subject) in subjects.into_iter().enumerate() {
            let separator = if exchange == TOPIC_EXCHANGE { Separator::Slash } else { Separator::Dot };
            let subject = if separator == Separator::Dot { Subject::dotted(subject.text) } else { subject };
            last.insert(subject.written_with(separator).into_owned(), place.to_string());
            retain(&mut world, message(&exchange, subject, &place.to_string()));
        }
        for (place, pattern) in patterns {
            let mut live = world.drain(&place.to_string());
            live.retain(|body| last.values().any(|last| last == body));
            let mut retained = found(&mut world, &exchange, pattern.clone());
            live.sort();
            retained.sort();
            prop_assert_eq!(retained, live, "{:?}", pattern);
        }
    }
}

#[test]
fn a_crash_leaves_the_old_message_or_the_new_one() {
    let mut world = World::new(false);
    let mut states = vec![(world.store.log_len(), None)];
    for (body, persistent) in [("old", true), ("new", false), ("", true), ("again", true)] {
        retain(&mut world, Message { persistent, ..on("t", body) });
        states.push((world.store.log_len(), Some(body).filter(|it| !it.is_empty())));
    }
    assert_eq!(world.store.inner.placements(), 1);
    for groups in 0..=world.store.log_len() {
        let (_, expected) = states.iter().rfind(|state| state.0 <= groups).unwrap();
        assert_eq!(under(&mut world.crashed_at(groups, 0), "#"), Vec::from_iter(*expected));
    }
}

#[test]
fn the_publisher_is_answered_once_it_is_safe_whoever_listens() {
    let mut world = World::new(false);
    for body in ["set", ""] {
        world.store.hold_syncs();
        let message = Message { retain: true, persistent: false, ..on("t", body) };
        world.client.submit(LANE, Command::Publish(Publish::new(message)));
        assert!(world.client.answers().is_empty());
        world.store.sync(Ok(()));
        assert_eq!(world.client.answers().len(), 1);
    }
}

#[test]
fn it_is_not_logged_for_subscribers_that_would_not_keep_it() {
    let mut world = World::new(false);
    let (mut client, _) = world.attend(session("s"));
    client.ok(subscription("t", None, Assurance::AtLeastOnce));
    world.store.records();
    retain(&mut world, on("t", "m"));
    assert_eq!((world.store.records(), client.bodies()), (vec!["+m".into()], vec!["m".into()]));
}

#[test]
fn it_expires_and_frees_its_space_without_being_asked_for() {
    let mut world = World::new(false);
    retain(&mut world, Message { ttl_ms: Some(1000), ..on("brief", "brief") });
    retain(&mut world, on("lasting", "lasting"));
    world.restart(900);
    assert_eq!(under(&mut world, "#"), ["brief", "lasting"]);
    world.store.records();
    world.wait(101);
    assert_eq!(world.store.records(), ["-1"]);
    assert_eq!(under(&mut world, "#"), ["lasting"]);
}

#[test]
fn a_queues_limit_on_age_counts_from_when_it_gets_the_message() {
    let mut world = World::new(false);
    retain(&mut world, Message { ttl_ms: Some(60_000), ..on("t", "m") });
    world.wait(50_000);
    world.queue("q", json!({"x-message-ttl": 20_000}));
    world.client.ok(bind_for_retained(TOPIC_EXCHANGE, "q", Pattern::dotted("#")));
    assert_eq!(world.client.depth("q"), 1);
    world.wait(10_001);
    assert_eq!(world.client.depth("q"), 0, "its own limit still holds");
}

#[test]
fn the_argument_asks_only_for_a_new_binding_and_is_no_condition() {
    let mut world = World::new(false);
    world.queue("q", json!({}));
    retain(&mut world, with_headers(via("amq.headers", "k", "m"), json!({"a": 1})));
    let arguments = table(json!({"x-match": "all-with-x", "a": 1, "x-retained": true}));
    let binding = Binding::new("amq.headers", Destination::Queue("q".into()), Pattern::dotted(""));
    for _ in 0..2 {
        world
            .client
            .ok(Command::Bind(Box::new(Bind::new(binding.clone().with_arguments(&arguments)))));
    }
    world.client.ok(Command::Bind(Box::new(Bind::new(binding))));
    assert!(world.fetch("q").unwrap().marks.is_retained());
    assert_eq!(world.drain("q"), NONE);
}

#[test]
fn they_end_with_their_exchange() {
    let mut world = World::new(false);
    world.exchange("x", "topic", json!({}));
    retain(&mut world, via("x", "k", "m"));
    let before = world.store.log_len();
    world.client.ok(Command::DeleteExchange { name: "x".into(), if_unused: false });
    assert_eq!(world.store.inner.placements(), 0);
    for mut world in [world.crashed_at(before, 0), world] {
        world.exchange("x", "topic", json!({}));
        world.restart(0);
        assert_eq!(found(&mut world, "x", Pattern::dotted("#")), NONE);
    }
}

#[test]
fn a_dead_letter_is_not_retained_and_a_delayed_message_is_once_it_is_due() {
    let mut world = World::new(false);
    let arguments = json!({"x-max-length": 0, "x-dead-letter-exchange": "amq.fanout"});
    world.queue("q", arguments);
    world.bind(TOPIC_EXCHANGE, "t", "q");
    retain(&mut world, on("$delayed/2/t", "m"));
    world.restart(1000);
    assert_eq!(under(&mut world, "#"), NONE);
    world.wait(1001);
    assert_eq!(under(&mut world, "t"), ["m"]);
    assert_eq!(found(&mut world, "amq.fanout", Pattern::dotted("")), NONE);
}

#[test]
fn past_their_share_of_memory_only_what_takes_no_more_is_retained() {
    let limits = Limits { memory_bytes_max: 400_000, ..Limits::default() };
    let (mut world, body) = (World::of(Gated::with_broker(limits), START), "x".repeat(40_000));
    world.bind(TOPIC_EXCHANGE, "#", "live");
    let verdicts = ["a", "b", "c", "b"].map(|topic| retain(&mut world, on(topic, &body)));
    assert_eq!(verdicts, ["Routed", "Routed", "Refused", "Routed"]);
    assert_eq!((under(&mut world, "c").len(), world.client.depth("live")), (0, 4));

    let message = Message { retain: true, ..on("c", &body) };
    let transaction = Some(TransactionId(1));
    world
        .client
        .ask_on(LaneId(99), Command::Publish(Publish { transaction, ..Publish::new(message) }))
        .unwrap();
    let refusal = world.client.refusal(Command::Commit(TransactionId(1)));
    assert_eq!(refusal, "the store of retained messages is full, so nothing was committed");
    retain(&mut world, on("a", ""));
    assert_eq!(retain(&mut world, on("c", &body)), "Routed");
}

/// Returns their bodies.
fn retain_many(world: &mut World) -> Vec<String> {
    let topics = Vec::from_iter((0..20_000).map(|number| format!("t/{number:05}")));
    topics.iter().for_each(|topic| _ = retain(world, on(topic, topic)));
    world.queue("q", json!({}));
    topics
}

#[test]
fn many_are_sent_in_rounds_before_the_answer_and_none_after_the_one_that_replaced_it() {
    let mut world = World::new(false);
    let mut expected = retain_many(&mut world);
    let mut subscriber = Tester::new(&world.broker);
    subscriber.submit(LANE, bind_for_retained(TOPIC_EXCHANGE, "q", Pattern::dotted("t.*")));
    assert!(!subscriber.turn(Waker::noop()) && subscriber.seen.answers.is_empty());
    expected.insert(world.client.depth("q"), "new".into());
    retain(&mut world, on(&expected.pop().unwrap(), "new"));

    world.store.hold_syncs();
    assert!(subscriber.answers().is_empty());
    world.store.sync(Ok(()));
    assert_eq!((subscriber.answers().len(), world.drain("q")), (1, expected));
}

#[test]
fn the_rest_are_sent_although_the_subscriber_has_gone() {
    let mut world = World::new(false);
    let expected = retain_many(&mut world);
    let mut subscriber = Tester::new(&world.broker);
    subscriber.submit(LANE, bind_for_retained(TOPIC_EXCHANGE, "q", Pattern::dotted("t.*")));
    assert!(!subscriber.turn(Waker::noop()));
    drop(subscriber);
    (0..200).for_each(|_| world.wait(1));
    assert_eq!(world.drain("q"), expected);
}

#[test]
fn a_short_disk_holds_up_only_those_that_must_be_logged_and_never_the_subscriber() {
    let mut world = World::new(false);
    retain(&mut world, on("t", "m"));
    world.store.set_full(true);
    let [mut clean, mut lasting] = [session("clean"), kept("kept")].map(|it| world.attend(it).0);
    for client in [&mut clean, &mut lasting] {
        client.ok(subscription("t", None, Assurance::AtLeastOnce));
        client.ok(Command::Barrier);
    }
    world.wait(1000);
    assert_eq!((clean.bodies(), lasting.bodies()), (vec!["m".into()], vec![]));
    world.store.set_full(false);
    world.wait(1000);
    assert_eq!(lasting.bodies(), ["m"]);
}

#[test]
fn only_so_many_subscriptions_wait_for_a_short_disk() {
    let mut world = World::new(false);
    retain(&mut world, on("t", "m"));
    world.store.set_full(true);
    let (mut client, _) = world.attend(kept("kept"));
    let mut is_granted = || {
        let answer = client.ok(subscription("t", None, Assurance::AtLeastOnce));
        matches!(answer, Answer::Each(results) if results[0].is_ok())
    };
    assert_eq!((0..70_000).take_while(|_| is_granted()).count(), 65_536);
}

#[test]
fn a_further_exchange_that_delays_it_does_not_bring_it_back() {
    let mut world = World::new(false);
    world.exchange("later", "x-delayed-message", json!({"x-delayed-type": "fanout"}));
    world.client.ok(binding(TOPIC_EXCHANGE, "#", Destination::Exchange("later".into())));
    retain(&mut world, with_headers(on("t", "old"), json!({"x-delay": 10})));
    retain(&mut world, on("t", "new"));
    world.wait(11);
    world.restart(0);
    assert_eq!(under(&mut world, "t"), ["new"]);
}

#[test]
fn a_subscriber_that_comes_before_the_commit_ends_up_with_the_new_one() {
    let mut world = World::new(false);
    retain(&mut world, on("t", "old"));
    let publish = Publish::new(Message { retain: true, ..on("t", "new") });
    world.client.ok(Command::Publish(Publish { transaction: Some(TransactionId(1)), ..publish }));
    let (mut client, _) = world.attend(session("s"));
    client.ok(subscription("t", None, Assurance::AtMostOnce));
    world.client.ok(Command::Commit(TransactionId(1)));
    assert_eq!(client.bodies(), ["old", "new"]);
}

#[test]
fn a_search_skips_what_its_filter_cannot_match() {
    let mut world = World::new(false);
    for number in 0..40_000 {
        let message = Message { retain: true, ..on(&format!("site/{}/{number}", number % 4), "m") };
        world.client.tell(Command::Publish(Publish::new(message)));
    }
    world.queue("q", json!({}));
    for pattern in [Pattern::slashed("+/+/20001").unwrap(), Pattern::dotted("site.*.20001")] {
        world.client.submit(LANE, bind_for_retained(TOPIC_EXCHANGE, "q", pattern));
        assert!(world.client.turn(Waker::noop()), "looking at each would take more than a turn");
        world.client.answers();
        assert_eq!(world.drain("q"), ["m"]);
    }
}

#[test]
fn the_brokers_figures_are_fresh_for_a_new_listener_and_follow_when_they_change() {
    let mut world = World::new(false);
    world.bind(TOPIC_EXCHANGE, "#", "everything");
    drop(world.attend(kept("asleep")));
    let (mut listener, _) = world.attend(session("s"));
    listener.ok(subscription("$SYS/broker/clients/total", None, Assurance::AtMostOnce));
    assert_eq!(listener.bodies(), ["3"]);
    world.wait(10_001);
    assert_eq!(listener.bodies(), NONE);
    let _another = Tester::new(&world.broker);
    world.wait(10_001);
    assert_eq!(listener.bodies(), ["4"]);
    assert_eq!(
        (world.drain("everything"), found(&mut world, TOPIC_EXCHANGE, Pattern::dotted("#"))),
        (vec![], vec![])
    );

    drop(listener);
    world.wait(10_001);
    let next = Timekeeper::new(world.broker.clone()).advance(world.now, Waker::noop());
    assert_eq!(next, UnixMillis::NEVER, "nobody listens");
}

#[test]
fn a_stored_binding_goes_on_getting_the_figures() {
    let mut world = World::new(false);
    world.bind(TOPIC_EXCHANGE, "$SYS.broker.uptime", "q");
    world.restart(5000);
    world.wait(10_001);
    assert_eq!(world.drain("q"), ["10 seconds"]);
}

#[test]
fn a_shared_subscription_gets_the_figures_too() {
    let mut world = World::new(false);
    let (mut member, _) = world.attend(session("s"));
    member.ok(subscription("$SYS/broker/clients/connected", Some("shared"), Assurance::AtMostOnce));
    world.wait(10_001);
    assert_eq!(member.bodies(), ["2"]);
}
