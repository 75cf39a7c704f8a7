//! A store on a simulated disk, whose parts move only when a test moves them.

use std::sync::Arc;
use std::task::{Poll, Waker};

use warren_core::storage::*;
use warren_core::*;

use crate::Options;
use crate::error::Result;
use crate::recovery::{self, Parts};
use crate::simulated::SimulatedDisk;

pub(super) const SEGMENT_BYTES: u64 = 16 << 10;
pub(super) const AMPLE_BYTES: u64 = 1 << 30;

static BARE: Encoding =
    Encoding { name: "bare", decode: |_, _| Properties::default(), encode: |_| vec![] };

pub(super) fn options() -> Options {
    Options { encodings: vec![&BARE], free_bytes_min: None }
}

pub(super) fn queue(id: u64) -> Definition {
    let spec = QueueSpec::new(QueueId(id), format!("q{id}").into());
    Definition::Queue { vhost: DEFAULT_VHOST.into(), spec }
}

/// All of it follows from the label and the size.
pub(super) fn message(label: u64, size: usize) -> Arc<Message> {
    let subject = if label.is_multiple_of(2) { Subject::dotted } else { Subject::slashed };
    Arc::new(Message {
        exchange: format!("exchange {label}").into(),
        subject: subject(format!("sübject {label}")),
        properties: MessageProperties::new(&BARE, &label.to_be_bytes()),
        body: label.to_le_bytes().repeat(size / 8).into(),
        persistent: !label.is_multiple_of(3),
        priority: label as u8,
        ttl_ms: label.is_multiple_of(4).then_some(label),
        exactly_once: label.is_multiple_of(7),
        retain: label.is_multiple_of(6),
        annotations: label.is_multiple_of(5).then(|| {
            let headers = Table::from_iter([("label", Value::Integer(label as i64))]);
            let reply_token = label.is_multiple_of(2).then(|| format!("token {label}").into());
            Box::new(Annotations {
                copies: vec!["seen".into()],
                headers,
                reply_token,
                ..Annotations::default()
            })
        }),
        arrived: UnixMillis(label),
    })
}

pub(super) fn placement(queue: u64, label: u64, lasts: bool) -> Placement {
    let identifiers = (0..(queue + label) % 3).map(|index| (queue * 1000 + index) as u32);
    let every = |count| (queue + label).is_multiple_of(count);
    let marks = Marks::new(Assurance::of(every(2), every(8)), identifiers)
        .showing_retain_if(every(9))
        .retained_if(every(11));
    Placement { queue: QueueId(queue), marks, lasts, terms: Terms::default() }
}

/// Asserts that a message is as it was stored, and returns its label.
pub(super) fn label_of(queue: u64, (found, marks): &(Arc<Message>, Marks)) -> u64 {
    let label = found.arrived.0;
    let stored = message(label, found.body.len());
    assert_eq!((&found.exchange, &found.subject), (&stored.exchange, &stored.subject));
    assert_eq!(found.properties.as_arrived(), stored.properties.as_arrived());
    assert!(found.body == stored.body && found.persistent == stored.persistent);
    assert_eq!((found.priority, found.ttl_ms), (stored.priority, stored.ttl_ms));
    assert_eq!((found.exactly_once, found.retain), (stored.exactly_once, stored.retain));
    assert_eq!(found.annotations, stored.annotations);
    assert_eq!(*marks, placement(queue, label, true).marks);
    label
}

pub(super) struct Rig {
    pub(super) parts: Parts,
    pub(super) recovered: Recovered,
}

impl Rig {
    pub(super) fn open(disk: &SimulatedDisk) -> Result<Self> {
        let (parts, recovered) = recovery::open(Arc::new(disk.clone()), options(), SEGMENT_BYTES)?;
        Ok(Self { parts, recovered })
    }

    /// A new store with the queues 1 and 2.
    pub(super) fn new() -> (SimulatedDisk, Self) {
        let disk = SimulatedDisk::new(AMPLE_BYTES);
        let mut rig = Self::open(&disk).unwrap();
        rig.store().define(vec![Edit::Put(queue(1)), Edit::Put(queue(2))]);
        rig.write();
        (disk, rig)
    }

    pub(super) fn store(&self) -> &dyn Store {
        &*self.parts.shared.intake
    }

    pub(super) fn is_safe(&self, ticket: Ticket) -> bool {
        self.store().poll_synced(ticket, Waker::noop()) == Poll::Ready(Ok(()))
    }

    /// Looks at the disk first.
    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        self.parts.shared.room.review(|| 0).unwrap();
        self.store().poll_room(bytes, Waker::noop()).is_ready()
    }

    pub(super) fn write(&mut self) {
        self.parts.writer.write_batch().unwrap();
    }

    pub(super) fn tidy(&mut self) {
        while self.parts.keeper.tidy(&|| false).unwrap() {}
    }

    pub(super) fn publish(&mut self, queue: u64, label: u64, size: usize) -> Receipt {
        let placements = [placement(queue, label, true)];
        self.store().append(&[Record::Added(&message(label, size), &placements)])
    }

    /// Each in a batch of its own. In a new store, a label from 1 up is also the sequence.
    pub(super) fn fill(&mut self, queue: u64, labels: impl Iterator<Item = u64>, size: usize) {
        for label in labels {
            self.publish(queue, label, size);
            self.write();
        }
    }

    pub(super) fn remove(&mut self, queue: u64, sequences: impl Iterator<Item = Sequence>) {
        self.store().append(&[Record::Removed(QueueId(queue), &sequences.collect(), 0)]);
        self.write();
    }

    /// The label of each message, or why it cannot be read.
    pub(super) fn read(
        &mut self,
        queue: u64,
        sequences: &[Sequence],
    ) -> Result<Vec<Result<u64, String>>> {
        let mut labels = vec![];
        while labels.len() < sequences.len() {
            let (rest, loaded) = (sequences[labels.len()..].to_vec(), Box::new(drop));
            let load = Load { queue: QueueId(queue), sequences: rest, bytes_max: 20_000, loaded };
            let loaded = self.parts.reader.read(&load)?;
            assert!(!loaded.is_empty());
            for (sequence, content) in loaded {
                assert_eq!(sequence, sequences[labels.len()]);
                labels.push(content.map(|it| label_of(queue, &it)).map_err(|it| it.0.into()));
            }
        }
        Ok(labels)
    }

    pub(super) fn recovered_labels(&mut self, queue: u64) -> Vec<Result<u64, String>> {
        let tail = self.recovered.queues.get(&QueueId(queue)).cloned().unwrap_or_default();
        self.read(queue, &Vec::from_iter(tail.sequences.iter())).unwrap()
    }
}

pub(super) fn all_of(labels: impl IntoIterator<Item = u64>) -> Vec<Result<u64, String>> {
    labels.into_iter().map(Ok).collect()
}
