//! A queue in a cluster, where every node has it, but it works only on the one that has its home.

use std::mem;
use std::sync::Arc;

use super::{Fallout, Queue, State};
use crate::clock::Clock;
use crate::storage::Store;

impl Queue {
    /// A single broker's all do.
    pub(crate) fn works_here(&self) -> bool {
        self.store().is_some()
    }

    pub(crate) fn store(&self) -> Option<Arc<dyn Store>> {
        match &self.resources.node {
            Some(node) => node.base_of(self.spec.id.home()).map(|base| Arc::clone(&base.store)),
            None => Some(Arc::clone(&self.resources.store)),
        }
    }

    /// The one that has its alarms.
    pub(crate) fn clock(&self) -> &Clock {
        let of_group = self.resources.node.as_ref().and_then(|it| it.clock_of(self.spec.id.home()));
        of_group.unwrap_or(&self.resources.clock)
    }

    /// Forgets all that it holds, which its group's log still has.
    pub(crate) fn vacate(self: &Arc<Self>) {
        let _old = self.change(&mut Fallout::default(), |state, cx| {
            self.clock().cancel(&mut state.alarm);
            cx.counts.take();
            // It was closed for a deletion that the cluster may never decide.
            state.is_closed = false;
            mem::replace(&mut state.kind, State::new(cx.rules()).kind)
        });
        self.memory.iter().for_each(|memory| drop(mem::take(&mut *memory.lock())));
    }
}
