//! Publishing, and wills.

use std::sync::Arc;

use super::State;
use crate::courier::{Consignment, Posted};
use crate::queue::Admission;
use crate::topology::{Origin, Routing, Topology};
use crate::{Answer, Error, LaneId, Message, Publish, Verdict};

impl State {
    #[inline]
    pub(super) fn publish<'t>(
        &mut self,
        lane: LaneId,
        publish: Publish,
        topology: &'t Topology,
        routing: &mut Routing<'t>,
    ) -> Result<Answer, Error> {
        let Publish { message, mandatory, claimed_user, transaction } = publish;
        self.broker.limits().check_message(&message)?;
        let origin = Origin::Client(self.id);
        self.courier.work += topology.route(&message, &origin, |_| false, routing)?;
        if let Some(claimed) = claimed_user
            && self.user.as_deref() != Some(&claimed)
        {
            let actual = self.user.clone().unwrap_or_default();
            return Err(Error::WrongUserId { claimed, actual });
        }

        if let Some(transaction) = transaction {
            let consignment = Consignment::new(message, origin, routing);
            return self.add_to_transaction(lane, transaction, consignment, mandatory);
        }
        let posted = if routing.needs_order() {
            let mut group = [Consignment::new(Arc::clone(&message), origin, routing)];
            self.courier.post_group(topology, &mut group, Admission::Asked);
            group[0].posted
        } else {
            self.courier.post(&message, &routing.targets)
        };
        Ok(Answer::Published(match posted {
            Posted::Taken => Verdict::Routed,
            Posted::Refused => Verdict::Refused,
            Posted::Nowhere if mandatory => Verdict::Returned(message),
            Posted::Nowhere => Verdict::Unroutable,
        }))
    }

    pub(super) fn set_will(&mut self, will: Option<Arc<Message>>) -> Result<Answer, Error> {
        self.vhost()?;
        will.iter().try_for_each(|will| self.broker.limits().check_message(will))?;
        self.will = will;
        Ok(Answer::Done)
    }

    /// For a client that is ending, and can be neither held nor answered.
    pub(super) fn publish_last(&mut self, lane: LaneId, publish: Publish) {
        let Some(vhost) = self.vhost.clone() else { return };
        let topology = vhost.topology.read();
        if let Err(error) = self.publish(lane, publish, &topology, &mut Routing::default()) {
            tracing::warn!(reason = ?error.to_string(), "a will or last message was not published");
        }
    }

    /// A message that the client has kept to itself starts to age only now.
    pub(super) fn restamp(&self, message: &mut Arc<Message>) {
        if let Some(message) = Arc::get_mut(message) {
            message.arrived = self.broker.clock().now();
        }
    }
}
