//! A client's bytes, through its session and a real core, to a subscriber of each protocol.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use warren_amqp::AmqpSession;
use warren_core::{Broker, Timekeeper, UnixMillis};
use warren_mqtt::MqttSession;
use warren_stomp::StompSession;
use warren_transport::testing::{Harness, broker};
use warren_ws_json::JsonSession;

use crate::wires::Wire;

const MINUTE: Duration = Duration::from_mins(1);

/// Whatever one client sends, all that the broker writes is well formed, and the others keep their
/// connections. Returns how many frames the client and they have got.
pub(crate) fn play<S: Wire>(input: &[u8]) -> usize {
    let broker = broker();
    let mut bystanders = [
        bystander::<AmqpSession>(&broker),
        bystander::<MqttSession>(&broker),
        bystander::<StompSession>(&broker),
        bystander::<JsonSession>(&broker),
    ];
    let (mut client, mut written) = (Harness::<S>::new(&broker), vec![]);
    for read in S::reads(input) {
        written.extend(client.send(read));
    }
    // For what expires, is delayed or times out, and then for the will.
    let mut timekeeper = Timekeeper::new(Arc::clone(&broker));
    timekeeper.advance(UnixMillis(MINUTE.as_millis() as u64), Waker::noop());
    written.extend(client.wait(MINUTE));
    drop(client);
    timekeeper.advance(UnixMillis(2 * MINUTE.as_millis() as u64), Waker::noop());
    S::count_frames(&written) + bystanders.iter_mut().map(|count| count()).sum::<usize>()
}

/// Subscribes to every topic. The function counts what has come since.
fn bystander<S: Wire>(broker: &Arc<Broker>) -> Box<dyn FnMut() -> usize> {
    let mut client = Harness::<S>::new(broker);
    S::reads(&S::subscription()).for_each(|read| drop(client.send(read)));
    Box::new(move || {
        let count = S::count_frames(&client.receive());
        assert!(client.is_open(), "{} has lost its connection", S::PROTOCOL);
        count
    })
}
