use warren_core::*;

use crate::support::*;

const TX: TransactionId = TransactionId(7);

fn publish_in(transaction: TransactionId, queue: &str, body: &str) -> Command {
    Command::Publish(Publish {
        transaction: Some(transaction),
        mandatory: true,
        ..to_queue(queue, body)
    })
}

fn ack_in_transaction(deliveries: Selection) -> Command {
    Command::Settle(Settle { deliveries, outcome: Outcome::Accept, transaction: Some(TX) })
}

#[test]
fn publishes_appear_at_commit_and_unroutable_ones_come_back() {
    let mut client = Tester::new(&broker());
    client.fill("q", &[]);
    client.ok(publish_in(TX, "q", "kept"));
    client.ok(publish_in(TransactionId(8), "q", "dropped"));
    client.ok(publish_in(TX, "nowhere", "returned"));
    assert_eq!(client.depth("q"), 0);
    client.ok(Command::Rollback(TransactionId(8)));
    let Answer::Committed { returned } = client.ok(Command::Commit(TX)) else { panic!() };
    assert_eq!(returned.iter().map(|it| &*it.body).collect::<Vec<_>>(), [b"returned"]);
    assert_eq!(client.drain("q"), ["kept"]);
}

#[test]
fn an_ack_frees_credit_only_at_commit_and_can_be_given_again_after_a_rollback() {
    let mut client = Tester::new(&broker());
    client.fill("q", &["1", "2", "3", "4", "5"]);
    client.ok(consumer("q", AckMode::Always, 2));
    assert_eq!(client.bodies(), ["1", "2"]);
    client.ok(ack_in_transaction(Selection::ConsumerUpTo(2)));
    client.ok(Command::Rollback(TX));
    client.ok(ack_in_transaction(Selection::ConsumerUpTo(2)));
    assert_eq!(client.bodies(), NONE);
    client.ok(Command::Commit(TX));
    assert_eq!(client.bodies(), ["3", "4"]);

    client.ok(ack_in_transaction(Selection::All));
    client.ok(Command::CloseLane);
    assert_eq!(client.drain("q"), ["3!", "4!", "5"]);
}

#[test]
fn open_transactions_are_bounded() {
    let limits = Limits { transaction_bytes_max: 10_000, ..Limits::default() };
    let (mut client, body) =
        (Tester::new(&with_guest(Broker::in_memory(limits))), "x".repeat(6_000));
    for end in [Command::Commit(TX), Command::Rollback(TX), Command::CloseLane, Command::Barrier] {
        client.ok(publish_in(TX, "q", &body));
        let refusal = client.refusal(publish_in(TX, "q", &body));
        assert_eq!(refusal, "open transactions hold more than the limit of 10000 bytes");
        client.ok(end);
    }
}
