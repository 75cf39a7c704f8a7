use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::mailbox::{Letter, Mailbox, Wakeups};
use crate::pressure::Pressure;
use crate::queue::Resources;
use crate::storage::{Edit, Receipt, Record, Recovered, Store, Volatile};
use crate::vhost::Vhost;
use crate::{
    Change, ClientId, Credentials, Definition, Error, Eviction, GUEST, Limits, Name, QueueId,
    TopologyChange, User,
};

pub const DEFAULT_VHOST: &str = "/";

/// What all clients share. A new one has the default vhost, and no user.
pub struct Broker {
    limits: Limits,
    resources: Arc<Resources>,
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
        let resources = Arc::new(Resources { store, pressure });
        let vhost = Vhost::new(DEFAULT_VHOST.into(), Arc::clone(&resources));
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
    ) -> Result<Arc<Self>, Error> {
        let Recovered { definitions, mut tails, last_queue_id } = recovered;
        let broker = Self::new(limits, store);
        broker.last_id.store(last_queue_id, Ordering::Relaxed);
        for definition in definitions {
            let backlog = match &definition {
                Definition::Queue { vhost, spec } => {
                    tails.remove(&spec.id).map(|tail| (vhost.clone(), spec.name.clone(), tail))
                }
                _ => None,
            };
            broker.apply_then(definition.into(), drop)?;
            if let Some((vhost, name, tail)) = backlog {
                broker.vhost(&vhost)?.topology.read().queue(&name)?.recover(tail);
            }
        }
        Ok(broker)
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Every change of definitions goes through here. The result depends on nothing but the
    /// change and those that were applied before it. Returns whether the store has to save it.
    pub fn apply(&self, change: Change) -> Result<bool, Error> {
        let doomed = match &change {
            Change::Topology { vhost, change: TopologyChange::RemoveQueue { name, id } } => {
                let queue = self.vhost(vhost)?.topology.read().queue(name).cloned();
                queue.ok().filter(|queue| queue.spec.id == *id)
            }
            _ => None,
        };
        let mut is_saved = false;
        self.apply_then(change, |edits| {
            is_saved = !edits.is_empty();
            if is_saved {
                let mut last_edit = self.last_edit.lock();
                *last_edit = self.store().define(edits);
            }
        })?;
        // After the edit, so that no crash leaves the queue without its messages.
        if let Some(queue) = doomed.filter(|queue| queue.is_in_log()) {
            self.store().append(&[Record::Dropped(queue.spec.id)]);
        }
        Ok(is_saved)
    }

    /// Calls `save` before anybody can see the change, so that whatever builds on the change
    /// reaches the store after it.
    fn apply_then(&self, change: Change, save: impl FnOnce(Vec<Edit>)) -> Result<(), Error> {
        match change {
            Change::AddVhost(name) => {
                self.vhosts.write().entry(name.clone()).or_insert_with(|| {
                    save(vec![Edit::Put(Definition::Vhost(name.clone()))]);
                    Arc::new(Vhost::new(name, Arc::clone(&self.resources)))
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
                let (vhost, mut edits) = (self.vhost(&vhost)?, vec![]);
                let mut topology = vhost.topology.write();
                topology.apply(change, &mut edits)?;
                save(edits);
            }
        }
        Ok(())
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
