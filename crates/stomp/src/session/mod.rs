//! One STOMP connection. Any error of the client's ends it, as the specification says.

mod acknowledge;
mod connect;
mod send;
mod subscribe;

#[cfg(test)]
mod tests;

use bytes::BufMut;
use foldhash::HashMap;
use warren_core::{Answer, Command, Delivery, Error, LaneId, Limits, Name, TransactionId, Verdict};
use warren_transport::{Cause, LOGIN_BYTES_MAX, Session};

use self::subscribe::{Declared, Subscription};
use crate::codec::{Decoded, Decoder, Frame, Verb, Version, write_body, write_header};
use crate::refusal::{Refusal, Result, refusal};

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
    /// By id.
    subscriptions: HashMap<Name, Subscription>,
    /// By the name of the queue.
    declared: HashMap<Name, Declared>,
    /// Counts the batches of input.
    batch: u64,
    /// The queue behind each `/temp-queue` destination.
    temp_queues: HashMap<Name, Name>,
    transactions: HashMap<Name, TransactionId>,
    last_transaction: TransactionId,
}

pub struct Token {
    receipt: Option<Name>,
    sequel: Sequel,
}

/// What follows when a command succeeds, besides the receipt.
enum Sequel {
    Nothing,
    Connected(Box<connect::Acceptance>),
    Close,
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
            temp_queues: HashMap::default(),
            transactions: HashMap::default(),
            last_transaction: TransactionId::default(),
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
                self.refuse(&refusal("Message refused", "the broker cannot take it"), receipt, out);
            }
            (Sequel::Connected(acceptance), _) => self.accept(&acceptance, out),
            (sequel, _) => {
                if let Some(receipt) = receipt {
                    write_bodiless("RECEIPT", self.version, &[("receipt-id", receipt)], out);
                }
                if matches!(sequel, Sequel::Close) {
                    out.close();
                }
            }
        }
    }

    #[inline]
    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        self.write_message(delivery, out);
    }

    /// As on RabbitMQ, the connection and its other subscriptions go on.
    fn handle_cancelled(&mut self, _: LaneId, consumer: &str, out: &mut Output) {
        self.subscriptions.remove(consumer);
        let detail = format!("the queue of subscription '{consumer}' was deleted");
        let refusal = refusal("Server cancelled subscription", detail);
        self.write_error(&refusal, Some(("subscription", consumer)), out);
    }

    fn handle_closing(&mut self, cause: &Cause, out: &mut Output) {
        let summary = match cause {
            Cause::Unacknowledged { .. } => "precondition_failed",
            _ => "connection_forced",
        };
        self.write_error(&refusal(summary, cause), None, out);
    }

    fn write_heartbeat(&mut self, out: &mut Output) {
        out.wire.put_u8(b'\n');
        out.end_text_frame();
    }

    fn end_batch(&mut self, _: &mut Output) {
        self.batch += 1;
    }
}

impl StompSession {
    #[inline]
    fn read_frame(&mut self, input: &[u8], out: &mut Output) -> Result<usize> {
        let limits = match self.is_connected {
            true => self.limits,
            false => Limits { message_bytes_max: LOGIN_BYTES_MAX, ..self.limits },
        };
        match self.decoder.decode(input, self.version, &limits)? {
            Decoded::Incomplete => Ok(0),
            Decoded::Heartbeat(length) => Ok(length),
            Decoded::Frame(frame, length) => self.handle(&frame, out).map(|()| length),
        }
    }

    #[inline]
    fn handle(&mut self, frame: &Frame<'_>, out: &mut Output) -> Result<()> {
        self.receipt = frame.get("receipt")?.map(Name::from);
        let command = match (frame.verb, self.is_connected) {
            (Verb::Connect, false) => return self.connect(frame, out),
            (Verb::Connect, true) => return Err(refusal("Illegal command", "already connected")),
            (_, false) => {
                return Err(refusal("Illegal command", "you must log in using CONNECT first"));
            }
            (Verb::Send, _) => self.send(frame, out)?,
            (Verb::Subscribe, _) => self.subscribe(frame, out)?,
            (Verb::Unsubscribe, _) => self.unsubscribe(frame, out)?,
            (Verb::Ack | Verb::Nack, _) => self.settle(frame)?,
            (Verb::Begin, _) => self.begin(frame)?,
            (Verb::Commit, _) => Command::Commit(self.end_transaction(frame)?),
            (Verb::Abort, _) => Command::Rollback(self.end_transaction(frame)?),
            (Verb::Disconnect, _) => {
                out.wind_down(LANE, self.token(Sequel::Close));
                return Ok(());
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

    fn refuse(&self, refusal: &Refusal, receipt: Option<&str>, out: &mut Output) {
        self.write_error(refusal, receipt.map(|receipt| ("receipt-id", receipt)), out);
        out.fail(format_args!("{}: {}", refusal.summary, refusal.detail));
    }

    /// `about` is the header that says what the error concerns.
    fn write_error(&self, refusal: &Refusal, about: Option<(&str, &str)>, out: &mut Output) {
        let wire = &mut out.wire;
        wire.put_slice(b"ERROR\n");
        write_header(self.version, "message", refusal.summary, wire);
        write_header(self.version, "content-type", "text/plain", wire);
        write_header(self.version, "version", &Version::ALL.map(Version::name).join(","), wire);
        about.inspect(|(name, value)| write_header(self.version, name, value, wire));
        write_body(format!("{}\n", refusal.detail).as_bytes(), wire);
        out.end_text_frame();
    }
}

fn write_bodiless(command: &str, version: Version, headers: &[(&str, &str)], out: &mut Output) {
    out.wire.put_slice(command.as_bytes());
    out.wire.put_u8(b'\n');
    headers.iter().for_each(|(name, value)| write_header(version, name, value, &mut out.wire));
    out.wire.put_slice(b"\n\0");
    out.end_text_frame();
}
