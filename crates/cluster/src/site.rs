//! A site's side of the connections from other homes, within the node or over links.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, Sleep, sleep, timeout};
use warren_core::UnixMillis;
use warren_core::cluster::{Home, Order, Report, Site};

use crate::link::Link;
use crate::node::{Node, random};

/// How many batches of one connection's orders may wait for their turn.
const BATCHES_MAX: usize = 4;
const BATCHES_PER_TURN: usize = 16;
/// Each side of a link says something this often, and gives the other up after the second time.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(1);
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(4);
/// A timer does not notice when the clock is set.
const SLEEP_MS_MAX: u64 = 1000;

#[derive(Clone)]
pub(crate) struct Door(mpsc::UnboundedSender<(Home, u64, Input)>);

enum Input {
    Connect(mpsc::UnboundedSender<Vec<Report>>),
    Orders(Vec<Order>, OwnedSemaphorePermit),
    Disconnect,
}

/// The sending half of a connection, which ends with it.
pub(crate) struct Entrance {
    door: Door,
    from: Home,
    id: u64,
    room: Arc<Semaphore>,
}

impl Node {
    /// `None` unless that site is here.
    pub(crate) fn enter(
        &self,
        from: Home,
        to: Home,
    ) -> Option<(Entrance, mpsc::UnboundedReceiver<Vec<Report>>)> {
        let (door, id, (sender, reports)) =
            (self.doors.lock().get(&to)?.clone(), random(), mpsc::unbounded_channel());
        door.0.send((from, id, Input::Connect(sender))).ok()?;
        Some((Entrance { door, from, id, room: Arc::new(Semaphore::new(BATCHES_MAX)) }, reports))
    }
}

impl Entrance {
    pub(crate) async fn send(&self, orders: Vec<Order>) -> io::Result<()> {
        let permit = Arc::clone(&self.room).acquire_owned().await.map_err(io::Error::other)?;
        let sent = self.door.0.send((self.from, self.id, Input::Orders(orders, permit)));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        self.door.0.send((self.from, self.id, Input::Disconnect)).ok();
    }
}

/// A site, with its door open.
pub(crate) struct Reception<'a> {
    node: &'a Node,
    home: Home,
    pub(crate) site: Site,
    inputs: mpsc::UnboundedReceiver<(Home, u64, Input)>,
    /// The latest of each home.
    connections: BTreeMap<Home, (u64, mpsc::UnboundedSender<Vec<Report>>)>,
    /// Each with the serial of the entry that must be committed first.
    held: VecDeque<(u64, mpsc::UnboundedSender<Vec<Report>>, Vec<Report>)>,
}

impl<'a> Reception<'a> {
    pub(crate) fn open(node: &'a Node, home: Home, site: Site) -> Self {
        let (door, inputs) = mpsc::unbounded_channel();
        node.doors.lock().insert(home, Door(door));
        Self { node, home, site, inputs, connections: BTreeMap::new(), held: VecDeque::new() }
    }

    /// Takes orders while `has_room`. Returns when it must have another turn, if nothing wakes it.
    pub(crate) fn take_turn(
        &mut self,
        cx: &mut Context<'_>,
        has_room: impl Fn() -> bool,
    ) -> Option<Instant> {
        let now = self.node.now();
        for count in 0..=BATCHES_PER_TURN {
            if count == BATCHES_PER_TURN {
                cx.waker().wake_by_ref();
            } else if has_room()
                && self.site.poll_caught_up(cx.waker()).is_ready()
                && let Poll::Ready(Some(input)) = self.inputs.poll_recv(cx)
            {
                self.take(input, now);
            } else {
                break;
            }
        }
        let next =
            Some(self.site.advance(now, cx.waker())).filter(|&next| next != UnixMillis::NEVER)?;
        Some(Instant::now() + Duration::from_millis(next.0.saturating_sub(now.0).min(SLEEP_MS_MAX)))
    }

    fn take(&mut self, (from, id, input): (Home, u64, Input), now: UnixMillis) {
        match input {
            Input::Connect(reports) => {
                self.connections.insert(from, (id, reports));
                self.site.connect(from);
            }
            _ if self.connections.get(&from).is_none_or(|latest| latest.0 != id) => {}
            Input::Orders(orders, _permit) => self.site.handle(from, orders, now),
            Input::Disconnect => {
                self.connections.remove(&from);
                self.site.disconnect(from);
            }
        }
    }

    pub(crate) fn hold_reports(&mut self, serial: u64) {
        for (to, reports) in self.site.take_reports() {
            self.held.extend(
                self.connections.get(&to).map(|(_, sender)| (serial, sender.clone(), reports)),
            );
        }
    }

    pub(crate) fn release_reports(&mut self, committed: u64) {
        while let Some((_, sender, reports)) = self.held.pop_front_if(|held| held.0 <= committed) {
            sender.send(reports).ok();
        }
    }

    /// For a node's own site, whose queues promise nothing.
    pub(crate) async fn serve(mut self) -> std::convert::Infallible {
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|cx| {
            set_timer(timer.as_mut(), self.take_turn(cx, || true), cx);
            self.hold_reports(0);
            self.release_reports(0);
            Poll::Pending
        })
        .await
    }
}

impl Drop for Reception<'_> {
    fn drop(&mut self) {
        self.node.doors.lock().remove(&self.home);
    }
}

pub(crate) fn set_timer(mut timer: Pin<&mut Sleep>, next: Option<Instant>, cx: &mut Context<'_>) {
    let Some(next) = next else { return };
    // One that rings early only costs a turn.
    if timer.is_elapsed() || next < timer.deadline() {
        timer.as_mut().reset(next);
    }
    if next <= Instant::now() || timer.poll(cx).is_ready() {
        cx.waker().wake_by_ref();
    }
}

/// Joins a link to a site on this node, until either ends or the link's node is put out.
pub(crate) async fn receive(node: &Node, (from, to): (Home, Home), link: Link) -> io::Result<()> {
    let Link { mut reader, mut writer, .. } = link;
    let (definitions, _): (u64, Vec<Order>) = reader.read(SILENCE_MAX).await?;
    timeout(SILENCE_MAX, node.until_applied(definitions)).await?;
    let is_out = || from.group().is_none() && node.roster.borrow().member_at(from).is_none();
    let Some((entrance, mut reports)) = (!is_out()).then(|| node.enter(from, to)).flatten() else {
        return Ok(());
    };
    let inward = async {
        loop {
            let (definitions, orders): (u64, Vec<Order>) = reader.read(SILENCE_MAX).await?;
            node.until_applied(definitions).await;
            if is_out() {
                return Ok(());
            }
            if !orders.is_empty() {
                entrance.send(orders).await?;
            }
        }
    };
    let outward = async {
        // The first says that the site is here.
        let mut batch = Some(vec![]);
        while let Some(ready) = &batch {
            writer.write(ready).await?;
            batch = timeout(KEEPALIVE, reports.recv()).await.unwrap_or(Some(vec![]));
        }
        Ok(())
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
        () = node.until(|| is_out().then_some(())) => Ok(()),
    }
}
