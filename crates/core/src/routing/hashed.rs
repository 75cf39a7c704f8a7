//! The rule of a consistent-hash exchange: weighted rendezvous hashing.
//!
//! The choice depends only on the names and weights that are bound, so it is the same after a
//! restart, and a binding that comes or goes moves only its own share of the keys. Changing the
//! formula would move them all.

use std::borrow::Cow;
use std::num::NonZeroU64;

use ordered_float::OrderedFloat;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Route;
use crate::rules::HashSource;
use crate::{Destination, Error, Message, Pattern, Separator, Value};

pub(crate) fn weight_of(pattern: &Pattern) -> Result<NonZeroU64, Error> {
    pattern.text.parse().map_err(|_| Error::InvalidWeight(pattern.text.clone()))
}

pub(super) fn choose<'a>(
    routes: &'a [Route],
    source: &HashSource,
    message: &Message,
) -> Option<&'a Route> {
    let key = xxh3_64(key_of(source, message).unwrap_or_default().as_bytes());
    routes.iter().max_by_key(|route| {
        let (Destination::Queue(name) | Destination::Exchange(name)) = &route.binding.destination;
        let draw = (xxh3_64_with_seed(name.as_bytes(), key) >> 11) as f64 / (1u64 << 53) as f64;
        let weight = weight_of(&route.binding.pattern).map_or(1, NonZeroU64::get);
        OrderedFloat(draw.ln() / weight as f64)
    })
}

fn key_of<'a>(source: &HashSource, message: &'a Message) -> Option<Cow<'a, str>> {
    let properties = || message.neutral_properties();
    match source {
        HashSource::Subject => Some(message.subject.written_with(Separator::Dot)),
        HashSource::Header(name) => properties().headers.get(name).map(Value::to_text),
        HashSource::CorrelationId => properties().correlation().map(crate::text_or_base64),
        HashSource::MessageId => properties().message_id.as_deref().map(Cow::Borrowed),
        HashSource::Timestamp => properties().timestamp.map(|time| time.to_string().into()),
    }
}
