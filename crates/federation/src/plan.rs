//! From parameters and policies to the links that should run.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;
use warren_core::cluster::{GROUPS, Home};
use warren_core::{
    AckMode, Author, Broker, Consume, DeclareQueue, Linkage, Name, PURPOSE_ARGUMENT, Parameter,
    QueueName, Table, Tag,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::address::Address;
use crate::bridge::Bridge;
use crate::federation::{self, ExchangeJob, QueueJob};
use crate::fields::{Fields, Invalid, NAME_BYTES_MAX, Reading};
use crate::link::{Course, Holding};
use crate::shovel::Shovel;

pub(crate) const UPSTREAM: &str = "federation-upstream";
pub(crate) const UPSTREAM_SET: &str = "federation-upstream-set";
pub const SHOVEL: &str = "shovel";
const BRIDGE: &str = "mqtt-bridge";
/// Of the parameters that define links.
pub const COMPONENTS: [&str; 4] = [UPSTREAM, UPSTREAM_SET, SHOVEL, BRIDGE];

const PREFETCH: u16 = 1000;
const RECONNECT_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkKind {
    Exchange,
    Queue,
    Shovel,
    Bridge,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId {
    pub vhost: Name,
    pub kind: LinkKind,
    /// Of a shovel or a bridge, or else of what is federated.
    pub name: Name,
    /// The name of a federation link's upstream, and of the exchange or queue there.
    pub upstream: Option<(Name, Name)>,
}

/// What is shown of an end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoint {
    /// Without a login.
    pub uri: String,
    pub queue: Option<Name>,
    pub exchange: Option<Name>,
    pub key: Option<Name>,
}

#[derive(PartialEq)]
pub(crate) struct Plan {
    pub(crate) id: LinkId,
    /// It runs on the node that has this.
    pub(crate) home: Home,
    /// The error says why it cannot run.
    pub(crate) work: Result<Arc<Work>, String>,
}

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

impl LinkKind {
    pub const ALL: [Self; 4] = [Self::Exchange, Self::Queue, Self::Shovel, Self::Bridge];

    pub fn name(self) -> &'static str {
        match self {
            Self::Exchange => "exchange",
            Self::Queue => "queue",
            Self::Shovel => "shovel",
            Self::Bridge => "bridge",
        }
    }
}

impl LinkId {
    /// The same on every node and after a restart.
    pub fn digest(&self) -> u64 {
        let (upstream, there) = self.upstream.clone().unwrap_or_default();
        xxh3_64(
            [&*self.vhost, self.kind.name(), &self.name, &upstream, &there].join("\0").as_bytes(),
        )
    }

    pub(crate) fn home(&self) -> Home {
        Home::of_group((self.digest() % GROUPS as u64) as usize)
    }
}

impl Endpoint {
    pub(crate) fn of_queue(name: &Name) -> Self {
        Self { queue: Some(name.clone()), ..Self::default() }
    }

    pub(crate) fn of_exchange(name: Option<&Name>, key: Option<&Name>) -> Self {
        Self { exchange: name.cloned(), key: key.cloned(), ..Self::default() }
    }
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

/// Of the whole cluster.
pub(crate) fn wanted(broker: &Broker) -> Vec<Plan> {
    let (own_name, mut plans) = (broker.name(), vec![]);
    for linkage in broker.linkage() {
        let Linkage { vhost, parameters, .. } = &linkage;
        for Parameter { component, name, value, author } in parameters {
            let (kind, route) = match component.as_str() {
                SHOVEL => (LinkKind::Shovel, Shovel::read(value, [&own_name, vhost, name])),
                BRIDGE => (LinkKind::Bridge, Bridge::read(value, [&own_name, vhost, name])),
                _ => continue,
            };
            let id = LinkId { vhost: vhost.clone(), kind, name: name.clone(), upstream: None };
            let route = route.map_err(|invalid| invalid.to_string());
            let work = route.and_then(|route| Work::new(route, author.as_ref(), broker));
            plans.push(Plan { home: id.home(), id, work });
        }
        plans.extend(federation::plans(&linkage, &own_name, broker));
    }
    plans
}

/// Finds what is wrong with a parameter of one of the [`COMPONENTS`], short of trying it. With an
/// author, that includes an end that it could not open.
pub fn check(
    parameter: &Parameter,
    vhost: &str,
    author: Option<(&Author, &Arc<Broker>)>,
) -> Result<(), Invalid> {
    let Parameter { component, name, value, .. } = parameter;
    let names = [&Name::default(), &vhost.into(), name];
    let ends: Vec<(&str, Vec<Address>)> = match component.as_str() {
        SHOVEL => {
            ["src-uri", "dest-uri"].into_iter().zip(Shovel::read(value, names)?.addresses).collect()
        }
        BRIDGE => Bridge::read(value, names)?.addresses.map(|it| ("uri", it)).into(),
        UPSTREAM => vec![
            ("uri", federation::Upstream::read(value, None, vhost)?.addresses),
            ("vhost", vec![Address::local(names[1])]),
        ],
        _ => return federation::check_set(value),
    };
    let Some((author, broker)) = author else { return Ok(()) };
    for (field, addresses) in ends {
        for Address { vhost, server, .. } in addresses {
            let problem = match server {
                None => author.enter::<()>(broker, &vhost).err().map(|error| error.to_string()),
                Some(server) => server
                    .check_author(author.has(Tag::Administrator, broker))
                    .err()
                    .map(String::from),
            };
            problem.map_or(Ok(()), |problem| Err(Invalid::new(field, problem)))?;
        }
    }
    Ok(())
}

pub(crate) fn fields_of(value: &Json) -> Reading<Fields> {
    Fields::of("value", value)
}

pub(crate) fn durable_queue(name: &Name, arguments: &Table) -> DeclareQueue {
    let (name, arguments) = (QueueName::Chosen(name.clone()), arguments.clone());
    DeclareQueue { name, durable: true, exclusive: false, auto_delete: false, arguments }
}

/// The arguments of what a link makes for itself.
pub(crate) fn for_purpose(purpose: &str, mut arguments: Table) -> Table {
    arguments.set(PURPOSE_ARGUMENT, purpose);
    arguments
}

/// A long one is cut and stays unique. There is room for two more bytes.
pub(crate) fn own_queue_name(name: &str) -> Name {
    const KEPT_BYTES: usize = NAME_BYTES_MAX - 32;
    match name.len() + 2 > NAME_BYTES_MAX {
        true => format!(
            "{} {:016x}",
            &name[..name.floor_char_boundary(KEPT_BYTES)],
            xxh3_64(name.as_bytes())
        )
        .into(),
        false => name.into(),
    }
}
