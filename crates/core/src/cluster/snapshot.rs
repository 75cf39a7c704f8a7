//! All that motions have added up to, as a list of items, which are stored by name like motions.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Presence;
use super::register::{Register, retain};
use crate::broker::apply_policies;
use crate::storage::{Recovered, Volatile};
use crate::topology::Topology;
use crate::{
    Broker, Change, Definition, Error, Limits, Message, Name, RuleChange, UnixMillis,
    VhostSettings, status,
};

#[derive(Serialize, Deserialize)]
pub struct Item(Content);

#[derive(Serialize, Deserialize)]
enum Content {
    Counters {
        last_number: u64,
        served: BTreeSet<usize>,
    },
    /// With those that a single broker would not store.
    Definition(Definition),
    Retained {
        vhost: Name,
        message: Arc<Message>,
    },
    Claim {
        session: (Name, Name),
        presence: Presence,
        is_orphan: bool,
    },
    Share {
        member: u64,
        queue: (Name, Name),
    },
}

impl Item {
    /// What a cluster starts with: all that a single broker has left, or nothing but the default vhost.
    pub fn of_founder(legacy: Option<Recovered>, now: UnixMillis) -> Result<Vec<Self>, Error> {
        let legacy = Recovered { queues: Default::default(), ..legacy.unwrap_or_default() };
        let mut register = Register::default();
        register.last_number = legacy.last_queue_id;
        let broker =
            Broker::recover(Limits::default(), Arc::new(Volatile::default()), legacy, now)?;
        for vhost in broker.vhosts() {
            for session in vhost.topology.read().sessions() {
                let queues = session.shares.iter().map(|it| (vhost.name.clone(), it.queue.clone()));
                queues.for_each(|queue| register.add_member(session.queue.0, queue));
            }
        }
        Ok(items(&broker, &register))
    }
}

impl Broker {
    /// No motion may be decided meanwhile. It takes as long as there are definitions.
    pub fn snapshot(&self) -> Vec<Item> {
        items(self, &self.own_node().register.lock())
    }

    /// Forgets all that motions have brought, before a snapshot is restored. The node must be out.
    pub fn clear(&self) {
        *self.own_node().register.lock() = Register::default();
        for vhost in self.vhosts() {
            let unprotect = RuleChange::PutSettings(VhostSettings::default()).in_vhost(&vhost.name);
            self.apply(unprotect)
                .and_then(|_| self.apply(Change::RemoveVhost(vhost.name.clone())))
                .ok();
        }
        let users = self.user_names().into_iter().map(Change::RemoveUser);
        let parameters =
            self.global_parameters().into_iter().map(|it| Change::RemoveGlobalParameter(it.name));
        users.chain(parameters).for_each(|change| _ = self.apply(change));
    }

    /// Items come in the order of their snapshot.
    pub fn restore(&self, Item(content): Item) -> Result<(), Error> {
        let register = &mut *self.own_node().register.lock();
        match content {
            Content::Counters { last_number, served } => {
                (register.last_number, register.served) = (last_number, served);
                // It is the last.
                self.vhosts().iter().for_each(|vhost| apply_policies(vhost));
            }
            Content::Definition(definition) => _ = self.apply_and(definition.into(), |_| {})?,
            Content::Retained { vhost, message } => retain(self, &vhost, &message)?,
            Content::Claim { session, presence, is_orphan } => {
                register.orphans.extend(is_orphan.then(|| (session.clone(), presence.client.0)));
                register.claims.entry(session).or_default().push(presence);
            }
            Content::Share { member, queue } => register.add_member(member, queue),
        }
        Ok(())
    }
}

fn items(broker: &Broker, register: &Register) -> Vec<Item> {
    let users = broker.accounts().into_iter().map(|it| Definition::User(it.user.clone()));
    let parameters = broker.global_parameters().into_iter().map(Definition::GlobalParameter);
    let general = users.chain(parameters).chain([Definition::Secret(broker.secret())]);
    let mut all = Vec::from_iter(general.map(Content::Definition));
    broker.vhosts().iter().for_each(|vhost| add_vhost(&vhost.topology.read(), &mut all));
    for (session, claims) in &register.claims {
        all.extend(claims.iter().map(|presence| Content::Claim {
            is_orphan: register.orphans.contains(&(session.clone(), presence.client.0)),
            session: session.clone(),
            presence: presence.clone(),
        }));
    }
    all.extend(
        register.shares.iter().cloned().map(|(member, queue)| Content::Share { member, queue }),
    );
    all.push(Content::Counters {
        last_number: register.last_number,
        served: register.served.clone(),
    });
    all.into_iter().map(Item).collect()
}

fn add_vhost(topology: &Topology, all: &mut Vec<Content>) {
    all.extend(topology.definitions().map(Content::Definition));
    let retained = topology.exchanges().flat_map(|exchange| exchange.shelf.messages());
    let vhost = topology.vhost();
    let retained = retained.filter(|message| !status::is_report(message));
    all.extend(retained.map(|message| Content::Retained { vhost: vhost.clone(), message }));
}
