//! The core's answers, as frames.

use bytes::BytesMut;
use warren_core::{Answer, Command, Error, Fetched, LaneId, Message, Name, Separator, Verdict};

use super::{AmqpSession, CONNECTION, Output};
use crate::codec::frame::write_method;
use crate::codec::method::{Method, MethodId};
use crate::delivery::{Remarks, write_content};
use crate::exception::{Exception, NO_ROUTE, NOT_ALLOWED};

pub struct Token {
    /// The method to blame if the command fails.
    pub(super) cause: MethodId,
    pub(super) reply: Reply,
}

/// What to say when a command succeeds.
pub(super) enum Reply {
    Nothing,
    With(&'static Method<'static>),
    /// The same, for a command that paused the input.
    Resume(&'static Method<'static>),
    LoggedIn,
    QueueDeclared,
    RequesterFound(Name),
    QueuePurged,
    QueueDeleted,
    Consuming(Name),
    Cancelled(Name),
    Fetched,
    Published {
        confirm: Option<u64>,
    },
    Committed,
    Renewed,
    ChannelClosed,
    ConnectionClosed,
    Raise(Box<Exception>),
}

impl From<Reply> for Token {
    fn from(reply: Reply) -> Self {
        Self { cause: MethodId::default(), reply }
    }
}

/// A confirm that waits to see whether the next one can cover it. Verdicts come in order, and a
/// nack releases it first, so it never covers a message that was refused.
pub(super) struct HeldConfirm {
    channel: u16,
    tag: u64,
    multiple: bool,
}

impl AmqpSession {
    #[inline]
    pub(super) fn reply(
        &mut self,
        channel: u16,
        token: Token,
        result: Result<Answer, Error>,
        out: &mut Output,
    ) {
        match (token.reply, result) {
            (Reply::Published { confirm }, Ok(Answer::Published(verdict))) => {
                self.give_verdict(channel, confirm, verdict, out);
            }
            (reply, Ok(answer)) => {
                self.release_confirm(out);
                self.write_reply(channel, reply, answer, out);
            }
            (reply, Err(error)) => {
                self.release_confirm(out);
                let exception = match reply {
                    Reply::Renewed => NOT_ALLOWED.because(error),
                    _ => error.into(),
                };
                self.close_for(channel, &exception.caused_by(token.cause), out);
                // The lane stays stopped until this, which comes after all that is to be dropped.
                out.tell(LaneId(channel), Command::CloseLane, Reply::Nothing.into());
                if matches!(reply, Reply::ChannelClosed) {
                    self.write_reply(channel, reply, Answer::Done, out);
                }
            }
        }
    }

    pub(super) fn release_confirm(&mut self, out: &mut Output) {
        if let Some(HeldConfirm { channel, tag, multiple }) = self.held_confirm.take() {
            write_method(channel, &Method::BasicAck { tag, multiple }, &mut out.wire);
        }
    }

    /// Writes the method that `write_opening` makes of the exchange and key, and then the content,
    /// cut to this client's frame size.
    #[inline]
    pub(super) fn write_message(
        &self,
        channel: u16,
        message: &Message,
        remarks: Remarks,
        out: &mut Output,
        write_opening: impl FnOnce(&str, &str, &mut BytesMut),
    ) {
        let wire = &mut out.wire;
        write_opening(&message.exchange, &message.subject.written_with(Separator::Dot), wire);
        write_content(channel, message, remarks, self.frame_max, wire);
    }

    #[inline]
    fn give_verdict(
        &mut self,
        channel: u16,
        confirm: Option<u64>,
        verdict: Verdict,
        out: &mut Output,
    ) {
        if let Verdict::Returned(message) = &verdict {
            self.write_return(channel, message, out);
        }
        let Some(tag) = confirm else { return };
        match (&mut self.held_confirm, verdict) {
            (_, Verdict::Refused) => {
                self.release_confirm(out);
                let nack = Method::BasicNack { tag, multiple: false, requeue: false };
                write_method(channel, &nack, &mut out.wire);
            }
            (Some(held), _) if held.channel == channel => (held.tag, held.multiple) = (tag, true),
            _ => {
                self.release_confirm(out);
                self.held_confirm = Some(HeldConfirm { channel, tag, multiple: false });
            }
        }
    }

