//! A federated exchange: its bindings go upstream, and what they match there comes back.
//!
//! In the upstream they lead to an exchange of the link's own, and that to its queue. There are two
//! such exchanges, used in turn, so that each new connection can replace all the bindings of the last
//! without knowing them, and without a gap. The names are RabbitMQ's.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::task::Waker;

use futures_util::future::BoxFuture;
use warren_amqp::properties_of;
use warren_core::{
    Bind, Binding, BindingWatch, Broker, Command, Destination, ExchangeKind, ExchangeSpec, Hops,
    Interest, NAME_BYTES_MAX, Name, Pattern, Publish, RECEIVED_FROM, Table, UnixMillis, Value,
};
use warren_transport::{Complaint, Delivered};

use super::{Common, Upstream};
use crate::end::End;
use crate::link::{
    Course, Feed, Flow, Holding, Progress, Side, durable_queue, for_purpose, own_queue_name,
};
use crate::revision::{Target, header, prepend};
use crate::status::Endpoint;
use crate::work::Terms;

/// The argument with a table for each link that a binding has crossed, the latest first.
const BOUND_FROM: &str = "x-bound-from";
const PURPOSE: &str = "federation";
const SUFFIXES: [&str; 2] = ["A", "B"];
const UNANSWERED_MAX: usize = 256;

#[derive(PartialEq)]
pub(crate) struct ExchangeJob {
    common: Common,
    spec: ExchangeSpec,
    hops: Hops,
    queue: Name,
    queue_arguments: Table,
    clears_away: bool,
}

struct Federating<'a> {
    job: &'a ExchangeJob,
    terms: Terms,
    broker: &'a Broker,
    /// Whether the upstream may have ended the last connection for the type of the link's exchange.
    avoids_type: bool,
    /// `None` until the source has been opened.
    mirror: Option<Mirror>,
    /// What it adds to each message's stops.
    stop: Table,
}

/// The bindings of one connection.
struct Mirror {
    suffix: &'static str,
    /// The last connection's exchange, until this one's has all the bindings.
    superseded: Option<Name>,
    /// The upstream, which a binding must not come back to.
    upstream: Hops,
    watch: BindingWatch,
    /// How many bindings there are here for each.
    counts: BTreeMap<Interest, i64>,
    /// Those that are to be bound if they have a count, and otherwise unbound.
    changed: BTreeSet<Interest>,
}

impl ExchangeJob {
    pub(super) fn new(
        common: Common,
        spec: &ExchangeSpec,
        upstream: &Upstream,
        broker: &Name,
    ) -> Self {
        let (Common { vhost, there, .. }, name, options) = (&common, &spec.name, &upstream.options);
        let ending = match (upstream.addresses[0].vhost == *vhost, there == name) {
            (true, true) => String::new(),
            (true, false) => format!(":{name}"),
            (false, _) => format!(":{vhost}:{name}"),
        };
        Self {
            spec: spec.clone(),
            hops: Hops { max: options.hops_max, broker: broker.clone(), vhost: vhost.clone() },
            queue: own_queue_name(&format!("federation: {there} -> {broker}{ending}")),
            queue_arguments: for_purpose(PURPOSE, options.queue_arguments.clone()),
            clears_away: options.clears_away,
            common,
        }
    }

