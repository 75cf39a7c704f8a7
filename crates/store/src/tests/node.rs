//! The parts of a node's folder.

use std::collections::BTreeMap;
use std::iter::repeat_n;

use fastrand::Rng;
use warren_core::QueueId;
use warren_core::storage::Record;

use crate::disk::{Access, Disk};
use crate::node::Volume;
use crate::{Error, LogEdit, NodeFolder, Options, RaftLogs, SimulatedVolume};

fn folder(volume: &SimulatedVolume) -> NodeFolder {
    NodeFolder::simulated(volume.clone(), Options { encodings: vec![], free_bytes_min: Some(0) })
        .unwrap()
}

type Model = (BTreeMap<(u64, u64), Vec<u8>>, Option<Vec<u8>>);

fn committed() -> SimulatedVolume {
    let volume = SimulatedVolume::default();
    let folder = folder(&volume);
    folder.raft_logs().unwrap();
    folder.commit().unwrap();
    volume
}

fn contents(logs: &RaftLogs) -> (Vec<Vec<u8>>, Option<Vec<u8>>) {
    (
        (0..3).flat_map(|log| logs.read(log, 0..u64::MAX, usize::MAX).unwrap()).collect(),
        logs.note("vote"),
    )
}

fn expected((entries, note): &Model) -> (Vec<Vec<u8>>, Option<Vec<u8>>) {
    (entries.values().cloned().collect(), note.clone())
}

/// The first log is nearly idle, so that what it keeps has to be moved.
fn random_edit((entries, note): &mut Model, rng: &mut Rng) -> LogEdit {
    let log = if rng.u8(..100) == 0 { 0 } else { rng.u64(1..3) };
    let next = entries.range((log, 0)..(log + 1, 0)).next_back().map_or(0, |it| it.0.1 + 1);
    let bytes = Vec::from_iter(repeat_n(rng.u8(..), rng.usize(1..3000)));
    let indexes = match rng.u8(..40) {
        0 => {
            *note = Some(bytes).filter(|_| rng.bool());
            return LogEdit::Note { name: "vote".into(), value: note.clone() };
        }
        1 => next.saturating_sub(2)..u64::MAX,
        2..6 => 0..next.saturating_sub(3),
        _ => {
            entries.insert((log, next), bytes.clone());
            return LogEdit::Append { log, index: next, entry: bytes };
        }
    };
    entries.retain(|key, _| key.0 != log || !indexes.contains(&key.1));
    LogEdit::Remove { log, indexes }
}

#[test]
fn raft_logs_keep_all_or_none_of_a_batch_through_a_power_cut_at_any_call() {
    for seed in 0..20 {
        let (mut rng, mut volume, mut safe) = (Rng::with_seed(seed), committed(), Model::default());
        for _ in 0..15 {
            let (logs, mut tried) = (folder(&volume).raft_logs().unwrap(), safe.clone());
            volume.fail_after(rng.usize(..300));
            while logs
                .write((0..rng.usize(1..4)).map(|_| random_edit(&mut tried, &mut rng)).collect())
                .is_ok()
            {
                safe = tried.clone();
            }
            volume = volume.after_power_cut(rng.u64(..));
            let found = contents(&folder(&volume).raft_logs().unwrap());
            safe = if found == expected(&tried) { tried } else { safe };
            assert!(found == expected(&safe), "seed {seed}");
        }
        let files = volume.folder("").unwrap().list().unwrap();
        let live: usize = safe.0.values().map(Vec::len).sum();
        assert!(files.iter().filter(|it| it.0.starts_with("raft.0")).count() <= 10 + live / 4096);
    }
}

#[test]
fn raft_logs_that_have_lost_anything_are_damaged() {
    let harms: [fn(&dyn Disk, &str, u64); 3] = [
        |disk, name, _| disk.remove(name).unwrap(),
        |disk, name, len| disk.require(name, Access::Write).unwrap().set_len(len).unwrap(),
        |disk, name, len| disk.require(name, Access::Write).unwrap().write_at(b"?", len).unwrap(),
    ];
    for (number, harm, len) in (1..=3)
        .flat_map(|number| harms.map(|it| (number, it)))
        .flat_map(|(number, harm)| [0, 9000].map(|len| (number, harm, len)))
    {
        let volume = committed();
        let logs = folder(&volume).raft_logs().unwrap();
        for index in 0..6 {
            logs.write(vec![LogEdit::Append { log: 1, index, entry: vec![1; 10_000] }]).unwrap();
        }
        assert_eq!(logs.read(1, 2..6, 15_000).unwrap().len(), 2);
        harm(&*volume.folder("").unwrap(), &format!("raft.{number:010}"), len);
        assert!(matches!(folder(&volume).raft_logs(), Err(Error::Damage(_))), "{number} {len}");
    }
}

#[test]
fn an_export_fails_rather_than_pass_damage_on() {
    let volume = SimulatedVolume::default();
    let replica = folder(&volume).replica("group", true).unwrap();
    let (_, mut draft) = replica.contents().unwrap();
    draft.push(&[Record::Opened(QueueId(1))]);
    replica.apply(&[&draft.take()], vec![1]);
    let (_, mut export) = replica.export().unwrap();
    let segment =
        volume.folder("group").unwrap().require("0000000001-0.log", Access::Write).unwrap();
    segment.write_at(b"?", 5).unwrap();
    assert!(matches!(export.next_chunk(), Err(Error::Damage(_))));
}
