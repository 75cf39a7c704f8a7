//! The core's commands, as methods.

use bytes::BytesMut;
use warren_core::{
    AckMode, Binding, Command, Consume, Destination, Outcome, Publish, Selection, Separator,
    Settle, Table,
};
use warren_transport::{Complaint, Dialogue};

use super::{AmqpCaller, DEFINITIONS, MESSAGES};
use crate::codec::frame::write_method;
use crate::codec::method::Method;
use crate::codec::table::{FieldTable, encode_table};
use crate::delivery::{Remarks, write_content};

impl AmqpCaller {
    pub(super) fn write_command(&mut self, command: &Command, dialogue: &mut Dialogue) {
        let wire = &mut dialogue.wire;
        match command {
            Command::Publish(Publish { message, mandatory, .. }) => {
                let (exchange, key) =
                    (&message.exchange, &message.subject.written_with(Separator::Dot));
                let publish = Method::BasicPublish {
                    ticket: 0,
                    exchange,
                    key,
                    mandatory: *mandatory,
                    immediate: false,
                };
                write_method(MESSAGES, &publish, wire);
                write_content(MESSAGES, message, Remarks::default(), self.frame_max, wire);
                self.receipts.expect();
            }
            Command::Settle(settle) => write_method(MESSAGES, &settlement(settle), wire),
            Command::Consume(consume) => self.consume(consume, wire),
            Command::Cancel(consumer) => {
                write_method(MESSAGES, &Method::BasicCancel { consumer, no_wait: false }, wire);
            }
            other => match write_definition(other, wire) {
                Ok(()) => self.unanswered += 1,
                Err(complaint) => dialogue.answers.push_back(Err(complaint)),
            },
        }
    }

    fn consume(&mut self, consume: &Consume, wire: &mut BytesMut) {
        self.needs_acks = consume.acks != AckMode::Never;
        let prefetch_count = consume.prefetch.try_into().unwrap_or(u16::MAX);
        write_method(
            MESSAGES,
            &Method::BasicQos { prefetch_size: 0, prefetch_count, global: false },
            wire,
        );
        let arguments = encode_table(&consume.arguments);
        let method = Method::BasicConsume {
            ticket: 0,
            queue: &consume.queue,
            consumer: &consume.label,
            no_local: false,
            no_ack: !self.needs_acks,
            exclusive: consume.exclusive,
            no_wait: false,
            arguments: FieldTable(&arguments),
        };
        write_method(MESSAGES, &method, wire);
    }
}

fn settlement(settle: &Settle) -> Method<'static> {
    let (tag, multiple) = match settle.deliveries {
        Selection::One(tag) => (tag, false),
        Selection::UpTo(tag) | Selection::ConsumerUpTo(tag) => (tag, true),
        Selection::All => (0, true),
    };
    match settle.outcome {
        Outcome::Accept => Method::BasicAck { tag, multiple },
        outcome => Method::BasicNack { tag, multiple, requeue: outcome != Outcome::Reject },
    }
}

fn write_definition(command: &Command, wire: &mut BytesMut) -> Result<(), Complaint> {
    let (ticket, no_wait, none) = (0, false, Table::default());
    let arguments = encode_table(match command {
        Command::DeclareExchange(spec) => &spec.arguments,
        Command::DeclareQueue(declare) => &declare.arguments,
        Command::Bind(bind) => bind.binding.arguments(),
        Command::Unbind(binding) => binding.arguments(),
        _ => &none,
    });
    let arguments = FieldTable(&arguments);
    let mut write = |method| write_method(DEFINITIONS, &method, wire);
    let (name, key);
    match command {
        Command::DeclareExchange(spec) => {
            let (exchange, kind) = (&spec.name, spec.kind.name());
            let (durable, auto_delete, internal) = (spec.durable, spec.auto_delete, spec.internal);
            write(Method::ExchangeDeclare {
                ticket,
                exchange,
                kind,
                passive: false,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
            });
        }
        Command::InspectExchange(exchange) => {
            let [durable, auto_delete, internal] = [false; 3];
            write(Method::ExchangeDeclare {
                ticket,
                exchange,
                kind: "",
                passive: true,
                durable,
                auto_delete,
                internal,
                no_wait,
                arguments,
            });
        }
        &Command::DeleteExchange { name: ref exchange, if_unused } => {
            write(Method::ExchangeDelete { ticket, exchange, if_unused, no_wait });
        }
        Command::DeclareQueue(declare) => {
            name = declare.name.name();
            let (durable, exclusive, auto_delete) =
                (declare.durable, declare.exclusive, declare.auto_delete);
            write(Method::QueueDeclare {
                ticket,
                queue: &name,
                passive: false,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
            });
        }
        Command::InspectQueue(queue) => {
            let [durable, exclusive, auto_delete] = [false; 3];
            write(Method::QueueDeclare {
                ticket,
                queue,
                passive: true,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
            });
        }
        &Command::DeleteQueue { name: ref queue, if_unused, if_empty } => {
            write(Method::QueueDelete { ticket, queue, if_unused, if_empty, no_wait });
        }
        Command::Bind(bind) => {
            key = bind.binding.pattern.as_key();
            write(binding_method(&bind.binding, true, &key, arguments));
        }
        Command::Unbind(binding) => {
            key = binding.pattern.as_key();
            write(binding_method(binding, false, &key, arguments));
        }
        _ => return Err(Complaint::of("AMQP has no such method")),
    }
    Ok(())
}

fn binding_method<'a>(
    binding: &'a Binding,
    binds: bool,
    key: &'a str,
    arguments: FieldTable<'a>,
) -> Method<'a> {
    let (ticket, no_wait, source) = (0, false, binding.source.as_str());
    match (&binding.destination, binds) {
        (Destination::Queue(queue), true) => {
            Method::QueueBind { ticket, queue, exchange: source, key, no_wait, arguments }
        }
        (Destination::Queue(queue), false) => {
            Method::QueueUnbind { ticket, queue, exchange: source, key, arguments }
        }
        (Destination::Exchange(destination), true) => {
            Method::ExchangeBind { ticket, destination, source, key, no_wait, arguments }
        }
        (Destination::Exchange(destination), false) => {
            Method::ExchangeUnbind { ticket, destination, source, key, no_wait, arguments }
        }
    }
}