    pub(crate) fn course<'a>(&'a self, terms: Terms, broker: &'a Broker) -> impl Course {
        Federating {
            job: self,
            terms,
            broker,
            avoids_type: false,
            mirror: None,
            stop: Table::default(),
        }
    }

    pub(crate) fn holding(&self) -> Option<Holding> {
        let feeds = SUFFIXES.map(|suffix| Feed::Exchange(self.own_exchange(suffix))).into();
        self.clears_away.then(|| Holding {
            queue: self.queue.clone(),
            feeds,
            subscriptions: vec![],
        })
    }

    pub(crate) fn endpoints(&self) -> [Endpoint; 2] {
        [&self.common.there, &self.spec.name].map(|name| Endpoint::of_exchange(Some(name), None))
    }

    fn own_exchange(&self, suffix: &str) -> Name {
        format!("{} {suffix}", self.queue).into()
    }

    /// What stands for a binding of this exchange in the upstream, unless it goes no further.
    fn counterpart(&self, (key, arguments): &Interest, mirror: &Mirror) -> Option<Binding> {
        let (earlier, hops_max) = (arguments.get(BOUND_FROM), self.hops.max.cast_signed());
        let hops = match earlier {
            Some(Value::Array(stops)) if mirror.upstream.is_among(stops) => return None,
            Some(Value::Array(stops)) => {
                let Some(Value::Table(last)) = stops.first() else { return None };
                let Some(Value::Integer(hops)) = last.get("hops") else { return None };
                hops_max.min(hops.saturating_sub(1))
            }
            _ => hops_max,
        };
        let Hops { broker, vhost, .. } = &self.hops;
        let exchange = format!("{vhost}:{} {}", self.spec.name, mirror.suffix);
        let mut stop = Table::from_iter([
            ("cluster-name", &**broker),
            ("vhost", vhost),
            ("exchange", &exchange),
        ]);
        stop.push("hops", Value::Integer(hops));
        let mut arguments = arguments.clone();
        arguments.set(BOUND_FROM, prepend(stop, earlier.cloned()));
        let destination = Destination::Exchange(self.own_exchange(mirror.suffix));
        let binding = Binding::new(&self.common.there, destination, Pattern::dotted(key.clone()));
        (hops > 0 && key.len() <= NAME_BYTES_MAX).then(|| binding.with_arguments(&arguments))
    }
}

impl Federating<'_> {
    async fn prepare_upstream(&mut self, end: &mut End) -> Result<(), Complaint> {
        let ExchangeJob {
            common: Common { vhost, there, .. }, spec, queue, queue_arguments, ..
        } = self.job;
        if end.find(Command::InspectExchange(there.clone())).await?.is_none() {
            end.ask(Command::DeclareExchange(Box::new(ExchangeSpec {
                name: there.clone(),
                ..spec.clone()
            })))
            .await?;
        }
        end.ensure_queue(durable_queue(queue, queue_arguments)).await?;
        let names = SUFFIXES.map(|suffix| self.job.own_exchange(suffix));
        let mut exist = [false; 2];
        for (name, exists) in names.iter().zip(&mut exist) {
            *exists = end.find(Command::InspectExchange(name.clone())).await?.is_some();
        }
        // If there are both, either may be the one that has all the bindings, so neither goes first.
        let turn = usize::from(exist == [true, false]);
        if !exist[turn] {
            self.declare_own_exchange(&names[turn], end).await?;
        }
        let binding =
            Binding::new(&names[turn], Destination::Queue(queue.clone()), Pattern::dotted(""));
        end.ask(Command::Bind(Box::new(Bind::new(binding)))).await?;

        let (name, address) = (end.greeting().name, &end.address);
        self.stop = Table::from_iter([
            ("uri", &*address.to_string()),
            // As RabbitMQ has it, even if the upstream's has another name.
            ("exchange", &spec.name),
            ("vhost", &address.vhost),
        ]);
        name.iter().for_each(|name| self.stop.push("cluster-name", &**name));
        let mirror = self.mirror.insert(Mirror {
            suffix: SUFFIXES[turn],
            superseded: exist[1 - turn].then(|| names[1 - turn].clone()),
            upstream: Hops {
                max: 0,
                broker: name.unwrap_or_default(),
                vhost: address.vhost.clone(),
            },
            watch: self.broker.watch_bindings(vhost, &spec.name).map_err(Complaint::of)?,
            counts: BTreeMap::new(),
            changed: BTreeSet::new(),
        });
        mirror.take_news(Waker::noop())
    }

    /// A RabbitMQ without its federation plugin lacks the type, and then loops end at this end alone.
    async fn declare_own_exchange(&mut self, name: &str, end: &mut End) -> Result<(), Complaint> {
        let declare = |kind, arguments| {
            let (arguments, auto_delete, internal) = (for_purpose(PURPOSE, arguments), true, true);
            Command::DeclareExchange(Box::new(ExchangeSpec {
                auto_delete,
                internal,
                arguments,
                ..ExchangeSpec::new(name, kind)
            }))
        };
        if mem::replace(&mut self.avoids_type, true)
            || end
                .ask(declare(ExchangeKind::FederationUpstream, self.job.hops.to_arguments()))
                .await
                .is_err()
        {
            end.ask(declare(ExchangeKind::Fanout, Table::default())).await?;
        }
        self.avoids_type = false;
        Ok(())
    }
}

