//! Runs a session over a link: reads, batched writes, deadlines and backpressure.

use std::future::poll_fn;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::{Instant, Sleep, sleep_until, timeout};
use warren_core::{Arrival, Broker, Client, Eviction, Peer};

use crate::adapter::Adapter;
use crate::ending::Ending;
use crate::link::{Link, READ_BYTES};
use crate::listener::Visitor;
use crate::{Cause, Output, Session, wall_time};

/// How long an evicted connection may take to work through what its client has already sent.
const EVICTION_TIME_MAX: Duration = Duration::from_secs(1);
/// How long a silence shows that no more of it is on the way.
const EVICTION_QUIET_TIME: Duration = Duration::from_millis(50);
/// How long a closing connection waits for a cluster to hear of that.
const LEAVE_TIME_MAX: Duration = Duration::from_secs(3);
/// How long a closing connection may take to send its last bytes.
const LAST_WRITE_TIME_MAX: Duration = Duration::from_secs(5);
/// How long it then waits for the client to close too.
pub(crate) const LINGER_TIME_MAX: Duration = Duration::from_secs(1);
/// The same after an error. A blocking client may not look at its socket for a while, and learns
/// the reason only if its next write succeeds.
const ERROR_LINGER_TIME_MAX: Duration = Duration::from_secs(30);

pub(crate) struct Connection<S: Session, L> {
    link: L,
    adapter: Adapter<S>,
    /// `None` once the connection is closing.
    client: Option<Client<S::Token>>,
    /// What the session has not used yet.
    input: BytesMut,
    /// Whether parsing stopped before it had seen all of `input`.
    has_unseen_input: bool,
    /// Why no more input will come. What came before is still handled.
    input_ended: Option<Box<Ending>>,
    /// `None` once the client has logged in.
    login_deadline: Option<Instant>,
    /// Why the broker wants the connection gone, and by when.
    eviction: Option<Box<(Eviction, Instant)>>,
    last_heard: Instant,
    last_sent: Instant,
    has_heard: bool,
    is_write_broken: bool,
}

enum Turn {
    /// There is more to do, after other connections have had their turn.
    Yield,
    End(Box<Ending>),
}

impl<S: Session, L: Link> Connection<S, L> {
    pub(crate) fn new(link: L, broker: Arc<Broker>, visitor: Visitor) -> Self {
        let (limits, now) = (*broker.limits(), Instant::now());
        let arrival =
            Arrival { protocol: S::PROTOCOL, is_websocket: L::HAS_MESSAGES, ..visitor.arrival };
        let mut out = Output::new(L::HAS_MESSAGES);
        out.is_certified = arrival.tls.as_ref().is_some_and(|tls| tls.identity.is_some());
        let mut adapter = Adapter::<S>::new(limits, out);
        adapter.session.meet(&broker);
        // The clock of an idle broker stands still, and the client notes when it has come.
        broker.set_time(wall_time());
        Self {
            link,
            adapter,
            client: Some(Client::new(broker, arrival)),
            input: BytesMut::new(),
            has_unseen_input: false,
            input_ended: None,
            login_deadline: Some(visitor.login_deadline),
            eviction: None,
            last_heard: now,
            last_sent: now,
            has_heard: false,
            is_write_broken: false,
        }
    }

    #[expect(clippy::manual_async_fn, reason = "an async fn would hold two copies of `self`")]
    pub(crate) fn run(mut self) -> impl Future<Output = ()> {
        async move {
            let ending = {
                let mut timer = pin!(sleep_until(self.last_heard));
                loop {
                    if let Turn::End(ending) =
                        poll_fn(|cx| self.poll_guarded(cx, timer.as_mut())).await
                    {
                        break ending;
                    }
                    tokio::task::yield_now().await;
                }
            };
            // Boxed, so that an open connection does not carry the state of closing.
            Box::pin(self.close(*ending)).await;
        }
    }

    /// A panic ends the connection in the usual way. The runtime would drop the client while
    /// unwinding, when a second panic aborts the process.
    fn poll_guarded(&mut self, cx: &mut Context<'_>, timer: Pin<&mut Sleep>) -> Poll<Turn> {
        catch_unwind(AssertUnwindSafe(|| self.poll_turn(cx, timer))).unwrap_or_else(|_| {
            self.adapter.out.abandon();
            Poll::Ready(Turn::End(Ending::Panicked.into()))
        })
    }

