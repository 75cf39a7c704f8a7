//! The figures of queues: this node's for the others to fetch, and theirs as it has last seen them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::Node;
use crate::queue::Stirred;
use crate::{QueueFigures, QueueId};

/// Nothing else is locked while either lock is held.
#[derive(Default)]
pub(crate) struct Board {
    pub(crate) stirred: Stirred,
    own: Mutex<Changes>,
    seen: RwLock<HashMap<QueueId, QueueFigures>>,
}

/// Each queue once, by the number of its last change.
#[derive(Default)]
struct Changes {
    queues: BTreeMap<u64, QueueId>,
    numbers: HashMap<QueueId, u64>,
    last_number: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Figures {
    /// What to ask with next time.
    pub through: u64,
    queues: Vec<(QueueId, QueueFigures)>,
}

impl Board {
    pub(crate) fn seen(&self, id: QueueId) -> QueueFigures {
        self.seen.read().get(&id).copied().unwrap_or_default()
    }

    pub(super) fn forget(&self, id: QueueId) {
        self.seen.write().remove(&id);
        let Changes { queues, numbers, .. } = &mut *self.own.lock();
        numbers.remove(&id).inspect(|number| _ = queues.remove(number));
    }
}

impl Node {
    /// Of the queues that work here, and have changed since the answer that had this number.
    pub fn figures_since(&self, number: u64) -> Figures {
        let mut stirred = self.board.stirred.take_for_peers();
        stirred.retain(|&id| self.queue(id).is_some());
        let mut own = self.board.own.lock();
        let Changes { queues, numbers, last_number } = &mut *own;
        for id in stirred {
            *last_number += 1;
            numbers.insert(id, *last_number).inspect(|old| _ = queues.remove(old));
            queues.insert(*last_number, id);
        }
        let (through, ids) =
            (*last_number, Vec::from_iter(queues.range(number + 1..).map(|it| *it.1)));
        drop(own);
        let here = ids.into_iter().filter(|id| self.base_of(id.home()).is_some());
        let queues = here.filter_map(|id| Some((id, self.queue(id)?.figures()))).collect();
        Figures { through, queues }
    }

    pub fn learn_figures(&self, figures: Figures) {
        for (id, figures) in figures.queues {
            if let Some(queue) = self.queue(id) {
                self.board.seen.write().insert(id, figures);
                queue.stir();
            }
        }
    }
}
