//! Asking an agent, hearing from it, and engaging another when it is lost.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use super::super::{Peer, State};
use super::credit::Shutter;
use crate::cluster::{Chore, Errand, Happening, Home, News};
use crate::{Answer, Command, Error, Event, LaneId};

/// An agent hears that its deliveries have left in steps of this.
const FLUSH_STEP_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Agency {
    epoch: u64,
    /// Not sent yet.
    pub(super) chores: Vec<Chore>,
    asked: VecDeque<Asked>,
    /// Those on which the agent may have consumers or deliveries.
    pub(super) lanes: BTreeSet<u16>,
    /// Those on which it is to deliver nothing more for now.
    pub(super) shut: BTreeMap<u16, Shutter>,
    /// Whether it has been told something that no answer has spoken for since.
    pub(super) has_unconfirmed_acks: bool,
    /// Of the deliveries that are dealt with, and of those that it has heard that of.
    pub(super) taken_bytes: u64,
    flushed_bytes: u64,
}

/// Kept until it is answered, to be asked of the next agent.
pub(super) struct Asked {
    pub(super) lane: LaneId,
    pub(super) command: Command,
    errand: Arc<Errand>,
    /// Whether its answer is the one that the client gets.
    pub(super) is_the_clients: bool,
    /// Whether it stands for a commit's settlements, which the next agent cannot make good.
    is_of_commit: bool,
}

impl State {
    /// Returns the command unless an agent is to run it. It has been authorised.
    pub(in crate::client) fn forward(&mut self, lane: LaneId, command: Command) -> Option<Command> {
        let queue = match &command {
            _ if self.is_for_tunnel(&command) => {
                self.send_through_tunnel(lane, command, false);
                return None;
            }
            Command::InspectQueue(name)
            | Command::PurgeQueue(name)
            | Command::DeleteQueue { name, .. }
            | Command::Fetch { queue: name, .. } => self.usable_queue(name).ok(),
            Command::Cancel(label) => {
                let key = self.lanes.get(&lane).and_then(|lane| lane.consumers.get(label));
                key.map(|&key| Arc::clone(&self.subscriptions[key].queue))
            }
            _ => None,
        };
        let Some(queue) = queue.filter(|queue| !self.courier.is_here(queue)) else {
            return Some(command);
        };
        self.ask_for_client(queue.spec.id.home(), lane, command);
        None
    }

    pub(in crate::client) fn ask_for_client(&mut self, home: Home, lane: LaneId, command: Command) {
        self.ask(home, lane, command, true);
    }

    /// The answer to the command in hand waits for this one's.
    pub(super) fn ask(&mut self, home: Home, lane: LaneId, command: Command, is_the_clients: bool) {
        let bytes = if let Command::Publish(it) = &command { it.message.footprint() } else { 0 };
        let errand = self.courier.errand().add_part(bytes);
        self.put(home, Asked { lane, command, errand, is_the_clients, is_of_commit: false });
        // Now, or a later post could overtake it.
        self.send_chores();
    }

    /// No answer waits for this one's.
    pub(super) fn ask_aside(&mut self, home: Home, lane: LaneId, command: Command) {
        let errand = Arc::<Errand>::default().add_part(0);
        self.put(home, Asked { lane, command, errand, is_the_clients: false, is_of_commit: false });
    }

    fn put(&mut self, home: Home, asked: Asked) {
        let limit = self.lanes.get(&asked.lane).map_or(0, |lane| lane.shared_prefetch.limit());
        let agency = self.agency(home);
        if matches!(asked.command, Command::Consume(_) | Command::Fetch { .. })
            && agency.lanes.insert(asked.lane.0)
            && limit > 0
        {
            agency.chores.push(Chore::Tell(asked.lane, Command::SharePrefetch(limit)));
        }
        agency.chores.push(Chore::Ask(asked.lane, asked.command.clone()));
        agency.asked.push_back(asked);
    }

    /// Engages an agent if there is none.
    pub(super) fn agency(&mut self, home: Home) -> &mut Agency {
        if !self.travels().agencies.contains_key(&home) {
            let office = self.courier.base().map(|base| &base.office);
            let epoch = office
                .map_or(0, |office| office.enlist(home, self.mailbox.profile.id, &self.mailbox));
            let chores = vec![Chore::Engage(self.mandate(self.has_tunnel()))];
            self.travels().agencies.insert(home, Agency { epoch, chores, ..Agency::default() });
        }
        self.travels().agencies.entry(home).or_default()
    }

    #[inline]
    pub(in crate::client) fn send_chores(&mut self) {
        let Some((travels, base)) = self.travels.as_mut().zip(self.courier.base()) else { return };
        for (&home, agency) in travels.agencies.iter_mut().filter(|it| !it.1.chores.is_empty()) {
            let chores = mem::take(&mut agency.chores);
            base.office.instruct((home, agency.epoch), self.mailbox.profile.id, chores);
        }
    }

