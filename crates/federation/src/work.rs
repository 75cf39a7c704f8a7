//! What a link is to do: its ends, its terms and its job.

use std::sync::Arc;
use std::time::Duration;

use warren_core::{AckMode, Author, Broker, Consume, Name, Tag};

use crate::address::Address;
use crate::bridge::Bridge;
use crate::federation::{ExchangeJob, QueueJob};
use crate::fields::{Fields, Reading};
use crate::link::{Course, Holding};
use crate::shovel::Shovel;
use crate::status::Endpoint;

const PREFETCH: u16 = 1000;
const RECONNECT_DELAY: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
pub(crate) struct Work {
    pub(crate) author: Author,
    pub(crate) is_by_administrator: bool,
    /// Whether a message may keep its `user_id` in this broker.
    pub(crate) may_impersonate: bool,
    pub(crate) route: Route,
}

/// All that a definition says.
#[derive(PartialEq)]
pub(crate) struct Route {
    /// Of the source, and of the destination.
    pub(crate) addresses: [Vec<Address>; 2],
    pub(crate) terms: Terms,
    pub(crate) job: Job,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Terms {
    pub(crate) acks: Acks,
    pub(crate) prefetch: u16,
    /// The longest wait between two attempts. With `None` there is no second.
    pub(crate) reconnect_delay: Option<Duration>,
}

/// When a message is acknowledged at its source.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Acks {
    OnConfirm,
    OnPublish,
    Never,
}

#[derive(PartialEq)]
pub(crate) enum Job {
    Exchange(ExchangeJob),
    Queue(QueueJob),
    Shovel(Shovel),
    Bridge(Bridge),
}

impl Terms {
    /// All but `acks`.
    pub(crate) fn read(fields: &mut Fields, prefetch_field: &str) -> Reading<Self> {
        let prefetch = match fields.count(prefetch_field, 0..=u32::MAX.into())? {
            // RabbitMQ's word for no limit.
            Some(0) => u16::MAX,
            count => count.map_or(PREFETCH, |it| it.try_into().unwrap_or(u16::MAX)),
        };
        let reconnect_delay = Some(fields.seconds("reconnect-delay")?.unwrap_or(RECONNECT_DELAY));
        Ok(Self { acks: Acks::OnConfirm, prefetch, reconnect_delay })
    }

    pub(crate) fn with_acks(self, fields: &mut Fields) -> Reading<Self> {
        let modes = [
            ("on-confirm", Acks::OnConfirm),
            ("on-publish", Acks::OnPublish),
            ("no-ack", Acks::Never),
        ];
        Ok(Self { acks: fields.choice("ack-mode", &modes)?.unwrap_or(self.acks), ..self })
    }

    pub(crate) fn consume(&self, queue: &Name, label: &Name) -> Consume {
        let acks = if self.acks == Acks::Never { AckMode::Never } else { AckMode::Always };
        let (prefetch, times_out) = (self.prefetch.into(), false);
        Consume { prefetch, times_out, ..Consume::new(queue.clone(), label.clone(), acks) }
    }
}

impl Work {
    pub(crate) fn new(
        route: Route,
        author: Option<&Author>,
        broker: &Broker,
    ) -> Result<Arc<Self>, String> {
        // Nobody has agreed to its running, and nobody knows whose rights it would have.
        let author = author
            .ok_or("it was stored by a version that ran no links; set it again to start it")?;
        let is_by_administrator = author.has(Tag::Administrator, broker);
        let may_impersonate = may_impersonate(author, broker);
        Ok(Arc::new(Self { author: author.clone(), is_by_administrator, may_impersonate, route }))
    }

    pub(crate) fn course<'a>(&'a self, broker: &'a Broker) -> Box<dyn Course + 'a> {
        let terms = self.route.terms;
        match &self.route.job {
            Job::Exchange(job) => Box::new(job.course(terms, broker)),
            Job::Queue(job) => Box::new(job.course(terms, broker)),
            Job::Shovel(job) => Box::new(job.course(terms, self.may_impersonate)),
            Job::Bridge(job) => Box::new(job.course(terms)),
        }
    }

    /// What it has made for itself.
    pub(crate) fn holding(&self) -> Option<Holding> {
        match &self.route.job {
            Job::Exchange(job) => job.holding(),
            Job::Queue(_) => None,
            Job::Shovel(job) => job.holding(),
            Job::Bridge(job) => Some(job.holding()),
        }
    }

    pub(crate) fn endpoints(&self) -> [Endpoint; 2] {
        let mut endpoints = match &self.route.job {
            Job::Exchange(job) => job.endpoints(),
            Job::Queue(job) => job.endpoints(),
            Job::Shovel(job) => job.endpoints(),
            Job::Bridge(job) => job.endpoints(),
        };
        for (endpoint, addresses) in endpoints.iter_mut().zip(&self.route.addresses) {
            endpoint.uri = addresses[0].to_string();
        }
        endpoints
    }
}

/// An administrator could give itself the tag.
pub(crate) fn may_impersonate(author: &Author, broker: &Broker) -> bool {
    author.has(Tag::Impersonator, broker) || author.has(Tag::Administrator, broker)
}