    /// Clients take a return to be about the first message that is not confirmed yet.
    fn write_return(&mut self, channel: u16, message: &Message, out: &mut Output) {
        self.release_confirm(out);
        self.write_message(channel, message, Remarks::default(), out, |exchange, key, wire| {
            let (code, text) = (NO_ROUTE.0, NO_ROUTE.1);
            write_method(channel, &Method::BasicReturn { code, text, exchange, key }, wire);
        });
    }

    fn write_reply(&mut self, channel: u16, reply: Reply, answer: Answer, out: &mut Output) {
        let method = match (&reply, &answer) {
            (Reply::Nothing, _) => return,
            (Reply::With(method), _) => (*method).clone(),
            (Reply::Resume(method), _) => {
                out.resume();
                (*method).clone()
            }
            (Reply::LoggedIn, _) => {
                out.resume();
                self.offer_terms()
            }
            (Reply::Renewed, _) => {
                out.resume();
                Method::ConnectionUpdateSecretOk {}
            }
            (Reply::QueueDeclared, Answer::Queue { name, messages, consumers }) => {
                let (messages, consumers) = (count(*messages), count(*consumers));
                Method::QueueDeclareOk { queue: name, messages, consumers }
            }
            (Reply::RequesterFound(queue), _) => {
                Method::QueueDeclareOk { queue, messages: 0, consumers: 1 }
            }
            (Reply::QueuePurged, &Answer::Removed(messages)) => {
                Method::QueuePurgeOk { messages: count(messages) }
            }
            (Reply::QueueDeleted, &Answer::Removed(messages)) => {
                Method::QueueDeleteOk { messages: count(messages) }
            }
            (Reply::Consuming(consumer), _) => Method::BasicConsumeOk { consumer },
            (Reply::Cancelled(consumer), _) => Method::BasicCancelOk { consumer },
            (Reply::Fetched, Answer::Fetched(None)) => Method::BasicGetEmpty { reserved: "" },
            (Reply::Fetched, Answer::Fetched(Some(fetched))) => {
                let &Fetched { tag, redelivered, stamp, ref message, ref marks, remaining } =
                    fetched;
                let remarks = Remarks { stamp, is_retained: marks.is_retained() };
                return self.write_message(
                    channel,
                    message,
                    remarks,
                    out,
                    |exchange, key, wire| {
                        let messages = count(remaining);
                        let get_ok =
                            Method::BasicGetOk { tag, redelivered, exchange, key, messages };
                        write_method(channel, &get_ok, wire);
                    },
                );
            }
            (Reply::Committed, Answer::Committed { returned }) => {
                returned.iter().for_each(|message| self.write_return(channel, message, out));
                Method::TxCommitOk {}
            }
            (Reply::ChannelClosed, _) => {
                self.channels.remove(&channel);
                out.resume();
                Method::ChannelCloseOk {}
            }
            (Reply::ConnectionClosed, _) => {
                // Go's client takes an end that comes with the answer for a fault.
                out.await_hang_up();
                Method::ConnectionCloseOk {}
            }
            (Reply::Raise(exception), _) => return self.close_for(channel, exception, out),
            (_, answer) => unreachable!("{answer:?} does not fit the command that it answers"),
        };
        write_method(channel, &method, &mut out.wire);
    }

    fn close_for(&mut self, number: u16, exception: &Exception, out: &mut Output) {
        if number == CONNECTION || !exception.is_soft() {
            write_connection_close(exception, out);
            return out.fail(&exception.text);
        }
        if let Some(channel) = self.channels.get_mut(&number)
            && !channel.is_close_sent()
        {
            channel.note_close_sent();
            let &Exception { code, ref text, cause } = exception;
            write_method(number, &Method::ChannelClose { code, text, cause }, &mut out.wire);
        }
    }
}

pub(super) fn write_connection_close(exception: &Exception, out: &mut Output) {
    let &Exception { code, ref text, cause } = exception;
    write_method(CONNECTION, &Method::ConnectionClose { code, text, cause }, &mut out.wire);
}

fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
