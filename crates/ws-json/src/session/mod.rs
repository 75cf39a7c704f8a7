//! One connection that speaks JSON. A request that fails leaves it open.

mod call;
mod publish;
mod subscribe;

use warren_core::{
    Answer, Command, Credentials, DEFAULT_VHOST, Delivery, Error, LaneId, Limits, Name, Settle,
};
use warren_transport::{Cause, Session};

use self::call::{CALL_LANE, Calls};
use self::subscribe::{Plan, Subscriptions};
use crate::request::{self, Id, Login, Request, missing, no_login};
use crate::response::{self, Code, Failure, bad_request};

type Output = warren_transport::Output<Token>;

const LANE: LaneId = LaneId(0);

pub struct JsonSession {
    limits: Limits,
    /// `None` until the client has logged in.
    user: Option<Name>,
    subscriptions: Subscriptions,
    calls: Calls,
}

pub struct Token(Purpose);

/// What the answer to a command is for.
enum Purpose {
    /// It is the answer to the request with this id.
    Answer(Option<Id>),
    /// The request has failed, and is answered in its turn.
    Fail(Option<Id>, Box<Failure>),
    /// Input is paused until the last step.
    Connect(Option<Id>),
    /// A step towards a subscription. Input is paused until the last.
    Subscribe(Box<Plan>),
    /// A step of the call whose reply queue has this name.
    Call(Name),
}

impl Session for JsonSession {
    type Token = Token;

    const PROTOCOL: &'static str = "JSON";
    const FAILURE_STOPS_LANE: bool = false;

    fn new(limits: Limits) -> Self {
        Self {
            limits,
            user: None,
            subscriptions: Subscriptions::default(),
            calls: Calls::default(),
        }
    }

    /// Base64 makes a body a third longer, and the escapes in ordinary text less than double it.
    fn websocket_bytes_max(limits: &Limits) -> usize {
        2 * limits.message_bytes_max + limits.envelope_bytes_max()
    }

    fn handle_frame(&mut self, input: &[u8], out: &mut Output) -> usize {
        let (id, request) = request::parse(input, &self.limits);
        if let Err(failure) = request.and_then(|request| self.start(request, id.clone(), out)) {
            out.ask(LANE, Command::Barrier, Token(Purpose::Fail(id, Box::new(failure))));
        }
        input.len()
    }

    fn handle_answer(
        &mut self,
        _: LaneId,
        Token(purpose): Token,
        result: Result<Answer, Error>,
        out: &mut Output,
    ) {
        match purpose {
            Purpose::Answer(id) => answer(id.as_deref(), publish::routed(result), out),
            Purpose::Fail(id, failure) => answer(id.as_deref(), Err(*failure), out),
            Purpose::Connect(id) => match result.map_err(Failure::from) {
                Ok(Answer::User(user)) => self.user = Some(user),
                outcome => {
                    if let Err(failure) = &outcome {
                        out.fail(&failure.message);
                    }
                    answer(id.as_deref(), outcome.map(|_| None), out);
                    out.resume();
                }
            },
            Purpose::Subscribe(plan) => self.subscriptions.proceed(plan, result, out),
            Purpose::Call(queue) => self.calls.handle_answer(&queue, result, out),
        }
    }

    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        if delivery.lane == CALL_LANE {
            return self.calls.handle_reply(delivery, out);
        }
        response::write_message(delivery, &mut out.wire);
        out.end_text_frame();
    }

    /// A call that has lost its reply queue is left to time out.
    fn handle_cancelled(&mut self, lane: LaneId, consumer: &str, out: &mut Output) {
        if lane != CALL_LANE {
            self.subscriptions.handle_cancelled(consumer, out);
        }
    }

    /// The core has ended all the subscriptions, since they are one lane.
    fn handle_timed_out(&mut self, _: LaneId, timeout_ms: u64, out: &mut Output) {
        let failure = Failure::new(Code::Timeout, Cause::Unacknowledged { timeout_ms }.to_string());
        answer(None, Err(failure), out);
        self.subscriptions.cancel_all(out);
    }

    fn handle_alarm(&mut self, out: &mut Output) {
        self.calls.time_out(out);
    }

    /// The WebSocket's close frame gives the reason in every case.
    fn handle_closing(&mut self, cause: &Cause, out: &mut Output) {
        let code = match cause {
            Cause::TooLarge { .. } => Code::TooLarge,
            Cause::LoginTimeout | Cause::Unacknowledged { .. } => Code::Timeout,
            Cause::UserDeleted | Cause::TokenExpired => Code::Unauthorized,
            Cause::ShuttingDown
            | Cause::Isolated
            | Cause::TakenOver
            | Cause::Silent
            | Cause::VhostDeleted
            | Cause::Closed(_) => return,
        };
        response::write_error(None, &Failure::new(code, cause.to_string()), &mut out.wire);
        out.end_text_frame();
    }
}

impl JsonSession {
    /// Gives the core a request's commands, or none of them if it fails.
    fn start(
        &mut self,
        request: Request<'_>,
        id: Option<Id>,
        out: &mut Output,
    ) -> Result<(), Failure> {
        let command = match (request, &self.user) {
            (Request::Connect { login: Login::Certificate, .. }, None) if !out.is_certified() => {
                return Err(no_login());
            }
            (Request::Connect { login, vhost }, None) => {
                connect(id, login, vhost, out);
                return Ok(());
            }
            (Request::Connect { .. }, Some(_)) => return Err(bad_request("already connected")),
            (_, None) => {
                return Err(Failure::new(
                    Code::Unauthorized,
                    "the first request must be 'connect'",
                ));
            }
            (Request::Call { draft, timeout }, _) => {
                return self.calls.start(id.ok_or_else(|| missing("id"))?, *draft, timeout, out);
            }
            (Request::Subscribe { address, terms }, Some(user)) => {
                let id = id.ok_or_else(|| missing("id"))?;
                return self.subscriptions.start(id, user, address, terms, out);
            }
            (Request::Unsubscribe { subscription, forget }, _) => {
                self.subscriptions.end(subscription, forget, out)?
            }
            (Request::Publish(draft), _) => publish::command(*draft, out.now())?,
            (Request::Settle { tag, outcome }, _) => Command::Settle(Settle::one(tag, outcome)),
            (Request::Renew { token }, _) => Command::Renew(Box::new(Credentials::Token(token))),
            (Request::Ping, _) => Command::Ping,
        };
        let quiet = id.is_none();
        out.request(LANE, command, Token(Purpose::Answer(id)), quiet);
        Ok(())
    }
}

fn connect(id: Option<Id>, login: Login, vhost: Option<Name>, out: &mut Output) {
    let credentials = match login {
        Login::Password { user, password } => {
            Credentials::Password { user, password: password.into_bytes() }
        }
        Login::Token(token) => Credentials::Token(token),
        Login::Certificate => Credentials::Certificate,
    };
    let (vhost, log_in) = (vhost.unwrap_or(DEFAULT_VHOST.into()), Box::new(credentials));
    for command in [Command::LogIn(log_in), Command::Enter { vhost, or_default: false }] {
        out.ask(LANE, command, Token(Purpose::Connect(id.clone())));
    }
    out.pause();
}

/// Writes an `error`, or if there is an id, an `ok`, which for a publish says if it was routed.
fn answer(id: Option<&str>, outcome: Result<Option<bool>, Failure>, out: &mut Output) {
    match (outcome, id) {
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
