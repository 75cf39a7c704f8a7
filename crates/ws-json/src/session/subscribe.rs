//! Subscriptions, and the queues that are made for them.

use std::collections::VecDeque;
use std::mem;

use foldhash::HashMap;
use warren_core::{
    AckMode, Answer, Bind, Binding, Command, Consume, DeclareQueue, Destination, Error,
    GeneratedName, NAME_BYTES_MAX, Name, Pattern, QueueName, Replay, STREAM_OFFSET, TOPIC_EXCHANGE,
    is_unprintable,
};

use super::{LANE, Output, Purpose, Token, answer};
use crate::request::{Address, Id, Terms};
use crate::response::{self, Code, Failure, bad_request};

const QUEUE_PREFIX: &str = "json-subscription-";

/// Each with its queue, if it is durable.
#[derive(Default)]
pub(super) struct Subscriptions(HashMap<Id, Option<Name>>);

/// The commands that make a subscription. Each runs only if the one before it worked, and the
/// consumer comes last, so that the `ok` is ahead of every message.
#[derive(Default)]
pub(super) struct Plan {
    id: Id,
    steps: VecDeque<Command>,
    durable_queue: Option<Name>,
    /// The queue to delete if a step fails.
    new_queue: Option<Name>,
    /// Whether the step that is running asks if the durable queue exists.
    is_looking: bool,
}

impl Subscriptions {
    pub(super) fn start(
        &mut self,
        id: Id,
        user: &str,
        address: Address,
        terms: Terms,
        out: &mut Output,
    ) -> Result<(), Failure> {
        if self.0.contains_key(&id) {
            return Err(Failure::new(Code::Conflict, format!("subscription {id} exists")));
        }
        let plan = Plan::new(id, user, address, terms)?;
        if plan.durable_queue.is_some()
            && let Some((other, _)) = self.0.iter().find(|(_, it)| **it == plan.durable_queue)
        {
            let message = format!("subscription {other} has the same durable name");
            return Err(Failure::new(Code::Conflict, message));
        }
        out.pause();
        self.proceed(Box::new(plan), Ok(Answer::Done), out);
        Ok(())
    }

    /// Takes the result of one step, and starts the next.
    pub(super) fn proceed(
        &mut self,
        mut plan: Box<Plan>,
        result: Result<Answer, Error>,
        out: &mut Output,
    ) {
        match (mem::take(&mut plan.is_looking), result) {
            (true, Ok(_)) => plan.new_queue = None,
            (true, Err(Error::NotFound(_))) | (false, Ok(_)) => {}
            (_, Err(error)) => {
                let undo = plan.new_queue.map_or(Command::Barrier, |name| Command::DeleteQueue {
                    name,
                    if_unused: true,
                    if_empty: false,
                });
                out.ask(LANE, undo, Token(Purpose::Fail(Some(plan.id), Box::new(error.into()))));
                return out.resume();
            }
        }
        if let Some(step) = plan.steps.pop_front() {
            plan.is_looking = matches!(step, Command::FindQueue(_));
            return out.ask(LANE, step, Token(Purpose::Subscribe(plan)));
        }
        answer(Some(&plan.id), Ok(None), out);
        self.0.insert(plan.id, plan.durable_queue);
        out.resume();
    }

    /// Returns the command whose answer is the request's.
    pub(super) fn end(
        &mut self,
        id: Id,
        forget: bool,
        out: &mut Output,
    ) -> Result<Command, Failure> {
        let unknown = || Failure::new(Code::NotFound, format!("no subscription {id}"));
        let durable_queue = self.0.remove(&id).ok_or_else(unknown)?;
        let Some(name) = durable_queue.filter(|_| forget) else { return Ok(Command::Cancel(id)) };
        out.tell(LANE, Command::Cancel(id), Token(Purpose::Answer(None)));
        Ok(Command::DeleteQueue { name, if_unused: false, if_empty: false })
    }

    pub(super) fn cancel_all(&mut self, out: &mut Output) {
        mem::take(&mut self.0).keys().for_each(|id| self.handle_cancelled(id, out));
    }

