//! Damage is never passed over, and a repair keeps all that is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use warren_core::QueueId;
use warren_core::storage::{Edit, NumberSet, Record};

use super::rig::*;
use crate::check::{examine, repair_on};
use crate::disk::{Access, Disk};
use crate::simulated::SimulatedDisk;
use crate::{Damage, Error, Loss, Report};

const FIRST: &str = "0000000001-0.log";

type Files = BTreeMap<String, Vec<u8>>;

/// Queue 1 holds 11 to 100: some before the checkpoint, some after it, and some in the open segment.
fn killed() -> Files {
    let (disk, mut rig) = Rig::new();
    rig.fill(1, 1..=40, 500);
    rig.remove(1, 1..=10);
    rig.parts.keeper.finish().unwrap();
    rig.fill(1, 41..=100, 500);
    // So that the newest file ends with its last record.
    rig.parts.writer.finish().unwrap();
    disk.files()
}

fn copy(files: &Files) -> SimulatedDisk {
    SimulatedDisk::with_files(files, AMPLE_BYTES)
}

fn refusal(disk: &SimulatedDisk) -> Damage {
    let before = disk.files();
    match Rig::open(disk) {
        Err(Error::Damage(damage)) if disk.files() == before => damage,
        other => panic!("{:?}", other.map(|_| "it opened")),
    }
}

/// Returns the report, and what queue 1 holds afterwards.
fn repair(disk: &SimulatedDisk) -> (Report, Vec<u64>) {
    let before = disk.files();
    let checked = examine(disk).unwrap().report;
    assert!(disk.files() == before, "a check changes nothing");
    let report = repair_on(Arc::new(disk.clone())).unwrap();
    assert_eq!((&checked.damage, &checked.losses), (&report.damage, &report.losses));
    assert_eq!(examine(disk).unwrap().report.damage, []);

    let mut rig = Rig::open(disk).unwrap();
    let labels = Vec::from_iter(rig.recovered_labels(1).into_iter().map(Result::unwrap));
    rig.fill(2, 1000..1050, 500);
    rig.tidy();
    assert_eq!(Rig::open(disk).unwrap().recovered_labels(1), all_of(labels.clone()));
    (report, labels)
}

#[test]
fn a_flipped_bit_anywhere_in_the_log_stops_the_start_and_costs_at_most_one_message() {
    let files = killed();
    let segments = Vec::from_iter(files.iter().filter(|(name, _)| name.ends_with(".log")));
    assert_eq!(segments.len(), 4);
    for (place, (name, bytes)) in segments.into_iter().enumerate() {
        // The last record of all says that the rest is synced, and can be torn itself.
        let len = bytes.len() - if place == 3 { 14 } else { 0 };
        for offset in (0..len).step_by(311).chain([len - 1]) {
            let disk = copy(&files);
            disk.flip(name, offset);
            let Damage::At { file, offset: at } = refusal(&disk) else { panic!("{name} {offset}") };
            assert!(file == *name && (at..at + 640).contains(&(offset as u64)), "{name} {offset}");

            let (report, labels) = repair(&disk);
            assert_eq!(report.damage, [Damage::At { file, offset: at }]);
            assert_eq!(disk.files()[&report.set_aside[0]].len(), bytes.len());
            let lost = (11..=100).filter(|label| !labels.contains(label)).count();
            assert!(
                lost <= 1 && labels.is_sorted() && labels.len() == 90 - lost,
                "{name} {offset}"
            );
            assert!(lost == 0 || !report.losses.is_empty(), "{name} {offset}");
            assert_eq!(report.messages, labels.len() as u64);
        }
    }
}

#[test]
fn a_torn_tail_is_no_damage() {
    let files = killed();
    let (name, bytes) = files.iter().rfind(|(name, _)| name.ends_with(".log")).unwrap();
    // A body may hold valid records, but they are valid only where they were written.
    for (tail, last) in [(bytes.len() - 20, 99), (bytes.len() - 3, 100), (2 * bytes.len(), 100)] {
        let disk = copy(&files);
        disk.replace(name, &bytes.repeat(2)[..tail]).unwrap();
        let report = examine(&disk).unwrap().report;
        assert!(report.damage.is_empty() && report.torn_bytes > 0);
        assert_eq!(Rig::open(&disk).unwrap().recovered_labels(1), all_of(11..=last));
        assert_eq!(examine(&disk).unwrap().report.torn_bytes, 0);
    }
}

#[test]
fn any_file_that_is_missing_or_cut_short_stops_the_start_and_the_rest_is_salvaged() {
    let files = killed();
    let open_segment = files.keys().rfind(|name| name.ends_with(".log")).unwrap();
    for (name, bytes) in files.iter().filter(|(name, _)| *name != "reserve") {
        for len in [None, Some(0), Some(bytes.len() / 3)] {
            let disk = copy(&files);
            match len {
                None => disk.remove(name).unwrap(),
                // That is what a crash does.
                Some(_) if name == open_segment => continue,
                Some(len) => disk.open(name, Access::Write).unwrap().set_len(len as u64).unwrap(),
            }
            assert!(refusal(&disk).to_string().starts_with(name), "{name} {len:?}");
            let (report, labels) = repair(&disk);
            assert!(report.damage[0].to_string().starts_with(name), "{name} {len:?}");
            let lost = (11..=100).filter(|label| !labels.contains(label)).count();
            assert!(lost <= if name.ends_with(".log") { 28 } else { 0 }, "{name} {len:?}");
            assert!(labels.is_sorted() && BTreeSet::from_iter(&labels).len() == labels.len());
            assert!(name == "format" || !report.losses.is_empty(), "{name} {len:?}");
        }
    }
}

