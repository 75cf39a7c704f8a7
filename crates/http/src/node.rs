//! What the API knows of the process, beyond its broker.

use std::net::SocketAddr;

use warren_cluster::Cluster;
use warren_core::UnixMillis;
use warren_federation::Links;

pub struct Node {
    pub name: String,
    pub cluster: Option<Cluster>,
    pub links: Links,
    pub listeners: Vec<Listener>,
    pub body_limits: BodyLimits,
    pub clock: fn() -> UnixMillis,
    /// When the first of the certificates that it now serves expires.
    pub certificate_expiry: Box<dyn Fn() -> Option<UnixMillis> + Send + Sync>,
    /// May block.
    pub measure: Box<dyn Fn() -> Resources + Send + Sync>,
}

/// How long the body of a request may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BodyLimits {
    /// A publish may have a message besides.
    pub usual_bytes_max: usize,
    pub definitions_bytes_max: usize,
}

impl Default for BodyLimits {
    fn default() -> Self {
        // The second is some 300,000 queues with a binding each.
        Self { usual_bytes_max: 1 << 20, definitions_bytes_max: 128 << 20 }
    }
}

pub struct Listener {
    /// As RabbitMQ calls it, such as `amqp/ssl` or `http/web-mqtt`.
    pub protocol: &'static str,
    pub address: SocketAddr,
}

/// Each is `None` where the system does not tell.
pub struct Resources {
    pub resident_bytes: Option<u64>,
    pub disk_free_bytes: Option<u64>,
    pub disk_free_bytes_min: Option<u64>,
    pub open_files: Option<u64>,
    pub open_files_max: Option<u64>,
}
