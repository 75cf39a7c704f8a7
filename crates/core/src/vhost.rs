use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};
use smallvec::SmallVec;

use crate::cluster::Home;
use crate::mailbox::{Letter, Mailbox, Wakeups};
use crate::queue::Resources;
use crate::session::Sessions;
use crate::status::Status;
use crate::topology::Topology;
use crate::{Error, Eviction, Name};

/// The holder of a name, and behind it those who wait for it.
type Claimants = SmallVec<[Arc<Mailbox>; 1]>;

/// A namespace. Nothing in one vhost can be reached from another.
pub(crate) struct Vhost {
    pub(crate) name: Name,
    /// A publisher takes the read lock once for a batch, and queue locks inside it.
    pub(crate) topology: RwLock<Topology>,
    /// Of each home that is here. Locked before the topology.
    sessions: Mutex<BTreeMap<Home, Sessions>>,
    pub(crate) status: Status,
    claims: Mutex<HashMap<Name, Claimants>>,
}

impl Vhost {
    pub(crate) fn new(resources: Resources) -> Self {
        let (name, topology) = (resources.vhost.clone(), RwLock::new(Topology::new(resources)));
        let (sessions, status, claims) = Default::default();
        Self { topology, name, sessions, status, claims }
    }

    pub(crate) fn sessions_of(&self, home: Home) -> MappedMutexGuard<'_, Sessions> {
        MutexGuard::map(self.sessions.lock(), |all| all.entry(home).or_default())
    }

    pub(crate) fn all_sessions(&self) -> MutexGuard<'_, BTreeMap<Home, Sessions>> {
        self.sessions.lock()
    }

    pub(crate) fn forget_sessions(&self, home: Home) {
        let sessions = self.sessions.lock().remove(&home);
        drop(sessions);
    }

    /// Evicts the last claimant, and posts `Finished` to this one once the name is its own.
    pub(crate) fn claim(
        &self,
        name: Name,
        claimant: &Arc<Mailbox>,
        wakeups: &mut Wakeups,
    ) -> Result<(), Error> {
        let user_of = |mailbox: &Mailbox| mailbox.profile.card.lock().user.clone();
        let mut claims = self.claims.lock();
        let claimants = claims.entry(name).or_default();
        match claimants.last() {
            Some(previous) if user_of(previous) != user_of(claimant) => {
                return Err(Error::ForeignSession);
            }
            Some(previous) => previous.evict(Eviction::TakenOver, wakeups),
            None => claimant.post(Letter::Finished, wakeups),
        }
        claimants.push(Arc::clone(claimant));
        Ok(())
    }

    pub(crate) fn is_claimed(&self, name: &str) -> bool {
        self.claims.lock().contains_key(name)
    }

    pub(crate) fn release(&self, name: &Name, claimant: &Arc<Mailbox>, wakeups: &mut Wakeups) {
        let mut claims = self.claims.lock();
        let Some(claimants) = claims.get_mut(name) else { return };
        let was_holder = Arc::ptr_eq(&claimants[0], claimant);
        claimants.retain(|other| !Arc::ptr_eq(other, claimant));
        match claimants.first() {
            Some(next) if was_holder => next.post(Letter::Finished, wakeups),
            Some(_) => {}
            None => drop(claims.remove(name)),
        }
    }
}
