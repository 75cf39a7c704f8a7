//! Answers, which wait for their turn and for the log.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::abroad::Part;
use super::{Client, Peer, State};
use crate::cluster::Errand;
use crate::storage::Ticket;
use crate::{Answer, Command, Error, Event, LaneId, Verdict};

/// What is left of a request once its command has run.
pub(super) struct Asker<Token> {
    pub(super) lane: LaneId,
    pub(super) token: Token,
    pub(super) quiet: bool,
}

/// An answer that waits for its turn.
pub(super) struct Pending<Token> {
    pub(super) asker: Asker<Token>,
    pub(super) result: Result<Answer, Box<Error>>,
    /// What must be safe first.
    pub(super) after: Ticket,
    /// What other homes must have done first.
    pub(super) errand: Option<(Arc<Errand>, Part)>,
}

impl<Token: 'static> Client<Token> {
    #[inline]
    pub(super) fn conclude<P: Peer>(
        &mut self,
        asker: Asker<Token>,
        result: Result<Answer, Error>,
        (speaks_for_acks, part): (bool, Part),
    ) {
        let is_over = self.state.awaited == 0 && !self.state.courier.has_errand();
        match &result {
            Ok(answer) if asker.quiet && is_over && !is_bad_news(answer) => return,
            Ok(_) => {}
            Err(_) => self.state.lane(asker.lane).stopped = P::FAILURE_STOPS_LANE,
        }
        if speaks_for_acks && self.state.travels.is_some() {
            self.state.confirm_acks_abroad(false);
        }
        let journal = &mut self.state.courier.journal;
        let after = if speaks_for_acks {
            journal.flush();
            journal.latest()
        } else {
            journal.promised()
        };
        let errand = self.state.await_errand().map(|errand| (errand, part));
        self.owe(Pending { asker, result: result.map_err(Box::new), after, errand });
    }

    #[inline]
    pub(super) fn owe(&mut self, pending: Pending<Token>) {
        self.state.count_unconfirmed(pending.asker.lane, &pending.result, 1);
        self.answers.push_back(pending);
    }

    pub(super) fn give_answers<P: Peer<Token = Token>>(&mut self, peer: &mut P, waker: &Waker) {
        while self.state.awaited == 0
            && peer.is_open()
            && let Some(next) = self.answers.front()
        {
            let Poll::Ready(synced) = self.state.courier.journal.poll_safe(next.after, waker)
            else {
                return;
            };
            if next.errand.as_ref().is_some_and(|(errand, _)| errand.poll(waker).is_pending()) {
                return;
            }
            let Some(Pending { asker, mut result, errand, .. }) = self.answers.pop_front() else {
                return;
            };
            let Asker { lane, token, quiet } = asker;
            self.state.count_unconfirmed(lane, &result, -1);
            if let Some((errand, part)) = errand {
                result = self.state.amend(result, &errand, part);
            }
            let result = match (result, synced) {
                (Ok(Answer::Published(_)), Err(_)) => Ok(Answer::Published(Verdict::Refused)),
                (Ok(_), Err(error)) => Err(error.into()),
                (Ok(answer), Ok(())) if quiet && !is_bad_news(&answer) => continue,
                (result, _) => result.map_err(|error| *error),
            };
            if P::FAILURE_STOPS_LANE && result.is_err() {
                self.state.close_lane(lane);
                self.state.lane(lane).stopped = true;
            }
            peer.handle_event(Event::Answer { lane, token, result });
        }
    }
}

impl State {
    #[inline]
    pub(super) fn count_unconfirmed(
        &self,
        lane: LaneId,
        result: &Result<Answer, Box<Error>>,
        change: i32,
    ) {
        if let Ok(Answer::Published(_)) = result {
            self.lanes.get(&lane).inspect(|lane| lane.show_unconfirmed(change));
        }
    }
}

/// Whether an answer also says that the client's earlier acks are stored. It does, except where
/// that would put a sync into a loop that needs none.
#[inline]
pub(super) fn speaks_for_acks(command: &Command) -> bool {
    !matches!(command, Command::Publish(_) | Command::Fetch { .. } | Command::Ping)
}

#[inline]
pub(super) fn is_bad_news(answer: &Answer) -> bool {
    matches!(answer, Answer::Published(Verdict::Returned(_) | Verdict::Refused))
}
