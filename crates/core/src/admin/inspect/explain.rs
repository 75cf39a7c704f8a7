//! Where a message would go, by the same routing that would take it there.

use std::sync::Arc;

use foldhash::HashSet;

use super::Inspector;
use crate::access::Principal;
use crate::address::Requester;
use crate::courier::{has_seen, release};
use crate::error::Resource;
use crate::near_miss::{Diagnosis, Headers, Key};
use crate::queue::Queue;
use crate::rules::{Overflow, delay_of};
use crate::topology::{Origin, Routing, Topology, Waypoint};
use crate::{
    Action, Binding, ClientId, DEFAULT_EXCHANGE, Destination, Error, ExchangeKind, Identity,
    Message, Name, Publish, Slip, Subject, Tag, address,
};

const NEAR_MISSES_MAX: usize = 50;

pub struct Explanation {
    /// The message's address, or the one that it stands for.
    pub exchange: Name,
    pub subject: Subject,
    pub stops: Vec<Stop>,
    /// The nearest first.
    pub near_misses: Vec<NearMiss>,
}

pub enum Stop {
    /// There is no kind if it does not exist.
    Exchange {
        name: Name,
        kind: Option<ExchangeKind>,
        crossing: Crossing,
    },
    /// It matches, but is not followed if its maker may not read the message.
    Binding {
        binding: Arc<Binding>,
        is_followed: bool,
    },
    Alternate {
        from: Name,
        to: Name,
    },
    Queue {
        name: Name,
        consumers: u64,
        reception: Reception,
    },
}

/// What an exchange does with a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crossing {
    Matched,
    Unmatched {
        bindings: usize,
    },
    Delayed {
        millis: u64,
    },
    Duplicate,
    /// The subject is the broker's own.
    Reserved,
    /// No client may publish to it.
    Internal,
    Missing,
}

/// What a queue does with a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reception {
    Accepted,
    /// It gives up its oldest message for it.
    Displaces,
    /// It keeps it for no time, so only a consumer that is ready gets it.
    Fleeting,
    Full,
    Duplicate,
}

pub struct NearMiss {
    pub binding: Arc<Binding>,
    pub slip: Slip,
    pub reason: String,
}

/// What is learnt while the topology is locked.
#[derive(Default)]
struct Trace {
    stops: Vec<Stop>,
    queues: Vec<Arc<Queue>>,
    /// The bindings of the exchanges on the way, by how those match.
    candidates: Vec<(ExchangeKind, Vec<Arc<Binding>>)>,
    /// All of them, if it went through the default exchange and missed.
    queue_names: Vec<Name>,
}

impl Inspector {
    /// Publishes and changes nothing. It takes as long as the exchanges on the way have bindings.
    pub fn explain(&self, mut message: Arc<Message>) -> Result<Explanation, Error> {
        let (mut trace, topology) = (Trace::default(), self.vhost.topology.read());
        self.resolve(&mut message, &topology)?;
        // Which keys have been seen is for those to know who could find out by publishing.
        let sees_keys = self.rights.check_publish(&message, &self.user(), &topology).is_ok();
        let has_seen = |queue: &Queue| sees_keys && has_seen(queue, &message);
        trace.follow(&message, &topology, has_seen)?;
        drop(topology);

        trace.queues.sort_by(|one, other| one.spec.name.cmp(&other.spec.name));
        trace.queues.dedup_by_key(|queue| queue.spec.id);
        let near_misses = trace.near_misses(&message);
        let arrivals = trace.queues.iter().map(|queue| Stop::Queue {
            name: queue.spec.name.clone(),
            consumers: queue.figures().consumers,
            reception: reception(queue, &message, has_seen(queue)),
        });
        trace.stops.extend(arrivals);
        let (exchange, subject) = (message.exchange.clone(), message.subject.clone());
        Ok(Explanation { exchange, subject, stops: trace.stops, near_misses })
    }

