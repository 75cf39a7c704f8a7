//! What every node applies in the same order, to the same effect: changes of definitions, who has
//! which session, who shares which queue, and retained messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::motion::{Decision, Key, LastWill, Matter, Motion, Mover, Presence};
use super::{Errand, GROUPS, Home, Node};
use crate::admin::is_skipped_by_import;
use crate::clock::{Alarm, Sleeper};
use crate::courier::Courier;
use crate::mailbox::{Letter, Wakeups};
use crate::session::{Share, publish_will};
use crate::topology::{Effect, Origin};
use crate::{
    Broker, Change, ClientId, Error, Eviction, Message, Name, QueueId, QueueSpec, TopologyChange,
    UnixMillis,
};

#[derive(Default)]
pub(super) struct Register {
    pub(super) last_number: u64,
    /// The groups that have had a new queue in this round, in which each gets one.
    pub(super) served: BTreeSet<usize>,
    /// The holder first.
    pub(super) claims: HashMap<Key, SmallVec<[Presence; 1]>>,
    /// The claims of clients whose nodes are out.
    pub(super) orphans: BTreeSet<(Key, u64)>,
    pub(super) shares: BTreeSet<(u64, Key)>,
    pub(super) member_counts: BTreeMap<Key, usize>,
    /// This node's clients that wait to be first.
    waiting: BTreeSet<u64>,
}

impl Broker {
    pub fn decide(&self, from: Mover<'_>, Motion(matter): Motion) -> Decision {
        let register = &mut *self.own_node().register.lock();
        let mut outcome = Ok(());
        match matter {
            Matter::Change(change) => return Decision(register.change(self, from, change, true)),
            Matter::Import(change) => {
                return Decision(match is_skipped_by_import(self, &change) {
                    Ok(false) => register.change(self, from, change, false),
                    other => other.map(|_| Effect::None),
                });
            }
            Matter::Claim(key, presence) => outcome = register.claim(self, key, presence),
            Matter::Remember(memento) => self.notary().remember(memento),
            Matter::Release(key, client) => register.release(self, key, client),
            Matter::Disown(queue, client) => {
                remove_queue_if(self, queue, |spec| spec.owner == Some(client))
            }
            Matter::Share { vhost, member, share } => {
                outcome = register.share(self, (from, member), vhost, &share)
            }
            Matter::Unshare { member, queue } => register.unshare(self, member, queue),
            Matter::Retain { vhost, message } => outcome = retain(self, &vhost, &message),
        }
        Decision(outcome.map(|()| Effect::Lasting))
    }

    /// For a node that is out. Its queues go now, and its clients' claims with [`Self::execute_wills`].
    pub fn expel(&self, home: Home) {
        let (node, register) = (self.own_node(), &mut *self.own_node().register.lock());
        for queue in node.queues_of(home) {
            let change = queue.spec.removal();
            self.apply(Change::Topology { vhost: queue.vhost().clone(), change }).ok();
        }
        for (key, claims) in &register.claims {
            let orphans = claims.iter().filter(|it| it.client.home() == home);
            register.orphans.extend(orphans.map(|it| (key.clone(), it.client.0)));
        }
    }

    /// For one node to do: publishes the wills of some clients whose nodes are out, and once they
    /// are safe, frees their sessions. Returns false if there were none.
    pub async fn execute_wills(&self, now: UnixMillis) -> bool {
        const WILLS_MAX: usize = 1024;
        let node = self.own_node();
        let orphans = {
            let register = node.register.lock();
            let with_will = |(key, client): &(Key, u64)| {
                let presence =
                    register.claims.get(key)?.iter().find(|it| it.client.0 == *client)?;
                Some((key.clone(), presence.clone()))
            };
            Vec::from_iter(register.orphans.iter().take(WILLS_MAX).filter_map(with_will))
        };
        if orphans.is_empty() {
            return false;
        }
        self.set_time(now);
        let posted = {
            let mut courier = self.courier(None);
            for ((vhost, _), Presence { will, .. }) in &orphans {
                if let Some((will, vhost)) = will.as_ref().zip(self.vhost(vhost).ok()) {
                    let LastWill { message, owner, client_id } = &**will;
                    let by = (&**owner, client_id.as_deref(), Origin::Client(None));
                    publish_will(&vhost, message.reissue(now), by, &mut courier);
                }
            }
            courier.end_turn();
            courier.take_errand().unwrap_or_default()
        };
        if posted.decisions().await.is_ok() {
            let released = Arc::<Errand>::default();
            for (key, presence) in orphans {
                node.agenda.add(Some(Matter::Release(key, presence.client)), &released);
            }
            released.decisions().await.ok();
        }
        true
    }
}

