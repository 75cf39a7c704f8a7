//! Keeps the links that run on this node in step with the definitions.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use warren_core::{Broker, Operator, RuleChange};

use crate::end::Dialler;
use crate::link::{Estate, Leavings, Link};
use crate::plan::{self, LinkId, LinkKind, Plan, SHOVEL};
use crate::status::{Gauge, LinkView, Totals};
use crate::work::Work;

/// After a look at the definitions it rests this long, or ten times as long as that took.
const REST_MIN: Duration = Duration::from_millis(20);
const REMOVAL_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Links(Arc<Shared>);

struct Shared {
    broker: Arc<Broker>,
    own_ports: Vec<u16>,
    totals: Arc<Totals>,
    /// `None` once it is stopped.
    roster: Mutex<Option<Roster>>,
    nudge: Notify,
}

#[derive(Default)]
struct Roster {
    running: BTreeMap<LinkId, Running>,
    /// A link waits for the last of its name, which may still have the same queue.
    ending: BTreeMap<LinkId, JoinHandle<()>>,
}

struct Running {
    plan: Arc<Plan>,
    /// Of its plan, or else of the last one that could run. Its queue may still be there.
    last_work: Option<Arc<Work>>,
    gauge: Arc<Gauge>,
    /// Dropping it stops the link too.
    stop: oneshot::Sender<Estate>,
    task: JoinHandle<()>,
    /// It is to end, and to start anew if it is still wanted.
    is_spent: bool,
}

/// What a link passes on to the next of its name.
#[derive(Default)]
struct Bequest {
    last_work: Option<Arc<Work>>,
    leavings: Leavings,
}

impl Links {
    /// `own_ports` are those that this broker listens on.
    pub fn start(broker: Arc<Broker>, own_ports: Vec<u16>) -> Self {
        let (totals, nudge) = Default::default();
        let roster = Some(Roster::default()).into();
        let links = Self(Arc::new(Shared { broker, own_ports, totals, roster, nudge }));
        tokio::spawn(links.clone().supervise());
        links
    }

    /// Those on this node.
    pub fn list(&self) -> Vec<LinkView> {
        let roster = self.0.roster.lock();
        roster.iter().flat_map(|it| it.running.values()).map(|it| it.gauge.view()).collect()
    }

    /// By all the links of a kind that this process has run.
    pub fn forwarded(&self, kind: LinkKind) -> u64 {
        self.0.totals[kind as usize].load(Relaxed)
    }

    pub fn restart(&self, id: &LinkId) {
        if let Some(running) = self.0.roster.lock().as_mut().and_then(|it| it.running.get_mut(id)) {
            running.is_spent = true;
        }
        self.0.nudge.notify_one();
    }

    /// Each link finishes what is under way, and keeps its queue for the next start.
    pub async fn stop(&self) {
        let Roster { running, ending } = self.0.roster.lock().take().unwrap_or_default();
        self.0.nudge.notify_one();
        let tasks = Vec::from_iter(running.into_values().map(|it| it.task));
        join_all(tasks.into_iter().chain(ending.into_values())).await;
    }

    async fn supervise(self) {
        let broker = &self.0.broker;
        loop {
            let (seen, start) = (
                poll_fn(|cx| Poll::Ready(broker.linkage_revision(cx.waker()))).await,
                Instant::now(),
            );
            // A node that has lost its cluster may have forgotten all definitions for a while.
            let plans =
                broker.is_serving().then(|| plan::wanted(broker)).filter(|_| broker.is_serving());
            match &mut *self.0.roster.lock() {
                Some(roster) => self.follow(plans, roster),
                None => return,
            }
            sleep(REST_MIN.max(10 * start.elapsed())).await;
            let changed = poll_fn(|cx| {
                if broker.linkage_revision(cx.waker()) == seen {
                    Poll::Pending
                } else {
                    Poll::Ready(())
                }
            });
            tokio::select! {
                () = changed => {}
                () = self.0.nudge.notified() => {}
            }
        }
    }

