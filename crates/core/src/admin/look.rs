//! Looking at the broker. Lists are in no order, and take as long as they are long.
//!
//! Where a vhost is optional, `None` means all that the operator may see.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::{
    BindingView, ConnectionView, ExchangeView, LaneView, NOT_IN_VHOST, NodeView, Operator,
    PermissionView, QueueView, VhostView,
};
use crate::access::Grant;
use crate::mailbox::Mailbox;
use crate::topology::{Exchange, Passage, Topology};
use crate::vhost::Vhost;
use crate::{
    DEFAULT_EXCHANGE, Destination, Disconnect, Error, ExchangeKind, ExchangeSpec, Name, Parameter,
    Permission, Policy, QueueFigures, QueueId, Tag, TopicPermission, User,
};

impl Operator {
    /// Its alarms are for every operator. Ask for [`Tag::Monitoring`] before showing the rest.
    pub fn node(&self) -> NodeView {
        let (broker, pressure) = (&self.broker, self.broker.pressure());
        NodeView {
            uptime_ms: broker.uptime_ms(),
            limits: *broker.limits(),
            message_bytes: pressure.used() as u64,
            is_short_of_memory: pressure.is_memory_short(),
            is_short_of_disk: broker.store().poll_room(1, Waker::noop()).is_pending(),
            is_shutting_down: broker.is_shutting_down(),
            churn: broker.churn.get(),
            traffic: broker.traffic(),
            refused_logins: broker.doorkeeper().refusals.load(Relaxed),
        }
    }

    pub fn users(&self) -> Result<Vec<User>, Error> {
        self.require(Tag::Administrator)?;
        Ok(self.broker.accounts().iter().map(|account| account.user.clone()).collect())
    }

    pub fn user_named(&self, name: &str) -> Result<Option<User>, Error> {
        self.require(Tag::Administrator)?;
        Ok(self.broker.account(name).map(|account| account.user.clone()))
    }

    pub fn permissions(
        &self,
        vhost: Option<&str>,
        user: Option<&str>,
    ) -> Result<Vec<PermissionView<Permission>>, Error> {
        self.grants(vhost, user, |grant| Vec::from_iter(grant.permission.clone()))
    }

    pub fn topic_permissions(
        &self,
        vhost: Option<&str>,
        user: Option<&str>,
    ) -> Result<Vec<PermissionView<TopicPermission>>, Error> {
        self.grants(vhost, user, |grant| grant.topics.values().cloned().collect())
    }

    /// Of both kinds, each with its vhost.
    pub fn policies(&self, vhost: Option<&str>) -> Result<Vec<(Name, Policy)>, Error> {
        self.gather(vhost, |topology, all| {
            let policies = topology.rulebook.policies.iter();
            all.extend(policies.map(|policy| (topology.vhost().clone(), policy.clone())));
        })
    }

    /// Each with its vhost. They may hold passwords, so monitoring is not enough to see them.
    pub fn parameters(&self, vhost: Option<&str>) -> Result<Vec<(Name, Parameter)>, Error> {
        self.require(Tag::Policymaker)?;
        let mut all = vec![];
        for seen in self.visible(vhost)? {
            if self.vhost_with(Tag::Policymaker, &seen.name).is_ok() {
                let topology = seen.topology.read();
                let parameters = topology.rulebook.parameters.values();
                all.extend(parameters.map(|it| (seen.name.clone(), it.clone())));
            }
        }
        Ok(all)
    }

    pub fn global_parameters(&self) -> Result<Vec<Parameter>, Error> {
        self.require(Tag::Policymaker).map(|()| self.broker.global_parameters())
    }

