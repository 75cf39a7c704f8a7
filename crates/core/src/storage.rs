//! What the core asks of storage. It answers a client only after storage has answered it.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Poll, Waker};

use crate::{Change, Message, QueueId};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("storage failed: {0}")]
pub struct StoreError(pub Box<str>);

/// Called once, on any thread, when a change is safe or has failed.
pub type Committed = Box<dyn FnOnce(Result<Change, StoreError>) + Send>;

/// Keeps the definitions that outlive a restart.
pub trait DefinitionStore: Send + Sync {
    /// Must not block, and must hand changes back in the order in which it got them.
    fn commit(&self, change: Change, committed: Committed);
}

/// A place in the message log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence(pub NonZeroU64);

impl Sequence {
    pub fn plus(self, count: usize) -> Self {
        Self(self.0.saturating_add(count as u64))
    }
}

/// Changes to durable queues that happen together or not at all.
#[derive(Debug)]
pub struct Record<'a> {
    pub added: &'a [Addition<'a>],
    pub removed: &'a [(QueueId, Sequence)],
}

impl Record<'_> {
    /// How many sequence numbers the record takes: one for each addition, and at least one.
    pub fn width(&self) -> u64 {
        self.added.len().max(1) as u64
    }
}

/// A persistent message, once, and the durable queues that it went to.
#[derive(Debug)]
pub struct Addition<'a> {
    pub message: &'a Message,
    pub queues: &'a [QueueId],
}

/// Keeps the persistent messages of durable queues.
pub trait MessageLog: Send + Sync {
    /// Must not block. Returns the first of the record's sequence numbers.
    fn append(&self, record: &Record<'_>) -> Sequence;

    /// Whether the record that starts at `sequence` is safe. If that is not known yet, wakes
    /// `waker` when it is.
    fn poll_synced(&self, sequence: Sequence, waker: &Waker) -> Poll<Result<(), StoreError>>;
}

/// The storage of a broker that lives in memory: all is at once as safe as it will ever be.
#[derive(Debug, Default)]
pub struct Volatile {
    numbered: AtomicU64,
}

impl DefinitionStore for Volatile {
    fn commit(&self, change: Change, committed: Committed) {
        committed(Ok(change));
    }
}

impl MessageLog for Volatile {
    fn append(&self, record: &Record<'_>) -> Sequence {
        let before = self.numbered.fetch_add(record.width(), Ordering::Relaxed);
        Sequence(NonZeroU64::MIN.saturating_add(before))
    }

    fn poll_synced(&self, _: Sequence, _: &Waker) -> Poll<Result<(), StoreError>> {
        Poll::Ready(Ok(()))
    }
}
