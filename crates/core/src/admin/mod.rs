//! What an operator may see and change, by the tags of its user.

mod import;
mod inspect;
mod look;
mod views;
mod visit;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_channel::oneshot;

pub use self::import::ImportError;
pub(crate) use self::import::is_skipped as is_skipped_by_import;
pub use self::inspect::{
    Branch, Browsed, Crossing, Delayed, DelayedId, Explanation, Hindrance, Inspector, NearMiss,
    Reception, Redrive, Redriven, SessionView, Stop, Watch,
};
pub use self::views::{
    BindingView, ConnectionView, ConsumerView, ExchangeView, LaneView, NodeView, PermissionView,
    QueueView, VhostView,
};
pub use self::visit::Visit;
use crate::access::{Account, Attempt, Principal, Rights};
use crate::cluster::{Decision, Errand, Matter};
use crate::error::Resource;
use crate::mailbox::{Mailbox, Wakeups};
use crate::topology::Effect;
use crate::vhost::Vhost;
use crate::{
    Arrival, Author, Broker, Change, ClientId, Credentials, Error, Eviction, Hashing, Name,
    PasswordHash, PolicyKind, RuleChange, Tag, TopologyChange, UnixMillis,
};

/// Somebody who manages the broker. Its tags are those of when it logged in, so it should not be
/// kept for long. What may take as long as there are queues or connections says so: that is not for
/// a thread that serves clients.
#[derive(Clone)]
pub struct Operator {
    broker: Arc<Broker>,
    /// `None` for the broker itself, which may do all.
    principal: Option<Principal>,
    arrival: Arrival,
}

impl Operator {
    pub fn system(broker: Arc<Broker>) -> Self {
        Self { broker, principal: None, arrival: Arrival::within_process("") }
    }

    pub async fn log_in(
        broker: Arc<Broker>,
        arrival: Arrival,
        credentials: &Credentials,
        now: UnixMillis,
    ) -> Result<Self, Error> {
        broker.set_time(now);
        let mailbox = broker.new_mailbox(arrival.clone());
        let attempt = Attempt::start(&broker, credentials, &mailbox);
        finished(&mailbox).await;
        let operator = Self { broker, principal: Some(attempt.outcome()?), arrival };
        operator.require(Tag::Management).map(|()| operator)
    }

    /// `None` for the broker itself.
    pub fn user(&self) -> Option<&Name> {
        self.principal.as_ref().map(Principal::name)
    }

    pub fn author(&self) -> Author {
        Author::of(self.principal.as_ref())
    }

    pub fn is_administrator(&self, author: &Author) -> bool {
        author.has(Tag::Administrator, &self.broker)
    }

    pub fn tags(&self) -> &[Name] {
        self.principal.as_ref().map_or(&[], Principal::tags)
    }

    /// Fails unless it has this tag, or one that includes it.
    pub fn require(&self, tag: Tag) -> Result<(), Error> {
        if self.principal.as_ref().is_none_or(|principal| principal.has(tag)) {
            return Ok(());
        }
        Err(Error::NotAuthorised(match tag {
            Tag::Management => "Not management user",
            Tag::Monitoring => "Not monitor user",
            Tag::Administrator => "Not administrator user",
            Tag::Policymaker | Tag::Impersonator => "User not authorised to access object",
        }))
    }

    /// Makes a change at once, which takes as long as there are queues if it is of a policy or
    /// removes a vhost. The future ends when it is stored, and says whether anything changed.
    ///
    /// Queues, exchanges and bindings are for a [`Visit`], where permissions hold.
    pub fn change(&self, mut change: Change) -> impl Future<Output = Result<bool, Error>> + use<> {
        if let Change::Topology { change: TopologyChange::Rule(rule), .. } = &mut change {
            rule.sign(self.author());
        }
        let errand = Arc::<Errand>::default();
        let applied = self.authorise(&change).and_then(|()| match self.broker.node() {
            Some(node) => {
                node.agenda.add(Some(Matter::Change(change)), &errand);
                Ok(false)
            }
            None => self.broker.apply(change),
        });
        let stored = self.stored();
        async move {
            stored.await?;
            match errand.decisions().await?.pop() {
                Some(Decision(effect)) => effect.map(|effect| effect != Effect::None),
                None => applied,
            }
        }
    }

    /// Runs commands in a vhost, with the user's permissions. The broker itself cannot.
    pub fn enter(&self, vhost: &str) -> Result<Visit, Error> {
        let principal = self.principal.clone().ok_or(Error::NotLoggedIn)?;
        Visit::new(Arc::clone(&self.broker), self.arrival.clone(), principal, vhost)
    }

    /// On a thread of its own. Without `hashing`, in the broker's form for new passwords.
    pub async fn hash_password(
        &self,
        password: Vec<u8>,
        hashing: Option<Hashing>,
    ) -> Result<PasswordHash, Error> {
        self.require(Tag::Administrator)?;
        let hashing = hashing.unwrap_or(self.broker.limits().hashing);
        let (sender, hash) = oneshot::channel();
        self.broker
            .doorkeeper()
            .hash(move || drop(sender.send(PasswordHash::of(&password, hashing))));
        hash.await.map_err(|_| Error::Evicted)
    }

