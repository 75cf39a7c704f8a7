//! Many changes at once, of which none is made unless all are valid.

use std::sync::Arc;

use foldhash::HashSet;

use super::{NOT_AUTHORISED, Operator};
use crate::broker::apply_policies;
use crate::cluster::{Decision, Errand, Matter};
use crate::topology::RESERVED_PREFIX;
use crate::{
    Binding, Broker, Change, Destination, Error, ExchangeSpec, Limits, Name, QueueSpec, Tag,
    TopologyChange,
};

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct ImportError {
    /// Of the change at fault, if one is.
    pub index: Option<usize>,
    pub cause: Error,
}

impl Operator {
    /// Like [`Self::change`], for an administrator, and it may also add queues, exchanges and
    /// bindings. The core chooses their ids. Those that exist, or whose names are reserved, are
    /// skipped unchecked. It takes as long as there are changes.
    pub fn import(
        &self,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), ImportError>> + use<> {
        let general = |cause| ImportError { index: None, cause };
        let errand = Arc::<Errand>::default();
        let applied = self.require(Tag::Administrator).map_err(general).and_then(|()| {
            let trial = Broker::in_memory(Limits::default());
            trial.apply(Change::RemoveVhost(crate::DEFAULT_VHOST.into())).map_err(general)?;
            for (index, change) in changes.iter().enumerate() {
                let tried = rehearse(&self.broker, &trial, change);
                tried.map_err(|cause| ImportError { index: Some(index), cause })?;
            }
            if let Some(node) = self.broker.node() {
                changes
                    .into_iter()
                    .for_each(|it| node.agenda.add(Some(Matter::Import(it)), &errand));
                return Ok(());
            }
            let policed =
                HashSet::from_iter(changes.iter().filter_map(Change::vhost_of_policy).cloned());
            // Now one fails only if somebody deletes what it refers to.
            let added = changes.into_iter().enumerate().try_for_each(|(index, change)| {
                add(&self.broker, change).map_err(|cause| ImportError { index: Some(index), cause })
            });
            policed
                .iter()
                .flat_map(|name| self.broker.vhost(name))
                .for_each(|it| apply_policies(&it));
            added
        });
        let stored = self.stored();
        async move {
            applied.and(stored.await.map_err(general))?;
            let mut decisions = errand.decisions().await.map_err(general)?.into_iter().enumerate();
            decisions.try_for_each(|(index, Decision(effect))| {
                effect.map(drop).map_err(|cause| ImportError { index: Some(index), cause })
            })
        }
    }
}

fn add(broker: &Broker, mut change: Change) -> Result<(), Error> {
    if is_skipped(broker, &change)? {
        return Ok(());
    }
    if let Change::Topology {
        change:
            TopologyChange::AddQueue(QueueSpec { id, .. })
            | TopologyChange::AddExchange(ExchangeSpec { annex: id, .. }),
        ..
    } = &mut change
    {
        *id = broker.next_queue_id();
    }
    broker.apply_and(change, |_| {}).map(drop)
}

pub(crate) fn is_skipped(broker: &Broker, change: &Change) -> Result<bool, Error> {
    let Change::Topology { vhost, change } = change else { return Ok(false) };
    let vhost = broker.vhost(vhost)?;
    let topology = vhost.topology.read();
    Ok(match change {
        TopologyChange::AddQueue(QueueSpec { name, .. }) => {
            name.starts_with(RESERVED_PREFIX) || topology.queue(name).is_ok()
        }
        TopologyChange::AddExchange(ExchangeSpec { name, .. }) => {
            name.starts_with(RESERVED_PREFIX) || name.is_empty() || topology.exchange(name).is_ok()
        }
        TopologyChange::Bind(binding, _) => {
            let lacks = |name: &Name, exists: bool| name.starts_with(RESERVED_PREFIX) && !exists;
            let lacks_exchange = |name| lacks(name, topology.exchange(name).is_ok());
            let lacks_destination = match &binding.destination {
                Destination::Queue(name) => lacks(name, topology.queue(name).is_ok()),
                Destination::Exchange(name) => lacks_exchange(name),
            };
            lacks_destination || lacks_exchange(&binding.source) || topology.has_binding(binding)
        }
        TopologyChange::Rule(_) => false,
        _ => return Err(NOT_AUTHORISED),
    })
}

/// Tries a change on `trial`, which first gets a copy of what the change refers to.
fn rehearse(real: &Broker, trial: &Broker, change: &Change) -> Result<(), Error> {
    let (name, inner) = match change {
        Change::Topology { vhost, change } => (vhost, change),
        Change::AddVhost(_) | Change::PutUser(_) | Change::PutGlobalParameter(_) => {
            return add(trial, change.clone());
        }
        _ => return Err(NOT_AUTHORISED),
    };
    let (mut queue, mut exchanges) = (None, vec![]);
    match inner {
        TopologyChange::AddQueue(spec) => queue = Some(&spec.name),
        TopologyChange::AddExchange(spec) => exchanges.push(&spec.name),
        TopologyChange::Bind(Binding { source, destination, .. }, _) => match destination {
            Destination::Queue(name) => (queue, exchanges) = (Some(name), vec![source]),
            Destination::Exchange(name) => exchanges = vec![source, name],
        },
        TopologyChange::Rule(rule) => {
            if let Some(account) = rule.user().and_then(|user| real.account(user)) {
                trial.apply(Change::PutUser(account.user.clone()))?;
            }
        }
        _ => {}
    }
    if let Ok(vhost) = real.vhost(name) {
        trial.apply(Change::AddVhost(name.clone()))?;
        let topology = vhost.topology.read();
        let queue = queue.and_then(|name| topology.queue(name).ok());
        let exchanges = exchanges.into_iter().filter_map(|name| topology.exchange(name).ok());
        let copies = (queue.map(|it| TopologyChange::AddQueue(it.spec.clone())).into_iter())
            .chain(exchanges.map(|it| TopologyChange::AddExchange(it.spec.clone())));
        for change in copies {
            add(trial, Change::Topology { vhost: name.clone(), change })?;
        }
    }
    add(trial, change.clone())
}