    pub fn vhosts(&self, vhost: Option<&str>) -> Result<Vec<VhostView>, Error> {
        let view = |vhost: Arc<Vhost>| {
            let topology = vhost.topology.read();
            VhostView {
                name: vhost.name.clone(),
                settings: topology.rulebook.settings.clone(),
                traffic: vhost.status.traffic.get(),
                by_protocol: vhost.status.traffic.each().collect(),
                connections: vhost.status.client_count(),
                queues: topology.queues().len() as u64,
                exchanges: topology.exchanges().len() as u64 + 1,
                retained: topology.exchanges().map(|it| it.shelf.len() as u64).sum(),
            }
        };
        Ok(self.visible(vhost)?.into_iter().map(view).collect())
    }

    /// With the default exchange.
    pub fn exchanges(&self, vhost: Option<&str>) -> Result<Vec<ExchangeView>, Error> {
        self.gather(vhost, |topology, all| {
            all.push(default_exchange(topology));
            all.extend(topology.exchanges().map(|it| view_named(topology, it)));
        })
    }

    pub fn exchange(&self, vhost: &str, name: &str) -> Result<ExchangeView, Error> {
        let vhost = self.visible_vhost(vhost)?;
        let topology = vhost.topology.read();
        match name {
            DEFAULT_EXCHANGE => Ok(default_exchange(&topology)),
            _ => topology.exchange(name).map(|it| view_named(&topology, it)),
        }
    }

    /// No queue is locked while its vhost is, and each only for a moment.
    pub fn queues(&self, vhost: Option<&str>) -> Result<Vec<QueueView>, Error> {
        let queues = self.gather(vhost, |topology, all| {
            all.extend(
                topology.queues().map(|it| (Arc::clone(it), topology.is_of_sessions(&it.spec))),
            );
        })?;
        Ok(queues
            .into_iter()
            .map(|(queue, is_of_sessions)| QueueView::new(queue, is_of_sessions))
            .collect())
    }

    pub fn queue(&self, vhost: &str, name: &str) -> Result<QueueView, Error> {
        let vhost = self.visible_vhost(vhost)?;
        let topology = vhost.topology.read();
        let queue = topology.queue(name)?;
        Ok(QueueView::new(Arc::clone(queue), topology.is_of_sessions(&queue.spec)))
    }

    /// The queues that have changed since the last call, each with its vhost. The first call starts
    /// the bookkeeping and gives none, so there must be one caller, who goes on calling. A queue
    /// that has been deleted is among them, and its figures are all zero.
    pub fn take_stirred_queues(&self) -> Result<Vec<(Name, QueueId, QueueFigures)>, Error> {
        self.require(Tag::Administrator)?;
        Ok(self.broker.stirred().take())
    }

    /// Without those of the default exchange, which every queue has.
    pub fn bindings(&self, vhost: Option<&str>) -> Result<Vec<BindingView>, Error> {
        self.gather(vhost, |topology, all| {
            let view = |it: &Arc<_>| BindingView {
                vhost: topology.vhost().clone(),
                binding: Arc::clone(it),
            };
            all.extend(topology.bindings().map(view));
        })
    }

    pub fn bindings_to(
        &self,
        vhost: &str,
        destination: Destination,
    ) -> Result<Vec<BindingView>, Error> {
        let bindings = self.visible_vhost(vhost)?.topology.read().bindings_to(destination);
        Ok(bindings
            .into_iter()
            .map(|binding| BindingView { vhost: vhost.into(), binding })
            .collect())
    }

    /// Its own, or with [`Tag::Monitoring`], everybody's. Only those count that are in a vhost.
    pub fn connections(&self) -> Vec<ConnectionView> {
        self.broker.mailboxes().iter().filter_map(|mailbox| self.view_connection(mailbox)).collect()
    }

    /// The latest: its own, or with [`Tag::Monitoring`], everybody's.
    pub fn disconnects(&self) -> Vec<Disconnect> {
        let mut all = self.broker.disconnects.all();
        all.retain(|it| self.oversees(&it.user.clone().unwrap_or_default()));
        all
    }

