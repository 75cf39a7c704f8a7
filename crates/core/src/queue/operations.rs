//! What can be asked of a queue, whatever its kind.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::backlog::Backlog;
use super::{
    Consumer, Context, Credit, Entry, Fallout, Fate, Kind, Lent, Locked, Place, Queue, Slot, State,
};
use crate::error::Resource;
use crate::mailbox::Mailbox;
use crate::rules::{Overflow, QueueRules, StreamStart};
use crate::storage::{Kept, Sequence};
use crate::{Error, Marks, Message, Mishap, UnixMillis};

#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    Closed,
    InExclusiveUse,
    InUse,
    NotEmpty,
    NotForStreams(&'static str),
}

impl Refusal {
    pub(crate) fn of(self, queue: &Queue) -> Error {
        let resource = Resource::queue(&queue.spec.name, queue.vhost());
        match self {
            Self::Closed => Error::NotFound(resource),
            Self::InExclusiveUse => Error::InExclusiveUse(resource),
            Self::InUse => Error::InUse(resource),
            Self::NotEmpty => Error::NotEmpty(resource),
            Self::NotForStreams(operation) => Error::NotForStreams { operation, resource },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Admission {
    /// A full queue may refuse the message.
    Asked,
    /// There was room when the sender looked, and it can no longer take the message back.
    Promised,
    /// The same, but a home that has not looked yet may refuse all that come together.
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arrival {
    Taken,
    /// The queue takes the message only once it is in the log.
    Unlogged,
    /// The queue is full.
    Refused,
    /// The same, but it keeps the message to pass it on.
    DeadLettered,
    Closed,
}

pub(crate) enum Fetch {
    Got {
        entry: Entry,
        remaining: usize,
    },
    Empty,
    /// The first message is on its way from the log.
    Loading,
}

impl Queue {
    pub(crate) fn recover(self: &Arc<Self>, kept: Kept) {
        if let Some((memory, particulars)) = self.memory.as_ref().zip(kept.particulars.as_ref()) {
            memory.lock().recover(particulars);
        }
        self.change(&mut Fallout::default(), |state, cx| match &mut state.kind {
            Kind::Work(work) => work.recover(kept, cx),
            Kind::Stream(stream) => stream.recover(kept, cx.now()),
        });
    }

    /// Whether it is closed, or waits only for its dead letters to be.
    pub(crate) fn is_ending(&self) -> bool {
        let state = &self.locked.lock().state;
        state.is_closed || matches!(&state.kind, Kind::Work(work) if work.is_doomed())
    }

    /// Returns true if dead letters are on their way. `client` gets a `Finished` letter once they
    /// have left, or are held up.
    pub(crate) fn await_letters(
        self: &Arc<Self>,
        client: &Arc<Mailbox>,
        fallout: &mut Fallout,
    ) -> bool {
        self.change(fallout, |state, cx| match &mut state.kind {
            Kind::Work(work) => work.await_letters(client, cx),
            Kind::Stream(_) => false,
        })
    }

    /// The same for those who cannot wait: if this returns true, the timekeeper ends the queue.
    pub(crate) fn defer_end(self: &Arc<Self>, fallout: &mut Fallout) -> bool {
        self.change(fallout, |state, cx| match &mut state.kind {
            Kind::Work(work) => work.defer_end(cx.rules()),
            Kind::Stream(_) => false,
        })
    }

    /// Whether this much more may come back without going to the log. A closed queue keeps none.
    pub(crate) fn has_memory_for(&self, bytes: usize, has_consumers: bool) -> bool {
        let allowance = self.resources.pressure.head_allowance(has_consumers);
        let state = &self.locked.lock().state;
        match &state.kind {
            Kind::Work(work) => state.is_closed || work.head_bytes() + bytes <= allowance,
            Kind::Stream(_) => true,
        }
    }

    /// Starts the time anew for which it may go unused. Returns its messages and consumers.
    pub(crate) fn note_use(self: &Arc<Self>, fallout: &mut Fallout) -> (usize, usize) {
        self.change(fallout, |state, cx| match &mut state.kind {
            Kind::Work(work) => {
                work.note_use(cx.now());
                work.dispatch(cx);
                (work.message_count(cx.rules()) as usize, work.consumers.len())
            }
            Kind::Stream(stream) => (stream.len() as usize, stream.reader_count()),
        })
    }

    /// Whether it would refuse this many more messages, for lack of room.
    pub(crate) fn would_refuse(&self, count: u64, body_bytes: u64) -> bool {
        self.rules().overflow != Overflow::DropHead && !self.has_room(count, body_bytes)
    }

    /// Whether it could take one more message without giving up another.
    pub(crate) fn has_room_for(&self, body_bytes: u64) -> bool {
        self.has_room(1, body_bytes)
    }

    fn has_room(&self, count: u64, body_bytes: u64) -> bool {
        let seen = self.figures_elsewhere();
        let Locked { rules, state, .. } = &*self.locked.lock();
        match (&state.kind, seen) {
            (Kind::Stream(_), _) => true,
            (_, Some(it)) => {
                !rules.is_exceeded_by(it.ready + count, it.ready_body_bytes + body_bytes)
            }
            (Kind::Work(work), None) => work.has_room_for(count, body_bytes, rules),
        }
    }

    /// Has it follow a change of policies at once.
    pub(crate) fn set_rules(self: &Arc<Self>, rules: Arc<QueueRules>, fallout: &mut Fallout) {
        let old = mem::replace(&mut self.locked.lock().rules, Arc::clone(&rules));
        if old.policies == rules.policies {
            return;
        }
        self.change(fallout, |state, cx| match &mut state.kind {
            _ if state.is_closed => {}
            Kind::Work(work) => work.follow_rules(&old, cx),
            Kind::Stream(stream) => stream.retain(cx),
        });
    }

    /// For deliveries that are unsettled without having come from the queue just now, or with a
    /// negative count, that have ended without it.
    pub(crate) fn add_unsettled(&self, count: i64) {
        let unsettled = &mut self.locked.lock().counts.unsettled;
        *unsettled = unsettled.saturating_add_signed(count);
    }

    /// Takes messages that are in the log from `first` on, or not at all. Returns the places of those
    /// that it has not simply taken. After one that is `Unlogged` it looks at no more.
    #[inline]
    pub(crate) fn enqueue(
        self: &Arc<Self>,
        (messages, marks): (&[Arc<Message>], &Marks),
        first: Option<Sequence>,
        admission: Admission,
        fallout: &mut Fallout,
    ) -> Vec<(usize, Arrival)> {
        self.change(fallout, |state, cx| {
            let (rules, mut exceptions) = (cx.rules(), vec![]);
            let entries = messages.iter().enumerate().map(|(index, message)| {
                let stored = first.map(|first| first + index as u64);
                let place = Place::new(self, rules, message, marks.clone(), stored);
                Entry { message: Arc::clone(message), place }
            });
            let (mut entries, mut seen) = (entries.peekable(), 0);
            while let Some(entry) = entries.next() {
                let arrival = match (&mut state.kind, entry.place.stored) {
                    _ if state.is_closed => Arrival::Closed,
                    (Kind::Work(work), _) => work.enqueue(entry, &mut entries, admission, cx),
                    (Kind::Stream(stream), Some(sequence)) => {
                        stream.append(&entry.message, sequence, cx);
                        Arrival::Taken
                    }
                    (Kind::Stream(_), None) => Arrival::Unlogged,
                };
                seen = messages.len() - entries.len();
                if arrival != Arrival::Taken {
                    exceptions.push((seen - 1, arrival));
                }
                if arrival == Arrival::Unlogged {
                    break;
                }
            }
            cx.counts.published += (seen - exceptions.len()) as u64;
            exceptions
        })
    }

    pub(crate) fn fetch(
        self: &Arc<Self>,
        fetcher: &Arc<Mailbox>,
        needs_ack: bool,
        fallout: &mut Fallout,
    ) -> Result<Fetch, Refusal> {
        self.change(fallout, |state, cx| match &mut state.kind {
            Kind::Work(work) => Ok(work.fetch(fetcher, needs_ack, cx)),
            Kind::Stream(_) => Err(Refusal::NotForStreams("basic.get")),
        })
    }

    pub(crate) fn attach(
        self: &Arc<Self>,
        consumer: Consumer,
        start: StreamStart,
        fallout: &mut Fallout,
    ) -> Result<Slot, Refusal> {
        self.change(fallout, |state, cx| match &mut state.kind {
            _ if state.is_closed => Err(Refusal::Closed),
            Kind::Work(work) => work.attach(consumer, cx).ok_or(Refusal::InExclusiveUse),
            Kind::Stream(stream) => Ok(stream.attach(consumer, start)),
        })
    }

    /// The offset of a stream's new reader, unless that is still to be found by a time.
    pub(crate) fn start_of(&self, slot: Slot) -> Option<u64> {
        let Kind::Stream(stream) = &self.locked.lock().state.kind else { return None };
        stream.start_of(slot)
    }

    /// A call to [`Self::settle`] must follow, with all that the consumer gives back.
    pub(crate) fn detach(self: &Arc<Self>, slot: Slot, fallout: &mut Fallout) {
        self.change(fallout, |state, cx| match &mut state.kind {
            Kind::Work(work) => work.detach(slot, cx),
            Kind::Stream(stream) => stream.detach(slot),
        });
    }

    pub(crate) fn resume(self: &Arc<Self>, slot: Slot, fallout: &mut Fallout) {
        self.change(fallout, |state, cx| match &mut state.kind {
            Kind::Work(work) => {
                work.consumers.resume(slot);
                work.dispatch(cx);
            }
            Kind::Stream(stream) => stream.resume(slot, cx),
        });
    }

    /// Takes entries back, and returns prefetch credit to consumers that are still attached.
    /// A closed queue takes nothing back, and returns the entries.
    pub(crate) fn settle(
        self: &Arc<Self>,
        returns: Vec<(Lent, Fate)>,
        credits: &[Credit],
        (settled, acknowledged): (u64, u64),
        fallout: &mut Fallout,
    ) -> Vec<(Lent, Fate)> {
        let orphans = self.change(fallout, |state, cx| {
            if settled > 0 {
                cx.counts.unsettled = cx.counts.unsettled.saturating_sub(settled);
                cx.counts.acknowledged += acknowledged;
            }
            match &mut state.kind {
                _ if state.is_closed => return returns,
                Kind::Work(work) => work.settle(returns, credits, cx),
                Kind::Stream(stream) => credits.iter().for_each(|&it| stream.add_credit(it, cx)),
            }
            vec![]
        });
        self.note_losses(Mishap::QueueEnded, if self.is_stream() { 0 } else { orphans.len() });
        orphans
    }

    /// Returns the backlog, for the caller to drop now that the queue is unlocked.
    pub(crate) fn purge(self: &Arc<Self>, fallout: &mut Fallout) -> Result<Backlog, Refusal> {
        let purged = self.change(fallout, |state, _| match &mut state.kind {
            Kind::Work(work) => Ok(work.backlog.empty()),
            Kind::Stream(_) => Err(Refusal::NotForStreams("queue.purge")),
        });
        purged.inspect(|backlog| self.note_losses(Mishap::Purged, backlog.len()))
    }

    /// Cancels the consumers and takes nothing more. Returns how many messages it held.
    pub(crate) fn close(
        self: &Arc<Self>,
        if_unused: bool,
        if_empty: bool,
        fallout: &mut Fallout,
    ) -> Result<usize, Refusal> {
        let closed = self.change(fallout, |state, cx| {
            let (messages, consumers) = match &state.kind {
                Kind::Work(work) => (work.backlog.len(), work.consumers.len()),
                Kind::Stream(stream) => (stream.len() as usize, stream.reader_count()),
            };
            match (if_empty && messages > 0, if_unused && consumers > 0) {
                (true, _) => Err(Refusal::NotEmpty),
                (_, true) => Err(Refusal::InUse),
                _ => Ok((messages, state.close(cx))),
            }
        });
        let (messages, (_backlog, lost)) = closed?;
        self.note_losses(Mishap::QueueEnded, lost);
        Ok(messages)
    }

    /// Answers its alarm. Returns true if it has closed, for having gone unused for too long.
    pub(crate) fn ring(self: &Arc<Self>, fallout: &mut Fallout) -> bool {
        let closed = self.change(fallout, |state, cx| {
            self.clock().cancel(&mut state.alarm);
            match &mut state.kind {
                _ if state.is_closed => {}
                Kind::Work(work) => {
                    work.pass_time(cx);
                    if work.end_of_lease(cx.rules()) <= cx.now() {
                        return Some(state.close(cx));
                    }
                }
                Kind::Stream(stream) => stream.retain(cx),
            }
            None
        });
        closed.inspect(|(_, lost)| self.note_losses(Mishap::QueueEnded, *lost)).is_some()
    }

    /// For whoever got the queue in a [`Fallout`]. [`Self::release_departures`] must follow.
    pub(crate) fn take_departures(self: &Arc<Self>, fallout: &mut Fallout) -> VecDeque<Lent> {
        self.change(fallout, |state, cx| match &mut state.kind {
            Kind::Work(work) => work.take_departures(cx.rules()),
            Kind::Stream(_) => VecDeque::new(),
        })
    }

    pub(crate) fn release_departures(
        self: &Arc<Self>,
        left: VecDeque<Lent>,
        paused_until: Option<UnixMillis>,
        fallout: &mut Fallout,
    ) {
        self.change(fallout, |state, cx| {
            if let (Kind::Work(work), false) = (&mut state.kind, state.is_closed) {
                work.release_departures(left, paused_until, cx);
            }
        });
    }
}

impl State {
    /// Returns the backlog, which takes long to drop, and how many messages are lost in all.
    fn close(&mut self, cx: &mut Context<'_>) -> (Backlog, usize) {
        self.is_closed = true;
        cx.queue.clock().cancel(&mut self.alarm);
        match &mut self.kind {
            Kind::Work(work) => work.close(cx),
            Kind::Stream(stream) => {
                let lost = stream.len() as usize;
                stream.close(cx);
                (Backlog::default(), lost)
            }
        }
    }
}
