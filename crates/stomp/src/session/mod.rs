//! One STOMP connection.
//!
//! A frame is checked whole before it has any effect, since the connection may outlive its refusal.

mod acknowledge;
mod connect;
mod declare;
mod send;
mod subscribe;
mod transaction;

#[cfg(test)]
mod tests;

use bytes::BufMut;
use foldhash::HashMap;
use warren_core::{Answer, Command, Delivery, Error, LaneId, Limits, Name, Verdict};
use warren_transport::{Cause, LOGIN_BYTES_MAX, Session};

use self::declare::Declared;
use self::send::Address;
use self::subscribe::Subscription;
use self::transaction::{Transaction, Transactions};
use crate::codec::{Decoded, Decoder, Frame, Verb, Version, write_body, write_header};
use crate::refusal::{Refusal, Result};

type Output = warren_transport::Output<Token>;

const LANE: LaneId = LaneId(0);

pub struct StompSession {
    limits: Limits,
    decoder: Decoder,
    version: Version,
    is_connected: bool,
    /// Makes message ids differ from those of other connections.
    id: Name,
    /// The receipt that the frame being handled asks for.
    receipt: Option<Name>,
    /// By label.
    subscriptions: HashMap<Name, Subscription>,
    /// By the name of the queue.
    declared: HashMap<Name, Declared>,
    /// Counts the batches of input.
    batch: u64,
    /// Of the frame before, if that was a SEND in this batch.
    last_address: Option<Address>,
    /// The queue behind each `/temp-queue` destination.
    temp_queues: HashMap<Name, Name>,
    transactions: Transactions,
}

pub struct Token {
    receipt: Option<Name>,
    sequel: Sequel,
}

/// What follows when a command succeeds, besides the receipt.
enum Sequel {
    Nothing,
    Connected(Box<connect::Acceptance>),
    Committed(Box<Transaction>),
    Close,
    /// An ERROR instead of the receipt.
    Skip(Box<Refusal>),
    /// The same, and then the end.
    Refuse(Box<Refusal>),
}

impl Session for StompSession {
    type Token = Token;

    const PROTOCOL: &'static str = "STOMP";
    const FAILURE_STOPS_LANE: bool = true;

    fn new(limits: Limits) -> Self {
        Self {
            limits,
            decoder: Decoder::default(),
            version: Version::V1_0,
            is_connected: false,
            id: Name::default(),
            receipt: None,
            subscriptions: HashMap::default(),
            declared: HashMap::default(),
            batch: 0,
            last_address: None,
            temp_queues: HashMap::default(),
            transactions: Transactions::default(),
        }
    }

    #[inline]
    fn handle_frame(&mut self, input: &[u8], out: &mut Output) -> usize {
        self.receipt = None;
        self.read_frame(input, out).unwrap_or_else(|refusal| {
            out.wind_down(LANE, self.token(Sequel::Refuse(refusal)));
            input.len()
        })
    }

    fn handle_answer(
        &mut self,
        _: LaneId,
        Token { receipt, sequel }: Token,
        result: std::result::Result<Answer, Error>,
        out: &mut Output,
    ) {
        let receipt = receipt.as_deref();
        match (sequel, result) {
            (_, Err(error)) => self.refuse(&Box::from(error), receipt, out),
            (Sequel::Refuse(refusal), _) => self.refuse(&refusal, receipt, out),
            (_, Ok(Answer::Published(Verdict::Refused))) => {
                self.refuse(&Refusal::MessageRefused, receipt, out);
            }
            (Sequel::Skip(refusal), _) => {
                self.write_error(&refusal, receipt.map(|it| ("receipt-id", it)), out);
            }
            (Sequel::Connected(acceptance), _) => self.accept(&acceptance, out),
            (Sequel::Nothing, _) => self.write_receipts(receipt, out),
            (Sequel::Committed(transaction), _) => {
                self.write_receipts(receipt.into_iter().chain(transaction.receipts()), out);
            }
            (Sequel::Close, _) => {
                self.write_receipts(receipt, out);
                out.close();
            }
        }
    }

    #[inline]
    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        self.write_message(delivery, out);
    }

    fn handle_cancelled(&mut self, _: LaneId, consumer: &str, out: &mut Output) {
        self.lose_subscription(consumer, out);
    }

    fn handle_closing(&mut self, cause: &Cause, out: &mut Output) {
        self.write_error(&cause.into(), None, out);
    }

    fn write_heartbeat(&mut self, out: &mut Output) {
        out.wire.put_u8(b'\n');
        out.end_text_frame();
    }

    fn end_batch(&mut self, _: &mut Output) {
        (self.batch, self.last_address) = (self.batch + 1, None);
    }
}

