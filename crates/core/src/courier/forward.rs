//! Taking dead letters and delayed messages to where they go.
//!
//! Each leaves its queue and enters the next in one group of records, so no crash can lose or
//! double it. One that cannot go yet waits, and so do those behind it.

use std::sync::Arc;
use std::task::Waker;

use super::{Consignment, Courier};
use crate::death::would_loop;
use crate::queue::{Admission, Lent, Queue};
use crate::rules::{DELAY_HEADER, Overflow, QueueRules, delay_of};
use crate::topology::{Origin, Routing, Topology};
use crate::undelivered::Case;
use crate::{Broker, Message, Mishap, Name, TOPIC_EXCHANGE, UnixMillis, Value};

/// How long it is until the next try.
const PAUSE_MS: u64 = 250;
/// What one departure counts as, besides its routing and each kibibyte that is copied.
const DEPARTURE_WORK: usize = 16;

impl Courier {
    /// Returns true if the turn ended first. If the store is behind, it wakes `waker` instead when
    /// it can go on. No topology may be locked.
    #[inline]
    pub(crate) fn forward_departures(&mut self, broker: &Broker, waker: &Waker) -> bool {
        while !self.fallout.departures.is_empty() && self.journal.poll_caught_up(waker).is_ready() {
            if self.is_turn_over() {
                return true;
            }
            if let Some(queue) = self.fallout.departures.pop_front() {
                self.forward_batch(&queue, broker);
            }
        }
        false
    }

    fn forward_batch(&mut self, queue: &Arc<Queue>, broker: &Broker) {
        let Ok(vhost) = broker.vhost(queue.vhost()) else { return };
        let topology = vhost.topology.read();
        let (mut departures, mut paused_until) = (queue.take_departures(&mut self.fallout), None);
        let rules = queue.rules();
        while let Some(entry) = departures.front().filter(|_| !self.is_turn_over()) {
            if !self.forward((queue, &rules), entry, &topology) {
                paused_until = Some(queue.now().after(PAUSE_MS));
                break;
            }
            departures.pop_front();
        }
        queue.release_departures(departures, paused_until, &mut self.fallout);
    }

    /// Returns false if the entry must wait.
    fn forward(
        &mut self,
        (queue, rules): (&Queue, &QueueRules),
        entry: &Lent,
        topology: &Topology,
    ) -> bool {
        self.work += DEPARTURE_WORK;
        let Some((message, origin)) = reissue(queue, rules, entry) else {
            self.journal.note_removed(queue, &entry.place);
            return true;
        };
        let (mut routing, body_bytes) = (Routing::default(), message.body.len());
        // An exchange that does not exist routes nowhere.
        self.work += topology.route(&message, &origin, |_| false, &mut routing).unwrap_or(0);
        self.work += body_bytes >> 10;
        if routing.targets.is_empty() && rules.keeps_unroutable_dead_letters {
            return false;
        }
        let mut mishaps = vec![];
        if routing.targets.is_empty() && routing.shelf.is_none() {
            let is_dead = origin == Origin::DeadLetter;
            mishaps.push((
                queue,
                if is_dead { Mishap::DeadLetterUnroutable } else { Mishap::NoRoute },
            ));
        }
        routing.targets.retain(|target| {
            let mishap = obstacle(target.queue, &message, &origin);
            mishaps.extend(mishap.map(|mishap| (&**target.queue, mishap)));
            mishap.is_none()
        });
        // A queue that passes on what it refuses loses nothing by being full.
        let is_full = |queue: &Queue| {
            queue.rules().overflow == Overflow::Refuse && queue.would_refuse(1, body_bytes as u64)
        };
        if routing.targets.iter().any(|target| is_full(target.queue))
            || (!routing.targets.is_empty() && !self.journal.has_room_for(message.footprint()))
            || self.is_crowded_abroad()
        {
            return false;
        }
        for (queue, mishap) in mishaps {
            queue.note_mishaps([Case::of(mishap, Some(&message))]);
        }
        self.journal.note_removed(queue, &entry.place);
        let consignment = Consignment::new(Arc::new(message), origin, &routing);
        self.post_group(topology, &mut [consignment], Admission::Promised);
        true
    }
}

/// The message that goes on, unless the queue sends its dead letters nowhere.
fn reissue(queue: &Queue, rules: &QueueRules, entry: &Lent) -> Option<(Message, Origin)> {
    let (message, name, now) = (entry.message.as_ref()?, &queue.spec.name, queue.now());
    let Some(death) = entry.place.death else { return Some(release(message, name, now)) };
    let address = (rules.dead_letter_exchange.as_ref()?, rules.dead_letter_key.as_ref());
    Some((death.letter(message, name, address, now), Origin::DeadLetter))
}

/// The message that goes on from an exchange when its delay is over.
pub(crate) fn release(message: &Message, exchange: &Name, now: UnixMillis) -> (Message, Origin) {
    let mut released = message.reissue(now);
    let annotations = released.annotations.get_or_insert_default();
    annotations.delay_ms = None;
    if exchange != TOPIC_EXCHANGE {
        // As in RabbitMQ's plugin, a negative delay is one that has been served.
        let served = Value::Integer(-delay_of(message).unwrap_or(0).cast_signed());
        annotations.headers.set(DELAY_HEADER, served);
    }
    (released, Origin::Delay(exchange.clone()))
}

/// Why a queue is never to get a message that is on its way there.
fn obstacle(queue: &Queue, message: &Message, origin: &Origin) -> Option<Mishap> {
    let rules = queue.rules();
    if rules.overflow == Overflow::Refuse && rules.is_exceeded_by(1, message.body.len() as u64) {
        return Some(Mishap::NeverFits);
    }
    let may_loop = *origin == Origin::DeadLetter && !queue.is_annex();
    (may_loop && would_loop(message, &queue.spec.name)).then_some(Mishap::Loop)
}
