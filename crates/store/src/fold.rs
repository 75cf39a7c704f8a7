//! What the log adds up to. Saved, it is the checkpoint.

use std::io;

use foldhash::HashMap;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use warren_core::QueueId;
use warren_core::storage::{Kept, NumberSet, Sequence};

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
    /// A replica's last. It ends the checkpoint.
    #[serde(skip)]
    pub(crate) mark: Option<Vec<u8>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct QueueFold {
    pub(crate) kept: Kept,
    #[serde(skip)]
    passing: NumberSet,
    /// How many may be taking deliveries.
    readers: u64,
}

impl QueueFold {
    fn restart(&mut self, last_sequence: Sequence) {
        self.passing = NumberSet::default();
        if std::mem::take(&mut self.readers) > 0 {
            self.kept.in_doubt_through = last_sequence;
        }
    }

    pub(crate) fn has(&self, sequence: Sequence) -> bool {
        self.kept.sequences.contains(sequence) || self.passing.contains(sequence)
    }

    fn is_empty(&self) -> bool {
        self.readers == 0 && self.kept.is_empty() && self.passing.is_empty()
    }
}

impl Fold {
    pub(crate) fn new() -> Self {
        let (position, queues) = (Position::start_of(1), HashMap::default());
        Self { position, last_sequence: 0, revision: 0, segments: vec![], queues, mark: None }
    }

    pub(crate) fn read_checkpoint(disk: &dyn Disk) -> Result<Self> {
        let file = disk.require(CHECKPOINT_FILE, Access::Read)?;
        let mut scanner = Scanner::new(file, CHECKPOINT_FILE_NUMBER)?;
        let fold = scanner.next()?.and_then(|(_, body)| Self::decode(body?));
        Ok(fold.ok_or_else(|| Damage::at(CHECKPOINT_FILE, 0))?)
    }

    /// The sessions' handshakes follow the rest, in the formats that have them.
    pub(crate) fn decode(body: &[u8]) -> Option<Self> {
        let (mut fold, rest): (Self, _) = postcard::take_from_bytes(body).ok()?;
        if !rest.is_empty() {
            let (sessions, rest) = postcard::take_from_bytes::<Vec<(QueueId, _)>>(rest).ok()?;
            for (id, handshakes) in sessions {
                fold.queue(id).kept.handshakes = Some(handshakes);
            }
            fold.mark = (!rest.is_empty()).then(|| rest.to_vec());
        }
        Some(fold)
    }

    /// Returns its length.
    pub(crate) fn write_checkpoint(&mut self, disk: &dyn Disk) -> io::Result<u64> {
        let bytes = self.checkpoint();
        disk.replace(CHECKPOINT_FILE, &bytes)?;
        Ok(bytes.len() as u64)
    }

    pub(crate) fn checkpoint(&mut self) -> Vec<u8> {
        self.queues.values_mut().for_each(|queue| queue.kept.compress());
        let mut bytes = vec![];
        let handshakes: Vec<_> = self
            .queues
            .iter()
            .filter_map(|(id, it)| Some((id, it.kept.handshakes.as_ref()?)))
            .collect();
        frame::push(&mut bytes, |body| {
            record::encode(&(&*self, handshakes), body);
            body.extend(self.mark.iter().flatten());
        });
        frame::stamp(&mut bytes, CHECKPOINT_FILE_NUMBER, 0);
        bytes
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
            Event::Added { sequence, body_bytes, lasting, passing, terms } => {
                self.last_sequence = sequence;
                lasting
                    .iter()
                    .for_each(|id| self.queue(QueueId(id)).kept.add(sequence, body_bytes));
                passing.iter().for_each(|id| self.queue(QueueId(id)).passing.insert(sequence));
                for (terms, queues) in terms {
                    for id in queues.iter().map(QueueId) {
                        self.queue(id).kept.set_terms(sequence, body_bytes, terms);
                    }
                }
            }
            Event::Removed(queue, sequences, body_bytes) => self.edit(queue, |queue| {
                queue.kept.remove_all(&sequences);
                queue.passing.subtract(&sequences);
                queue.kept.subtract(body_bytes);
            }),
            Event::Returned(queue, sequences, have_failed) => {
                self.edit(queue, |queue| queue.kept.count_returns(&sequences, have_failed));
            }
            Event::Noted(queue, note) => self.edit(queue, |queue| queue.kept.note(note)),
            Event::Opened(queue) => self.queue(queue).readers += 1,
            Event::Closed(queue) => {
                self.edit(queue, |it| it.readers = it.readers.saturating_sub(1))
            }
            Event::Dropped(queue) => drop(self.queues.remove(&queue)),
            Event::Restarted => self.queues.retain(|_, queue| {
                queue.restart(self.last_sequence);
                !queue.is_empty()
            }),
            Event::Defined(revision) => self.revision = revision,
            Event::Marked(mark) => self.mark = Some(mark),
            Event::Synced | Event::Sealed(_) => {}
        }
    }

    /// The messages that some queue still has.
    pub(crate) fn live(&self) -> RoaringTreemap {
        let mut live = RoaringTreemap::new();
        for queue in self.queues.values() {
            queue.kept.sequences.add_to(&mut live);
            queue.passing.add_to(&mut live);
        }
        live
    }

    fn queue(&mut self, id: QueueId) -> &mut QueueFold {
        self.queues.entry(id).or_default()
    }

    fn edit(&mut self, id: QueueId, edit: impl FnOnce(&mut QueueFold)) {
        let queue = self.queue(id);
        edit(queue);
        if queue.is_empty() {
            self.queues.remove(&id);
        }
    }
}

fn member_count(event: &Event<'_>) -> u64 {
    match event {
        Event::Added { lasting, passing, .. } => lasting.len() + passing.len(),
        Event::Removed(_, sequences, _) | Event::Returned(_, sequences, _) => sequences.len(),
        _ => 0,
    }
}
