//! From a message to the queues that it belongs in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashSet;

use super::{Exchange, Topology};
use crate::error::Resource;
use crate::profile::Profile;
use crate::queue::Queue;
use crate::retained::Shelf;
use crate::rules::delay_of;
use crate::tap::Tap;
use crate::{
    Action, Binding, BindingOptions, DEFAULT_EXCHANGE, Destination, Error, Marks, Message, Name,
    QueueId, Separator, status,
};

/// Where a message comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    /// With the queue of its session, if it has one.
    Client(Option<QueueId>),
    DeadLetter,
    /// This exchange has kept it until now.
    Delay(Name),
}

#[derive(Clone)]
pub(crate) struct Target<'a> {
    pub(crate) queue: &'a Arc<Queue>,
    pub(crate) marks: Marks,
}

impl PartialEq for Target<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.queue, other.queue) && self.marks == other.marks
    }
}

/// How many messages clients have published to an exchange, and how many copies it has queued.
#[derive(Debug, Default)]
pub(crate) struct Passage {
    pub(crate) published: AtomicU64,
    pub(crate) routed: AtomicU64,
    pub(crate) taps: Vec<Arc<Tap>>,
}

/// A point on a message's way. What follows an exchange happened there.
pub(crate) enum Waypoint<'a> {
    Exchange(&'a Exchange),
    Missing(&'a Name),
    Reserved,
    Delayed,
    Repeat,
    /// With whether it was followed.
    Binding(&'a Arc<Binding>, bool),
    Alternate(&'a Name, &'a Name),
}

#[inline]
fn note<'a>(trail: &mut Option<Vec<Waypoint<'a>>>, waypoint: Waypoint<'a>) {
    if let Some(trail) = trail {
        trail.push(waypoint);
    }
}

/// A run of publishes to one exchange, which touches the shared counts once.
#[derive(Default)]
struct Run<'a> {
    passage: Option<&'a Passage>,
    exchange: &'a str,
    publisher: Option<&'a Profile>,
    published: u64,
    routed: u64,
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if let Some(passage) = self.passage.filter(|_| self.published > 0) {
            passage.published.fetch_add(self.published, Relaxed);
            passage.routed.fetch_add(self.routed, Relaxed);
            self.publisher.inspect(|it| it.note_published(self.exchange, self.published));
        }
    }
}

/// Where a message goes. A batch uses one again and again.
#[derive(Default)]
pub(crate) struct Routing<'a> {
    /// Each queue once, in the order of their ids.
    pub(crate) targets: Vec<Target<'a>>,
    /// The annexes of the deduplicating exchanges that let it through.
    pub(crate) gates: Vec<&'a Arc<Queue>>,
    /// Whether one of those did not.
    pub(crate) is_repeat: bool,
    /// Where it is to be retained.
    pub(crate) shelf: Option<&'a Arc<Shelf>>,
    /// Whether the message's exchange and subject alone have decided all this.
    pub(crate) is_by_address: bool,
    /// Those that are to be shown it.
    pub(crate) taps: Vec<Arc<Tap>>,
    /// Every point on its way, for whoever has asked.
    pub(crate) trail: Option<Vec<Waypoint<'a>>>,
    onward: Vec<&'a Name>,
    run: Run<'a>,
}

impl<'a> Routing<'a> {
    pub(crate) fn of(publisher: &'a Profile) -> Self {
        let mut routing = Self::default();
        routing.run.publisher = Some(publisher);
        routing
    }

    pub(crate) fn traced() -> Self {
        Self { trail: Some(vec![]), ..Self::default() }
    }

    /// Counts the message that was last routed for its exchange.
    #[inline]
    pub(crate) fn note_published(&mut self) {
        self.run.published += 1;
        self.run.routed += self.targets.len() as u64;
    }

    #[inline]
    fn start_at(&mut self, exchange: &'a str, passage: &'a Passage) {
        if !self.run.passage.is_some_and(|last| std::ptr::eq(last, passage)) {
            let publisher = self.run.publisher;
            self.run = Run { passage: Some(passage), exchange, publisher, published: 0, routed: 0 };
        }
    }

    #[inline]
    fn pass(&mut self, passage: &Passage, message: &Message) {
        for tap in passage.taps.iter().filter(|tap| tap.sieve.passes(&message.subject)) {
            self.taps.push(Arc::clone(tap));
        }
    }

    /// Whether `next` goes the same way as `routed`, which this was last used for.
    #[inline]
    pub(crate) fn holds_for(&self, routed: &Message, next: &Message) -> bool {
        self.is_by_address
            && has_only_address(next)
            && (next.subject == routed.subject && next.exchange == routed.exchange)
    }

    /// Whether the message must be posted under the topology's `order`.
    #[inline]
    pub(crate) fn needs_order(&self) -> bool {
        !self.gates.is_empty()
            || self.shelf.is_some()
            || self.targets.iter().any(|target| target.queue.needs_order())
    }
}

#[inline]
fn has_only_address(message: &Message) -> bool {
    message.annotations.is_none() && !message.retain
}

