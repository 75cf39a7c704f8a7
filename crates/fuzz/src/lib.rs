//! Gives each of Warren's parsers any bytes, and panics where a rule is broken. `tests/fuzz` runs
//! these functions under libFuzzer, and this crate's tests on seeded mutations of real traffic.
//!
//! Each returns a count of what it has understood, so that a test can tell that it gets somewhere.

mod callers;
mod sessions;
#[cfg(test)]
mod tests;
mod wires;

use std::sync::{Arc, LazyLock};

use tokio::runtime::{Builder, Runtime};
use warren_amqp::AmqpSession;
use warren_core::storage::Volatile;
use warren_core::{Broker, Encoding, Limits, UnixMillis};
use warren_mqtt::MqttSession;
use warren_stomp::StompSession;
use warren_ws_json::JsonSession;

pub use self::callers::callers;

static ENCODINGS: LazyLock<Vec<&Encoding>> = LazyLock::new(|| {
    let all: [&[_]; 5] = [
        &warren_core::ENCODINGS,
        &warren_amqp::ENCODINGS,
        &warren_mqtt::ENCODINGS,
        &warren_stomp::ENCODINGS,
        &warren_ws_json::ENCODINGS,
    ];
    all.concat()
});

pub fn amqp(input: &[u8]) -> usize {
    sessions::play::<AmqpSession>(input)
}

pub fn mqtt(input: &[u8]) -> usize {
    sessions::play::<MqttSession>(input)
}

pub fn stomp(input: &[u8]) -> usize {
    sessions::play::<StompSession>(input)
}

pub fn json(input: &[u8]) -> usize {
    sessions::play::<JsonSession>(input)
}

/// The frames of a segment, a checkpoint or a Raft log.
pub fn records(input: &[u8]) -> usize {
    warren_store::fuzzing::read_records(input, &ENCODINGS)
}

/// What one node of a cluster sends another.
pub fn nodes(input: &[u8]) -> usize {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let store = Arc::new(Volatile::default());
        Broker::for_cluster(Limits::default(), store, &ENCODINGS, UnixMillis::default());
        Builder::new_current_thread().enable_time().build().expect("it needs no thread")
    });
    RUNTIME.block_on(warren_cluster::fuzzing::read_link(input))
}

/// As reads might bring it: whole, or in pieces of a size that its length chooses.
fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.chunks([usize::MAX, 7, 61, 509][input.len() % 4])
}
