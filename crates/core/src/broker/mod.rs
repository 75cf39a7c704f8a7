mod change;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

pub(crate) use self::change::apply_policies;
use crate::access::{Account, Doorkeeper};
use crate::address::Notary;
use crate::clock::Clock;
use crate::cluster::Node;
use crate::disconnects::Disconnects;
use crate::links::Bell;
use crate::mailbox::{Mailbox, Wakeups};
use crate::pressure::Pressure;
use crate::profile::Profile;
use crate::queue::{Resources, Stirred};
use crate::storage::{Receipt, Store, Volatile};
use crate::traffic::{SharedChurn, SharedTraffic};
use crate::vhost::Vhost;
use crate::{
    Arrival, ClientId, Error, Eviction, Limits, Name, Parameter, QueueId, Secret, TokenVerifier,
    Traffic, UnixMillis,
};

pub const DEFAULT_VHOST: &str = "/";

/// What all clients share. A new one has the default vhost, and no user.
pub struct Broker {
    resources: Resources,
    vhosts: RwLock<HashMap<Name, Arc<Vhost>>>,
    users: RwLock<HashMap<Name, Arc<Account>>>,
    parameters: RwLock<BTreeMap<Name, Parameter>>,
    /// Held, before all else, through each change that only an operator can make.
    administration: Mutex<()>,
    doorkeeper: Doorkeeper,
    /// For the newest edit of definitions.
    last_edit: Mutex<Receipt>,
    clients: Mutex<Clients>,
    last_id: AtomicU64,
    notary: Notary,
    started: UnixMillis,
    /// Of the clients that have logged in.
    pub(crate) connections: AtomicU64,
    pub(crate) churn: SharedChurn,
    pub(crate) disconnects: Disconnects,
    /// The user of each tap.
    pub(crate) tappers: Mutex<Vec<Name>>,
    /// Of the vhosts that are gone. It changes only under the write lock on the others.
    former_traffic: SharedTraffic,
}

#[derive(Default)]
struct Clients {
    mailboxes: HashMap<ClientId, Arc<Mailbox>>,
    shutting_down: bool,
}

impl Broker {
    pub fn new(limits: Limits, store: Arc<dyn Store>) -> Arc<Self> {
        Self::starting(limits, store, 0, UnixMillis::default(), None)
    }

    pub(crate) fn starting(
        limits: Limits,
        store: Arc<dyn Store>,
        last_id: u64,
        now: UnixMillis,
        node: Option<Arc<Node>>,
    ) -> Arc<Self> {
        let pressure = Arc::new(Pressure::new(&limits));
        let (vhost, clock, stirred) = (DEFAULT_VHOST.into(), Arc::default(), Arc::default());
        let (casebook, federated, bell) = Default::default();
        let resources = Resources {
            limits,
            vhost,
            store,
            pressure,
            clock,
            stirred,
            casebook,
            federated,
            bell,
            node,
        };
        resources.clock.set(now);
        let vhost = Vhost::new(resources.clone());
        Arc::new(Self {
            resources,
            vhosts: RwLock::new(HashMap::from_iter([(DEFAULT_VHOST.into(), Arc::new(vhost))])),
            users: RwLock::default(),
            parameters: RwLock::default(),
            administration: Mutex::default(),
            doorkeeper: Doorkeeper::default(),
            last_edit: Mutex::default(),
            clients: Mutex::default(),
            last_id: AtomicU64::new(last_id),
            notary: Notary::default(),
            started: now,
            connections: AtomicU64::default(),
            churn: SharedChurn::default(),
            disconnects: Disconnects::default(),
            tappers: Mutex::default(),
            former_traffic: SharedTraffic::default(),
        })
    }

    pub fn in_memory(limits: Limits) -> Arc<Self> {
        Self::new(limits, Arc::new(Volatile::default()))
    }