impl Node {
    /// If not, the client gets a `Finished` letter once it is.
    pub(crate) fn is_first(&self, key: &Key, client: ClientId) -> bool {
        let mut register = self.register.lock();
        let is_first = register.claims.get(key).is_none_or(|claims| claims[0].client == client);
        if !is_first {
            register.waiting.insert(client.0);
        }
        is_first
    }

    pub(crate) fn is_claimed(&self, vhost: &Name, name: &str) -> bool {
        self.register.lock().claims.contains_key(&(vhost.clone(), name.into()))
    }
}

impl Register {
    fn change(
        &mut self,
        broker: &Broker,
        from: Mover<'_>,
        mut change: Change,
        is_a_clients: bool,
    ) -> Result<Effect, Error> {
        let Change::Topology { vhost, change: inner } = &mut change else {
            if let Change::RemoveVhost(name) = &change {
                let ended = self.shares.iter().filter(|it| it.1.0 == *name).cloned().collect();
                let is_removed = broker.apply(change)?;
                self.unshare_all(broker, ended);
                return Ok(Effect::lasting_or_none(is_removed));
            }
            return broker.apply(change).map(Effect::lasting_or_none);
        };
        if matches!(inner, TopologyChange::Rule(_)) {
            return broker.apply(change).map(Effect::lasting_or_none);
        }
        let vhost = broker.vhost(vhost)?;
        let topology = vhost.topology.read();
        let mut effect = if is_a_clients { topology.admit(inner) } else { topology.check(inner) }?;
        let mut member = None;
        match inner {
            _ if effect == Effect::None => return Ok(effect),
            TopologyChange::AddQueue(spec) => {
                let home = match spec.id {
                    _ if !spec.outlives_restart() => from.home,
                    QueueId(0) => self.next_group(from.near),
                    wish => wish.home(),
                };
                spec.id = self.next_id(home);
            }
            // All in one group, so that one site can ask all that a message must pass.
            TopologyChange::AddExchange(spec) => spec.annex = self.next_id(Home::default()),
            TopologyChange::RemoveQueue { id, .. } => member = Some(id.0),
            TopologyChange::Bind(binding, _) if topology.has_binding(binding) => {
                effect = Effect::None
            }
            _ => {}
        }
        drop(topology);
        broker.apply(change)?;
        member.inspect(|&member| self.unshare_all(broker, self.shares_of(member)));
        Ok(effect)
    }

    fn next_id(&mut self, home: Home) -> QueueId {
        self.last_number += 1;
        QueueId(home.id(self.last_number))
    }

    fn next_group(&mut self, near: &[usize]) -> Home {
        if self.served.len() == GROUPS {
            self.served.clear();
        }
        let mut groups = near.iter().copied().chain(0..GROUPS);
        Home::of_group(groups.find(|&group| self.served.insert(group)).unwrap_or(0))
    }

    fn claim(&mut self, broker: &Broker, key: Key, presence: Presence) -> Result<(), Error> {
        let claims = self.claims.entry(key).or_default();
        if let Some(previous) = claims.last() {
            if previous.user != presence.user {
                return Err(Error::ForeignSession);
            }
            let evict = |it: &Arc<crate::mailbox::Mailbox>| {
                it.evict(Eviction::TakenOver, &mut Wakeups::default())
            };
            broker.mailbox(previous.client).inspect(evict);
        }
        claims.push(presence);
        Ok(())
    }

