use std::sync::Arc;

use crate::storage::Sequence;
use crate::{Marks, Message};

/// A message's place in one queue. It leaves the queue with the delivery, and the client that
/// holds it either settles it or gives it back.
#[derive(Debug)]
pub(crate) struct Entry<M = Arc<Message>> {
    pub(crate) message: M,
    pub(crate) marks: Marks,
    /// Where the log has the message for this queue.
    pub(crate) stored: Option<Sequence>,
    /// How often it was delivered and given back.
    pub(crate) returns: u32,
    pub(crate) redelivered: bool,
    pub(super) position: u64,
}

/// An entry that has left its place. It may let go of a message that the log has.
pub(crate) type Lent = Entry<Option<Arc<Message>>>;

impl<M> Entry<M> {
    #[inline]
    pub(super) fn map<N>(self, change: impl FnOnce(M) -> N) -> Entry<N> {
        let Self { message, marks, stored, returns, redelivered, position } = self;
        Entry { message: change(message), marks, stored, returns, redelivered, position }
    }
}

impl Entry {
    #[inline]
    pub(crate) fn lend(self) -> Lent {
        self.map(Some)
    }
}

impl Lent {
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        self.message.as_ref().map_or(size_of::<Self>(), |message| message.footprint())
    }

    /// Lets go of the message, if it can be read back.
    pub(crate) fn lighten(&mut self) {
        if self.stored.is_some() {
            self.message = None;
        }
    }
}
