//! One end of a link: a vhost of this broker or another, which takes the core's commands.

mod dial;
mod local;
mod remote;

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::timeout;
use warren_core::{Answer, Command, DeclareQueue, Name, Outcome, Selection, Settle, UnixMillis};
use warren_transport::{Complaint, Dialogue, Greeting, wall_time};

pub(crate) use self::dial::{Dialler, Session};
use self::local::Local;
use self::remote::Remote;
use crate::address::Address;

/// An end takes in no more while so much of its deliveries waits for the other.
const WAITING_BYTES_MAX: usize = 16 << 20;
/// It is sent no more while so much has not left.
const UNWRITTEN_BYTES_MAX: usize = 1 << 20;
const LEAVE_TIME_MAX: Duration = Duration::from_secs(2);

pub(crate) struct End {
    line: Line,
    pub(crate) dialogue: Dialogue,
    pub(crate) address: Address,
    pub(crate) now: UnixMillis,
    unanswered: usize,
    /// Whether it has been sent something since its last turn.
    has_news: bool,
    consumer: Option<Name>,
    failure: Option<Complaint>,
}

enum Line {
    Local(Box<Local>),
    Remote(Remote),
}

impl End {
    fn new(line: Line, dialogue: Dialogue, address: &Address) -> Self {
        let (unanswered, has_news, consumer, failure) = Default::default();
        let (address, now) = (address.clone(), wall_time());
        Self { line, dialogue, address, now, unanswered, has_news, consumer, failure }
    }

    pub(crate) fn greeting(&self) -> Greeting {
        self.dialogue.greeting.clone().unwrap_or_default()
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.line, Line::Local(_))
    }

    pub(crate) fn is_consuming(&self) -> bool {
        self.consumer.is_some()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub(crate) fn unanswered(&self) -> usize {
        self.unanswered
    }

    pub(crate) fn has_news(&self) -> bool {
        self.has_news
    }

    pub(crate) fn is_full(&self) -> bool {
        self.dialogue.delivery_bytes() >= WAITING_BYTES_MAX
    }

    pub(crate) fn takes_publishes(&self) -> bool {
        self.dialogue.blockage.is_none() && self.dialogue.wire.len() < UNWRITTEN_BYTES_MAX
    }

    pub(crate) fn send(&mut self, command: Command) {
        if let Command::Consume(consume) = &command {
            self.consumer = Some(consume.label.clone());
        }
        self.unanswered +=
            usize::from(!matches!(command, Command::Publish(_) | Command::Settle(_)));
        self.has_news = true;
        match &mut self.line {
            Line::Local(local) => local.send(command),
            Line::Remote(remote) => {
                remote.caller.handle_command(command, self.now, &mut self.dialogue)
            }
        }
    }

    pub(crate) fn stop_consuming(&mut self) {
        if let Some(label) = self.consumer.take() {
            self.send(Command::Cancel(label));
        }
    }

    /// Passes on what it was sent, and takes in what has come. Returns whether there is more to do
    /// at once; if not, the task is woken when there is.
    pub(crate) fn take_turn(&mut self, cx: &mut Context<'_>) -> Result<bool, Complaint> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        (self.has_news, self.now) = (false, wall_time());
        let turn = (self.now, !self.is_full());
        let result = match &mut self.line {
            Line::Local(local) => local.take_turn(turn, &mut self.dialogue, cx),
            Line::Remote(remote) => remote.take_turn(turn, &mut self.dialogue, cx),
        };
        result.inspect_err(|failure| self.failure = Some(failure.clone()))
    }

    /// For the commands that nobody waits for.
    pub(crate) fn check_answers(&mut self) -> Result<(), Complaint> {
        self.unanswered -= self.dialogue.answers.len().min(self.unanswered);
        self.dialogue.answers.drain(..).try_for_each(|answer| answer.map(drop))
    }

    pub(crate) async fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Complaint> {
        poll_fn(|cx| match self.take_turn(cx) {
            _ if is_done(self) => Poll::Ready(Ok(())),
            Err(failure) => Poll::Ready(Err(failure)),
            Ok(has_more) => {
                has_more.then(|| cx.waker().wake_by_ref());
                Poll::Pending
            }
        })
        .await
    }

    /// Waits for the earlier answers too, and passes them over.
    pub(crate) async fn ask(&mut self, command: Command) -> Result<Answer, Complaint> {
        self.send(command);
        self.until(|end| end.dialogue.answers.len() >= end.unanswered).await?;
        self.unanswered = 0;
        self.dialogue.answers.drain(..).next_back().expect("this command was among them")
    }

    /// `None` if what it names does not exist.
    pub(crate) async fn find(&mut self, inspection: Command) -> Result<Option<Answer>, Complaint> {
        match self.ask(inspection).await {
            Err(Complaint::NotFound(_)) if self.failure.is_none() => Ok(None),
            other => other.map(Some),
        }
    }

    /// One that exists is taken as it is. Returns how many messages wait in it.
    pub(crate) async fn ensure_queue(&mut self, declare: DeclareQueue) -> Result<u64, Complaint> {
        Ok(length_in(match self.find(Command::InspectQueue(declare.name.name())).await? {
            Some(answer) => answer,
            None => self.ask(Command::DeclareQueue(Box::new(declare))).await?,
        }))
    }

    /// Sees to it that its settlements count, and that the rest of its deliveries go back.
    pub(crate) async fn leave(mut self) {
        timeout(LEAVE_TIME_MAX, self.say_goodbye()).await.ok();
        if let Line::Local(local) = self.line {
            timeout(LEAVE_TIME_MAX, local.leave()).await.ok();
        }
    }

    async fn say_goodbye(&mut self) -> Result<(), Complaint> {
        if let Line::Remote(remote) = &mut self.line {
            remote.caller.take_leave(&mut self.dialogue);
            let is_over = |end: &Self| end.dialogue.is_over && end.dialogue.wire.is_empty();
            // The goodbye may be behind more deliveries than it would take in.
            while !is_over(self) {
                while self.dialogue.take_delivery().is_some() {}
                self.until(|end| is_over(end) || end.is_full()).await?;
            }
            return Ok(());
        }
        self.stop_consuming();
        self.ask(Command::Ping).await?;
        // They are not to blame, so this must not count against a delivery limit.
        self.send(Command::Settle(Settle {
            deliveries: Selection::All,
            outcome: Outcome::Unseen,
            transaction: None,
        }));
        self.ask(Command::Barrier).await.map(drop)
    }
}

pub(crate) fn length_in(answer: Answer) -> u64 {
    if let Answer::Queue { messages, .. } = answer { messages as u64 } else { 0 }
}
