//! A sample of what passes an exchange, for somebody who watches.
//!
//! A tap is no queue: it is shown what has become of each message, and so cannot change that. What
//! does not fit until its viewer comes for more is only counted.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::courier::Posted;
use crate::mailbox::Wakeups;
use crate::profile::Profile;
use crate::queue::Queue;
use crate::routing::Sieve;
use crate::{Message, Name, Sender};

/// A sample ends with the message that reaches either of these.
const SAMPLE_MESSAGES_MAX: usize = 1024;
const SAMPLE_BYTES_MAX: usize = 1 << 20;
const QUEUE_NAMES_MAX: usize = 16;

#[derive(Debug)]
pub(crate) struct Tap {
    pub(crate) sieve: Sieve,
    /// Only a client's card is locked while this is.
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    sample: Sample,
    bytes: usize,
    viewer: Option<Waker>,
}

#[derive(Debug, Default)]
pub struct Sample {
    pub sightings: Vec<Sighting>,
    /// How many came after those.
    pub skipped: u64,
}

#[derive(Debug)]
pub struct Sighting {
    pub message: Arc<Message>,
    pub fortune: Fortune,
    pub journey: Arc<Journey>,
}

/// What became of a message as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fortune {
    Routed,
    Unroutable,
    Refused,
    /// These three are for one that went to no queue.
    Delayed,
    Retained,
    Duplicate,
}

#[derive(Debug)]
pub struct Journey {
    pub sender: Option<Sender>,
    /// The first few that it was routed to.
    pub queues: Vec<Name>,
    pub queue_count: usize,
}

/// Messages that were posted to the same queues.
pub(crate) struct Passing<'a, Queues> {
    pub(crate) messages: &'a [Arc<Message>],
    pub(crate) posted: &'a [Posted],
    pub(crate) queues: Queues,
    pub(crate) is_retained: bool,
}

impl<'a, Queues: Iterator<Item = &'a Arc<Queue>> + Clone> Passing<'a, Queues> {
    fn journey(&self, sender: Option<&Profile>) -> Journey {
        let names = self.queues.clone().filter(|it| !it.is_annex()).map(|it| &it.spec.name);
        Journey {
            sender: sender.map(Profile::sender),
            queues: names.clone().take(QUEUE_NAMES_MAX).cloned().collect(),
            queue_count: names.count(),
        }
    }

    fn fortune(&self, posted: Posted, journey: &Journey) -> Fortune {
        match posted {
            Posted::Refused => Fortune::Refused,
            Posted::Nowhere if self.is_retained => Fortune::Retained,
            Posted::Nowhere => Fortune::Unroutable,
            Posted::Taken if journey.queue_count > 0 => Fortune::Routed,
            Posted::Taken if self.queues.clone().next().is_some() => Fortune::Delayed,
            Posted::Taken => Fortune::Duplicate,
        }
    }
}

impl Tap {
    pub(crate) fn new(sieve: Sieve) -> Self {
        Self { sieve, state: Mutex::default() }
    }

    pub(crate) fn show<'a>(
        &self,
        passing: &Passing<'a, impl Iterator<Item = &'a Arc<Queue>> + Clone>,
        sender: Option<&Profile>,
        wakeups: &mut Wakeups,
    ) {
        let State { sample, bytes, viewer } = &mut *self.state.lock();
        let (mut shared, mut unseen) = (None, passing.messages.iter().zip(passing.posted));
        while sample.sightings.len() < SAMPLE_MESSAGES_MAX
            && *bytes < SAMPLE_BYTES_MAX
            && let Some((message, &posted)) = unseen.next()
        {
            let journey =
                Arc::clone(shared.get_or_insert_with(|| Arc::new(passing.journey(sender))));
            let (message, fortune) = (Arc::clone(message), passing.fortune(posted, &journey));
            *bytes += message.footprint();
            sample.sightings.push(Sighting { message, fortune, journey });
        }
        sample.skipped += unseen.len() as u64;
        wakeups.extend(viewer.take());
    }

    pub(crate) fn poll_sample(&self, waker: &Waker) -> Poll<Sample> {
        let mut state = self.state.lock();
        if state.sample.sightings.is_empty() {
            state.viewer = Some(waker.clone());
            return Poll::Pending;
        }
        Poll::Ready(mem::take(&mut *state).sample)
    }
}

/// Two taps are the same only if they are one.
impl PartialEq for Tap {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
