//! What the arguments of queues, exchanges and consumers mean. Unknown ones are ignored.

mod arguments;
mod consumer;
mod deduplication;
mod exchange;
mod policy;
mod queue;

pub use self::arguments::TIME_MS_MAX;
pub(crate) use self::consumer::{ConsumerRules, StreamStart};
pub(crate) use self::deduplication::Deduplication;
pub(crate) use self::exchange::{ALTERNATE, DELAY_HEADER, ExchangeRules, HashSource, delay_of};
pub(crate) use self::policy::Policies;
pub use self::policy::{AppliedPolicies, ApplyTo, Policy, PolicyKind, Upstreams};
pub use self::queue::{KIND as QUEUE_KIND_ARGUMENT, QueueKind};
pub(crate) use self::queue::{Overflow, QueueRules, dead_letter_address};

/// The first name whose two values were not the same.
fn first_difference<const N: usize>(sameness: [(&'static str, bool); N]) -> Option<&'static str> {
    sameness.into_iter().find(|(_, is_same)| !is_same).map(|(name, _)| name)
}
