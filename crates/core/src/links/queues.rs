//! Which queues are federated, and whether their consumers want more.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;

use super::PURPOSE_ARGUMENT;
use crate::mailbox::Wakeups;
use crate::queue::Queue;
use crate::{QueueId, QueueSpec, RESERVED_PREFIX};

/// Those of one vhost, so that finding them takes no look at the others. It is locked last.
#[derive(Default)]
pub(crate) struct FederatedQueues(Mutex<BTreeMap<QueueId, Member>>);

struct Member {
    queue: Weak<Queue>,
    /// Of its links.
    wakers: Vec<Waker>,
}

pub struct Appetite(pub(super) Arc<Queue>);

impl Appetite {
    /// How many messages its consumers could take now. Wakes `waker` when the queue next changes.
    pub fn room(&self, waker: &Waker) -> u32 {
        if let Some(member) = self.0.federated().0.lock().get_mut(&self.0.spec.id)
            && !member.wakers.iter().any(|known| known.will_wake(waker))
        {
            member.wakers.push(waker.clone());
        }
        self.0.room()
    }
}

impl FederatedQueues {
    /// Returns whether that is a change.
    pub(crate) fn set(&self, queue: &Arc<Queue>, is_federated: bool) -> bool {
        let (mut all, id) = (self.0.lock(), queue.spec.id);
        if !is_federated || queue.is_stream() || is_private(&queue.spec) {
            return all.remove(&id).is_some();
        }
        let is_new = !all.contains_key(&id);
        all.entry(id).or_insert_with(|| Member { queue: Arc::downgrade(queue), wakers: vec![] });
        is_new
    }

    pub(super) fn all(&self) -> Vec<Arc<Queue>> {
        self.0.lock().values().filter_map(|member| member.queue.upgrade()).collect()
    }

    pub(crate) fn note_changed(&self, id: QueueId, wakeups: &mut Wakeups) {
        if let Some(member) = self.0.lock().get_mut(&id) {
            member.wakers.drain(..).for_each(|waker| wakeups.extend(Some(waker)));
        }
    }
}

/// Such a queue has no counterpart on another broker.
fn is_private(spec: &QueueSpec) -> bool {
    spec.owner.is_some()
        || spec.name.starts_with(RESERVED_PREFIX)
        || spec.arguments.get(PURPOSE_ARGUMENT).is_some()
}
