//! The messages that are on their way from one end to the other.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Sleep, sleep};
use warren_core::{Command, Outcome, Publish, Selection, Settle};
use warren_transport::Receipt;

use super::backoff::Backoff;
use super::suspicion::Suspicion;
use super::{Course, Side};
use crate::end::End;
use crate::status::Tally;
use crate::work::{Acks, Job, Work};

const IN_FLIGHT_BYTES_MAX: usize = 16 << 20;
/// A turn ends with the message that takes it past this.
const TURN_BYTES_MAX: usize = 256 << 10;
/// Between two tries of a message that was refused.
const PAUSE_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Flow {
    from: Side,
    acks: Acks,
    /// Whether a message that can never cross is given up, rather than hold up those behind it.
    gives_up: bool,
    /// Of the first message that is to be sent again.
    suspicion: Suspicion,
    /// They await their receipts.
    sent: VecDeque<Parcel>,
    /// Each came before all that are still `sent`. Nothing is sent while there are any.
    refused: Vec<Parcel>,
    /// To be sent again, before any new one.
    again: VecDeque<Parcel>,
    sent_bytes: usize,
    /// How many may await receipts. After a failure it grows from 1, so that a message which causes
    /// failures is soon sent alone, and doubles no other.
    allowance: usize,
    allowance_max: usize,
    pause: Option<Pin<Box<Sleep>>>,
    backoff: Backoff,
    refusal: Option<Box<str>>,
    /// How many it has taken from the source, and not given back.
    pub(crate) taken: u64,
    /// It takes no more than this.
    pub(crate) quota: u64,
}

struct Parcel {
    /// `None` if there is nothing to settle.
    tag: Option<u64>,
    /// `None` if it is only to be acknowledged in its turn.
    publish: Option<Publish>,
}

impl Parcel {
    fn bytes(&self) -> usize {
        self.publish.as_ref().map_or(0, |it| it.message.footprint())
    }
}

