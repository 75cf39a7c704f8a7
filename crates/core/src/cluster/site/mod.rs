//! Serves one home's queues to all the others, in turns.
//!
//! A group's site answers as if all that it logs were safe at once. Whoever runs it must hold back
//! its reports, and its office's orders, until that is so.

mod posts;
mod succession;

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use foldhash::HashMap;

pub use self::posts::Watermarks;
pub use self::succession::Inheritance;
use super::agent::{Agent, Bell, Key};
use super::wire::{Finding, Instruction};
use super::{Base, Chore, Errand, Home, Office, Order, Report};
use crate::courier::Courier;
use crate::session::Registrar;
use crate::{Broker, ClientId, Timekeeper, UnixMillis};

/// Dropping a group's site empties that group's queues on this node.
pub struct Site {
    broker: Arc<Broker>,
    base: Arc<Base>,
    courier: Courier,
    /// A node's own queues have the broker's.
    timekeeper: Option<Timekeeper>,
    callers: HashMap<Home, Caller>,
    /// Agents that have ended, and are not yet done with what that set going.
    leaving: Vec<(Key, Arc<Errand>)>,
    watermarks: Watermarks,
    bell: Arc<Bell>,
}

/// Another home's connection.
#[derive(Default)]
struct Caller {
    agents: HashMap<ClientId, Agent>,
    reports: Vec<Report>,
}

impl Site {
    pub(super) fn new(broker: Arc<Broker>, base: Arc<Base>) -> Self {
        let courier = Courier::at(&broker, &base, None);
        let timekeeper = base.home.group().map(|_| Timekeeper::at(Arc::clone(&broker), &base));
        let (callers, leaving, watermarks, bell) = Default::default();
        Self { broker, base, courier, timekeeper, callers, leaving, watermarks, bell }
    }

    /// What its queues and agents send to other homes.
    pub fn office(&self) -> Arc<Office> {
        Arc::clone(&self.base.office)
    }

    /// A connection takes the place of any earlier one from the same home.
    pub fn connect(&mut self, from: Home) {
        self.disconnect(from);
        self.callers.insert(from, Caller::default());
    }

    pub fn disconnect(&mut self, from: Home) {
        let agents = self.callers.remove(&from).into_iter().flat_map(|it| it.agents.into_values());
        agents.for_each(Agent::suspend);
        self.leaving.retain(|(key, _)| key.0 != from);
    }

    /// This node must have applied all the motions that the sender had.
    pub fn handle(&mut self, from: Home, orders: Vec<Order>, now: UnixMillis) {
        self.broker.set_time(now);
        self.courier.start_turn();
        self.let_sessions_leave();
        for Order(instruction) in orders {
            match instruction {
                Instruction::Post(post, floor) => {
                    let result = self.take_post(from, &post, floor);
                    self.report(from, Finding::Posted(result));
                }
                Instruction::Agent(id, chores) => self.instruct((from, id), chores),
            }
        }
        self.courier.forward_departures(&self.broker, Waker::noop());
        self.courier.end_turn();
        self.courier.take_errand();
        // What is left is the timekeeper's.
        drop(mem::take(&mut self.courier.fallout));
    }

    /// Does what is due, and returns when to call again. Wakes `waker` if that time comes sooner.
    pub fn advance(&mut self, now: UnixMillis, waker: &Waker) -> UnixMillis {
        self.broker.set_time(now);
        self.let_sessions_leave();
        let next = self.timekeeper.as_mut().map_or(UnixMillis::NEVER, |it| it.advance(now, waker));
        let (mut rung, _) = mem::replace(&mut *self.bell.0.lock(), (vec![], Some(waker.clone())));
        rung.sort_unstable_by_key(|key| (key.0, key.1.0));
        rung.dedup();
        rung.into_iter().for_each(|key| self.run_agent(key));
        let is_done = |(_, errand): &mut (Key, Arc<Errand>)| errand.poll(waker).is_ready();
        for ((from, id), _) in Vec::from_iter(self.leaving.extract_if(.., is_done)) {
            self.report(from, Finding::Dismissed(id));
        }
        // Or it could have come after the look above, and its alarm have been answered.
        if self.base.left.lock().is_empty() { next } else { now }
    }

    /// Whether its store has room for more. If not, wakes `waker` when it has.
    pub fn poll_caught_up(&mut self, waker: &Waker) -> Poll<()> {
        self.courier.journal.poll_caught_up(waker)
    }

    pub fn take_reports(&mut self) -> impl Iterator<Item = (Home, Vec<Report>)> {
        let callers = self.callers.iter_mut().filter(|(_, caller)| !caller.reports.is_empty());
        callers.map(|(&from, caller)| (from, mem::take(&mut caller.reports)))
    }

    /// They must be stored together with all that it has logged so far.
    pub fn watermarks(&mut self) -> &mut Watermarks {
        &mut self.watermarks
    }

    fn report(&mut self, to: Home, finding: Finding) {
        if let Some(caller) = self.callers.get_mut(&to) {
            caller.reports.push(Report(finding));
        }
    }

    fn instruct(&mut self, key @ (from, id): Key, chores: Vec<Chore>) {
        let Some(caller) = self.callers.get_mut(&from) else { return };
        for chore in chores {
            match (caller.agents.get_mut(&id), chore) {
                (Some(agent), chore) => agent.take(chore),
                (None, Chore::Engage(mandate)) => {
                    let agent = Agent::new((&self.broker, &self.base), &mandate, key, &self.bell);
                    caller.agents.insert(id, agent);
                }
                (None, Chore::Dismiss) => caller.reports.push(Report(Finding::Dismissed(id))),
                (None, _) => {}
            }
        }
        // Now, so that a later post of the same client does not overtake its commands.
        self.run_agent(key);
    }

    fn run_agent(&mut self, key @ (from, id): Key) {
        let Some(caller) = self.callers.get_mut(&from) else { return };
        let Some(agent) = caller.agents.get_mut(&id) else { return };
        let (happenings, is_done) = (agent.advance(), agent.is_done());
        if !happenings.is_empty() {
            caller.reports.push(Report(Finding::Agent(id, happenings)));
        }
        if (is_done || agent.is_replaced())
            && let Some(agent) = caller.agents.remove(&id)
        {
            let errand = agent.end().unwrap_or_default();
            // The report then waits until its acks are stored.
            let store = &self.base.store;
            _ = store.poll_synced(store.append(&[]).ticket, Waker::noop());
            self.leaving.extend(is_done.then_some((key, errand)));
        }
    }

    fn let_sessions_leave(&mut self) {
        let left = mem::take(&mut *self.base.left.lock());
        for (vhost, name) in left {
            if let Ok(vhost) = self.broker.vhost(&vhost) {
                Registrar::new(&self.broker, &vhost, &mut self.courier).let_leave(&name);
                self.courier.end_turn();
            }
        }
    }
}
