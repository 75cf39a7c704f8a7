//! Gives the readers of the store's files any bytes, with checksums that are right.

use std::borrow::Cow;

use warren_core::{Encoding, QueueId};

use crate::definitions::Row;
use crate::disk::{Access, Disk};
use crate::fold::Fold;
use crate::frame::{self, Scanner};
use crate::node::raft_logs::index::Item;
use crate::record::{self, Event};
use crate::segment::Position;
use crate::simulated::SimulatedDisk;

/// A few bytes can stand for billions, which a true record would have taken as long to gather.
const MEMBERS_MAX: u64 = 1 << 12;

/// Takes `input` for a file's frames, whatever their checksums say, and reads each as every kind of
/// record. Returns how many messages it has found.
pub fn read_records(input: &[u8], encodings: &[&'static Encoding]) -> usize {
    let (mut log, mut messages) = (vec![], 0);
    for (_, body) in frame::unstamped(input).filter(|(_, body)| !body.is_empty()) {
        rmp_serde::from_slice::<Row>(body).ok();
        postcard::from_bytes::<Item<'_>>(body).ok();
        Fold::decode(body).map(|mut fold| fold.checkpoint());
        let Some((head, rest)) = record::read_head(body) else { continue };
        if let Event::Added { lasting, .. } = &head.event {
            let queue = QueueId(lasting.iter().next().unwrap_or_default());
            let message = record::read_message(rest, queue, encodings);
            if let Some((message, _)) = message {
                encodings.iter().for_each(|encoding| _ = message.properties_in(encoding));
                messages += 1;
            }
        }
        if members(&head.event) <= MEMBERS_MAX {
            frame::push(&mut log, |frame| frame.extend_from_slice(body));
        }
    }
    replay(log);
    scan(input);
    messages
}

fn members(event: &Event<'_>) -> u64 {
    match event {
        Event::Added { lasting, passing, terms, .. } => {
            terms.iter().map(|it| &it.1).chain([lasting, passing]).map(|it| it.len()).sum()
        }
        Event::Removed(_, Cow::Owned(set), _) | Event::Returned(_, Cow::Owned(set), _) => set.len(),
        _ => 0,
    }
}

/// What the log adds up to must survive a checkpoint.
fn replay(mut log: Vec<u8>) {
    let (mut fold, end) = (Fold::new(), Position { number: 1, offset: log.len() as u64 });
    frame::stamp(&mut log, end.number, 0);
    let disk = disk_with(&end.segment().to_string(), &log);
    fold.replay(&disk, end, &mut vec![]).ok();
    fold.write_checkpoint(&disk).expect("the disk has room");
    let read = Fold::read_checkpoint(&disk).expect("a checkpoint can be read back");
    let kept = |fold: &Fold, id| fold.queues.get(id).map(|queue| queue.kept.sequences.clone());
    assert_eq!((read.position, read.last_sequence), (fold.position, fold.last_sequence));
    assert!(fold.queues.keys().all(|id| kept(&read, id) == kept(&fold, id)));
}

/// Frames and damage together must cover the file.
fn scan(input: &[u8]) {
    let file = disk_with("file", input).open("file", Access::Read).expect("it exists");
    let (mut scanner, mut end) = (Scanner::new(file, 3).expect("it has a length"), 0);
    while let Some((stretch, _)) = scanner.next().expect("no read goes past the end") {
        assert!(stretch.start == end && stretch.end > end);
        end = stretch.end;
    }
    assert_eq!(end, input.len() as u64);
}

fn disk_with(name: &str, bytes: &[u8]) -> SimulatedDisk {
    let disk = SimulatedDisk::new(1 << 30);
    disk.replace(name, bytes).expect("the disk has room");
    disk
}
