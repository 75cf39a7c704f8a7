//! The store that a group's site writes to: a draft, which becomes the next Raft entry as soon as the
//! last is committed. A ticket is the serial of an entry.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use warren_core::storage::{Edit, Load, Receipt, Record, Sequence, Store, StoreError, Ticket};
use warren_store::Draft;

/// A draft of this size is proposed although nobody waits for it.
const RIPE_BYTES: usize = 256 << 10;
/// The site takes no more orders while its draft is larger.
const DRAFT_BYTES_MAX: usize = 2 << 20;

pub(crate) struct GroupLog {
    state: Mutex<State>,
    /// The serial of the last entry that is committed.
    committed: watch::Sender<u64>,
}

struct State {
    draft: Draft,
    /// Of the last entry that was proposed.
    serial: u64,
    /// Of the last entry that has a message or a note, or that somebody has asked about. Whatever
    /// the site has said so far may rest on it.
    needed: u64,
    /// Messages up to this one can be read.
    readable: Sequence,
    loads: Vec<Load>,
    site: Option<Waker>,
    guests: Vec<Waker>,
    is_over: bool,
}

/// With whether it tells the truth about what is safe.
struct Facade(Arc<GroupLog>, bool);

impl State {
    /// That which has all that is logged so far.
    fn latest(&self) -> u64 {
        self.serial + u64::from(self.draft.bytes() > 0)
    }
}

impl GroupLog {
    pub(crate) fn new(draft: Draft) -> Arc<Self> {
        let (readable, (serial, needed, loads, site, guests, is_over)) =
            (draft.last_sequence(), Default::default());
        let state = State { draft, serial, needed, readable, loads, site, guests, is_over };
        Arc::new(Self { state: Mutex::new(state), committed: watch::Sender::new(0) })
    }

    /// For the site, and for its guests.
    pub(crate) fn stores(self: &Arc<Self>) -> [Arc<dyn Store>; 2] {
        [false, true].map(|is_honest| Arc::new(Facade(Arc::clone(self), is_honest)) as _)
    }

    pub(crate) fn needed(&self) -> u64 {
        self.state.lock().needed
    }

    pub(crate) fn committed(&self) -> u64 {
        *self.committed.borrow()
    }

    /// Ends when nothing that has been said so far can be taken back.
    pub(crate) async fn settled(&self) {
        let needed = self.needed();
        self.committed.subscribe().wait_for(|&committed| committed >= needed).await.ok();
    }

    pub(crate) fn is_congested(&self) -> bool {
        self.state.lock().draft.bytes() > DRAFT_BYTES_MAX
    }

    /// Whether there is a draft, and if so whether it should not wait. Wakes `site` if that changes.
    pub(crate) fn poll_draft(&self, site: &Waker) -> Option<bool> {
        let mut state = self.state.lock();
        state.site = Some(site.clone());
        let bytes = Some(state.draft.bytes()).filter(|&bytes| bytes > 0)?;
        Some(state.needed > state.serial || bytes >= RIPE_BYTES)
    }

    /// Returns its serial, its frames and the number of its last message.
    pub(crate) fn take_draft(&self) -> (u64, Vec<u8>, Sequence) {
        let mut state = self.state.lock();
        state.serial += 1;
        (state.serial, state.draft.take(), state.draft.last_sequence())
    }

    pub(crate) fn commit(&self, serial: u64, last_sequence: Sequence) {
        let mut state = self.state.lock();
        state.readable = last_sequence;
        self.committed.send_replace(serial);
        state.guests.drain(..).for_each(Waker::wake);
    }

    /// Those whose first messages are committed.
    pub(crate) fn take_loads(&self) -> Vec<Load> {
        let State { loads, readable, .. } = &mut *self.state.lock();
        loads.extract_if(.., |load| load.sequences.first() <= Some(readable)).collect()
    }

    pub(crate) fn end(&self) {
        let mut state = self.state.lock();
        state.is_over = true;
        state.guests.drain(..).for_each(Waker::wake);
        let _loads = mem::take(&mut state.loads);
        drop(state);
    }
}

fn unlock(mut state: MutexGuard<'_, State>) {
    let site = state.site.take();
    drop(state);
    site.into_iter().for_each(Waker::wake);
}

impl Store for Facade {
    fn define(&self, _: Vec<Edit>) -> Receipt {
        unreachable!("a cluster's definitions change by motions")
    }

    fn append(&self, records: &[Record<'_>]) -> Receipt {
        let mut state = self.0.state.lock();
        let first = state.draft.push(records);
        let ticket = Ticket(state.latest());
        // That a message has left, or come back, is all that may be lost without harm.
        if records
            .iter()
            .any(|it| !matches!(it, Record::Removed(..) | Record::Returned(..) | Record::Closed(_)))
        {
            state.needed = ticket.0;
        }
        if state.is_over {
            state.serial = ticket.0;
            state.draft.take();
        }
        unlock(state);
        Receipt { ticket, first, is_congested: false }
    }

    fn poll_synced(&self, Ticket(serial): Ticket, waker: &Waker) -> Poll<Result<(), StoreError>> {
        let mut state = self.0.state.lock();
        state.needed = state.needed.max(serial);
        let safety = match self.1 && serial > self.0.committed() {
            false => Poll::Ready(Ok(())),
            true if state.is_over => {
                Poll::Ready(Err(StoreError("its group has a new leader".into())))
            }
            true => {
                state.guests.push(waker.clone());
                Poll::Pending
            }
        };
        unlock(state);
        safety
    }

    /// Dead letters and delayed messages wait while the group is behind.
    fn poll_room(&self, _: usize, _: &Waker) -> Poll<()> {
        if self.0.state.lock().draft.bytes() > 8 * DRAFT_BYTES_MAX {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }

    fn load(&self, load: Load) {
        let mut state = self.0.state.lock();
        if !state.is_over {
            state.loads.push(load);
            unlock(state);
        }
    }
}
