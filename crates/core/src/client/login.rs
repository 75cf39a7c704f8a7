//! Logging in, entering a vhost, and what counts against the limits of both.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Peer, State, Step};
use crate::access::{Attempt, Principal, Usage};
use crate::error::Resource;
use crate::limits::count_up;
use crate::vhost::Vhost;
use crate::{
    Answer, Churn, Command, Credentials, DEFAULT_VHOST, Error, Event, Eviction, LaneId, LaneMode,
};

impl State {
    pub(super) fn log_in(&mut self, credentials: Box<Credentials>) -> Result<Step, Error> {
        assert!(self.principal.is_none(), "a client logs in once");
        let Some(principal) = self.check(&credentials)? else {
            return Ok(Step::Again(Command::LogIn(credentials)));
        };
        let user = principal.name().clone();
        self.become_user(principal).map(|()| Step::Answered(Answer::User(user)))
    }

    pub(super) fn renew(&mut self, credentials: Box<Credentials>) -> Result<Step, Error> {
        let Principal::Bearer(old) = self.principal.clone().ok_or(Error::NotLoggedIn)? else {
            return Ok(Step::Answered(Answer::Done));
        };
        match self.check(&credentials)? {
            None => Ok(Step::Again(Command::Renew(credentials))),
            Some(Principal::Bearer(new)) if new.user == old.user => {
                self.become_user(Principal::Bearer(new))?;
                self.mailbox.note_new_rights(&mut self.courier.fallout.wakeups);
                self.renew_in_tunnel();
                Ok(Step::Answered(Answer::Done))
            }
            Some(_) => Err(Error::TokenRefused),
        }
    }

    /// `None` if it is to be called again when there is an outcome.
    fn check(&mut self, credentials: &Credentials) -> Result<Option<Principal>, Error> {
        if let Some(attempt) = self.attempt.take() {
            return attempt.outcome().map(Some);
        }
        self.attempt = Some(Attempt::start(&self.broker, credentials, &self.mailbox));
        self.awaited += 1;
        Ok(None)
    }

    pub(super) fn become_user(&mut self, principal: Principal) -> Result<(), Error> {
        self.mailbox.profile.card.lock().user = principal.name().clone();
        match self.principal.insert(principal).clone() {
            Principal::Bearer(bearer) => self.watch(bearer.expires),
            Principal::Stored(account) => {
                account.usage.clients.lock().insert(self.id, Arc::clone(&self.mailbox));
                // Now a deletion will find this client, but one may have come during the login.
                let current = self.broker.account(&account.user.name);
                if !current.is_some_and(|it| Arc::ptr_eq(&it.usage, &account.usage)) {
                    self.log_out();
                    return Err(Error::LoginRefused(account.user.name.clone()));
                }
            }
        }
        Ok(())
    }

    pub(super) fn watch_token(&mut self, peer: &mut impl Peer) {
        let Some(Principal::Bearer(bearer)) = &self.principal else { return };
        if bearer.expires > self.broker.clock().now() {
            return self.watch(bearer.expires);
        }
        peer.handle_event(Event::Evicted(Eviction::TokenExpired));
        self.mailbox.note_new_rights(&mut self.courier.fallout.wakeups);
        self.follow_rights(peer);
    }

    pub(super) fn enter(&mut self, vhost: &str, or_default: bool) -> Result<Answer, Error> {
        let user = self.principal.as_ref().ok_or(Error::NotLoggedIn)?.name().clone();
        assert!(self.vhost.is_none(), "a client enters one vhost");
        let vhost = match self.broker.vhost(vhost) {
            Err(_) if or_default => self.broker.vhost(DEFAULT_VHOST)?,
            found => found?,
        };
        // First, so that the vhost's deletion either finds this client or has taken its rights.
        self.mailbox.profile.card.lock().vhost = Some(vhost.name.clone());
        let entered = self.go_into(Arc::clone(&vhost)).and_then(|()| self.admit(&vhost, &user));
        if entered.is_err() {
            (self.vhost, self.mailbox.profile.card.lock().vhost) = (None, None);
        }
        entered.map(|()| Answer::Done)
    }