    fn release(&mut self, broker: &Broker, key: Key, client: ClientId) {
        self.orphans.remove(&(key.clone(), client.0));
        self.waiting.remove(&client.0);
        self.unshare_all(broker, self.shares_of(client.0));
        let Some(claims) = self.claims.get_mut(&key) else { return };
        let was_holder = claims[0].client == client;
        claims.retain(|it| it.client != client);
        let next = claims.first().map(|it| it.client);
        if next.is_none() {
            self.claims.remove(&key);
        }
        if was_holder {
            tell_site(broker, key);
            let next =
                next.filter(|it| self.waiting.remove(&it.0)).and_then(|it| broker.mailbox(it));
            next.inspect(|it| it.post(Letter::Finished, &mut Wakeups::default()));
        }
    }

    fn share(
        &mut self,
        broker: &Broker,
        (from, member): (Mover<'_>, u64),
        vhost: Name,
        share: &Share,
    ) -> Result<(), Error> {
        let changes = share.changes(&broker.vhost(&vhost)?.topology.read(), QueueId(0))?;
        for change in changes {
            self.change(broker, from, Change::Topology { vhost: vhost.clone(), change }, true)?;
        }
        self.add_member(member, (vhost, share.queue.clone()));
        Ok(())
    }

    pub(super) fn add_member(&mut self, member: u64, queue: Key) {
        if self.shares.insert((member, queue.clone())) {
            *self.member_counts.entry(queue).or_default() += 1;
        }
    }

    /// A shared queue ends with the last share in it.
    fn unshare(&mut self, broker: &Broker, member: u64, key: Key) {
        let was_member = self.shares.remove(&(member, key.clone()));
        let Some(count) = self.member_counts.get_mut(&key).filter(|_| was_member) else { return };
        *count -= 1;
        if *count > 0 {
            return;
        }
        self.member_counts.remove(&key);
        remove_queue_if(broker, key, |spec| spec.is_shared);
    }

    fn shares_of(&self, member: u64) -> Vec<(u64, Key)> {
        self.shares.range((member, Key::default())..(member + 1, Key::default())).cloned().collect()
    }

    fn unshare_all(&mut self, broker: &Broker, shares: Vec<(u64, Key)>) {
        shares.into_iter().for_each(|(member, key)| self.unshare(broker, member, key));
    }
}

fn remove_queue_if(broker: &Broker, (vhost, name): Key, is_meant: impl Fn(&QueueSpec) -> bool) {
    let queue = broker.vhost(&vhost).and_then(|it| it.topology.read().queue(&name).cloned());
    if let Some(queue) = queue.ok().filter(|queue| is_meant(&queue.spec)) {
        let change = queue.spec.removal();
        broker.apply(Change::Topology { vhost, change }).ok();
    }
}

/// The session's site, if that is here, may be holding it for the client that has left.
fn tell_site(broker: &Broker, (vhost, name): Key) {
    let queue = broker.vhost(&vhost).and_then(|it| it.topology.read().queue(&name).cloned());
    let lasting = queue.ok().filter(|queue| queue.spec.outlives_restart());
    let Some((base, queue)) =
        lasting.and_then(|it| Some((broker.own_node().base_of(it.spec.id.home())?, it)))
    else {
        return;
    };
    base.left.lock().push((vhost, name));
    // Only to wake the site.
    let sleeper = Sleeper::Departures(Default::default());
    queue.clock().set_alarm(Alarm::OFF, UnixMillis(0), sleeper, &mut Wakeups::default());
}

pub(super) fn retain(broker: &Broker, vhost: &str, message: &Arc<Message>) -> Result<(), Error> {
    let (vhost, mut courier) =
        (broker.vhost(vhost)?, Courier::new(Arc::clone(broker.store()), None));
    let topology = vhost.topology.read();
    let _order = topology.order.lock();
    topology.exchange(&message.exchange)?.shelf.replace(message, None, &mut courier);
    Ok(())
}