#[test]
fn damaged_definitions_are_salvaged_and_a_lost_queue_keeps_its_messages() {
    let files = killed();
    let disk = copy(&files);
    let database = &files["definitions.redb"];
    for offset in memchr::memmem::find_iter(database, b"name\xa2q1") {
        disk.flip("definitions.redb", offset);
    }
    assert!(matches!(refusal(&disk), Damage::Within { .. }));
    let (report, labels) = repair(&disk);
    assert_eq!(report.losses, [Loss::Definitions, Loss::Queue("recovered-1".into())]);
    assert_eq!(labels, Vec::from_iter(11..=100));
    let recovered = Rig::open(&disk).unwrap().recovered;
    assert!(recovered.definitions.contains(&queue(2)) && recovered.last_queue_id == 2);
}

#[test]
fn a_repair_does_not_keep_the_ack_of_a_transaction_whose_message_is_lost() {
    let (disk, mut rig) = Rig::new();
    rig.fill(1, 1..=1, 100);
    let (result, placements) = (message(0x4242, 100), [placement(2, 0x4242, true)]);
    let ack = NumberSet::from_iter([1]);
    rig.store()
        .append(&[Record::Added(&result, &placements), Record::Removed(QueueId(1), &ack, 0)]);
    rig.write();
    let offset = memchr::memmem::find(&disk.files()[FIRST], &result.body).unwrap();
    drop(rig);
    disk.flip(FIRST, offset);
    assert_eq!(repair(&disk).1, [1]);
}

#[test]
fn old_damage_is_reported_when_it_is_read_and_keeps_its_segment_from_being_rewritten() {
    let (disk, mut rig) = Rig::new();
    rig.fill(1, 1..=400, 500);
    rig.parts.keeper.finish().unwrap();
    drop(rig);
    let first = &disk.files()[FIRST];
    disk.flip(FIRST, memchr::memmem::find(first, &message(5, 500).body).unwrap());
    // Its index too, which costs no message.
    disk.flip("0000000002-0.log", disk.files()["0000000002-0.log"].len() - 1);

    let mut rig = Rig::open(&disk).unwrap();
    let mut labels = rig.recovered_labels(1);
    assert!(labels.remove(4).unwrap_err().starts_with("0000000001-0.log is damaged at offset "));
    assert_eq!(labels, all_of((1..=400).filter(|&label| label != 5)));
    rig.remove(1, (1..=400).filter(|label| label % 5 != 0));
    rig.tidy();
    assert!(disk.files().contains_key(FIRST) && !disk.files().contains_key("0000000003-0.log"));
    drop(rig);

    let (report, labels) = repair(&disk);
    assert_eq!(report.losses, [Loss::Messages { vhost: "/".into(), queue: "q1".into(), count: 1 }]);
    assert_eq!(labels, Vec::from_iter((10..=400).step_by(5)));
}

#[test]
fn a_repair_that_is_cut_short_can_be_run_again() {
    let (files, mut rng) = (killed(), fastrand::Rng::with_seed(1));
    for life in 1.. {
        let disk = copy(&files);
        disk.flip("0000000003-0.log", 5000);
        disk.remove("checkpoint").unwrap();
        disk.flip("definitions.redb", 0);
        disk.sync().unwrap();
        for name in ["0000000003-0.log", "definitions.redb"] {
            disk.open(name, Access::Write).unwrap().sync().unwrap();
        }
        disk.state().life = Some(life);
        let is_done = repair_on(Arc::new(disk.clone())).is_ok();
        disk.cut_power(&mut rng);
        disk.state().life = None;
        assert_eq!(repair(&disk).1.len(), 89, "after {life} calls");
        if is_done {
            return;
        }
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let disk = copy(&killed());
    disk.replace("format", b"999\n").unwrap();
    disk.remove("reserve").unwrap();
    let before = disk.files();
    assert!(matches!(Rig::open(&disk), Err(Error::Newer(999))));
    assert!(matches!(repair_on(Arc::new(disk.clone())), Err(Error::Newer(999))));
    assert!(disk.files() == before);
}

#[test]
fn an_older_copy_of_the_definitions_is_damage() {
    let (disk, mut rig) = Rig::new();
    let older = disk.files()["definitions.redb"].clone();
    rig.store().define(vec![Edit::Put(queue(3))]);
    rig.fill(3, 1..=5, 100);
    drop(rig);
    disk.replace("definitions.redb", &older).unwrap();
    assert!(refusal(&disk).to_string().ends_with("it has revision 2, and the log knows of 3"));
    assert_eq!(repair(&disk).0.losses, [Loss::Definitions, Loss::Queue("recovered-3".into())]);
    assert_eq!(Rig::open(&disk).unwrap().recovered_labels(3), all_of(1..=5));
}

#[test]
fn without_a_checkpoint_a_log_of_only_rewritten_segments_is_salvaged() {
    let (disk, mut rig) = Rig::new();
    rig.fill(1, 1..=200, 500);
    // One batch, so large that it seals its segment and leaves the open one empty.
    rig.publish(1, 201, 20_000);
    rig.remove(1, (1..=201).filter(|label| label % 10 != 0));
    rig.tidy();
    drop(rig);
    assert!(disk.files().iter().all(|(name, bytes)| !name.ends_with("-0.log") || bytes.is_empty()));
    disk.flip("checkpoint", 20);
    assert_eq!(repair(&disk).1, Vec::from_iter((10..=200).step_by(10)));
}

#[test]
fn definitions_that_were_copied_alone_start_a_new_folder() {
    let mut files = killed();
    files.retain(|name, _| name == "definitions.redb");
    assert_eq!(Rig::open(&copy(&files)).unwrap().recovered.definitions, [queue(1), queue(2)]);
}