    #[inline]
    pub fn set_time(&self, now: UnixMillis) {
        self.clock().set(now);
    }

    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.resources.limits
    }

    /// Lets clients log in with tokens. Only the first call counts.
    pub fn set_token_verifier(&self, verifier: Arc<dyn TokenVerifier>) {
        self.doorkeeper.verifier.get_or_init(|| verifier);
    }

    /// What it signs reply addresses with. A new broker has a random one, which is not stored.
    pub fn secret(&self) -> Secret {
        *self.notary.secret.read()
    }

    pub fn user_names(&self) -> Vec<Name> {
        self.users.read().keys().cloned().collect()
    }

    /// For a connection that ends before it has a [`Client`](crate::Client).
    pub fn note_turned_away(&self, arrival: &Arrival, reason: &str, now: UnixMillis) {
        let profile = Profile::new(ClientId(0), arrival.clone(), now);
        self.disconnects.note(profile.disconnect(reason, false, now));
    }

    /// Evicts every client, and each one that comes later.
    pub fn shut_down(&self) {
        let mut wakeups = Wakeups::default();
        let mut clients = self.clients.lock();
        clients.shutting_down = true;
        for mailbox in clients.mailboxes.values() {
            mailbox.evict(Eviction::ShuttingDown, &mut wakeups);
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.clients.lock().shutting_down
    }

    /// `None` for a single broker.
    #[inline]
    pub fn node(&self) -> Option<&Arc<Node>> {
        self.resources.node.as_ref()
    }

    pub(crate) fn shared_pressure(&self) -> &Arc<Pressure> {
        &self.resources.pressure
    }

    #[inline]
    pub(crate) fn store(&self) -> &Arc<dyn Store> {
        &self.resources.store
    }

    #[inline]
    pub(crate) fn pressure(&self) -> &Pressure {
        &self.resources.pressure
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.resources.clock
    }

    #[inline]
    pub(crate) fn notary(&self) -> &Notary {
        &self.notary
    }

    pub(crate) fn uptime_ms(&self) -> u64 {
        self.clock().now().0.saturating_sub(self.started.0)
    }

    /// Once this is safe, so is every definition that can be seen now.
    pub(crate) fn last_edit(&self) -> Receipt {
        *self.last_edit.lock()
    }

    pub(crate) fn doorkeeper(&self) -> &Doorkeeper {
        &self.doorkeeper
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let vhosts = self.vhosts.read();
        let mut sum = self.former_traffic.get();
        vhosts.values().for_each(|vhost| sum += vhost.status.traffic.get());
        sum
    }

    pub(crate) fn bell(&self) -> &Bell {
        &self.resources.bell
    }

    pub(crate) fn stirred(&self) -> &Stirred {
        &self.resources.stirred
    }

    pub(crate) fn new_mailbox(&self, arrival: Arrival) -> Arc<Mailbox> {
        Arc::new(Mailbox::new(Profile::new(self.next_client_id(), arrival, self.clock().now())))
    }

    pub(crate) fn next_client_id(&self) -> ClientId {
        let base = self.node().and_then(|node| node.own_base());
        ClientId(base.map(|base| base.home).unwrap_or_default().id(self.next_id()))
    }

    pub(crate) fn register(&self, mailbox: &Arc<Mailbox>) {
        let mut clients = self.clients.lock();
        if clients.shutting_down {
            mailbox.evict(Eviction::ShuttingDown, &mut Wakeups::default());
        } else if !self.is_serving() {
            mailbox.evict(Eviction::Isolated, &mut Wakeups::default());
        }
        clients.mailboxes.insert(mailbox.profile.id, Arc::clone(mailbox));
    }

    pub(crate) fn mailbox(&self, id: ClientId) -> Option<Arc<Mailbox>> {
        self.clients.lock().mailboxes.get(&id).cloned()
    }

    pub(crate) fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        self.clients.lock().mailboxes.values().cloned().collect()
    }

    pub(crate) fn unregister(&self, id: ClientId) {
        self.clients.lock().mailboxes.remove(&id);
        self.pressure().forget(id);
    }

    pub(crate) fn next_queue_id(&self) -> QueueId {
        QueueId(self.next_id())
    }

    pub(crate) fn vhosts(&self) -> Vec<Arc<Vhost>> {
        self.vhosts.read().values().cloned().collect()
    }

    pub(crate) fn vhost(&self, name: &str) -> Result<Arc<Vhost>, Error> {
        self.vhosts.read().get(name).cloned().ok_or_else(|| Error::NoSuchVhost(name.into()))
    }

    pub(crate) fn account(&self, user: &str) -> Option<Arc<Account>> {
        self.users.read().get(user).cloned()
    }

    pub(crate) fn accounts(&self) -> Vec<Arc<Account>> {
        self.users.read().values().cloned().collect()
    }

    pub(crate) fn global_parameter(&self, name: &str) -> Option<Parameter> {
        self.parameters.read().get(name).cloned()
    }

    pub(crate) fn global_parameters(&self) -> Vec<Parameter> {
        self.parameters.read().values().cloned().collect()
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}
