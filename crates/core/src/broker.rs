use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::mailbox::{Letter, Mailbox, Wakeups};
use crate::storage::{DefinitionStore, MessageLog, Volatile};
use crate::user::GUEST;
use crate::vhost::Vhost;
use crate::{Change, ClientId, Credentials, Error, Eviction, Limits, Name, QueueId, User};

pub const DEFAULT_VHOST: &str = "/";

/// What all clients share. It starts with the default vhost, and no user.
pub struct Broker {
    limits: Limits,
    pub(crate) definitions: Arc<dyn DefinitionStore>,
    pub(crate) log: Arc<dyn MessageLog>,
    vhosts: RwLock<HashMap<Name, Arc<Vhost>>>,
    users: RwLock<HashMap<Name, User>>,
    clients: Mutex<Clients>,
    last_id: AtomicU64,
}

#[derive(Default)]
struct Clients {
    mailboxes: HashMap<ClientId, Arc<Mailbox>>,
    shutting_down: bool,
}

impl Broker {
    pub fn new(
        limits: Limits,
        definitions: Arc<dyn DefinitionStore>,
        log: Arc<dyn MessageLog>,
    ) -> Arc<Self> {
        let vhost = (DEFAULT_VHOST.into(), Arc::new(Vhost::new(DEFAULT_VHOST.into())));
        Arc::new(Self {
            limits,
            definitions,
            log,
            vhosts: RwLock::new(HashMap::from_iter([vhost])),
            users: RwLock::default(),
            clients: Mutex::default(),
            last_id: AtomicU64::new(0),
        })
    }

    pub fn in_memory(limits: Limits) -> Arc<Self> {
        let storage = Arc::new(Volatile::default());
        Self::new(limits, storage.clone(), storage)
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Every change of definitions goes through here. The result depends on nothing but the
    /// change and those that were applied before it.
    pub fn apply(&self, change: Change) -> Result<(), Error> {
        match change {
            Change::AddVhost(name) => {
                let mut vhosts = self.vhosts.write();
                vhosts.entry(name.clone()).or_insert_with(|| Arc::new(Vhost::new(name)));
            }
            Change::PutUser(user) => drop(self.users.write().insert(user.name.clone(), user)),
            Change::Topology { vhost, change } => {
                self.vhost(&vhost)?.topology.write().apply(change)?;
            }
        }
        Ok(())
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
