//! How large and how many things may be.

use std::ops::RangeInclusive;

use bytesize::{GIB, KIB, MIB};
use warren_core::{Hashing, Limits};
use warren_http::BodyLimits;

use super::Reading;
use super::reader::Reader;
use super::values::{count, one_of, patience, size, size_text};
use crate::machine;

/// RabbitMQ's ceiling too.
const MESSAGE_BYTES: RangeInclusive<u64> = 1..=512 * MIB;
/// The least is AMQP's.
const FRAME_BYTES: RangeInclusive<u64> = 4 * KIB..=Limits::FRAME_CEILING as u64;
const HEADER_BYTES: RangeInclusive<u64> = KIB..=4 * MIB;
const REQUEST_BYTES: RangeInclusive<u64> = KIB..=GIB;
const SHARE_BYTES: RangeInclusive<u64> = KIB..=u64::MAX;
const BUDGET_BYTES: RangeInclusive<u64> = MIB..=u64::MAX;
/// The broker's own reply addresses and `$SYS` topics must fit.
const WORDS_MIN: u16 = 8;
const ANY_COUNT: RangeInclusive<u32> = 1..=u32::MAX;

const HASHINGS: [(&str, Hashing); 2] =
    [("argon2id", Hashing::Argon2id), ("sha256", Hashing::Sha256)];

pub(super) fn of_broker(reader: &mut Reader<'_>) -> Reading<Limits> {
    let usual = Limits::default();
    let budget = machine::memory_budget().unwrap_or(usual.memory_bytes_max as u64) / MIB * MIB;
    let memory_bytes_max = bytes(reader, "max_memory", budget.max(MIB), BUDGET_BYTES)?;
    let retained = bytes(reader, "max_retained_size", memory_bytes_max as u64 / 4, SHARE_BYTES)?;
    let (message, transaction) = (usual.message_bytes_max, usual.transaction_bytes_max);
    let (header, frame) = (usual.properties_bytes_max, usual.frame_bytes_max);
    let (depths, words) = (1..=Limits::DEPTH_CEILING, WORDS_MIN..=Limits::WORDS_CEILING);
    let (subscriptions, connections) = (usual.subscriptions_max, machine::room_for_connections());
    Ok(Limits {
        message_bytes_max: bytes(reader, "max_message_size", message as u64, MESSAGE_BYTES)?,
        properties_bytes_max: bytes(reader, "max_header_size", header.into(), HEADER_BYTES)?,
        frame_bytes_max: bytes(reader, "max_frame_size", frame.into(), FRAME_BYTES)?,
        depth_max: reader.or("max_nesting", usual.depth_max, count(depths))?,
        words_max: reader.or("max_topic_levels", u32::from(usual.words_max), count(words))?,
        subscriptions_max: reader.or("max_subscriptions", subscriptions, count(ANY_COUNT))?,
        lanes_max: reader.or("max_channels", u32::from(usual.lanes_max), count(1..=u16::MAX))?,
        connections_max: reader.or("max_connections", connections, count(ANY_COUNT))?,
        transactions_max: reader.or(
            "max_transactions",
            usual.transactions_max,
            count(ANY_COUNT),
        )?,
        transaction_bytes_max: bytes(
            reader,
            "max_transaction_size",
            transaction as u64,
            SHARE_BYTES,
        )?,
        retained_bytes_max: Some(retained),
        memory_bytes_max,
        consumer_timeout_ms: reader.or("consumer_timeout", "30m", patience)?,
        hashing: reader.or("password_hashing", HASHINGS[0].0, one_of(&HASHINGS))?,
    })
}

pub(super) fn of_requests(reader: &mut Reader<'_>) -> Reading<BodyLimits> {
    let BodyLimits { usual_bytes_max: usual, definitions_bytes_max: all } = BodyLimits::default();
    Ok(BodyLimits {
        usual_bytes_max: bytes(reader, "max_request_size", usual as u64, REQUEST_BYTES)?,
        definitions_bytes_max: bytes(reader, "max_definitions_size", all as u64, REQUEST_BYTES)?,
    })
}

/// `None` leaves it to the store, which knows the volume.
pub(super) fn free_disk(reader: &mut Reader<'_>) -> Reading<Option<u64>> {
    let given = reader.optional("min_free_disk", size(BUDGET_BYTES))?;
    if given.is_none() {
        reader.remark("min_free_disk", "is 1/16 of the data folder's volume, and at most 128MiB");
    }
    Ok(given)
}

fn bytes<T: TryFrom<u64>>(
    reader: &mut Reader<'_>,
    key: &'static str,
    default: u64,
    range: RangeInclusive<u64>,
) -> Reading<T> {
    reader.or(key, size_text(default), size(range))
}
