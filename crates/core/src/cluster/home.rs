//! Where in a cluster a queue or a client is, which the top bits of its id say.

use serde::{Deserialize, Serialize};

use crate::{ClientId, QueueId};

/// How many data groups a cluster has. It is part of the format.
pub const GROUPS: usize = 10;

const NUMBER_BITS: u32 = 40;
const FIRST_NODE: u32 = 1024;
/// The top bit of a queue's id has another use.
const HOMES_MAX: u32 = 1 << 23;

/// A data group, or a node from when it joins until it is out. All that a single broker has is
/// in the first group, so its ids hold in a cluster.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Home(u32);

impl Home {
    pub const fn of_group(group: usize) -> Self {
        Self((group % GROUPS) as u32)
    }

    /// By the count of all joins so far.
    pub fn of_node(joins: u64) -> Self {
        Self(FIRST_NODE + (joins % u64::from(HOMES_MAX - FIRST_NODE)) as u32)
    }

    pub fn group(self) -> Option<usize> {
        Some(self.0 as usize).filter(|&group| group < GROUPS)
    }

    pub(crate) fn id(self, number: u64) -> u64 {
        u64::from(self.0) << NUMBER_BITS | number
    }

    pub(super) fn queue_ids(self) -> std::ops::Range<QueueId> {
        QueueId(self.id(0))..QueueId(Self(self.0 + 1).id(0))
    }
}

impl QueueId {
    #[inline]
    pub fn home(self) -> Home {
        Home(if self.is_built_in() { 0 } else { (self.0 >> NUMBER_BITS) as u32 })
    }
}

impl ClientId {
    pub fn home(self) -> Home {
        Home((self.0 >> NUMBER_BITS) as u32)
    }
}
