//! The sessions of a vhost that have no client, and the queues that sessions share.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::MappedMutexGuard;

use super::{Session, Share};
use crate::clock::{Alarm, Sleeper};
use crate::compact::{ByName, Named};
use crate::courier::Courier;
use crate::queue::Queue;
use crate::storage::Note;
use crate::topology::Origin;
use crate::vhost::Vhost;
use crate::{Broker, Error, Identity, Message, Name, TopologyChange, UnixMillis};

#[derive(Default)]
pub(crate) struct Sessions {
    asleep: ByName<Box<(Session, Alarm)>>,
    /// How many sessions have a share in each queue.
    members: HashMap<Name, usize>,
}

impl Named for Box<(Session, Alarm)> {
    fn name(&self) -> &str {
        &self.0.name
    }
}

impl Sessions {
    pub(crate) fn asleep(&self) -> impl Iterator<Item = &Session> {
        self.asleep.values().map(|it| &it.0)
    }

    pub(crate) fn asleep_count(&self) -> usize {
        self.asleep.len()
    }
}

/// Has a vhost's sessions to itself, so that a client and the timekeeper never act on one at once.
/// No topology may be locked when it is made.
pub(crate) struct Registrar<'a> {
    broker: &'a Broker,
    vhost: &'a Vhost,
    courier: &'a mut Courier,
    sessions: MappedMutexGuard<'a, Sessions>,
}

impl<'a> Registrar<'a> {
    pub(crate) fn new(broker: &'a Broker, vhost: &'a Vhost, courier: &'a mut Courier) -> Self {
        Self { broker, vhost, sessions: vhost.sessions_of(courier.home), courier }
    }

    /// Wakes a session, unless its time is up. With `discard` it ends in any case.
    pub(crate) fn take(&mut self, name: &str, discard: bool) -> Option<Session> {
        let (session, mut alarm) = *self.sessions.asleep.remove(name)?;
        self.courier.clock(self.broker).cancel(&mut alarm);
        if discard {
            self.end(session);
            return None;
        }
        self.catch_up(session)
    }

    /// Ends a session. Returns false unless it was asleep.
    pub(crate) fn discard(&mut self, name: &str) -> bool {
        let is_asleep = self.sessions.asleep.get(name).is_some();
        self.take(name, true);
        is_asleep
    }

    /// For a session whose client has left.
    pub(crate) fn put(&mut self, session: Session) {
        if let Some(session) = self.catch_up(session) {
            self.save(&session);
            self.lay_down(session);
        }
    }

    /// For a session whose client may still be there, and is then to have it back as it was.
    pub(crate) fn hold(&mut self, session: Session) {
        self.lay_down(session);
    }

    /// For a session that may be held, now that its client has left.
    pub(crate) fn let_leave(&mut self, name: &str) {
        let left = Some(self.broker.clock().now());
        if self.sessions.asleep.get(name).is_some_and(|it| it.0.left.is_none()) {
            self.take(name, false).into_iter().for_each(|it| self.put(Session { left, ..it }));
        }
    }

    /// Answers the alarm of a session that sleeps.
    pub(crate) fn review(&mut self, name: &str) {
        self.take(name, false).into_iter().for_each(|session| self.put(session));
    }

    /// For a session that was found in the store.
    pub(crate) fn restore(&mut self, session: Session) {
        // A cluster counts them in its register.
        for share in session.shares.iter().filter(|_| self.courier.abroad.is_none()) {
            *self.sessions.members.entry(share.queue.clone()).or_default() += 1;
        }
        self.lay_down(session);
    }

    /// Deletes the shared queues whose sessions all ended with the last process.
    pub(crate) fn remove_unshared_queues(&mut self) {
        let topology = self.vhost.topology.read();
        let is_unshared = |queue: &&Arc<Queue>| {
            queue.spec.is_shared && !self.sessions.members.contains_key(&queue.spec.name)
        };
        let unshared = Vec::from_iter(topology.queues_and_annexes().filter(is_unshared).cloned());
        drop(topology);
        unshared.iter().for_each(|queue| self.remove_queue(queue));
    }

    pub(crate) fn save(&mut self, session: &Session) {
        if let Some(spec) = session.spec() {
            self.change(TopologyChange::PutSession(Box::new(spec))).ok();
        }
    }

