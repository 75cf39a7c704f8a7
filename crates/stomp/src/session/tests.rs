//! Frames sent without waiting, and the exact frames that come back.

use std::sync::Arc;

use warren_core::{Broker, Change};
use warren_transport::testing::{Harness, broker, broker_that_cannot_store};

use super::*;

struct Legacy(Harness<StompSession>);

impl Legacy {
    fn new(broker: &Arc<Broker>, version: &str) -> Self {
        let mut client = Self(Harness::new(broker));
        assert!(
            client.send(&[&format!("CONNECT accept-version:{version}")])[0]
                .starts_with("CONNECTED")
        );
        client
    }

    /// Each frame is a command and headers with spaces between them. It has no body.
    fn send(&mut self, frames: &[&str]) -> Vec<String> {
        let wire: String = frames.iter().map(|frame| frame.replace(' ', "\n") + "\n\n\0").collect();
        let written = String::from_utf8(self.0.send(wire.as_bytes())).unwrap();
        written.split_terminator("\0\n").map(str::to_owned).collect()
    }
}

fn header<'a>(frame: &'a str, name: &str) -> Option<&'a str> {
    frame.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

#[test]
fn a_host_that_names_no_vhost_means_the_default_only_if_it_looks_like_a_host() {
    let broker = broker();
    broker.apply(Change::AddVhost("shop.example".into())).unwrap();
    let permit = warren_core::RuleChange::Permit {
        user: "guest".into(),
        permission: warren_core::Permission::full(),
    };
    broker.apply(permit.in_vhost("shop.example")).unwrap();
    let answer = |host: &str| {
        let frames = [&format!("CONNECT host:{host}"), "SUBSCRIBE destination:/amq/queue/none"];
        Legacy(Harness::new(&broker)).send(&frames).pop().unwrap()
    };
    for host in ["/", "localhost", "mq.example.org", "10.0.0.1", "::1"] {
        assert!(answer(host).contains("in vhost '/'"), "{host}");
    }
    assert!(answer("shop.example").contains("in vhost 'shop.example'"));
    assert!(answer("tenant").contains("Virtual host 'tenant' access denied"));
}

#[test]
fn an_error_names_its_frames_receipt_and_nothing_after_it_takes_effect() {
    let broker = broker();
    let answers = Legacy::new(&broker, "1.2").send(&[
        "SEND destination:/queue/q n:1 receipt:first",
        "SEND destination:/exchange/missing receipt:second",
        "SEND destination:/queue/q n:3 receipt:third",
    ]);
    let summary: Vec<_> =
        answers.iter().map(|it| (header(it, "receipt-id"), header(it, "message"))).collect();
    assert_eq!(summary, [(Some("first"), None), (Some("second"), Some("not_found"))]);
    let queued = Legacy::new(&broker, "1.2").send(&["SUBSCRIBE id:0 destination:/queue/q"]);
    assert_eq!(queued.iter().map(|it| header(it, "n")).collect::<Vec<_>>(), [Some("1")]);
}

#[test]
fn a_skipped_frame_is_answered_in_its_turn_and_leaves_nothing_behind() {
    let answers = Legacy::new(&broker(), "1.2").send(&[
        "SEND destination:/topic/t receipt:before",
        "SUBSCRIBE id:0 destination:/queue/q x-max-length:many receipt:skipped",
        "SUBSCRIBE id:0 destination:/amq/queue/q receipt:after",
    ]);
    let summary: Vec<_> = answers
        .iter()
        .map(|it| (header(it, "receipt-id").unwrap(), header(it, "message")))
        .collect();
    let expected =
        [("before", None), ("skipped", Some("Processing error")), ("after", Some("not_found"))];
    assert_eq!(summary, expected);
    assert_eq!(header(&answers[1], "detail"), Some("'many' is not a valid 'x-max-length'"));
}

#[test]
fn open_transactions_are_limited() {
    let mut client = Legacy::new(&broker(), "1.2");
    for number in 0..1024 {
        assert!(client.send(&[&format!("BEGIN transaction:{number}")]).is_empty());
    }
    assert!(client.send(&["BEGIN transaction:more"])[0].ends_with("1024 open transactions"));
}

#[test]
fn receipts_that_wait_for_a_commit_are_limited() {
    let mut client = Legacy::new(&broker(), "1.2");
    let send = format!("SEND destination:/topic/t transaction:t receipt:{}", "r".repeat(1024));
    // The second BEGIN drops the first one's receipts, and makes room.
    for _ in 0..2 {
        client.send(&["BEGIN transaction:t"]);
        (0..16 << 10).for_each(|_| assert!(client.send(&[&send]).is_empty()));
    }
    assert!(client.send(&[&send])[0].ends_with("bytes of receipts that wait for a commit"));
}

#[test]
fn a_cumulative_ack_spares_other_subscriptions() {
    let broker = broker();
    let mut client = Legacy::new(&broker, "1.2");
    client.send(&[
        "SUBSCRIBE id:a destination:/queue/a ack:client",
        "SUBSCRIBE id:b destination:/queue/b ack:client",
    ]);
    let messages = client.send(&[
        "SEND destination:/queue/a",
        "SEND destination:/queue/b",
        "SEND destination:/queue/a",
    ]);
    client.send(&[&format!("ACK id:{}", header(&messages[2], "ack").unwrap()), "DISCONNECT"]);
    let left = Legacy::new(&broker, "1.2")
        .send(&["SUBSCRIBE destination:/queue/a", "SUBSCRIBE destination:/queue/b"]);
    assert_eq!(
        left.iter().map(|it| header(it, "destination")).collect::<Vec<_>>(),
        [Some("/queue/b")]
    );
}

#[test]
fn a_publisher_cannot_set_the_headers_of_the_frame() {
    let send =
        "SEND destination:/topic/t receipt:r subscription:x ack:x redelivered:x retained:x mine:x";
    let answers =
        Legacy::new(&broker(), "1.2").send(&["SUBSCRIBE id:0 destination:/topic/t", send]);
    let forged: Vec<_> =
        answers[1].lines().filter(|line| line.ends_with(":x") || *line == "receipt:r").collect();
    assert_eq!(forged, ["mine:x"]);
}

#[test]
fn each_version_gets_a_header_in_its_own_escaping() {
    let broker = broker();
    let subscribers = ["1.0", "1.1", "1.2"].map(|version| {
        let mut subscriber = Legacy::new(&broker, version);
        subscriber.send(&["SUBSCRIBE id:0 destination:/topic/t"]);
        subscriber
    });
    Legacy::new(&broker, "1.1").send(&[r"SEND destination:/topic/t k:a\cb\\c"]);
    let values = subscribers.map(|mut it| header(&it.send(&[])[0], "k").unwrap().to_owned());
    assert_eq!(values, [r"a:b\c", r"a\cb\\c", r"a\cb\\c"]);
}

#[test]
fn a_message_that_cannot_be_stored_gets_an_error_instead_of_its_receipt() {
    let mut client = Legacy::new(&broker_that_cannot_store(), "1.2");
    let answers = client.send(&["SEND destination:/topic/kept persistent:true receipt:r"]);
    assert_eq!(
        answers.iter().map(|it| header(it, "message")).collect::<Vec<_>>(),
        [Some("Message refused")]
    );
}
