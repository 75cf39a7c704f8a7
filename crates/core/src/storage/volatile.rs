use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::{Edit, Load, Loaded, Note, Receipt, Record, Sequence, Store, StoreError, Ticket};
use crate::{Marks, Message, QueueId};

/// The store of a broker that lives in memory: all is at once as safe as it will ever be.
#[derive(Default)]
pub struct Volatile(Mutex<State>);

#[derive(Default)]
struct State {
    queues: HashMap<QueueId, HashMap<Sequence, (Arc<Message>, Marks)>>,
    last_sequence: Sequence,
    last_ticket: Ticket,
    loads: VecDeque<Load>,
    is_loading: bool,
}

impl Volatile {
    /// How many places in queues it has been told of that are still taken.
    pub fn placements(&self) -> usize {
        self.0.lock().queues.values().map(HashMap::len).sum()
    }
}

impl Store for Volatile {
    fn define(&self, _: Vec<Edit>) -> Receipt {
        self.append(&[])
    }

    fn append(&self, records: &[Record<'_>]) -> Receipt {
        let State { queues, last_sequence, last_ticket, .. } = &mut *self.0.lock();
        let first = *last_sequence + 1;
        for record in records {
            match *record {
                Record::Added(message, placements) => {
                    *last_sequence += 1;
                    for placement in placements {
                        let content = (Arc::clone(message), placement.marks.clone());
                        queues.entry(placement.queue).or_default().insert(*last_sequence, content);
                    }
                }
                Record::Removed(queue, sequences, _) => {
                    if let Some(held) = queues.get_mut(&queue) {
                        sequences.iter().for_each(|sequence| _ = held.remove(&sequence));
                    }
                }
                Record::Dropped(queue) => _ = queues.remove(&queue),
                Record::Noted(queue, Note::Trimmed { chunk, .. }) => {
                    queues.entry(queue).or_default().retain(|&sequence, _| sequence > chunk.last);
                }
                Record::Returned(..)
                | Record::Opened(_)
                | Record::Closed(_)
                | Record::Noted(..) => {}
            }
        }
        last_ticket.0 += 1;
        Receipt { ticket: *last_ticket, first, is_congested: false }
    }

    fn poll_synced(&self, _: Ticket, _: &Waker) -> Poll<Result<(), StoreError>> {
        Poll::Ready(Ok(()))
    }

    fn poll_room(&self, _: usize, _: &Waker) -> Poll<()> {
        Poll::Ready(())
    }

    /// The end of one load may start the next, which waits its turn instead of recursing.
    fn load(&self, load: Load) {
        let mut state = self.0.lock();
        state.loads.push_back(load);
        if std::mem::replace(&mut state.is_loading, true) {
            return;
        }
        while let Some(load) = state.loads.pop_front() {
            let loaded = state.read(&load);
            MutexGuard::unlocked(&mut state, || (load.loaded)(loaded));
        }
        state.is_loading = false;
    }
}

impl State {
    fn read(&self, load: &Load) -> Vec<Loaded> {
        let (mut bytes, mut loaded) = (0, vec![]);
        for &sequence in &load.sequences {
            let content = self.queues.get(&load.queue).and_then(|it| it.get(&sequence)).cloned();
            bytes += content.as_ref().map_or(0, |(message, _)| message.footprint());
            loaded.push((sequence, content.ok_or_else(|| StoreError("it was removed".into()))));
            if bytes > load.bytes_max {
                break;
            }
        }
        loaded
    }
}