    pub(super) fn handle_cancelled(&mut self, id: &str, out: &mut Output) {
        self.0.remove(id);
        response::write_cancelled(id, &mut out.wire);
        out.end_text_frame();
    }
}

impl Plan {
    fn new(id: Id, user: &str, address: Address, terms: Terms) -> Result<Self, Failure> {
        let mut plan = Self { id: id.clone(), ..Self::default() };
        let queue = match address {
            Address::Queue(_) if terms.durable.is_some() => {
                return Err(bad_request("field 'durable' needs a 'topic' or an 'exchange'"));
            }
            Address::Queue(_) if terms.retained => {
                return Err(bad_request("field 'retained' needs a 'topic' or an 'exchange'"));
            }
            Address::Queue(queue) => queue,
            _ if terms.offset.is_some() => {
                return Err(bad_request("field 'offset' needs a 'queue'"));
            }
            Address::Exchange { exchange, key } => {
                plan.bind_own_queue(user, &exchange, Pattern::dotted(key), &terms)?
            }
            Address::Topic(filter) => {
                let invalid = || bad_request("field 'topic' is not a valid topic filter");
                let pattern = Pattern::slashed(&filter).ok_or_else(invalid)?;
                plan.bind_own_queue(user, TOPIC_EXCHANGE, pattern, &terms)?
            }
        };
        let acks = if terms.ack { AckMode::Always } else { AckMode::Never };
        let arguments = terms.offset.into_iter().map(|start| (STREAM_OFFSET, start)).collect();
        let consume =
            Consume { prefetch: terms.prefetch, arguments, ..Consume::new(queue, id, acks) };
        plan.steps.push_back(Command::Consume(Box::new(consume)));
        Ok(plan)
    }

    fn bind_own_queue(
        &mut self,
        user: &str,
        exchange: &str,
        pattern: Pattern,
        terms: &Terms,
    ) -> Result<Name, Failure> {
        let declare = match &terms.durable {
            Some(name) => {
                let queue = durable_queue_name(user, name)?;
                self.durable_queue = Some(queue.clone());
                self.steps.push_back(Command::FindQueue(queue.clone()));
                let private = DeclareQueue::private(QueueName::Chosen(queue));
                DeclareQueue { durable: true, exclusive: false, auto_delete: false, ..private }
            }
            None => DeclareQueue::private(QueueName::Generated(GeneratedName::with_prefix(
                QUEUE_PREFIX,
            ))),
        };
        let queue = declare.name.name();
        let binding = Binding::new(exchange, Destination::Queue(queue.clone()), pattern);
        let bind = Bind {
            retained: if terms.retained { Replay::Always } else { Replay::Never },
            replaces_others: terms.durable.is_some(),
            ..Bind::new(binding)
        };
        self.steps.push_back(Command::DeclareQueue(Box::new(declare)));
        self.steps.push_back(Command::Bind(Box::new(bind)));
        self.new_queue = Some(queue.clone());
        Ok(queue)
    }
}

/// The first colon ends the user's name, and a generated name has none, so no two can meet.
fn durable_queue_name(user: &str, name: &str) -> Result<Name, Failure> {
    if name.is_empty() || name.contains(is_unprintable) {
        return Err(bad_request("field 'durable' is empty, or has a control character"));
    }
    let user = user.replace('%', "%25").replace(':', "%3A");
    let queue = format!("{QUEUE_PREFIX}{user}:{name}");
    if queue.len() > NAME_BYTES_MAX {
        return Err(bad_request(format!(
            "field 'durable' makes a queue name longer than {NAME_BYTES_MAX} bytes"
        )));
    }
    Ok(queue.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_pairs_of_user_and_name_share_a_queue() {
        let cases = [
            ("ann", "a:b", "json-subscription-ann:a:b"),
            ("ann:a", "b", "json-subscription-ann%3Aa:b"),
            ("ann%3Aa", "b", "json-subscription-ann%253Aa:b"),
        ];
        for (user, name, queue) in cases {
            assert_eq!(durable_queue_name(user, name).unwrap(), queue);
        }
    }
}
