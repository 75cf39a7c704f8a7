//! The driver on a pipe in memory and a clock that moves only when everything waits.

use bytes::BufMut;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};
use tokio::time::sleep;
use warren_core::*;

use super::*;
use crate::Heartbeat;
use crate::link::Stream;
use crate::testing::broker;

const PIPE_BYTES: usize = 16 * 1024;
const SECOND: Duration = Duration::from_secs(1);

static BARE: Encoding =
    Encoding { name: "bare", decode: |_, _| Properties::default(), encode: |_| vec![] };

/// A protocol of lines, around one queue.
struct Lines {
    is_faulty: bool,
}

impl Session for Lines {
    type Token = &'static str;

    const PROTOCOL: &'static str = "lines";
    const FAILURE_STOPS_LANE: bool = true;

    fn new(_: Limits) -> Self {
        Self { is_faulty: false }
    }

    fn handle_frame(&mut self, input: &[u8], out: &mut Output<Self::Token>) -> usize {
        let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return 0 };
        let lane = LaneId(0);
        match &input[..end] {
            b"login" => {
                out.tell(lane, Command::LogIn(Box::new(warren_core::Credentials::Anonymous)), "");
                out.tell(
                    lane,
                    Command::Enter { vhost: DEFAULT_VHOST.into(), or_default: false },
                    "",
                );
                let private = DeclareQueue::private(QueueName::Chosen("q".into()));
                let shared = DeclareQueue { exclusive: false, auto_delete: false, ..private };
                out.ask(lane, Command::DeclareQueue(Box::new(shared)), "welcome\n");
                out.pause();
            }
            b"beat" => out.set_heartbeat(Heartbeat::every(Some(4 * SECOND), Some(4 * SECOND))),
            b"consume" => {
                let (queue, label, acks) = ("q".into(), "c".into(), AckMode::Never);
                let consume = Consume::new(queue, label, acks);
                out.ask(lane, Command::Consume(Box::new(consume)), "consuming\n");
            }
            b"faulty" => {
                self.is_faulty = true;
                let consume = Consume::new("q".into(), "c".into(), AckMode::Always);
                out.tell(lane, Command::Consume(Box::new(consume)), "");
            }
            b"ping" => out.ask(lane, Command::Barrier, "pong\n"),
            b"alarms" => {
                for seconds in [7, 3, 5] {
                    out.set_alarm(out.instant() + seconds * SECOND);
                }
            }
            b"part" => out.await_hang_up(),
            b"panic" => panic!("a fault in an adapter"),
            body => {
                let (exchange, subject) = (DEFAULT_EXCHANGE.into(), Subject::dotted("q"));
                let properties = MessageProperties::new(&BARE, b"");
                let publish = Publish::new(Message::new(
                    exchange,
                    subject,
                    properties,
                    body.into(),
                    out.now(),
                ));
                out.tell(lane, Command::Publish(publish), "");
            }
        }
        end + 1
    }

    fn handle_answer(
        &mut self,
        _: LaneId,
        line: Self::Token,
        result: Result<Answer, Error>,
        out: &mut Output<Self::Token>,
    ) {
        result.unwrap();
        out.wire.put_slice(line.as_bytes());
        out.resume();
    }

    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output<Self::Token>) {
        out.wire.put_slice(&delivery.message.body);
        assert!(!self.is_faulty, "a fault in an adapter");
        out.wire.put_u8(b'\n');
    }

    fn handle_cancelled(&mut self, _: LaneId, _: &str, _: &mut Output<Self::Token>) {}

    fn handle_closing(&mut self, cause: &Cause, out: &mut Output<Self::Token>) {
        out.wire.put_slice(format!("{cause:?}\n").as_bytes());
    }

    fn handle_alarm(&mut self, out: &mut Output<Self::Token>) {
        out.ask(LaneId(0), Command::Barrier, "ring\n");
    }

    fn write_heartbeat(&mut self, out: &mut Output<Self::Token>) {
        out.wire.put_slice(b"beat\n");
    }
}

struct Pipe(BufReader<DuplexStream>);

impl Pipe {
    fn open(broker: &Arc<Broker>) -> Self {
        let (ours, theirs) = duplex(PIPE_BYTES);
        let arrival = Arrival::within_process("test");
        let visitor = Visitor { arrival, login_deadline: Instant::now() + 10 * SECOND };
        tokio::spawn(
            Connection::<Lines, _>::new(Stream(theirs), Arc::clone(broker), visitor).run(),
        );
        Self(BufReader::new(ours))
    }

    async fn logged_in(broker: &Arc<Broker>) -> Self {
        let mut pipe = Self::open(broker);
        assert_eq!(pipe.ask("login\n").await, "welcome\n");
        pipe
    }

