//! The parts of a node's folder.

use warren_core::QueueId;
use warren_core::storage::Record;

use crate::node::Volume;
use crate::{Error, LogEdit, NodeFolder, Options, SimulatedVolume};

fn folder(volume: &SimulatedVolume) -> NodeFolder {
    NodeFolder::simulated(volume.clone(), Options { encodings: vec![], free_bytes_min: Some(0) })
        .unwrap()
}

#[test]
fn raft_entries_of_any_size_come_back_whole() {
    let logs = folder(&SimulatedVolume::default()).raft_logs().unwrap();
    let entry = |len: usize| Vec::from_iter((0..len).map(|place| (place % 251) as u8));
    let entries = [1, 65_436, 65_437, 300_000, 200_000].map(entry);
    let append =
        |(index, entry): (u64, &Vec<u8>)| LogEdit::Append { log: 1, index, entry: entry.clone() };
    logs.write((0..).zip(&entries).map(append).collect()).unwrap();
    assert_eq!(logs.read(1, 0..9, usize::MAX).unwrap(), entries);
    assert_eq!(logs.read(1, 3..9, 100).unwrap(), entries[3..4]);
    logs.write(vec![LogEdit::Remove { log: 1, indexes: 4..u64::MAX }]).unwrap();
    assert_eq!([1, 2].map(|log| logs.last(log).unwrap()), [Some(entries[3].clone()), None]);
}

#[test]
fn an_export_fails_rather_than_pass_damage_on() {
    let volume = SimulatedVolume::default();
    let replica = folder(&volume).replica("group", true).unwrap();
    let (_, mut draft) = replica.contents().unwrap();
    draft.push(&[Record::Opened(QueueId(1))]);
    replica.apply(&[&draft.take()], vec![1]);
    let (_, mut export) = replica.export().unwrap();
    let segment = volume
        .folder("group")
        .unwrap()
        .require("0000000001-0.log", crate::disk::Access::Write)
        .unwrap();
    segment.write_at(b"?", 5).unwrap();
    assert!(matches!(export.next_chunk(), Err(Error::Damage(_))));
}
