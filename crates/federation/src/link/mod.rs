//! The one mechanism: keeps two ends open, and carries messages between them.
//!
//! Each end is opened again by itself. So a destination that keeps failing gives nothing back to the
//! source, where each return would count against a delivery limit.

mod backoff;
mod flow;
mod holding;
mod suspicion;

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use warren_core::{Publish, UnixMillis};
use warren_transport::{Complaint, Delivered};

use self::backoff::Backoff;
pub(crate) use self::flow::Flow;
pub(crate) use self::holding::{
    Estate, Feed, Holding, Leavings, durable_queue, for_purpose, own_queue_name,
};
use crate::end::{Dialler, End, Session};
use crate::status::{Gauge, LinkState};
use crate::work::Job;

const PREPARE_TIME_MAX: Duration = Duration::from_secs(60);
/// How long a link that is stopped waits for the receipts that spare its messages a second trip.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(2);

/// A bridge's source is this broker, although its messages go both ways.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Source,
    Destination,
}

/// What one kind of link does differently.
pub(crate) trait Course: Send {
    /// Makes an end fit for use, each time that it has been opened. The source comes first.
    fn prepare<'a>(
        &'a mut self,
        side: Side,
        end: &'a mut End,
    ) -> BoxFuture<'a, Result<(), Complaint>>;

    /// Called at each turn while both ends are open, before anything is acknowledged. A command
    /// that it sends must not fail.
    fn steer(
        &mut self,
        ends: [&mut End; 2],
        outward: &mut Flow,
        waker: &Waker,
    ) -> Result<Progress, Complaint>;

    /// `None` for one that is not to cross.
    fn convert(&mut self, from: Side, delivered: Delivered, now: UnixMillis) -> Option<Publish>;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    Going,
    /// It has moved all that it was to.
    Done,
}

/// Why an end cannot be used.
struct Fault {
    side: Side,
    reason: String,
    kind: FaultKind,
}

#[derive(Clone, Copy, PartialEq)]
enum FaultKind {
    Opening,
    HangUp,
    Other,
}

pub(crate) struct Link<'a> {
    dialler: Dialler<'a>,
    course: Box<dyn Course + 'a>,
    /// Of the definition that this one has replaced.
    leavings: Leavings,
    ends: [Option<End>; 2],
    /// From the source, and from the destination.
    flows: [Flow; 2],
    gauge: &'a Gauge,
    backoff: Backoff,
    /// Whether all that was asked since an end was opened has been answered.
    is_settled: bool,
}

const SIDES: [Side; 2] = [Side::Source, Side::Destination];

impl Side {
    pub(crate) fn other(self) -> Self {
        SIDES[1 - self as usize]
    }
}

impl Fault {
    fn of(side: Side, end: &End, complaint: Complaint) -> Self {
        let has_hung_up = matches!(complaint, Complaint::HungUp(_));
        let kind = if has_hung_up { FaultKind::HangUp } else { FaultKind::Other };
        Self { side, reason: format!("{}: {complaint}", end.address), kind }
    }
}

impl<'a> Link<'a> {
    pub(crate) fn new(dialler: Dialler<'a>, gauge: &'a Gauge, leavings: Leavings) -> Self {
        let (terms, course) = (dialler.work.route.terms, dialler.work.course(dialler.broker));
        let flows = SIDES.map(|from| Flow::new(from, dialler.work));
        let backoff = Backoff::up_to(terms.reconnect_delay.unwrap_or_default());
        Self {
            dialler,
            course,
            leavings,
            ends: [None, None],
            flows,
            gauge,
            backoff,
            is_settled: false,
        }
    }

    /// Ends only when its course is done. It may be cancelled, and then closed.
    pub(crate) async fn run(&mut self) {
        while let Err(Fault { side, reason, kind }) = self.attempt().await {
            self.gauge.note_failure(reason);
            self.lose(side, kind).await;
            if self.dialler.work.route.terms.reconnect_delay.is_none() {
                self.close().await;
                return pending().await;
            }
            // An outage may be long, and others could use what the source has lent.
            if kind == FaultKind::Opening {
                self.lose(Side::Source, kind).await;
            }
            let [source, destination] = &mut self.ends;
            let waiting = sleep(self.backoff.next());
            tending(source.as_mut().or(destination.as_mut()), waiting).await;
        }
    }

    pub(crate) async fn close(&mut self) {
        self.flows.iter_mut().for_each(Flow::stop);
        timeout(DRAIN_TIME_MAX, self.carry(true)).await.ok();
        join_all(self.ends.iter_mut().filter_map(Option::take).map(End::leave)).await;
    }

