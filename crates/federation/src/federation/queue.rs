//! A federated queue: it takes its upstream's messages only while its own consumers have room.

use std::task::Waker;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use warren_amqp::properties_of;
use warren_core::{
    Appetite, Broker, Command, Consume, DeclareQueue, Publish, QueueSpec, RECEIVED_FROM, Separator,
    Table, UnixMillis, Value,
};
use warren_transport::{Complaint, Delivered};

use super::Common;
use crate::end::End;
use crate::link::{Course, Flow, Progress, Side, durable_queue};
use crate::revision::{Target, header, prepend};
use crate::status::Endpoint;
use crate::work::Terms;

/// Below that of the upstream's own consumers. It also keeps the upstream from pulling for this one.
const PRIORITY: i64 = -1;
/// Consumers that want more within this time would otherwise spend it waiting for the upstream.
const QUICK_PAUSE: Duration = Duration::from_millis(50);
const VISIT_COUNT: &str = "visit-count";

#[derive(PartialEq)]
pub(crate) struct QueueJob {
    pub(super) common: Common,
    pub(super) spec: QueueSpec,
}

struct Pulling<'a> {
    job: &'a QueueJob,
    terms: Terms,
    broker: &'a Broker,
    appetite: Option<Appetite>,
    /// Of its last consumer. No more than this can come once the room is gone.
    prefetch: u32,
    paused: Option<Instant>,
    uri: Value,
}

impl QueueJob {
    pub(crate) fn course<'a>(&'a self, terms: Terms, broker: &'a Broker) -> impl Course {
        Pulling {
            job: self,
            terms,
            broker,
            appetite: None,
            prefetch: 0,
            paused: None,
            uri: Value::Void,
        }
    }

    pub(crate) fn endpoints(&self) -> [Endpoint; 2] {
        [&self.common.there, &self.spec.name].map(Endpoint::of_queue)
    }
}

impl Pulling<'_> {
    async fn prepare_upstream(&mut self, end: &mut End) -> Result<(), Complaint> {
        let QueueJob { common, spec } = self.job;
        self.appetite =
            Some(self.broker.appetite(&common.vhost, &spec.name).map_err(Complaint::of)?);
        self.uri = end.address.to_string().as_str().into();
        // Never auto-delete, since its consumer comes and goes.
        let declare =
            DeclareQueue { durable: spec.durable, ..durable_queue(&common.there, &spec.arguments) };
        end.ensure_queue(declare).await.map(drop)
    }
}

impl Course for Pulling<'_> {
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
        flow: &mut Flow,
        waker: &Waker,
    ) -> Result<Progress, Complaint> {
        let prefetch_max = u32::from(self.terms.prefetch);
        let room = self.appetite.as_ref().map_or(0, |it| it.room(waker)).min(prefetch_max);
        if source.is_consuming() && (room == 0 || room > 2 * self.prefetch) {
            source.stop_consuming();
        }
        // What the last consumer has brought may yet fill the room.
        let is_arriving =
            source.unanswered() > 0 || source.dialogue.delivery_bytes() > 0 || flow.len() > 0;
        if source.is_consuming() || is_arriving {
            return Ok(Progress::Going);
        }
        // Only now, since the time that the upstream takes says nothing of the consumers.
        let paused = *self.paused.get_or_insert_with(Instant::now);
        if room > 0 {
            let wanted =
                if paused.elapsed() < QUICK_PAUSE { 2 * self.prefetch } else { self.prefetch / 4 };
            (self.prefetch, self.paused) = (wanted.clamp(room, prefetch_max), None);
            let Common { there, label, .. } = &self.job.common;
            let arguments = Table::from_iter([("x-priority", Value::Integer(PRIORITY))]);
            let consume =
                Consume { prefetch: self.prefetch, arguments, ..self.terms.consume(there, label) };
            source.send(Command::Consume(Box::new(consume)));
        }
        Ok(Progress::Going)
    }

    fn convert(&mut self, _: Side, delivered: Delivered, now: UnixMillis) -> Option<Publish> {
        let (Delivered { message, redelivered, .. }, QueueJob { common, spec }) =
            (delivered, self.job);
        let (properties, mut added) = (common.screen(properties_of(&message)), Table::default());
        let mut stop = Table::from_iter([
            ("uri", self.uri.clone()),
            ("queue", Value::Text(spec.name.clone())),
        ]);
        let mut stops = match header(&properties, RECEIVED_FROM) {
            Some(Value::Array(stops)) => stops,
            _ => {
                added.push("x-original-exchange", &*message.exchange);
                added
                    .push("x-original-routing-key", &*message.subject.written_with(Separator::Dot));
                vec![]
            }
        };
        // A message may go back and forth, so each upstream has one stop, with a count.
        let mut visits = 0;
        stops.retain(|earlier| match earlier {
            Value::Table(it) if stop.iter().all(|(fact, value)| it.get(fact) == Some(value)) => {
                visits =
                    if let Some(Value::Integer(count)) = it.get(VISIT_COUNT) { *count } else { 0 };
                false
            }
            _ => true,
        });
        stop.push("redelivered", Value::Bool(redelivered));
        stop.push(VISIT_COUNT, Value::Integer(visits.saturating_add(1)));
        added.push(RECEIVED_FROM, prepend(stop, Some(Value::Array(stops))));
        let properties = properties.encode_with(&added);
        Some(Target::Queue(spec.name.clone()).publish(message, Some(&properties), now))
    }
}
