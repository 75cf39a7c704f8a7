//! The connections that ended last, and why.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::{Arrival, Name, UnixMillis};

/// Of the expected ones, and again of the others, which a busy broker's churn must not push out.
const DISCONNECTS_MAX: usize = 500;

#[derive(Clone, Debug)]
pub struct Disconnect {
    pub arrival: Arrival,
    /// This and the next two are there as far as its login got.
    pub user: Option<Name>,
    pub vhost: Option<Name>,
    pub client_id: Option<Name>,
    pub since: UnixMillis,
    pub until: UnixMillis,
    /// Whether its client said goodbye.
    pub is_expected: bool,
    pub reason: Name,
}

#[derive(Default)]
pub(crate) struct Disconnects(Mutex<[VecDeque<Disconnect>; 2]>);

impl Disconnects {
    pub(crate) fn note(&self, disconnect: Disconnect) {
        let recent = &mut self.0.lock()[usize::from(disconnect.is_expected)];
        recent.truncate(DISCONNECTS_MAX - 1);
        recent.push_front(disconnect);
    }

    pub(crate) fn all(&self) -> Vec<Disconnect> {
        self.0.lock().iter().flatten().cloned().collect()
    }
}
