//! What the frames of a segment hold, in the postcard encoding.
//!
//! Postcard goes by position: no field can be added or moved, and a new variant goes last.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warren_core::storage::{Note, NumberSet, Placement, Record, Sequence, Terms};
use warren_core::{
    Annotations, Assurance, Encoding, Marks, Message, MessageProperties, Name, QueueId, Separator,
    Subject, UnixMillis,
};

use crate::frame;
use crate::index::Index;

/// The start of every record.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Head<'a> {
    /// The record counts only together with the next one.
    pub(crate) is_followed: bool,
    pub(crate) event: Event<'a>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event<'a> {
    /// [`Content`] follows, and then [`Extras`] unless they are all as usual. The sets are of queue ids.
    Added {
        sequence: Sequence,
        body_bytes: u32,
        lasting: NumberSet,
        passing: NumberSet,
        /// For those of `lasting` that have other than the usual ones.
        terms: Vec<(Terms, NumberSet)>,
    },
    Removed(QueueId, Cow<'a, NumberSet>, u64),
    Returned(QueueId, Cow<'a, NumberSet>, bool),
    Opened(QueueId),
    Closed(QueueId),
    Dropped(QueueId),
    /// All before this was synced before this was written, so no crash can have torn it.
    Synced,
    /// The process that wrote the earlier records has ended.
    Restarted,
    /// The last record of a full segment.
    Sealed(Cow<'a, Index>),
    /// The definitions have reached this revision, so an older database is a damaged one.
    Defined(u64),
    Noted(QueueId, Note),
    /// A replica has got this far in its group's Raft log. It ends each group of records there.
    Marked(Vec<u8>),
}

/// A queue's id and one of its identifiers. They have a fixed width, to be searched undecoded.
const IDENTIFIER_ROW_BYTES: usize = 12;

#[derive(Serialize, Deserialize)]
struct Content<'a> {
    /// The queues whose marks say so.
    assured: NumberSet,
    #[serde(with = "serde_bytes")]
    identifiers: &'a [u8],
    exchange: &'a str,
    subject: &'a str,
    is_slashed: bool,
    persistent: bool,
    priority: u8,
    ttl_ms: Option<u64>,
    annotations: Option<Cow<'a, Annotations>>,
    arrived: u64,
    encoding: &'a str,
    #[serde(with = "serde_bytes")]
    properties: &'a [u8],
    #[serde(with = "serde_bytes")]
    body: &'a [u8],
}

/// The sets are of the queues whose marks say so.
#[derive(Default, Serialize, Deserialize)]
struct Extras<'a> {
    is_exactly_once: bool,
    retain: bool,
    reply_token: Option<&'a str>,
    exactly_once: NumberSet,
    shows_retain: NumberSet,
    is_retained: NumberSet,
}

impl Extras<'_> {
    #[inline]
    fn are_needed(message: &Message, placements: &[Placement]) -> bool {
        let is_unusual = |marks: &Marks| {
            marks.assurance() == Assurance::ExactlyOnce
                || marks.shows_retain()
                || marks.is_retained()
        };
        message.exactly_once
            || message.retain
            || message.reply_token().is_some()
            || placements.iter().any(|it| is_unusual(&it.marks))
    }
}

pub(crate) fn encode(value: &impl Serialize, buffer: &mut Vec<u8>) {
    postcard::to_io(value, buffer).expect("a vector takes any value");
}

pub(crate) fn push(buffer: &mut Vec<u8>, is_followed: bool, event: Event<'_>) {
    frame::push(buffer, |body| encode(&Head { is_followed, event }, body));
}

/// An `Added` record takes the number after `last_sequence`, which is returned.
#[inline]
pub(crate) fn push_record(
    buffer: &mut Vec<u8>,
    is_followed: bool,
    record: &Record<'_>,
    last_sequence: &mut Sequence,
) -> Option<Sequence> {
    let event = match *record {
        Record::Added(message, placements) => {
            *last_sequence += 1;
            push_added(buffer, is_followed, *last_sequence, message, placements);
            return Some(*last_sequence);
        }
        Record::Removed(queue, set, bytes) => Event::Removed(queue, Cow::Borrowed(set), bytes),
        Record::Returned(queue, set, failed) => Event::Returned(queue, Cow::Borrowed(set), failed),
        Record::Noted(queue, note) => Event::Noted(queue, note),
        Record::Opened(queue) => Event::Opened(queue),
        Record::Closed(queue) => Event::Closed(queue),
        Record::Dropped(queue) => Event::Dropped(queue),
    };
    push(buffer, is_followed, event);
    None
}