    /// Reads once, runs all that the read brought, and writes once.
    fn poll_turn(&mut self, cx: &mut Context<'_>, timer: Pin<&mut Sleep>) -> Poll<Turn> {
        let now = Instant::now();
        self.adapter.out.now = wall_time();
        self.client.iter().for_each(|client| client.set_time(self.adapter.out.now));
        self.adapter.set_instant(now.into_std());
        let mut is_read_out = self.read(cx, now);
        self.run_commands(cx);
        // A client that reconnects at once must not lose what it sent last, such as its goodbye.
        if let Some(eviction) = self.adapter.eviction.take() {
            self.eviction.get_or_insert_with(|| Box::new((*eviction, now + EVICTION_TIME_MAX)));
            is_read_out = false;
        }
        let mut quiet_from = None;
        if is_read_out && let Some((eviction, _)) = self.eviction.as_deref() {
            quiet_from = Some(self.last_heard + EVICTION_QUIET_TIME).filter(|&time| time > now);
            if quiet_from.is_none() {
                self.input_ended = Some(Ending::Broker(eviction.clone().into()).into());
            }
        }
        self.watch_deadlines(cx, timer, now, quiet_from);
        if let Some(ending) = self.ending() {
            return Poll::Ready(Turn::End(ending));
        }
        self.write(cx, now);

        let can_go_on = !is_read_out && self.wants_input();
        let client = self.client.as_mut().expect("the connection is open");
        let is_abandoned = self.is_write_broken && client.is_blocked();
        if can_go_on || is_abandoned || !client.park(&mut self.adapter, cx.waker()) {
            return Poll::Ready(Turn::Yield);
        }
        self.free_buffers();
        Poll::Pending
    }

    /// Input waits in the socket while earlier commands wait, or replies go unread.
    fn wants_input(&self) -> bool {
        let out = &self.adapter.out;
        (self.has_unseen_input || self.input_ended.is_none())
            && out.takes_input()
            && out.requests.is_empty()
            && self.adapter.has_room()
    }

    /// Returns true if it stopped because the link has nothing more for now.
    fn read(&mut self, cx: &mut Context<'_>, now: Instant) -> bool {
        if !self.wants_input() {
            // The client cannot be blamed for a silence that the broker imposes, unless it is the
            // one that does not read.
            if self.adapter.has_room() {
                self.last_heard = now;
            }
            return false;
        }
        if self.has_unseen_input {
            self.has_unseen_input = self.adapter.handle_bytes(&mut self.input);
            return false;
        }
        let mut budget = READ_BYTES;
        while budget > 0 && !self.has_unseen_input && self.adapter.out.takes_input() {
            let count = match self.link.poll_read(cx, &mut self.input) {
                Poll::Ready(Ok(count)) => count,
                Poll::Ready(Err(ending)) => {
                    self.input_ended = Some(ending.into());
                    break;
                }
                Poll::Pending => {
                    if self.link.take_progress() {
                        self.last_heard = now;
                    }
                    return true;
                }
            };
            if !mem::replace(&mut self.has_heard, true)
                && let Some(ending) = Ending::for_stray_start(&self.input)
            {
                self.input_ended = Some(ending.into());
                break;
            }
            // Even an empty message counts, or a stream of them would never end the turn.
            budget = budget.saturating_sub(count.max(16));
            self.client.iter_mut().for_each(|client| client.note_traffic(count, 0));
            self.last_heard = now;
            self.has_unseen_input = self.adapter.handle_bytes(&mut self.input);
        }
        false
    }

    fn run_commands(&mut self, cx: &mut Context<'_>) {
        let client = self.client.as_mut().expect("the connection is open");
        client.advance(&mut self.adapter, cx.waker());
        self.adapter.session.end_batch(&mut self.adapter.out);
        if self.login_deadline.is_some() && client.is_logged_in() {
            self.login_deadline = None;
            self.link.allow_messages_of(S::websocket_bytes_max(client.limits()));
        }
    }

