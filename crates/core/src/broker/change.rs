//! The one function that changes definitions, and what follows from a change.

use std::sync::Arc;

use super::{Broker, DEFAULT_VHOST};
use crate::access::Account;
use crate::clock::{Alarm, Sleeper};
use crate::courier::Courier;
use crate::error::Resource;
use crate::limits::check_name;
use crate::mailbox::{Mailbox, Wakeups};
use crate::queue::{Fallout, Resources};
use crate::storage::{Edit, Record};
use crate::topology::{Applied, Ended, Topology};
use crate::vhost::Vhost;
use crate::{
    Change, Churn, Definition, Error, Eviction, Name, RuleChange, TopologyChange, UnixMillis,
};

/// How many queues follow new policies under one hold of their vhost's read lock.
const QUEUES_PER_ROUND: usize = 256;

impl Broker {
    /// Returns whether the store has to save it.
    pub fn apply(&self, change: Change) -> Result<bool, Error> {
        let policed = change.vhost_of_policy().cloned();
        let is_saved = self.apply_and(change, |_| {})?;
        policed.and_then(|name| self.vhost(&name).ok()).inspect(|vhost| apply_policies(vhost));
        Ok(is_saved)
    }

    /// Calls `follow` with a changed topology before anybody else can see it. Queues follow a
    /// change of policies only with [`apply_policies`].
    pub(crate) fn apply_and(
        &self,
        change: Change,
        follow: impl FnOnce(&Topology),
    ) -> Result<bool, Error> {
        let _administration = match &change {
            Change::Topology { change, .. } if !matches!(change, TopologyChange::Rule(_)) => None,
            _ => Some(self.administration.lock()),
        };
        let mut is_saved = false;
        let mut save = |edits: Vec<Edit>| {
            is_saved |= !edits.is_empty();
            // A cluster has stored the change itself.
            if !edits.is_empty() && self.node().is_none() {
                let mut last_edit = self.last_edit.lock();
                *last_edit = self.store().define(edits);
            }
        };
        let ended = self.apply_then(change, &mut save, follow)?;
        self.clear_away(ended);
        Ok(is_saved)
    }

    /// Every change of definitions goes through here. The result depends on nothing but the
    /// change and those that were applied before it.
    ///
    /// Calls `save` before anybody can see the change, so that whatever builds on the change
    /// reaches the store after it. Returns what it has removed.
    pub(crate) fn apply_then(
        &self,
        change: Change,
        save: &mut dyn FnMut(Vec<Edit>),
        follow: impl FnOnce(&Topology),
    ) -> Result<Ended, Error> {
        match change {
            Change::AddVhost(name) => {
                check_name("a vhost's name", &name)?;
                self.vhosts.write().entry(name.clone()).or_insert_with(|| {
                    save(vec![Edit::Put(Definition::Vhost(name.clone()))]);
                    Arc::new(Vhost::new(Resources {
                        vhost: name,
                        casebook: Arc::default(),
                        federated: Arc::default(),
                        ..self.resources.clone()
                    }))
                });
            }
            Change::RemoveVhost(name) => return self.remove_vhost(name, save),
            Change::PutUser(user) => {
                check_name("a user's name", &user.name)?;
                let mut users = self.users.write();
                let usage = users.get(&user.name).map(|old| Arc::clone(&old.usage));
                let account = Account::new(user.clone(), usage.unwrap_or_default());
                users.insert(user.name.clone(), Arc::new(account));
                save(vec![Edit::Put(Definition::User(user))]);
            }
            Change::RemoveUser(name) => self.remove_user(&name, save)?,
            Change::SetSecret(secret) => {
                *self.notary.secret.write() = secret;
                save(vec![Edit::Put(Definition::Secret(secret))]);
            }
            Change::PutGlobalParameter(parameter) => {
                check_name("a parameter's name", &parameter.name)?;
                self.parameters.write().insert(parameter.name.clone(), parameter.clone());
                save(vec![Edit::Put(Definition::GlobalParameter(parameter))]);
            }
            Change::RemoveGlobalParameter(name) => {
                let removed = self.parameters.write().remove(&name);
                save(Vec::from_iter(removed.map(Definition::GlobalParameter).map(Edit::Delete)));
            }
            Change::Topology { vhost, change } => {
                let vhost = self.vhost(&vhost)?;
                let user =
                    if let TopologyChange::Rule(rule) = &change { rule.user() } else { None };
                let account = user.map(|user| self.known_account(user)).transpose()?;
                let mut topology = vhost.topology.write();
                let queues = topology.queues().len();
                let Applied { edits, ended } = topology.apply(change)?;
                self.count_queues(queues, topology.queues().len());
                save(edits);
                follow(&topology);
                account.inspect(|it| it.usage.tell_clients(Mailbox::note_new_rights));
                return Ok(ended);
            }
        }
        // Links go by the broker's name, and by their authors' tags.
        self.bell().ring();
        Ok(Ended::default())
    }

