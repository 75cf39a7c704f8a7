//! What a queue knows besides its messages comes back, from the log and from a checkpoint.

use warren_core::storage::*;
use warren_core::{Death, QueueId, UnixMillis};

use super::rig::*;

#[test]
fn terms_and_notes_survive_a_restart_and_each_queue_has_its_own() {
    let (key, until) = (Key([7; 16]), UnixMillis(99));
    let terms = [
        Terms { level: 3, may_expire: true, ..Terms::default() },
        Terms { due: Some(until), key: Some(key), ..Terms::default() },
    ];
    let notes = [
        Note::SetAside(
            1,
            Aside { until, body_bytes: 16, death: Some(Death::Rejected), expiry: until },
        ),
        Note::Cached { number: 1, key, until },
        Note::Cached { number: 2, key: Key([8; 16]), until },
        Note::Uncached { number: 1 },
        Note::Chunked(Chunk { last: 1, body_bytes: 16, newest: until }),
    ];
    let mut expected = terms.map(|terms| {
        let mut kept = Kept::default();
        kept.add(1, 16);
        kept.set_terms(1, 16, terms);
        kept
    });
    notes.into_iter().for_each(|note| expected[0].note(note));

    for is_saved in [false, true] {
        let (disk, mut rig) = Rig::new();
        let placements =
            [1, 2].map(|id| Placement { terms: terms[id as usize - 1], ..placement(id, 1, true) });
        rig.store().append(&[Record::Added(&message(1, 16), &placements)]);
        rig.store().append(&notes.map(|note| Record::Noted(QueueId(1), note)));
        rig.write();
        if is_saved {
            rig.parts.keeper.finish().unwrap();
        }
        drop(rig);
        let mut found = Rig::open(&disk).unwrap().recovered.queues;
        assert_eq!([1, 2].map(|id| found.remove(&QueueId(id)).unwrap()), expected);
    }
}

#[test]
fn a_trimmed_stream_gives_its_space_back_and_remembers_its_offset() {
    let (disk, mut rig) = Rig::new();
    rig.fill(1, 1..=100, 1000);
    let chunk = Chunk { last: 100, body_bytes: 100_000, newest: UnixMillis(0) };
    rig.store().append(&[Record::Noted(QueueId(1), Note::Trimmed { chunk, first_offset: 100 })]);
    rig.write();
    rig.tidy();
    assert_eq!(disk.files().keys().filter(|name| name.ends_with(".log")).count(), 1);
    drop(rig);
    let kept = &Rig::open(&disk).unwrap().recovered.queues[&QueueId(1)];
    assert!(kept.sequences.is_empty() && !kept.is_empty());
}