    /// Why this user's publish of the message would be refused. Only an administrator may ask about
    /// another user.
    pub fn refusal_for(
        &self,
        (user, client_id): (&str, Option<&str>),
        Publish { mut message, claimed_user, reply, .. }: Publish,
    ) -> Result<Option<Error>, Error> {
        let (user, topology) = (Name::from(user), self.vhost.topology.read());
        let (rights, may_impersonate) = if self.operator.user() == Some(&user) {
            (self.rights.clone(), self.operator.require(Tag::Impersonator).is_ok())
        } else {
            self.operator.require(Tag::Administrator)?;
            let Some(account) = self.operator.broker.account(&user) else {
                return Ok(Some(Error::NotFound(Resource::named("user", &user))));
            };
            let rights = topology.rulebook.grants.rights_of(&account.identity);
            (rights, Principal::Stored(account).has(Tag::Impersonator))
        };
        if rights.are_none() {
            return Ok(Some(Error::VhostRefused { vhost: self.vhost.name.clone(), user }));
        }
        let (rights, first) = (rights.for_client(client_id), message.exchange.clone());
        let is_reply = self.resolve(&mut message, &topology)?;
        let checked =
            rights.check_exchange(Action::Write, &first, &user, topology.vhost()).and_then(|()| {
                if is_reply { Ok(()) } else { rights.check_publish(&message, &user, &topology) }
            });
        let replied = || {
            let identity = &Identity::new(&user, None, &self.vhost.name);
            let requester = Requester { id: ClientId(0), identity, rights: &rights };
            address::token_for(&*reply?, requester, &topology, self.operator.broker.notary()).err()
        };
        let routed = || {
            let mut routing = Routing::default();
            topology.route(&message, &Origin::Client(None), |_| false, &mut routing).err()
        };
        let claimed = claimed_user.filter(|claimed| **claimed != *user && !may_impersonate);
        let impostor = claimed.map(|claimed| Error::WrongUserId { claimed, actual: user.clone() });
        Ok(checked.err().or_else(replied).or_else(routed).or(impostor))
    }

    /// Returns true for a reply address.
    fn resolve(&self, message: &mut Arc<Message>, topology: &Topology) -> Result<bool, Error> {
        let broker = &self.operator.broker;
        broker.limits().check_message(message)?;
        if !address::stands_for_another(message) {
            return Ok(false);
        }
        match address::resolve(Message::own(message), topology, broker.notary()) {
            // Routing says so too, as a stop.
            Err(Error::ReservedSubject) => Ok(false),
            resolved => resolved,
        }
    }
}

impl Trace {
    fn follow(
        &mut self,
        message: &Message,
        topology: &Topology,
        has_seen: impl Fn(&Queue) -> bool + Copy,
    ) -> Result<(), Error> {
        if let Some(first) = topology.named_exchange(&message.exchange)?
            && first.is_internal()
        {
            self.enter(&first.spec.name, Some(first.spec.kind), Crossing::Internal);
            return Ok(());
        }
        let mut legs = vec![(message.reissue(message.arrived), Origin::Client(None))];
        while let Some((message, origin)) = legs.pop() {
            let mut routing = Routing::traced();
            topology.route(&message, &origin, has_seen, &mut routing)?;
            if message.exchange == DEFAULT_EXCHANGE {
                self.cross_default_exchange(&routing, topology);
            }
            self.read(routing.trail.take().unwrap_or_default(), &message);
            for queue in routing.targets.iter().map(|target| target.queue) {
                match queue.is_annex() {
                    true => legs.push(release(&message, &queue.spec.name, message.arrived)),
                    false => self.queues.push(Arc::clone(queue)),
                }
            }
        }
        Ok(())
    }

    fn cross_default_exchange(&mut self, routing: &Routing<'_>, topology: &Topology) {
        let (name, kind) = (DEFAULT_EXCHANGE.into(), Some(ExchangeKind::Direct));
        if routing.targets.is_empty() {
            self.queue_names = topology.queues().map(|it| it.spec.name.clone()).collect();
            return self.enter(
                &name,
                kind,
                Crossing::Unmatched { bindings: self.queue_names.len() },
            );
        }
        self.enter(&name, kind, Crossing::Matched);
        let bindings = routing.targets.iter().map(|target| implied(&target.queue.spec.name));
        self.stops.extend(bindings.map(|binding| Stop::Binding { binding, is_followed: true }));
    }

