//! Telling those who look on what has become of messages. It changes nothing for the messages.

use std::sync::Arc;

use super::{Courier, Posted};
use crate::death::has_died;
use crate::queue::Queue;
use crate::tap::{Passing, Tap};
use crate::topology::Topology;
use crate::undelivered::Case;
use crate::{Error, Message, Mishap};

impl Courier {
    /// The messages are a client's if they `are_published`, and otherwise the broker's.
    #[inline]
    pub(super) fn witness<'a>(
        &mut self,
        (topology, taps): (&Topology, &[Arc<Tap>]),
        passing: Passing<'a, impl Iterator<Item = &'a Arc<Queue>> + Clone>,
        are_published: bool,
    ) {
        let sender = self.client.as_ref().filter(|_| are_published).map(|it| &it.profile);
        if passing.posted[0] == Posted::Nowhere && !passing.is_retained && are_published {
            let mut casebook = topology.casebook();
            for message in passing.messages {
                casebook.note(Case { sender, ..Case::of(Mishap::NoRoute, Some(message)) });
            }
        }
        taps.iter().for_each(|tap| tap.show(&passing, sender, &mut self.fallout.wakeups));
    }

    /// For a message of the courier's client that no queue has seen.
    pub(crate) fn note_failed(&self, topology: &Topology, message: &Message, error: &Error) {
        topology.casebook().note(Case { error: Some(error), ..self.case(Mishap::Failed, message) });
    }

    pub(super) fn case<'a>(&'a self, mishap: Mishap, message: &'a Message) -> Case<'a> {
        let sender = self.client.as_ref().map(|it| &it.profile);
        Case { sender: sender.filter(|_| !has_died(message)), ..Case::of(mishap, Some(message)) }
    }
}
