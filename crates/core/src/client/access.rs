//! Holding a client to its permissions: on each command, and when they change.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Peer, State};
use crate::access::Rights;
use crate::error::Resource;
use crate::queue::Queue;
use crate::rules::{ALTERNATE, dead_letter_address};
use crate::topology::Topology;
use crate::{
    Action, Bind, Binding, Command, DeclareQueue, Destination, Error, Event, ExchangeSpec,
    Identity, Message, Name, QueueName, TOPIC_EXCHANGE, Value,
};

#[derive(Default)]
pub(super) struct Access {
    pub(super) identity: Option<Arc<Identity>>,
    pub(super) rights: Rights,
    /// An exchange to which it may publish with any key, so that a run of publishes is checked once.
    open_exchange: Option<Box<Name>>,
}

/// Answers questions on one client's rights.
pub(super) struct Guard<'a> {
    state: &'a State,
    rights: &'a Rights,
    topology: &'a Topology,
}

impl State {
    pub(super) fn user(&self) -> Name {
        self.principal.as_ref().map(|it| it.name().clone()).unwrap_or_default()
    }

    pub(super) fn identity(&self) -> Result<&Arc<Identity>, Error> {
        self.access.identity.as_ref().ok_or(Error::NotLoggedIn)
    }

    pub(super) fn client_id(&self) -> Option<Name> {
        self.mailbox.profile.card.lock().introduction.client_id.clone()
    }

    pub(super) fn read_rights(&mut self) {
        let Some((principal, vhost)) = self.principal.as_ref().zip(self.vhost.as_ref()) else {
            return;
        };
        let identity = principal.identity_in(&vhost.name);
        let rights = match principal.bearer() {
            Some(bearer) if bearer.expires <= self.broker.clock().now() => Rights::None,
            _ => vhost.topology.read().rulebook.grants.rights_of(&identity),
        };
        let rights = rights.for_client(self.client_id().as_deref());
        self.attendance.iter_mut().for_each(|it| it.session.owner = Arc::clone(&identity));
        self.access = Access { identity: Some(identity), rights, open_exchange: None };
        self.last_reply = None;
    }

    /// No topology may be locked.
    #[inline]
    pub(super) fn follow_rights(&mut self, peer: &mut impl Peer) {
        let is_stale = &self.mailbox.profile.has_stale_rights;
        if is_stale.load(Relaxed) && is_stale.swap(false, SeqCst) {
            let before = self.access.rights.clone();
            self.read_rights();
            self.end_forbidden_consumers(&before, peer);
        }
    }

    /// A session is not told, and its messages wait until it may read them again.
    #[cold]
    fn end_forbidden_consumers(&mut self, before: &Rights, peer: &mut impl Peer) {
        let consumers = self.lanes.values().flat_map(|lane| lane.consumers.values().copied());
        for key in Vec::from_iter(consumers) {
            let subscription = &self.subscriptions[key];
            let (lane, label) = (subscription.lane, subscription.label.clone());
            if self.attendance.as_ref().is_some_and(|it| it.lane == lane) {
                if !self.may_attend(&label) {
                    self.cancel(lane, &label);
                }
            } else if self.guard(|it| it.keep_consuming(&subscription.queue, before)).is_err() {
                self.cancel(lane, &label);
                peer.handle_event(Event::Cancelled { lane, consumer: &label });
            }
        }
        if self.attendance.is_some() {
            self.attach_consumers().ok();
        }
    }

    /// Whether its session may take messages from this queue.
    pub(super) fn may_attend(&self, queue: &str) -> bool {
        let rights = &self.access.rights;
        rights.permit(Action::Read, queue) && rights.permit(Action::Read, TOPIC_EXCHANGE)
    }

    /// A session's queue can have any topic: its filter may be wider than it looked to the
    /// permission, or the queue be shared, or filled under other rights.
    #[inline]
    pub(super) fn may_be_sent(&self, message: &Message) -> bool {
        let rights = &self.access.rights;
        rights.are_all() || rights.forbidden_key(Action::Read, TOPIC_EXCHANGE, message).is_none()
    }

    #[inline]
    pub(super) fn authorise_publish(
        &mut self,
        message: &Message,
        topology: &Topology,
    ) -> Result<(), Error> {
        let Access { rights, open_exchange, .. } = &self.access;
        if !rights.are_all() && open_exchange.as_deref() != Some(&message.exchange) {
            rights.check_publish(message, &self.identity()?.user, topology)?;
            if !rights.limit_keys(Action::Write, &message.exchange) {
                self.access.open_exchange = Some(message.exchange.clone().into());
            }
        }
        Ok(())
    }

    /// For all but publishes and the commands of a session, which check each of their parts.
    pub(super) fn authorise(&self, command: &Command) -> Result<(), Error> {
        use Action::{Configure, Read};
        self.guard(|guard| match command {
            Command::DeclareExchange(spec) => guard.declare_exchange(spec),
            Command::DeleteExchange { name, .. } => guard.exchange(Configure, name),
            Command::DeclareQueue(declare) => guard.declare_queue(declare),
            Command::PurgeQueue(name) => guard.named_queue(Read, name),
            Command::DeleteQueue { name, .. } => guard.named_queue(Configure, name),
            Command::Bind(bind) => guard.named_binding(&bind.binding),
            Command::Unbind(binding) => guard.named_binding(binding),
            Command::InspectSubscription(binding) => guard.subscription(binding),
            Command::Consume(consume) => guard.take_from(&consume.queue),
            Command::Fetch { queue, .. } => guard.take_from(queue),
            _ => Ok(()),
        })
    }

