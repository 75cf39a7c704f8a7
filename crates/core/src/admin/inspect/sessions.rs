//! The sessions that wait for their clients.

use std::sync::Arc;

use super::Inspector;
use crate::error::Resource;
use crate::queue::Queue;
use crate::session::{Registrar, Session};
use crate::{Action, Error, Name, Operator, QueueFigures, UnixMillis};

#[derive(Clone, Debug)]
pub struct SessionView {
    queue: Arc<Queue>,
    pub user: Name,
    /// When its client left, or else when the broker started.
    pub left: UnixMillis,
    pub end: Option<UnixMillis>,
    /// Whether it has one that is still to be published.
    pub has_will: bool,
    /// How many queues it shares with other sessions.
    pub shares: usize,
}

impl SessionView {
    fn of(session: &Session) -> Option<Self> {
        Some(Self {
            queue: session.queue.clone()?,
            user: session.owner.user.clone(),
            left: session.left?,
            end: Some(session.end()).filter(|&end| end != UnixMillis::NEVER),
            has_will: session.will.as_ref().is_some_and(|will| !will.is_published),
            shares: session.shares.len(),
        })
    }

    /// That of its queue too.
    pub fn name(&self) -> &Name {
        &self.queue.spec.name
    }

    pub fn vhost(&self) -> &Name {
        self.queue.vhost()
    }

    /// As they are now.
    pub fn figures(&self) -> QueueFigures {
        self.queue.figures()
    }
}

impl Operator {
    /// Those without a client: its own, or with [`Tag::Monitoring`](crate::Tag), everybody's.
    pub fn sessions(&self, vhost: Option<&str>) -> Result<Vec<SessionView>, Error> {
        let mut all = vec![];
        for vhost in self.visible(vhost)? {
            let sessions = vhost.all_sessions();
            all.extend(sessions.values().flat_map(|it| it.asleep()).filter_map(SessionView::of));
        }
        all.retain(|session| self.oversees(&session.user));
        Ok(all)
    }
}

impl Inspector {
    /// Ends a session that has no client, as its expiry would, for whoever may delete its queue.
    pub async fn end_session(&self, name: &str) -> Result<(), Error> {
        self.check_queue(Action::Configure, name, &self.vhost.topology.read())?;
        let (broker, queue) =
            (&self.operator.broker, self.vhost.topology.read().queue(name).cloned());
        let mut courier =
            queue.map_or_else(|_| Ok(broker.courier(None)), |it| self.courier_for(&it))?;
        let is_claimed = broker.node().is_some_and(|node| node.is_claimed(&self.vhost.name, name));
        if is_claimed
            || !Registrar::new(&self.operator.broker, &self.vhost, &mut courier).discard(name)
        {
            let resource = Resource::named("session", name);
            return Err(match is_claimed || self.vhost.is_claimed(name) {
                true => Error::InUse(resource),
                false => Error::NotFound(resource),
            });
        }
        courier.settle().await
    }
}
