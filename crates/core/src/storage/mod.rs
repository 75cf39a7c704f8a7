//! What the core asks of storage. It answers a client only after storage has answered it.

mod handshakes;
mod kept;
mod number_set;
mod volatile;

use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::handshakes::{Flight, Handshakes};
pub(crate) use self::kept::Particulars;
pub use self::kept::{Aside, Chunk, Kept, Key, Note, Returns, Terms};
pub use self::number_set::NumberSet;
pub(crate) use self::number_set::from_rank;
pub use self::volatile::Volatile;
use crate::{Definition, Encoding, Marks, Message, QueueId};

/// Keeps definitions and messages. Nothing is safe before all that was handed in earlier is.
/// No method waits for the disk.
pub trait Store: Send + Sync {
    /// Saves edits together or not at all.
    fn define(&self, edits: Vec<Edit>) -> Receipt;

    /// Logs records together or not at all.
    fn append(&self, records: &[Record<'_>]) -> Receipt;

    /// The same for records that each count alone, so that damage to one costs no other.
    fn append_each(&self, records: &[Record<'_>]) -> Receipt {
        self.append(records)
    }

    /// Whether what got this ticket is safe. If that is not known yet, wakes `waker` when it is.
    fn poll_synced(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), StoreError>>;

    /// Whether the disk has room for this many more bytes of messages. If not, wakes `waker` when
    /// it may have.
    fn poll_room(&self, bytes: usize, waker: &Waker) -> Poll<()>;

    fn load(&self, load: Load);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("storage failed: {0}")]
pub struct StoreError(pub Box<str>);

/// The number of a message in the log, from 1.
pub type Sequence = u64;

/// A point in what a store was given. The default one is before everything, and so always safe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, Default)]
pub struct Receipt {
    pub ticket: Ticket,
    /// The number of the first message that was added. The others follow it.
    pub first: Sequence,
    /// So much waits to be written that the caller should add no more until this is safe.
    pub is_congested: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    /// Adds a definition, or replaces the one of the same identity.
    Put(Definition),
    Delete(Definition),
}

/// One thing that happened to queues.
#[derive(Debug)]
pub enum Record<'a> {
    /// A message, once, and the queues that it went to, in the order of their ids.
    Added(&'a Arc<Message>, &'a [Placement]),
    /// These messages have left the queue for good. The bytes are those of the bodies that lasted.
    Removed(QueueId, &'a NumberSet, u64),
    /// These were delivered and given back, and whether as failures.
    Returned(QueueId, &'a NumberSet, bool),
    /// Somebody may take deliveries from now on. If a crash comes before the matching `Closed`,
    /// any message in the queue may have been delivered.
    Opened(QueueId),
    Closed(QueueId),
    /// The queue was deleted.
    Dropped(QueueId),
    Noted(QueueId, Note),
}

/// A message's place in one queue.
#[derive(Clone, Debug)]
pub struct Placement {
    pub queue: QueueId,
    pub marks: Marks,
    /// False if the message is in the log only to spare memory, and ends with the process.
    pub lasts: bool,
    pub terms: Terms,
}

/// Asks for messages of one queue to be read back.
pub struct Load {
    pub queue: QueueId,
    /// In ascending order.
    pub sequences: Vec<Sequence>,
    /// Reading stops after the message that takes their footprints past this.
    pub bytes_max: usize,
    /// Called once, on any thread, with the first of `sequences` and as many more as were read. A
    /// store that has ended drops it.
    pub loaded: Box<dyn FnOnce(Vec<Loaded>) + Send>,
}

/// The error says where the message was damaged.
pub type Loaded = (Sequence, Result<(Arc<Message>, Marks), StoreError>);

/// What a store held when it was opened.
#[derive(Debug, Default)]
pub struct Recovered {
    /// Each comes after those that it refers to.
    pub definitions: Vec<Definition>,
    pub queues: HashMap<QueueId, Kept>,
    /// The retained messages of each vhost, by [`QueueId::of_retained`], in the order of the log.
    pub retained: HashMap<QueueId, Vec<Loaded>>,
    /// Every encoding that a stored message's properties can have.
    pub encodings: Vec<&'static Encoding>,
    /// The highest id that a stored queue ever had.
    pub last_queue_id: u64,
}
