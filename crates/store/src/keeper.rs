//! Follows the writer through the log, saves checkpoints, and wins space back.
//!
//! It reads what was written from the files, as a restart would. So the writer never waits for
//! it, and it holds nothing in memory when it falls behind.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use roaring::RoaringTreemap;

use crate::Shared;
use crate::error::{Damage, Error, Result};
use crate::fold::Fold;
use crate::segment::{Rewrite, Segment, SegmentName};

/// A checkpoint is saved after this many segments of log, or this many times its own size.
const CHECKPOINT_SPACING: u64 = 4;
/// What one file fewer is worth, as a part of a segment.
const FILE_WORTH_SHARE: u64 = 64;

pub(crate) struct Keeper {
    shared: Arc<Shared>,
    fold: Fold,
    /// What a replay would cost of the records that the fold has and the checkpoint lacks.
    unsaved_bytes: u64,
    checkpoint_bytes: u64,
    /// Segments that the fold does not need. The next checkpoint dooms them.
    spent: Vec<SegmentName>,
    /// Segments that the checkpoint does not need either, and that can be deleted.
    doomed: Vec<SegmentName>,
    /// How many messages of a segment were live when it was last looked at, and their bytes.
    measured: HashMap<SegmentName, (u64, u64)>,
    /// These stay as they are, for `warren check`.
    damaged: HashSet<SegmentName>,
}

/// Neighbouring segments that could be one.
struct Run {
    places: Range<usize>,
    live_bytes: u64,
    gain: u64,
}

impl Keeper {
    pub(crate) fn new(
        shared: Arc<Shared>,
        fold: Fold,
        unsaved_bytes: u64,
        spent: Vec<SegmentName>,
        doomed: Vec<SegmentName>,
    ) -> Self {
        let (measured, damaged) = Default::default();
        Self { shared, fold, unsaved_bytes, checkpoint_bytes: 0, spent, doomed, measured, damaged }
    }

    /// A round takes time in proportion to this.
    pub(crate) fn queue_count(&self) -> usize {
        self.fold.queues.len()
    }

    /// Does one round, and returns whether another would do more. It gives up deleting when
    /// `should_stop` says so. After an error that may pass, it can be called again.
    pub(crate) fn tidy(&mut self, should_stop: &dyn Fn() -> bool) -> Result<bool> {
        self.catch_up()?;
        let live =
            if self.fold.segments.is_empty() { Default::default() } else { self.fold.live() };
        let is_dead = |it: &mut Segment| live.range_cardinality(it.sequences.clone()) == 0;
        self.spent.extend(self.fold.segments.extract_if(.., is_dead).map(|it| it.name));
        let spacing = CHECKPOINT_SPACING * self.shared.segment_bytes.max(self.checkpoint_bytes);
        // A large checkpoint is not written to free less than it takes.
        let freed = self.spent.len() as u64 * self.shared.segment_bytes;
        let is_worth_it = freed >= self.checkpoint_bytes || self.shared.room.is_short();
        if (freed > 0 && is_worth_it) || self.unsaved_bytes > spacing {
            self.save()?;
        }
        // Before anything is rewritten, to make room and because a name may be used again.
        if !self.delete_doomed(should_stop)? {
            return Ok(true);
        }
        let has_compacted = self.compact(&live)?;
        self.delete_doomed(should_stop)?;
        Ok(has_compacted)
    }

