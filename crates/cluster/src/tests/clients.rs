//! The clients of one node. Each comes back whenever it is evicted.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use warren_core::{
    AckMode, Answer, Arrival, Bind, Binding, Broker, Client, Command, Consume, Credentials,
    DeclareQueue, Destination, Event, LaneId, Message, MessageProperties, Outcome, Pattern, Peer,
    Publish, QueueName, Request, Settle, Subject, Table, Value, Verdict,
};

use super::ledger::{Label, Ledger};
use super::world::clock;

const EXCHANGE: &str = "amq.fanout";
/// Consumers on every node work on these all the time.
pub(super) const WORKED: [&str; 2] = ["worked-1", "worked-2"];
/// These are read only at the end. The last gets its messages as another group's dead letters.
pub(super) const KEPT: [&str; 4] = ["kept-1", "kept-2", "kept-3", "buried"];
const PACE: Duration = Duration::from_millis(100);
const BURST: u64 = 4;

struct Connection {
    client: Client<Option<Label>>,
    desk: Desk,
}

struct Desk {
    ledger: Rc<RefCell<Ledger>>,
    requests: VecDeque<Request<Option<Label>>>,
    /// Of the last command that was no publish.
    answer: Option<Option<Answer>>,
    is_evicted: bool,
}

impl Peer for Desk {
    type Token = Option<Label>;

    const FAILURE_STOPS_LANE: bool = false;

    fn requests(&mut self) -> &mut VecDeque<Request<Self::Token>> {
        &mut self.requests
    }

    fn handle_event(&mut self, event: Event<'_, Self::Token>) {
        match event {
            Event::Answer {
                token: Some(label),
                result: Ok(Answer::Published(Verdict::Routed)),
                ..
            } => {
                self.ledger.borrow_mut().confirmed.insert(label);
            }
            Event::Answer { token: None, result, .. } => self.answer = Some(result.ok()),
            Event::Delivery(it) => {
                let word = |place: usize| u64::from_be_bytes(it.message.body.as_chunks().0[place]);
                assert_eq!(*it.message.body, *body((word(0), word(1))));
                self.ledger.borrow_mut().deliver(it.consumer, (word(0), word(1)));
                self.push(Command::Settle(Settle::one(it.tag, Outcome::Accept)), None, true);
            }
            Event::Cancelled { consumer, .. } => panic!("the consumer of {consumer} was cancelled"),
            Event::Evicted(_) => self.is_evicted = true,
            _ => {}
        }
    }

    fn reserve(&mut self, _: usize) {}

    fn is_open(&self) -> bool {
        !self.is_evicted
    }

    fn has_room(&self) -> bool {
        true
    }
}

impl Desk {
    fn push(&mut self, command: Command, token: Option<Label>, quiet: bool) {
        self.requests.push_back(Request { lane: LaneId(0), command, token, quiet });
    }
}

fn body((publisher, number): Label) -> Vec<u8> {
    [publisher, number].map(u64::to_be_bytes).as_flattened().repeat(1 + number as usize % 20)
}

impl Connection {
    async fn open(broker: &Arc<Broker>, ledger: &Rc<RefCell<Ledger>>) -> Option<Self> {
        sleep(PACE).await;
        broker.until_serving().await;
        let desk = Desk {
            ledger: Rc::clone(ledger),
            requests: VecDeque::new(),
            answer: None,
            is_evicted: false,
        };
        let client = Client::new(Arc::clone(broker), Arrival::within_process("AMQP"));
        let mut connection = Self { client, desk };
        connection.ask(Command::LogIn(Credentials::Anonymous.into())).await?;
        connection.ask(Command::Enter { vhost: "/".into(), or_default: false }).await?;
        Some(connection)
    }

    /// `None` if it has failed, or the client is evicted.
    async fn ask(&mut self, command: Command) -> Option<Answer> {
        self.desk.push(command, None, false);
        self.answer().await
    }

    async fn answer(&mut self) -> Option<Answer> {
        let Self { client, desk } = self;
        poll_fn(|cx| {
            client.set_time(clock());
            client.advance(desk, cx.waker());
            client.note_flushed();
            match desk.answer.take() {
                Some(answer) => return Poll::Ready(answer),
                None if desk.is_evicted => return Poll::Ready(None),
                None if !client.park(desk, cx.waker()) => cx.waker().wake_by_ref(),
                None => {}
            }
            Poll::Pending
        })
        .await
    }

