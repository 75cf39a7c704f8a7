//! A data group's queues on one node: a message log like a single broker's, which is given only the
//! records that Raft has committed. So it never has to take any back, and need not hurry to sync.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use warren_core::storage::{Kept, Load, Loaded, Record, Sequence};
use warren_core::{Encoding, QueueId};

use super::transfer::{Export, Source};
use crate::Shared;
use crate::error::{Damage, Result};
use crate::fold::CHECKPOINT_FILE;
use crate::keeper::Keeper;
use crate::reader::Reader;
use crate::record::{self, Event};
use crate::recovery::{Parts, Survey};
use crate::room::Room;
use crate::writer::Writer;

const DRAFT_ROOM_BYTES_MAX: usize = 1 << 20;

/// Records that a group's leader is about to propose. They count together or not at all.
pub struct Draft {
    frames: Vec<u8>,
    last_sequence: Sequence,
}

impl Draft {
    /// Returns the number of the first message among the records.
    pub fn push(&mut self, records: &[Record<'_>]) -> Sequence {
        let first = self.last_sequence + 1;
        for record in records {
            record::push_record(&mut self.frames, true, record, &mut self.last_sequence);
        }
        first
    }

    pub fn bytes(&self) -> usize {
        self.frames.len()
    }

    pub fn last_sequence(&self) -> Sequence {
        self.last_sequence
    }

    /// For [`Replica::apply`]. The numbers of messages go on.
    pub fn take(&mut self) -> Vec<u8> {
        // The next is likely to be as long.
        let next = Vec::with_capacity(self.frames.len().min(DRAFT_ROOM_BYTES_MAX));
        std::mem::replace(&mut self.frames, next)
    }
}

pub struct Replica {
    shared: Arc<Shared>,
    /// `None` after a failure, since a later mark would speak for records that are lost.
    writer: Mutex<Option<Writer>>,
    keeper: Mutex<Keeper>,
    reader: Mutex<Reader>,
    /// Each export has a clone, and no file goes while one does.
    pin: Arc<()>,
}

impl Replica {
    pub(super) fn open(
        room: Arc<Room>,
        encodings: Vec<&'static Encoding>,
        segment_bytes: u64,
    ) -> Result<Self> {
        let Parts { shared, writer, keeper, reader, .. } =
            Survey::of(room.disk())?.open(room, None, encodings, segment_bytes)?;
        let (writer, keeper, reader) = (Some(writer).into(), keeper.into(), reader.into());
        Ok(Self { shared, writer, keeper, reader, pin: Arc::default() })
    }

    /// Takes drafts, and a mark that says how far that gets it. It only copies them, and returns how
    /// many bytes now wait for [`Self::sync`].
    pub fn apply(&self, drafts: &[&[u8]], mark: Vec<u8>) -> usize {
        self.shared.intake.append_drafts(drafts, mark);
        self.shared.intake.unwritten_bytes()
    }

    pub fn sync(&self) -> Result<()> {
        let mut slot = self.writer.lock();
        let mut writer =
            slot.take().ok_or_else(|| io::Error::other("a write to a replica has failed"))?;
        writer.write_batch()?;
        *slot = Some(writer);
        Ok(())
    }

    /// The last that it was given.
    pub fn mark(&self) -> Result<Option<Vec<u8>>> {
        self.sync()?;
        Ok(self.keeper.lock().fold()?.mark.clone())
    }

    /// Syncs, and wins space back. Returns whether another call would do more.
    pub fn tidy(&self) -> Result<bool> {
        self.sync()?;
        self.shared.room.look()?;
        let mut keeper = self.keeper.lock();
        if Arc::strong_count(&self.pin) > 1 {
            return Ok(true);
        }
        match keeper.tidy(&|| false) {
            Err(error) if error.may_pass() => Ok(true),
            tidied => tidied,
        }
    }

    /// A draft that tells every replica of a new leader, as a restart would.
    pub fn restart() -> Vec<u8> {
        let mut frames = vec![];
        record::push(&mut frames, true, Event::Restarted);
        frames
    }

    /// What its queues hold, and a draft for what is to follow that.
    pub fn contents(&self) -> Result<(HashMap<QueueId, Kept>, Draft)> {
        self.sync()?;
        let mut keeper = self.keeper.lock();
        let fold = keeper.fold()?;
        let queues = fold.queues.iter().map(|(&id, queue)| (id, queue.kept.clone())).collect();
        Ok((queues, Draft { frames: vec![], last_sequence: fold.last_sequence }))
    }

    /// A damaged message is an error here, since other replicas have it whole. One that has left its
    /// queue is not.
    pub fn read(&self, load: &Load) -> Result<Vec<Loaded>> {
        if load.sequences.last() > Some(&self.shared.catalog.lock().last_sequence) {
            self.sync()?;
        }
        let loaded = self.shared.room.insist(|| self.reader.lock().read(load))?;
        for (sequence, content) in &loaded {
            if let Err(cause) = content
                && self
                    .keeper
                    .lock()
                    .fold()?
                    .queues
                    .get(&load.queue)
                    .is_some_and(|it| it.has(*sequence))
            {
                return Err(Damage::Within {
                    file: "a segment".into(),
                    cause: cause.0.to_string(),
                }
                .into());
            }
        }
        Ok(loaded)
    }

    /// All that it takes to make another like it, and the mark that this would have.
    pub fn export(&self) -> Result<(Option<Vec<u8>>, Export)> {
        self.sync()?;
        let mut keeper = self.keeper.lock();
        let fold = keeper.fold()?;
        let sealed = fold.segments.iter().map(|it| (it.name, it.len()));
        let segments = sealed.chain([(fold.position.segment(), fold.position.offset)]);
        let mut files = Vec::from_iter(
            segments.map(|(name, len)| (name.to_string(), Source::Segment(name, len))),
        );
        files.push((CHECKPOINT_FILE.into(), Source::Bytes(fold.checkpoint())));
        let export = Export::new(Arc::clone(&self.shared.room), files, Arc::clone(&self.pin));
        Ok((fold.mark.clone(), export))
    }
}
