//! Commands on exchanges and queues.

use std::mem;
use std::sync::Arc;

use super::State;
use crate::error::Resource;
use crate::queue::Queue;
use crate::rules::QUEUE_KIND_ARGUMENT;
use crate::storage::Record;
use crate::topology::{Effect, RESERVED_PREFIX};
use crate::{
    Answer, Churn, Command, DEFAULT_EXCHANGE, DeclareQueue, Destination, Error, ExchangeSpec,
    LaneId, Name, QueueKind, QueueName, QueueSpec, TopologyChange,
};

impl State {
    pub(super) fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<Answer, Error> {
        let spec = ExchangeSpec { annex: self.courier.next_queue_id(&self.broker), ..spec };
        self.change(TopologyChange::AddExchange(spec)).map(|_| Answer::Done)
    }

    pub(super) fn inspect_exchange(&self, name: &str) -> Result<Answer, Error> {
        if name == DEFAULT_EXCHANGE {
            return Err(Error::DefaultExchange);
        }
        self.vhost()?.topology.read().exchange(name).map(|_| Answer::Done)
    }

    pub(super) fn delete_exchange(&mut self, name: Name, if_unused: bool) -> Result<Answer, Error> {
        let vhost = self.vhost()?;
        if if_unused && vhost.topology.read().exchange(&name).is_ok_and(|it| it.is_in_use()) {
            return Err(Error::InUse(Resource::exchange(&name, &vhost.name)));
        }
        self.change(TopologyChange::RemoveExchange(name)).map(|_| Answer::Done)
    }

    pub(super) fn declare_queue(
        &mut self,
        lane: LaneId,
        mut declare: DeclareQueue,
    ) -> Result<Answer, Error> {
        let name = declare.name.name();
        if let Ok(old) = self.any_queue(&name)
            && old.is_ending()
        {
            // It is as good as gone, and this client must not get it.
            self.change(old.spec.removal())?;
        }
        if matches!(declare.name, QueueName::Chosen(_))
            && name.starts_with(RESERVED_PREFIX)
            && self.any_queue(&name).is_err()
        {
            return Err(Error::ReservedName { kind: "queue", name });
        }
        self.give_default_kind(&mut declare)?;
        let effect = self.change(TopologyChange::AddQueue(QueueSpec {
            id: self.courier.next_queue_id(&self.broker),
            name: name.clone(),
            durable: declare.durable,
            auto_delete: declare.auto_delete,
            owner: declare.exclusive.then_some(self.id),
            arguments: declare.arguments,
            is_shared: false,
            is_of_brief_session: false,
            is_inbox: matches!(declare.name, QueueName::Inbox(_)),
        }))?;
        self.broker.churn.add(Churn { queues_declared: 1, ..Churn::default() });
        // Another client may have deleted it already.
        let Ok(queue) = self.any_queue(&name) else {
            return Ok(Answer::Queue { name, messages: 0, consumers: 0 });
        };
        if queue.spec.owner == Some(self.id) {
            self.owned_queues.insert(name.clone(), Arc::clone(&queue));
        }
        if !self.courier.is_here(&queue) {
            if effect == Effect::None {
                self.ask_for_client(
                    queue.spec.id.home(),
                    lane,
                    Command::InspectQueue(name.clone()),
                );
            }
            return Ok(Answer::Queue { name, messages: 0, consumers: 0 });
        }
        Ok(self.describe(&queue))
    }

    /// A queue that exists keeps its kind, whatever the vhost's default has become since.
    fn give_default_kind(&self, declare: &mut DeclareQueue) -> Result<(), Error> {
        let default = self.vhost()?.topology.read().rulebook.settings.default_queue_kind;
        let is_open = declare.arguments.get(QUEUE_KIND_ARGUMENT).is_none();
        if let Some(kind) = default.filter(|&kind| kind != QueueKind::Classic && is_open)
            && (declare.durable && !declare.exclusive && !declare.auto_delete)
            && self.any_queue(&declare.name.name()).ok().is_none_or(|it| it.declared.kind == kind)
        {
            declare.arguments.push(QUEUE_KIND_ARGUMENT, kind.name());
        }
        Ok(())
    }

    pub(super) fn inspect_queue(&mut self, name: &str) -> Result<Answer, Error> {
        self.usable_queue(name).map(|queue| self.describe(&queue))
    }

    pub(super) fn find_queue(&self, name: &str) -> Result<Answer, Error> {
        self.any_queue(name).map(|_| Answer::Done)
    }

