//! What the log adds up to. Saved, it is the checkpoint.

use std::collections::BTreeMap;
use std::io;

use foldhash::HashMap;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use warren_core::QueueId;
use warren_core::storage::{NumberSet, Sequence, Tail};

use crate::disk::{Access, Disk};
use crate::error::{Damage, Result};
use crate::frame::{self, Scanner};
use crate::record::{self, Event};
use crate::segment::{Position, Segment, SegmentName};

pub(crate) const CHECKPOINT_FILE: &str = "checkpoint";
/// Segments count from 1.
const CHECKPOINT_FILE_NUMBER: u64 = 0;
/// Changing one member of a set takes about as long as reading this much of the log.
const MEMBER_COST_BYTES: u64 = 16;

/// Its fields are in the checkpoint by position, like those of a record.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Fold {
    /// All records before this are counted.
    pub(crate) position: Position,
    pub(crate) last_sequence: Sequence,
    /// Of the definitions.
    pub(crate) revision: u64,
    /// Those before `position` that may hold a message that is wanted, in order.
    pub(crate) segments: Vec<Segment>,
    pub(crate) queues: HashMap<QueueId, QueueFold>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct QueueFold {
    pub(crate) lasting: NumberSet,
    #[serde(skip)]
    passing: NumberSet,
    returns: BTreeMap<Sequence, u32>,
    pub(crate) in_doubt_through: Sequence,
    /// How many may be taking deliveries.
    readers: u64,
}

impl QueueFold {
    fn restart(&mut self, last_sequence: Sequence) {
        self.passing = NumberSet::default();
        if std::mem::take(&mut self.readers) > 0 {
            self.in_doubt_through = last_sequence;
        }
    }

    pub(crate) fn remove(&mut self, sequence: Sequence) {
        if self.lasting.remove(sequence) {
            self.returns.remove(&sequence);
        } else {
            self.passing.remove(sequence);
        }
    }

    fn is_empty(&self) -> bool {
        self.readers == 0 && self.lasting.is_empty() && self.passing.is_empty()
    }

    pub(crate) fn tail(&self) -> Tail {
        let Self { lasting, returns, in_doubt_through, .. } = self;
        Tail {
            sequences: lasting.clone(),
            returns: returns.clone(),
            in_doubt_through: *in_doubt_through,
        }
    }
}

impl Fold {
    pub(crate) fn new() -> Self {
        let (position, queues) = (Position::start_of(1), HashMap::default());
        Self { position, last_sequence: 0, revision: 0, segments: vec![], queues }
    }

    pub(crate) fn read_checkpoint(disk: &dyn Disk) -> Result<Self> {
        let file = disk.require(CHECKPOINT_FILE, Access::Read)?;
        let mut scanner = Scanner::new(file, CHECKPOINT_FILE_NUMBER)?;
        let fold = scanner.next()?.and_then(|(_, body)| postcard::from_bytes(body?).ok());
        Ok(fold.ok_or_else(|| Damage::at(CHECKPOINT_FILE, 0))?)
    }

    /// Returns its length.
    pub(crate) fn write_checkpoint(&mut self, disk: &dyn Disk) -> io::Result<u64> {
        self.queues.values_mut().for_each(|queue| queue.lasting.compress());
        let mut bytes = vec![];
        frame::push(&mut bytes, |body| record::encode(self, body));
        frame::stamp(&mut bytes, CHECKPOINT_FILE_NUMBER, 0);
        disk.replace(CHECKPOINT_FILE, &bytes)?;
        Ok(bytes.len() as u64)
    }

    /// Counts the records up to `end`, which must all be whole, and returns what that cost, in
    /// bytes. After an error it can be called again. `spent` gets the segments without a message.
    pub(crate) fn replay(
        &mut self,
        disk: &dyn Disk,
        end: Position,
        spent: &mut Vec<SegmentName>,
    ) -> Result<u64> {
        let mut bytes = 0;
        while self.position < end {
            let Position { number, offset: start } = self.position;
            let name = self.position.segment();
            let mut records = name.open(disk)?;
            records.seek(start..if number == end.number { end.offset } else { u64::MAX });
            let mut group = vec![];
            while self.position.number == number && self.position < end {
                let (offsets, head) = match records.next()? {
                    Some((offsets, Some(record))) => (offsets, record.head),
                    Some((offsets, None)) => return Err(Damage::at(name, offsets.start).into()),
                    None => return Err(Damage::at(name, records.file_len()).into()),
                };
                bytes +=
                    offsets.end - offsets.start + MEMBER_COST_BYTES * member_count(&head.event);
                if head.is_followed {
                    group.push(head.event);
                } else if let Event::Sealed(index) = head.event {
                    match Segment::new(name, &index, offsets) {
                        Some(segment) => self.segments.push(segment),
                        None => spent.push(name),
                    }
                    self.position = Position::start_of(number + 1);
                } else {
                    group.drain(..).chain([head.event]).for_each(|event| self.apply(event));
                    self.position.offset = offsets.end;
                }
            }
        }
        Ok(bytes)
    }

    pub(crate) fn apply(&mut self, event: Event<'_>) {
        match event {
            Event::Added { sequence, lasting, passing } => {
                self.last_sequence = sequence;
                for queue in lasting.iter() {
                    self.queues.entry(QueueId(queue)).or_default().lasting.insert(sequence);
                }
                for queue in passing.iter() {
                    self.queues.entry(QueueId(queue)).or_default().passing.insert(sequence);
                }
            }
            Event::Removed(queue, sequences) => self.edit(queue, |queue| {
                sequences.iter().for_each(|sequence| queue.remove(sequence));
            }),
            Event::Returned(queue, sequences) => self.edit(queue, |queue| {
                for sequence in sequences.iter().filter(|&it| queue.lasting.contains(it)) {
                    let returns = queue.returns.entry(sequence).or_default();
                    *returns = returns.saturating_add(1);
                }
            }),
            Event::Opened(queue) => self.queues.entry(queue).or_default().readers += 1,
            Event::Closed(queue) => {
                self.edit(queue, |it| it.readers = it.readers.saturating_sub(1))
            }
            Event::Dropped(queue) => drop(self.queues.remove(&queue)),
            Event::Restarted => self.queues.retain(|_, queue| {
                queue.restart(self.last_sequence);
                !queue.is_empty()
            }),
            Event::Defined(revision) => self.revision = revision,
            Event::Synced | Event::Sealed(_) => {}
        }
    }

    /// The messages that some queue still has.
    pub(crate) fn live(&self) -> RoaringTreemap {
        let mut live = RoaringTreemap::new();
        for queue in self.queues.values() {
            queue.lasting.add_to(&mut live);
            queue.passing.add_to(&mut live);
        }
        live
    }

    fn edit(&mut self, id: QueueId, edit: impl FnOnce(&mut QueueFold)) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        edit(queue);
        if queue.is_empty() {
            self.queues.remove(&id);
        }
    }
}

fn member_count(event: &Event<'_>) -> u64 {
    match event {
        Event::Added { lasting, passing, .. } => lasting.len() + passing.len(),
        Event::Removed(_, sequences) | Event::Returned(_, sequences) => sequences.len(),
        _ => 0,
    }
}
