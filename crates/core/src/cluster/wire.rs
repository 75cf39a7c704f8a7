//! What passes between homes. A message is also stored in this form, so its fields keep their places.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};

use crate::queue::Admission;
use crate::storage::NumberSet;
use crate::{
    Answer, Bearer, ClientId, Command, Error, LaneId, Marks, Message, Name, Outcome, Stamp,
};

/// From an office to a site.
#[derive(Debug, Serialize, Deserialize)]
pub struct Order(pub(super) Instruction);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Instruction {
    /// With the lowest serial that its office may still send again.
    Post(Arc<Post>, u64),
    Agent(ClientId, Vec<Chore>),
}

/// From a site to an office.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report(pub(super) Finding);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Finding {
    /// For the first post that has had none: the places of the messages that were refused.
    Posted(Result<Vec<u32>, Error>),
    Agent(ClientId, Vec<Happening>),
    Dismissed(ClientId),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Post {
    pub(crate) vhost: Name,
    /// A site takes none of an office's twice. One that has 0 is never sent twice.
    pub(crate) serial: u64,
    pub(crate) admission: Admission,
    pub(crate) parcels: Vec<Parcel>,
}

/// Messages, once, and the ids of the queues that they go to. Without any, the site routes them.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Parcel(pub(crate) Vec<Arc<Message>>, pub(crate) Vec<(Marks, NumberSet)>);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Chore {
    /// The first. A later one renews the passport.
    Engage(Box<Mandate>),
    /// It is answered.
    Ask(LaneId, Command),
    Tell(LaneId, Command),
    Settle(LaneId, Vec<(u64, Outcome)>),
    /// Before a session is reopened: the numbers that its client still has in hand.
    Reserve(Vec<u16>),
    /// So many bytes of its deliveries, in all, have left for the client.
    Flushed(u64),
    /// The last. It is answered with [`Finding::Dismissed`].
    Dismiss,
}

/// For whom an agent acts.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Mandate {
    pub(crate) vhost: Name,
    #[serde(deserialize_with = "word")]
    pub(crate) protocol: Word,
    pub(crate) addresses: [std::net::SocketAddr; 2],
    pub(crate) user: Name,
    pub(crate) client_id: Option<Name>,
    pub(crate) passport: Passport,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Passport {
    /// The client checks each command itself.
    Checked,
    /// These two are for a session, whose deliveries are checked where its queue is.
    Stored,
    Bearer(Arc<Bearer>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Happening {
    Answer(Result<Answer, Error>),
    Delivery(Handed),
    Cancelled(LaneId, Name),
    Abandoned(u16),
}

/// An agent's delivery.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "HandedRow", from = "HandedRow")]
pub(crate) struct Handed {
    pub(crate) lane: LaneId,
    pub(crate) consumer: Name,
    pub(crate) tag: u64,
    pub(crate) needs_ack: bool,
    pub(crate) redelivered: bool,
    pub(crate) message: Arc<Message>,
    pub(crate) marks: Marks,
    pub(crate) stamp: Option<Stamp>,
}

/// Without the names of fields, which would outweigh a small message.
type HandedRow = (LaneId, Name, u64, bool, bool, Arc<Message>, Option<Marks>, Option<Stamp>);

impl From<Handed> for HandedRow {
    fn from(it: Handed) -> Self {
        let marks = Some(it.marks).filter(|marks| *marks != Marks::default());
        (it.lane, it.consumer, it.tag, it.needs_ack, it.redelivered, it.message, marks, it.stamp)
    }
}

impl From<HandedRow> for Handed {
    fn from(
        (lane, consumer, tag, needs_ack, redelivered, message, marks, stamp): HandedRow,
    ) -> Self {
        let marks = marks.unwrap_or_default();
        Self { lane, consumer, tag, needs_ack, redelivered, message, marks, stamp }
    }
}

impl Post {
    pub(super) fn messages(&self) -> impl Iterator<Item = &Arc<Message>> {
        self.parcels.iter().flat_map(|parcel| &parcel.0)
    }

    pub(super) fn footprint(&self) -> usize {
        self.messages().map(|message| message.footprint()).sum()
    }
}

impl Order {
    /// About what it weighs.
    pub(crate) fn bytes(&self) -> usize {
        let of_chore = |chore: &Chore| match chore {
            Chore::Ask(_, Command::Publish(publish)) => publish.message.footprint(),
            _ => size_of::<Chore>(),
        };
        match &self.0 {
            Instruction::Post(post, _) => post.footprint(),
            Instruction::Agent(_, chores) => chores.iter().map(of_chore).sum(),
        }
    }
}

/// Text that is a literal in the program.
pub(crate) type Word = &'static str;

/// A peer's words are those of its own program, so there are few to keep.
pub(crate) fn word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Word, D::Error> {
    static WORDS: LazyLock<Mutex<HashSet<Word>>> = LazyLock::new(Mutex::default);
    let (text, mut words) = (String::deserialize(deserializer)?, WORDS.lock());
    Ok(words.get(&*text).copied().unwrap_or_else(|| {
        let word = &*text.leak();
        words.insert(word);
        word
    }))
}