    async fn attempt(&mut self) -> Result<(), Fault> {
        for side in SIDES {
            if self.ends[side as usize].as_ref().is_some_and(End::has_failed) {
                self.lose(side, FaultKind::Other).await;
            }
            if self.ends[side as usize].is_none() {
                let opening = open(self.dialler, &mut *self.course, &mut self.leavings, side);
                let opened = tending(self.ends[side.other() as usize].as_mut(), opening).await;
                let end =
                    opened.map_err(|reason| Fault { side, reason, kind: FaultKind::Opening })?;
                self.gauge.note_address(side, &end.address);
                self.ends[side as usize] = Some(end);
            }
        }
        self.is_settled = false;
        self.carry(false).await
    }

    async fn lose(&mut self, side: Side, kind: FaultKind) {
        self.flows[side as usize].lose_source();
        self.flows[side.other() as usize].lose_destination(kind == FaultKind::HangUp);
        if let Some(end) = self.ends[side as usize].take() {
            tending(self.ends[side.other() as usize].as_mut(), end.leave()).await;
        }
    }

    async fn carry(&mut self, is_closing: bool) -> Result<(), Fault> {
        while poll_fn(|cx| self.poll_turn(is_closing, cx)).await? == Progress::Going {
            yield_now().await;
        }
        Ok(())
    }

    fn poll_turn(
        &mut self,
        is_closing: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Progress, Fault>> {
        let [Some(source), Some(destination)] = &mut self.ends else {
            return Poll::Ready(Ok(Progress::Done));
        };
        let turns = [&mut *source, &mut *destination]
            .map(|end| end.take_turn(cx).and_then(|more| end.check_answers().map(|()| more)));
        let [outward, inward] = &mut self.flows;
        let steered = match &turns {
            [Ok(_), Ok(_)] if !is_closing => {
                self.course.steer([source, destination], outward, cx.waker())
            }
            _ => Ok(Progress::Going),
        };
        let steered_by = outward.len();
        // Even if an end has failed, since what it has confirmed need not be sent again.
        let tallies = [outward.settle(source, destination), inward.settle(destination, source)];
        let is_steering_stale = outward.len() != steered_by;
        if tallies.iter().any(|tally| tally.forwarded > 0) {
            self.backoff.reset();
        }
        self.gauge.note_tallies(tallies, source.now);
        let [at_source, at_destination] = turns;
        let has_more = at_source.map_err(|it| Fault::of(Side::Source, source, it))?
            | at_destination.map_err(|it| Fault::of(Side::Destination, destination, it))?;
        let is_drained = is_closing && !outward.awaits_receipts() && !inward.awaits_receipts();
        if steered.map_err(|it| Fault::of(Side::Source, source, it))? == Progress::Done
            || is_drained
        {
            return Poll::Ready(Ok(Progress::Done));
        }

        let mut has_taken = outward.forward(source, destination, &mut *self.course, cx)
            | inward.forward(destination, source, &mut *self.course, cx);
        // Or the receipts for what goes out, which may free this broker's disk, could not be read.
        if matches!(self.dialler.work.route.job, Job::Bridge(_))
            && destination.is_full()
            && (source.dialogue.blockage.is_some() || inward.refusal().is_some())
        {
            self.gauge.note_dropped(destination.dialogue.shed_unassured());
            has_taken |= !destination.is_full();
        }

        if !self.is_settled && source.unanswered() + destination.unanswered() == 0 {
            self.is_settled = true;
            self.backoff.note_success();
        }
        let blockage = [(&*destination, &*outward), (&*source, &*inward)]
            .into_iter()
            .find_map(|(end, flow)| end.dialogue.blockage.as_deref().or(flow.refusal()));
        let state = if blockage.is_some() { LinkState::Blocked } else { LinkState::Running };
        if self.is_settled && !is_closing {
            self.gauge.note_state(state, blockage, outward.len() + inward.len());
        }
        let has_news = source.has_news() || destination.has_news();
        match has_more || has_taken || has_news || is_steering_stale {
            true => Poll::Ready(Ok(Progress::Going)),
            false => Poll::Pending,
        }
    }
}

async fn open(
    dialler: Dialler<'_>,
    course: &mut dyn Course,
    leavings: &mut Leavings,
    side: Side,
) -> Result<End, String> {
    let mut end = dialler.open(side, Session::AsDefined).await?;
    // In this order, so that what both definitions match is never without a binding.
    let preparing = async {
        course.prepare(side, &mut end).await?;
        leavings.detach(side, &mut end).await
    };
    let late = |_| Err(Complaint::of(format!("no answer within {PREPARE_TIME_MAX:?}")));
    match timeout(PREPARE_TIME_MAX, preparing).await.unwrap_or_else(late) {
        Ok(()) => Ok(end),
        Err(complaint) => {
            let reason = format!("{}: {complaint}", end.address);
            end.leave().await;
            Err(reason)
        }
    }
}

/// Keeps up an end's heartbeats meanwhile. If it fails, it says so when it is next used.
async fn tending<T>(mut end: Option<&mut End>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| {
        if end.as_mut().is_some_and(|end| end.take_turn(cx) == Ok(true)) {
            cx.waker().wake_by_ref();
        }
        work.as_mut().poll(cx)
    })
    .await
}
