//! The store with its threads, on a disk that fails.

use std::sync::{Arc, mpsc};
use std::task::{Poll, Wake, Waker};

use warren_core::QueueId;
use warren_core::storage::*;

use super::rig::*;
use crate::DataFolder;
use crate::simulated::SimulatedDisk;

struct Running {
    folder: DataFolder,
    failures: mpsc::Receiver<()>,
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn block_on<T>(poll: impl Fn(&Waker) -> Poll<T>) -> T {
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    loop {
        match poll(&waker) {
            Poll::Ready(result) => return result,
            Poll::Pending => std::thread::park(),
        }
    }
}

impl Running {
    fn new() -> (SimulatedDisk, Self) {
        let (disk, _) = Rig::new();
        let (sender, failures) = mpsc::channel();
        let notify = Box::new(move || _ = sender.send(()));
        let opened = DataFolder::on(Arc::new(disk.clone()), options(), SEGMENT_BYTES, notify);
        (disk, Self { folder: opened.unwrap().0, failures })
    }

    fn publish(&self, label: u64, size: usize) -> Receipt {
        let placements = [placement(1, label, true)];
        self.folder.store().append(&[Record::Added(&message(label, size), &placements)])
    }

    fn wait(&self, receipt: Receipt) -> Result<(), StoreError> {
        block_on(|waker| self.folder.store().poll_synced(receipt.ticket, waker))
    }

    fn load(&self, sequence: Sequence) -> mpsc::Receiver<u64> {
        let (sender, labels) = mpsc::channel();
        let loaded = Box::new(move |loaded: Vec<Loaded>| {
            sender.send(label_of(1, loaded[0].1.as_ref().unwrap())).unwrap();
        });
        let load = Load { queue: QueueId(1), sequences: vec![sequence], bytes_max: 0, loaded };
        self.folder.store().load(load);
        labels
    }
}

#[test]
fn a_failed_sync_is_never_followed_by_an_acknowledgement() {
    for file in [".log", ".redb"] {
        let (disk, store) = Running::new();
        let before = store.publish(1, 100);
        store.wait(before).unwrap();
        disk.state().fails_sync_of = Some(file);
        store.folder.store().define(vec![Edit::Put(queue(3))]);
        assert!(store.wait(store.publish(2, 100)).unwrap_err().0.contains("on fire"));
        store.failures.recv().unwrap();
        assert!(store.wait(store.publish(3, 100)).is_err(), "though syncs now claim to work");
        assert_eq!(store.wait(before), Ok(()));
        assert!(store.folder.close().is_err());

        // A new process must not build on what the kernel shows but did not store.
        Rig::open(&disk).unwrap().fill(1, 4..=4, 100);
        disk.cut_power(&mut fastrand::Rng::with_seed(1));
        assert_eq!(Rig::open(&disk).unwrap().recovered_labels(1), all_of([1, 4]), "{file}");
    }
}

#[test]
fn a_write_that_the_reserve_cannot_take_waits_for_space_or_for_the_end() {
    for gets_space in [true, false] {
        let (disk, store) = Running::new();
        store.wait(store.publish(1, 100)).unwrap();
        let used = disk.state().used();
        disk.state().capacity = used;
        let large = store.publish(2, 600_000);
        while store.folder.store().poll_room(1, Waker::noop()).is_ready() {
            std::thread::yield_now();
        }
        assert_eq!(store.load(1).recv(), Ok(1), "consumers go on");
        assert!(store.folder.store().poll_synced(large.ticket, Waker::noop()).is_pending());

        if gets_space {
            disk.state().capacity = AMPLE_BYTES;
            store.wait(large).unwrap();
            block_on(|waker| store.folder.store().poll_room(1, waker));
        }
        store.folder.close().unwrap();
        let kept = all_of(1..=if gets_space { 2 } else { 1 });
        assert_eq!(Rig::open(&disk).unwrap().recovered_labels(1), kept);
    }
}

#[test]
fn a_message_can_be_asked_for_before_it_is_written() {
    let (_, store) = Running::new();
    for label in 1..=200 {
        assert_eq!(store.load(store.publish(label, 1000).first).recv(), Ok(label));
    }
}

#[test]
fn a_read_that_fails_is_not_taken_for_damage() {
    let (disk, mut rig) = Rig::new();
    rig.fill(1, 1..=30, 1000);
    disk.state().fails_reads = true;
    assert!(rig.read(1, &[1]).is_err() && rig.read(1, &[30]).is_err());
    disk.state().fails_reads = false;
    assert_eq!(rig.read(1, &[1, 30]).unwrap(), all_of([1, 30]));
}

#[test]
fn closing_writes_what_nobody_waited_for() {
    let (disk, store) = Running::new();
    store.publish(1, 100);
    store.folder.close().unwrap();
    disk.cut_power(&mut fastrand::Rng::with_seed(1));
    assert_eq!(Rig::open(&disk).unwrap().recovered_labels(1), all_of([1]));
}

#[test]
fn queues_that_load_the_same_large_message_share_it() {
    let (_, mut rig) = Rig::new();
    let placements = [1, 2].map(|queue| placement(queue, 1, true));
    rig.store().append(&[Record::Added(&message(1, 100_000), &placements)]);
    rig.write();
    let [first, second] = [1, 2].map(|id| {
        let (queue, loaded) = (QueueId(id), Box::new(drop));
        let load = Load { queue, sequences: vec![1], bytes_max: 0, loaded };
        let content = rig.parts.reader.read(&load).unwrap().remove(0).1.unwrap();
        assert_eq!(label_of(id, &content), 1);
        content.0
    });
    assert!(Arc::ptr_eq(&first, &second));
}
