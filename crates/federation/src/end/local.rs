//! An end in this broker, with the rights of the link's author.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Context;

use warren_core::{
    Answer, Author, Broker, Client, Command, Error, ErrorKind, Event, LaneId, Peer, Request,
    UnixMillis, Verdict,
};
use warren_transport::{Complaint, Delivered, Dialogue, Receipt};

/// It has two clients, so that publishes which wait for the disk never hold up the acks that free it.
pub(super) struct Local {
    publisher: Delegate,
    consumer: Delegate,
}

struct Delegate {
    client: Client<Purpose>,
    requests: VecDeque<Request<Purpose>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Publish,
    Settle,
    Other,
}

/// A delegate for one turn, as the core sees it.
struct Listener<'a> {
    requests: &'a mut VecDeque<Request<Purpose>>,
    dialogue: &'a mut Dialogue,
    failure: Option<Complaint>,
}

impl Local {
    pub(super) fn enter(
        broker: &Arc<Broker>,
        author: &Author,
        vhost: &str,
    ) -> Result<Self, Complaint> {
        let delegate = || {
            let client = author.enter(broker, vhost).map_err(Complaint::of)?;
            Ok(Delegate { client, requests: VecDeque::new() })
        };
        Ok(Self { publisher: delegate()?, consumer: delegate()? })
    }

    pub(super) fn send(&mut self, command: Command) {
        let (delegate, token) = match command {
            Command::Publish(_) => (&mut self.publisher, Purpose::Publish),
            Command::SpeakFor(_) => (&mut self.publisher, Purpose::Other),
            Command::Settle(_) => (&mut self.consumer, Purpose::Settle),
            _ => (&mut self.consumer, Purpose::Other),
        };
        let quiet = token == Purpose::Settle;
        delegate.requests.push_back(Request { lane: LaneId(0), command, token, quiet });
    }

    pub(super) fn take_turn(
        &mut self,
        (now, has_room): (UnixMillis, bool),
        dialogue: &mut Dialogue,
        cx: &mut Context<'_>,
    ) -> Result<bool, Complaint> {
        let mut has_more = false;
        for Delegate { client, requests } in [&mut self.publisher, &mut self.consumer] {
            let mut listener = Listener { requests, dialogue, failure: None };
            client.set_time(now);
            client.advance(&mut listener, cx.waker());
            listener.failure.take().map_or(Ok(()), Err)?;
            if has_room {
                client.note_flushed();
            }
            has_more |= !client.park(&mut listener, cx.waker());
        }
        Ok(has_more)
    }

    pub(super) async fn leave(self) {
        tokio::join!(self.publisher.client.leave(), self.consumer.client.leave());
    }
}

impl Listener<'_> {
    fn note_answer(
        &mut self,
        purpose: Purpose,
        result: Result<Answer, Error>,
    ) -> Result<(), Complaint> {
        match purpose {
            Purpose::Publish => self.dialogue.receipts.push_back(receipt(result)?),
            Purpose::Settle => _ = result.map_err(complaint)?,
            Purpose::Other => self.dialogue.answers.push_back(result.map_err(complaint)),
        }
        Ok(())
    }
}

impl Peer for Listener<'_> {
    type Token = Purpose;

    const FAILURE_STOPS_LANE: bool = false;

    fn requests(&mut self) -> &mut VecDeque<Request<Purpose>> {
        self.requests
    }

    fn handle_event(&mut self, event: Event<'_, Purpose>) {
        match event {
            Event::Answer { token, result, .. } => {
                self.failure = self.note_answer(token, result).err()
            }
            Event::Delivery(it) => self.dialogue.deliver(Delivered {
                tag: it.needs_ack.then_some(it.tag),
                redelivered: it.redelivered,
                retain: it.message.retain || it.marks.is_retained(),
                message: Arc::clone(it.message),
            }),
            Event::Blocked(shortage) => self.dialogue.blockage = shortage.map(|it| it.to_string()),
            Event::Cancelled { .. } | Event::TimedOut { .. } | Event::Abandoned { .. } => {
                self.failure = Some(Complaint::of("its queue is gone, or may no longer be read"));
            }
            Event::Evicted(_) => {
                self.failure =
                    Some(Complaint::of("its author is gone, or this node serves no longer"))
            }
        }
    }

    fn reserve(&mut self, _: usize) {}

    fn is_open(&self) -> bool {
        self.failure.is_none()
    }

    fn has_room(&self) -> bool {
        true
    }
}

fn receipt(result: Result<Answer, Error>) -> Result<Receipt, Complaint> {
    Ok(match result {
        Ok(Answer::Published(Verdict::Refused)) => {
            Receipt::Refused("a queue has refused a message, and may be full".into())
        }
        Ok(Answer::Published(Verdict::Returned(message))) => {
            return Err(Complaint::of(format!("there is no queue '{}'", message.subject.text)));
        }
        // What another broker has under `$SYS` can reach no queue here.
        Ok(_) | Err(Error::ReservedSubject) => Receipt::Taken,
        Err(error) => match error.kind() {
            ErrorKind::Forbidden | ErrorKind::Invalid | ErrorKind::TooLarge => {
                Receipt::Rejected(error.to_string().into())
            }
            _ => return Err(complaint(error)),
        },
    })
}

fn complaint(error: Error) -> Complaint {
    match error.kind() {
        ErrorKind::NotFound => Complaint::NotFound(error.to_string()),
        _ => Complaint::of(error),
    }
}
