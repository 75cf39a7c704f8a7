mod seeds;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::*;

type Target = fn(&[u8]) -> usize;

#[derive(Clone, Debug)]
enum Change {
    Flip(u8),
    Write(Vec<u8>),
    Insert(Vec<u8>),
    Remove(usize),
    /// So many bytes from elsewhere.
    Repeat(Index, usize),
}

fn change() -> impl Strategy<Value = Change> {
    // Lengths and counts go wrong at their edges.
    let bytes = || vec(prop_oneof![Just(0), Just(1), Just(0x7F), Just(0xFF), any::<u8>()], 1..5);
    prop_oneof![
        (0..8_u8).prop_map(Change::Flip),
        bytes().prop_map(Change::Write),
        bytes().prop_map(Change::Insert),
        (1..40_usize).prop_map(Change::Remove),
        (any::<Index>(), 1..200_usize).prop_map(|(from, count)| Change::Repeat(from, count)),
    ]
}

fn apply(bytes: &mut Vec<u8>, (place, change): (Index, Change)) {
    let (at, len) = (place.index(bytes.len() + 1), bytes.len());
    let (removed, added) = match change {
        Change::Flip(bit) => (1, Vec::from_iter(bytes.get(at).map(|byte| byte ^ 1 << bit))),
        Change::Write(new) => (new.len(), new),
        Change::Insert(new) => (0, new),
        Change::Remove(count) => (count, vec![]),
        Change::Repeat(from, count) => {
            (0, bytes[from.index(len + 1)..].iter().take(count).copied().collect())
        }
    };
    bytes.splice(at..len.min(at + removed), added);
}

/// With `FUZZ_CORPUS`, it also leaves the seeds in that folder, for `tests/fuzz`.
fn check(name: &str, target: Target, seeds: &[Vec<u8>]) {
    if let Some(corpus) = std::env::var_os("FUZZ_CORPUS") {
        let folder = std::path::Path::new(&corpus).join(name);
        std::fs::create_dir_all(&folder).unwrap();
        for (number, seed) in seeds.iter().enumerate() {
            std::fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
        }
    }
    let understood: usize = seeds.iter().map(|seed| target(seed)).sum();
    assert!(understood > 0 && target(b"") == 0, "the seeds get nowhere");

    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    let config =
        ProptestConfig { cases: 1000, rng_seed, failure_persistence, ..Default::default() };
    let inputs = (any::<Index>(), vec((any::<Index>(), change()), 1..4));
    let outcome = TestRunner::new(config).run(&inputs, |(seed, changes)| {
        let mut input = seed.get(seeds).clone();
        changes.into_iter().for_each(|change| apply(&mut input, change));
        target(&input);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn amqp_takes_any_bytes() {
    check("amqp", amqp, &seeds::captured("amqp"));
}

#[test]
fn mqtt_takes_any_bytes() {
    check("mqtt", mqtt, &seeds::captured("mqtt"));
}

#[test]
fn stomp_takes_any_bytes() {
    check("stomp", stomp, &seeds::captured("stomp"));
}

#[test]
fn json_takes_any_bytes() {
    check("json", json, &seeds::captured("ws-json"));
}

#[test]
fn callers_take_any_bytes() {
    check("callers", callers, &seeds::answers());
}

#[test]
fn the_store_reads_any_records() {
    check("records", records, &seeds::stored());
}

#[test]
fn a_node_reads_any_frames() {
    check("nodes", nodes, &seeds::between_nodes());
}

/// Or a cluster could not be upgraded one node at a time.
#[test]
fn a_node_understands_every_frame_that_was_captured() {
    for frame in seeds::between_nodes() {
        assert_eq!(nodes(&frame), 1, "{}", frame.escape_ascii());
    }
}

/// Or the rule that they keep their connections would hold of nobody.
#[test]
fn every_bystander_gets_what_is_published() {
    let published = stomp(b"CONNECT\n\n\0SEND\ndestination:/topic/a\n\nbody\0");
    let (amqp_frames, others, connected) = (3, 3, 1);
    assert_eq!(published, amqp_frames + others + connected);
}
