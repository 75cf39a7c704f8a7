//! Publishing.

use std::sync::Arc;

use super::{Role, State};
use crate::address::Requester;
use crate::courier::{Consignment, Posted, check_room};
use crate::queue::Admission;
use crate::storage::Note;
use crate::topology::{Origin, Routing, Topology};
use crate::{
    Action, Answer, Error, LaneId, Message, Name, Publish, ReplyTo, Tag, Verdict, address,
};

impl State {
    /// Checks a message and finds its queues. `last` is the one that `routing` was last used for.
    #[inline]
    pub(super) fn route<'t>(
        &mut self,
        publish: &mut Publish,
        last: Option<&Message>,
        topology: &'t Topology,
        routing: &mut Routing<'t>,
    ) -> Result<(), Error> {
        if publish.reply.is_none() && last.is_some_and(|it| routing.holds_for(it, &publish.message))
        {
            self.broker.limits().check_message(&publish.message)?;
            self.courier.work += routing.targets.len();
        } else {
            // A reply address carries a permission that the address behind it does not.
            let is_real_address = !address::stands_for_another(&publish.message);
            self.prepare(publish, topology)?;
            let origin = self.origin(topology);
            self.courier.work += topology.route(&publish.message, &origin, |_| false, routing)?;
            routing.is_by_address &= is_real_address;
        }
        if let Some((claimed, principal)) = publish.claimed_user.take().zip(self.principal.as_ref())
            && (**principal.name() != *claimed && !principal.has(Tag::Impersonator))
        {
            return Err(Error::WrongUserId { claimed, actual: self.user() });
        }
        self.traffic.note_published(&publish.message);
        routing.note_published();
        Ok(())
    }

    /// For a message that has been routed, and travels in no convoy.
    pub(super) fn post_alone(
        &mut self,
        lane: LaneId,
        Publish { message, mandatory, transaction, number, needs_room_in_all, .. }: Publish,
        topology: &Topology,
        routing: &Routing<'_>,
    ) -> Result<Answer, Error> {
        let consignment = Consignment::new(Arc::clone(&message), self.origin(topology), routing);
        let posted = match (transaction, number) {
            (Some(transaction), _) => {
                // The transaction will want it for itself.
                drop(message);
                return self.add_to_transaction(lane, transaction, consignment, mandatory);
            }
            (None, Some(number)) => self.post_once(number, consignment, topology)?,
            (None, None) => {
                let mut group = [consignment];
                if needs_room_in_all && check_room(&group, topology, |_| true).is_err() {
                    Posted::Refused
                } else {
                    self.courier.post_group(topology, &mut group, Admission::Asked);
                    group[0].posted
                }
            }
        };
        Ok(Answer::Published(self.judge(message, posted, mandatory)))
    }

    #[inline]
    pub(super) fn judge(
        &mut self,
        message: Arc<Message>,
        posted: Posted,
        mandatory: bool,
    ) -> Verdict {
        match posted {
            Posted::Taken => Verdict::Routed,
            Posted::Refused => {
                self.traffic.refused += 1;
                Verdict::Refused
            }
            Posted::Nowhere if mandatory => {
                self.traffic.returned += 1;
                Verdict::Returned(message)
            }
            Posted::Nowhere => {
                self.traffic.unroutable += 1;
                Verdict::Unroutable
            }
        }
    }

    #[inline]
    fn origin(&self, topology: &Topology) -> Origin {
        if let Some(name) = self.claim.as_ref().filter(|_| self.has_tunnel()) {
            return Origin::Client(topology.queue(name).ok().map(|queue| queue.spec.id));
        }
        let own_queue = self.attendance.as_ref().and_then(|it| it.session.queue.as_ref());
        Origin::Client(own_queue.map(|queue| queue.spec.id).or(self.spoken_for))
    }

    /// Checks a message, and gives it its real address and one for replies.
    #[inline]
    pub(super) fn prepare(
        &mut self,
        publish: &mut Publish,
        topology: &Topology,
    ) -> Result<(), Error> {
        self.broker.limits().check_message(&publish.message)?;
        let notary = self.broker.notary();
        if !address::stands_for_another(&publish.message) {
            self.authorise_publish(&publish.message, topology)?;
        } else {
            let rights = &self.access.rights;
            let (exchange, user) = (&publish.message.exchange, &self.identity()?.user);
            rights.check_exchange(Action::Write, exchange, user, topology.vhost())?;
            if !address::resolve(Message::own(&mut publish.message), topology, notary)? {
                self.authorise_publish(&publish.message, topology)?;
            }
        }
        if let Some(reply_to) = publish.reply.take()
            && let Some(token) = self.reply_token(*reply_to, topology)?
        {
            let annotations = &mut Message::own(&mut publish.message).annotations;
            annotations.get_or_insert_default().reply_token = Some(token);
        }
        Ok(())
    }

    /// Most clients ask for all their replies in one place, which is then signed once.
    pub(super) fn reply_token(
        &mut self,
        reply_to: ReplyTo,
        topology: &Topology,
    ) -> Result<Option<Name>, Error> {
        if let Some((_, token)) = self.last_reply.as_deref().filter(|last| last.0 == reply_to) {
            return Ok(token.clone());
        }
        let (identity, rights) = (self.identity()?, &self.access.rights);
        let requester = Requester { id: self.id, identity, rights };
        let token = address::token_for(&reply_to, requester, topology, self.broker.notary())?;
        // A topic's token may be one that the broker has to remember.
        self.last_reply = (!reply_to.is_topic).then(|| Box::new((reply_to, token.clone())));
        Ok(token)
    }

    /// The number shares the message's record, so a repeat is known exactly if the message is safe.
    /// A full queue refuses it for all, or the others would get it again with the next try.
    fn post_once(
        &mut self,
        number: u16,
        consignment: Consignment,
        topology: &Topology,
    ) -> Result<Posted, Error> {
        let attendance = self.attendance.as_mut().ok_or(Error::NoSession)?;
        let (unreleased, mut group) = (&mut attendance.session.unreleased, [consignment]);
        if unreleased.contains(&number) {
            return Ok(Posted::Taken);
        }
        if unreleased.len() >= attendance.unreleased_max.into() {
            return Err(Error::TooManyUnreleased(attendance.unreleased_max.into()));
        }
        // One other home can be asked itself, if no queue elsewhere takes the message meanwhile.
        let mut homes = group[0].targets.iter().map(|(queue, _)| queue.spec.id.home());
        let is_asked = self.role == Role::Own
            && self.courier.abroad.is_some()
            && group[0].shelf.is_none()
            && homes.next().is_some_and(|first| homes.all(|it| it == first));
        if let Err(error) = check_room(&group, topology, |it| !is_asked || self.courier.is_here(it))
        {
            self.courier.note_failed(topology, &group[0].message, &error);
            return Ok(Posted::Refused);
        }
        unreleased.insert(number);
        self.note_in_session(Note::Unreleased(number));
        let admission = if is_asked { Admission::Whole } else { Admission::Promised };
        self.courier.post_group(topology, &mut group, admission);
        Ok(group[0].posted.min(Posted::Taken))
    }

    /// For a client that is ending, and can be neither held nor answered.
    pub(super) fn publish_last(&mut self, lane: LaneId, mut publish: Publish) {
        let Some(vhost) = self.vhost.clone() else { return };
        let topology = vhost.topology.read();
        let mut routing = Routing::default();
        let routed = self.route(&mut publish, None, &topology, &mut routing);
        if let Err(error) =
            routed.and_then(|()| self.post_alone(lane, publish, &topology, &routing))
        {
            tracing::warn!(reason = ?error.to_string(), "a last message was not published");
        }
    }

    /// A message that the client has kept to itself starts to age only now.
    pub(super) fn restamp(&self, message: &mut Arc<Message>) {
        if let Some(message) = Arc::get_mut(message) {
            message.arrived = self.broker.clock().now();
        }
    }
}
