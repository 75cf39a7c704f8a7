//! The methods of queues and exchanges, as commands for the core.

use warren_core::{
    Bind, Binding, Command, DeclareQueue, Destination, ExchangeKind, ExchangeSpec, GeneratedName,
    Name, Pattern, QueueName,
};

use super::channel::{Channel, Translated, not_for_a_broker};
use super::reply::Reply;
use crate::codec::method::Method;
use crate::codec::table::FieldTable;
use crate::exception::{Exception, NOT_FOUND, PRECONDITION_FAILED};
use crate::publication::DIRECT_REPLY_TO;

impl Channel {
    pub(super) fn translate_queue_method(&mut self, method: Method<'_>) -> Translated {
        Ok(match method {
            Method::QueueDeclare { queue, no_wait, .. } if queue.starts_with(DIRECT_REPLY_TO) => {
                // A server declares a reply address to learn whether its requester is still there.
                let is_address = queue != DIRECT_REPLY_TO;
                let command =
                    if is_address { Command::FindQueue(queue.into()) } else { Command::Barrier };
                (command, Reply::RequesterFound(queue.into()), no_wait)
            }
            Method::QueueDeclare { queue, passive: true, no_wait, .. } => {
                self.last_queue = self.queue_name(queue)?;
                (Command::InspectQueue(self.last_queue.clone()), Reply::QueueDeclared, no_wait)
            }
            Method::QueueDeclare {
                queue,
                durable,
                exclusive,
                auto_delete,
                no_wait,
                arguments,
                ..
            } => {
                let name = match queue {
                    "" => QueueName::Generated(GeneratedName::for_queue()),
                    _ => QueueName::Chosen(queue.into()),
                };
                self.last_queue = name.name();
                let arguments = arguments.decode();
                let declare = DeclareQueue { name, durable, exclusive, auto_delete, arguments };
                (Command::DeclareQueue(Box::new(declare)), Reply::QueueDeclared, no_wait)
            }
            Method::QueueBind { queue, exchange, key, no_wait, arguments, .. } => {
                let binding = self.queue_binding(queue, exchange, key, arguments)?;
                let bind = Command::Bind(Box::new(Bind::new(*binding)));
                (bind, Reply::With(&Method::QueueBindOk {}), no_wait)
            }
            Method::QueueUnbind { queue, exchange, key, arguments, .. } => {
                let binding = self.queue_binding(queue, exchange, key, arguments)?;
                (Command::Unbind(binding), Reply::With(&Method::QueueUnbindOk {}), false)
            }
            Method::QueuePurge { queue, no_wait, .. } => {
                (Command::PurgeQueue(self.queue_name(queue)?), Reply::QueuePurged, no_wait)
            }
            Method::QueueDelete { queue, if_unused, if_empty, no_wait, .. } => {
                let name = self.queue_name(queue)?;
                (Command::DeleteQueue { name, if_unused, if_empty }, Reply::QueueDeleted, no_wait)
            }
            _ => return Err(not_for_a_broker()),
        })
    }

    pub(super) fn queue_name(&self, name: &str) -> Result<Name, Box<Exception>> {
        match name {
            "" if self.last_queue.is_empty() => {
                Err(NOT_FOUND.because("no previously declared queue"))
            }
            "" => Ok(self.last_queue.clone()),
            _ => Ok(name.into()),
        }
    }

    /// If both the queue and the key are left out, both are the last queue's name.
    fn queue_binding(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: FieldTable<'_>,
    ) -> Result<Box<Binding>, Box<Exception>> {
        let key = if queue.is_empty() && key.is_empty() { &self.last_queue } else { key };
        Ok(binding(exchange, Destination::Queue(self.queue_name(queue)?), key, arguments))
    }
}

pub(super) fn translate_exchange_method(method: Method<'_>) -> Translated {
    let (command, reply, no_wait): (_, &Method<'_>, _) = match method {
        Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
            (Command::InspectExchange(exchange.into()), &Method::ExchangeDeclareOk {}, no_wait)
        }
        Method::ExchangeDeclare {
            exchange,
            kind,
            durable,
            auto_delete,
            internal,
            no_wait,
            arguments,
            ..
        } => {
            let unknown = || PRECONDITION_FAILED.because(format!("unknown exchange type '{kind}'"));
            let kind = ExchangeKind::from_name(kind).ok_or_else(unknown)?;
            let (plain, arguments) = (ExchangeSpec::new(exchange, kind), arguments.decode());
            let spec = ExchangeSpec { durable, auto_delete, internal, arguments, ..plain };
            (Command::DeclareExchange(Box::new(spec)), &Method::ExchangeDeclareOk {}, no_wait)
        }
        Method::ExchangeDelete { exchange, if_unused, no_wait, .. } => {
            let delete = Command::DeleteExchange { name: exchange.into(), if_unused };
            (delete, &Method::ExchangeDeleteOk {}, no_wait)
        }
        Method::ExchangeBind { destination, source, key, no_wait, arguments, .. } => {
            let binding =
                binding(source, Destination::Exchange(destination.into()), key, arguments);
            (Command::Bind(Box::new(Bind::new(*binding))), &Method::ExchangeBindOk {}, no_wait)
        }
        Method::ExchangeUnbind { destination, source, key, no_wait, arguments, .. } => {
            let binding =
                binding(source, Destination::Exchange(destination.into()), key, arguments);
            (Command::Unbind(binding), &Method::ExchangeUnbindOk {}, no_wait)
        }
        _ => return Err(not_for_a_broker()),
    };
    Ok((command, Reply::With(reply), no_wait))
}

fn binding(
    source: &str,
    destination: Destination,
    key: &str,
    arguments: FieldTable<'_>,
) -> Box<Binding> {
    Box::new(
        Binding::new(source, destination, Pattern::dotted(key)).with_arguments(&arguments.decode()),
    )
}