    /// Makes sure that a shared queue is there, since anybody may have deleted it.
    pub(crate) fn provide(&mut self, share: &Share) -> Result<(), Error> {
        let changes = share.changes(&self.vhost.topology.read(), self.broker.next_queue_id())?;
        changes.into_iter().try_for_each(|change| self.change(change))
    }

    pub(crate) fn join(&mut self, share: &Share) -> Result<(), Error> {
        self.provide(share)?;
        *self.sessions.members.entry(share.queue.clone()).or_default() += 1;
        Ok(())
    }

    /// A shared queue ends with the last share in it.
    pub(crate) fn leave(&mut self, share: &Share) {
        let Some(members) = self.sessions.members.get_mut(&share.queue) else { return };
        *members -= 1;
        if *members == 0 {
            self.sessions.members.remove(&share.queue);
            let queue = self.vhost.topology.read().queue(&share.queue).cloned();
            queue.iter().filter(|it| it.spec.is_shared).for_each(|it| self.remove_queue(it));
        }
    }

    /// Does what has fallen due, and gives the session back unless that was its end.
    fn catch_up(&mut self, mut session: Session) -> Option<Session> {
        let now = self.broker.clock().now();
        if session.is_over(now) {
            self.end(session);
            return None;
        }
        if session.time_of_will() <= now {
            let journal = &mut self.courier.journal;
            session.queue.iter().for_each(|queue| journal.note(queue, Note::WillPublished(true)));
            self.publish_will(&mut session);
        }
        Some(session)
    }

    fn lay_down(&mut self, session: Session) {
        let (next, mut alarm) = (session.end().min(session.time_of_will()), Alarm::OFF);
        if let Some(queue) = session.queue.as_ref().filter(|_| next != UnixMillis::NEVER) {
            let (sleeper, fallout) =
                (Sleeper::Session(Arc::downgrade(queue)), &mut self.courier.fallout);
            alarm = queue.clock().set_alarm(alarm, next, sleeper, &mut fallout.wakeups);
        }
        self.sessions.asleep.insert(Box::new((session, alarm)));
    }

    fn end(&mut self, mut session: Session) {
        // The client may have these, so they must not go to another that shares their queue.
        for parked in &session.parked {
            self.courier.journal.note_removed(&parked.queue, &parked.place);
            parked.queue.add_unsettled(-1);
        }
        self.courier.journal.flush();
        session.shares.iter().for_each(|share| self.leave(share));
        session.queue.iter().for_each(|queue| self.remove_queue(queue));
        self.publish_will(&mut session);
    }

    fn publish_will(&mut self, session: &mut Session) {
        let Some(will) = session.will.as_mut().filter(|will| !will.is_published) else { return };
        will.is_published = true;
        let message = will.message.reissue(self.broker.clock().now());
        let origin = Origin::Client(session.queue.as_ref().map(|queue| queue.spec.id));
        publish_will(
            self.vhost,
            message,
            (&session.owner, will.client_id.as_deref(), origin),
            self.courier,
        );
    }

    fn remove_queue(&mut self, queue: &Arc<Queue>) {
        if !queue.defer_end(&mut self.courier.fallout) {
            let (name, id) = (queue.spec.name.clone(), queue.spec.id);
            self.change(TopologyChange::RemoveQueue { name, id }).ok();
        }
    }

    fn change(&mut self, change: TopologyChange) -> Result<(), Error> {
        self.courier.change(self.broker, self.vhost, change, |_, _| {}).map(drop)
    }
}

/// If its owner, with this client id, still may.
pub(crate) fn publish_will(
    vhost: &Vhost,
    message: Message,
    (owner, client_id, origin): (&Identity, Option<&str>, Origin),
    courier: &mut Courier,
) {
    let topology = vhost.topology.read();
    let rights = topology.rulebook.grants.rights_of(owner).for_client(client_id);
    match rights.check_publish(&message, &owner.user, &topology) {
        Ok(()) => courier.post_own(&topology, Arc::new(message), origin),
        Err(error) => {
            tracing::info!(reason = ?error.to_string(), "a will was not published");
            courier.note_failed(&topology, &message, &error);
        }
    }
}
