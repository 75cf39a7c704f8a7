//! Which arguments are refused, and which declarations mean the same.

use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

fn declare(arguments: serde_json::Value) -> Command {
    Command::DeclareQueue(Box::new(with("q", arguments)))
}

#[test]
fn a_wrong_value_is_refused_with_its_name_and_what_was_expected() {
    let cases = [
        (json!({"x-message-ttl": -1}), "x-message-ttl", "from 0 to 315360000000, got -1"),
        (json!({"x-message-ttl": "5"}), "x-message-ttl", "got \"5\""),
        (json!({"x-expires": 0}), "x-expires", "from 1 to"),
        (json!({"x-max-length": 1.5}), "x-max-length", "an integer of 0 or more, got 1.5"),
        (json!({"x-max-priority": 256}), "x-max-priority", "from 0 to 255"),
        (
            json!({"x-overflow": "drop"}),
            "x-overflow",
            "drop-head, reject-publish, reject-publish-dlx",
        ),
        (json!({"x-queue-type": "lazy"}), "x-queue-type", "classic, quorum, stream"),
        (json!({"x-dead-letter-exchange": 7}), "x-dead-letter-exchange", "a string"),
        (
            json!({"x-dead-letter-routing-key": "k"}),
            "x-dead-letter-routing-key",
            "needs x-dead-letter-exchange",
        ),
        (
            json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": ".".repeat(4096)}),
            "x-dead-letter-routing-key",
            "4097 words",
        ),
        (json!({"x-single-active-consumer": 1}), "x-single-active-consumer", "a boolean"),
        (
            json!({"x-delayed-retry-type": "all"}),
            "x-delayed-retry-type",
            "needs x-delayed-retry-min",
        ),
        (json!({"x-message-deduplication": true, "x-cache-size": 0}), "x-cache-size", "1 or more"),
        (json!({"x-max-age": "1h"}), "x-max-age", "only for streams"),
        (json!({"x-queue-type": "stream", "x-max-age": "1é"}), "x-max-age", "Y, M, D, h, m, s"),
        (json!({"x-queue-type": "stream", "x-expires": 1}), "x-expires", "not for streams"),
    ];
    let mut world = World::new(false);
    for (arguments, name, expected) in cases {
        let refusal = world.client.refusal(declare(arguments));
        let start = format!("invalid arg '{name}' for queue 'q' in vhost '/': ");
        assert!(refusal.starts_with(&start) && refusal.contains(expected), "{refusal}");
    }
    assert!(!world.exists("q"));
}

#[test]
fn exchanges_and_consumers_refuse_wrong_values_too() {
    let mut world = World::new(false);
    world.queue("q", json!({}));
    world.queue("s", json!({"x-queue-type": "stream"}));
    let consumer = |queue, arguments| consumer_with(queue, "c", 0, table(arguments));
    let cases = [
        (exchange("x", "x-delayed-message", json!({})), "x-delayed-type"),
        (
            exchange("x", "x-delayed-message", json!({"x-delayed-type": "x-delayed-message"})),
            "x-delayed-type",
        ),
        (exchange("x", "fanout", json!({"alternate-exchange": true})), "alternate-exchange"),
        (exchange("x", "x-consistent-hash", json!({"hash-property": "type"})), "hash-property"),
        (exchange("x", "x-message-deduplication", json!({"x-cache-ttl": "1"})), "x-cache-ttl"),
        (consumer("q", json!({"x-priority": "high"})), "x-priority"),
        (consumer("q", json!({"x-stream-offset": 0})), "x-stream-offset"),
        (consumer("s", json!({"x-stream-offset": "middle"})), "x-stream-offset"),
    ];
    for (command, name) in cases {
        let refusal = world.client.refusal(command);
        assert!(refusal.starts_with(&format!("invalid arg '{name}'")), "{refusal}");
    }
}

#[test]
fn naming_a_default_or_an_unknown_argument_changes_nothing() {
    let mut world = World::new(false);
    world.queue("q", json!({"x-message-ttl": 5}));
    let defaults = json!({
        "x-message-ttl": 5, "x-queue-type": "classic", "x-overflow": "drop-head", "x-max-priority": 0,
        "x-single-active-consumer": false, "x-message-deduplication": false, "x-queue-mode": "lazy",
    });
    world.queue("q", defaults);
    assert_eq!(
        world.client.refusal(declare(json!({}))),
        "inequivalent arg 'x-message-ttl' for queue 'q' in vhost '/': received none but current is '5'"
    );
}

#[test]
fn quorum_queues_and_streams_must_last() {
    let mut world = World::new(false);
    for kind in ["quorum", "stream"] {
        let queue = || with("q", json!({"x-queue-type": kind}));
        for (declare, property) in [
            (DeclareQueue { durable: false, ..queue() }, "non-durable"),
            (DeclareQueue { exclusive: true, ..queue() }, "exclusive-owner"),
            (DeclareQueue { auto_delete: true, ..queue() }, "auto-delete"),
        ] {
            let refusal = world.client.refusal(Command::DeclareQueue(Box::new(declare)));
            assert_eq!(
                refusal,
                format!("invalid property '{property}' for queue 'q' in vhost '/'")
            );
        }
    }
    world.queue("q", json!({"x-queue-type": "quorum"}));
    world.publish(Message { persistent: false, ..to("q", "transient") });
    world.restart(0);
    assert_eq!(world.drain("q"), ["transient"]);
}
