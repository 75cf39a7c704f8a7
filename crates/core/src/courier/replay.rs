//! Sending a new binding's queue the retained messages that the binding matches.
//!
//! It goes in rounds, so that a wide filter holds up neither the publishers nor the store.

use std::sync::Arc;
use std::task::Waker;

use super::{Consignment, Courier};
use crate::clock::{Alarm, Sleeper};
use crate::error::Resource;
use crate::queue::{Admission, Queue};
use crate::retained::{Cursor, Shelf};
use crate::routing::{Index, Route};
use crate::subject::Step;
use crate::topology::Topology;
use crate::{
    Binding, BindingOptions, Broker, Destination, Error, ExchangeKind, Message, Name, UnixMillis,
};

/// A round ends after this many steps, or with the message that takes it past this many bytes.
const REPLAY_STEPS_MAX: usize = 1024;
const REPLAY_BYTES_MAX: usize = 256 << 10;
const WAITING_MAX: u64 = 65_536;
/// How long it is until the next try, when the disk is short.
pub(crate) const DISK_PAUSE_MS: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    Done,
    Going,
    /// The next message must be logged, and there is no room for it.
    AwaitsDisk,
}

pub(crate) struct Replaying {
    binding: Arc<Binding>,
    shelf: Arc<Shelf>,
    cursor: Cursor,
    queue: Arc<Queue>,
    options: BindingOptions,
    /// Kept only to be counted.
    _waiting: Option<Arc<()>>,
}

impl Replaying {
    /// `None` if there is nothing to send.
    pub(crate) fn new(
        topology: &Topology,
        binding: &Binding,
        options: &BindingOptions,
    ) -> Option<Self> {
        let Destination::Queue(queue) = &binding.destination else { return None };
        let shelf = &topology.exchange(&binding.source).ok()?.shelf;
        Some(Self {
            cursor: shelf.cursor()?,
            shelf: Arc::clone(shelf),
            _waiting: None,
            queue: Arc::clone(topology.queue(queue).ok()?),
            binding: Arc::new(binding.clone()),
            options: BindingOptions {
                marks: options.marks.clone().retained_if(true),
                ..options.clone()
            },
        })
    }

    /// While the disk is short they all wait, and a client can ask for one again and again.
    pub(crate) fn check_room(broker: &Broker) -> Result<(), Error> {
        let (what, max, holder) = ("waiting replay", WAITING_MAX, Resource::broker());
        match Arc::strong_count(&broker.pressure().waiting_replays) as u64 > max {
            true => Err(Error::LimitReached { what, max, holder }),
            false => Ok(()),
        }
    }

    /// Leaves the rest to the timekeeper, which starts on it after `delay_ms`.
    pub(crate) fn hand_over(mut self, delay_ms: u64, broker: &Broker, courier: &mut Courier) {
        self._waiting = Some(Arc::clone(&broker.pressure().waiting_replays));
        let clock = courier.clock(broker);
        let (time, sleeper) =
            (UnixMillis(broker.clock().now().0 + delay_ms), Sleeper::Replay(Box::new(self)));
        clock.set_alarm(Alarm::OFF, time, sleeper, &mut courier.fallout.wakeups);
    }

    pub(crate) fn vhost(&self) -> &Name {
        self.queue.vhost()
    }

    /// Does one round, if the turn and the store allow it.
    pub(crate) fn advance(&mut self, topology: &Topology, courier: &mut Courier) -> Progress {
        let exchange = topology.exchange(&self.binding.source).ok();
        let Some(exchange) = exchange.filter(|_| topology.has_binding(&self.binding)) else {
            return Progress::Done;
        };
        if courier.is_turn_over() || courier.journal.poll_caught_up(Waker::noop()).is_pending() {
            return Progress::Going;
        }
        let pattern = &self.binding.pattern;
        let steps: Vec<_> = match exchange.rules.matching {
            ExchangeKind::Topic => pattern.steps().collect(),
            ExchangeKind::Direct => pattern.words().map(Step::Word).collect(),
            _ => vec![Step::AnyWords],
        };
        // What routes live messages decides here too. Only a hash needs the other bindings.
        let mut alone = Index::new(&exchange.rules);
        let (binding, options) = (Arc::clone(&self.binding), BindingOptions::default());
        alone.edit(pattern, |routes| routes.push(Route { binding, options, queue: None }));
        let is_hashed = exchange.rules.matching == ExchangeKind::ConsistentHash;
        let index = if is_hashed { &exchange.index } else { &alone };

        let order = topology.order.lock();
        let (work_max, mut bytes) = (courier.work + REPLAY_STEPS_MAX, 0);
        while !self.cursor.is_at_end() && courier.work < work_max && bytes < REPLAY_BYTES_MAX {
            courier.work += 1;
            let before = self.cursor.clone();
            let next = self.shelf.advance(&mut self.cursor, &steps, pattern.separator);
            let (Some(message), mut matches) = (next, false) else { continue };
            courier.work += index.find(&message, |route| matches |= route.binding == self.binding);
            matches =
                matches && topology.lets_pass(exchange, &self.binding, &self.options, &message);
            if matches
                && self.needs_log(&message)
                && !courier.journal.has_room_for(message.footprint())
            {
                self.cursor = before;
                return Progress::AwaitsDisk;
            } else if matches {
                bytes += message.footprint();
                let (message, marks) = (self.renewed(message), self.options.marks.clone());
                let mut group = [Consignment::straight_to(&self.queue, message, marks)];
                courier.post_in_order(topology, Some(&order), &mut group, Admission::Asked);
            }
        }
        if self.cursor.is_at_end() { Progress::Done } else { Progress::Going }
    }

    fn needs_log(&self, message: &Message) -> bool {
        let queue = &self.queue;
        queue.keeps(message)
            || queue.needs_order()
            || !queue.has_memory_for(message.footprint(), true)
    }

    /// A queue that limits the age of its messages counts it from when they reach it.
    fn renewed(&self, message: Arc<Message>) -> Arc<Message> {
        if self.queue.rules().message_ttl_ms.is_none() && !self.queue.is_stream() {
            return message;
        }
        let now = self.queue.now();
        Arc::new(Message { ttl_ms: message.ttl_left_ms(now), ..message.reissue(now) })
    }
}
