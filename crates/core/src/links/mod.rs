//! What the core offers the links to other brokers. It runs none of them.

mod author;
mod bindings;
mod hops;
mod queues;

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

pub use self::author::Author;
pub(crate) use self::bindings::BindingWatches;
pub use self::bindings::{BindingWatch, Interest};
pub use self::hops::{Hops, RECEIVED_FROM};
pub use self::queues::Appetite;
pub(crate) use self::queues::FederatedQueues;
use crate::access::Rights;
use crate::cluster::Home;
use crate::topology::Topology;
use crate::{
    Action, Broker, Error, ExchangeSpec, Name, Parameter, Policy, PolicyKind, QueueSpec, Upstreams,
};

/// The global parameter that names a broker, or its cluster.
pub const NAME_PARAMETER: &str = "cluster_name";
/// Marks the queues and exchanges that a link has made for itself. They are never federated.
pub const PURPOSE_ARGUMENT: &str = "x-internal-purpose";

/// All that decides which links a vhost has.
pub struct Linkage {
    pub vhost: Name,
    pub parameters: Vec<Parameter>,
    pub exchanges: Vec<Federated<ExchangeSpec>>,
    pub queues: Vec<Federated<QueueSpec>>,
}

/// An exchange or a queue whose policy names upstreams.
pub struct Federated<Spec> {
    pub spec: Spec,
    pub upstreams: Upstreams,
    /// Of that policy.
    pub author: Option<Author>,
    /// An error if that author could not publish to it.
    pub permit: Result<(), Error>,
}

/// Rings when there may be other links to run. It has one listener, and is locked last.
#[derive(Default)]
pub(crate) struct Bell(Mutex<(u64, Option<Waker>)>);

impl Bell {
    pub(crate) fn ring(&self) {
        let mut bell = self.0.lock();
        bell.0 += 1;
        let waker = bell.1.take();
        drop(bell);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Broker {
    /// What other brokers know it by. The usual one lasts as long as its data.
    pub fn name(&self) -> Name {
        let given = self.global_parameter(NAME_PARAMETER);
        let usual = || format!("warren-{:016x}", self.notary().fingerprint()).into();
        given.as_ref().and_then(|it| it.value.as_str()).map_or_else(usual, Name::from)
    }

    /// Grows when its linkage, or what it is home to, may have changed. Wakes `waker` then.
    pub fn linkage_revision(&self, waker: &Waker) -> u64 {
        let mut bell = self.bell().0.lock();
        bell.1 = Some(waker.clone());
        bell.0
    }

    /// Of the vhosts that have parameters. It takes as long as they have exchanges.
    pub fn linkage(&self) -> Vec<Linkage> {
        self.vhosts().iter().filter_map(|vhost| self.linkage_of(&vhost.topology.read())).collect()
    }

    /// A single broker is every home.
    pub fn is_home(&self, home: Home) -> bool {
        self.node().is_none_or(|node| node.base_of(home).is_some())
    }

    pub fn watch_bindings(&self, vhost: &str, exchange: &str) -> Result<BindingWatch, Error> {
        self.vhost(vhost)?.topology.write().watch_bindings(exchange)
    }

    /// For a queue that is federated, and whose home is here.
    pub fn appetite(&self, vhost: &str, queue: &str) -> Result<Appetite, Error> {
        Ok(Appetite(Arc::clone(self.vhost(vhost)?.topology.read().queue(queue)?)))
    }

    fn linkage_of(&self, topology: &Topology) -> Option<Linkage> {
        let (policies, parameters) = (&topology.rulebook.policies, &topology.rulebook.parameters);
        if parameters.is_empty() {
            return None;
        }
        let permit = |policy: &Policy, check: &dyn Fn(&Rights, &Name) -> Result<(), Error>| {
            let Some(author) = &policy.author else { return Ok(()) };
            let identity = self.principal_of(author)?.identity_in(topology.vhost());
            check(&topology.rulebook.grants.rights_of(&identity), &identity.user)
        };
        let exchanges = policies.iter().any(Policy::federates).then(|| topology.exchanges());
        let exchanges =
            exchanges.into_iter().flatten().map(|it| &it.spec).filter(|spec| !spec.internal);
        let exchanges = exchanges.filter_map(|spec| {
            let policy = policies.of_exchange(&spec.name)?;
            let upstreams = policy.upstreams().ok()??;
            let permit = permit(policy, &|rights, user| {
                rights.check_outlet((&spec.name, None), user, topology)
            });
            Some(Federated { spec: spec.clone(), upstreams, author: policy.author.clone(), permit })
        });
        let queues = topology.federated_queues().all().into_iter().filter_map(|queue| {
            let name = queue.rules().policies.as_ref()?.policy.clone()?;
            let policy =
                policies.iter().find(|it| it.kind == PolicyKind::Ordinary && it.name == name)?;
            let upstreams = policy.upstreams().ok()??;
            let permit = permit(policy, &|rights, user| {
                rights.check_queue(Action::Write, &queue.spec.name, user, topology)
            });
            Some(Federated {
                spec: queue.spec.clone(),
                upstreams,
                author: policy.author.clone(),
                permit,
            })
        });
        Some(Linkage {
            vhost: topology.vhost().clone(),
            parameters: parameters.values().cloned().collect(),
            exchanges: exchanges.collect(),
            queues: queues.collect(),
        })
    }
}
