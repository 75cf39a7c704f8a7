//! The core against a store that is as slow, and as unreliable, as a test wants.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Wake, Waker};

use warren_core::storage::*;
use warren_core::*;

use crate::support::*;

#[derive(Default)]
struct Gated {
    numbers: Volatile,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    holds_changes: bool,
    held: Vec<(Change, Committed)>,
    /// As JSON, to show that they can be stored.
    changes: Vec<String>,
    /// Each as its additions, with their number of queues, and its removals.
    records: Vec<String>,
    sync: Option<Result<(), StoreError>>,
    waker: Option<Waker>,
}

impl DefinitionStore for Gated {
    fn commit(&self, change: Change, committed: Committed) {
        let mut state = self.state.lock().unwrap();
        state.changes.push(serde_json::to_string(&change).unwrap());
        if state.holds_changes {
            state.held.push((change, committed))
        } else {
            committed(Ok(change))
        }
    }
}

impl MessageLog for Gated {
    fn append(&self, record: &Record<'_>) -> Sequence {
        let added =
            |it: &Addition<'_>| format!("+{}x{}", it.message.body.escape_ascii(), it.queues.len());
        let removed = record.removed.iter().map(|(_, sequence)| format!("-{}", sequence.0));
        let parts: Vec<_> = record.added.iter().map(added).chain(removed).collect();
        self.state.lock().unwrap().records.push(parts.join(" "));
        self.numbers.append(record)
    }

    fn poll_synced(&self, _: Sequence, waker: &Waker) -> Poll<Result<(), StoreError>> {
        let mut state = self.state.lock().unwrap();
        state.waker = Some(waker.clone());
        state.sync.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Gated {
    fn with_broker() -> (Arc<Self>, Arc<Broker>) {
        let store = Arc::new(Self::default());
        (store.clone(), with_guest(Broker::new(Limits::default(), store.clone(), store)))
    }

    fn sync(&self, result: Result<(), StoreError>) {
        let mut state = self.state.lock().unwrap();
        state.sync = Some(result);
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    fn records(&self) -> Vec<String> {
        mem::take(&mut self.state.lock().unwrap().records)
    }
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

fn failure() -> StoreError {
    StoreError("the disk is on fire".into())
}

#[test]
fn verdicts_wait_for_the_sync_and_keep_their_order() {
    for (sync, first) in [(Ok(()), "Routed"), (Err(failure()), "Refused")] {
        let (store, broker) = Gated::with_broker();
        let (mut client, woken) = (Tester::new(&broker), Arc::new(Flag::default()));
        client.fill("q", &[]);
        client.submit(LANE, Command::Publish(to_queue("q", "stored")));
        client.submit(LANE, Command::Publish(to_queue("nowhere", "")));
        client.submit(LANE, Command::Publish(to_queue("q", "also")));
        client.run(&woken.clone().into());
        assert!(client.seen.answers.is_empty() && !woken.0.load(Relaxed));
        assert_eq!(store.records(), ["+storedx1", "+alsox1"], "both can share one sync");

        store.sync(sync);
        assert!(woken.0.load(Relaxed));
        let expected = [first, "Unroutable", first].map(|it| format!("Ok(Published({it}))"));
        assert_eq!(
            client.answers().iter().map(|it| format!("{it:?}")).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn only_persistent_messages_in_lasting_queues_reach_the_log_and_each_only_once() {
    let (store, broker) = Gated::with_broker();
    let mut client = Tester::new(&broker);
    store.sync(Ok(()));
    let transient = DeclareQueue { durable: false, ..durable("transient") };
    for declare in
        [durable("a"), durable("b"), transient, DeclareQueue { exclusive: true, ..durable("own") }]
    {
        let binding = Binding::new(
            "amq.fanout",
            Destination::Queue(declare.name.name()),
            Pattern::dotted(""),
        );
        client.declare(declare);
        client.ok(Command::Bind(Box::new(binding), BindingOptions::default()));
    }
    for persistent in [true, false] {
        let message = Message { persistent, ..message("amq.fanout", Subject::dotted(""), "m") };
        client.ok(Command::Publish(Publish::new(message)));
    }
    assert_eq!(store.records(), ["+mx2"]);
    for queue in ["a", "transient", "own"] {
        assert_eq!(client.drain(queue).len(), 2);
    }
    client.ok(Command::PurgeQueue("b".into()));
    assert_eq!(store.records(), ["-1", "-1"]);
}

#[test]
fn a_transaction_is_one_record() {
    let (store, broker) = Gated::with_broker();
    let (mut client, transaction) = (Tester::new(&broker), Some(TransactionId(0)));
    store.sync(Ok(()));
    client.fill("in", &["job"]);
    client.fill("out", &[]);
    client.ok(consumer("in", AckMode::Always, 0));
    client.ok(Command::Settle(Settle { transaction, ..Settle::one(1, Outcome::Accept) }));
    for (queue, body) in [("out", "a"), ("nowhere", "lost"), ("out", "b")] {
        client.ok(Command::Publish(Publish { transaction, ..to_queue(queue, body) }));
    }
    client.ok(Command::Commit(TransactionId(0)));
    assert_eq!(client.drain("out"), ["a", "b"]);
    assert_eq!(store.records(), ["+jobx1", "+ax1 +bx1 -1", "-2", "-3"]);
}

#[test]
fn a_durable_declaration_exists_once_it_is_stored_and_later_commands_wait_for_it() {
    for is_stored in [true, false] {
        let (store, broker) = Gated::with_broker();
        let [mut client, mut other] = [(); 2].map(|()| Tester::new(&broker));
        store.sync(Ok(()));
        store.state.lock().unwrap().holds_changes = true;
        client.submit(LANE, Command::DeclareQueue(Box::new(durable("q"))));
        client.submit(LANE, Command::Publish(to_queue("q", "m")));
        assert!(client.answers().is_empty());
        assert_eq!(other.refusal(Command::FindQueue("q".into())), "no queue 'q' in vhost '/'");

        let (change, committed) = store.state.lock().unwrap().held.remove(0);
        committed(if is_stored { Ok(change) } else { Err(failure()) });
        match &client.answers()[..] {
            [Ok(Answer::Queue { .. }), Ok(Answer::Published(Verdict::Routed))] => {
                assert!(is_stored)
            }
            [Err(Error::Store(_))] => assert!(!is_stored),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn the_stored_changes_rebuild_what_was_durable() {
    let (store, broker) = Gated::with_broker();
    let mut client = Tester::new(&broker);
    let transient = DeclareQueue { durable: false, ..durable("transient") };
    for declare in [durable("kept"), durable("deleted"), transient] {
        let binding = Binding::new(
            "amq.direct",
            Destination::Queue(declare.name.name()),
            Pattern::dotted("k"),
        );
        client.declare(declare);
        client.ok(Command::Bind(Box::new(binding), BindingOptions::default()));
    }
    client.ok(Command::DeleteQueue { name: "deleted".into(), if_unused: false, if_empty: false });

    let copy = crate::support::broker();
    for change in &store.state.lock().unwrap().changes {
        copy.apply(serde_json::from_str(change).unwrap()).unwrap();
    }
    let mut client = Tester::new(&copy);
    client.ok(Command::Publish(Publish::new(message("amq.direct", Subject::dotted("k"), "m"))));
    assert_eq!(client.drain("kept"), ["m"]);
    for gone in ["deleted", "transient"] {
        assert!(client.refusal(Command::FindQueue(gone.into())).starts_with("no queue"));
    }
}
