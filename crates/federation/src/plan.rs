//! From parameters and policies to the links that should run.

use std::sync::Arc;

use warren_core::cluster::{GROUPS, Home};
use warren_core::{Author, Broker, Linkage, Name, Parameter, Tag};
use xxhash_rust::xxh3::xxh3_64;

use crate::address::Address;
use crate::bridge::Bridge;
use crate::federation::{self};
use crate::fields::Invalid;
use crate::shovel::Shovel;
use crate::work::Work;

pub(crate) const UPSTREAM: &str = "federation-upstream";
pub(crate) const UPSTREAM_SET: &str = "federation-upstream-set";
pub const SHOVEL: &str = "shovel";
const BRIDGE: &str = "mqtt-bridge";
/// Of the parameters that define links.
pub const COMPONENTS: [&str; 4] = [UPSTREAM, UPSTREAM_SET, SHOVEL, BRIDGE];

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

#[derive(PartialEq)]
pub(crate) struct Plan {
    pub(crate) id: LinkId,
    /// It runs on the node that has this.
    pub(crate) home: Home,
    /// The error says why it cannot run.
    pub(crate) work: Result<Arc<Work>, String>,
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
