//! The motions that a node's clients have made, and the cluster is yet to decide.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::{Decision, Errand, Matter, Motion};
use crate::Error;

/// Of one sitting, which ends with the motion that reaches either.
const MOTIONS_MAX: usize = 1024;
const BYTES_MAX: usize = 1 << 20;

/// Nothing else is locked while this is.
#[derive(Default)]
pub struct Agenda(Mutex<State>);

#[derive(Default)]
struct State {
    is_open: bool,
    waiting: VecDeque<(Option<Motion>, Arc<Errand>)>,
    waker: Option<Waker>,
}

/// Motions that are decided together. Dropping it fails those who wait for them.
#[derive(Default)]
pub struct Sitting {
    pub motions: Vec<Motion>,
    /// Each with whether it has made a motion.
    errands: Vec<(Arc<Errand>, bool)>,
}

impl Agenda {
    /// Without a matter, the errand only waits until every node knows all that this one does.
    pub(crate) fn add(&self, matter: Option<Matter>, errand: &Arc<Errand>) {
        let (errand, mut state) = (errand.add_part(0), self.0.lock());
        if !state.is_open {
            drop(state);
            return errand.fail_part(Error::Unavailable);
        }
        state.waiting.push_back((matter.map(Motion), errand));
        state.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Nothing is lost if it is cancelled.
    pub async fn next_sitting(&self) -> Sitting {
        poll_fn(|cx| {
            let (mut state, mut sitting, mut bytes) = (self.0.lock(), Sitting::default(), 0);
            while sitting.motions.len() < MOTIONS_MAX
                && bytes < BYTES_MAX
                && let Some((motion, errand)) = state.waiting.pop_front()
            {
                bytes += motion.as_ref().map_or(0, Motion::message_bytes);
                sitting.errands.push((errand, motion.is_some()));
                sitting.motions.extend(motion);
            }
            if sitting.errands.is_empty() {
                state.waker = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(sitting)
        })
        .await
    }

    /// Ends when all that has been moved so far is decided, or has failed.
    pub async fn flush(&self) {
        let errand = Arc::default();
        self.add(None, &errand);
        errand.decisions().await.ok();
    }

    pub(super) fn open(&self) {
        self.0.lock().is_open = true;
    }

    pub(super) fn close(&self) {
        let State { waiting, .. } = std::mem::take(&mut *self.0.lock());
        waiting.iter().for_each(|(_, errand)| errand.fail_part(Error::Unavailable));
    }
}

impl Sitting {
    /// Once every node has applied the motions. There is a decision for each.
    pub fn conclude(mut self, decisions: Vec<Decision>) {
        let mut decisions = decisions.into_iter();
        for (errand, has_moved) in self.errands.drain(..) {
            let decision = has_moved.then(|| decisions.next()).flatten();
            errand.finish_part(|progress| progress.decisions.extend(decision));
        }
    }
}

impl Drop for Sitting {
    fn drop(&mut self) {
        self.errands.iter().for_each(|(errand, _)| errand.fail_part(Error::Unavailable));
    }
}