impl Flow {
    pub(super) fn new(from: Side, work: &Work) -> Self {
        let (terms, gives_up) = (work.route.terms, matches!(work.route.job, Job::Bridge(_)));
        let (sent, refused, again, sent_bytes, pause, refusal, taken) = Default::default();
        let (allowance, backoff) = (terms.prefetch.into(), Backoff::up_to(PAUSE_MAX));
        let (acks, allowance_max, quota) = (terms.acks, allowance, u64::MAX);
        Self {
            from,
            acks,
            gives_up,
            suspicion: Suspicion::default(),
            sent,
            refused,
            again,
            sent_bytes,
            allowance,
            allowance_max,
            pause,
            backoff,
            refusal,
            taken,
            quota,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.sent.len() + self.refused.len() + self.again.len()
    }

    pub(super) fn awaits_receipts(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Why its first message has not been taken.
    pub(super) fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    pub(super) fn stop(&mut self) {
        self.quota = 0;
    }

    /// The source will deliver again what it has not had acknowledged.
    pub(super) fn lose_source(&mut self) {
        let unsent = self.refused.len() + self.again.len();
        self.refused.retain(|parcel| parcel.tag.is_none());
        self.again.retain(|parcel| parcel.tag.is_none());
        let forgotten = self.sent.iter_mut().filter_map(|parcel| parcel.tag.take()).count();
        self.taken -= (forgotten + unsent - self.refused.len() - self.again.len()) as u64;
        (self.refusal, self.suspicion) = Default::default();
    }

    /// `has_hung_up` if the destination may have ended the connection over a message.
    pub(super) fn lose_destination(&mut self, has_hung_up: bool) {
        let is_alone = self.allowance == 1 && self.awaits_receipts();
        self.suspicion.note_loss(self.gives_up && has_hung_up && is_alone);
        if self.awaits_receipts() {
            self.allowance = 1;
        }
        self.refused.extend(self.sent.drain(..));
        self.line_up_refused();
        (self.sent_bytes, self.pause, self.refusal) = (0, None, None);
    }

    /// Acts on the destination's receipts.
    pub(super) fn settle(&mut self, source: &mut End, destination: &mut End) -> Tally {
        let (mut tally, mut accepted_through) = (Tally::default(), None);
        if self.suspicion.take_conviction()
            && let Some(Parcel { tag, .. }) = self.again.pop_front()
        {
            let outcome = tally.give_up("the broker closes the connection over a message".into());
            tag.into_iter().for_each(|tag| source.send(Command::Settle(Settle::one(tag, outcome))));
        }
        let receipts = &mut destination.dialogue.receipts;
        while let Some(mut parcel) =
            self.sent.pop_front_if(|it| it.publish.is_none() || !receipts.is_empty())
        {
            self.sent_bytes -= parcel.bytes();
            self.suspicion = Suspicion::default();
            let outcome = match parcel.publish.as_ref().and_then(|_| receipts.pop_front()) {
                None if self.gives_up && self.from == Side::Source => {
                    tally.give_up("a waiting message matches none of the bridge's topics".into())
                }
                None => Outcome::Accept,
                Some(Receipt::Taken) => {
                    tally.forwarded += 1;
                    Outcome::Accept
                }
                Some(Receipt::Rejected(reason)) if self.gives_up => tally.give_up(reason),
                Some(Receipt::Refused(reason)) if self.gives_up && parcel.tag.is_none() => {
                    tally.give_up(reason)
                }
                Some(Receipt::Refused(reason) | Receipt::Rejected(reason)) => {
                    // Or the queues that have room would get it again with each try.
                    parcel.publish.iter_mut().for_each(|it| it.needs_room_in_all = true);
                    self.refused.push(parcel);
                    self.refusal = Some(reason);
                    continue;
                }
            };
            match parcel.tag {
                // An ack for several would take in those that are refused.
                Some(tag) if outcome == Outcome::Accept && self.refused.is_empty() => {
                    accepted_through = Some(tag)
                }
                Some(tag) => {
                    accepted_through.take().into_iter().for_each(|it| accept_through(it, source));
                    source.send(Command::Settle(Settle::one(tag, outcome)));
                }
                None => {}
            }
        }
        accepted_through.into_iter().for_each(|tag| accept_through(tag, source));
        if !self.refused.is_empty() {
            self.allowance = 1;
        } else if tally.forwarded + tally.dropped > 0 {
            self.allowance = self.allowance_max.min(self.allowance + tally.forwarded as usize);
            self.refusal = None;
            self.backoff.reset();
        }
        tally
    }

    /// Sends what the destination has room for. Returns whether there was any.
    pub(super) fn forward(
        &mut self,
        source: &mut End,
        destination: &mut End,
        course: &mut dyn Course,
        cx: &mut Context<'_>,
    ) -> bool {
        if !self.refused.is_empty() && !self.awaits_receipts() {
            self.line_up_refused();
            self.pause = Some(Box::pin(sleep(self.backoff.next())));
        }
        if let Some(time) = self.suspicion.take_probation() {
            self.pause = Some(Box::pin(sleep(time)));
        }
        self.pause.take_if(|pause| pause.as_mut().poll(cx).is_ready());
        if self.pause.is_some() || !self.refused.is_empty() {
            return false;
        }
        let (before, mut published_through) = (self.sent.len(), None);
        let bytes_max = IN_FLIGHT_BYTES_MAX.min(self.sent_bytes + TURN_BYTES_MAX);
        while self.sent.len() < self.allowance
            && self.sent_bytes < bytes_max
            && destination.takes_publishes()
        {
            let Some(mut parcel) = self.next(source, course) else { break };
            if let Some(publish) = &parcel.publish {
                destination.send(Command::Publish(publish.clone()));
            }
            if self.acks == Acks::OnPublish {
                published_through = parcel.tag.take().or(published_through);
            }
            self.sent_bytes += parcel.bytes();
            self.sent.push_back(parcel);
        }
        published_through.into_iter().for_each(|tag| accept_through(tag, source));
        let has_sent = self.sent.len() > before;
        if has_sent && self.allowance == 1 {
            self.suspicion.note_sent();
        }
        has_sent
    }

    fn next(&mut self, source: &mut End, course: &mut dyn Course) -> Option<Parcel> {
        if !self.again.is_empty() || self.taken >= self.quota {
            return self.again.pop_front();
        }
        let delivered = source.dialogue.take_delivery()?;
        let (tag, publish) = (delivered.tag, course.convert(self.from, delivered, source.now));
        self.taken += 1;
        Some(Parcel { tag, publish })
    }

    fn line_up_refused(&mut self) {
        self.refused.drain(..).rev().for_each(|parcel| self.again.push_front(parcel));
    }
}

fn accept_through(tag: u64, source: &mut End) {
    let (deliveries, outcome) = (Selection::UpTo(tag), Outcome::Accept);
    source.send(Command::Settle(Settle { deliveries, outcome, transaction: None }));
}