impl StompSession {
    /// An error ends the connection.
    #[inline]
    fn read_frame(&mut self, input: &[u8], out: &mut Output) -> Result<usize> {
        let limits = match self.is_connected {
            true => self.limits,
            // Or a web page could have a browser post frames to a broker on its machine.
            false if Verb::is_unknown_in(input) => return Err(Refusal::NotConnected.into()),
            false => Limits {
                message_bytes_max: LOGIN_BYTES_MAX,
                properties_bytes_max: LOGIN_BYTES_MAX as u32,
                ..self.limits
            },
        };
        let mut frame = Frame::default();
        let length = match self.decoder.decode(input, self.version, &limits, &mut frame)? {
            Decoded::Incomplete => return Ok(0),
            Decoded::Heartbeat(length) => return Ok(length),
            Decoded::Frame(length) => length,
        };
        if let Err(refusal) = self.handle(&mut frame, out) {
            if refusal.ends_connection() || frame.verb == Verb::Connect {
                return Err(refusal);
            }
            out.ask(LANE, Command::Barrier, self.token(Sequel::Skip(refusal)));
        }
        Ok(length)
    }

    #[inline]
    fn handle(&mut self, frame: &mut Frame<'_>, out: &mut Output) -> Result<()> {
        if self.is_connected && self.version == Version::V1_0 {
            frame.drop_padding();
        }
        self.receipt = frame.id("receipt")?.map(Name::from);
        if frame.verb != Verb::Send {
            self.last_address = None;
        }
        let command = match (frame.verb, self.is_connected) {
            (Verb::Connect, false) => return self.connect(frame, out),
            (Verb::Connect, true) => return Err(Refusal::AlreadyConnected.into()),
            (_, false) => return Err(Refusal::NotConnected.into()),
            (Verb::Send, _) => self.send(frame, out)?,
            (Verb::Subscribe, _) => self.subscribe(frame, out)?,
            (Verb::Unsubscribe, _) => self.unsubscribe(frame, out)?,
            (Verb::Ack | Verb::Nack, _) => self.settle(frame)?,
            (Verb::Begin, _) => self.transactions.begin(frame, self.limits.transactions_max)?,
            (Verb::Abort, _) => Command::Rollback(self.transactions.end(frame)?.id),
            (Verb::Commit, _) => {
                let transaction = Box::new(self.transactions.end(frame)?);
                let commit = Command::Commit(transaction.id);
                out.ask(LANE, commit, self.token(Sequel::Committed(transaction)));
                return Ok(());
            }
            (Verb::Disconnect, _) => {
                out.wind_down(LANE, self.token(Sequel::Close));
                return Ok(());
            }
            (Verb::Unknown, _) => {
                let command = String::from_utf8_lossy(frame.command);
                return Err(Refusal::BadCommand(command.into()).into());
            }
        };
        out.request(LANE, command, self.token(Sequel::Nothing), self.receipt.is_none());
        Ok(())
    }

    /// A command that a frame needs before the one that its receipt waits for.
    fn prepare(&self, command: Command, out: &mut Output) {
        out.tell(LANE, command, self.token(Sequel::Nothing));
    }

    #[inline]
    fn token(&self, sequel: Sequel) -> Token {
        Token { receipt: self.receipt.clone(), sequel }
    }

    #[inline]
    fn write_receipts<'r>(&self, receipts: impl IntoIterator<Item = &'r str>, out: &mut Output) {
        for receipt in receipts {
            write_bodiless("RECEIPT", self.version, &[("receipt-id", receipt)], out);
        }
    }

    fn refuse(&self, refusal: &Refusal, receipt: Option<&str>, out: &mut Output) {
        self.write_error(refusal, receipt.map(|receipt| ("receipt-id", receipt)), out);
        let text = refusal.to_string();
        out.fail(format_args!("{}: {}", refusal.summary(), refusal.detail().unwrap_or(&text)));
    }

    /// `about` is the header that says what the error concerns.
    fn write_error(&self, refusal: &Refusal, about: Option<(&str, &str)>, out: &mut Output) {
        let wire = &mut out.wire;
        wire.put_slice(b"ERROR\n");
        write_header(self.version, "message", refusal.summary(), wire);
        write_header(self.version, "content-type", "text/plain", wire);
        write_header(self.version, "version", &Version::ALL.map(Version::name).join(","), wire);
        about.inspect(|(name, value)| write_header(self.version, name, value, wire));
        refusal.detail().inspect(|detail| write_header(self.version, "detail", detail, wire));
        write_body(refusal.to_string().as_bytes(), wire);
        out.end_text_frame();
    }
}

fn write_bodiless(command: &str, version: Version, headers: &[(&str, &str)], out: &mut Output) {
    out.wire.put_slice(command.as_bytes());
    out.wire.put_u8(b'\n');
    headers.iter().for_each(|(name, value)| write_header(version, name, value, &mut out.wire));
    write_body(&[], &mut out.wire);
    out.end_text_frame();
}