    /// One of its own, or as an administrator, anybody's.
    pub fn close_connection(&self, id: ClientId, reason: &str) -> Result<(), Error> {
        let missing = || Error::NotFound(Resource::named("connection", &id.0.to_string()));
        let mailbox = self.broker.mailbox(id).ok_or_else(missing)?;
        if self.user() != Some(&mailbox.profile.card.lock().user) {
            self.require(Tag::Administrator)?;
        }
        mailbox.evict(Eviction::Closed(reason.into()), &mut Wakeups::default());
        Ok(())
    }

    /// Takes up its user's current tags. Fails if that user is gone, or its token has expired.
    fn refresh(&mut self) -> Result<(), Error> {
        match &mut self.principal {
            _ if self.broker.is_shutting_down() => return Err(Error::Evicted),
            Some(Principal::Stored(account)) => {
                let current = self.broker.account(&account.user.name);
                let is_same = |it: &Arc<Account>| Arc::ptr_eq(&it.usage, &account.usage);
                *account = current.filter(is_same).ok_or(Error::Evicted)?;
            }
            Some(Principal::Bearer(bearer)) if bearer.expires <= self.broker.clock().now() => {
                return Err(Error::TokenRefused);
            }
            _ => {}
        }
        Ok(())
    }

    /// Fails unless it may set the vhost's policies and parameters.
    pub fn require_policymaker(&self, vhost: &str) -> Result<(), Error> {
        self.vhost_with(Tag::Policymaker, vhost).map(drop)
    }

    /// The function says whether it sees a vhost's links: those that it monitors, or could define.
    pub fn sees_links_of(&self) -> Result<impl Fn(&str) -> bool, Error> {
        let monitors = self.require(Tag::Monitoring);
        monitors.clone().or_else(|refusal| self.require(Tag::Policymaker).map_err(|_| refusal))?;
        Ok(move |vhost: &str| monitors.is_ok() || self.require_policymaker(vhost).is_ok())
    }

    /// Whether it may see the connections and sessions of this user.
    pub fn oversees(&self, user: &Name) -> bool {
        self.user() == Some(user) || self.require(Tag::Monitoring).is_ok()
    }

    fn authorise(&self, change: &Change) -> Result<(), Error> {
        let (vhost, rule) = match change {
            _ if self.principal.is_none() => return Ok(()),
            Change::Topology { vhost, change: TopologyChange::Rule(rule) } => (vhost, &**rule),
            Change::Topology { .. } | Change::SetSecret(_) => return Err(NOT_AUTHORISED),
            _ => return self.require(Tag::Administrator),
        };
        let outlets = match rule {
            _ if self.require(Tag::Administrator).is_ok() => return Ok(()),
            RuleChange::PutPolicy(it) if it.kind == PolicyKind::Ordinary => it.outlets().collect(),
            RuleChange::RemovePolicy { kind: PolicyKind::Ordinary, .. }
            | RuleChange::PutParameter(_)
            | RuleChange::RemoveParameter { .. } => vec![],
            _ => return self.require(Tag::Administrator),
        };
        let vhost = self.vhost_with(Tag::Policymaker, vhost)?;
        let (rights, user) = (self.rights_in(&vhost), self.user().cloned().unwrap_or_default());
        // Its pattern may match any name, now or later.
        if !outlets.is_empty() && !rights.read_all() {
            return Err(Error::NotAuthorised(
                "A policy that redirects messages needs full read access",
            ));
        }
        let topology = vhost.topology.read();
        outlets.into_iter().try_for_each(|outlet| rights.check_outlet(outlet, &user, &topology))
    }

    /// A vhost that it may enter, and where it needs this tag. An administrator needs no permission.
    fn vhost_with(&self, tag: Tag, name: &str) -> Result<Arc<Vhost>, Error> {
        let vhost = self.broker.vhost(name)?;
        self.require(tag)?;
        match self.require(Tag::Administrator).is_ok() || !self.rights_in(&vhost).are_none() {
            true => Ok(vhost),
            false => Err(NOT_IN_VHOST),
        }
    }

    fn rights_in(&self, vhost: &Vhost) -> Rights {
        self.principal.as_ref().map_or(Rights::All, |principal| {
            vhost.topology.read().rulebook.grants.rights_of(&principal.identity_in(&vhost.name))
        })
    }

    /// Ends when every change so far is stored.
    fn stored(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let (store, ticket) = (Arc::clone(self.broker.store()), self.broker.last_edit().ticket);
        poll_fn(move |cx| store.poll_synced(ticket, cx.waker()).map_err(Error::Store))
    }
}

const NOT_AUTHORISED: Error = Error::NotAuthorised("User not authorised to access object");
const NOT_IN_VHOST: Error = Error::NotAuthorised("User not authorised to access virtual host");

/// For a mailbox that gets one letter.
async fn finished(mailbox: &Mailbox) {
    poll_fn(|cx| if mailbox.park(cx.waker()) { Poll::Pending } else { Poll::Ready(()) }).await;
}
