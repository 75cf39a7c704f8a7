//! Backlogs that outgrow memory, and publishers that are held.

use std::sync::Arc;

use warren_core::*;

use crate::store::*;
use crate::support::*;

/// With it, a queue without a consumer keeps 512 bytes in memory, and one with a consumer 16 KiB.
fn small() -> Limits {
    Limits { consumer_timeout_ms: None, memory_bytes_max: 1 << 20, ..Limits::default() }
}

fn transient(queue: &str, body: &str) -> Command {
    let message = Message { persistent: false, ..message("", Subject::dotted(queue), body) };
    Command::Publish(Publish::new(message))
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:04}")).collect()
}

#[test]
fn a_backlog_goes_through_the_log_in_order_and_leaves_nothing_there() {
    let (store, broker) = Gated::with_broker(small());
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
    let (store, broker) = Gated::with_broker(small());
    let mut client = Tester::new(&broker);
    for name in ["a", "b", "c"] {
        client.declare(DeclareQueue::private(QueueName::Chosen(name.into())));
        let binding =
            Binding::new("amq.fanout", Destination::Queue(name.into()), Pattern::dotted(""));
        client.ok(Command::Bind(Box::new(Bind::new(binding))));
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
    let (store, broker) = Gated::with_broker(small());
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
    let (store, broker) = Gated::with_broker(small());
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
    let limits = Limits { memory_bytes_max: 32 << 20, ..small() };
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
    let (store, broker) = Gated::with_broker(Limits::default());
    let (mut client, woken) = (Tester::new(&broker), Arc::new(Flag::default()));
    client.fill("q", &["a", "b"]);
    client.ok(consumer("q", AckMode::Always, 1));
    assert_eq!(client.bodies(), ["a"]);
    store.set_full(true);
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

    store.set_full(false);
    assert!(woken.take());
    assert!(matches!(client.answers()[..], [_, _, Ok(Answer::Queue { messages: 2, .. })]));
    assert_eq!(client.seen.blocked, [Some(Shortage::Disk), None]);
    assert_eq!(client.drain("q"), ["c", "d"]);
}

#[test]
fn only_so_much_of_a_held_publisher_is_taken() {
    let (store, broker) = Gated::with_broker(Limits::default());
    let mut client = Tester::new(&broker);
    store.set_full(true);
    for _ in 0..100 {
        client.submit(LANE, transient("q", &"m".repeat(64 << 10)));
    }
    assert!(client.answers().is_empty());
    assert_eq!(client.seen.requests().len(), 100 - 15);
}

#[test]
fn the_memory_budget_holds_publishers_until_consumers_ack_or_leave() {
    for end in [Command::Settle(Settle::one(1, Outcome::Accept)), Command::CloseLane] {
        let broker = with_guest(Broker::in_memory(small()));
        let [mut publisher, mut worker] = [(); 2].map(|()| Tester::new(&broker));
        publisher.fill("q", &[]);
        worker.ok(consumer("q", AckMode::Always, 0));
        publisher.ok(transient("q", &"m".repeat(2 << 20)));
        assert_eq!(worker.deliveries().len(), 1);

        let woken = Arc::new(Flag::default());
        publisher.submit(LANE, transient("q", "next"));
        publisher.run(&woken.clone().into());
        assert_eq!(publisher.seen.blocked, [Some(Shortage::Memory)]);
        worker.ok(end);
        assert!(woken.take());
        assert_eq!(publisher.answers().len(), 1);
    }
}

#[test]
fn a_store_that_is_behind_slows_only_those_who_add_to_it() {
    let (store, broker) = Gated::with_broker(Limits::default());
    let [mut writer, mut other] = [(); 2].map(|()| Tester::new(&broker));
    writer.fill("q", &[]);
    store.hold_syncs();
    store.state().is_congested = true;
    // As much as is handed to the store at once.
    let large = "a".repeat(128 << 10);
    for body in [&large, "b"] {
        writer.submit(LANE, Command::Publish(to_queue("q", body)));
    }
    assert!(writer.answers().is_empty());
    other.ok(transient("q", "passes"));
    assert_eq!(store.records(), ["+aaaaaaaaa"]);
    store.sync(Ok(()));
    assert_eq!(writer.answers().len(), 2);
    assert_eq!(writer.seen.blocked, [], "it is no shortage");
    assert_eq!(other.drain("q"), [&large, "passes", "b"]);
}

#[test]
fn a_held_publish_that_an_ack_overtook_is_not_dropped_with_its_client() {
    for has_acked in [true, false] {
        let (store, broker) = Gated::with_broker(Limits::default());
        let [mut worker, mut witness] = [(); 2].map(|()| Tester::new(&broker));
        worker.fill("q", &["job"]);
        worker.ok(consumer("q", AckMode::Always, 0));
        store.set_full(true);
        worker.submit(LANE, Command::Publish(to_queue("q", "result")));
        if has_acked {
            worker.tell(Command::Settle(Settle::one(1, Outcome::Accept)));
        }
        assert!(worker.answers().is_empty());
        drop(worker);
        assert_eq!(witness.drain("q"), [if has_acked { "result" } else { "job!" }]);
    }
}

#[test]
fn a_commit_waits_for_disk_only_if_it_publishes() {
    let (store, broker) = Gated::with_broker(Limits::default());
    let (mut client, transaction) = (Tester::new(&broker), Some(TransactionId(1)));
    client.fill("q", &["job"]);
    client.ok(consumer("q", AckMode::Always, 0));
    client.ok(Command::Publish(Publish { transaction, ..to_queue("q", "m") }));
    store.set_full(true);
    let ack = Settle { transaction: Some(TransactionId(2)), ..Settle::one(1, Outcome::Accept) };
    client.ok(Command::Settle(ack));
    client.ok(Command::Commit(TransactionId(2)));
    client.submit(LANE, Command::Commit(TransactionId(1)));
    assert!(client.answers().is_empty() && client.client.is_blocked());
    store.set_full(false);
    assert_eq!(client.bodies(), ["job", "m"]);
}

#[test]
fn open_transactions_cannot_fill_the_budget_together() {
    let broker = with_guest(Broker::in_memory(small()));
    let [mut first, mut second] = [(); 2].map(|()| Tester::new(&broker));
    let publish = || {
        let transaction = Some(TransactionId(0));
        Command::Publish(Publish { transaction, ..to_queue("q", &"m".repeat(300 << 10)) })
    };
    first.ok(publish());
    let refusal = second.refusal(publish());
    assert_eq!(refusal, "open transactions hold more than the limit of 524288 bytes");
    drop(first);
    second.ok(publish());
}