    fn view_connection(&self, Mailbox { profile, .. }: &Mailbox) -> Option<ConnectionView> {
        let card = profile.card.lock();
        if !self.oversees(&card.user) {
            return None;
        }
        let lanes = card.lanes.iter().map(|(id, mode, gauge)| LaneView {
            id: *id,
            mode: *mode,
            shared_prefetch: gauge.limit(),
            unsettled: gauge.unsettled.load(Relaxed),
            unconfirmed: gauge.unconfirmed.load(Relaxed),
            consumers: gauge.consumers.load(Relaxed),
        });
        Some(ConnectionView {
            vhost: card.vhost.clone()?,
            id: profile.id,
            arrival: profile.arrival.clone(),
            since: profile.since,
            user: card.user.clone(),
            introduction: card.introduction.clone(),
            traffic: card.traffic,
            exchanges: card.exchanges.to_vec(),
            is_blocked: card.is_blocked,
            lanes: lanes.collect(),
        })
    }

    fn grants<P>(
        &self,
        vhost: Option<&str>,
        user: Option<&str>,
        pick: impl Fn(&Grant) -> Vec<P>,
    ) -> Result<Vec<PermissionView<P>>, Error> {
        self.require(Tag::Administrator)?;
        self.gather(vhost, |topology, all| {
            let mut add = |user: &str, grant| {
                let view = |permission| PermissionView {
                    vhost: topology.vhost().clone(),
                    user: user.into(),
                    permission,
                };
                all.extend(pick(grant).into_iter().map(view));
            };
            let grants = &topology.rulebook.grants;
            match user {
                Some(user) => grants.get(user).into_iter().for_each(|grant| add(user, grant)),
                None => grants.iter().for_each(|(user, grant)| add(user, grant)),
            }
        })
    }

    fn gather<T>(
        &self,
        vhost: Option<&str>,
        add: impl Fn(&Topology, &mut Vec<T>),
    ) -> Result<Vec<T>, Error> {
        let mut all = vec![];
        self.visible(vhost)?.iter().for_each(|vhost| add(&vhost.topology.read(), &mut all));
        Ok(all)
    }

    pub(super) fn visible(&self, vhost: Option<&str>) -> Result<Vec<Arc<Vhost>>, Error> {
        match vhost {
            Some(name) => Ok(vec![self.visible_vhost(name)?]),
            None => Ok(self.broker.vhosts().into_iter().filter(|it| self.sees(it)).collect()),
        }
    }

    pub(super) fn visible_vhost(&self, name: &str) -> Result<Arc<Vhost>, Error> {
        Some(self.broker.vhost(name)?).filter(|vhost| self.sees(vhost)).ok_or(NOT_IN_VHOST)
    }

    fn sees(&self, vhost: &Vhost) -> bool {
        self.require(Tag::Monitoring).is_ok() || !self.rights_in(vhost).are_none()
    }
}

fn default_exchange(topology: &Topology) -> ExchangeView {
    let spec = ExchangeSpec::new(DEFAULT_EXCHANGE, ExchangeKind::Direct);
    ExchangeView { policy: None, ..view_exchange(topology, &spec, &topology.passage) }
}

fn view_named(topology: &Topology, exchange: &Exchange) -> ExchangeView {
    ExchangeView {
        alternate: exchange.alternate.clone(),
        retained: exchange.shelf.len() as u64,
        delayed: exchange.annex.as_ref().map_or(0, |annex| annex.delayed_count()),
        ..view_exchange(topology, &exchange.spec, &exchange.passage)
    }
}

fn view_exchange(topology: &Topology, spec: &ExchangeSpec, passage: &Passage) -> ExchangeView {
    ExchangeView {
        vhost: topology.vhost().clone(),
        spec: spec.clone(),
        policy: topology.rulebook.policies.of_exchange(&spec.name).map(|it| it.name.clone()),
        published: passage.published.load(Relaxed),
        routed: passage.routed.load(Relaxed),
        alternate: None,
        retained: 0,
        delayed: 0,
    }
}
