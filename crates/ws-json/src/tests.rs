use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};
use warren_core::{Limits, Outcome};
use warren_transport::testing::{Fixture, Harness, broker, broker_that_cannot_store};

use crate::JsonSession;
use crate::request::{self, Address, Body, Login, Request, Terms};
use crate::response::Code;

fn fixtures() -> Vec<Fixture> {
    Fixture::all(concat!(env!("CARGO_MANIFEST_DIR"), "/../../proto-fixtures/ws-json"))
}

fn lines(fixture: &Fixture) -> impl Iterator<Item = &[u8]> {
    fixture.bytes.trim_ascii_end().split(|&byte| byte == b'\n')
}

/// The broker writes no requests, so they are written here.
fn encode(id: Option<&str>, request: Request<'_>) -> Json {
    let raw = |text: &str| serde_json::from_str::<Json>(text).unwrap();
    let address = |address| match address {
        Address::Topic(topic) => json!({"topic": topic}),
        Address::Exchange { exchange, key } => json!({"exchange": exchange, "key": key}),
        Address::Queue(queue) => json!({"queue": queue}),
    };
    let body = |body| match body {
        Body::Json(text) => json!({"json": raw(text)}),
        Body::Text(text) => json!({"text": text}),
        Body::Binary(bytes) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
    };
    let parts = match request {
        Request::Connect { login: Login::Password { user, password }, vhost } => {
            vec![json!({"op": "connect", "user": user, "password": password, "vhost": vhost})]
        }
        Request::Publish(draft) => {
            vec![
                json!({"op": "publish", "retain": draft.retain}),
                address(draft.address),
                body(draft.body),
                json!(draft.properties),
            ]
        }
        Request::Subscribe {
            address: to,
            terms: Terms { ack, prefetch, offset: None, durable: None, retained: false },
        } => {
            vec![json!({"op": "subscribe", "ack": ack, "prefetch": prefetch}), address(to)]
        }
        Request::Unsubscribe { subscription, forget: false } => {
            vec![json!({"op": "unsubscribe", "subscription": raw(&subscription)})]
        }
        Request::Settle { tag, outcome: Outcome::Accept } => vec![json!({"op": "ack", "tag": tag})],
        Request::Settle { tag, outcome } => {
            vec![json!({"op": "nack", "tag": tag, "requeue": outcome == Outcome::Requeue})]
        }
        Request::Ping => vec![json!({"op": "ping"})],
        other => panic!("no fixture has {other:?}"),
    };
    let fields = parts.iter().flat_map(|part| part.as_object().unwrap().clone());
    Json::Object(fields.chain(id.map(|id| ("id".into(), raw(id)))).collect())
}

/// A line stands for a WebSocket message, which the session only ever gets whole.
#[test]
fn captures_decode() {
    for fixture in fixtures() {
        fixture.check_decoding(|| {
            |input: &[u8]| {
                let end = input.iter().position(|&byte| byte == b'\n')?;
                let (id, request) = request::parse(&input[..end], &Limits::default());
                Some((format!("{id:?} {:?}", request.unwrap()), end + 1))
            }
        });
    }
}

#[test]
fn a_captured_request_that_is_cut_anywhere_is_a_bad_request() {
    for line in fixtures().iter().flat_map(lines) {
        for cut in 0..line.len() {
            assert_eq!(
                request::parse(&line[..cut], &Limits::default()).1.unwrap_err().code,
                Code::BadRequest
            );
        }
    }
}

#[test]
fn captures_encode_again_with_every_field_that_they_had() {
    for line in fixtures().iter().flat_map(lines) {
        let (id, request) = request::parse(line, &Limits::default());
        let again = encode(id.as_deref(), request.unwrap());
        for (name, value) in serde_json::from_slice::<Json>(line).unwrap().as_object().unwrap() {
            assert_eq!(again.get(name), Some(value), "{name} in {}", line.escape_ascii());
        }
    }
}

