//! Whether a node may take clients, and their publishes.

use std::future::poll_fn;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{ClientId, Shortage, UnixMillis};

#[derive(Default)]
pub struct Gate {
    is_serving: AtomicBool,
    /// Until when publishes pass without a look under the lock: the lease, unless there is a shortage.
    open_until: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    shortage: Option<Shortage>,
    publishers: HashMap<ClientId, Waker>,
    newcomers: Vec<Waker>,
}

impl Gate {
    pub(crate) fn is_serving(&self) -> bool {
        self.is_serving.load(SeqCst)
    }

    pub(super) fn set_serving(&self, is_serving: bool) {
        self.is_serving.store(is_serving, SeqCst);
        if is_serving {
            self.state.lock().newcomers.drain(..).for_each(Waker::wake);
        }
    }

    /// Until the lease ends, no binding is acknowledged anywhere before this node has it. The
    /// shortage is that of any node, since a message may be bound for any.
    pub fn renew(&self, lease: UnixMillis, shortage: Option<Shortage>) {
        let mut state = self.state.lock();
        state.shortage = shortage;
        self.open_until.store(if shortage.is_some() { 0 } else { lease.0 }, SeqCst);
        state.publishers.drain().for_each(|(_, waker)| waker.wake());
    }

    /// The error is what holds a publish, unless that is only the lack of a lease. Then `waker` is
    /// woken when it may have changed.
    #[inline]
    pub(crate) fn admit(
        &self,
        client: ClientId,
        now: UnixMillis,
        waker: &Waker,
    ) -> Result<(), Option<Shortage>> {
        let is_open = || now.0 < self.open_until.load(SeqCst);
        if is_open() {
            return Ok(());
        }
        let mut state = self.state.lock();
        if is_open() {
            return Ok(());
        }
        state.publishers.insert(client, waker.clone());
        Err(state.shortage)
    }

    pub(super) async fn until_serving(&self) {
        poll_fn(|cx| {
            let mut state = self.state.lock();
            if self.is_serving() {
                return Poll::Ready(());
            }
            state.newcomers.push(cx.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Has those who wait to be served ask again, so that the ones who have given up are forgotten.
    pub fn call_newcomers(&self) {
        self.state.lock().newcomers.drain(..).for_each(Waker::wake);
    }
}