    /// With `None` it is not known what is wanted, so nothing runs and nothing is cleared away.
    fn follow(&self, plans: Option<Vec<Plan>>, Roster { running, ending }: &mut Roster) {
        let is_known = plans.is_some();
        let plans = BTreeMap::from_iter(plans.into_iter().flatten().map(|it| (it.id.clone(), it)));
        let is_here = |plan: &Plan| self.0.broker.is_home(plan.home);
        let is_over = |id: &LinkId, it: &mut Running| {
            it.is_spent || !is_here(&it.plan) || plans.get(id) != Some(&it.plan)
        };
        ending.retain(|_, task| !task.is_finished());
        let mut bequests = BTreeMap::new();
        for (id, Running { plan, last_work, stop, task, .. }) in running.extract_if(.., is_over) {
            let successor = plans.get(&id);
            // One that cannot run may be mended.
            let is_replaced =
                is_known && successor.is_none_or(|it| it.work.is_ok() && *it != *plan);
            let work = last_work.clone().filter(|_| is_replaced);
            let (estate, leavings) =
                work.and_then(|work| Estate::divide((&id, work), plans.values())).unzip();
            if let Some(estate) = estate {
                stop.send(estate).ok();
            }
            bequests
                .insert(id.clone(), Bequest { last_work, leavings: leavings.unwrap_or_default() });
            ending.insert(id, task);
        }
        for (id, plan) in plans.into_iter().filter(|(_, plan)| is_here(plan)) {
            running.entry(id).or_insert_with_key(|id| {
                self.launch(plan, ending.remove(id), bequests.remove(id).unwrap_or_default())
            });
        }
    }

    fn launch(&self, plan: Plan, predecessor: Option<JoinHandle<()>>, bequest: Bequest) -> Running {
        let gauge = Arc::new(Gauge::new(&plan, Arc::clone(&self.0.totals)));
        let ((stop, stopped), plan) = (oneshot::channel(), Arc::new(plan));
        let run =
            self.clone().run(Arc::clone(&plan), Arc::clone(&gauge), bequest.leavings, stopped);
        let task = tokio::spawn(async {
            join_all(predecessor).await;
            run.await;
        });
        let last_work = plan.work.clone().ok().or(bequest.last_work);
        Running { plan, last_work, gauge, stop, task, is_spent: false }
    }

    async fn run(
        self,
        plan: Arc<Plan>,
        gauge: Arc<Gauge>,
        leavings: Leavings,
        mut stopped: oneshot::Receiver<Estate>,
    ) {
        let (Shared { broker, own_ports, .. }, id) = (&*self.0, &plan.id);
        let stop = match &plan.work {
            Ok(work) => {
                let dialler = Dialler { broker, own_ports, id, work, author: &work.author };
                let mut link = Link::new(dialler, &gauge, leavings);
                let stop = unless_stopped(&mut stopped, link.run()).await;
                link.close().await;
                match stop {
                    None => unless_stopped(&mut stopped, self.remove_shovel(&plan)).await,
                    stop => stop,
                }
            }
            Err(reason) => {
                gauge.note_failure(reason.clone());
                None
            }
        };
        let stop = if let Some(stop) = stop { stop } else { stopped.await };
        if let Ok(estate) = stop {
            estate.clear(broker, own_ports, id).await;
        }
    }

    /// For one that has moved all that it was to, unless it has been defined anew.
    async fn remove_shovel(&self, plan: &Plan) {
        let (operator, LinkId { vhost, name, .. }) =
            (Operator::system(Arc::clone(&self.0.broker)), &plan.id);
        let removal = RuleChange::RemoveParameter { component: SHOVEL.into(), name: name.clone() };
        while plan::wanted(&self.0.broker).contains(plan)
            && operator.change(removal.clone().in_vhost(vhost)).await.is_err()
        {
            sleep(REMOVAL_RETRY_DELAY).await;
        }
        tracing::info!(?vhost, link = ?name, "a shovel has moved its messages, and is deleted");
        // The same one may be defined again before the deletion is noticed.
        self.restart(&plan.id);
    }
}

/// `None` if the work has ended first.
async fn unless_stopped<Stop: Future + Unpin>(
    stopped: &mut Stop,
    work: impl Future<Output = ()>,
) -> Option<Stop::Output> {
    tokio::select! {
        biased;
        stop = stopped => Some(stop),
        () = work => None,
    }
}