impl Mirror {
    fn take_news(&mut self, waker: &Waker) -> Result<(), Complaint> {
        let growth = self.watch.take(waker).ok_or_else(|| Complaint::of("its exchange is gone"))?;
        growth.into_iter().for_each(|(interest, growth)| self.count(interest, growth));
        Ok(())
    }

    fn count(&mut self, interest: Interest, growth: i64) {
        let before = self.counts.remove(&interest).unwrap_or(0);
        // One that has come and gone before its turn needs nothing.
        if (before == 0 || before + growth == 0) && !self.changed.remove(&interest) {
            self.changed.insert(interest.clone());
        }
        if before + growth > 0 {
            self.counts.insert(interest, before + growth);
        }
    }
}

impl Course for Federating<'_> {
    fn prepare<'a>(
        &'a mut self,
        side: Side,
        end: &'a mut End,
    ) -> BoxFuture<'a, Result<(), Complaint>> {
        Box::pin(async move {
            if side == Side::Source { self.prepare_upstream(end).await } else { Ok(()) }
        })
    }

    fn steer(
        &mut self,
        [source, _]: [&mut End; 2],
        _: &mut Flow,
        waker: &Waker,
    ) -> Result<Progress, Complaint> {
        let mirror = self.mirror.as_mut().expect("the source has been prepared");
        // Later ones wait for the first, or a stream of them could put off the start for ever.
        if source.is_consuming() {
            mirror.take_news(waker)?;
        }
        while source.unanswered() < UNANSWERED_MAX
            && let Some(interest) = mirror.changed.pop_first()
        {
            match self.job.counterpart(&interest, mirror) {
                Some(it) if mirror.counts.contains_key(&interest) => {
                    source.send(Command::Bind(Box::new(Bind::new(it))))
                }
                Some(it) => source.send(Command::Unbind(Box::new(it))),
                None => {}
            }
        }
        // Or a binding that is refused would use up the delivery limit of the messages that wait.
        if !source.is_consuming() && source.unanswered() == 0 {
            if let Some(name) = mirror.superseded.take() {
                source.send(Command::DeleteExchange { name, if_unused: false });
            }
            source.send(Command::Consume(Box::new(
                self.terms.consume(&self.job.queue, &self.job.common.label),
            )));
        }
        Ok(Progress::Going)
    }

    fn convert(&mut self, _: Side, delivered: Delivered, now: UnixMillis) -> Option<Publish> {
        let Delivered { message, redelivered, .. } = delivered;
        let properties = self.job.common.screen(properties_of(&message));
        let earlier = header(&properties, RECEIVED_FROM);
        if !self.job.hops.allow(earlier.as_ref()) {
            return None;
        }
        let mut stop = self.stop.clone();
        stop.push("redelivered", Value::Bool(redelivered));
        let properties =
            properties.encode_with(&Table::from_iter([(RECEIVED_FROM, prepend(stop, earlier))]));
        let target = Target::Exchange(self.job.spec.name.clone(), message.subject.clone());
        Some(target.publish(message, Some(&properties), now))
    }
}
