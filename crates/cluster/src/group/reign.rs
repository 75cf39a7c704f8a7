//! A group's leader runs its site for as long as it may: that is one reign.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::CancellationToken;
use warren_core::cluster::{Home, Inheritance, Site};
use warren_core::storage::{Load, Loaded, Sequence};
use warren_store::Replica;

use super::{GroupLog, Machine};
use crate::node::{Node, offload};
use crate::raft::{Proposal, Raft};
use crate::site::Reception;
use crate::{Pending, carrier};

/// How long a draft that nobody waits for, such as one of acks, may gather.
const GATHER_TIME_MAX: Duration = Duration::from_millis(25);

type Read = Result<Vec<(Load, Vec<Loaded>)>, warren_store::Error>;

/// Ends when a proposal fails, or once `abdication` is cancelled and all is committed. It can be dropped.
pub(crate) async fn reign(
    node: &Arc<Node>,
    (group, raft, machine): (usize, &Raft, &Machine),
    abdication: CancellationToken,
) -> Result<(), warren_store::Error> {
    let _throne = node.thrones[group].lock().await;
    let Ok(begun) = raft.client_write(Proposal::Begin).await else { return Ok(()) };
    let (number, replica, mark) =
        (begun.log_id.index, machine.replica(), machine.state.lock().mark.clone());
    node.until_applied(mark.definitions).await;
    let _in_use = node.in_use.read().await;
    let (broker, now, source) = (Arc::clone(&node.broker), node.now(), Arc::clone(&replica));
    let (inheritance, draft) = offload(move || {
        let (queues, draft) = source.contents()?;
        Inheritance::read(group, queues, mark.watermarks, |load| source.read(load))
            .map(|it| (it, draft))
    })
    .await?;
    let log = GroupLog::new(draft);
    // Not on another thread, where it would outlive this future if that were dropped.
    let site = Site::lead(broker, group, log.stores(), inheritance, now);
    let carry = carrier::carry_all(node, site.office(), Some(Arc::clone(&log)));
    let reception = Reception::open(node, Home::of_group(group), site);
    let mut reign = Reign {
        node,
        raft,
        group,
        number,
        replica,
        log,
        reception,
        proposed: None,
        reading: None,
        drafted: None,
    };
    node.edit_bulletin(|bulletin| _ = bulletin.reigns.insert(group, number));
    tracing::debug!(group, "leading a data group");
    let mut timer = pin!(sleep(Duration::ZERO));
    let mut abdicating = pin!(abdication.cancelled().fuse());
    let serve = poll_fn(|cx| {
        _ = abdicating.as_mut().poll(cx);
        reign.poll_turn(cx, timer.as_mut(), abdication.is_cancelled())
    });
    tokio::select! {
        ended = serve => ended,
        never = carry => match never {},
    }
}

struct Reign<'a> {
    node: &'a Arc<Node>,
    raft: &'a Raft,
    group: usize,
    number: u64,
    replica: Arc<Replica>,
    log: Arc<GroupLog>,
    reception: Reception<'a>,
    /// The entry that is on its way, with its serial and last message. It says whether it counted.
    proposed: Option<(Pending<'a, bool>, u64, Sequence)>,
    reading: Option<Pending<'static, Read>>,
    /// Since when there has been a draft.
    drafted: Option<Instant>,
}

impl Reign<'_> {
    /// An entry is cut off only between turns, so all that an order causes is in one.
    fn poll_turn(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: std::pin::Pin<&mut Sleep>,
        is_abdicating: bool,
    ) -> Poll<Result<(), warren_store::Error>> {
        if let Some((proposal, serial, last_sequence)) = &mut self.proposed
            && let Poll::Ready(has_counted) = proposal.as_mut().poll(cx)
        {
            if !has_counted {
                return Poll::Ready(Ok(()));
            }
            self.log.commit(*serial, *last_sequence);
            self.proposed = None;
        }
        if let Some(Poll::Ready(read)) = self.reading.as_mut().map(|it| it.as_mut().poll(cx)) {
            self.reading = None;
            read?.into_iter().for_each(|(load, loaded)| (load.loaded)(loaded));
        }
        let mut next = None;
        if !is_abdicating {
            next = self.reception.take_turn(cx, || !self.log.is_congested());
            self.reception.hold_reports(self.log.needed());
        }
        self.reception.release_reports(self.log.committed());

        let draft = self.log.poll_draft(cx.waker());
        let due = draft.map(|_| *self.drafted.get_or_insert_with(Instant::now) + GATHER_TIME_MAX);
        match (&self.proposed, due) {
            (None, None) if is_abdicating => return Poll::Ready(Ok(())),
            (None, Some(due)) if draft == Some(true) || is_abdicating || due <= Instant::now() => {
                self.propose();
                cx.waker().wake_by_ref();
            }
            (None, Some(due)) => next = Some(next.map_or(due, |next| next.min(due))),
            _ => {}
        }
        self.start_reading(cx);
        crate::site::set_timer(timer.as_mut(), next, cx);
        Poll::Pending
    }

    fn propose(&mut self) {
        let ((serial, frames, last_sequence), roster) = (self.log.take_draft(), self.node.roster());
        let watermarks = self.reception.site.watermarks();
        watermarks.retain(|home| home.group().is_some() || roster.member_at(home).is_some());
        let (reign, watermarks, frames) = (self.number, watermarks.clone(), frames.into());
        // The entry that is being applied may already show in the broker.
        let definitions = self.node.applying.load(std::sync::atomic::Ordering::SeqCst);
        let written = self.raft.client_write(Proposal::Records {
            reign,
            serial,
            definitions,
            watermarks,
            frames,
        });
        let has_counted = written.map(|written| written.is_ok_and(|written| written.data));
        self.proposed = Some((Box::pin(has_counted), serial, last_sequence));
        self.drafted = None;
    }

    fn start_reading(&mut self, cx: &mut Context<'_>) {
        let loads = if self.reading.is_none() { self.log.take_loads() } else { vec![] };
        if !loads.is_empty() {
            let replica = Arc::clone(&self.replica);
            let read = move || {
                loads.into_iter().map(|load| replica.read(&load).map(|it| (load, it))).collect()
            };
            self.reading = Some(Box::pin(offload(read)));
            cx.waker().wake_by_ref();
        }
    }
}

impl Drop for Reign<'_> {
    fn drop(&mut self) {
        self.log.end();
        self.node.edit_bulletin(|bulletin| _ = bulletin.reigns.remove(&self.group));
    }
}
