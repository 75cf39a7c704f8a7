//! Reads messages back for the queues that have let go of them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use warren_core::storage::{Load, Loaded, Sequence, StoreError};
use warren_core::{Encoding, QueueId};

use crate::Shared;
use crate::error::{Damage, Error, Result};
use crate::index::Index;
use crate::record::read_message;
use crate::segment::{Segment, SegmentName};

const INDEXES_KEPT: usize = 32;

/// It keeps no file open, since that would keep the space of a deleted segment too.
pub(crate) struct Reader {
    shared: Arc<Shared>,
    encodings: Vec<&'static Encoding>,
    /// The newest last.
    indexes: VecDeque<(SegmentName, Index)>,
}

/// A load, as far as it has got.
struct Progress<'a> {
    queue: QueueId,
    wanted: &'a [Sequence],
    bytes_left: Option<usize>,
    loaded: Vec<Loaded>,
}

impl Progress<'_> {
    fn next_below(&self, end: Sequence) -> Option<Sequence> {
        self.wanted
            .get(self.loaded.len())
            .copied()
            .filter(|&it| it < end && self.bytes_left.is_some())
    }

    fn all_below(&self, end: Sequence) -> impl Iterator<Item = Sequence> {
        self.wanted[self.loaded.len()..].iter().copied().take_while(move |&it| it < end)
    }

    fn lose_below(&mut self, end: Sequence, cause: impl Fn() -> Damage) {
        while let Some(sequence) = self.next_below(end) {
            self.loaded.push((sequence, Err(StoreError(cause().to_string().into()))));
        }
    }
}

impl Reader {
    pub(crate) fn new(shared: Arc<Shared>, encodings: Vec<&'static Encoding>) -> Self {
        Self { shared, encodings, indexes: VecDeque::new() }
    }

    /// An error means that the disk could not be asked, and not that a message is damaged.
    pub(crate) fn read(&mut self, load: &Load) -> Result<Vec<Loaded>> {
        let (queue, wanted, bytes_left) = (load.queue, &load.sequences, Some(load.bytes_max));
        let mut progress = Progress { queue, wanted, bytes_left, loaded: vec![] };
        let shared = Arc::clone(&self.shared);
        loop {
            let catalog = shared.catalog.lock();
            let readable = catalog.last_sequence + 1;
            let Some(next) = progress.next_below(readable) else { return Ok(progress.loaded) };
            let (end, read) = match catalog.segment_from(next).cloned() {
                Some(segment) => {
                    drop(catalog);
                    let read = self.read_sealed(&segment, &mut progress);
                    // The keeper may have rewritten it meanwhile.
                    if read.is_err() && shared.catalog.lock().segment_from(next) != Some(&segment) {
                        continue;
                    }
                    (segment.sequences.end, read)
                }
                None => {
                    let name = catalog.end.segment();
                    let spans = catalog.open_index.spans(progress.all_below(readable));
                    drop(catalog);
                    let read = self.read_spans(name, spans, readable, &mut progress);
                    if read.is_err() && shared.catalog.lock().end.segment() != name {
                        continue;
                    }
                    (readable, read)
                }
            };
            match read {
                Err(Error::Damage(damage)) => progress.lose_below(end, || damage.clone()),
                read => read?,
            }
        }
    }

    fn read_sealed(&mut self, segment: &Segment, progress: &mut Progress<'_>) -> Result<()> {
        let end = segment.sequences.end;
        let spans = self.index_of(segment)?.spans(progress.all_below(end));
        self.read_spans(segment.name, spans, end, progress)
    }

    fn index_of(&mut self, segment: &Segment) -> Result<&Index> {
        if let Some(place) = self.indexes.iter().position(|(name, _)| *name == segment.name) {
            return Ok(&self.indexes[place].1);
        }
        let index = match segment.read_index(self.shared.room.disk()) {
            Err(Error::Damage(damage @ Damage::At { .. })) => {
                tracing::error!(%damage, "reading a segment without its index");
                Index::one_block(segment.sequences.clone(), segment.len())
            }
            index => index?,
        };
        if self.indexes.len() == INDEXES_KEPT {
            self.indexes.pop_front();
        }
        Ok(&self.indexes.push_back_mut((segment.name, index)).1)
    }

    /// Loads or loses the wanted messages below `end`.
    fn read_spans(
        &self,
        name: SegmentName,
        spans: Vec<Range<u64>>,
        end: Sequence,
        progress: &mut Progress<'_>,
    ) -> Result<()> {
        let mut records = name.open(self.shared.room.disk())?;
        let mut damaged_at = records.file_len();
        for span in spans {
            records.seek(span);
            while progress.next_below(end).is_some()
                && let Some((offsets, record)) = records.next()?
            {
                let Some(record) = record else {
                    damaged_at = offsets.start;
                    continue;
                };
                let Some(sequence) = record.sequence() else { continue };
                progress.lose_below(sequence, || Damage::at(name, damaged_at));
                if progress.next_below(end) != Some(sequence) {
                    continue;
                }
                match read_message(record.rest, progress.queue, &self.encodings) {
                    Some(content) => {
                        let bytes = content.0.footprint();
                        progress.bytes_left =
                            progress.bytes_left.and_then(|it| it.checked_sub(bytes));
                        progress.loaded.push((sequence, Ok(content)));
                    }
                    None => damaged_at = offsets.start,
                }
            }
        }
        progress.lose_below(end, || Damage::at(name, damaged_at));
        Ok(())
    }
}
