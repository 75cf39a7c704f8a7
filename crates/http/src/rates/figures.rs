//! What is sampled, and the names under which it is shown.

use std::ops::AddAssign;

use serde::Serialize;
use utoipa::ToSchema;
use warren_core::{QueueCounts, QueueFigures, Traffic};

use super::trend::{Details, Figure, Trend};

pub(super) const OF_QUEUES: &[(&str, Figure<QueueCounts>)] = &[
    ("publish", |it| it.published),
    ("deliver", |it| it.delivered),
    ("deliver_no_ack", |it| it.delivered_without_ack),
    ("get", |it| it.fetched),
    ("get_no_ack", |it| it.fetched_without_ack),
    ("deliver_get", QueueCounts::handed_out),
    ("redeliver", |it| it.redelivered),
    ("ack", |it| it.acknowledged),
];

pub(super) const OF_VHOSTS: &[(&str, Figure<Traffic>)] = &[
    ("publish", |it| it.published),
    ("deliver_get", |it| it.delivered),
    ("redeliver", |it| it.redelivered),
    ("ack", |it| it.acknowledged),
    ("drop_unroutable", |it| it.unroutable),
    ("return_unroutable", |it| it.returned),
];

pub(super) const OF_EXCHANGES: &[(&str, Figure<Passage>)] =
    &[("publish_in", |it| it.published), ("publish_out", |it| it.routed)];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Passage {
    pub(super) published: u64,
    pub(super) routed: u64,
}

/// How many messages are in a queue, or in several.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Depth {
    ready: u64,
    unacknowledged: u64,
    /// They wait for their next try.
    resting: u64,
}

impl Depth {
    pub(crate) fn of(queue: &QueueFigures) -> Self {
        Self { ready: queue.ready, unacknowledged: queue.counts.unsettled, resting: queue.resting }
    }

    /// Takes one of its parts out of a sum.
    pub(super) fn take(&mut self, part: Self) {
        self.ready -= part.ready;
        self.unacknowledged -= part.unacknowledged;
        self.resting -= part.resting;
    }

    fn total(&self) -> u64 {
        self.ready + self.unacknowledged + self.resting
    }
}

impl AddAssign for Depth {
    fn add_assign(&mut self, more: Self) {
        self.ready += more.ready;
        self.unacknowledged += more.unacknowledged;
        self.resting += more.resting;
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Lengths {
    /// The other two, and those that wait for a retry.
    messages: u64,
    #[schema(inline)]
    messages_details: Details,
    messages_ready: u64,
    #[schema(inline)]
    messages_ready_details: Details,
    messages_unacknowledged: u64,
    #[schema(inline)]
    messages_unacknowledged_details: Details,
}

impl From<Trend<Depth>> for Lengths {
    fn from(trend: Trend<Depth>) -> Self {
        Self {
            messages: trend.now.total(),
            messages_details: trend.details(Depth::total),
            messages_ready: trend.now.ready,
            messages_ready_details: trend.details(|it| it.ready),
            messages_unacknowledged: trend.now.unacknowledged,
            messages_unacknowledged_details: trend.details(|it| it.unacknowledged),
        }
    }
}
