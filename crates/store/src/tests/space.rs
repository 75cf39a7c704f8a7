//! Space comes back, and a full disk can be emptied.

use std::task::Waker;

use warren_core::QueueId;
use warren_core::storage::{Placement, Record};

use super::rig::*;
use crate::simulated::SimulatedDisk;
use crate::simulated::VOLUME_BYTES;

/// How many segments there are, and their bytes.
fn log_size(disk: &SimulatedDisk) -> (usize, u64) {
    let mut files = disk.files();
    files.retain(|name, _| name.ends_with(".log"));
    (files.len(), files.values().map(|bytes| bytes.len() as u64).sum())
}

#[test]
fn a_drained_or_deleted_queue_leaves_only_the_open_segment() {
    let (disk, mut rig) = Rig::new();
    rig.fill(1, 1..=200, 1000);
    rig.fill(2, 201..=400, 1000);
    rig.remove(1, 1..=200);
    rig.tidy();
    assert!((200_000..260_000).contains(&log_size(&disk).1));
    rig.store().append(&[Record::Dropped(QueueId(2))]);
    rig.write();
    rig.tidy();
    assert_eq!(log_size(&disk).0, 1);
}

#[test]
fn a_few_messages_that_stay_behind_keep_neither_space_nor_files() {
    // They are large among small ones, or small among large ones.
    for (kept_size, other_size) in [(200, 200), (0, 9000), (1000, 100)] {
        let (disk, mut rig) = Rig::new();
        for round in 0..40 {
            let first = round * 50 + 1;
            rig.fill(2, first..=first, kept_size);
            rig.fill(1, first + 1..first + 50, other_size);
            rig.remove(1, first + 1..first + 50);
            rig.tidy();
        }
        let (files, bytes) = log_size(&disk);
        let kept = 40 * (kept_size as u64 + 100);
        assert!(bytes < kept + 3 * SEGMENT_BYTES, "{bytes} bytes for {kept}");
        assert!(files <= 25, "{files} files");
        drop(rig);
        assert_eq!(Rig::open(&disk).unwrap().recovered_labels(2), all_of((1..2000).step_by(50)));
    }
}

#[test]
fn messages_that_only_spared_memory_are_gone_after_a_restart_and_so_is_their_space() {
    let (disk, mut rig) = Rig::new();
    for label in 1..=100 {
        rig.store().append(&[Record::Added(&message(label, 1000), &[placement(1, label, false)])]);
        rig.write();
    }
    rig.tidy();
    assert_eq!(rig.read(1, &[1, 100]).unwrap(), all_of([1, 100]));
    drop(rig);
    let mut rig = Rig::open(&disk).unwrap();
    assert!(rig.recovered.queues.is_empty());
    rig.tidy();
    assert_eq!(log_size(&disk).0, 1);
}

#[test]
fn a_start_reads_no_more_for_a_larger_backlog() {
    let [small, large] = [200, 2000].map(|count| {
        let (disk, mut rig) = Rig::new();
        rig.fill(1, 1..=count, 1000);
        rig.tidy();
        drop(rig);
        disk.state().bytes_read = 0;
        let queues = Rig::open(&disk).unwrap().recovered.queues;
        assert_eq!(queues[&QueueId(1)].sequences.len(), count);
        disk.state().bytes_read
    });
    assert!(large < small + 2 * SEGMENT_BYTES, "{small} and {large} bytes");
}

#[test]
fn a_disk_that_fills_slowly_is_short_before_it_is_full() {
    let (disk, mut rig) = Rig::new();
    disk.state().capacity = VOLUME_BYTES;
    let mut last = 0;
    while rig.has_room_for(1000) {
        last += 1;
        rig.fill(1, last..=last, 1000);
    }
    assert!((64 << 10..70 << 10).contains(&(VOLUME_BYTES - disk.state().used())));
    rig.remove(1, 1..=last / 2);
    rig.tidy();
    assert!(rig.has_room_for(1000));
}

#[test]
fn what_is_handed_in_counts_against_the_room_before_it_is_written() {
    let (disk, mut rig) = Rig::new();
    disk.state().capacity = VOLUME_BYTES;
    assert!(rig.has_room_for(500_000) && !rig.has_room_for(1_000_000));
    rig.publish(1, 1, 500_000);
    assert!(rig.store().poll_room(500_000, Waker::noop()).is_pending());
    assert!(rig.store().poll_room(1000, Waker::noop()).is_ready());
}

#[test]
fn a_wide_fan_out_brings_the_next_checkpoint_forward() {
    let (disk, mut rig) = Rig::new();
    let before = disk.files()["checkpoint"].clone();
    let marks = warren_core::Marks::default();
    let everywhere =
        (1..=5000).map(|id| Placement { marks: marks.clone(), ..placement(id, 1, true) });
    rig.store().append(&[Record::Added(&message(1, 0), &Vec::from_iter(everywhere))]);
    rig.write();
    assert!(log_size(&disk).1 < 300);
    rig.tidy();
    assert_ne!(disk.files()["checkpoint"], before);
}

#[test]
fn the_reserve_lets_consumers_empty_a_disk_that_another_program_filled() {
    let (disk, mut rig) = Rig::new();
    assert!(rig.has_room_for(1));
    rig.fill(1, 1..=300, 1000);
    let used = disk.state().used();
    disk.state().capacity = used;
    rig.fill(1, 301..=310, 1000);
    assert!(rig.store().poll_room(1, Waker::noop()).is_pending(), "without a review");
    drop(rig);

    let mut rig = Rig::open(&disk).unwrap();
    assert_eq!(rig.recovered_labels(1), all_of(1..=310));
    assert!(!rig.has_room_for(1));
    rig.remove(1, (1..=310).filter(|label| label % 10 != 0));
    rig.tidy();
    assert!(rig.has_room_for(1));
    assert_eq!(disk.files()["reserve"].len(), 64 << 10);
}

#[test]
fn small_batches_replace_zeros_which_neither_a_stop_nor_a_crash_keeps() {
    for is_stopped in [true, false] {
        let (disk, mut rig) = Rig::new();
        rig.fill(1, 1..=5, 100);
        assert!(log_size(&disk).1 < SEGMENT_BYTES / 4, "a few batches are no run");
        rig.fill(1, 6..=20, 100);
        assert_eq!(log_size(&disk), (1, SEGMENT_BYTES));
        let records = rig.parts.shared.catalog.lock().end.offset;
        if is_stopped {
            rig.parts.writer.finish().unwrap();
            assert!(log_size(&disk).1 < records + 100);
        }
        assert_eq!(crate::check::examine(&disk).unwrap().report.torn_bytes, 0);
        assert_eq!(Rig::open(&disk).unwrap().recovered_labels(1), all_of(1..=20));
        assert!(log_size(&disk).1 < records + 100);
    }
}
