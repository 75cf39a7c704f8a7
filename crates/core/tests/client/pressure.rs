//! Backlogs that outgrow memory, and publishers that are held.

use std::sync::Arc;

use warren_core::*;

use crate::store::*;
use crate::support::*;

/// With it, a queue without a consumer keeps 512 bytes in memory, and one with a consumer 16 KiB.
const SMALL: Limits = Limits {
    message_bytes_max: 16 << 20,
    transaction_bytes_max: 1 << 30,
    memory_bytes_max: 1 << 20,
};

fn transient(queue: &str, body: &str) -> Command {
    let message = Message { persistent: false, ..message("", Subject::dotted(queue), body) };
    Command::Publish(Publish::new(message))
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:04}")).collect()
}

#[test]
fn a_backlog_goes_through_the_log_in_order_and_leaves_nothing_there() {
    let (store, broker) = Gated::with_broker(SMALL);
    let mut client = Tester::new(&broker);
    client.fill("q", &[]);
    let bodies = numbered(1000);
    for (index, body) in bodies.iter().enumerate() {
        let persistent = Command::Publish(to_queue("q", body));
        client.ok(if index % 3 == 0 { persistent } else { transient("q", body) });
    }
    assert!(store.inner.placements() > 990);
    assert_eq!(client.depth("q"), 1000);
    client.ok(consumer("q", AckMode::Never, 0));
    assert_eq!(client.bodies(), bodies);
    assert_eq!(store.inner.placements(), 0);

    store.records();
    client.ok(transient("q", "live"));
    assert_eq!(client.bodies(), ["live"]);
    assert_eq!(store.records(), NONE, "without a backlog, a transient message needs no log");
}

#[test]
fn a_message_that_overflows_several_queues_is_logged_once_and_ends_with_them() {
    let (store, broker) = Gated::with_broker(SMALL);
    let mut client = Tester::new(&broker);
    for name in ["a", "b", "c"] {
        client.declare(DeclareQueue::private(QueueName::Chosen(name.into())));
        let binding =
            Binding::new("amq.fanout", Destination::Queue(name.into()), Pattern::dotted(""));
        client.ok(Command::Bind(Box::new(binding), BindingOptions::default()));
    }
    let large = message("amq.fanout", Subject::dotted(""), &"m".repeat(1000));
    client.ok(Command::Publish(Publish::new(large)));
    assert_eq!(store.records(), ["~~~mmmmmmmmm"]);
    client.ok(Command::PurgeQueue("a".into()));
    assert_eq!(store.inner.placements(), 2);
    drop(client);
    assert_eq!(store.inner.placements(), 0);
}

#[test]
fn nothing_overtakes_a_message_that_is_being_loaded() {
    let (store, broker) = Gated::with_broker(SMALL);
    let [mut client, mut fetcher] = [(); 2].map(|()| Tester::new(&broker));
    let large = "m".repeat(1000);
    client.fill("q", &[&large]);
    store.state().holds_loads = true;
    fetcher.submit(LANE, Command::Fetch { queue: "q".into(), needs_ack: false });
    assert!(fetcher.answers().is_empty(), "the queue is not empty");
    client.ok(consumer("q", AckMode::Never, 0));
    client.ok(transient("q", "later"));
    assert_eq!(client.bodies(), NONE);

    store.finish_loads();
    store.finish_loads();
    assert_eq!(client.bodies(), [&large, "later"]);
    assert!(matches!(fetcher.answers()[..], [Ok(Answer::Fetched(None))]));
}

#[test]
fn what_was_purged_during_its_load_is_not_delivered_and_nor_is_what_is_damaged() {
    let (store, broker) = Gated::with_broker(SMALL);
    let mut client = Tester::new(&broker);
    let large = "m".repeat(1000);
    client.fill("q", &[&large]);
    store.state().holds_loads = true;
    client.ok(consumer("q", AckMode::Never, 0));
    client.ok(Command::Cancel("q".into()));
    client.ok(Command::PurgeQueue("q".into()));
    client.fill("q", &[&large, "after"]);
    store.state().damaged = vec![2];
    store.state().holds_loads = false;
    store.finish_loads();
    assert_eq!(client.drain("q"), ["after"]);
    assert_eq!(store.inner.placements(), 1, "the damaged one stays for a repair to report");
}

