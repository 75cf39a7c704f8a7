//! The headers that become arguments. A header is text, and an argument has a type.

use warren_core::{STREAM_OFFSET, Table, Value};

use crate::codec::Frame;
use crate::refusal::{Result, refusal};

type Reader = fn(&str) -> Option<Value>;

const OF_QUEUES: [(&str, Reader); 19] = [
    ("x-cache-size", integer),
    ("x-dead-letter-exchange", text),
    ("x-dead-letter-routing-key", text),
    ("x-dead-letter-strategy", text),
    ("x-delayed-retry-max", integer),
    ("x-delayed-retry-min", integer),
    ("x-delayed-retry-type", text),
    ("x-delivery-limit", integer),
    ("x-expires", integer),
    ("x-max-age", text),
    ("x-max-length", integer),
    ("x-max-length-bytes", integer),
    ("x-max-priority", integer),
    ("x-message-deduplication", flag),
    ("x-message-ttl", integer),
    ("x-overflow", text),
    ("x-queue-type", text),
    ("x-single-active-consumer", flag),
    ("x-stream-max-segment-size-bytes", integer),
];

const OF_CONSUMERS: [(&str, Reader); 3] =
    [("x-consumer-timeout", integer), ("x-priority", integer), (STREAM_OFFSET, stream_start)];

/// `x-deduplication-header` and `x-cache-ttl` are not among them: on a SEND they are the message's.
pub(crate) fn queue_arguments(frame: &Frame<'_>) -> Result<Table> {
    read(frame, &OF_QUEUES)
}

pub(crate) fn consumer_arguments(frame: &Frame<'_>) -> Result<Table> {
    read(frame, &OF_CONSUMERS)
}

fn read(frame: &Frame<'_>, readers: &[(&str, Reader)]) -> Result<Table> {
    let mut arguments = Table::default();
    for &(name, reader) in readers {
        if let Some(text) = frame.get(name)? {
            let invalid = || refusal("Invalid header", format!("'{text}' is not a valid '{name}'"));
            arguments.push(name, reader(&text).ok_or_else(invalid)?);
        }
    }
    Ok(arguments)
}

fn text(text: &str) -> Option<Value> {
    Some(text.into())
}

fn integer(text: &str) -> Option<Value> {
    text.parse().ok().map(Value::Integer)
}

fn flag(text: &str) -> Option<Value> {
    text.to_ascii_lowercase().parse().ok().map(Value::Bool)
}

fn stream_start(start: &str) -> Option<Value> {
    match start.split_once('=') {
        Some(("offset", offset)) => integer(offset),
        Some(("timestamp", seconds)) => seconds.parse().ok().map(Value::Timestamp),
        _ => integer(start).or_else(|| text(start)),
    }
}
