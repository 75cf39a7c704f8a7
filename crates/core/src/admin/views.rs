//! What an operator sees, as it was at one moment.

use std::sync::Arc;

use crate::queue::Queue;
use crate::rules::QueueRules;
use crate::{
    AppliedPolicies, Arrival, Binding, Churn, ClientId, ExchangeSpec, Introduction, LaneId,
    LaneMode, Limits, Name, QueueFigures, QueueKind, QueueSpec, Table, Traffic, UnixMillis,
    VhostSettings,
};

#[derive(Clone, Debug)]
pub struct NodeView {
    pub uptime_ms: u64,
    pub limits: Limits,
    /// What counts against the memory limit.
    pub message_bytes: u64,
    pub is_short_of_memory: bool,
    pub is_short_of_disk: bool,
    pub is_shutting_down: bool,
    pub churn: Churn,
    /// Of every vhost that it has had.
    pub traffic: Traffic,
    pub refused_logins: u64,
}

#[derive(Clone, Debug)]
pub struct VhostView {
    pub name: Name,
    pub settings: VhostSettings,
    pub traffic: Traffic,
    /// The same, by the protocols that its clients have used.
    pub by_protocol: Vec<(&'static str, Traffic)>,
    pub connections: u64,
    pub queues: u64,
    /// With the default exchange.
    pub exchanges: u64,
    pub retained: u64,
}

#[derive(Clone, Debug)]
pub struct PermissionView<P> {
    pub vhost: Name,
    pub user: Name,
    pub permission: P,
}

#[derive(Clone, Debug)]
pub struct ExchangeView {
    pub vhost: Name,
    pub spec: ExchangeSpec,
    pub policy: Option<Name>,
    /// By clients, straight to it.
    pub published: u64,
    /// The copies of those that went to queues.
    pub routed: u64,
    /// Its own, or else its policy's.
    pub alternate: Option<Name>,
    pub retained: u64,
    pub delayed: u64,
}

/// It shares the queue's definition, so that many are cheap.
#[derive(Clone, Debug)]
pub struct QueueView {
    queue: Arc<Queue>,
    rules: Arc<QueueRules>,
    pub figures: QueueFigures,
    /// Whether it is a session's own, or is shared by sessions.
    pub is_of_sessions: bool,
}

impl QueueView {
    pub(super) fn new(queue: Arc<Queue>, is_of_sessions: bool) -> Self {
        Self { rules: queue.rules(), figures: queue.figures(), queue, is_of_sessions }
    }

    pub fn vhost(&self) -> &Name {
        self.queue.vhost()
    }

    pub fn spec(&self) -> &QueueSpec {
        &self.queue.spec
    }

    pub fn kind(&self) -> QueueKind {
        self.rules.kind
    }

    pub fn policies(&self) -> Option<&AppliedPolicies> {
        self.rules.policies.as_deref()
    }

    /// The exchange, and the key if it gives them one.
    pub fn dead_letter_address(&self) -> Option<(&Name, Option<&Name>)> {
        Some((self.rules.dead_letter_exchange.as_ref()?, self.rules.dead_letter_key.as_ref()))
    }

    /// As they are now.
    pub fn consumers(&self) -> Vec<ConsumerView> {
        self.queue.consumers()
    }
}

#[derive(Clone, Debug)]
pub struct BindingView {
    pub vhost: Name,
    pub binding: Arc<Binding>,
}

#[derive(Clone, Debug)]
pub struct ConnectionView {
    pub id: ClientId,
    pub arrival: Arrival,
    pub since: UnixMillis,
    pub user: Name,
    pub vhost: Name,
    pub introduction: Introduction,
    pub traffic: Traffic,
    /// Some of those that it has published to, each with how often.
    pub exchanges: Vec<(Name, u64)>,
    /// Whether its publishes wait for memory or disk.
    pub is_blocked: bool,
    /// Those that it has opened, by their ids.
    pub lanes: Vec<LaneView>,
}

#[derive(Clone, Copy, Debug)]
pub struct LaneView {
    pub id: LaneId,
    pub mode: LaneMode,
    pub shared_prefetch: u32,
    pub unsettled: u32,
    /// The publishes that have been routed, and whose answers wait for the log.
    pub unconfirmed: u32,
    pub consumers: u32,
}

#[derive(Clone, Debug)]
pub struct ConsumerView {
    pub vhost: Name,
    pub queue: Name,
    pub connection: ClientId,
    /// This and the next are of that connection, which may be on another node.
    pub arrival: Arrival,
    pub user: Name,
    pub lane: LaneId,
    pub label: Name,
    pub needs_acks: bool,
    pub is_exclusive: bool,
    /// False while it stands by for a single active consumer.
    pub is_active: bool,
    pub prefetch: u32,
    /// How long a delivery may go unsettled.
    pub timeout_ms: Option<u64>,
    pub arguments: Table,
}