    fn count_queues(&self, before: usize, after: usize) {
        let queues_created = after.saturating_sub(before) as u64;
        let queues_deleted = before.saturating_sub(after) as u64;
        self.churn.add(Churn { queues_created, queues_deleted, ..Churn::default() });
    }

    fn known_account(&self, user: &str) -> Result<Arc<Account>, Error> {
        self.account(user).ok_or_else(|| Error::NotFound(Resource::named("user", user)))
    }

    fn remove_user(&self, name: &Name, save: &mut dyn FnMut(Vec<Edit>)) -> Result<(), Error> {
        let Some(account) = self.users.write().remove(name) else { return Ok(()) };
        let mut edits = vec![Edit::Delete(Definition::User(account.user.clone()))];
        for vhost in self.vhosts() {
            let free_topics = RuleChange::FreeTopics { user: name.clone(), exchange: None };
            for change in [RuleChange::Forbid { user: name.clone() }, free_topics] {
                edits.extend(vhost.topology.write().apply(change.into())?.edits);
            }
        }
        save(edits);
        account.usage.tell_clients(|mailbox, wakeups| {
            mailbox.evict(Eviction::UserDeleted, wakeups);
            mailbox.note_new_rights(wakeups);
        });
        Ok(())
    }

    fn remove_vhost(&self, name: Name, save: &mut dyn FnMut(Vec<Edit>)) -> Result<Ended, Error> {
        let Ok(vhost) = self.vhost(&name) else { return Ok(Ended::default()) };
        let mut topology = vhost.topology.write();
        if topology.rulebook.settings.is_protected_from_deletion {
            return Err(Error::Protected(Resource::named("vhost", &name)));
        }
        self.count_queues(topology.queues().len(), 0);
        let Applied { mut edits, ended } = topology.close();
        edits.push(match name == DEFAULT_VHOST {
            true => Edit::Put(Definition::NoDefaultVhost),
            false => Edit::Delete(Definition::Vhost(name.clone())),
        });
        save(edits);
        drop(topology);
        let mut vhosts = self.vhosts.write();
        vhosts.remove(&name).inspect(|it| self.former_traffic.add(it.status.traffic.get()));
        drop(vhosts);
        let mut wakeups = Wakeups::default();
        for mailbox in self.mailboxes() {
            if mailbox.profile.card.lock().vhost.as_ref() == Some(&name) {
                mailbox.evict(Eviction::VhostDeleted, &mut wakeups);
            }
        }
        Ok(ended)
    }

    /// After the edit, so that no crash leaves a queue or an exchange without its messages.
    fn clear_away(&self, Ended { queues, sessions, shelves }: Ended) {
        let mut courier = Courier::new(Arc::clone(self.store()), None);
        for queue in queues {
            queue.close(false, false, &mut courier.fallout).ok();
            if let Some(store) = queue.store().filter(|_| queue.is_in_log()) {
                store.append(&[Record::Dropped(queue.spec.id)]);
            }
            self.node().inspect(|node| node.forget(queue.spec.id));
        }
        for queue in sessions.iter().filter(|queue| queue.works_here()) {
            let (sleeper, wakeups) =
                (Sleeper::Session(Arc::downgrade(queue)), &mut courier.fallout.wakeups);
            queue.clock().set_alarm(Alarm::OFF, UnixMillis(0), sleeper, wakeups);
        }
        shelves.iter().for_each(|shelf| shelf.close(&mut courier));
        courier.end_turn();
    }
}

/// Has every queue follow its vhost's policies. New queues do from the start.
pub(crate) fn apply_policies(vhost: &Vhost) {
    let queues = Vec::from_iter(vhost.topology.read().queues().cloned());
    for round in queues.chunks(QUEUES_PER_ROUND) {
        let (mut fallout, topology) = (Fallout::default(), vhost.topology.read());
        for queue in round {
            let (spec, policies) = (&queue.spec, &topology.rulebook.policies);
            let rules = policies.rules_of(&spec.name, &spec.arguments, &queue.declared);
            let is_federated = rules.is_federated && !topology.is_of_sessions(spec);
            queue.set_rules(rules, &mut fallout);
            // It may have been deleted since the list was made.
            queue.set_federated(
                is_federated && topology.queue(&spec.name).is_ok_and(|it| it.spec.id == spec.id),
            );
        }
    }
    vhost.topology.read().note_linkage_changed();
}