impl Topology {
    /// Changes nothing, and asks `has_seen` whether a gate is shut to the message. Returns the work
    /// that it took, in steps that cost about as much as one delivery.
    #[inline]
    pub(crate) fn route<'a>(
        &'a self,
        message: &Message,
        origin: &Origin,
        has_seen: impl Fn(&Queue) -> bool,
        routing: &mut Routing<'a>,
    ) -> Result<usize, Error> {
        routing.targets.clear();
        routing.gates.clear();
        routing.taps.clear();
        (routing.is_repeat, routing.shelf) = (false, None);
        routing.is_by_address = has_only_address(message);
        let start = if let Origin::Delay(exchange) = origin { exchange } else { &message.exchange };
        let mut steps = 1;
        if start == DEFAULT_EXCHANGE {
            routing.start_at(DEFAULT_EXCHANGE, &self.passage);
            routing.pass(&self.passage, message);
            let key = message.subject.written_with(Separator::Dot);
            // A session would take the subject for a topic, to which the publisher may have no right.
            let copied = message.copies().filter_map(|name| self.queues.get(name));
            let copied = copied.filter(|queue| !self.is_of_sessions(&queue.spec));
            for queue in self.queues.get(&key).into_iter().chain(copied) {
                routing.targets.push(Target { queue, marks: Marks::default() });
            }
        } else {
            let first = self.exchange(start)?;
            if first.spec.internal && matches!(origin, Origin::Client(_)) {
                return Err(Error::InternalExchange(Resource::exchange(start, &self.vhost)));
            }
            routing.start_at(&first.spec.name, &first.passage);
            steps = first.route(self, message, origin, &has_seen, routing);
            // One that a further exchange has delayed was retained when it was published.
            let is_retained = message.retain && *start == message.exchange;
            if is_retained && !routing.is_repeat && !first.delays(message) {
                routing.shelf = Some(&first.shelf);
            }
            if !routing.onward.is_empty() {
                let mut visited = HashSet::from_iter([&first.spec.name]);
                while let Some(name) = routing.onward.pop() {
                    match self.exchanges.get(name) {
                        _ if !visited.insert(name) => {}
                        Some(next) => {
                            steps += next.route(self, message, origin, &has_seen, routing)
                        }
                        // An alternate exchange need not exist.
                        None => note(&mut routing.trail, Waypoint::Missing(name)),
                    }
                }
            }
        }

        let targets = &mut routing.targets;
        steps += targets.len();
        if targets.len() < 2 {
            return Ok(steps);
        }
        targets.sort_unstable_by_key(|target| target.queue.spec.id);
        targets.dedup_by(|repeat, kept| {
            let is_same = Arc::ptr_eq(repeat.queue, kept.queue);
            if is_same {
                kept.marks.merge(&repeat.marks);
            }
            is_same
        });
        Ok(steps)
    }

    /// Whether a binding that matches a message may carry it, by the rights of its maker.
    #[inline]
    pub(crate) fn lets_pass(
        &self,
        source: &Exchange,
        binding: &Binding,
        options: &BindingOptions,
        message: &Message,
    ) -> bool {
        let grants = &self.rulebook.grants;
        let Some(maker) = options.maker.as_ref().filter(|it| grants.may_limit_keys_of(it)) else {
            return true;
        };
        let may = |action, name| grants.lets_pass(maker, (action, name), message);
        (!source.has_topics() || may(Action::Read, &source.spec.name))
            && match &binding.destination {
                Destination::Exchange(name) if self.has_topics(name) => may(Action::Write, name),
                _ => true,
            }
    }
}

impl Exchange {
    #[inline]
    fn delays(&self, message: &Message) -> bool {
        message.delay_ms().is_some() || (self.rules.delays && delay_of(message).is_some())
    }

    #[inline]
    fn route<'a>(
        &'a self,
        topology: &Topology,
        message: &Message,
        origin: &Origin,
        has_seen: impl Fn(&Queue) -> bool,
        routing: &mut Routing<'a>,
    ) -> usize {
        routing.pass(&self.passage, message);
        let Routing { targets, gates, is_repeat, is_by_address, trail, onward, .. } = routing;
        note(trail, Waypoint::Exchange(self));
        *is_by_address &= !self.rules.delays && self.index.goes_by_subject();
        if status::is_reserved(&self.spec.name, &message.subject) && !status::is_report(message) {
            note(trail, Waypoint::Reserved);
            return 1;
        }
        if let Some(annex) = &self.annex {
            if self.delays(message) {
                note(trail, Waypoint::Delayed);
                targets.push(Target { queue: annex, marks: Marks::default() });
                return 1;
            }
            if has_seen(annex) {
                note(trail, Waypoint::Repeat);
                *is_repeat = true;
                return 1;
            }
            gates.extend(annex.deduplication().map(|_| annex));
        }
        let is_own = |queue: &Queue| *origin == Origin::Client(Some(queue.spec.id));
        let mut has_matched = false;
        let steps = self.index.find(message, |route| {
            let is_followed = topology.lets_pass(self, &route.binding, &route.options, message);
            note(trail, Waypoint::Binding(&route.binding, is_followed));
            if !is_followed {
                return;
            }
            has_matched = true;
            match &route.queue {
                Some(queue) if route.options.no_local && is_own(queue) => {}
                Some(queue) => targets.push(Target { queue, marks: route.options.marks.clone() }),
                None => {
                    let (Destination::Exchange(name) | Destination::Queue(name)) =
                        &route.binding.destination;
                    onward.push(name);
                }
            }
        });
        if !has_matched
            && !status::is_hidden(&message.subject)
            && let Some(alternate) = &self.alternate
        {
            note(trail, Waypoint::Alternate(&self.spec.name, alternate));
            onward.push(alternate);
        }
        steps
    }
}