fn connected(mut session: Harness<JsonSession>) -> impl FnMut(&str) -> String {
    assert_eq!(session.send(br#"{"op":"connect","user":"guest","password":"guest"}"#), b"");
    move |request| String::from_utf8(session.send(request.as_bytes())).unwrap()
}

#[test]
fn an_id_comes_back_as_the_same_value() {
    let mut ask = connected(Harness::new(&broker()));
    for (id, echoed) in
        [("12345678901234567890123", "12345678901234567890123"), (r#""\u0061\"""#, r#""a\"""#)]
    {
        assert_eq!(
            ask(&format!(r#"{{"op":"ping","id": {id} }}"#)),
            format!(r#"{{"op":"ok","id":{echoed}}}"#)
        );
    }
    assert!(ask(r#"{"op":"ping","id":[]}"#).contains("field 'id' must be a string or a number"));
}

#[test]
fn headers_nest_only_so_deep() {
    let mut ask = connected(Harness::new(&broker()));
    let mut publish = |depth: usize| {
        let value = "[".repeat(depth - 1) + &"]".repeat(depth - 1);
        ask(&format!(
            r#"{{"op":"publish","id":1,"queue":"q","text":"","headers":{{"a":{value}}}}}"#
        ))
    };
    assert_eq!(publish(100), r#"{"op":"ok","id":1,"routed":false}"#);
    assert!(publish(101).contains("nest 101 deep, which is more than the limit of 100"));
}

#[test]
fn a_refused_subscription_leaves_its_id_free() {
    let mut ask = connected(Harness::new(&broker()));
    assert!(ask(r#"{"op":"subscribe","id":1,"exchange":"missing"}"#).contains("not_found"));
    assert_eq!(ask(r#"{"op":"subscribe","id":1,"topic":"t"}"#), r#"{"op":"ok","id":1}"#);
}

#[test]
fn a_message_that_cannot_be_stored_is_rejected() {
    let mut ask = connected(Harness::new(&broker_that_cannot_store()));
    let answer = ask(r#"{"op":"publish","id":1,"topic":"kept","text":"","persistent":true}"#);
    assert_eq!(
        answer,
        r#"{"op":"error","id":1,"code":"rejected","message":"the message was refused"}"#
    );
}

/// Two sessions, of which the second subscribes to the topic `t`.
fn caller() -> (Harness<JsonSession>, Harness<JsonSession>) {
    let broker = broker();
    let [mut caller, mut responder] = [(); 2].map(|()| Harness::new(&broker));
    for session in [&mut caller, &mut responder] {
        session.send(br#"{"op":"connect","user":"guest","password":"guest"}"#);
    }
    responder.send(br#"{"op":"subscribe","id":1,"topic":"t"}"#);
    (caller, responder)
}

fn objects(written: Vec<u8>) -> Vec<Json> {
    serde_json::Deserializer::from_slice(&written).into_iter().map(Result::unwrap).collect()
}

fn send(session: &mut Harness<JsonSession>, request: Json) -> Vec<Json> {
    objects(session.send(request.to_string().as_bytes()))
}

fn call(id: usize, timeout_ms: Option<u64>) -> Json {
    json!({"op": "request", "id": id, "topic": "t", "text": "", "timeout_ms": timeout_ms})
}

#[test]
fn each_call_times_out_at_its_own_time() {
    let (mut caller, _responder) = caller();
    for (id, timeout_ms) in [(0, None), (1, Some(10)), (2, Some(40_000))] {
        assert!(send(&mut caller, call(id, timeout_ms)).is_empty());
    }
    for (id, millis) in [(1, 10), (0, 29_990), (2, 10_000)] {
        assert_eq!(caller.wait(Duration::from_millis(millis - 1)), b"");
        let timeout =
            json!({"op": "error", "id": id, "code": "timeout", "message": "no reply came in time"});
        assert_eq!(objects(caller.wait(Duration::from_millis(1))), [timeout]);
    }
    assert!(caller.is_open());
}

#[test]
fn a_call_is_answered_once_however_many_replies_come() {
    let (mut caller, mut responder) = caller();
    send(&mut caller, call(7, None));
    let to = objects(responder.receive())[0]["reply_to"].clone();
    for text in ["first", "second"] {
        send(&mut responder, json!({"op": "reply", "to": to, "text": text}));
    }
    assert_eq!(objects(caller.receive()), [json!({"op": "reply", "id": 7, "text": "first"})]);
    assert_eq!(caller.wait(Duration::from_secs(60)), b"");
}

#[test]
fn only_so_many_calls_may_wait() {
    let (mut caller, _responder) = caller();
    for id in 0..1024 {
        assert!(send(&mut caller, call(id, Some(1 + id as u64))).is_empty());
    }
    assert_eq!(send(&mut caller, call(1024, None))[0]["code"], "rejected");
    assert_eq!(objects(caller.wait(Duration::from_millis(1))).len(), 1);
    assert!(send(&mut caller, call(1025, None)).is_empty());
}
