//! Credit that a lane's consumers share, and what operators see of the lane.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A limit on unsettled deliveries that consumers of different queues share.
#[derive(Debug, Default)]
pub(crate) struct SharedPrefetch {
    /// 0 for no limit.
    limit: AtomicU32,
    used: AtomicU32,
    /// What operators see of the lane that it is for.
    pub(crate) unsettled: AtomicU32,
    pub(crate) unconfirmed: AtomicU32,
    pub(crate) consumers: AtomicU32,
}

impl SharedPrefetch {
    /// The limit that allows nothing.
    pub(crate) const SHUT: u32 = u32::MAX;

    pub(crate) fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, limit: u32) {
        self.limit.store(limit, Relaxed);
    }

    pub(crate) fn has_room(&self) -> bool {
        self.allows(self.used.load(Relaxed))
    }

    pub(super) fn room(&self) -> u32 {
        match self.limit() {
            0 => u32::MAX,
            Self::SHUT => 0,
            limit => limit.saturating_sub(self.used.load(Relaxed)),
        }
    }

    pub(crate) fn release(&self, count: u32) {
        self.used.fetch_sub(count, Relaxed);
    }

    /// Takes credit whether or not there is any.
    pub(crate) fn overdraw(&self) {
        self.used.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn acquire(&self) -> bool {
        self.used.fetch_update(Relaxed, Relaxed, |used| self.allows(used).then(|| used + 1)).is_ok()
    }

    fn allows(&self, used: u32) -> bool {
        let limit = self.limit.load(Relaxed);
        limit == 0 || (used < limit && limit != Self::SHUT)
    }
}