    /// Leaves the next start nothing to replay.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.catch_up()?;
        self.save()
    }

    /// With all that is written.
    pub(crate) fn fold(&mut self) -> Result<&mut Fold> {
        self.catch_up().map(|()| &mut self.fold)
    }

    fn catch_up(&mut self) -> Result<()> {
        let end = self.shared.catalog.lock().end;
        self.unsaved_bytes += self.fold.replay(self.shared.room.disk(), end, &mut self.spent)?;
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        let Shared { room, catalog, .. } = &*self.shared;
        self.checkpoint_bytes = room.draw_on_reserve(|disk| self.fold.write_checkpoint(disk))?;
        room.plan_for_checkpoint(self.checkpoint_bytes);
        self.unsaved_bytes = 0;
        catalog.lock().replace_before(self.fold.position.number, &self.fold.segments);
        self.doomed.append(&mut self.spent);
        Ok(())
    }

    /// Returns whether all are gone.
    fn delete_doomed(&mut self, should_stop: &dyn Fn() -> bool) -> Result<bool> {
        while !should_stop()
            && let Some(name) = self.doomed.pop()
        {
            self.measured.remove(&name);
            match self.shared.room.disk().remove(&name.to_string()) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        Ok(self.doomed.is_empty())
    }

    /// Rewrites sparse segments, and returns whether it tried to.
    fn compact(&mut self, live: &RoaringTreemap) -> Result<bool> {
        let mut runs = self.find_runs(live)?;
        // One segment cannot gain this much, so the one that a consumer is working through is
        // left to die.
        if runs.iter().map(|run| run.gain).sum::<u64>() < self.shared.segment_bytes {
            return Ok(false);
        }
        // Copies take space until the next checkpoint, which should not cost more than they do.
        let (bytes_max, mut bytes) =
            ((self.shared.segment_bytes / 2).max(self.checkpoint_bytes), 0);
        runs.retain(|run| {
            bytes += run.live_bytes;
            bytes - run.live_bytes <= bytes_max
        });
        // From the back, so that the places of the others hold.
        for Run { places, .. } in runs.into_iter().rev() {
            let name = self.fold.segments[places.start].name.rewritten();
            match self.rewrite(name, places.clone(), live) {
                Ok(merged) => {
                    self.spent.extend(self.fold.segments.splice(places, merged).map(|it| it.name));
                }
                Err(error) => {
                    self.shared.room.disk().remove(&name.to_string()).ok();
                    self.tolerate_damage(error)?;
                }
            }
        }
        self.save()?;
        Ok(true)
    }

    fn find_runs(&mut self, live: &RoaringTreemap) -> Result<Vec<Run>> {
        let (full, mut runs) = (self.shared.segment_bytes, Vec::<Run>::new());
        for place in 0..self.fold.segments.len() {
            let len = self.fold.segments[place].len();
            let Some(live_bytes) = self.measure(place, live)? else { continue };
            let is_sparse = live_bytes < len / 2;
            if !is_sparse && len > full / 8 {
                continue;
            }
            let gain = if is_sparse { len - live_bytes } else { 0 };
            match runs.last_mut() {
                Some(run) if run.places.end == place && run.live_bytes + live_bytes <= full / 2 => {
                    run.places.end += 1;
                    run.live_bytes += live_bytes;
                    run.gain += gain + full / FILE_WORTH_SHARE;
                }
                _ => runs.push(Run { places: place..place + 1, live_bytes, gain }),
            }
        }
        runs.retain(|run| run.gain > 0);
        Ok(runs)
    }

    /// The bytes of a segment's live messages, unless it is damaged.
    fn measure(&mut self, place: usize, live: &RoaringTreemap) -> Result<Option<u64>> {
        let segment = &self.fold.segments[place];
        let (name, count) = (segment.name, live.range_cardinality(segment.sequences.clone()));
        match self.measured.get(&name) {
            _ if self.damaged.contains(&name) => return Ok(None),
            Some(&(then, bytes)) if then == count => return Ok(Some(bytes)),
            _ => {}
        }
        match segment.read_index(self.shared.room.disk()) {
            Ok(index) => {
                let bytes = index.bytes_of(live);
                self.measured.insert(name, (count, bytes));
                Ok(Some(bytes))
            }
            Err(error) => self.tolerate_damage((error, name)).map(|()| None),
        }
    }

    fn rewrite(
        &self,
        name: SegmentName,
        places: Range<usize>,
        live: &RoaringTreemap,
    ) -> Result<Option<Segment>, (Error, SegmentName)> {
        let room = &self.shared.room;
        let mut rewrite = Rewrite::new(name, room).map_err(|error| (error, name))?;
        for source in &self.fold.segments[places] {
            self.copy(source, &mut rewrite, live).map_err(|error| (error, source.name))?;
        }
        rewrite.finish(room).map_err(|error| (error, name))
    }

    fn copy(&self, source: &Segment, rewrite: &mut Rewrite, live: &RoaringTreemap) -> Result<()> {
        let room = &self.shared.room;
        let mut wanted = live.iter();
        wanted.advance_to(source.sequences.start);
        let wanted = wanted.take_while(|&sequence| sequence < source.sequences.end);
        let mut records = source.name.open(room.disk())?;
        let mut missing = live.range_cardinality(source.sequences.clone());
        let mut damaged_at = records.file_len();
        for span in source.read_index(room.disk())?.spans(wanted) {
            records.seek(span);
            while let Some((offsets, record)) = records.next()? {
                let Some(record) = record else {
                    damaged_at = damaged_at.min(offsets.start);
                    continue;
                };
                if let Some(sequence) = record.sequence().filter(|&it| live.contains(it)) {
                    rewrite.copy(sequence, record.whole, room)?;
                    missing -= 1;
                }
            }
        }
        if missing > 0 { Err(Damage::at(source.name, damaged_at).into()) } else { Ok(()) }
    }

    fn tolerate_damage(&mut self, (error, name): (Error, SegmentName)) -> Result<()> {
        let Error::Damage(damage) = error else { return Err(error) };
        tracing::error!(%damage, "a segment cannot be compacted");
        self.damaged.insert(name);
        Ok(())
    }
}
