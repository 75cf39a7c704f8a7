//! All that one home sends to the others, and who waits for their answers.
//!
//! To each it has a line, which is carried by one connection after another. A post outlives a
//! connection and is sent again, in its order. An agent ends with its connection.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::wire::{Finding, Instruction};
use super::{Chore, Errand, Happening, Home, Order, Post, Report};
use crate::mailbox::{Letter, Mailbox, Wakeups};
use crate::pressure::Pressure;
use crate::{ClientId, Error};

/// Dead letters and delayed messages wait in their queues while so much is on its way.
const POSTED_BYTES_MAX: usize = 32 << 20;
/// A batch of orders ends with the one that reaches this.
const BATCH_BYTES_MAX: usize = 256 << 10;

pub struct Office {
    home: Home,
    pressure: Arc<Pressure>,
    posted_bytes: AtomicUsize,
    /// Held from logging a post to sending it, so that serials ascend on each line.
    pub(crate) order: Mutex<()>,
    /// Only a mailbox is locked while this is.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lines: HashMap<Home, Line>,
    /// Those whose lines have no carrier yet.
    new: Vec<Home>,
    waker: Option<Waker>,
    last_epoch: u64,
    is_closed: bool,
}

#[derive(Default)]
struct Line {
    /// Tells the agents of one connection from those of the next.
    epoch: u64,
    last_serial: u64,
    /// The unanswered ones, of which the first `sent` are no longer in `unsent`.
    posts: VecDeque<Dispatch>,
    sent: usize,
    unsent: VecDeque<Order>,
    agents: HashMap<ClientId, Arc<Mailbox>>,
    dismissals: HashMap<ClientId, Arc<Errand>>,
    is_cut: bool,
    waker: Option<Waker>,
}

/// A post, and what is to follow from its answer.
pub(crate) struct Dispatch {
    post: Arc<Post>,
    bytes: usize,
    errand: Option<Arc<Errand>>,
    /// For a post that is in its sender's log, and so is never given up.
    when_taken: Option<Box<dyn FnOnce() + Send>>,
}

/// What a client hears of its agent.
#[derive(Debug)]
pub(crate) enum News {
    Happenings(Vec<Happening>),
    /// It is gone, with all that it was asked. Another can be engaged.
    Cut,
    /// The same, and its home has been out of reach for so long that nobody is to wait any more.
    GivenUp,
}

impl Dispatch {
    fn is_logged(&self) -> bool {
        self.when_taken.is_some()
    }

    fn finish(self, result: Result<Vec<u32>, Error>, office: &Office) {
        office.posted_bytes.fetch_sub(self.bytes, Relaxed);
        office.pressure.add(-self.bytes.cast_signed());
        match (self.errand, result.as_ref()) {
            (Some(errand), Ok(refused)) => errand.finish_part(|it| it.refused.extend(refused)),
            (Some(errand), Err(error)) => errand.fail_part(error.clone()),
            (None, _) => {}
        }
        self.when_taken.into_iter().filter(|_| result.is_ok()).for_each(|sequel| sequel());
    }
}

impl Office {
    pub(super) fn new(home: Home, pressure: Arc<Pressure>) -> Self {
        let (posted_bytes, order, state) = Default::default();
        Self { home, pressure, posted_bytes, order, state }
    }

    pub fn home(&self) -> Home {
        self.home
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.posted_bytes.load(Relaxed) > POSTED_BYTES_MAX
    }

    /// With `is_numbered` it gets the line's next serial, and otherwise it keeps its own.
    pub(crate) fn post(
        &self,
        to: Home,
        (mut post, is_numbered): (Post, bool),
        errand: &Arc<Errand>,
        when_taken: Option<Box<dyn FnOnce() + Send>>,
    ) {
        let bytes = post.footprint();
        let Some(mut line) = self.line(to) else {
            return errand.add_part(0).fail_part(Error::Unavailable);
        };
        if is_numbered {
            line.last_serial += 1;
            post.serial = line.last_serial;
        }
        // The queues of a node that may be dead hold up no confirm. They promise nothing.
        let is_excused = line.is_cut && to.group().is_none();
        let errand = (!is_excused).then(|| errand.add_part(bytes));
        let dispatch = Dispatch { post: Arc::new(post), bytes, errand, when_taken };
        self.posted_bytes.fetch_add(bytes, Relaxed);
        let post = Arc::clone(&dispatch.post);
        line.posts.push_back(dispatch);
        line.send(Instruction::Post(post, 0));
        drop(line);
        self.pressure.add(bytes.cast_signed());
    }

    /// Returns the epoch for which `client` can have an agent there.
    pub(crate) fn enlist(&self, to: Home, id: ClientId, client: &Arc<Mailbox>) -> u64 {
        let Some(mut line) = self.line(to) else {
            client.post(Letter::Abroad(Box::new((to, 0, News::GivenUp))), &mut Wakeups::default());
            return 0;
        };
        line.agents.insert(id, Arc::clone(client));
        line.epoch
    }

    /// Does nothing if that epoch is over, of which the client has then been told.
    pub(crate) fn instruct(&self, (to, epoch): (Home, u64), id: ClientId, chores: Vec<Chore>) {
        if let Some(line) = self.state.lock().lines.get_mut(&to).filter(|it| it.epoch == epoch) {
            line.send(Instruction::Agent(id, chores));
        }
    }

    pub(crate) fn dismiss(&self, (to, epoch): (Home, u64), id: ClientId, errand: &Arc<Errand>) {
        if let Some(line) = self.state.lock().lines.get_mut(&to) {
            line.agents.remove(&id);
            if line.epoch == epoch {
                line.dismissals.insert(id, errand.add_part(0));
                line.send(Instruction::Agent(id, vec![Chore::Dismiss]));
            }
        }
    }