#[test]
fn unsettled_deliveries_past_a_limit_are_left_to_the_log_and_regain_their_places() {
    let limits = Limits { memory_bytes_max: 32 << 20, ..SMALL };
    let (store, broker) = Gated::with_broker(limits);
    let mut client = Tester::new(&broker);
    client.fill("q", &[]);
    client.ok(consumer("q", AckMode::Always, 0));
    let bodies = Vec::from_iter(numbered(200).into_iter().map(|it| it.repeat(64 << 10)));
    for body in &bodies {
        client.ok(transient("q", body));
    }
    assert_eq!(client.deliveries().len(), 200);
    assert_eq!(client.seen.blocked, [], "50 MiB are out, and 16 of them in memory");
    assert_eq!(store.inner.placements(), 200 - 64);

    client.settle(Selection::All, Outcome::Requeue);
    let again = client.deliveries();
    assert!(again.iter().map(|it| &it.body).eq(&bodies) && again.iter().all(|it| it.redelivered));
    client.settle(Selection::All, Outcome::Accept);
    assert_eq!(store.inner.placements(), 0);
}

#[test]
fn a_held_publisher_is_told_and_its_acks_and_pings_go_on() {
    let broker = broker();
    let (mut client, woken) = (Tester::new(&broker), Arc::new(Flag::default()));
    client.fill("q", &["a", "b"]);
    client.ok(consumer("q", AckMode::Always, 1));
    assert_eq!(client.bodies(), ["a"]);
    broker.set_disk_short(true);
    client.ok(Command::Barrier);
    assert_eq!(client.seen.blocked, [], "it has not tried to publish");

    client.submit(LANE, transient("q", "c"));
    client.tell(Command::Settle(Settle::one(1, Outcome::Accept)));
    client.submit(LANE, transient("q", "d"));
    client.ok(Command::Ping);
    client.submit(LANE, Command::InspectQueue("q".into()));
    client.run(&woken.clone().into());
    assert!(client.seen.answers.is_empty() && client.client.is_blocked());
    assert_eq!(client.seen.deliveries[0].body, "b");
    assert_eq!(client.seen.blocked, [Some(Shortage::Disk)]);

    broker.set_disk_short(false);
    assert!(woken.take());
    assert!(matches!(client.answers()[..], [_, _, Ok(Answer::Queue { messages: 2, .. })]));
    assert_eq!(client.seen.blocked, [Some(Shortage::Disk), None]);
    assert_eq!(client.drain("q"), ["c", "d"]);
}

#[test]
fn only_so_much_of_a_held_publisher_is_taken() {
    let broker = broker();
    let mut client = Tester::new(&broker);
    broker.set_disk_short(true);
    for _ in 0..100 {
        client.submit(LANE, transient("q", &"m".repeat(64 << 10)));
    }
    assert!(client.answers().is_empty());
    assert_eq!(client.seen.requests().len(), 100 - 16);
}

#[test]
fn the_memory_budget_holds_publishers_until_consumers_have_acked() {
    let broker = with_guest(Broker::in_memory(SMALL));
    let [mut publisher, mut worker] = [(); 2].map(|()| Tester::new(&broker));
    publisher.fill("q", &[]);
    worker.ok(consumer("q", AckMode::Always, 0));
    publisher.ok(transient("q", &"m".repeat(2 << 20)));
    assert_eq!(worker.deliveries().len(), 1);

    let woken = Arc::new(Flag::default());
    publisher.submit(LANE, transient("q", "next"));
    publisher.run(&woken.clone().into());
    assert_eq!(publisher.seen.blocked, [Some(Shortage::Memory)]);
    worker.settle(Selection::All, Outcome::Accept);
    assert!(woken.take());
    assert_eq!(publisher.answers().len(), 1);
    assert_eq!(worker.bodies(), ["next"]);
}

#[test]
fn a_store_that_is_behind_slows_only_those_who_add_to_it() {
    let (store, broker) = Gated::with_broker(Limits::default());
    let [mut writer, mut other] = [(); 2].map(|()| Tester::new(&broker));
    writer.fill("q", &[]);
    store.hold_syncs();
    store.state().is_congested = true;
    for body in ["a", "b"] {
        writer.submit(LANE, Command::Publish(to_queue("q", body)));
    }
    assert!(writer.answers().is_empty());
    other.ok(transient("q", "passes"));
    assert_eq!(store.records(), ["+a"]);
    store.sync(Ok(()));
    assert_eq!(writer.answers().len(), 2);
    assert_eq!(writer.seen.blocked, [], "it is no shortage");
    assert_eq!(other.drain("q"), ["a", "passes", "b"]);
}
