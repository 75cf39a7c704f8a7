//! Being another client's agent.

use std::sync::Arc;

use super::super::{Client, State};
use super::Role;
use crate::access::{Principal, Rights};
use crate::cluster::{Base, Mandate, Passport};
use crate::courier::Courier;
use crate::mailbox::Mailbox;
use crate::profile::Profile;
use crate::{Arrival, Broker, ClientId, Error};

impl<Token: 'static> Client<Token> {
    /// Operators see its consumers as those of the client that it acts for.
    pub(crate) fn acting(
        broker: Arc<Broker>,
        base: &Arc<Base>,
        client: ClientId,
        mandate: &Mandate,
    ) -> Result<Self, Error> {
        let [peer, local] = mandate.addresses;
        let arrival = Arrival { peer, local, ..Arrival::within_process(mandate.protocol) };
        let mailbox = Arc::new(Mailbox::new(Profile::new(client, arrival, broker.clock().now())));
        let mut card = mailbox.profile.card.lock();
        (card.user, card.introduction.client_id) =
            (mandate.user.clone(), mandate.client_id.clone());
        drop(card);
        let (vhost, id) = (broker.vhost(&mandate.vhost)?, broker.next_client_id());
        let courier = Courier::at(&broker, base, Some(Arc::clone(&mailbox)));
        let mut agent = Self::with(broker, (id, Role::Agent), mailbox, courier);
        if let Passport::Checked = mandate.passport {
            (agent.state.vhost, agent.state.access.rights) = (Some(vhost), Rights::All);
        } else {
            agent.state.show_passport(mandate)?;
            agent.state.go_into(vhost)?;
        }
        Ok(agent)
    }

    pub(crate) fn renew_passport(&mut self, mandate: &Mandate) {
        if self.state.show_passport(mandate).is_ok() {
            self.state.mailbox.note_new_rights(&mut self.state.courier.fallout.wakeups);
        }
    }

    pub(crate) fn reserve_numbers(&mut self, numbers: &[u16]) {
        self.state.travels().reserved = numbers.into();
    }

    /// Ends it, but leaves its session and its queues that end with their consumers as they are.
    pub(crate) fn suspend(mut self) {
        self.state.role = Role::Suspended;
    }
}

impl State {
    fn show_passport(&mut self, Mandate { user, passport, .. }: &Mandate) -> Result<(), Error> {
        self.become_user(match passport {
            Passport::Bearer(bearer) => Principal::Bearer(Arc::clone(bearer)),
            _ => Principal::Stored(self.broker.account(user).ok_or(Error::Evicted)?),
        })
    }

    /// What an agent must know to act for this client. One that is to check needs its passport.
    pub(super) fn mandate(&self, is_to_check: bool) -> Box<Mandate> {
        let (Profile { arrival, card, .. }, vhost) = (&self.mailbox.profile, self.vhost.as_ref());
        let card = card.lock();
        Box::new(Mandate {
            vhost: vhost.map(|vhost| vhost.name.clone()).unwrap_or_default(),
            protocol: arrival.protocol,
            addresses: [arrival.peer, arrival.local],
            user: card.user.clone(),
            client_id: card.introduction.client_id.clone(),
            passport: match &self.principal {
                _ if !is_to_check => Passport::Checked,
                Some(Principal::Bearer(bearer)) => Passport::Bearer(Arc::clone(bearer)),
                _ => Passport::Stored,
            },
        })
    }
}