    /// For an answer that is to say that the client's acks are stored.
    pub(in crate::client) fn confirm_acks_abroad(&mut self, is_of_commit: bool) {
        self.flush_settlements();
        let agencies = self.travels().agencies.iter_mut();
        let homes = agencies
            .filter_map(|(&home, it)| mem::take(&mut it.has_unconfirmed_acks).then_some(home));
        for home in Vec::from_iter(homes) {
            self.ask(home, LaneId::default(), Command::Barrier, false);
            self.agency(home)
                .asked
                .back_mut()
                .into_iter()
                .for_each(|it| it.is_of_commit = is_of_commit);
        }
    }

    #[inline]
    pub(in crate::client) fn note_flushed_abroad(&mut self) {
        for agency in self.travels.iter_mut().flat_map(|travels| travels.agencies.values_mut()) {
            if agency.taken_bytes - agency.flushed_bytes >= FLUSH_STEP_BYTES {
                agency.flushed_bytes = agency.taken_bytes;
                agency.chores.push(Chore::Flushed(agency.taken_bytes));
            }
        }
    }

    pub(super) fn dismiss_agents(&mut self) {
        let Some((travels, base)) = self.travels.take().zip(self.courier.base().cloned()) else {
            return;
        };
        for (home, agency) in travels.agencies {
            // Nobody is left to hear the answers.
            agency.asked.iter().for_each(|asked| asked.errand.finish_part(|_| {}));
            base.office.dismiss(
                (home, agency.epoch),
                self.mailbox.profile.id,
                self.courier.errand(),
            );
        }
    }

    pub(in crate::client) fn take_news(
        &mut self,
        (home, epoch, news): (Home, u64, News),
        peer: &mut impl Peer,
    ) {
        if self.travels().agencies.get(&home).is_none_or(|agency| agency.epoch != epoch) {
            return;
        }
        let News::Happenings(happenings) = news else {
            return self.lose_agent(home, matches!(news, News::GivenUp), peer);
        };
        for happening in happenings {
            match happening {
                Happening::Answer(result) => {
                    if let Some(asked) = self.agency(home).asked.pop_front() {
                        self.take_answer(home, asked, result, peer);
                    }
                }
                Happening::Delivery(handed) => self.take_delivery(home, handed, peer),
                Happening::Cancelled(lane, label) if self.has_tunnel() => {
                    peer.handle_event(Event::Cancelled { lane, consumer: &label });
                }
                Happening::Cancelled(lane, label) => {
                    self.consumer_at(home, lane, &label)
                        .inspect(|&key| self.lose_foreign(key, peer));
                }
                Happening::Abandoned(number) => {
                    peer.handle_event(Event::Abandoned { lane: LaneId::default(), number });
                }
            }
        }
    }

    fn take_answer(
        &mut self,
        home: Home,
        asked: Asked,
        mut result: Result<Answer, Error>,
        peer: &mut impl Peer,
    ) {
        match &asked.command {
            Command::OpenSession(_) => self.note_opened(&asked, &result, peer),
            _ => self.follow_answer(home, &asked, &mut result, peer),
        }
        asked.errand.finish_part(|progress| match result {
            _ if !asked.is_the_clients => {}
            Ok(answer) => progress.answer = Some(answer),
            Err(error) => progress.failure = Some(error),
        });
    }

    /// All that the agent had delivered goes back to its queues, and its consumers start again.
    fn lose_agent(&mut self, home: Home, is_given_up: bool, peer: &mut impl Peer) {
        let Some(Agency { epoch, mut asked, .. }) = self.travels().agencies.remove(&home) else {
            return;
        };
        self.void_deliveries(home);
        asked.retain(|it| {
            if it.is_of_commit {
                it.errand.fail_part(Error::Redelivered);
            }
            // The reopening is made anew below.
            !it.is_of_commit
                && (it.is_the_clients || !matches!(it.command, Command::OpenSession(_)))
        });
        if is_given_up {
            asked
                .drain(..)
                .for_each(|it| self.take_answer(home, it, Err(Error::Unavailable), peer));
        }
        // That is the epoch of an office that is closed, whose clients are all about to end.
        if epoch == 0 {
            return;
        }
        let session = self.reopening(is_given_up, peer);
        let consumers = self.reattachments(home, &asked, peer);
        for (lane, command) in session.into_iter().chain(consumers) {
            self.ask_aside(home, lane, command);
        }
        asked.into_iter().for_each(|asked| self.put(home, asked));
        self.send_chores();
    }
}