    async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        line
    }

    async fn ask(&mut self, text: &str) -> String {
        self.send(text).await;
        self.line().await
    }

    async fn rest(&mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).await.unwrap();
        text
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_that_trickle_in_do_not_put_off_the_login_deadline() {
    let (mut pipe, start) = (Pipe::open(&broker()), Instant::now());
    for _ in 0..3 {
        sleep(3 * SECOND).await;
        pipe.send("l").await;
    }
    assert_eq!(pipe.rest().await, "LoginTimeout\n");
    assert_eq!(start.elapsed(), 10 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_has_logged_in_may_stay_silent() {
    let mut pipe = Pipe::logged_in(&broker()).await;
    sleep(3600 * SECOND).await;
    assert_eq!(pipe.ask("ping\n").await, "pong\n");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_to_hang_up_gets_a_second_for_it() {
    let (mut pipe, start) = (Pipe::logged_in(&broker()).await, Instant::now());
    pipe.send("part\n").await;
    assert_eq!((pipe.rest().await, start.elapsed()), (String::new(), SECOND));
}

#[tokio::test(start_paused = true)]
async fn heartbeats_fill_silences_and_any_input_counts_as_one() {
    let (mut pipe, start) = (Pipe::logged_in(&broker()).await, Instant::now());
    pipe.send("beat\n").await;
    for _ in 0..20 {
        sleep(SECOND).await;
        assert_eq!(pipe.ask("ping\n").await, "pong\n", "a busy connection needs no heartbeat");
    }
    assert_eq!(pipe.rest().await, "beat\n".repeat(4) + "Silent\n");
    assert_eq!(start.elapsed(), 30 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn the_earliest_alarm_rings_once_and_its_commands_run() {
    let (mut pipe, start) = (Pipe::logged_in(&broker()).await, Instant::now());
    assert_eq!(pipe.ask("alarms\n").await, "ring\n");
    assert_eq!(start.elapsed(), 3 * SECOND);
    sleep(60 * SECOND).await;
    assert_eq!(pipe.ask("ping\n").await, "pong\n");
}

#[tokio::test(start_paused = true)]
async fn all_that_came_before_the_end_of_input_is_handled_and_answered() {
    let broker = broker();
    let mut hasty = Pipe::open(&broker);
    hasty.send("login\nfirst\nsecond\nping\ncut sho").await;
    hasty.0.shutdown().await.unwrap();
    assert_eq!(hasty.rest().await, "welcome\npong\n");

    let mut vanished = Pipe::open(&broker);
    vanished.send("login\nthird\n").await;
    drop(vanished);

    let mut reader = Pipe::logged_in(&broker).await;
    assert_eq!(reader.ask("consume\n").await, "consuming\n");
    for expected in ["first\n", "second\n", "third\n"] {
        assert_eq!(reader.line().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_does_not_read_can_still_write_and_holds_up_nobody() {
    let broker = broker();
    let (mut stuck, mut other) = (Pipe::logged_in(&broker).await, Pipe::logged_in(&broker).await);
    assert_eq!(stuck.ask("consume\n").await, "consuming\n");
    let line = "x".repeat(100_000) + "\n";
    for _ in 0..40 {
        stuck.send(&line).await;
    }
    assert_eq!(other.ask("consume\n").await, "consuming\n");
    for _ in 0..37 {
        assert_eq!(other.line().await, line);
    }
    for _ in 0..3 {
        assert_eq!(stuck.line().await, line);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_no_replies_is_not_read_until_it_does() {
    let mut pipe = Pipe::logged_in(&broker()).await;
    let (pings, mut sent) = ("ping\n".repeat(1000).into_bytes(), 0);
    while let Ok(written) = timeout(SECOND, pipe.0.write(&pings[sent % 5..])).await {
        sent += written.unwrap();
        assert!(sent < 2 << 20, "the replies are piling up");
    }
    for _ in 0..sent / 5 {
        assert_eq!(pipe.line().await, "pong\n");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_ends_only_its_own_connection_and_frees_its_consumer() {
    let broker = broker();
    let (mut faulty, mut other) = (Pipe::logged_in(&broker).await, Pipe::logged_in(&broker).await);
    assert_eq!(faulty.ask("consume\n").await, "consuming\n");
    assert_eq!(faulty.ask("panic\n").await, "");
    assert_eq!(other.ask("message\nconsume\n").await, "consuming\n");
    assert_eq!(other.line().await, "message\n");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_delivery_loses_no_message_and_sends_no_half_of_it() {
    let broker = broker();
    let (mut faulty, mut other) = (Pipe::logged_in(&broker).await, Pipe::logged_in(&broker).await);
    assert_eq!(other.ask("first\nsecond\nping\n").await, "pong\n");
    assert_eq!(faulty.ask("faulty\n").await, "");
    assert_eq!(other.ask("consume\n").await, "consuming\n");
    assert_eq!([other.line().await, other.line().await], ["first\n", "second\n"]);
}

#[tokio::test(start_paused = true)]
async fn shutting_down_says_goodbye_after_what_was_on_its_way() {
    let broker = broker();
    let mut pipe = Pipe::logged_in(&broker).await;
    let line = "x".repeat(4 * PIPE_BYTES) + "\n";
    assert_eq!(pipe.ask(&format!("{line}consume\n")).await, "consuming\n");
    broker.shut_down();
    assert_eq!(pipe.rest().await, line + "ShuttingDown\n");
}