    pub(super) fn purge_queue(&mut self, name: &str) -> Result<Answer, Error> {
        let queue = self.usable_queue(name)?;
        let purged =
            queue.purge(&mut self.courier.fallout).map_err(|refusal| refusal.of(&queue))?;
        let (stored, lasting_bytes) = purged.stored();
        if queue.deduplication().is_some() {
            stored.iter().for_each(|sequence| queue.release_key(sequence));
        }
        if !stored.is_empty() {
            self.courier.journal.append(&[Record::Removed(queue.spec.id, &stored, lasting_bytes)]);
        }
        Ok(Answer::Removed(purged.len()))
    }

    pub(super) fn delete_queue(
        &mut self,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Answer, Error> {
        match self.usable_queue(name) {
            Ok(queue) => self.remove_queue(&queue, if_unused, if_empty).map(Answer::Removed),
            Err(Error::NotFound(_)) => Ok(Answer::Removed(0)),
            Err(error) => Err(error),
        }
    }

    /// Whether a command that would destroy dead letters must first let them leave. It waits only
    /// once: later ones might as well have come after it.
    pub(super) fn awaits_dead_letters(&mut self, command: &Command) -> bool {
        let queue = match command {
            _ if mem::take(&mut self.has_waited) => None,
            Command::PurgeQueue(name) | Command::DeleteQueue { name, .. } => {
                self.usable_queue(name).ok()
            }
            Command::DeclareQueue(declare) => {
                self.any_queue(&declare.name.name()).ok().filter(|queue| queue.is_ending())
            }
            _ => None,
        };
        let fallout = &mut self.courier.fallout;
        self.has_waited = queue.is_some_and(|queue| queue.await_letters(&self.mailbox, fallout));
        self.awaited += usize::from(self.has_waited);
        self.has_waited
    }

    /// Ends a queue that has lost its owner or its last consumer.
    pub(super) fn abandon_queue(&mut self, queue: &Arc<Queue>) {
        self.forward_departures();
        if !queue.defer_end(&mut self.courier.fallout) {
            // This fails if the queue has other consumers, and then it is right that it stays.
            self.remove_queue(queue, true, false).ok();
        }
    }

    /// Returns how many messages it held. The conditions are tested under the same lock that
    /// closes the queue, so no message or consumer can slip in between.
    fn remove_queue(
        &mut self,
        queue: &Arc<Queue>,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<usize, Error> {
        let closed = queue.close(if_unused, if_empty, &mut self.courier.fallout);
        let messages = closed.map_err(|refusal| refusal.of(queue))?;
        let (name, id) = (queue.spec.name.clone(), queue.spec.id);
        if self.owned_queues.get(&name).is_some_and(|owned| owned.spec.id == id) {
            self.owned_queues.remove(&name);
        }
        // Nothing that follows needs it gone, and a client that is ending cannot wait.
        let change = TopologyChange::RemoveQueue { name, id };
        self.courier.change(&self.broker, &*self.vhost()?, change, |_, _| {})?;
        Ok(messages)
    }

    pub(super) fn any_queue(&self, name: &str) -> Result<Arc<Queue>, Error> {
        self.vhost()?.topology.read().queue(name).cloned()
    }

    /// A queue that exists and is not another client's. An agent without a user leaves that to its client.
    pub(super) fn usable_queue(&self, name: &str) -> Result<Arc<Queue>, Error> {
        let queue = self.any_queue(name)?;
        if queue.spec.owner.is_some_and(|owner| owner != self.id) && self.principal.is_some() {
            return Err(Error::Locked(Resource::queue(name, queue.vhost())));
        }
        Ok(queue)
    }

    fn describe(&mut self, queue: &Arc<Queue>) -> Answer {
        let (messages, consumers) = queue.note_use(&mut self.courier.fallout);
        Answer::Queue { name: queue.spec.name.clone(), messages, consumers }
    }

    /// Any other fault of the change comes first.
    pub(super) fn refuse_locked_destination(&self, change: &TopologyChange) -> Result<(), Error> {
        if let TopologyChange::Bind(binding, _) | TopologyChange::Unbind(binding) = change
            && let Destination::Queue(name) = &binding.destination
            && self.vhost()?.topology.read().check(change)? != Effect::None
        {
            self.usable_queue(name)?;
        }
        Ok(())
    }

    pub(super) fn change(&mut self, change: TopologyChange) -> Result<Effect, Error> {
        self.refuse_locked_destination(&change)?;
        if self.courier.abroad.is_some() {
            return self.decide(change);
        }
        self.courier.change(&self.broker, &*self.vhost()?, change, |_, _| {})
    }
}