    async fn idle(&mut self, time: Duration) -> Option<()> {
        timeout(time, self.answer()).await.err().map(drop)
    }

    async fn declare(&mut self, name: &str, arguments: Table) -> Option<Answer> {
        let name = QueueName::Chosen(name.into());
        let declare =
            DeclareQueue { name, durable: true, exclusive: false, auto_delete: false, arguments };
        self.ask(Command::DeclareQueue(declare.into())).await
    }

    async fn consume(&mut self, queue: &str) -> Option<Answer> {
        let consume =
            Consume { prefetch: 50, ..Consume::new(queue.into(), queue.into(), AckMode::Always) };
        self.ask(Command::Consume(consume.into())).await
    }

    async fn set_up(&mut self) -> Option<()> {
        let mut dying = Table::default();
        dying.push("x-message-ttl", Value::Integer(300));
        dying.push("x-dead-letter-exchange", Value::Text("".into()));
        dying.push("x-dead-letter-routing-key", Value::Text("buried".into()));
        self.declare("buried", Table::default()).await?;
        for name in WORKED.iter().chain(&KEPT[..3]).chain(&["dying"]) {
            self.declare(name, if *name == "dying" { dying.clone() } else { Table::default() })
                .await?;
            let binding =
                Binding::new(EXCHANGE, Destination::Queue((*name).into()), Pattern::dotted(""));
            self.ask(Command::Bind(Bind::new(binding).into())).await?;
        }
        Some(())
    }

    async fn publish(&mut self) -> Option<()> {
        let ledger = Rc::clone(&self.desk.ledger);
        let publisher = ledger.borrow().sent.len();
        ledger.borrow_mut().sent.push(0);
        for first in (0..).step_by(BURST as usize) {
            if !ledger.borrow().is_closing {
                ledger.borrow_mut().sent[publisher] = first + BURST;
                for label in (first..first + BURST).map(|number| (publisher as u64, number)) {
                    let properties = MessageProperties::new(&super::PLAIN, &[]);
                    let message = Message::new(
                        EXCHANGE.into(),
                        Subject::dotted(""),
                        properties,
                        body(label).into(),
                        clock(),
                    );
                    let publish = Publish::new(Message { persistent: true, ..message });
                    self.desk.push(Command::Publish(publish), Some(label), false);
                }
            }
            self.idle(PACE).await?;
        }
        Some(())
    }

    async fn work(&mut self) -> Option<()> {
        for queue in WORKED {
            self.consume(queue).await?;
        }
        self.answer().await.map(drop)
    }

    async fn keep_declaring(&mut self) -> Option<()> {
        loop {
            let name = format!("declared-{}", fastrand::u64(..));
            self.declare(&name, Table::default()).await?;
            self.desk.ledger.borrow_mut().declared.push(name);
            self.idle(10 * PACE).await?;
        }
    }
}

pub(super) async fn run(broker: Arc<Broker>, ledger: Rc<RefCell<Ledger>>) {
    let keep = async |job: u8| loop {
        let Some(mut connection) = Connection::open(&broker, &ledger).await else { continue };
        if connection.set_up().await.is_some() {
            match job {
                0 => connection.publish().await,
                1 => connection.work().await,
                _ => connection.keep_declaring().await,
            };
        }
    };
    tokio::join!(keep(0), keep(1), keep(2));
}

/// For a cluster that has no more faults.
pub(super) async fn audit(broker: Arc<Broker>, ledger: Rc<RefCell<Ledger>>) {
    let mut connection = Connection::open(&broker, &ledger).await.unwrap();
    let declared = ledger.borrow().declared.clone();
    for name in declared {
        assert!(
            connection.ask(Command::FindQueue(name.as_str().into())).await.is_some(),
            "{name} is lost"
        );
    }
    for queue in KEPT {
        connection.consume(queue).await.unwrap();
    }
    connection.answer().await;
    panic!("the auditor was evicted");
}
