//! Federation: exchanges and queues that a policy has get their messages from upstreams.

mod exchange;
mod queue;
mod upstream;

use serde_json::Value as Json;
use warren_amqp::codec::properties::BasicProperties;
use warren_core::{Author, Broker, Federated, Linkage, Name, Parameter, Upstreams};

pub(crate) use self::exchange::ExchangeJob;
pub(crate) use self::queue::QueueJob;
pub(crate) use self::upstream::Upstream;
use self::upstream::{Options, read_set};
use crate::address::Address;
use crate::fields::{Fields, Reading};
use crate::plan::{LinkId, LinkKind, Plan, UPSTREAM, UPSTREAM_SET};
use crate::work::{Job, Route, Work, may_impersonate};

/// The set that needs no definition.
const ALL_UPSTREAMS: &str = "all";
/// The core knows such a queue for a session's only a moment after it is declared.
const MQTT_QUEUE_PREFIX: &str = "mqtt-subscription-";

/// What the links of exchanges and of queues have in common.
#[derive(PartialEq)]
struct Common {
    vhost: Name,
    /// Of the exchange or queue in the upstream.
    there: Name,
    label: Name,
    keeps_user: bool,
}

impl Common {
    fn screen<'a>(&self, properties: BasicProperties<'a>) -> BasicProperties<'a> {
        BasicProperties { user_id: properties.user_id.filter(|_| self.keeps_user), ..properties }
    }
}

pub(crate) fn check_set(value: &Json) -> Reading<()> {
    read_set(value).map(drop)
}

pub(crate) fn plans(linkage: &Linkage, own_name: &Name, broker: &Broker) -> Vec<Plan> {
    let planner = Planner { linkage, broker };
    let of_exchanges = linkage.exchanges.iter().flat_map(|it| {
        planner.plans(it, (LinkKind::Exchange, &it.spec.name), |common, upstream| {
            Job::Exchange(ExchangeJob::new(common, &it.spec, upstream, own_name))
        })
    });
    let queues = linkage.queues.iter().filter(|it| !it.spec.name.starts_with(MQTT_QUEUE_PREFIX));
    let of_queues = queues.flat_map(|it| {
        let job = |common, _: &_| Job::Queue(QueueJob { common, spec: it.spec.clone() });
        // Only there can it see whether the consumers have room.
        let home = it.spec.id.home();
        planner
            .plans(it, (LinkKind::Queue, &it.spec.name), job)
            .into_iter()
            .map(move |plan| Plan { home, ..plan })
    });
    of_exchanges.chain(of_queues).collect()
}

struct Planner<'a> {
    linkage: &'a Linkage,
    broker: &'a Broker,
}

/// An upstream that a policy names.
struct Member<'a> {
    parameter: &'a Parameter,
    /// The author of the set that it is in, and what that overrides.
    set: Option<(Option<&'a Author>, Fields)>,
}

impl Planner<'_> {
    fn plans<Spec>(
        &self,
        federated: &Federated<Spec>,
        (kind, name): (LinkKind, &Name),
        job: impl Fn(Common, &Upstream) -> Job,
    ) -> Vec<Plan> {
        let vhost = &self.linkage.vhost;
        let plan = |Member { parameter, set }: Member<'_>| {
            let (set_author, overrides) = set.unzip();
            let set_author = set_author.flatten();
            let upstream = Upstream::read(&parameter.value, overrides, vhost);
            let there = upstream.as_ref().ok().and_then(|Upstream { options, .. }| match kind {
                LinkKind::Queue => options.queue.clone(),
                _ => options.exchange.clone(),
            });
            let (there, author) =
                (there.unwrap_or_else(|| name.clone()), parameter.author.as_ref());
            let id = LinkId {
                vhost: vhost.clone(),
                kind,
                name: name.clone(),
                upstream: Some((parameter.name.clone(), there.clone())),
            };
            let work = upstream.map_err(|it| it.to_string()).and_then(|upstream| {
                federated.permit.clone().map_err(|it| format!("the author of its policy: {it}"))?;
                // They choose what is read, with the rights of the upstream's author.
                for chooser in [federated.author.as_ref(), set_author].into_iter().flatten() {
                    for address in upstream.addresses.iter().filter(|it| it.server.is_none()) {
                        let permit = chooser.check_reading(&address.vhost, &there, self.broker);
                        permit.map_err(|it| format!("the author of its policy or set: {it}"))?;
                    }
                }
                let Options { terms, trusts_user, ref label, .. } = upstream.options;
                let label = label
                    .clone()
                    .unwrap_or_else(|| format!("federation-link-{}", parameter.name).into());
                let keeps_user = trusts_user
                    && author
                        .into_iter()
                        .chain(set_author)
                        .all(|it| may_impersonate(it, self.broker));
                let job = job(Common { vhost: vhost.clone(), there, label, keeps_user }, &upstream);
                let addresses = [upstream.addresses, vec![Address::local(vhost)]];
                Work::new(Route { addresses, terms, job }, author, self.broker)
            });
            Plan { home: id.home(), id, work }
        };
        self.members(&federated.upstreams).into_iter().map(plan).collect()
    }

    /// Those that exist.
    fn members(&self, upstreams: &Upstreams) -> Vec<Member<'_>> {
        let of =
            |component| self.linkage.parameters.iter().filter(move |it| it.component == component);
        let named = |component, name: &Name| of(component).find(|it| it.name == *name);
        let whole = |parameter| Member { parameter, set: None };
        match upstreams {
            Upstreams::One(name) => named(UPSTREAM, name).into_iter().map(whole).collect(),
            Upstreams::Matching(names) => {
                of(UPSTREAM).filter(|it| names.is_match(&it.name)).map(whole).collect()
            }
            Upstreams::Set(name) if name == ALL_UPSTREAMS => of(UPSTREAM).map(whole).collect(),
            Upstreams::Set(name) => {
                let set = named(UPSTREAM_SET, name);
                let members = set.and_then(|it| read_set(&it.value).ok());
                let member = |(name, overrides)| {
                    let set = Some((set?.author.as_ref(), overrides));
                    Some(Member { parameter: named(UPSTREAM, &name)?, set })
                };
                members.into_iter().flatten().filter_map(member).collect()
            }
        }
    }
}