    /// A home that has been sent something for the first time, and needs a carrier.
    pub async fn next_destination(&self) -> Home {
        poll_fn(|cx| {
            let mut state = self.state.lock();
            state.waker = Some(cx.waker().clone());
            state.new.pop().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// For a carrier that has a connection. Nothing is lost if it is cancelled.
    pub async fn next_orders(&self, to: Home) -> Vec<Order> {
        poll_fn(|cx| {
            let mut state = self.state.lock();
            let Some(line) = state.lines.get_mut(&to) else { return Poll::Pending };
            line.is_cut = false;
            let floor = line.posts.iter().map(|it| it.post.serial).find(|&it| it > 0).unwrap_or(0);
            let (mut orders, mut bytes) = (vec![], 0);
            while bytes < BATCH_BYTES_MAX
                && let Some(mut order) = line.unsent.pop_front()
            {
                if let Instruction::Post(_, lowest) = &mut order.0 {
                    (*lowest, line.sent) = (floor, line.sent + 1);
                }
                bytes += order.bytes();
                orders.push(order);
            }
            if orders.is_empty() {
                line.waker = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(orders)
        })
        .await
    }

    pub fn receive(&self, from: Home, reports: Vec<Report>) {
        let (mut wakeups, mut posted, mut dismissed) = (Wakeups::default(), vec![], vec![]);
        let mut state = self.state.lock();
        let Some(line) = state.lines.get_mut(&from) else { return };
        for Report(finding) in reports {
            match finding {
                Finding::Posted(result) => {
                    line.sent = line.sent.saturating_sub(1);
                    posted.extend(line.posts.pop_front().map(|dispatch| (dispatch, result)));
                }
                Finding::Agent(id, happenings) => {
                    let letter =
                        Letter::Abroad(Box::new((from, line.epoch, News::Happenings(happenings))));
                    if let Some(client) = line.agents.get(&id) {
                        client.post(letter, &mut wakeups);
                    }
                }
                Finding::Dismissed(id) => dismissed.extend(line.dismissals.remove(&id)),
            }
        }
        drop(state);
        posted.into_iter().for_each(|(dispatch, result)| dispatch.finish(result, self));
        dismissed.iter().for_each(|errand| errand.finish_part(|_| {}));
    }

    /// The line's connection has ended, or its first could not be made.
    pub fn cut(&self, to: Home) {
        self.reset(to, || News::Cut, |dispatch, was_sent| !was_sent || dispatch.post.serial > 0);
    }

    /// The line has had no connection for too long.
    pub fn give_up(&self, to: Home) {
        self.reset(to, || News::GivenUp, |dispatch, _| dispatch.is_logged());
    }

    /// For a node that is out, and whose queues are gone.
    pub fn forget(&self, to: Home) {
        self.reset(to, || News::GivenUp, |_, _| false);
        let mut state = self.state.lock();
        // One that was used meanwhile needs a carrier again.
        if state
            .lines
            .get(&to)
            .is_some_and(|line| !line.unsent.is_empty() || !line.agents.is_empty())
        {
            state.new.push(to);
            state.waker.take().into_iter().for_each(Waker::wake);
        } else {
            state.lines.remove(&to);
        }
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let homes = Vec::from_iter(state.lines.keys().copied());
        drop(state);
        homes.into_iter().for_each(|to| self.reset(to, || News::GivenUp, |_, _| false));
    }

    /// Starts a new epoch, with the posts that `stays` keeps. It is told whether each was sent.
    fn reset(&self, to: Home, news: fn() -> News, stays: fn(&Dispatch, bool) -> bool) {
        let (mut wakeups, mut state) = (Wakeups::default(), self.state.lock());
        state.last_epoch += 1;
        let epoch = state.last_epoch;
        let Some(line) = state.lines.get_mut(&to) else { return };
        let fresh = Line { epoch, last_serial: line.last_serial, is_cut: true, ..Line::default() };
        let old = mem::replace(line, Line { waker: line.waker.clone(), ..fresh });
        let (mut ended, mut excused) = (vec![], Vec::from_iter(old.dismissals.into_values()));
        for (index, mut dispatch) in old.posts.into_iter().enumerate() {
            // One that is logged is as good as there.
            let is_excused = to.group().is_none() || dispatch.is_logged();
            excused.extend(dispatch.errand.take_if(|_| is_excused));
            if stays(&dispatch, index < old.sent) {
                line.send(Instruction::Post(Arc::clone(&dispatch.post), 0));
                line.posts.push_back(dispatch);
            } else {
                ended.push(dispatch);
            }
        }
        for client in old.agents.values() {
            client.post(Letter::Abroad(Box::new((to, old.epoch, news()))), &mut wakeups);
        }
        drop(state);
        ended.into_iter().for_each(|dispatch| dispatch.finish(Err(Error::Unavailable), self));
        excused.iter().for_each(|errand| errand.finish_part(|_| {}));
    }

    /// `None` once it is closed.
    fn line(&self, to: Home) -> Option<parking_lot::MappedMutexGuard<'_, Line>> {
        let state = Some(self.state.lock()).filter(|state| !state.is_closed)?;
        Some(MutexGuard::map(state, |State { lines, new, waker, last_epoch, .. }| {
            lines.entry(to).or_insert_with(|| {
                new.push(to);
                waker.take().into_iter().for_each(Waker::wake);
                *last_epoch += 1;
                Line { epoch: *last_epoch, ..Line::default() }
            })
        }))
    }
}

impl Line {
    fn send(&mut self, instruction: Instruction) {
        self.unsent.push_back(Order(instruction));
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
