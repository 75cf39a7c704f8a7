//! Returning dead letters to the queues that they died in.
//!
//! Each leaves one queue and enters the other in one group of records, so no crash can lose or
//! double it. Those that cannot go stay where they are, in their order.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;

use super::Inspector;
use crate::courier::Courier;
use crate::death::{last_queue, revive};
use crate::error::Resource;
use crate::queue::{Bookmark, Entry, Queue};
use crate::topology::Topology;
use crate::{Action, Error, Name, QueueId};

/// What one step looks at, and so what shares a sync.
const STEP_MESSAGES_MAX: usize = 1024;
const STEP_BYTES_MAX: usize = 4 << 20;

/// Why a message stays.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hindrance {
    /// The broker has not recorded a death for it.
    NotDead,
    NoQueue(Name),
    Forbidden(Name),
    /// Even a queue that would make room counts, since it would drop another message for that.
    Full(Name),
}

#[derive(Debug, Default)]
pub struct Redriven {
    pub count: u64,
    pub skipped: BTreeMap<Hindrance, u64>,
    /// What the queue has ready now.
    pub remaining: u64,
}

/// A redrive that is under way. It can be dropped at any time.
pub struct Redrive {
    inspector: Inspector,
    queue: Arc<Queue>,
    courier: Courier,
    count_max: u64,
    /// It leaves out those that die from now on, or a consumer that rejects them would keep this going.
    bookmark: Bookmark,
    outcome: Redriven,
    /// For the queues of other homes, whose own figures lag: the messages and bytes that each would hold.
    expected: BTreeMap<QueueId, (u64, u64)>,
}

impl Inspector {
    pub fn redrive(&self, queue: &str, count_max: Option<u64>) -> Result<Redrive, Error> {
        let queue = self.readable_queue(queue)?;
        let resource = || Resource::queue(&queue.spec.name, queue.vhost());
        let Some(bookmark) = queue.bookmark() else {
            return Err(Error::NotForStreams { operation: "redrive", resource: resource() });
        };
        if queue.spec.owner.is_some() {
            return Err(Error::Locked(resource()));
        }
        Ok(Redrive {
            inspector: self.clone(),
            courier: self.courier_for(&queue)?,
            count_max: count_max.unwrap_or(u64::MAX),
            bookmark,
            outcome: Redriven::default(),
            expected: BTreeMap::new(),
            queue,
        })
    }
}

impl Redrive {
    /// Moves some more, and ends when they are stored. Returns false if there are no more. It
    /// waits while the disk is short.
    pub async fn step(&mut self) -> Result<bool, Error> {
        let stubs = self.queue.entries_after(&self.bookmark, STEP_MESSAGES_MAX);
        if stubs.is_empty() || self.outcome.count == self.count_max {
            return Ok(false);
        }
        let entries = self.inspector.fill(&self.queue, &stubs, STEP_BYTES_MAX).await?;
        let bytes = entries.iter().flatten().map(|entry| entry.message.footprint()).sum();
        let store = Arc::clone(self.inspector.operator.broker.store());
        poll_fn(|cx| store.poll_room(bytes, cx.waker())).await;

        let vhost = Arc::clone(&self.inspector.vhost);
        self.courier.check_base()?;
        for (stub, entry) in stubs.iter().zip(entries) {
            if self.outcome.count == self.count_max
                || entry.is_some_and(|it| !self.examine(it, &vhost.topology.read()))
            {
                break;
            }
            self.bookmark.pass(&stub.place);
        }
        self.courier.settle().await.map(|()| true)
    }

    pub fn finish(self) -> Redriven {
        Redriven { remaining: self.queue.figures().ready, ..self.outcome }
    }

    /// Returns false if the entry has moved. Then the queue must be read again, or those behind it
    /// could overtake it.
    fn examine(&mut self, Entry { message, place }: Entry, topology: &Topology) -> bool {
        let name = last_queue(&message).ok_or(Hindrance::NotDead);
        let target = match name.and_then(|it| self.target(it, message.body.len(), topology)) {
            Ok(target) => target,
            Err(hindrance) => {
                *self.outcome.skipped.entry(hindrance).or_default() += 1;
                return true;
            }
        };
        let Some(place) = self.queue.extract(&place, &message, &mut self.courier.fallout) else {
            return false;
        };
        self.courier.journal.note_removed(&self.queue, &place);
        self.courier.post_back(topology, target, revive(&message, self.queue.now()));
        self.outcome.count += 1;
        true
    }

    fn target<'t>(
        &mut self,
        name: &str,
        body_bytes: usize,
        topology: &'t Topology,
    ) -> Result<&'t Arc<Queue>, Hindrance> {
        if self.inspector.check_queue(Action::Write, name, topology).is_err() {
            return Err(Hindrance::Forbidden(name.into()));
        }
        let queue = topology.queue(name).ok().filter(|queue| !queue.is_ending());
        let queue = queue.ok_or_else(|| Hindrance::NoQueue(name.into()))?;
        // Once one has had to stay, none may overtake it.
        let full = Hindrance::Full(name.into());
        match self.outcome.skipped.contains_key(&full) || !self.takes_room(queue, body_bytes as u64)
        {
            true => Err(full),
            false => Ok(queue),
        }
    }

    fn takes_room(&mut self, queue: &Queue, body_bytes: u64) -> bool {
        if self.courier.is_here(queue) || queue.is_stream() {
            return queue.has_room_for(body_bytes);
        }
        let at_first = || {
            let figures = queue.figures();
            (figures.ready, figures.ready_body_bytes)
        };
        let (count, bytes) = self.expected.entry(queue.spec.id).or_insert_with(at_first);
        (*count, *bytes) = (*count + 1, *bytes + body_bytes);
        !queue.rules().is_exceeded_by(*count, *bytes)
    }
}
