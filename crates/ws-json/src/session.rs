//! One connection that speaks JSON. A request that fails leaves it open.

use foldhash::HashSet;
use warren_core::{
    AckMode, Answer, Binding, BindingOptions, Command, Consume, Credentials, DEFAULT_EXCHANGE,
    DEFAULT_VHOST, DeclareQueue, Delivery, Destination, Error, GeneratedName, LaneId, Limits,
    Message, MessageProperties, Name, Pattern, Publish, QueueName, STREAM_OFFSET, Settle, Subject,
    TOPIC_EXCHANGE, Verdict, is_unprintable,
};
use warren_transport::{Cause, Session};

use crate::mapping::{JSON, JSON_CONTENT_TYPE, JsonProperties};
use crate::request::{self, Address, Body, Id, Request, Terms};
use crate::response::{self, Code, Failure, bad_request};

type Output = warren_transport::Output<Token>;

const LANE: LaneId = LaneId(0);
const QUEUE_PREFIX: &str = "json-subscription-";

pub struct JsonSession {
    is_connected: bool,
    subscriptions: HashSet<Id>,
}

pub struct Token {
    id: Option<Id>,
    purpose: Purpose,
}

enum Purpose {
    Answer,
    /// Input is paused until one of these two is answered.
    Connect,
    Subscribe,
    Fail(Box<Failure>),
}

impl Session for JsonSession {
    type Token = Token;

    const PROTOCOL: &'static str = "JSON";
    const FAILURE_STOPS_LANE: bool = false;

    fn new(_: Limits) -> Self {
        Self { is_connected: false, subscriptions: HashSet::default() }
    }

    /// Base64 makes a body a third longer, and the escapes in ordinary text less than double it.
    fn websocket_bytes_max(message_bytes_max: usize) -> usize {
        const OTHER_FIELDS: usize = 256 * 1024;
        2 * message_bytes_max + OTHER_FIELDS
    }

    fn handle_frame(&mut self, input: &[u8], out: &mut Output) -> usize {
        let (id, request) = request::parse(input);
        let (command, purpose) = request
            .and_then(|request| self.translate(request, id.as_ref(), out))
            .unwrap_or_else(|failure| (Command::Barrier, Purpose::Fail(Box::new(failure))));
        let quiet = id.is_none() && matches!(purpose, Purpose::Answer);
        out.request(LANE, command, Token { id, purpose }, quiet);
        input.len()
    }

    fn handle_answer(
        &mut self,
        _: LaneId,
        Token { id, purpose }: Token,
        result: Result<Answer, Error>,
        out: &mut Output,
    ) {
        let outcome = match (purpose, result) {
            (Purpose::Fail(failure), _) => Err(*failure),
            (_, Ok(Answer::Published(Verdict::Refused))) => {
                Err(Failure { code: Code::Rejected, message: "the message was refused".into() })
            }
            (_, Ok(Answer::Published(verdict))) => Ok(Some(matches!(verdict, Verdict::Routed))),
            (Purpose::Answer, result) => result.map(|_| None).map_err(Failure::from),
            (Purpose::Connect, result) => {
                out.resume();
                self.is_connected = result.is_ok();
                result.map(|_| None).map_err(Failure::from).inspect_err(|it| out.fail(&it.message))
            }
            (Purpose::Subscribe, result) => {
                out.resume();
                self.conclude_subscription(id.clone().unwrap_or_default(), result.is_ok(), out);
                result.map(|_| None).map_err(Failure::from)
            }
        };
        match (outcome, id.as_deref()) {
            (Ok(_), None) => return,
            (Ok(routed), Some(id)) => response::write_ok(id, routed, &mut out.wire),
            (Err(failure), id) => {
                response::write_error(id, &failure, &mut out.wire);
                if failure.code == Code::TooLarge {
                    out.fail(&failure.message);
                }
            }
        }
        out.end_text_frame();
    }

    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        response::write_message(delivery, &mut out.wire);
        out.end_text_frame();
    }

    fn handle_cancelled(&mut self, _: LaneId, consumer: &str, out: &mut Output) {
        self.subscriptions.remove(consumer);
        response::write_cancelled(consumer, &mut out.wire);
        out.end_text_frame();
    }

    /// The WebSocket's close frame gives the reason in every case.
    fn handle_closing(&mut self, cause: &Cause, out: &mut Output) {
        let code = match cause {
            Cause::TooLarge { .. } => Code::TooLarge,
            Cause::LoginTimeout | Cause::Unacknowledged { .. } => Code::Timeout,
            Cause::ShuttingDown | Cause::TakenOver | Cause::Silent => return,
        };
        response::write_error(None, &Failure { code, message: cause.to_string() }, &mut out.wire);
        out.end_text_frame();
    }
}

