//! Shovels: from a queue or an exchange to a queue or an exchange.

mod definition;

use std::task::Waker;

use futures_util::future::BoxFuture;
use warren_amqp::codec::properties::BasicProperties;
use warren_amqp::properties_of;
use warren_core::{
    Bind, Binding, Command, Consume, Message, Name, Publish, Subject, Table, UnixMillis, Value,
};
use warren_transport::{Complaint, Delivered};

pub use self::definition::shovel_without_logins;
use crate::end::{End, length_in};
use crate::link::{Course, Feed, Flow, Holding, Progress, Side, durable_queue};
use crate::revision::{Target, header, prepend};
use crate::status::Endpoint;
use crate::work::Terms;

const TRAIL_HEADER: &str = "x-shovelled";
const TIME_HEADER: &str = "x-shovelled-timestamp";

#[derive(PartialEq)]
pub(crate) struct Shovel {
    intake: Intake,
    outlet: Outlet,
    ending: Ending,
    /// The start of what it adds to a message's trail, if it does.
    origin: Option<Table>,
    adds_timestamp: bool,
    /// Encoded. Each takes the place of the message's own.
    properties: Option<Vec<u8>>,
}

#[derive(PartialEq)]
struct Intake {
    queue: Name,
    /// To declare it with. `None` if it must exist.
    arguments: Option<Table>,
    /// With this, the queue is the shovel's own. It is durable, so that a break loses nothing.
    binding: Option<Binding>,
    label: Name,
    consumer_arguments: Table,
}

#[derive(PartialEq)]
enum Outlet {
    Queue {
        name: Name,
        arguments: Option<Table>,
    },
    /// What is `None` stays as the message has it.
    Exchange {
        name: Option<Name>,
        key: Option<Name>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Never,
    After(u64),
    AfterQueueLength,
}

struct Shovelling<'a> {
    shovel: &'a Shovel,
    terms: Terms,
    may_impersonate: bool,
    keeps_user: bool,
    /// Of the source, when it was opened, until that has set the quota.
    length: Option<u64>,
    trail: Option<Table>,
}

impl Shovel {
    pub(crate) fn course(&self, terms: Terms, may_impersonate: bool) -> impl Course {
        Shovelling {
            shovel: self,
            terms,
            may_impersonate,
            keeps_user: false,
            length: None,
            trail: self.origin.clone(),
        }
    }

    pub(crate) fn holding(&self) -> Option<Holding> {
        let feeds = vec![Feed::Binding(self.intake.binding.clone()?)];
        Some(Holding { queue: self.intake.queue.clone(), feeds, subscriptions: vec![] })
    }

    pub(crate) fn endpoints(&self) -> [Endpoint; 2] {
        let source = match &self.intake.binding {
            Some(it) => Endpoint::of_exchange(Some(&it.source), Some(&it.pattern.text().into())),
            None => Endpoint::of_queue(&self.intake.queue),
        };
        let destination = match &self.outlet {
            Outlet::Queue { name, .. } => Endpoint::of_queue(name),
            Outlet::Exchange { name, key } => Endpoint::of_exchange(name.as_ref(), key.as_ref()),
        };
        [source, destination]
    }
}

