//! A client in a cluster, where a queue may have another home than the client, and a change of
//! definitions takes a decision of all. It has an agent at each home that it deals with.

mod acting;
mod agency;
mod consume;
mod credit;
mod motions;
mod tunnel;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::agency::Agency;
pub(super) use self::consume::Foreign;
use self::motions::Motions;
use self::tunnel::Tunnel;
use super::{Client, Peer, State};
use crate::cluster::{Errand, Happening, Home, Matter, News};
use crate::mailbox::{ConsumerKey, Letter};
use crate::{Answer, Error, Event, UnixMillis, Verdict};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// That of a connection or an operator.
    Own,
    Agent,
    /// An agent that is ending, although its client may not be.
    Suspended,
}

#[derive(Default)]
pub(super) struct Travels {
    agencies: BTreeMap<Home, Agency>,
    /// The consumers whose deliveries wait for their lane's credit.
    held: BTreeSet<ConsumerKey>,
    hold_end: Option<UnixMillis>,
    tunnel: Option<Box<Tunnel>>,
    motions: Motions,
    /// See [`State::hold_numbers`].
    pub(super) reserved: Vec<u16>,
}

/// What an answer has to do with an errand.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    /// It is for the message at this place among those that the errand has posted.
    Message(u32),
    /// For an exactly-once message, with its number.
    Numbered(u16),
    Whole,
    /// The same, and deliveries wait for it, since its command may be their cause.
    Cause,
}

impl<Token: 'static> Client<Token> {
    /// Ends it. The future ends when the other nodes of a cluster have seen all that this causes.
    pub fn leave(self) -> impl Future<Output = ()> + Send + use<Token> {
        let errand = self.end();
        async move {
            if let Some(errand) = errand {
                errand.decisions().await.ok();
            }
        }
    }

    pub(crate) fn end(mut self) -> Option<Arc<Errand>> {
        let courier = &mut self.state.courier;
        courier.abroad.is_some().then(|| Arc::clone(courier.errand()))
    }

    #[inline]
    pub(super) fn is_answer_due(&self) -> bool {
        self.answers.front().is_some_and(|it| matches!(it.errand, Some((_, Part::Cause))))
    }

    /// Reads what an answer may be waiting for, and leaves the deliveries.
    pub(super) fn read_news(&mut self, peer: &mut impl Peer) {
        let state = &mut self.state;
        state.mailbox.collect(&mut state.letters);
        for letter in *state.letters.take().unwrap_or_default() {
            match letter {
                Letter::Abroad(letter) => match *letter {
                    (home, epoch, News::Happenings(all)) => {
                        let (answers, rest): (Vec<_>, Vec<_>) =
                            all.into_iter().partition(|it| matches!(it, Happening::Answer(_)));
                        state.take_news((home, epoch, News::Happenings(answers)), peer);
                        let rest =
                            (!rest.is_empty()).then(|| (home, epoch, News::Happenings(rest)));
                        state.letters.extend(rest.map(|it| Letter::Abroad(Box::new(it))));
                    }
                    news => state.take_news(news, peer),
                },
                Letter::Finished => state.awaited -= 1,
                Letter::Evicted(eviction) => peer.handle_event(Event::Evicted(eviction)),
                other => state.letters.push_back(other),
            }
        }
    }
}

impl State {
    fn travels(&mut self) -> &mut Travels {
        self.travels.get_or_insert_default()
    }

    /// What has been asked of others since the last answer.
    #[inline]
    pub(super) fn await_errand(&mut self) -> Option<Arc<Errand>> {
        let errand = self.courier.take_errand()?;
        self.courier.abroad.as_mut()?.awaited_bytes += errand.progress().bytes;
        Some(errand)
    }

    /// For an errand that is done.
    pub(super) fn amend(
        &mut self,
        result: Result<Answer, Box<Error>>,
        errand: &Errand,
        part: Part,
    ) -> Result<Answer, Box<Error>> {
        let mut progress = errand.progress();
        let bytes = std::mem::take(&mut progress.bytes);
        self.courier.abroad.iter_mut().for_each(|abroad| abroad.awaited_bytes -= bytes);
        let own = result?;
        let is_refused = match part {
            Part::Message(place) => progress.failure.is_some() || progress.refused.contains(&place),
            Part::Numbered(_) => progress.failure.is_some(),
            Part::Whole | Part::Cause => {
                let answer = progress.answer.take().unwrap_or(own);
                return progress.failure.take().map_or(Ok(answer), |error| Err(error.into()));
            }
        };
        if let (true, Part::Numbered(number), Some(attendance)) =
            (is_refused, part, &mut self.attendance)
        {
            // Its client will use the number for another message.
            attendance.session.unreleased.remove(&number);
        }
        self.traffic.refused += u64::from(is_refused);
        Ok(if is_refused { Answer::Published(Verdict::Refused) } else { own })
    }

    /// The last that a client does. Its session is free once all that it has set going is done.
    pub(super) fn leave_cluster(&mut self) {
        let Some((abroad, vhost)) = self.courier.abroad.as_ref().zip(self.vhost.as_ref()) else {
            return;
        };
        let (node, vhost, id) = (Arc::clone(&abroad.node), vhost.name.clone(), self.id);
        self.disown_undecided(&vhost);
        self.dismiss_agents();
        if let Some(name) = self.claim.clone().filter(|_| self.role == Role::Own) {
            let release = Matter::Release((vhost, name), id);
            self.courier.errand().then(move || node.agenda.add(Some(release), &Arc::default()));
        }
    }
}
