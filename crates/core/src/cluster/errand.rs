//! What somebody has asked of other homes, or of the cluster as a whole, and waits for.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};

use super::Decision;
use crate::{Answer, Error};

/// It has any number of parts. Whoever has it adds them all before asking whether it is done.
#[derive(Default)]
pub(crate) struct Errand(Mutex<Progress>);

#[derive(Default)]
pub(crate) struct Progress {
    unfinished: usize,
    /// Of the messages that it has posted.
    pub(crate) bytes: usize,
    /// The places of those that a queue has refused.
    pub(crate) refused: Vec<u32>,
    /// Of the first part that has failed.
    pub(crate) failure: Option<Error>,
    /// An agent's, which takes the place of the client's own.
    pub(crate) answer: Option<Answer>,
    /// Of its motions, in their order.
    pub(crate) decisions: Vec<Decision>,
    waker: Option<Waker>,
    sequel: Option<Box<dyn FnOnce() + Send>>,
}

impl Errand {
    pub(crate) fn add_part(self: &Arc<Self>, bytes: usize) -> Arc<Self> {
        let mut progress = self.0.lock();
        progress.unfinished += 1;
        progress.bytes += bytes;
        Arc::clone(self)
    }

    pub(crate) fn finish_part(&self, note: impl FnOnce(&mut Progress)) {
        let mut progress = self.0.lock();
        note(&mut progress);
        progress.unfinished -= 1;
        if progress.unfinished == 0 {
            let (waker, sequel) = (progress.waker.take(), progress.sequel.take());
            drop(progress);
            waker.into_iter().for_each(Waker::wake);
            sequel.into_iter().for_each(|sequel| sequel());
        }
    }

    pub(crate) fn fail_part(&self, error: Error) {
        self.finish_part(|progress| _ = progress.failure.get_or_insert(error));
    }

    pub(crate) fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.lock()
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<MutexGuard<'_, Progress>> {
        let mut progress = self.0.lock();
        if progress.unfinished == 0 {
            return Poll::Ready(progress);
        }
        progress.waker = Some(waker.clone());
        Poll::Pending
    }

    /// Calls `sequel` when it is done, however that is, and on any thread.
    pub(crate) fn then(&self, sequel: impl FnOnce() + Send + 'static) {
        let mut progress = self.0.lock();
        if progress.unfinished > 0 {
            progress.sequel = Some(Box::new(sequel));
        } else {
            drop(progress);
            sequel();
        }
    }

    pub(crate) async fn decisions(&self) -> Result<Vec<Decision>, Error> {
        let outcome = |mut progress: MutexGuard<'_, Progress>| {
            progress.failure.take().map_or(Ok(std::mem::take(&mut progress.decisions)), Err)
        };
        poll_fn(|cx| self.poll(cx.waker()).map(outcome)).await
    }
}
