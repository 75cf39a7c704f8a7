//! The contract between a link and an adapter that calls another broker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use warren_core::{Answer, Command, Message, Name, UnixMillis};

/// A [`Session`](crate::Session) the other way round: the core's commands become a client's bytes.
/// It owns no socket and reads no clock.
pub trait Caller: Send {
    /// Handles the frame at the start of `input` and returns its length, or 0 if it is not all
    /// there. An error ends the connection.
    fn handle_frame(
        &mut self,
        input: &[u8],
        now: UnixMillis,
        dialogue: &mut Dialogue,
    ) -> Result<usize, Complaint>;

    /// Only after the greeting. A publish gets a receipt, a settlement nothing, and any other
    /// command an answer.
    fn handle_command(&mut self, command: Command, now: UnixMillis, dialogue: &mut Dialogue);

    /// How often each end gives a sign of life, if they do.
    fn heartbeat(&self) -> Option<Duration>;

    fn write_heartbeat(&mut self, dialogue: &mut Dialogue);

    /// The dialogue is over once the other broker has taken in all that came before.
    fn take_leave(&mut self, dialogue: &mut Dialogue);
}

/// What is still to be sent to a broker, and what it has said that nobody has acted on.
#[derive(Default)]
pub struct Dialogue {
    pub wire: BytesMut,
    /// Once the login has succeeded.
    pub greeting: Option<Greeting>,
    pub answers: VecDeque<Result<Answer, Complaint>>,
    /// In the order of the publishes.
    pub receipts: VecDeque<Receipt>,
    /// Why it takes no publishes just now.
    pub blockage: Option<String>,
    pub is_over: bool,
    deliveries: VecDeque<Delivered>,
    delivery_bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Greeting {
    /// What the broker calls itself, if it says.
    pub name: Option<Name>,
    /// Whether it sends a subscriber that subscriber's own messages.
    pub echoes: bool,
    /// Whether it has kept a session, with its subscriptions.
    pub is_resumed: bool,
}

#[derive(Debug)]
pub struct Delivered {
    /// `None` if it is not to be settled.
    pub tag: Option<u64>,
    pub redelivered: bool,
    /// Whether it is sent because it was retained, or is to be retained.
    pub retain: bool,
    pub message: Arc<Message>,
}

/// What became of a publish.
#[derive(Clone, Debug, PartialEq)]
pub enum Receipt {
    Taken,
    /// Another try may succeed.
    Refused(Box<str>),
    /// No try will, until somebody changes a permission or a limit.
    Rejected(Box<str>),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Complaint {
    /// A queue or an exchange does not exist.
    #[error("{0}")]
    NotFound(String),
    #[error("the broker does not speak this version of the protocol")]
    WrongVersion,
    /// The broker has ended the connection, perhaps for what it was last sent.
    #[error("{0}")]
    HungUp(String),
    #[error("{0}")]
    Other(String),
}

impl Complaint {
    pub fn of(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }
}

impl Dialogue {
    pub fn deliver(&mut self, delivered: Delivered) {
        self.delivery_bytes += delivered.message.footprint();
        self.deliveries.push_back(delivered);
    }

    pub fn take_delivery(&mut self) -> Option<Delivered> {
        self.deliveries.pop_front().inspect(|it| self.delivery_bytes -= it.message.footprint())
    }

    /// Of the deliveries that wait.
    pub fn delivery_bytes(&self) -> usize {
        self.delivery_bytes
    }

    /// Drops the deliveries that are not to be settled, and counts them.
    pub fn shed_unassured(&mut self) -> usize {
        let before = self.deliveries.len();
        self.deliveries.retain(|it| it.tag.is_some());
        self.delivery_bytes = self.deliveries.iter().map(|it| it.message.footprint()).sum();
        before - self.deliveries.len()
    }
}

/// Puts receipts that come in any order into that of their publishes, which count from 1.
#[derive(Default)]
pub struct ReceiptOrder {
    passed: u64,
    awaited: VecDeque<Option<Receipt>>,
}

impl ReceiptOrder {
    /// Returns the number of another publish.
    pub fn expect(&mut self) -> u64 {
        self.awaited.push_back(None);
        self.passed + self.awaited.len() as u64
    }

    /// For those of these publishes that have none yet.
    pub fn note(&mut self, (first, last): (u64, u64), receipt: &Receipt, dialogue: &mut Dialogue) {
        let count_through = |number: u64| number.saturating_sub(self.passed) as usize;
        let meant = self.awaited.iter_mut().take(count_through(last));
        for slot in meant.skip(count_through(first.saturating_sub(1))) {
            slot.get_or_insert_with(|| receipt.clone());
        }
        while let Some(Some(receipt)) = self.awaited.pop_front_if(|slot| slot.is_some()) {
            self.passed += 1;
            dialogue.receipts.push_back(receipt);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipts_leave_in_the_order_of_their_publishes() {
        let (mut order, mut dialogue) = (ReceiptOrder::default(), Dialogue::default());
        assert_eq!([(); 4].map(|()| order.expect()), [1, 2, 3, 4]);
        let refused = Receipt::Refused("full".into());
        order.note((2, 2), &refused, &mut dialogue);
        order.note((9, 9), &Receipt::Taken, &mut dialogue);
        assert!(dialogue.receipts.is_empty(), "the first is still awaited");
        order.note((0, 3), &Receipt::Taken, &mut dialogue);
        order.note((1, 1), &refused, &mut dialogue);
        assert_eq!(dialogue.receipts, [Receipt::Taken, refused, Receipt::Taken]);
    }
}
