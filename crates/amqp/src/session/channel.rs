//! A channel's methods, as commands for the core.

use warren_core::{
    AckMode, Command, Consume, DeclareQueue, GeneratedName, LaneId, LaneMode, Name, Outcome,
    QueueName, Selection, Settle, TransactionId,
};

use super::content::Content;
use super::declare::translate_exchange_method;
use super::reply::{Reply, Token};
use super::{Handled, Output};
use crate::codec::method::{Method, MethodId};
use crate::exception::{
    COMMAND_INVALID, Exception, NOT_IMPLEMENTED, PRECONDITION_FAILED, UNEXPECTED_FRAME,
};
use crate::publication::DIRECT_REPLY_TO;

/// A command, what to say when it is done, and whether the client asked for no reply.
pub(super) type Translation = (Command, Reply, bool);
pub(super) type Translated = Result<Translation, Box<Exception>>;

pub(super) struct Channel {
    pub(super) lane: LaneId,
    state: State,
    pub(super) mode: Mode,
    pub(super) content: Content,
    pub(super) direct_reply: Option<DirectReply>,
    /// For consumers that start from now on.
    prefetch: u16,
    shares_prefetch: bool,
    /// What an empty queue name stands for.
    pub(super) last_queue: Name,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// An exception is on its way to the client. Until it closes, what it sends is dropped.
    Failed,
    CloseSent,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Plain,
    Confirming { published: u64 },
    Transactional,
}

pub(super) struct DirectReply {
    pub(super) queue: Name,
    consumer: Name,
}

impl Channel {
    pub(super) fn new(number: u16, shares_prefetch: bool) -> Self {
        Self {
            lane: LaneId(number),
            state: State::Open,
            mode: Mode::Plain,
            content: Content::default(),
            direct_reply: None,
            prefetch: 0,
            shares_prefetch,
            last_queue: Name::default(),
        }
    }

    #[inline]
    pub(super) fn is_listening(&self) -> bool {
        self.state == State::Open
    }

    pub(super) fn is_close_sent(&self) -> bool {
        self.state == State::CloseSent
    }

    pub(super) fn stop_listening(&mut self) {
        (self.state, self.content) = (State::Failed, Content::default());
    }

    pub(super) fn note_close_sent(&mut self) {
        (self.state, self.content) = (State::CloseSent, Content::default());
    }

    #[inline]
    pub(super) fn transaction(&self) -> Option<TransactionId> {
        (self.mode == Mode::Transactional).then(TransactionId::default)
    }

    #[inline]
    pub(super) fn handle_method(&mut self, method: Method<'_>, out: &mut Output) -> Handled {
        let cause = method.id();
        let (command, reply, quiet) = match method {
            Method::ChannelClose { .. } => {
                // The number is free for another channel only once this is answered.
                out.pause();
                (Command::CloseLane, Reply::ChannelClosed, false)
            }
            _ if !self.is_listening() => return Ok(()),
            _ if self.content.is_awaited() => {
                return Err(UNEXPECTED_FRAME.because("expected content, got a method"));
            }
            Method::BasicPublish { immediate: true, .. } => {
                return Err(NOT_IMPLEMENTED.because("immediate=true"));
            }
            Method::BasicPublish { exchange, key, mandatory, .. } => {
                self.content.announce(exchange, key, mandatory);
                return Ok(());
            }
            Method::BasicAck { tag, multiple } => self.settle(tag, multiple, Outcome::Accept),
            Method::BasicReject { tag, requeue } => {
                self.settle(tag, false, Outcome::Requeue.if_requeued(requeue))
            }
            // RabbitMQ 4.3 counts a reject as a failure, and a nack not.
            Method::BasicNack { tag, multiple, requeue } => {
                self.settle(tag, multiple, Outcome::Release.if_requeued(requeue))
            }
            _ => match cause {
                MethodId(40, _) => translate_exchange_method(method)?,
                MethodId(50, _) => self.translate_queue_method(method)?,
                MethodId(60, _) => self.translate_basic_method(method, out)?,
                _ => self.translate_mode_method(method)?,
            },
        };
        out.request(self.lane, command, Token { cause, reply }, quiet);
        Ok(())
    }

    #[inline]
    fn settle(&self, tag: u64, multiple: bool, outcome: Outcome) -> Translation {
        let deliveries = match (tag, multiple) {
            (_, false) => Selection::One(tag),
            (0, true) => Selection::All,
            (_, true) => Selection::UpTo(tag),
        };
        let settle = Settle { deliveries, outcome, transaction: self.transaction() };
        (Command::Settle(settle), Reply::Nothing, true)
    }

