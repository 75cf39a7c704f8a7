//! Where in a segment its messages are.

use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use warren_core::storage::Sequence;

/// What one message costs to read at most, besides itself. A larger one has a block of its own.
const BLOCK_BYTES_MAX: u64 = 8 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index(Vec<Block>);

/// Messages that lie close together, perhaps with other records between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Block {
    sequences: Range<Sequence>,
    offsets: Range<u64>,
    message_count: u64,
    message_bytes: u64,
}

impl Index {
    /// For a segment whose own index is damaged.
    pub(crate) fn one_block(sequences: Range<Sequence>, len: u64) -> Self {
        let message_count = (sequences.end - sequences.start).max(1);
        Self(vec![Block { sequences, offsets: 0..len, message_count, message_bytes: len }])
    }

    #[inline]
    pub(crate) fn add(&mut self, sequence: Sequence, offsets: Range<u64>) {
        let (sequences, message_bytes) = (sequence..sequence + 1, offsets.end - offsets.start);
        match self.0.last_mut() {
            Some(block) if offsets.end - block.offsets.start <= BLOCK_BYTES_MAX => {
                (block.sequences.end, block.offsets.end) = (sequences.end, offsets.end);
                block.message_count += 1;
                block.message_bytes += message_bytes;
            }
            _ => self.0.push(Block { sequences, offsets, message_count: 1, message_bytes }),
        }
    }

    /// From the first message to the last.
    pub(crate) fn sequences(&self) -> Option<Range<Sequence>> {
        Some(self.0.first()?.sequences.start..self.0.last()?.sequences.end)
    }

    /// The parts of the file to read for these messages, which are in ascending order.
    pub(crate) fn spans(&self, wanted: impl Iterator<Item = Sequence>) -> Vec<Range<u64>> {
        let (mut spans, mut blocks) = (Vec::<Range<u64>>::new(), &self.0[..]);
        let mut covered_below = 0;
        for sequence in wanted {
            if sequence < covered_below {
                continue;
            }
            blocks = &blocks[blocks.partition_point(|block| block.sequences.end <= sequence)..];
            let Some(block) = blocks.first() else { break };
            covered_below = block.sequences.end;
            match spans.last_mut() {
                Some(span) if block.offsets.start - span.end < BLOCK_BYTES_MAX => {
                    span.end = block.offsets.end;
                }
                _ => spans.push(block.offsets.clone()),
            }
        }
        spans
    }

    /// About how much of the segment these messages take.
    pub(crate) fn bytes_of(&self, live: &RoaringTreemap) -> u64 {
        let share = |block: &Block| {
            let count = live.range_cardinality(block.sequences.clone());
            block.message_bytes * count / block.message_count
        };
        self.0.iter().map(share).sum()
    }
}