    /// Has a binding remember whose rights it must keep within.
    pub(super) fn with_maker(&self, mut bind: Bind) -> Result<Bind, Error> {
        let (identity, Binding { source, destination, .. }) = (self.identity()?, &bind.binding);
        // A stored user's rights may be narrowed later, and a token's cannot.
        let matters = |action, exchange: &str| {
            identity.scopes.is_none() || self.access.rights.limit_keys(action, exchange)
        };
        let is_needed = (self.vhost()?.topology.read().has_topics(source)
            && matters(Action::Read, source))
            || matches!(destination, Destination::Exchange(name) if matters(Action::Write, name));
        bind.options.maker = is_needed.then(|| Arc::clone(identity));
        Ok(bind)
    }

    /// Skips the check for a client that may do all, or has not entered a vhost.
    pub(super) fn guard(
        &self,
        check: impl FnOnce(Guard<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let rights = &self.access.rights;
        let Some(vhost) = self.vhost.as_ref().filter(|_| !rights.are_all()) else { return Ok(()) };
        check(Guard { state: self, rights, topology: &vhost.topology.read() })
    }
}

impl Guard<'_> {
    pub(super) fn queue(&self, action: Action, name: &str) -> Result<(), Error> {
        let resource = || Resource::queue(name, self.topology.vhost());
        self.require(self.rights.permit(action, name), action, resource)
    }

    fn exchange(&self, action: Action, name: &str) -> Result<(), Error> {
        self.rights.check_exchange(action, name, &self.state.user(), self.topology.vhost())
    }

    /// All that it takes to declare a binding's queue, bind it and consume from it.
    pub(super) fn subscription(&self, binding: &Binding) -> Result<(), Error> {
        let (Destination::Queue(queue) | Destination::Exchange(queue)) = &binding.destination;
        self.queue(Action::Configure, queue)?;
        self.binding(binding)?;
        self.queue(Action::Read, queue)
    }

    fn binding(&self, Binding { destination, source, pattern, .. }: &Binding) -> Result<(), Error> {
        match destination {
            Destination::Queue(name) => self.queue(Action::Write, name)?,
            Destination::Exchange(name) => self.exchange(Action::Write, name)?,
        }
        self.exchange(Action::Read, source)?;
        let key = pattern.as_key();
        let is_permitted =
            !self.topology.has_topics(source) || self.rights.permit_key(Action::Read, source, &key);
        self.topic(is_permitted, &key, source)
    }

    fn declare_exchange(&self, spec: &ExchangeSpec) -> Result<(), Error> {
        self.exchange(Action::Configure, &spec.name)?;
        let Some(alternate) = spec.arguments.get(ALTERNATE).and_then(Value::as_str) else {
            return Ok(());
        };
        self.exchange(Action::Read, &spec.name)?;
        self.topic(!self.rights.limit_keys(Action::Read, &spec.name), "#", &spec.name)?;
        self.rights.check_outlet((alternate, None), &self.state.user(), self.topology)
    }

    fn declare_queue(&self, declare: &DeclareQueue) -> Result<(), Error> {
        if matches!(declare.name, QueueName::Inbox(_)) {
            return Ok(());
        }
        let name = declare.name.name();
        self.queue(Action::Configure, &name)?;
        let Some(outlet) = dead_letter_address(&declare.arguments) else { return Ok(()) };
        self.queue(Action::Read, &name)?;
        self.rights.check_outlet(outlet, &self.state.user(), self.topology)
    }

    fn named_queue(&self, action: Action, name: &str) -> Result<(), Error> {
        self.rights.check_queue(action, name, &self.state.user(), self.topology)
    }

    fn named_binding(&self, binding: &Binding) -> Result<(), Error> {
        if let Destination::Queue(name) = &binding.destination {
            self.named_queue(Action::Write, name)?;
        }
        self.binding(binding)
    }

    fn take_from(&self, name: &str) -> Result<(), Error> {
        match self.topology.queue(name).is_ok_and(|queue| queue.spec.is_inbox) {
            true => Ok(()),
            false => self.named_queue(Action::Read, name),
        }
    }

    /// A queue that ends with its consumer is only a subscription to exchanges, and so needs those
    /// that could be read `before`.
    fn keep_consuming(&self, Queue { spec, .. }: &Queue, before: &Rights) -> Result<(), Error> {
        self.take_from(&spec.name)?;
        if spec.owner.is_none() && !spec.auto_delete {
            return Ok(());
        }
        let bindings = self.topology.bindings_to(Destination::Queue(spec.name.clone()));
        let mut needed = bindings.iter().filter(|it| before.permit(Action::Read, &it.source));
        needed.try_for_each(|binding| self.exchange(Action::Read, &binding.source))
    }

    fn topic(&self, may_read: bool, key: &str, exchange: &str) -> Result<(), Error> {
        let resource = || Resource::topic(key, exchange, self.topology.vhost());
        self.require(may_read, Action::Read, resource)
    }

    fn require(
        &self,
        is_permitted: bool,
        action: Action,
        resource: impl FnOnce() -> Resource,
    ) -> Result<(), Error> {
        match is_permitted {
            true => Ok(()),
            false => {
                Err(Error::AccessRefused { action, resource: resource(), user: self.state.user() })
            }
        }
    }
}
