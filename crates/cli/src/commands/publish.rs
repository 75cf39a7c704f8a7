//! `warren pub`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::iter;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;

use super::flags::{Headers, Place, object};
use super::follow::{block_on, in_thread};
use crate::failure::{Cause, Failure, Result};
use crate::remote::{Event, Remote, Socket};
use crate::terminal::{counted, hint, print_json, progress};

/// With one batch more, their confirms still fit in the socket's buffer while it is not read.
const UNCONFIRMED_MAX: u64 = 1024;
const BATCH_LINES_MAX: usize = 512;
const READ_BYTES: usize = 64 << 10;

type Batch = io::Result<Vec<Vec<u8>>>;

#[derive(clap::Args)]
pub(super) struct Publish {
    /// The body [default: all of stdin]
    #[arg(allow_negative_numbers = true, conflicts_with_all = ["file", "lines"])]
    body: Option<OsString>,
    #[command(flatten)]
    place: Place,
    /// Read this in place of stdin
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Publish each line as a message, as soon as it is read
    #[arg(short, long)]
    lines: bool,
    #[command(flatten)]
    headers: Headers,
    /// Have durable queues keep it through a restart
    #[arg(long)]
    persistent: bool,
    /// Have the exchange keep it for later subscribers
    #[arg(long, conflicts_with = "queue")]
    retain: bool,
    /// Let it expire after this long
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// From 0 to 255
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
    /// Such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// The publisher's name for it
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// What it answers, or what a reply is to repeat
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Where a reply is to go
    #[arg(long, value_name = "QUEUE")]
    reply_to: Option<String>,
}

/// The spinner's thread reads it.
#[derive(Default)]
struct Tally {
    sent: AtomicU64,
    confirmed: AtomicU64,
    unrouted: AtomicU64,
}

pub(super) fn run(mut publish: Publish, remote: &Remote, wants_json: bool) -> Result {
    let is_typed = publish.body.is_none() && publish.file.is_none() && io::stdin().is_terminal();
    let (batches, tally) = (publish.read()?, Tally::default());
    let work = || block_on(send(publish.request(), batches, remote, &tally));
    let outcome = if is_typed {
        hint("Reading from the keyboard, until Ctrl-D.");
        work()
    } else {
        progress::during(work, || {
            format!("{} confirmed", counted(tally.confirmed.load(Relaxed), "message"))
        })
    };

    let [sent, confirmed, unrouted] =
        [tally.sent, tally.confirmed, tally.unrouted].map(AtomicU64::into_inner);
    let summary = json!({"sent": sent, "confirmed": confirmed, "unrouted": unrouted});
    let printed = if wants_json { print_json(&summary.to_string()) } else { Ok(()) };
    match outcome {
        Err(Failure { cause, text }) if sent > 1 => {
            Err(cause.saying(format!("{text}; {confirmed} of the {sent} sent were confirmed")))
        }
        Err(failure) => Err(failure),
        // A retained message has arrived even if nobody is subscribed.
        Ok(()) if unrouted == 0 || (publish.retain && publish.place.can_retain()) => printed,
        Ok(()) => Err(not_routed(&publish.place, unrouted, sent)),
    }
}

fn not_routed(place: &Place, unrouted: u64, sent: u64) -> Failure {
    let which = match sent {
        1 => "the message".into(),
        _ => format!("{unrouted} of {sent} messages"),
    };
    let why = match &place.queue {
        Some(queue) => format!("there is none named '{queue}'"),
        None => "'warren explain' says why".into(),
    };
    Cause::NotRouted.saying(format!("{which} reached no queue; {why}"))
}

impl Publish {
    fn read(&mut self) -> Result<Receiver<Batch>> {
        let source: Box<dyn Read + Send> = match (self.body.take(), &self.file) {
            (Some(body), _) => Box::new(io::Cursor::new(body.into_vec())),
            (_, Some(path)) => {
                Box::new(File::open(path).map_err(|it| Failure::unreadable(path, it))?)
            }
            (None, None) => Box::new(io::stdin()),
        };
        let mut source = BufReader::with_capacity(READ_BYTES, source);
        Ok(if self.lines {
            in_thread(iter::from_fn(move || lines_at_hand(&mut source).transpose()))
        } else {
            let mut body = vec![];
            in_thread(iter::once_with(move || source.read_to_end(&mut body).map(|_| vec![body])))
        })
    }

    /// All of a message but its id and its body.
    fn request(&self) -> Value {
        let headers = &self.headers.headers;
        let mut request = json!({
            "op": "publish",
            "headers": (!headers.is_empty()).then(|| object(headers)),
            "persistent": self.persistent.then_some(true),
            "retain": self.retain.then_some(true),
            "ttl_ms": self.ttl.map(|it| u64::try_from(it.as_millis()).unwrap_or(u64::MAX)),
            "priority": self.priority,
            "content_type": self.content_type,
            "message_id": self.message_id,
            "correlation_id": self.correlation_id,
            "reply_to": self.reply_to,
        });
        if let Some(fields) = request.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        self.place.add_to(&mut request, "");
        request
    }
}

/// Waits for one line, and takes with it those that need no wait.
fn lines_at_hand(source: &mut BufReader<impl Read>) -> io::Result<Option<Vec<Vec<u8>>>> {
    let mut lines = vec![];
    while lines.is_empty() || (lines.len() < BATCH_LINES_MAX && source.buffer().contains(&b'\n')) {
        let Some(line) = source.split(b'\n').next() else { return Ok(None) };
        lines.push(line?);
    }
    Ok(Some(lines))
}

/// After a refusal it sends no more, but hears what became of those that are on their way.
async fn send(
    mut request: Value,
    mut batches: Receiver<Batch>,
    remote: &Remote,
    tally: &Tally,
) -> Result {
    let mut socket = Socket::open(remote).await?;
    let (mut unanswered, mut has_more, mut first_failure) = (0, true, None);
    while unanswered > 0 || (has_more && first_failure.is_none()) {
        let has_room = has_more && first_failure.is_none() && unanswered < UNCONFIRMED_MAX;
        tokio::select! {
            batch = batches.recv(), if has_room => match batch {
                Some(Ok(bodies)) => {
                    for body in bodies {
                        request["id"] = (tally.sent.fetch_add(1, Relaxed) + 1).into();
                        // Even for text, which JSON's escapes could make too long for a WebSocket.
                        request["base64"] = BASE64_STANDARD.encode(body).into();
                        socket.queue(&request);
                        unanswered += 1;
                    }
                    socket.flush().await?;
                }
                Some(Err(error)) => {
                    first_failure = Some(Failure::other(format!("cannot read the input: {error}")));
                }
                None => has_more = false,
            },
            event = socket.next() => match event {
                Ok(event) if event.id.is_u64() => {
                    unanswered = unanswered.saturating_sub(1);
                    first_failure = first_failure.or(tally.record(event).err());
                }
                other => if let Err(ending) = other.and_then(Event::check) {
                    return Err(first_failure.unwrap_or(ending));
                },
            },
        }
    }
    socket.close().await.ok();
    first_failure.map_or(Ok(()), Err)
}

impl Tally {
    fn record(&self, answer: Event<'_>) -> Result {
        let number = answer.id.as_u64().filter(|_| self.sent.load(Relaxed) > 1);
        let answer = answer.check().map_err(|failure| match number {
            Some(number) => failure.cause.saying(format!("line {number}: {}", failure.text)),
            None => failure,
        })?;
        self.confirmed.fetch_add(1, Relaxed);
        self.unrouted.fetch_add((answer.routed == Some(false)).into(), Relaxed);
        Ok(())
    }
}