impl JsonSession {
    /// The command whose answer is the request's. Any that must come before it are given here.
    fn translate(
        &mut self,
        request: Request<'_>,
        id: Option<&Id>,
        out: &mut Output,
    ) -> Result<(Command, Purpose), Failure> {
        let command = match (request, self.is_connected) {
            (Request::Connect { user, password, vhost }, false) => {
                let credentials = Box::new(Credentials { user, password: password.into_bytes() });
                let token = Token { id: id.cloned(), purpose: Purpose::Connect };
                out.tell(LANE, Command::LogIn(Some(credentials)), token);
                out.pause();
                let vhost = vhost.unwrap_or(DEFAULT_VHOST.into());
                return Ok((Command::Enter { vhost, or_default: false }, Purpose::Connect));
            }
            (Request::Connect { .. }, true) => return Err(bad_request("already connected")),
            (_, false) => {
                let message = "the first request must be 'connect'".into();
                return Err(Failure { code: Code::Unauthorized, message });
            }
            (Request::Publish { address, body, properties }, _) => {
                Command::Publish(Publish::new(message(address, body, *properties, out)?))
            }
            (Request::Subscribe { address, terms }, _) => {
                let id = id.ok_or_else(|| bad_request("missing field 'id'"))?;
                return Ok((self.subscribe(id, address, terms, out)?, Purpose::Subscribe));
            }
            (Request::Unsubscribe { subscription }, _) => {
                if !self.subscriptions.remove(&subscription) {
                    let message = format!("no subscription {subscription}");
                    return Err(Failure { code: Code::NotFound, message });
                }
                Command::Cancel(subscription)
            }
            (Request::Settle { tag, outcome }, _) => Command::Settle(Settle::one(tag, outcome)),
            (Request::Ping, _) => Command::Ping,
        };
        Ok((command, Purpose::Answer))
    }

    fn subscribe(
        &self,
        id: &Id,
        address: Address,
        Terms { ack, prefetch, offset }: Terms,
        out: &mut Output,
    ) -> Result<Command, Failure> {
        if self.subscriptions.contains(id) {
            return Err(Failure {
                code: Code::Conflict,
                message: format!("subscription {id} exists"),
            });
        }
        let consume = |queue: Name| {
            let acks = if ack { AckMode::Always } else { AckMode::Never };
            let arguments = offset.iter().map(|start| (STREAM_OFFSET, start.clone())).collect();
            let consume = Consume { prefetch, arguments, ..Consume::new(queue, id.clone(), acks) };
            Command::Consume(Box::new(consume))
        };
        let (exchange, pattern) = match address {
            Address::Queue(queue) => {
                out.pause();
                return Ok(consume(queue));
            }
            _ if offset.is_some() => return Err(bad_request("field 'offset' needs a 'queue'")),
            Address::Exchange { exchange, key } => (exchange, Pattern::dotted(key)),
            Address::Topic(filter) => {
                let invalid = || bad_request("field 'topic' is not a valid topic filter");
                (TOPIC_EXCHANGE.into(), Pattern::slashed(&filter).ok_or_else(invalid)?)
            }
        };
        let name = GeneratedName::with_prefix(QUEUE_PREFIX);
        let queue = name.name();
        let declare = Box::new(DeclareQueue::private(QueueName::Generated(name)));
        for command in [Command::DeclareQueue(declare), consume(queue.clone())] {
            out.tell(LANE, command, Token { id: Some(id.clone()), purpose: Purpose::Answer });
        }
        out.pause();
        let binding = Binding::new(&exchange, Destination::Queue(queue), pattern);
        Ok(Command::Bind(Box::new(binding), BindingOptions::default()))
    }

    /// If the binding was refused, cancelling its consumer takes the private queue away.
    fn conclude_subscription(&mut self, id: Id, is_made: bool, out: &mut Output) {
        if is_made {
            self.subscriptions.insert(id);
        } else {
            out.tell(LANE, Command::Cancel(id), Token { id: None, purpose: Purpose::Answer });
        }
    }
}

fn message(
    address: Address,
    body: Body<'_>,
    mut properties: JsonProperties,
    out: &Output,
) -> Result<Message, Failure> {
    let (exchange, subject) = match address {
        Address::Topic(topic)
            if !Subject::is_valid_topic(&topic) || topic.contains(is_unprintable) =>
        {
            return Err(bad_request(
                "field 'topic' is empty, or has a wildcard or a control character",
            ));
        }
        Address::Topic(topic) => (TOPIC_EXCHANGE.into(), Subject::slashed(topic)),
        Address::Exchange { exchange, key } => (exchange, Subject::dotted(key)),
        Address::Queue(queue) => (DEFAULT_EXCHANGE.into(), Subject::dotted(queue)),
    };
    if matches!(body, Body::Json(_)) {
        properties.content_type.get_or_insert(JSON_CONTENT_TYPE.into());
    }
    let encoded = MessageProperties::new(&JSON, &properties.encode());
    Ok(Message {
        persistent: properties.persistent.unwrap_or(false),
        priority: properties.priority.unwrap_or(0),
        ttl_ms: properties.ttl_ms,
        ..Message::new(exchange, subject, encoded, body.into_bytes().into(), out.now())
    })
}
