//! Bringing a broker back from what its store holds.

use std::sync::Arc;

use foldhash::HashMap;

use crate::broker::apply_policies;
use crate::courier::Courier;
use crate::session::{Registrar, recover_session};
use crate::storage::{Kept, Loaded, Recovered, Store};
use crate::topology::Topology;
use crate::vhost::Vhost;
use crate::{
    Broker, Change, Definition, Encoding, Error, Limits, Permission, QueueId, RuleChange,
    UnixMillis, User, status,
};

impl Broker {
    /// The broker that left `recovered` in `store`.
    pub fn recover(
        limits: Limits,
        store: Arc<dyn Store>,
        recovered: Recovered,
        now: UnixMillis,
    ) -> Result<Arc<Self>, Error> {
        let Recovered { definitions, mut queues, mut retained, last_queue_id, encodings } =
            recovered;
        let mut courier = Courier::new(Arc::clone(&store), None);
        let broker = Self::starting(limits, store, last_queue_id, now, None);
        let mut former_users = vec![];
        for definition in definitions {
            if let Definition::FormerUser(user) = &definition {
                former_users.push(User::from(user.clone()));
            }
            if let Definition::Binding { vhost, binding, .. } = &definition
                && status::is_listener(binding)
            {
                status::schedule(&broker, &broker.vhost(vhost)?, &mut courier);
            }
            broker.apply_then(definition.into(), &mut drop, |_| {})?;
        }
        former_users.into_iter().try_for_each(|user| upgrade(&broker, user))?;
        for vhost in broker.vhosts() {
            apply_policies(&vhost);
            let loaded = retained.remove(&QueueId::of_retained(&vhost.name)).unwrap_or_default();
            recover_retained(&vhost.topology.read(), loaded, &mut courier);
            recover_queues(&broker, &vhost, &mut queues, &encodings, &mut courier);
        }
        courier.end_turn();
        Ok(broker)
    }
}

/// The user comes last, so that a crash in between has this done again.
fn upgrade(broker: &Broker, user: User) -> Result<(), Error> {
    for vhost in broker.vhosts() {
        let permit = RuleChange::Permit { user: user.name.clone(), permission: Permission::full() };
        broker.apply(permit.in_vhost(&vhost.name))?;
    }
    broker.apply(Change::PutUser(user)).map(drop)
}

fn recover_retained(topology: &Topology, loaded: Vec<Loaded>, courier: &mut Courier) {
    for (sequence, content) in loaded {
        let message = match content {
            Ok((message, _)) => message,
            Err(cause) => {
                tracing::error!(%cause, "a damaged retained message cannot be delivered");
                continue;
            }
        };
        match topology.exchange(&message.exchange) {
            Ok(exchange) => exchange.shelf.replace(&message, Some(sequence), courier),
            // A crash came between the end of the exchange and that of its messages.
            Err(_) => {
                let (id, bytes) = (QueueId::of_retained(topology.vhost()), message.body.len());
                courier.journal.note_removed_from(id, sequence, bytes as u64);
            }
        }
    }
}

fn recover_queues(
    broker: &Broker,
    vhost: &Vhost,
    kept: &mut HashMap<QueueId, Kept>,
    encodings: &[&'static Encoding],
    courier: &mut Courier,
) {
    let topology = vhost.topology.read();
    let queues = HashMap::from_iter(topology.queues_and_annexes().map(|it| (it.spec.id, it)));
    let sessions: Vec<_> = (topology.sessions())
        .filter_map(|spec| {
            recover_session(broker, spec, &queues, kept, encodings, &mut courier.journal)
        })
        .collect();
    for (id, queue) in queues {
        kept.remove(&id).into_iter().for_each(|kept| queue.recover(kept));
    }
    drop(topology);
    let mut registrar = Registrar::new(broker, vhost, courier);
    sessions.into_iter().for_each(|session| registrar.restore(session));
    registrar.remove_unshared_queues();
}