    fn translate_basic_method(&mut self, method: Method<'_>, out: &mut Output) -> Translated {
        let qos_ok = Reply::With(&Method::BasicQosOk {});
        Ok(match method {
            Method::BasicQos { prefetch_size: size @ 1.., .. } => {
                return Err(NOT_IMPLEMENTED.because(format!("prefetch_size!=0 ({size})")));
            }
            Method::BasicQos { prefetch_count, global, .. } if global || self.shares_prefetch => {
                (Command::SharePrefetch(prefetch_count.into()), qos_ok, false)
            }
            Method::BasicQos { prefetch_count, .. } => {
                self.prefetch = prefetch_count;
                out.tell(self.lane, self.show_mode(), Reply::Nothing.into());
                // RabbitMQ lifts the channel's shared limit too.
                (Command::SharePrefetch(0), qos_ok, false)
            }
            Method::BasicConsume {
                queue, consumer, no_ack, exclusive, no_wait, arguments, ..
            } => {
                let label = match consumer {
                    "" => GeneratedName::with_prefix("amq.ctag-").name(),
                    _ => consumer.into(),
                };
                let queue = match queue {
                    DIRECT_REPLY_TO => self.declare_reply_queue(&label, no_ack, out)?,
                    _ => self.queue_name(queue)?,
                };
                let acks = if no_ack { AckMode::Never } else { AckMode::Always };
                let (prefetch, reply) = (self.prefetch.into(), Reply::Consuming(label.clone()));
                let arguments = arguments.decode();
                let consume =
                    Consume { prefetch, exclusive, arguments, ..Consume::new(queue, label, acks) };
                (Command::Consume(Box::new(consume)), reply, no_wait)
            }
            Method::BasicCancel { consumer, no_wait } => {
                self.direct_reply.take_if(|reply| reply.consumer == consumer);
                (Command::Cancel(consumer.into()), Reply::Cancelled(consumer.into()), no_wait)
            }
            // Some clients answer the broker's cancel notice, although it asks them not to.
            Method::BasicCancelOk { .. } => (Command::Barrier, Reply::Nothing, true),
            Method::BasicGet { queue, no_ack, .. } => {
                let fetch = Command::Fetch { queue: self.queue_name(queue)?, needs_ack: !no_ack };
                (fetch, Reply::Fetched, false)
            }
            Method::BasicRecover { requeue } | Method::BasicRecoverAsync { requeue } => {
                if !requeue {
                    return Err(NOT_IMPLEMENTED.because("requeue=false"));
                }
                let (deliveries, outcome) = (Selection::All, Outcome::Release);
                let settle = Command::Settle(Settle { deliveries, outcome, transaction: None });
                let is_async = matches!(method, Method::BasicRecoverAsync { .. });
                (settle, Reply::With(&Method::BasicRecoverOk {}), is_async)
            }
            _ => return Err(not_for_a_broker()),
        })
    }

    fn translate_mode_method(&mut self, method: Method<'_>) -> Translated {
        let refuse = |detail| Err(PRECONDITION_FAILED.because(detail));
        let (command, reply): (_, &Method<'_>) = match (&method, self.mode) {
            (Method::ConfirmSelect { .. }, Mode::Transactional) => {
                return refuse("cannot switch from tx to confirm mode");
            }
            (&Method::ConfirmSelect { no_wait }, mode) => {
                if mode == Mode::Plain {
                    self.mode = Mode::Confirming { published: 0 };
                }
                return Ok((self.show_mode(), Reply::With(&Method::ConfirmSelectOk {}), no_wait));
            }
            (Method::TxSelect {}, Mode::Confirming { .. }) => {
                return refuse("cannot switch from confirm to tx mode");
            }
            (Method::TxSelect {}, _) => {
                self.mode = Mode::Transactional;
                (self.show_mode(), &Method::TxSelectOk {})
            }
            (Method::TxCommit {}, Mode::Transactional) => {
                return Ok((Command::Commit(TransactionId::default()), Reply::Committed, false));
            }
            (Method::TxRollback {}, Mode::Transactional) => {
                (Command::Rollback(TransactionId::default()), &Method::TxRollbackOk {})
            }
            (Method::TxCommit {} | Method::TxRollback {}, _) => {
                return refuse("channel is not transactional");
            }
            (Method::ChannelFlow { active: true }, _) => {
                (Command::Barrier, &Method::ChannelFlowOk { active: true })
            }
            (Method::ChannelFlow { active: false }, _) => {
                return Err(NOT_IMPLEMENTED.because("active=false"));
            }
            (Method::AccessRequest { .. }, _) => {
                (Command::Barrier, &Method::AccessRequestOk { ticket: 1 })
            }
            _ => return Err(not_for_a_broker()),
        };
        Ok((command, Reply::With(reply), false))
    }

    fn show_mode(&self) -> Command {
        Command::OpenLane(LaneMode {
            confirms: matches!(self.mode, Mode::Confirming { .. }),
            is_transactional: self.mode == Mode::Transactional,
            prefetch: self.prefetch,
        })
    }

    fn declare_reply_queue(
        &mut self,
        consumer: &Name,
        no_ack: bool,
        out: &mut Output,
    ) -> Result<Name, Box<Exception>> {
        if !no_ack {
            return Err(PRECONDITION_FAILED.because("reply consumer cannot acknowledge"));
        }
        if self.direct_reply.is_some() {
            return Err(PRECONDITION_FAILED.because("reply consumer already set"));
        }
        let name = GeneratedName::with_prefix(&format!("{DIRECT_REPLY_TO}."));
        let queue = name.name();
        self.direct_reply = Some(DirectReply { queue: queue.clone(), consumer: consumer.clone() });
        let declare = Box::new(DeclareQueue::private(QueueName::Inbox(name)));
        out.tell(self.lane, Command::DeclareQueue(declare), Reply::Nothing.into());
        Ok(queue)
    }
}

pub(super) fn not_for_a_broker() -> Box<Exception> {
    COMMAND_INVALID.because("a client cannot send this method on a channel")
}
