//! A queue: a state machine behind its own lock, whose effects run once it is unlocked.

mod backlog;
mod consumers;
mod entry;
mod state;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use self::backlog::Wanted;
pub(crate) use self::consumers::{Consumer, SharedPrefetch, Slot};
pub(crate) use self::entry::{Entry, Lent};
use self::state::State;
pub(crate) use self::state::{Arrival, Fetch, Refusal};
use crate::mailbox::Wakeups;
use crate::pressure::Pressure;
use crate::storage::{Load, Placement, Store, Tail};
use crate::{Marks, QueueSpec};

/// What all of a broker's queues draw on.
pub(crate) struct Resources {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) pressure: Arc<Pressure>,
}

pub(crate) struct Queue {
    pub(crate) spec: QueueSpec,
    resources: Arc<Resources>,
    /// Most queues never reach the log, which then need not hear of their end.
    is_in_log: AtomicBool,
    state: Mutex<State>,
}

impl Queue {
    pub(crate) fn new(spec: QueueSpec, resources: Arc<Resources>) -> Self {
        let state = Mutex::new(State::new(Arc::clone(&resources.pressure)));
        Self { is_in_log: spec.outlives_restart().into(), spec, resources, state }
    }

    pub(crate) fn recover(&self, tail: Tail) {
        self.state.lock().recover(tail);
    }

    /// Never hold two queues' locks at once.
    #[inline]
    pub(crate) fn lock(self: &Arc<Self>) -> Locked<'_> {
        Locked {
            state: self.state.lock(),
            effects: Effects { queue: self, growth: None, load: None },
        }
    }

    /// What to tell the log of a message that goes to this queue.
    #[inline]
    pub(crate) fn placement(&self, marks: &Marks, is_persistent: bool) -> Placement {
        if !self.is_in_log() {
            self.is_in_log.store(true, Relaxed);
        }
        let lasts = is_persistent && self.spec.outlives_restart();
        Placement { queue: self.spec.id, marks: marks.clone(), lasts }
    }

    pub(crate) fn is_in_log(&self) -> bool {
        self.is_in_log.load(Relaxed)
    }

    #[cold]
    fn load(self: &Arc<Self>, Wanted { sequences, positions }: Wanted, bytes_max: usize) {
        let queue = Arc::clone(self);
        let loaded = Box::new(move |loaded| {
            let mut wakeups = Wakeups::default();
            let damaged = queue.lock().finish_load(&positions, loaded, &mut wakeups);
            if let Some(first) = damaged.first() {
                let (queue, count, cause) = (&queue.spec.name, damaged.len(), &*first.0);
                tracing::error!(?queue, count, cause, "damaged messages cannot be delivered");
            }
        });
        self.resources.store.load(Load { queue: self.spec.id, sequences, bytes_max, loaded });
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.spec.fmt(formatter)
    }
}

/// Fields drop in order, so the effects run after the lock is released.
pub(crate) struct Locked<'a> {
    state: MutexGuard<'a, State>,
    effects: Effects<'a>,
}

struct Effects<'a> {
    queue: &'a Arc<Queue>,
    growth: Option<isize>,
    load: Option<(Wanted, usize)>,
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.effects.growth = self.state.take_growth();
        self.effects.load = self.state.start_load();
    }
}

impl Drop for Effects<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(growth) = self.growth {
            self.queue.resources.pressure.add_to_heads(growth);
        }
        if let Some((wanted, bytes_max)) = self.load.take() {
            self.queue.load(wanted, bytes_max);
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
