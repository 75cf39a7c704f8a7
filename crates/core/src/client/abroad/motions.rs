//! A command that needs a change of definitions stops there, and runs again from its start when the
//! cluster has decided. It then finds the decision in place of the change.

use std::collections::VecDeque;
use std::sync::Arc;

use super::super::{State, Step};
use crate::cluster::{Decision, Errand, Matter};
use crate::mailbox::{Letter, Wakeups};
use crate::session::Share;
use crate::topology::{Effect, Origin, Routing, Topology};
use crate::{
    Change, Command, Error, LaneId, Message, Name, Publish, Request, TopologyChange, address,
};

/// How far ahead among its publishes a client looks for those to retain.
const LOOK_AHEAD_MAX: usize = 1024;

/// `None` for a motion that is no such change. A command has one of those at a time.
type Subject = Option<TopologyChange>;

#[derive(Default)]
pub(super) struct Motions {
    /// What the command waits for, and each of its motions.
    underway: Vec<(Arc<Errand>, Vec<Subject>)>,
    decided: VecDeque<(Subject, Result<Effect, Error>)>,
    /// Messages that are retained before their turn to be routed comes, with the errand for that.
    retained: Option<(Arc<Errand>, VecDeque<Arc<Message>>)>,
}

impl State {
    /// Runs a command that is not pipelined.
    pub(in crate::client) fn attempt(
        &mut self,
        lane: LaneId,
        command: Command,
    ) -> Result<Step, Error> {
        if self.courier.abroad.is_none() {
            return self.execute(lane, command);
        }
        let again = command.clone();
        match self.collect_decisions().and_then(|()| self.execute(lane, command)) {
            Err(Error::Underway) => Ok(Step::Again(again)),
            Ok(Step::Again(command)) => Ok(Step::Again(command)),
            over => {
                self.travels.iter_mut().for_each(|it| it.motions.decided = VecDeque::new());
                over
            }
        }
    }

    fn collect_decisions(&mut self) -> Result<(), Error> {
        let Some(motions) = self.travels.as_mut().map(|it| &mut it.motions) else { return Ok(()) };
        for (errand, subjects) in std::mem::take(&mut motions.underway) {
            let mut progress = errand.progress();
            progress.failure.take().map_or(Ok(()), Err)?;
            let results = progress.decisions.drain(..).map(|Decision(result)| result);
            motions.decided.extend(subjects.into_iter().zip(results));
        }
        Ok(())
    }

    /// Nothing more runs until the errand is done.
    pub(in crate::client) fn suspend(&mut self, errand: Arc<Errand>, subjects: Vec<Subject>) {
        self.wait_for(&errand);
        self.travels().motions.underway.push((errand, subjects));
    }

    fn wait_for(&mut self, errand: &Errand) {
        let mailbox = Arc::clone(&self.mailbox);
        self.awaited += 1;
        errand.then(move || mailbox.post(Letter::Finished, &mut Wakeups::default()));
    }

    pub(super) fn bring_forward(&mut self, subject: Subject, matter: Matter) {
        let errand = Arc::default();
        self.broker.node().inspect(|node| node.agenda.add(Some(matter), &errand));
        self.suspend(errand, vec![subject]);
    }

    pub(super) fn take_decision(
        &mut self,
        subject: Option<&TopologyChange>,
    ) -> Option<Result<Effect, Error>> {
        let decided = &mut self.travels.as_mut()?.motions.decided;
        let place = decided.iter().position(|it| it.0.as_ref() == subject)?;
        decided.remove(place).map(|it| it.1)
    }

    pub(in crate::client) fn has_decided(&self, change: &TopologyChange) -> bool {
        self.travels
            .iter()
            .flat_map(|it| &it.motions.decided)
            .any(|it| it.0.as_ref() == Some(change))
    }

    /// A binding that was there before has no effect.
    pub(in crate::client) fn decide(&mut self, change: TopologyChange) -> Result<Effect, Error> {
        if let Some(result) = self.take_decision(Some(&change)) {
            return result;
        }
        if self.vhost()?.topology.read().admit(&change)? == Effect::None {
            // It may repeat one that has not reached every node yet.
            self.courier.propose(None);
            return Ok(Effect::None);
        }
        self.decide_too(change);
        Err(Error::Underway)
    }

    pub(in crate::client) fn decide_too(&mut self, change: TopologyChange) {
        if let Some(vhost) = self.vhost.as_ref().map(|vhost| vhost.name.clone()) {
            let matter = Matter::Change(Change::Topology { vhost, change: change.clone() });
            self.bring_forward(Some(change), matter);
        }
    }

    pub(in crate::client) fn is_deciding_on(
        &self,
        is_it: impl Fn(&TopologyChange) -> bool,
    ) -> bool {
        let underway = self.travels.iter().flat_map(|it| &it.motions.underway);
        underway.flat_map(|(_, subjects)| subjects.iter().flatten()).any(is_it)
    }

    /// For a client that ends while it is being given a queue of its own.
    pub(super) fn disown_undecided(&mut self, vhost: &Name) {
        let Some(Motions { underway, decided, .. }) = self.travels.as_ref().map(|it| &it.motions)
        else {
            return;
        };
        for subject in underway.iter().flat_map(|it| &it.1).chain(decided.iter().map(|it| &it.0)) {
            if let Some(TopologyChange::AddQueue(spec)) = subject {
                self.courier
                    .propose(Some(Matter::Disown((vhost.clone(), spec.name.clone()), self.id)));
            }
        }
    }