pub(crate) fn push_added(
    buffer: &mut Vec<u8>,
    is_followed: bool,
    sequence: Sequence,
    message: &Message,
    placements: &[Placement],
) {
    let queues = |chosen: fn(&Placement) -> bool| {
        placements.iter().filter(|it| chosen(it)).map(|it| it.queue.0).collect()
    };
    let (lasting, passing) = (queues(|it| it.lasts), queues(|it| !it.lasts));
    let mut identifiers = vec![];
    for Placement { queue, marks, .. } in placements {
        for identifier in marks.identifiers() {
            identifiers.extend(queue.0.to_be_bytes().into_iter().chain(identifier.to_be_bytes()));
        }
    }
    let (encoding, properties) = message.properties.as_arrived();
    let content = Content {
        assured: queues(|it| it.marks.assurance() > Assurance::AtMostOnce),
        identifiers: &identifiers,
        exchange: &message.exchange,
        subject: &message.subject.text,
        is_slashed: message.subject.separator == Separator::Slash,
        persistent: message.persistent,
        priority: message.priority,
        ttl_ms: message.ttl_ms,
        annotations: message.annotations.as_deref().map(Cow::Borrowed),
        arrived: message.arrived.0,
        encoding: encoding.name,
        properties,
        body: &message.body,
    };
    let (body_bytes, terms) = (message.body.len() as u32, by_terms(placements));
    let event = Event::Added { sequence, body_bytes, lasting, passing, terms };
    let extras = Extras::are_needed(message, placements).then(|| Extras {
        is_exactly_once: message.exactly_once,
        retain: message.retain,
        reply_token: message.reply_token().map(Name::as_str),
        exactly_once: queues(|it| it.marks.assurance() == Assurance::ExactlyOnce),
        shows_retain: queues(|it| it.marks.shows_retain()),
        is_retained: queues(|it| it.marks.is_retained()),
    });
    frame::push(buffer, |body| {
        encode(&(Head { is_followed, event }, content), body);
        extras.iter().for_each(|extras| encode(extras, body));
    });
}

fn by_terms(placements: &[Placement]) -> Vec<(Terms, NumberSet)> {
    let mut groups: Vec<(Terms, NumberSet)> = vec![];
    for placement in placements.iter().filter(|it| it.lasts && it.terms != Terms::default()) {
        match groups.iter_mut().find(|(terms, _)| *terms == placement.terms) {
            Some((_, queues)) => queues.insert(placement.queue.0),
            None => groups.push((placement.terms, NumberSet::from_iter([placement.queue.0]))),
        }
    }
    groups
}

/// Also returns the rest of the record.
#[inline]
pub(crate) fn read_head(body: &[u8]) -> Option<(Head<'static>, &[u8])> {
    postcard::take_from_bytes(body).ok()
}

/// The message in the rest of an `Added` record, with its marks for one queue.
pub(crate) fn read_message(
    rest: &[u8],
    queue: QueueId,
    encodings: &[&'static Encoding],
) -> Option<(Arc<Message>, Marks)> {
    let (content, rest): (Content<'_>, _) = postcard::take_from_bytes(rest).ok()?;
    let extras =
        if rest.is_empty() { Extras::default() } else { postcard::from_bytes(rest).ok()? };
    let reply_token = extras.reply_token.map(Name::from);
    let encoding = encodings.iter().find(|encoding| encoding.name == content.encoding)?;
    let subject = if content.is_slashed { Subject::slashed } else { Subject::dotted };
    let message = Message {
        exchange: content.exchange.into(),
        subject: subject(content.subject),
        properties: MessageProperties::new(encoding, content.properties),
        body: content.body.into(),
        persistent: content.persistent,
        priority: content.priority,
        ttl_ms: content.ttl_ms,
        exactly_once: extras.is_exactly_once,
        retain: extras.retain,
        annotations: content
            .annotations
            .map(|it| Box::new(Annotations { reply_token, ..it.into_owned() })),
        arrived: UnixMillis(content.arrived),
    };
    let (rows, id) =
        (content.identifiers.as_chunks::<IDENTIFIER_ROW_BYTES>().0, queue.0.to_be_bytes());
    let ours = rows[rows.partition_point(|row| row[..8] < id[..])..].iter();
    let identifiers = ours.take_while(|row| row[..8] == id);
    let identifiers = identifiers.map(|&[.., a, b, c, d]| u32::from_be_bytes([a, b, c, d]));
    let assurance =
        Assurance::of(content.assured.contains(queue.0), extras.exactly_once.contains(queue.0));
    let marks = Marks::new(assurance, identifiers)
        .showing_retain_if(extras.shows_retain.contains(queue.0))
        .retained_if(extras.is_retained.contains(queue.0));
    Some((Arc::new(message), marks))
}
