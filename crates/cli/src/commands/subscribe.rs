//! `warren sub`.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::pin::pin;

use serde_json::{Value, json};

use super::flags::Place;
use super::follow::{Until, block_on};
use crate::failure::{Cause, Result};
use crate::remote::{Event, Remote, Socket};
use crate::terminal::{hint, json_line, print_bytes, printable_body};

const PREFETCH_MAX: u64 = 256;
/// The prefetch is this part of `--count`, since so many acks have to wait for the end.
const COUNT_DIVISOR: u64 = 100;
const BATCH_BYTES_MAX: usize = 64 << 10;

#[derive(clap::Args)]
pub(super) struct Subscribe {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    until: Until,
    /// Start with the retained messages that match
    #[arg(long, conflicts_with = "queue")]
    retained: bool,
    /// Where to start in a stream: first, last, next, an offset, or a time ago such as 1h
    #[arg(long, conflicts_with_all = ["topic", "exchange", "key"])]
    offset: Option<String>,
    /// Put nothing after a body, as for a file
    #[arg(long, conflicts_with = "json")]
    no_newline: bool,
}

#[derive(Clone, Copy)]
enum Form {
    Exact,
    Printable,
    Json,
}

struct Subscriber<'a> {
    options: &'a Subscribe,
    form: Form,
    received: u64,
    unwritten: Vec<u8>,
    unwritten_tags: Vec<u64>,
    /// The tags of what is written.
    unacknowledged: VecDeque<u64>,
    /// Each ack lets the queue send one more, which past `--count` would come back as redelivered.
    acks_left: u64,
}

pub(super) fn run(options: Subscribe, remote: &Remote, wants_json: bool) -> Result {
    let form = match (wants_json, io::stdout().is_terminal()) {
        (true, _) => Form::Json,
        (false, true) => Form::Printable,
        (false, false) => Form::Exact,
    };
    let count = options.until.count.map_or(u64::MAX, u64::from);
    let prefetch = (count / COUNT_DIVISOR).clamp(1, PREFETCH_MAX);
    let mut subscriber = Subscriber {
        options: &options,
        form,
        received: 0,
        unwritten: vec![],
        unwritten_tags: vec![],
        unacknowledged: VecDeque::new(),
        acks_left: count - prefetch,
    };
    block_on(async {
        let mut socket = Socket::open(remote).await?;
        socket.ask("subscribe", options.request(prefetch)).await?;
        hint("Waiting for messages.");
        let outcome = subscriber.follow(&mut socket).await;
        socket.queue(&json!({"op": "unsubscribe", "subscription": "subscribe"}));
        subscriber.acknowledge(&mut socket, u64::MAX);
        let closed = socket.close().await;
        outcome.and(closed)
    })
}

impl Subscribe {
    fn request(&self, prefetch: u64) -> Value {
        let number_or_word = |it: &str| it.parse::<u64>().map_or(it.into(), Value::from);
        let offset = self.offset.as_deref().map(number_or_word);
        let mut request = match self.place.queue {
            Some(_) => json!({"ack": true, "prefetch": prefetch, "offset": offset}),
            None => json!({"retained": self.retained}),
        };
        self.place.add_to(&mut request, "#");
        request
    }
}

impl Subscriber<'_> {
    async fn follow(&mut self, socket: &mut Socket) -> Result {
        let until = &self.options.until;
        let mut cut_short = pin!(until.cut_short());
        while !until.is_reached(self.received) {
            let mut taken = tokio::select! {
                biased;
                outcome = &mut cut_short => return outcome,
                event = socket.next() => self.take(event),
            };
            while taken.is_ok()
                && !until.is_reached(self.received)
                && self.unwritten.len() < BATCH_BYTES_MAX
                && let Some(event) = socket.next_at_hand()
            {
                taken = self.take(event);
            }
            print_bytes(&self.unwritten)?;
            self.unwritten.clear();
            self.unacknowledged.extend(self.unwritten_tags.drain(..));
            taken?;
            self.acks_left -= self.acknowledge(socket, self.acks_left);
            socket.flush().await?;
        }
        Ok(())
    }

    fn take(&mut self, event: Result<Event<'_>>) -> Result {
        let (event, text) = (event?.check()?, &mut self.unwritten);
        match (event.op, self.form) {
            ("cancelled", _) => return Err(Cause::NotFound.saying("the queue was deleted")),
            ("message", Form::Exact) => text.extend_from_slice(&event.body()?),
            ("message", Form::Printable) => text.extend(printable_body(&event.body()?).bytes()),
            ("message", Form::Json) => text.extend(json_line(&event.to_json()?).bytes()),
            _ => return Ok(()),
        }
        text.extend((!self.options.no_newline).then_some(b'\n'));
        self.unwritten_tags.extend(event.tag);
        self.received += 1;
        Ok(())
    }

    /// Returns how many.
    fn acknowledge(&mut self, socket: &mut Socket, at_most: u64) -> u64 {
        let count = at_most.min(self.unacknowledged.len() as u64);
        for tag in self.unacknowledged.drain(..count as usize) {
            socket.queue(&json!({"op": "ack", "tag": tag}));
        }
        count
    }
}
