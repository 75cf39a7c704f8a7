//! The one writer of definitions and of the log's open segment.

use std::mem;
use std::sync::Arc;

use crate::Shared;
use crate::definitions::Definitions;
use crate::error::Result;
use crate::intake::Batch;
use crate::record::{self, Event};
use crate::segment::{OpenSegment, Position, SegmentName};

/// A batch's buffers are kept for the next only up to this size.
const SPARE_BYTES_MAX: usize = 4 << 20;
/// Padding writes every byte twice, which pays only for a steady run of small batches.
const SMALL_BATCH_BYTES: usize = 16 << 10;
const SMALL_BATCHES_BEFORE_PADDING: u8 = 8;

pub(crate) struct Writer {
    shared: Arc<Shared>,
    /// A replica has none.
    definitions: Option<Definitions>,
    segment: OpenSegment,
    spare: Batch,
    small_batches_in_a_row: u8,
}

impl Writer {
    pub(crate) fn new(
        shared: Arc<Shared>,
        definitions: Option<Definitions>,
        segment: OpenSegment,
    ) -> Self {
        Self { shared, definitions, segment, spare: Batch::default(), small_batches_in_a_row: 0 }
    }

    /// Makes all that has been handed in safe, and returns how many bytes of the log that was.
    /// After an error the writer is of no more use.
    pub(crate) fn write_batch(&mut self) -> Result<usize> {
        self.try_write_batch().inspect_err(|_| {
            // The kernel may go on showing bytes that it failed to store, to the next process too.
            let synced = self.shared.catalog.lock().end.offset;
            self.segment.file.set_len(synced).ok();
        })
    }

    /// After the last batch.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.segment.cut_padding()
    }

    fn try_write_batch(&mut self) -> Result<usize> {
        let mut batch = self.shared.intake.take_batch(mem::take(&mut self.spare));
        // First, so that the log never speaks of a queue that a crash could take back.
        if let Some(definitions) = self.definitions.as_ref().filter(|_| !batch.edits.is_empty()) {
            let revision = definitions.commit(mem::take(&mut batch.edits))?;
            self.note(Event::Defined(revision))?;
        }
        let bytes = batch.frames.len();
        if bytes > 0 {
            self.write_records(&mut batch)?;
        }
        self.shared.intake.finish_batch(&mut batch);
        if bytes > 0 && batch.frames.capacity() <= SPARE_BYTES_MAX {
            self.spare = batch;
        }
        self.seal_if_full()?;
        Ok(bytes)
    }

    fn write_records(&mut self, batch: &mut Batch) -> Result<()> {
        let (room, segment) = (&self.shared.room, &mut self.segment);
        let start = segment.len;
        room.plan_for_batch(batch.frames.len() as u64);
        room.insist(|| segment.write(&mut batch.frames, room))?;
        let (is_small, run) =
            (batch.frames.len() < SMALL_BATCH_BYTES, &mut self.small_batches_in_a_row);
        *run = if is_small { run.saturating_add(1) } else { 0 };
        if *run >= SMALL_BATCHES_BEFORE_PADDING {
            segment.pad(self.shared.segment_bytes.min(segment.len + room.headroom()))?;
        }
        segment.file.sync()?;

        let mut catalog = self.shared.catalog.lock();
        for (sequence, within) in &batch.messages {
            catalog.open_index.add(*sequence, start + within.start..start + within.end);
            catalog.last_sequence = *sequence;
        }
        catalog.end.offset = segment.len;
        drop(catalog);
        self.note(Event::Synced)
    }

    /// Writes a record that only helps to recognise damage, and so needs no sync of its own.
    fn note(&mut self, event: Event<'_>) -> Result<()> {
        let (room, mut frame) = (&self.shared.room, vec![]);
        record::push(&mut frame, false, event);
        room.insist(|| self.segment.write(&mut frame, room))
    }

    fn seal_if_full(&mut self) -> Result<()> {
        let Shared { room, catalog, segment_bytes, .. } = &*self.shared;
        // Only the space of a sealed segment can be won back.
        let full = if room.is_short() { segment_bytes / 8 } else { *segment_bytes };
        if self.segment.len < full {
            return Ok(());
        }
        // The next one comes first. If there is no descriptor or room for it, this one can go on.
        let next =
            match OpenSegment::create(SegmentName::original(self.segment.name.number + 1), room) {
                Err(error) if error.may_pass() => return Ok(()),
                next => next?,
            };
        room.disk().sync()?;
        let index = catalog.lock().open_index.clone();
        let sealed = room.insist(|| self.segment.seal(&index, room))?;

        let mut catalog = catalog.lock();
        catalog.sealed.extend(sealed);
        (catalog.end, catalog.open_index) =
            (Position::start_of(next.name.number), Default::default());
        self.segment = next;
        Ok(())
    }
}
