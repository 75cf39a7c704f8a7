//! Policies, as they reach queues and exchanges that are in use.

use serde_json::{Value as Json, json};
use warren_core::*;

use crate::support::*;
use crate::world::*;

pub(crate) fn policy(name: &str, definition: Json) -> Policy {
    let (kind, pattern) = (PolicyKind::Ordinary, Matcher::new("^q").unwrap());
    let (name, definition) = (name.into(), table(definition));
    Policy { kind, name, pattern, apply_to: ApplyTo::All, priority: 0, definition, author: None }
}

fn put(world: &World, policy: Policy) {
    world.broker.apply(RuleChange::PutPolicy(policy).in_vhost("/")).unwrap();
}

fn remove(world: &World, name: &str) {
    let change = RuleChange::RemovePolicy { kind: PolicyKind::Ordinary, name: name.into() };
    world.broker.apply(change.in_vhost("/")).unwrap();
}

fn capacity(world: &mut World, queue: &str) -> usize {
    world.send(queue, &["m"; 9]);
    world.drain(queue).len()
}

#[test]
fn a_new_limit_sheds_the_backlog_as_dead_letters() {
    in_both_worlds(|world| {
        world.client.fill("dead", &[]);
        world.client.fill("q", &["1", "2", "3"]);
        let definition =
            json!({"max-length": 1, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"});
        put(world, policy("p", definition));
        assert_eq!(
            (world.drain("dead"), world.drain("q")),
            (vec!["1".into(), "2".into()], vec!["3".into()])
        );
        world.client.declare(durable("q"));
    });
}

#[test]
fn a_time_to_live_reaches_and_releases_the_messages_that_wait() {
    in_both_worlds(|world| {
        world.client.fill("q", &["old"]);
        world.wait(900);
        world.send("q", &["new"]);
        put(world, policy("p", json!({"message-ttl": 1000})));
        world.wait(200);
        assert_eq!(world.client.depth("q"), 1);
        world.send("q", &["waiting"]);
        let lent = world.fetch("q").unwrap();
        remove(world, "p");
        world.client.settle(Selection::One(lent.tag), Outcome::Requeue);
        world.wait(5000);
        assert_eq!(world.drain("q"), ["new!", "waiting"]);
    });
}

#[test]
fn the_highest_priority_applies_and_the_lowest_limit_holds() {
    let mut world = World::new(false);
    world.queue("q", json!({}));
    world.queue("q-own", json!({"x-max-length": 4}));
    world.queue("other", json!({}));
    let capacities = |world: &mut World| ["q", "q-own", "other"].map(|it| capacity(world, it));
    put(&world, Policy { priority: 1, ..policy("high", json!({"max-length": 5})) });
    put(&world, policy("low", json!({"max-length": 3})));
    assert_eq!(capacities(&mut world), [5, 4, 9]);
    remove(&world, "high");
    assert_eq!(capacities(&mut world), [3, 3, 9]);
    put(&world, Policy { kind: PolicyKind::Operator, ..policy("low", json!({"max-length": 2})) });
    world.restart(0);
    assert_eq!(capacities(&mut world), [2, 2, 9]);
    world.queue("q-new", json!({}));
    assert_eq!(capacity(&mut world, "q-new"), 2);
}

#[test]
fn each_kind_takes_the_keys_that_are_for_it() {
    let mut world = World::new(false);
    world.queue("q-stream", json!({"x-queue-type": "stream"}));
    world.queue("q-quorum", json!({"x-queue-type": "quorum"}));
    world.queue("q", json!({}));
    world.exchange("q", "direct", json!({}));
    world.bind("amq.fanout", "", "spare");
    put(
        &world,
        policy(
            "all",
            json!({"max-length": 3, "max-age": "1s", "alternate-exchange": "amq.fanout"}),
        ),
    );
    let only_quorum = Policy {
        apply_to: ApplyTo::QuorumQueues,
        priority: 1,
        ..policy("p", json!({"max-length": 1}))
    };
    put(&world, only_quorum);
    assert_eq!(["q", "q-quorum"].map(|it| capacity(&mut world, it)), [3, 1]);
    world.send("q-stream", &["m"; 9]);
    assert_eq!(world.client.depth("q-stream"), 9);
    world.wait(2000);
    assert_eq!(world.client.depth("q-stream"), 0);
    assert_eq!(world.publish(via("q", "unbound", "m")), "Routed");
    remove(&world, "all");
    assert_eq!(world.publish(via("q", "unbound", "m")), "Unroutable");
}

#[test]
fn a_queue_that_a_policy_expires_gets_its_whole_time() {
    let mut world = World::new(false);
    world.queue("q", json!({}));
    world.wait(5000);
    put(&world, policy("p", json!({"expires": 1000})));
    world.wait(900);
    assert!(world.exists("q"));
    world.wait(200);
    assert!(!world.exists("q"));
}

#[test]
fn what_depends_on_an_argument_does_nothing_without_it() {
    let mut world = World::new(false);
    world.queue("q", json!({}));
    put(&world, policy("p", json!({"dead-letter-routing-key": "k", "delayed-retry-type": "all"})));
    assert_eq!(capacity(&mut world, "q"), 9);
}

#[test]
fn an_invalid_policy_is_refused() {
    let (broker, operator) = (broker(), PolicyKind::Operator);
    for (policy, problem) in [
        (policy("p", json!({})), "must not be empty"),
        (policy("", json!({"expires": 1})), "must not be empty"),
        (policy("p", json!({"ha-mode": "all"})), "'ha-mode' is not a recognised"),
        (policy("p", json!({"max-length": "many"})), "setting 'max-length': expected an integer"),
        (policy("p", json!({"max-age": 7})), "setting 'max-age'"),
        (policy("p", json!({"dead-letter-exchange": 7})), "setting 'dead-letter-exchange'"),
        (policy("p", json!({"alternate-exchange": 7})), "setting 'alternate-exchange'"),
        (
            Policy { kind: operator, ..policy("p", json!({"dead-letter-exchange": "x"})) },
            "not a recognised",
        ),
    ] {
        let error = broker.apply(RuleChange::PutPolicy(policy).in_vhost("/")).unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
}

#[test]
fn a_vhosts_default_kind_is_for_new_durable_queues() {
    let mut world = World::new(false);
    world.queue("old", json!({}));
    let settings =
        VhostSettings { default_queue_kind: Some(QueueKind::Quorum), ..Default::default() };
    world.broker.apply(RuleChange::PutSettings(settings).in_vhost("/")).unwrap();
    ["old", "new", "new"].iter().for_each(|name| world.queue(name, json!({})));
    world.client.declare(DeclareQueue::private(QueueName::Chosen("private".into())));
    let kind =
        |name| Operator::system(world.broker.clone()).queue("/", name).unwrap().kind().name();
    assert_eq!(["old", "new", "private"].map(kind), ["classic", "quorum", "classic"]);
}