    /// Traffic only moves deadlines later, so the timer is left to go off early and is then set
    /// again. That keeps it off the message path.
    fn watch_deadlines(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
        now: Instant,
        also_wake_at: Option<Instant>,
    ) {
        if !self.adapter.is_open() {
            return;
        }
        let heartbeat = self.adapter.out.heartbeat;
        let deadlines = [
            self.eviction
                .as_deref()
                .map(|(eviction, deadline)| (*deadline, eviction.clone().into())),
            self.login_deadline.map(|deadline| (deadline, Cause::LoginTimeout)),
            heartbeat.expect_within().map(|time| (self.last_heard + time, Cause::Silent)),
        ];
        let end = match deadlines.into_iter().flatten().min_by_key(|&(deadline, _)| deadline) {
            Some((deadline, cause)) if deadline <= now => return self.adapter.close_for(cause),
            first => first.map(|(deadline, _)| deadline),
        };
        if heartbeat.send_after().is_some_and(|time| self.last_sent + time <= now) {
            self.last_sent = now;
            if self.adapter.out.wire.is_empty() {
                self.adapter.session.write_heartbeat(&mut self.adapter.out);
            }
        }

        let beat = heartbeat.send_after().map(|time| self.last_sent + time);
        let alarm = self.adapter.out.alarm.map(Instant::from_std);
        let Some(next) = [end, beat, alarm, also_wake_at].into_iter().flatten().min() else {
            return;
        };
        if timer.deadline() <= now || next < timer.deadline() {
            timer.as_mut().reset(next);
        }
        if timer.poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    fn ending(&mut self) -> Option<Box<Ending>> {
        let is_all_handled = !self.has_unseen_input
            && self.adapter.out.requests.is_empty()
            && self.client.as_ref().is_none_or(|client| !client.owes_answers());
        // A blocked client that has gone must not keep its deliveries from those who would free
        // the space. Its held publishes were never acknowledged.
        let is_blocked = self.client.as_ref().is_some_and(Client::is_blocked);
        if is_blocked && self.is_write_broken {
            self.input_ended.get_or_insert_with(|| Ending::Disconnected.into());
        }
        if (is_all_handled || is_blocked) && self.adapter.is_open() {
            match self.input_ended.take().map(|it| *it) {
                Some(Ending::Broker(cause)) => self.adapter.close_for(cause),
                Some(ending) => self.adapter.out.end(ending),
                None => {}
            }
        }
        self.adapter.out.ending.clone()
    }

    fn write(&mut self, cx: &mut Context<'_>, now: Instant) {
        let (was_held_up, out) = (!self.adapter.has_room(), &mut self.adapter.out);
        let before = out.wire.len();
        if !self.is_write_broken {
            match self.link.poll_write(cx, &mut out.wire, &mut out.text_frames) {
                Poll::Pending => {}
                Poll::Ready(Err(_)) => self.is_write_broken = true,
                Poll::Ready(Ok(())) => {
                    self.adapter.delivery_bytes = 0;
                    self.client.as_mut().expect("the connection is open").note_flushed();
                }
            }
        }
        if self.is_write_broken {
            // The client is gone, but what it sent before it went is still to be read.
            out.discard_wire();
        }
        if out.wire.len() < before {
            self.client.iter_mut().for_each(|it| it.note_traffic(0, before - out.wire.len()));
            self.last_sent = now;
            if was_held_up {
                self.last_heard = now;
            }
        }
    }

    /// An idle connection holds no buffer, and half a frame holds no more than it needs.
    fn free_buffers(&mut self) {
        if self.input.len() < READ_BYTES / 16 {
            self.input = BytesMut::from(&self.input[..]);
        }
        let out = &mut self.adapter.out;
        if out.wire.is_empty() {
            out.wire = BytesMut::new();
        }
        if out.requests.is_empty() {
            out.requests = Default::default();
        }
    }

    async fn close(mut self, ending: Ending) {
        // First, so that a client which is told goodbye finds its queues and names released.
        if let Some(client) = self.client.take() {
            ending.log(client.arrival(), client.user().map(|user| &**user));
            // One that went without a word was only a probe of the port.
            if self.has_heard || ending != Ending::Disconnected {
                client.note_ending(&ending.reason(), ending.is_goodbye());
            }
            timeout(LEAVE_TIME_MAX, client.leave()).await.ok();
        }
        let (link, out) = (&mut self.link, &mut self.adapter.out);
        let last_write = poll_fn(|cx| link.poll_write(cx, &mut out.wire, &mut out.text_frames));
        if timeout(LAST_WRITE_TIME_MAX, last_write).await.is_err() {
            return;
        }
        let mut link = self.link;
        if self.login_deadline.is_none() && matches!(ending, Ending::Failed(_)) {
            // In a task of its own, for which a shutdown does not wait.
            tokio::spawn(async move { timeout(ERROR_LINGER_TIME_MAX, link.close(&ending)).await });
        } else {
            timeout(LINGER_TIME_MAX, link.close(&ending)).await.ok();
        }
    }
}

#[cfg(test)]
mod tests;
