//! Users as they are stored, and what the broker knows of each while it runs.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Identity;
use crate::mailbox::{Mailbox, Wakeups};
use crate::{ClientId, Hashing, Name, PasswordHash};

pub const GUEST: &str = "guest";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub password: PasswordHash,
    /// Any text, of which only a [`Tag`] means something.
    pub tags: Vec<Name>,
    pub limits: UserLimits,
    /// May log in only from this machine.
    pub local_only: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UserLimits {
    pub connections_max: Option<u64>,
    /// Of those that are opened by [`Command::OpenLane`](crate::Command).
    pub lanes_max: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// May see and use its own vhosts and connections through an [`Operator`](crate::Operator).
    Management,
    /// The same, and may set their policies and parameters.
    Policymaker,
    /// The same as the first, and may see everybody's.
    Monitoring,
    Administrator,
    /// May publish in the name of any user.
    Impersonator,
}

impl Tag {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Management => "management",
            Self::Policymaker => "policymaker",
            Self::Monitoring => "monitoring",
            Self::Administrator => "administrator",
            Self::Impersonator => "impersonator",
        }
    }

    /// Whether these tags have it, or one that includes it.
    pub(crate) fn is_among(self, tags: &[Name]) -> bool {
        let wider: &[Self] = match self {
            Self::Management => &[Self::Policymaker, Self::Monitoring, Self::Administrator],
            Self::Policymaker | Self::Monitoring => &[Self::Administrator],
            Self::Administrator | Self::Impersonator => &[],
        };
        wider.iter().chain([&self]).any(|tag| tags.iter().any(|name| name == tag.name()))
    }
}

impl User {
    /// Everybody knows the guest's usual password, so a user of that name is a local one.
    pub fn new(name: &str, password: PasswordHash, tags: Vec<Name>) -> Self {
        let (limits, local_only) = (UserLimits::default(), name == GUEST);
        Self { name: name.into(), password, tags, limits, local_only }
    }

    pub fn administrator(name: &str, password: PasswordHash) -> Self {
        Self::new(name, password, vec![Tag::Administrator.name().into()])
    }

    /// A slow hash would not make its password any less public.
    pub fn guest() -> Self {
        Self::administrator(GUEST, PasswordHash::of(GUEST.as_bytes(), Hashing::Sha256))
    }
}

/// A user of formats 1 and 2, who could do everything in every vhost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FormerUser {
    pub name: Name,
    password: FormerHash,
    local_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FormerHash {
    salt: [u8; 4],
    digest: [u8; 32],
}

impl From<FormerUser> for User {
    fn from(FormerUser { name, password, local_only }: FormerUser) -> Self {
        let bytes = [&password.salt[..], &password.digest].concat();
        let password = PasswordHash::from_parts(Hashing::Sha256, bytes).expect("it has the length");
        Self { local_only, ..Self::administrator(&name, password) }
    }
}

pub(crate) struct Account {
    pub(crate) user: User,
    /// For all its clients, sessions and bindings to share.
    pub(crate) identity: Arc<Identity>,
    /// Outlives a change of the user.
    pub(crate) usage: Arc<Usage>,
    /// Fast hashes of a slow one's password and of the last wrong one, so that devices which share
    /// a login cost one slow hash between them. They are never stored.
    right: OnceLock<PasswordHash>,
    last_wrong: Mutex<Option<PasswordHash>>,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// All that have logged in. It is locked before a mailbox, and after all else.
    pub(crate) clients: Mutex<HashMap<ClientId, Arc<Mailbox>>>,
    pub(crate) connections: AtomicU64,
    pub(crate) lanes: AtomicU64,
}

impl Usage {
    pub(crate) fn tell_clients(&self, tell: impl Fn(&Mailbox, &mut Wakeups)) {
        let mut wakeups = Wakeups::default();
        self.clients.lock().values().for_each(|mailbox| tell(mailbox, &mut wakeups));
    }
}

impl Account {
    pub(crate) fn new(user: User, usage: Arc<Usage>) -> Self {
        let identity = Arc::new(Identity { user: user.name.clone(), scopes: None });
        Self { user, identity, usage, right: OnceLock::new(), last_wrong: Mutex::default() }
    }

    /// `None` if only a slow hash can tell.
    pub(super) fn recognises(&self, password: &[u8]) -> Option<bool> {
        let stored = Some(&self.user.password).filter(|hash| !hash.is_slow());
        match stored.or(self.right.get()) {
            Some(fast) => Some(fast.matches(password)),
            None => self.last_wrong.lock().as_ref()?.matches(password).then_some(false),
        }
    }

    pub(super) fn verify(&self, password: &[u8]) -> bool {
        self.recognises(password).unwrap_or_else(|| {
            let is_right = self.user.password.matches(password);
            let fast = PasswordHash::of(password, Hashing::Sha256);
            match is_right {
                true => drop(self.right.set(fast)),
                false => *self.last_wrong.lock() = Some(fast),
            }
            is_right
        })
    }
}
