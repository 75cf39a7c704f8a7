//! How much memory messages take, and whether publishers must wait for some.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};
use std::task::{Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;

use serde::{Deserialize, Serialize};

use crate::{ClientId, Error, Limits};

/// What the heads of all queues share, unless a quarter of the budget is less.
const HEADS_BYTES_MAX: usize = 128 << 20;
/// A head may take this part of what is left of that, so that queues which are stuck cannot use
/// it all up.
const HEAD_SHARE: usize = 16;
/// The same for a queue that has no consumer.
const UNREAD_HEAD_SHARE: usize = 512;
/// However little is left, a consumer is not served one disk read at a time.
const HEAD_BYTES_MIN: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    retained_budget: usize,
    /// Signed, since a change may be reported before an earlier one is.
    in_heads: AtomicIsize,
    in_all: AtomicIsize,
    in_transactions: AtomicUsize,
    in_retained: AtomicIsize,
    has_refused_to_retain: AtomicBool,
    is_memory_short: AtomicBool,
    /// Each replay of retained messages that no client waits for holds a clone.
    pub(crate) waiting_replays: Arc<()>,
    /// Clients that wait for the shortage to end. The flag changes only under this lock.
    held: Mutex<HashMap<ClientId, Waker>>,
}

impl Pressure {
    pub(crate) fn new(limits: &Limits) -> Self {
        let budget = limits.memory_bytes_max;
        let retained_budget = limits.retained_bytes_max.unwrap_or(budget / 4);
        Self { budget, retained_budget, ..Self::default() }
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

    /// Whether messages are within the budget. If not, wakes `waker` when they are.
    #[inline]
    pub(crate) fn poll_room(&self, client: ClientId, waker: &Waker) -> Poll<()> {
        if !self.is_memory_short.load(Relaxed) {
            return Poll::Ready(());
        }
        let mut held = self.held.lock();
        if !self.is_memory_short.load(Relaxed) {
            return Poll::Ready(());
        }
        held.insert(client, waker.clone());
        Poll::Pending
    }

    pub(crate) fn used(&self) -> usize {
        self.in_all.load(Relaxed).max(0) as usize
    }

    pub(crate) fn is_memory_short(&self) -> bool {
        self.is_memory_short.load(Relaxed)
    }

    pub(crate) fn forget(&self, client: ClientId) {
        self.held.lock().remove(&client);
    }

    /// All open transactions together get half the budget. If they could fill it, they would be
    /// held before the commits that free it.
    pub(crate) fn add_to_transactions(&self, bytes: usize) -> Result<(), Error> {
        let max = self.budget / 2;
        let add = |sum: usize| Some(sum + bytes).filter(|&sum| sum <= max);
        let added = self.in_transactions.fetch_update(Relaxed, Relaxed, add);
        added.map(drop).map_err(|_| Error::TransactionTooLarge(max))
    }

    pub(crate) fn take_from_transactions(&self, bytes: usize) {
        self.in_transactions.fetch_sub(bytes, Relaxed);
    }

    /// Retained messages have a budget of their own. They are refused past it, since nothing
    /// would end a wait, and so they are no part of the sum that holds publishers.
    pub(crate) fn has_room_to_retain(&self, bytes: usize) -> bool {
        let (used, max) = (self.in_retained.load(Relaxed).max(0) as usize, self.retained_budget);
        let has_room = bytes == 0 || used + bytes <= max;
        if !has_room && !self.has_refused_to_retain.swap(true, Relaxed) {
            tracing::warn!(max, "retained messages are at their limit: refusing new ones");
        }
        has_room
    }

    pub(crate) fn add_to_retained(&self, change: isize) {
        self.in_retained.fetch_add(change, Relaxed);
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
