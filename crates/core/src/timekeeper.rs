//! What the broker does when no client asks it to.

use std::sync::Arc;
use std::task::Waker;

use crate::clock::Sleeper;
use crate::cluster::Base;
use crate::courier::{Courier, DISK_PAUSE_MS, Progress, Replaying};
use crate::mailbox::Letter;
use crate::queue::Queue;
use crate::session::Registrar;
use crate::{Broker, UnixMillis, status};

/// How many alarms one turn answers.
const ALARMS_PER_TURN: usize = 256;

/// Expires messages, queues and sessions, releases delayed messages and wills, and times consumers out. A broker needs
/// one, however many queues it has.
pub struct Timekeeper {
    broker: Arc<Broker>,
    courier: Courier,
}

impl Timekeeper {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { courier: broker.courier(None), broker }
    }

    /// For the queues and sessions of a group.
    pub(crate) fn at(broker: Arc<Broker>, base: &Arc<Base>) -> Self {
        Self { courier: Courier::at(&broker, base, None), broker }
    }

    /// Does one turn's worth of what is due, and returns when to call again, which may be at once.
    /// Wakes `waker` if that time comes sooner.
    pub fn advance(&mut self, now: UnixMillis, waker: &Waker) -> UnixMillis {
        self.broker.set_time(now);
        self.follow_node();
        self.courier.clock(&self.broker).set(now);
        self.courier.start_turn();
        for _ in 0..ALARMS_PER_TURN {
            let Some(sleeper) = self.courier.clock(&self.broker).take_due() else { break };
            self.wake(sleeper);
        }
        let has_more = self.courier.forward_departures(&self.broker, waker);
        self.courier.end_turn();
        self.courier.take_errand();
        let next = self.courier.clock(&self.broker).park(waker);
        if has_more { now } else { next }
    }

    /// A node has a new home each time that it joins.
    fn follow_node(&mut self) {
        let own = self.broker.node().and_then(|node| node.own_base());
        if self.courier.home.group().is_none() && own.is_some_and(|it| it.home != self.courier.home)
        {
            self.courier = self.broker.courier(None);
        }
    }

    fn wake(&mut self, sleeper: Sleeper) {
        let (home, fallout) = (self.courier.home, &mut self.courier.fallout);
        match sleeper {
            Sleeper::Queue(queue) => {
                let own = queue.upgrade().filter(|queue| queue.spec.id.home() == home);
                if let Some(queue) = own.filter(|queue| queue.ring(fallout)) {
                    self.remove(&queue);
                }
            }
            Sleeper::Departures(queue) => fallout.departures.extend(queue.upgrade()),
            Sleeper::Session(queue) => {
                if let Some(queue) = queue.upgrade()
                    && let Ok(vhost) = self.broker.vhost(queue.vhost())
                {
                    Registrar::new(&self.broker, &vhost, &mut self.courier)
                        .review(&queue.spec.name);
                }
            }
            Sleeper::Shelf(shelf) => _ = shelf.upgrade().inspect(|it| it.ring(&mut self.courier)),
            Sleeper::Status(vhost) => {
                vhost.upgrade().inspect(|it| status::ring(&self.broker, it, &mut self.courier));
            }
            Sleeper::Replay(replay) => self.replay(*replay),
            Sleeper::Login(mailbox) => {
                mailbox.upgrade().inspect(|it| it.post(Letter::Finished, &mut fallout.wakeups));
            }
            Sleeper::Client(mailbox) => {
                mailbox.upgrade().inspect(|it| it.post(Letter::Alarm, &mut fallout.wakeups));
            }
        }
    }

    fn replay(&mut self, mut replay: Replaying) {
        let Ok(vhost) = self.broker.vhost(replay.vhost()) else { return };
        let delay_ms = match replay.advance(&vhost.topology.read(), &mut self.courier) {
            Progress::Done => return,
            // It may have waited for the store, which will not say when it has caught up.
            Progress::Going => 1,
            Progress::AwaitsDisk => DISK_PAUSE_MS,
        };
        replay.hand_over(delay_ms, &self.broker, &mut self.courier);
    }

    fn remove(&mut self, queue: &Queue) {
        let change = queue.spec.removal();
        // This fails only if the whole vhost is gone.
        let vhost = self.broker.vhost(queue.vhost());
        vhost.and_then(|it| self.courier.change(&self.broker, &it, change, |_, _| {})).ok();
    }
}
