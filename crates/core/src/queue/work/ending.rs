//! How a queue ends, and what waits for its dead letters.

use std::sync::Arc;

use super::Work;
use crate::UnixMillis;
use crate::mailbox::{Letter, Mailbox};
use crate::queue::Context;
use crate::queue::backlog::Backlog;
use crate::rules::QueueRules;

/// What waits for the dead letters that are on their way.
#[derive(Debug, Default)]
pub(super) struct Farewell {
    clients: Vec<Arc<Mailbox>>,
    /// The end of the queue, unless it gets a consumer first.
    pub(super) is_doomed: bool,
}

impl Work {
    /// From when on the queue has gone unused for too long. Its dead letters get to leave first.
    pub(in crate::queue) fn end_of_lease(&self, rules: &QueueRules) -> UnixMillis {
        if self.is_doomed() && !self.is_shedding(rules) {
            return UnixMillis(0);
        }
        let is_busy =
            || self.consumers.len() > 0 || self.departures.is_some() || self.is_shedding(rules);
        let lease = rules.expires_ms.filter(|_| !is_busy());
        lease.map_or(UnixMillis::NEVER, |lease| self.last_used.after(lease))
    }

    /// Whether it has dead letters, or may have some in a tail, that nothing keeps from leaving.
    fn is_shedding(&self, rules: &QueueRules) -> bool {
        rules.forwards()
            && match &self.departures {
                Some(departures) => !departures.is_paused(),
                None => {
                    self.must_drop_head(rules)
                        || self.backlog.lines().any(|(_, line)| line.first_expiry().is_none())
                }
            }
    }

    /// Returns true if the client is to wait for a `Finished` letter.
    pub(in crate::queue) fn await_letters(
        &mut self,
        client: &Arc<Mailbox>,
        cx: &mut Context<'_>,
    ) -> bool {
        self.dispatch(cx);
        let must_wait = self.is_shedding(cx.rules());
        if must_wait {
            self.farewell.get_or_insert_default().clients.push(Arc::clone(client));
        }
        must_wait
    }

    /// Returns true if the queue's end must wait for its dead letters, and will then come by itself.
    pub(in crate::queue) fn defer_end(&mut self, rules: &QueueRules) -> bool {
        let must_wait = self.consumers.len() == 0 && self.is_shedding(rules);
        if must_wait {
            self.farewell.get_or_insert_default().is_doomed = true;
        }
        must_wait
    }

    pub(in crate::queue) fn is_doomed(&self) -> bool {
        self.farewell.as_ref().is_some_and(|farewell| farewell.is_doomed)
    }

    pub(in crate::queue) fn end_waits(&mut self, cx: &mut Context<'_>) {
        if self.farewell.is_some() && !self.is_shedding(cx.rules()) {
            let clients = self.farewell.iter_mut().flat_map(|farewell| farewell.clients.drain(..));
            clients.for_each(|client| client.post(Letter::Finished, cx.wakeups));
            self.farewell.take_if(|farewell| !farewell.is_doomed);
        }
    }

    /// Cancels the consumers, and returns the backlog and how many messages are lost in all.
    pub(in crate::queue) fn close(&mut self, cx: &mut Context<'_>) -> (Backlog, usize) {
        self.consumers.cancel_all(cx.wakeups);
        let departures = self.departures.take().filter(|_| cx.rules().forwards());
        let lost = self.backlog.len() + departures.map_or(0, |it| it.len());
        let backlog = self.backlog.empty();
        self.end_waits(cx);
        (backlog, lost)
    }
}
