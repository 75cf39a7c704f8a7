use warren_core::storage::Sequence;

use crate::index::Index;
use crate::segment::{Position, Segment};

/// What of the log is safe and can be read. The writer adds to it, and the keeper rearranges it.
pub(crate) struct Catalog {
    /// In order.
    pub(crate) sealed: Vec<Segment>,
    pub(crate) end: Position,
    /// Of the segment that `end` is in.
    pub(crate) open_index: Index,
    pub(crate) last_sequence: Sequence,
}

impl Catalog {
    /// The first sealed segment that has this message or a later one.
    pub(crate) fn segment_from(&self, sequence: Sequence) -> Option<&Segment> {
        self.sealed.get(self.sealed.partition_point(|it| it.sequences.end <= sequence))
    }

    /// Puts `segments` in the place of all those before `number`.
    pub(crate) fn replace_before(&mut self, number: u64, segments: &[Segment]) {
        let replaced = self.sealed.partition_point(|it| it.name.number < number);
        self.sealed.splice(..replaced, segments.iter().cloned());
    }
}
