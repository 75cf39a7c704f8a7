//! Queues that are read without being emptied.

use serde_json::json;
use warren_core::*;

use crate::support::*;
use crate::world::*;

fn stream(mut arguments: serde_json::Value) -> World {
    let mut world = World::new(false);
    arguments["x-queue-type"] = "stream".into();
    world.queue("s", arguments);
    world
}

fn reader(world: &World, start: impl Into<Value>, prefetch: u32) -> Tester {
    let mut reader = Tester::new(&world.broker);
    reader.ok(consumer_with("s", "r", prefetch, Table::from_iter([(STREAM_OFFSET, start)])));
    reader
}

/// Each body must be its own offset.
fn offsets(reader: &mut Tester) -> Vec<u64> {
    let offset = |got: Got| {
        let offset = got.body.trim().parse().unwrap();
        assert_eq!(got.stamp, Some(Stamp::StreamOffset(offset)));
        offset
    };
    reader.deliveries().into_iter().map(offset).collect()
}

fn append(world: &mut World, offsets: std::ops::Range<u64>) {
    offsets.for_each(|it| {
        _ = world.publish(Message { persistent: false, ..to("s", &format!("{it:100}")) })
    });
}

#[test]
fn a_reader_starts_where_it_asks_before_and_after_a_restart() {
    let mut world = stream(json!({"x-stream-max-segment-size-bytes": 300}));
    for offset in 0..10 {
        append(&mut world, offset..offset + 1);
        world.wait(1000);
    }
    let second = |count| Value::Timestamp(START.0 / 1000 + count);
    let cases = [
        ("first".into(), 0),
        ("last".into(), 9),
        ("next".into(), 10),
        (Value::Integer(4), 4),
        (Value::Integer(99), 10),
        (second(0), 0),
        (second(7), 7),
        (second(99), 10),
        ("5s".into(), 5),
        ("1Y".into(), 0),
    ];
    for _ in 0..2 {
        for (start, first) in cases.clone() {
            assert_eq!(
                offsets(&mut reader(&world, start.clone(), 0)),
                Vec::from_iter(first..10),
                "{start:?}"
            );
        }
        world.restart(0);
    }
}

#[test]
fn a_reader_waits_for_an_offset_that_is_still_to_come() {
    let mut world = stream(json!({}));
    let mut reader = reader(&world, Value::Integer(2), 0);
    append(&mut world, 0..4);
    assert_eq!(offsets(&mut reader), [2, 3]);
}

#[test]
fn readers_go_at_their_own_pace_and_no_outcome_changes_the_stream() {
    let mut world = stream(json!({}));
    append(&mut world, 0..2);
    let (mut slow, mut fast) = (reader(&world, "first", 1), reader(&world, "next", 0));
    append(&mut world, 2..5);
    assert_eq!(offsets(&mut fast), [2, 3, 4]);
    for (offset, outcome) in (0..).zip([Outcome::Accept, Outcome::Requeue, Outcome::Reject]) {
        assert_eq!(offsets(&mut slow), [offset]);
        slow.settle(Selection::All, outcome);
    }
    drop((slow, fast));
    assert_eq!(offsets(&mut reader(&world, "first", 0)), [0, 1, 2, 3, 4]);
}

#[test]
fn retention_by_size_keeps_offsets_and_overtakes_a_slow_reader() {
    let mut world = stream(json!({"x-max-length-bytes": 16_000}));
    append(&mut world, 0..1);
    let mut slow = reader(&world, "first", 1);
    append(&mut world, 1..1000);
    world.restart(0);
    append(&mut world, 1000..2000);
    let kept = offsets(&mut reader(&world, Value::Integer(5), 0));
    assert!((150..=160).contains(&kept.len()) && kept.last() == Some(&1999), "{kept:?}");
    assert_eq!(world.client.depth("s"), kept.len());

    let mut seen = offsets(&mut slow);
    while seen.last() != Some(&999) {
        slow.settle(Selection::All, Outcome::Accept);
        seen.extend(offsets(&mut slow));
    }
    assert!(seen.is_sorted() && seen.len() < 200, "{seen:?}");
}

#[test]
fn retention_by_age_needs_no_publisher_and_offsets_go_on_after_it() {
    let mut world = stream(json!({"x-max-age": "16s"}));
    append(&mut world, 0..3);
    world.wait(10_000);
    append(&mut world, 3..5);
    world.wait(7000);
    assert_eq!(offsets(&mut reader(&world, "first", 0)), [3, 4]);
    world.wait(10_000);
    assert_eq!(world.store.inner.placements(), 0);
    world.restart(0);
    append(&mut world, 5..6);
    assert_eq!(offsets(&mut reader(&world, "first", 0)), [5]);
}

#[test]
fn a_stream_cannot_be_fetched_from_or_purged_and_its_end_cancels_its_readers() {
    let mut world = stream(json!({}));
    for command in
        [Command::Fetch { queue: "s".into(), needs_ack: false }, Command::PurgeQueue("s".into())]
    {
        assert!(world.client.refusal(command).contains("not supported by stream queues"));
    }
    append(&mut world, 0..3);
    let mut reader = reader(&world, "first", 1);
    world.client.ok(Command::DeleteQueue { name: "s".into(), if_unused: false, if_empty: false });
    assert_eq!(offsets(&mut reader), [0]);
    assert_eq!((reader.seen.cancelled.len(), world.store.inner.placements()), (1, 0));
}