impl Shovelling<'_> {
    async fn prepare_source(&mut self, end: &mut End) -> Result<(), Complaint> {
        let Intake { queue, arguments, binding, .. } = &self.shovel.intake;
        if let Some(binding) = binding {
            // First, so that a wrong name leaves no queue behind.
            end.ask(Command::InspectExchange(binding.source.clone())).await?;
        }
        self.length = Some(find_queue(end, queue, arguments.as_ref()).await?);
        if let Some(binding) = binding {
            end.ask(Command::Bind(Box::new(Bind::new(binding.clone())))).await?;
        }
        Ok(())
    }

    async fn prepare_destination(&mut self, end: &mut End) -> Result<(), Complaint> {
        // Another broker decides that for itself.
        self.keeps_user = self.may_impersonate || !end.is_local();
        match &self.shovel.outlet {
            Outlet::Queue { name, arguments } => {
                find_queue(end, name, arguments.as_ref()).await.map(drop)
            }
            Outlet::Exchange { name: Some(name), .. } if !name.is_empty() => {
                end.ask(Command::InspectExchange(name.clone())).await.map(drop)
            }
            Outlet::Exchange { .. } => Ok(()),
        }
    }

    fn describe(&mut self, side: Side, end: &End) {
        let prefix = ["src", "dest"][side as usize];
        let Endpoint { queue, exchange, key, .. } = self.shovel.endpoints()[side as usize].clone();
        let facts = [
            ("uri", Some(end.address.to_string().into())),
            ("queue", queue),
            ("exchange", exchange),
            ("exchange-key", key),
        ];
        for (fact, value) in facts {
            if let (Some(trail), Some(value)) = (&mut self.trail, value) {
                trail.set(&format!("{prefix}-{fact}"), Value::Text(value));
            }
        }
    }

    /// `None` if they stay as they are.
    fn revise(&self, message: &Message, now: UnixMillis) -> Option<Vec<u8>> {
        let Shovel { adds_timestamp, properties: given, .. } = self.shovel;
        if self.keeps_user && !adds_timestamp && given.is_none() && self.trail.is_none() {
            return None;
        }
        let given = given.as_deref().and_then(BasicProperties::decode).unwrap_or_default();
        let (mut properties, mut added) = (given.or(properties_of(message)), Table::default());
        properties.user_id.take_if(|_| !self.keeps_user);
        if let Some(trail) = &self.trail {
            added.push(TRAIL_HEADER, prepend(trail.clone(), header(&properties, TRAIL_HEADER)));
        }
        if *adds_timestamp {
            added.push(TIME_HEADER, Value::Integer((now.0 / 1000).cast_signed()));
        }
        Some(properties.encode_with(&added))
    }
}

impl Course for Shovelling<'_> {
    fn prepare<'a>(
        &'a mut self,
        side: Side,
        end: &'a mut End,
    ) -> BoxFuture<'a, Result<(), Complaint>> {
        self.describe(side, end);
        match side {
            Side::Source => Box::pin(self.prepare_source(end)),
            Side::Destination => Box::pin(self.prepare_destination(end)),
        }
    }

    fn steer(
        &mut self,
        [source, _]: [&mut End; 2],
        flow: &mut Flow,
        _: &Waker,
    ) -> Result<Progress, Complaint> {
        match (self.shovel.ending, self.length.take()) {
            (Ending::After(count), _) => flow.quota = count,
            (Ending::AfterQueueLength, Some(length)) => flow.quota = flow.taken + length,
            _ => {}
        }
        let left = flow.quota.saturating_sub(flow.taken);
        if left == 0 {
            source.stop_consuming();
            return Ok(if flow.len() == 0 { Progress::Done } else { Progress::Going });
        }
        if !source.is_consuming() {
            let Intake { queue, label, consumer_arguments, .. } = &self.shovel.intake;
            let mut consume = Consume {
                arguments: consumer_arguments.clone(),
                ..self.terms.consume(queue, label)
            };
            consume.prefetch = left.min(consume.prefetch.into()) as u32;
            source.send(Command::Consume(Box::new(consume)));
        }
        Ok(Progress::Going)
    }

    fn convert(
        &mut self,
        _: Side,
        Delivered { message, .. }: Delivered,
        now: UnixMillis,
    ) -> Option<Publish> {
        let target = match &self.shovel.outlet {
            Outlet::Queue { name, .. } => Target::Queue(name.clone()),
            Outlet::Exchange { name, key } => Target::Exchange(
                name.as_ref().unwrap_or(&message.exchange).clone(),
                key.clone().map_or_else(|| message.subject.clone(), Subject::dotted),
            ),
        };
        let properties = self.revise(&message, now);
        Some(target.publish(message, properties.as_deref(), now))
    }
}

/// Returns its length. Without arguments it is not declared.
async fn find_queue(
    end: &mut End,
    name: &Name,
    arguments: Option<&Table>,
) -> Result<u64, Complaint> {
    match arguments {
        Some(arguments) => end.ensure_queue(durable_queue(name, arguments)).await,
        None => end.ask(Command::InspectQueue(name.clone())).await.map(length_in),
    }
}
