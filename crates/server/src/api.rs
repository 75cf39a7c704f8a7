//! The management API, and what it is told of this process.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use rustix::fs::statvfs;
use rustix::process::{Resource, getrlimit};
use sysinfo::System;
use warren_federation::Links;
use warren_http::{Listener, Node, Resources};
use warren_store::usual_free_bytes_min;
use warren_transport::{Certificates, wall_time};

use crate::footing::Footing;
use crate::machine;
use crate::settings::{Protocol, Settings};

pub(crate) fn router(
    footing: &Footing,
    links: Links,
    settings: &Settings,
    listening: &[(Protocol, SocketAddr)],
    certificates: Option<Arc<Certificates>>,
) -> Router {
    let listeners = listening.iter().flat_map(|&(protocol, address)| {
        names(protocol).iter().map(move |protocol| Listener { protocol, address })
    });
    let (folder, free_bytes_min) = (settings.data_dir.clone(), settings.min_free_disk);
    let alone = || format!("warren@{}", System::host_name().unwrap_or_else(|_| "localhost".into()));
    let cluster = footing.cluster().cloned();
    let node = Node {
        name: cluster.as_ref().map_or_else(alone, |it| it.name().into()),
        cluster,
        links,
        listeners: listeners.collect(),
        body_limits: settings.body_limits,
        clock: wall_time,
        certificate_expiry: Box::new(move || certificates.as_ref()?.expiry()),
        measure: Box::new(move || measure(&folder, free_bytes_min)),
    };
    warren_http::router(Arc::clone(&footing.broker), node)
}

/// Those of the listeners that RabbitMQ has for the same clients.
fn names(protocol: Protocol) -> &'static [&'static str] {
    match protocol {
        Protocol::Amqp => &["amqp"],
        Protocol::Mqtt => &["mqtt"],
        Protocol::Stomp => &["stomp"],
        Protocol::Http => &["http"],
        Protocol::WebSocket => &["http/web-mqtt", "http/web-stomp"],
        Protocol::Amqps => &["amqp/ssl"],
        Protocol::Mqtts => &["mqtt/ssl"],
        Protocol::Stomps => &["stomp/ssl"],
        Protocol::Https => &["https"],
        Protocol::SecureWebSocket => &["https/web-mqtt", "https/web-stomp"],
    }
}

fn measure(folder: &Path, free_bytes_min: Option<u64>) -> Resources {
    let volume = statvfs(folder).ok();
    let usual = volume.as_ref().map(|it| usual_free_bytes_min(it.f_blocks * it.f_frsize));
    Resources {
        resident_bytes: machine::resident_bytes(),
        disk_free_bytes: volume.map(|it| it.f_bavail * it.f_frsize),
        disk_free_bytes_min: free_bytes_min.or(usual),
        open_files: fs::read_dir("/dev/fd").ok().map(|files| files.count() as u64),
        open_files_max: getrlimit(Resource::Nofile).current,
    }
}
