//! How much memory messages take, and the shortages that hold publishers back.

use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::task::Waker;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::ClientId;

/// What the heads of all queues share, unless a quarter of the budget is less.
const HEADS_BYTES_MAX: usize = 128 << 20;
/// A head may take this part of what is left of that, so that queues which are stuck cannot use
/// it all up.
const HEAD_SHARE: usize = 16;
/// The same for a queue that has no consumer.
const UNREAD_HEAD_SHARE: usize = 512;
/// However little is left, a consumer is not served one disk read at a time.
const HEAD_BYTES_MIN: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Disk,
    Memory,
}

impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Disk => "low on disk",
            Self::Memory => "low on memory",
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pressure {
    budget: usize,
    /// Signed, since a change may be reported before an earlier one is.
    in_heads: AtomicIsize,
    in_all: AtomicIsize,
    is_disk_short: AtomicBool,
    is_memory_short: AtomicBool,
    /// Clients that wait for a shortage to end. The flags change only under this lock.
    held: Mutex<HashMap<ClientId, Waker>>,
}

impl Pressure {
    pub(crate) fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    /// How many bytes of a queue's backlog may stay in memory.
    #[inline]
    pub(crate) fn head_allowance(&self, has_consumers: bool) -> usize {
        let all = HEADS_BYTES_MAX.min(self.budget / 4);
        let left = all.saturating_sub(self.in_heads.load(Relaxed).max(0) as usize);
        match has_consumers {
            true => HEAD_BYTES_MIN.max(left / HEAD_SHARE),
            false => left / UNREAD_HEAD_SHARE,
        }
    }

    #[inline]
    pub(crate) fn shortage(&self) -> Option<Shortage> {
        if self.is_disk_short.load(Relaxed) {
            return Some(Shortage::Disk);
        }
        self.is_memory_short.load(Relaxed).then_some(Shortage::Memory)
    }

    /// Wakes `waker` when the shortage is no longer `known`.
    pub(crate) fn watch(&self, known: Shortage, client: ClientId, waker: &Waker) {
        let mut held = self.held.lock();
        if self.shortage() == Some(known) {
            held.insert(client, waker.clone());
        } else {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn forget(&self, client: ClientId) {
        self.held.lock().remove(&client);
    }

    pub(crate) fn set_disk_short(&self, is_short: bool) {
        let mut held = self.held.lock();
        self.is_disk_short.store(is_short, Relaxed);
        held.drain().for_each(|(_, waker)| waker.wake());
    }

    pub(crate) fn add_to_heads(&self, change: isize) {
        self.in_heads.fetch_add(change, Relaxed);
        self.add(change);
    }

    pub(crate) fn add(&self, change: isize) {
        self.in_all.fetch_add(change, SeqCst);
        if !self.is_memory_flag_stale() {
            return;
        }
        let mut held = self.held.lock();
        // Again after each flip, since whoever changed the sum meanwhile saw the old flag.
        while self.is_memory_flag_stale() {
            if self.is_memory_short.fetch_not(SeqCst) {
                tracing::info!("messages fit the memory budget again");
            } else {
                tracing::warn!(self.budget, "messages fill the memory budget: holding publishers");
            }
        }
        held.drain().for_each(|(_, waker)| waker.wake());
    }

    /// A shortage ends well below where it starts, so that it does not flicker.
    fn is_memory_flag_stale(&self) -> bool {
        let used = self.in_all.load(SeqCst).max(0) as usize;
        match self.is_memory_short.load(SeqCst) {
            true => used <= self.budget - self.budget / 8,
            false => used > self.budget,
        }
    }
}

/// One holder's part of a shared sum. It reports in steps, so that few messages touch the sum.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    reported: usize,
}

impl Meter {
    /// Returns what to add to the sum, which never understates `bytes`.
    #[inline]
    pub(crate) fn update(&mut self, bytes: usize) -> Option<isize> {
        if (self.reported - self.reported / 4..=self.reported).contains(&bytes) {
            return None;
        }
        let before = std::mem::replace(&mut self.reported, bytes + bytes / 8);
        Some(self.reported as isize - before as isize)
    }
}