    fn read(&mut self, trail: Vec<Waypoint<'_>>, message: &Message) {
        let mut trail = trail.into_iter().peekable();
        while let Some(waypoint) = trail.next() {
            let exchange = match waypoint {
                Waypoint::Exchange(exchange) => exchange,
                Waypoint::Missing(name) => {
                    self.enter(name, None, Crossing::Missing);
                    continue;
                }
                Waypoint::Binding(binding, is_followed) => {
                    self.stops.push(Stop::Binding { binding: Arc::clone(binding), is_followed });
                    continue;
                }
                Waypoint::Alternate(from, to) => {
                    self.stops.push(Stop::Alternate { from: from.clone(), to: to.clone() });
                    continue;
                }
                Waypoint::Reserved | Waypoint::Delayed | Waypoint::Repeat => continue,
            };
            let crossing = match trail.peek() {
                Some(Waypoint::Reserved) => Crossing::Reserved,
                Some(Waypoint::Delayed) => {
                    Crossing::Delayed { millis: delay_of(message).unwrap_or(0) }
                }
                Some(Waypoint::Repeat) => Crossing::Duplicate,
                Some(Waypoint::Binding(..)) => Crossing::Matched,
                _ => Crossing::Unmatched { bindings: exchange.binding_count },
            };
            if matches!(crossing, Crossing::Matched | Crossing::Unmatched { .. }) {
                let bindings =
                    exchange.index.routes().into_iter().map(|it| Arc::clone(&it.binding));
                self.candidates.push((exchange.rules.matching, bindings.collect()));
            }
            self.enter(&exchange.spec.name, Some(exchange.spec.kind), crossing);
        }
    }

    fn enter(&mut self, name: &Name, kind: Option<ExchangeKind>, crossing: Crossing) {
        self.stops.push(Stop::Exchange { name: name.clone(), kind, crossing });
    }

    /// Among the bindings to where the message does not get anyway.
    fn near_misses(&self, message: &Message) -> Vec<NearMiss> {
        let matched = self.stops.iter().filter_map(|stop| match stop {
            Stop::Binding { binding, .. } => Some(named(&binding.destination)),
            _ => None,
        });
        let (matched, key) = (HashSet::from_iter(matched), Key::new(&message.subject));
        let headers = Headers::new(&message.neutral_properties().headers);
        let diagnose = |kind, binding: &Arc<Binding>| {
            let diagnosis = match kind {
                _ if matched.contains(&named(&binding.destination)) => None,
                ExchangeKind::Direct => key.as_ref()?.diagnose(&binding.pattern, false),
                ExchangeKind::Topic => key.as_ref()?.diagnose(&binding.pattern, true),
                ExchangeKind::Headers => headers.diagnose(&binding.arguments),
                _ => None,
            };
            Some((diagnosis?, Arc::clone(binding)))
        };
        let bound = self.candidates.iter().flat_map(|(kind, all)| all.iter().map(|it| (*kind, it)));
        let by_name =
            self.queue_names.iter().filter_map(|it| diagnose(ExchangeKind::Direct, &implied(it)));
        let mut nearest: Vec<(Diagnosis, Arc<Binding>)> = vec![];
        for found in bound.filter_map(|(kind, binding)| diagnose(kind, binding)).chain(by_name) {
            let rank = |(diagnosis, _): &(Diagnosis, _)| (diagnosis.len(), diagnosis[0].0);
            let place = nearest.partition_point(|it| (rank(it), &it.1) < (rank(&found), &found.1));
            nearest.insert(place, found);
            nearest.truncate(NEAR_MISSES_MAX);
        }
        let near_miss = |(diagnosis, binding): (Diagnosis, _)| {
            let (slips, sentences): (Vec<_>, Vec<_>) = diagnosis.into_iter().unzip();
            NearMiss { binding, slip: slips[0], reason: sentences.join(" ") }
        };
        nearest.into_iter().map(near_miss).collect()
    }
}

/// With whether it is a queue.
fn named(destination: &Destination) -> (&Name, bool) {
    match destination {
        Destination::Queue(name) => (name, true),
        Destination::Exchange(name) => (name, false),
    }
}

/// The default exchange acts as if it had this.
fn implied(queue: &Name) -> Arc<Binding> {
    Arc::new(Binding::implied(queue))
}

fn reception(queue: &Queue, message: &Message, is_repeat: bool) -> Reception {
    let rules = queue.rules();
    match rules.overflow {
        _ if is_repeat => Reception::Duplicate,
        Overflow::DropHead if rules.is_exceeded_by(1, 0) => Reception::Fleeting,
        _ if queue.would_refuse(1, message.body.len() as u64) => Reception::Full,
        _ if !queue.is_stream() && rules.expiry_of(message) <= message.arrived => {
            Reception::Fleeting
        }
        _ if queue.has_room_for(message.body.len() as u64) => Reception::Accepted,
        _ => Reception::Displaces,
    }
}
