//! The one way to change a queue, and the alarms, loads and departures that follow.

use std::collections::VecDeque;
use std::sync::Arc;

use super::line::Part;
use super::{Kind, Locked, Queue, QueueCounts, Slot, State};
use crate::clock::{Alarm, Sleeper};
use crate::compact::Seldom;
use crate::mailbox::Wakeups;
use crate::rules::QueueRules;
use crate::storage::{Load, Loaded, Note, Record, Sequence};
use crate::undelivered::Case;
use crate::{Death, Message, Mishap, UnixMillis};
use parking_lot::MutexGuard;
use thin_vec::ThinVec;

/// What a state machine sees of the world.
pub(super) struct Context<'a> {
    pub(super) queue: &'a Queue,
    pub(super) rules: &'a QueueRules,
    pub(super) counts: &'a mut Seldom<QueueCounts>,
    pub(super) wakeups: &'a mut Wakeups,
    /// Those that have died with nowhere to go.
    pub(super) dropped: ThinVec<(Death, Option<Arc<Message>>)>,
}

/// Messages that a queue needs from the log.
pub(super) struct Wanted {
    pub(super) sequences: Vec<Sequence>,
    pub(super) bytes_max: usize,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Line(u8, Part),
    Departures,
    /// With the number of the load, since the slot may be another reader's by its end.
    Reader(Slot, u64),
}

/// What work on queues leaves to be done once no lock is held.
#[derive(Default)]
pub(crate) struct Fallout {
    /// Queues whose departures are the holder's to forward. Dropping this leaves them to the
    /// timekeeper.
    pub(crate) departures: Seldom<VecDeque<Arc<Queue>>>,
    pub(crate) wakeups: Wakeups,
}

impl Drop for Fallout {
    fn drop(&mut self) {
        for queue in self.departures.take().into_iter().flat_map(|it| *it) {
            let sleeper = Sleeper::Departures(Arc::downgrade(&queue));
            queue.clock().set_alarm(Alarm::OFF, UnixMillis(0), sleeper, &mut self.wakeups);
        }
    }
}

impl<'a> Context<'a> {
    #[inline]
    pub(super) fn rules(&self) -> &'a QueueRules {
        self.rules
    }

    #[inline]
    pub(super) fn now(&self) -> UnixMillis {
        self.queue.now()
    }

    #[inline]
    pub(super) fn allowance(&self, has_consumers: bool) -> usize {
        self.queue.resources.pressure.head_allowance(has_consumers)
    }

    /// Under the queue's lock, so that notes reach the log in order.
    pub(super) fn note(&self, note: Note) {
        self.queue.store().inspect(|it| _ = it.append(&[Record::Noted(self.queue.spec.id, note)]));
    }
}

impl Queue {
    /// Every change of state goes through here, so that alarms and loads follow each one.
    #[inline]
    pub(super) fn change<R>(
        self: &Arc<Self>,
        fallout: &mut Fallout,
        change: impl FnOnce(&mut State, &mut Context<'_>) -> R,
    ) -> R {
        let mut locked = self.locked.lock();
        let Locked { rules, counts, is_stirred, state } = &mut *locked;
        let wakeups = &mut fallout.wakeups;
        let mut cx = Context { queue: self, rules, counts, wakeups, dropped: ThinVec::new() };
        let (result, dropped) = (change(state, &mut cx), cx.dropped);
        let (head_bytes, needs_care) = match &mut state.kind {
            Kind::Work(work) => {
                work.shed_what_is_empty();
                (work.head_bytes(), work.needs_care(rules))
            }
            Kind::Stream(stream) => (stream.head_bytes(), true),
        };
        let growth = state.meter.update(head_bytes);
        if *is_stirred != [true; 2] {
            self.note_stirred(is_stirred);
        }
        if needs_care && !state.is_closed {
            self.follow_up(locked, fallout);
        } else {
            drop(locked);
        }
        if let Some(growth) = growth {
            self.resources.pressure.add_to_heads(growth);
        }
        if !dropped.is_empty() {
            self.note_mishaps(
                dropped.iter().map(|(death, it)| Case::of(Mishap::Died(*death), it.as_deref())),
            );
        }
        result
    }

    pub(super) fn follow_up(
        self: &Arc<Self>,
        mut locked: MutexGuard<'_, Locked>,
        fallout: &mut Fallout,
    ) {
        let Locked { rules, counts, state, .. } = &mut *locked;
        let mut cx = Context {
            queue: self,
            rules,
            counts,
            wakeups: &mut fallout.wakeups,
            dropped: ThinVec::new(),
        };
        let (loads, next_alarm) = match &mut state.kind {
            Kind::Work(work) => {
                if work.claim_departures(rules) {
                    fallout.departures.push_back(Arc::clone(self));
                }
                if rules.is_federated {
                    self.federated().note_changed(self.spec.id, cx.wakeups);
                }
                work.end_waits(&mut cx);
                (work.start_loads(&cx), work.next_alarm(rules))
            }
            Kind::Stream(stream) => (stream.start_loads(&cx), stream.next_alarm(rules)),
        };
        if state.alarm.is_later_than(next_alarm) {
            let (clock, sleeper) = (self.clock(), Sleeper::Queue(Arc::downgrade(self)));
            state.alarm = clock.set_alarm(state.alarm, next_alarm, sleeper, cx.wakeups);
        }
        drop(locked);
        for Wanted { sequences, bytes_max, purpose } in loads {
            let queue = Arc::clone(self);
            let loaded = Box::new(move |loaded| queue.finish_load(purpose, loaded));
            if let Some(store) = self.store() {
                store.load(Load { queue: self.spec.id, sequences, bytes_max, loaded });
            }
        }
    }

    pub(super) fn finish_load(self: &Arc<Self>, purpose: Purpose, loaded: Vec<Loaded>) {
        let cause = loaded.iter().find_map(|(_, content)| content.as_ref().err().cloned());
        // Only those count that the queue still had: others may rightly be gone from the log.
        let count =
            self.change(&mut Fallout::default(), |state, cx| match (&mut state.kind, purpose) {
                (Kind::Work(work), Purpose::Line(level, part)) => {
                    work.fill_line(level, part, loaded, cx)
                }
                (Kind::Work(work), Purpose::Departures) => work.fill_departures(loaded),
                (Kind::Stream(stream), Purpose::Reader(slot, load)) => {
                    stream.fill(slot, load, loaded, cx)
                }
                _ => unreachable!("a queue keeps its kind"),
            });
        if let Some(cause) = cause.filter(|_| count > 0) {
            let (queue, cause) = (&self.spec.name, &*cause.0);
            tracing::error!(?queue, count, cause, "damaged messages cannot be delivered");
            self.note_losses(Mishap::Damaged, count);
        }
    }
}
