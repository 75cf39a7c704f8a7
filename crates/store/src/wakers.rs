use std::task::Waker;

use foldhash::HashMap;

/// Tasks that wait, by their addresses, so that one that asks again is not listed again.
#[derive(Default)]
pub(crate) struct Wakers(HashMap<usize, Waker>);

impl Wakers {
    pub(crate) fn add(&mut self, waker: &Waker) {
        self.0.entry(waker.data().addr()).or_insert_with(|| waker.clone());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn wake_all(&mut self) {
        self.0.drain().for_each(|(_, waker)| waker.wake());
    }
}
