use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::clock::Clock;
use crate::mailbox::{Letter, Mailbox, Wakeups};
use crate::pressure::Pressure;
use crate::queue::{Fallout, Queue, Resources};
use crate::storage::{Edit, Receipt, Record, Recovered, Store, Volatile};
use crate::topology::Applied;
use crate::vhost::Vhost;
use crate::{
    Change, ClientId, Credentials, Definition, Error, Eviction, GUEST, Limits, Name, QueueId,
    UnixMillis, User,
};

pub const DEFAULT_VHOST: &str = "/";

/// What all clients share. A new one has the default vhost, and no user.
pub struct Broker {
    limits: Limits,
    resources: Resources,
    vhosts: RwLock<HashMap<Name, Arc<Vhost>>>,
    users: RwLock<HashMap<Name, User>>,
    /// For the newest edit of definitions.
    last_edit: Mutex<Receipt>,
    clients: Mutex<Clients>,
    last_id: AtomicU64,
}

#[derive(Default)]
struct Clients {
    mailboxes: HashMap<ClientId, Arc<Mailbox>>,
    shutting_down: bool,
}

impl Broker {
    pub fn new(limits: Limits, store: Arc<dyn Store>) -> Arc<Self> {
        let pressure = Arc::new(Pressure::new(limits.memory_bytes_max));
        let resources =
            Resources { vhost: DEFAULT_VHOST.into(), store, pressure, clock: Arc::default() };
        let vhost = Vhost::new(resources.clone());
        Arc::new(Self {
            limits,
            resources,
            vhosts: RwLock::new(HashMap::from_iter([(DEFAULT_VHOST.into(), Arc::new(vhost))])),
            users: RwLock::default(),
            last_edit: Mutex::default(),
            clients: Mutex::default(),
            last_id: AtomicU64::new(0),
        })
    }

    pub fn in_memory(limits: Limits) -> Arc<Self> {
        Self::new(limits, Arc::new(Volatile::default()))
    }

    /// The broker that left `recovered` in `store`.
    pub fn recover(
        limits: Limits,
        store: Arc<dyn Store>,
        recovered: Recovered,
        now: UnixMillis,
    ) -> Result<Arc<Self>, Error> {
        let Recovered { definitions, mut queues, last_queue_id } = recovered;
        let broker = Self::new(limits, store);
        broker.set_time(now);
        broker.last_id.store(last_queue_id, Ordering::Relaxed);
        for definition in definitions {
            broker.apply_then(definition.into(), drop)?;
        }
        for vhost in broker.vhosts.read().values() {
            for queue in vhost.topology.read().queues_and_annexes() {
                queues.remove(&queue.spec.id).into_iter().for_each(|kept| queue.recover(kept));
            }
        }
        Ok(broker)
    }

    #[inline]
    pub(crate) fn set_time(&self, now: UnixMillis) {
        self.clock().set(now);
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Every change of definitions goes through here. The result depends on nothing but the
    /// change and those that were applied before it. Returns whether the store has to save it.
    pub fn apply(&self, change: Change) -> Result<bool, Error> {
        let mut is_saved = false;
        let ended = self.apply_then(change, |edits| {
            is_saved = !edits.is_empty();
            if is_saved {
                let mut last_edit = self.last_edit.lock();
                *last_edit = self.store().define(edits);
            }
        })?;
        for queue in ended {
            queue.close(false, false, &mut Fallout::default()).ok();
            // After the edit, so that no crash leaves the queue without its messages.
            if queue.is_in_log() {
                self.store().append(&[Record::Dropped(queue.spec.id)]);
            }
        }
        Ok(is_saved)
    }

    /// Calls `save` before anybody can see the change, so that whatever builds on the change
    /// reaches the store after it. Returns the queues that it has removed.
    fn apply_then(
        &self,
        change: Change,
        save: impl FnOnce(Vec<Edit>),
    ) -> Result<Vec<Arc<Queue>>, Error> {
        match change {
            Change::AddVhost(name) => {
                self.vhosts.write().entry(name.clone()).or_insert_with(|| {
                    save(vec![Edit::Put(Definition::Vhost(name.clone()))]);
                    Arc::new(Vhost::new(Resources { vhost: name, ..self.resources.clone() }))
                });
            }
            Change::PutUser(user) => {
                let mut users = self.users.write();
                users.insert(user.name.clone(), user.clone());
                save(vec![Edit::Put(Definition::User(user))]);
            }
            Change::RemoveUser(name) => {
                let mut users = self.users.write();
                save(Vec::from_iter(users.remove(&name).map(Definition::User).map(Edit::Delete)));
            }
            Change::Topology { vhost, change } => {
                let vhost = self.vhost(&vhost)?;
                let mut topology = vhost.topology.write();
                let Applied { edits, ended } = topology.apply(change)?;
                save(edits);
                return Ok(ended);
            }
        }
        Ok(vec![])
    }

    pub fn user_names(&self) -> Vec<Name> {
        self.users.read().keys().cloned().collect()
    }

    /// Evicts every client, and each one that comes later.
    pub fn shut_down(&self) {
        let mut wakeups = Wakeups::default();
        let mut clients = self.clients.lock();
        clients.shutting_down = true;
        for mailbox in clients.mailboxes.values() {
            mailbox.post(Letter::Evicted(Eviction::ShuttingDown), &mut wakeups);
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.clients.lock().shutting_down
    }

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

    /// Once this is safe, so is every definition that can be seen now.
    pub(crate) fn last_edit(&self) -> Receipt {
        *self.last_edit.lock()
    }

    pub(crate) fn register(&self, mailbox: &Arc<Mailbox>) -> ClientId {
        let id = ClientId(self.next_id());
        let mut clients = self.clients.lock();
        if clients.shutting_down {
            mailbox.post(Letter::Evicted(Eviction::ShuttingDown), &mut Wakeups::default());
        }
        clients.mailboxes.insert(id, Arc::clone(mailbox));
        id
    }

    pub(crate) fn unregister(&self, id: ClientId) {
        self.clients.lock().mailboxes.remove(&id);
        self.pressure().forget(id);
    }

    pub(crate) fn next_queue_id(&self) -> QueueId {
        QueueId(self.next_id())
    }

    pub(crate) fn vhost(&self, name: &str) -> Result<Arc<Vhost>, Error> {
        self.vhosts.read().get(name).cloned().ok_or_else(|| Error::NoSuchVhost(name.into()))
    }

    /// Returns the user's name.
    pub(crate) fn authenticate(
        &self,
        credentials: Option<&Credentials>,
        is_local: bool,
    ) -> Result<Name, Error> {
        let (name, password) =
            credentials.map_or((GUEST, GUEST.as_bytes()), |it| (&it.user, &it.password));
        match self.users.read().get(name).filter(|user| user.password.matches(password)) {
            None => Err(Error::LoginRefused(name.into())),
            Some(user) if user.local_only && !is_local => Err(Error::LocalOnly(name.into())),
            Some(user) => Ok(user.name.clone()),
        }
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}