    pub(in crate::client) fn join_share(&mut self, share: &Share) -> Result<(), Error> {
        if let Some(result) = self.take_decision(None) {
            return result.map(drop);
        }
        let (vhost, member) = (self.vhost()?.name.clone(), self.member());
        self.bring_forward(None, Matter::Share { vhost, member, share: share.clone() });
        Err(Error::Underway)
    }

    /// Anybody may have deleted their queues.
    pub(in crate::client) fn restore_shares(&mut self) -> Result<(), Error> {
        self.take_decision(None).transpose()?;
        let shares = self.session().shares.clone();
        let missing = shares.iter().find(|share| self.any_queue(&share.queue).is_err());
        missing.map_or(Ok(()), |share| self.join_share(share))
    }

    pub(in crate::client) fn leave_share(&mut self, share: &Share) -> Result<(), Error> {
        let (queue, member) = ((self.vhost()?.name.clone(), share.queue.clone()), self.member());
        self.courier.propose(Some(Matter::Unshare { member, queue }));
        Ok(())
    }

    fn member(&mut self) -> u64 {
        let client = self.mailbox.profile.id;
        self.session().lasting_queue().map_or(client.0, |queue| queue.spec.id.0)
    }

    /// Whether the first request must wait until every node knows something that it brings.
    pub(in crate::client) fn moves_first<Token>(
        &mut self,
        requests: &mut VecDeque<Request<Token>>,
        topology: &Topology,
    ) -> bool {
        self.tells_reply_address(requests, topology).is_some()
            || self.retains_first(requests, topology)
    }

    /// The reply may come through any node.
    fn tells_reply_address<Token>(
        &mut self,
        requests: &VecDeque<Request<Token>>,
        topology: &Topology,
    ) -> Option<()> {
        let Command::Publish(publish) = &requests.front()?.command else { return None };
        let reply_to = publish.reply.as_deref().filter(|it| it.may_be_remembered(&self.user()))?;
        let token = self.reply_token(reply_to.clone(), topology).ok()??;
        let (memento, errand) = (self.broker.notary().news_of(&token)?, Arc::default());
        self.broker.node()?.agenda.add(Some(Matter::Remember(memento)), &errand);
        self.wait_for(&errand);
        Some(())
    }

    /// A message is retained before it is routed, so that a subscriber who comes in between gets it
    /// one way or the other. Returns true if the first request must wait for that.
    fn retains_first<Token>(
        &mut self,
        requests: &mut VecDeque<Request<Token>>,
        topology: &Topology,
    ) -> bool {
        let Some(Request { command: Command::Publish(first), .. }) = requests.front() else {
            return false;
        };
        let ahead = self.travels.iter().flat_map(|it| &it.motions.retained).flat_map(|it| &it.1);
        if !first.message.retain || ahead.into_iter().any(|it| Arc::ptr_eq(it, &first.message)) {
            return false;
        }
        if first.number.is_none()
            && let Some(earlier) = self.take_retaining()
        {
            self.wait_for(&earlier);
            return true;
        }
        let mut messages = VecDeque::new();
        for request in requests.iter_mut().take(LOOK_AHEAD_MAX) {
            let Command::Publish(publish) = &mut request.command else { break };
            if self.lanes.get(&request.lane).is_some_and(|lane| lane.stopped) {
                break;
            }
            if publish.message.retain {
                if !self.may_retain_early(publish, topology) {
                    break;
                }
                messages.push_back(Arc::clone(&publish.message));
            }
        }
        let Some(node) = self.broker.node().filter(|_| !messages.is_empty()) else { return false };
        let errand = Arc::default();
        for message in messages.iter().cloned() {
            node.agenda
                .add(Some(Matter::Retain { vhost: topology.vhost().clone(), message }), &errand);
        }
        self.wait_for(&errand);
        self.travels().motions.retained = Some((errand, messages));
        true
    }

    /// Any other is retained as it is routed, if at all.
    fn may_retain_early(&mut self, publish: &mut Publish, topology: &Topology) -> bool {
        let is_plain = publish.transaction.is_none()
            && publish.claimed_user.is_none()
            && !(publish.number.is_some() && self.has_tunnel())
            && !address::stands_for_another(&publish.message);
        let is_repeat = |number| {
            self.attendance.as_ref().is_some_and(|it| it.session.unreleased.contains(&number))
        };
        let (origin, mut routing) = (Origin::Client(None), Routing::default());
        is_plain
            && !publish.number.is_some_and(is_repeat)
            // On a copy first, since a failure leaves it half prepared.
            && self.prepare(&mut Publish::clone(publish), topology).is_ok()
            && self.prepare(publish, topology).is_ok()
            && topology.route(&publish.message, &origin, |_| false, &mut routing).is_ok()
            && routing.gates.is_empty()
            && routing.shelf.is_some_and(|it| topology.pressure().has_room_to_retain(it.growth(&publish.message)))
    }

    /// For a message that is about to be posted alone.
    pub(in crate::client) fn begin_publish(&mut self, message: &Arc<Message>) {
        self.courier.take_errand();
        let retained = self.travels.as_mut().and_then(|it| it.motions.retained.as_mut());
        if let Some(((errand, ahead), abroad)) = retained.zip(self.courier.abroad.as_mut())
            && let Some(place) = ahead.iter().position(|it| Arc::ptr_eq(it, message))
        {
            ahead.drain(..=place);
            abroad.has_retained = errand.progress().failure.is_none();
        }
    }
}