    pub(super) fn go_into(&mut self, vhost: Arc<Vhost>) -> Result<(), Error> {
        let name = self.vhost.insert(vhost).name.clone();
        self.read_rights();
        match self.access.rights.are_none() {
            true => Err(Error::VhostRefused { vhost: name, user: self.user() }),
            false => Ok(()),
        }
    }

    fn admit(&mut self, vhost: &Vhost, user: &str) -> Result<(), Error> {
        let max = self.broker.limits().connections_max.into();
        if count_up(&self.broker.connections, Some(max)).is_none() {
            return Err(Error::LimitReached {
                what: "connection",
                max,
                holder: Resource::broker(),
            });
        }
        self.count_in(vhost, user)
            .inspect_err(|_| _ = self.broker.connections.fetch_sub(1, Relaxed))
    }

    fn count_in(&mut self, vhost: &Vhost, user: &str) -> Result<(), Error> {
        let reached = |max: Option<u64>, holder| Error::LimitReached {
            what: "connection",
            max: max.unwrap_or(0),
            holder,
        };
        let max = vhost.topology.read().rulebook.settings.connections_max;
        if !vhost.status.admit(max) {
            return Err(reached(max, Resource::named("vhost", &vhost.name)));
        }
        let max = self.broker.account(user).and_then(|it| it.user.limits.connections_max);
        if self.usage().is_some_and(|usage| count_up(&usage.connections, max).is_none()) {
            vhost.status.note_left();
            return Err(reached(max, Resource::named("user", user)));
        }
        self.is_connection = true;
        self.broker.churn.add(Churn { connections_opened: 1, ..Churn::default() });
        Ok(())
    }

    pub(super) fn open_lane(&mut self, id: LaneId, mode: LaneMode) -> Result<Answer, Error> {
        if !self.lane(id).is_open {
            let user = self.user();
            let max = self.broker.account(&user).and_then(|it| it.user.limits.lanes_max);
            if self.usage().is_some_and(|usage| count_up(&usage.lanes, max).is_none()) {
                let (max, holder) = (max.unwrap_or(0), Resource::named("user", &user));
                return Err(Error::LimitReached { what: "channel", max, holder });
            }
            self.broker.churn.add(Churn { lanes_opened: 1, ..Churn::default() });
        }
        let lane = self.lane(id);
        lane.is_open = true;
        let gauge = Arc::clone(&lane.shared_prefetch);
        let lanes = &mut self.mailbox.profile.card.lock().lanes;
        match lanes.binary_search_by_key(&id.0, |it| it.0.0) {
            Ok(place) => lanes[place].1 = mode,
            Err(place) => lanes.insert(place, (id, mode, gauge)),
        }
        Ok(Answer::Done)
    }

    /// For one that was opened.
    pub(super) fn forget_lane(&self, id: LaneId) {
        self.broker.churn.add(Churn { lanes_closed: 1, ..Churn::default() });
        self.mailbox.profile.card.lock().lanes.retain(|lane| lane.0 != id);
        self.usage().inspect(|usage| _ = usage.lanes.fetch_sub(1, Relaxed));
    }

    pub(super) fn log_out(&mut self) {
        if let Some(usage) = self.usage() {
            usage.clients.lock().remove(&self.id);
            usage.connections.fetch_sub(self.is_connection.into(), Relaxed);
        }
        self.broker.connections.fetch_sub(self.is_connection.into(), Relaxed);
        self.vhost.iter().filter(|_| self.is_connection).for_each(|it| it.status.note_left());
        self.broker
            .churn
            .add(Churn { connections_closed: self.is_connection.into(), ..Churn::default() });
        self.principal = None;
    }

    fn usage(&self) -> Option<&Usage> {
        Some(&self.principal.as_ref()?.account()?.usage)
    }
}
