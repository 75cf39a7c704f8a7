use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::BytesMut;
use warren_core::{Arrival, Broker, Client, Peer};

use crate::adapter::Adapter;
use crate::{Output, Session};

/// Stands in for the driver. Everything happens within the call that causes it.
pub struct Harness<S: Session> {
    adapter: Adapter<S>,
    client: Option<Client<S::Token>>,
    input: BytesMut,
}

impl<S: Session> Harness<S> {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            adapter: Adapter::new(*broker.limits(), Output::new(false)),
            client: Some(Client::new(Arc::clone(broker), Arrival::within_process(S::PROTOCOL))),
            input: BytesMut::new(),
        }
    }

    /// Gives the session bytes from its client, and returns all that it writes.
    pub fn send(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.input.extend_from_slice(bytes);
        self.receive()
    }

    /// Lets time pass for the session's alarm, and returns all that it writes.
    pub fn wait(&mut self, time: Duration) -> Vec<u8> {
        self.adapter.set_instant(self.adapter.out.instant + time);
        self.receive()
    }

    /// Returns all that the session has to write.
    pub fn receive(&mut self) -> Vec<u8> {
        let mut written = vec![];
        while let Some(client) = &mut self.client {
            let has_unseen_input =
                !self.input.is_empty() && self.adapter.handle_bytes(&mut self.input);
            client.advance(&mut self.adapter, Waker::noop());
            self.adapter.session.end_batch(&mut self.adapter.out);
            written.extend_from_slice(&self.adapter.out.wire.split());
            client.note_flushed();
            let can_go_on = has_unseen_input && self.adapter.out.takes_input();
            if !self.adapter.is_open() {
                self.client = None;
            } else if client.park(&mut self.adapter, Waker::noop()) && !can_go_on {
                break;
            }
        }
        written
    }

    pub fn is_open(&self) -> bool {
        self.client.is_some()
    }
}
