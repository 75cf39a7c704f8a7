use sha2::{Digest, Sha256};

use super::arguments::{Arguments, COUNT_MAX, InvalidArgument, TIME_MS_MAX};
use super::first_difference;
use crate::storage::Key;
use crate::{Message, Name, UnixMillis, Value};

pub(super) const SWITCH: &str = "x-message-deduplication";
/// The header that holds a message's key, and the argument that names another such header.
const HEADER: &str = "x-deduplication-header";
const CACHE_SIZE: &str = "x-cache-size";
/// An argument, and a header that overrides it.
const CACHE_TTL: &str = "x-cache-ttl";

const DEFAULT_CACHE_SIZE: u64 = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Deduplication {
    header: Name,
    /// Without a cache, a key is remembered for as long as its message is in the queue.
    pub(crate) cache_size: Option<u64>,
    cache_ttl_ms: Option<u64>,
}

impl Deduplication {
    pub(super) fn read(arguments: Arguments<'_>) -> Result<Self, InvalidArgument> {
        let cache_ttl_ms = arguments.integer(CACHE_TTL, 1..=TIME_MS_MAX)?;
        let cache_size = arguments.integer(CACHE_SIZE, 1..=COUNT_MAX)?;
        let header = arguments.text(HEADER)?.unwrap_or(HEADER.into());
        let read = Self { header, cache_size, cache_ttl_ms };
        Ok(if cache_ttl_ms.is_some() { read.with_cache() } else { read })
    }

    pub(super) fn with_cache(self) -> Self {
        Self { cache_size: self.cache_size.or(Some(DEFAULT_CACHE_SIZE)), ..self }
    }

    pub(super) fn difference(ours: &Option<Self>, theirs: &Option<Self>) -> Option<&'static str> {
        let (Some(ours), Some(theirs)) = (ours, theirs) else {
            return (ours != theirs).then_some(SWITCH);
        };
        first_difference([
            (HEADER, ours.header == theirs.header),
            (CACHE_TTL, ours.cache_ttl_ms == theirs.cache_ttl_ms),
            (CACHE_SIZE, ours.cache_size == theirs.cache_size),
        ])
    }

    /// The digest is of the header's text, so that `7` and `"7"` from two protocols are one key.
    pub(crate) fn key_of(&self, message: &Message) -> Option<Key> {
        let value = message.neutral_properties().headers.get(&self.header)?;
        let digest = (*value != Value::Void).then(|| Sha256::digest(&*value.to_text()))?;
        digest.first_chunk().copied().map(Key)
    }

    /// When the cache forgets the key of a message that arrives now.
    pub(crate) fn expiry(&self, message: &Message, now: UnixMillis) -> UnixMillis {
        let own = message.neutral_properties().headers.get(CACHE_TTL).and_then(Value::as_millis);
        own.or(self.cache_ttl_ms).map_or(UnixMillis::NEVER, |ttl| now.after(ttl))
    }
}
