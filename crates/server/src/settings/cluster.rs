//! What makes the broker a node of a cluster.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use warren_cluster::{Cluster, MEMBERS_MAX};
use warren_core::Limits;
use warren_transport::TlsSettings;

use super::Reading;
use super::reader::Reader;
use super::trust::own_certificate;
use super::values::{Parsed, filled, listen, path};

/// A message is replicated in one piece, and all groups wait while that is written.
const MESSAGE_BYTES_MAX: usize = 64 << 20;

#[derive(Debug, PartialEq)]
pub(crate) struct ClusterSettings {
    pub(crate) node: String,
    pub(crate) listen: SocketAddr,
    /// Where the others reach it.
    pub(crate) address: String,
    pub(crate) peers: BTreeMap<String, String>,
    pub(crate) secret_file: PathBuf,
    /// With the authorities of the others' certificates.
    pub(crate) tls: Option<(TlsSettings, PathBuf)>,
}

pub(super) fn cluster(
    reader: &mut Reader<'_>,
    limits: &Limits,
) -> Reading<Option<ClusterSettings>> {
    let node = reader.optional("node", filled)?;
    let listen = reader.optional("cluster", fixed_address)?;
    let listed = reader.has("peer").then(|| reader.list("peer", peer)).transpose()?;
    let secret_file = reader.optional("cluster_secret_file", path)?;
    reader.check_needs(&[
        ("node", "cluster"),
        ("peer", "cluster"),
        ("cluster_secret_file", "cluster"),
        ("cluster_tls_certificate", "cluster"),
        ("cluster", "node"),
        ("cluster", "cluster_secret_file"),
        ("cluster_tls_key", "cluster_tls_certificate"),
        ("cluster_tls_ca", "cluster_tls_certificate"),
        ("cluster_tls_certificate", "cluster_tls_ca"),
    ])?;
    let (Some(node), Some(listen), Some(secret_file)) = (node, listen, secret_file) else {
        return Ok(None);
    };
    if limits.message_bytes_max > MESSAGE_BYTES_MAX {
        return Err(reader.blame("max_message_size", "it can be at most 64MiB in a cluster"));
    }
    let mut peers = BTreeMap::new();
    for (name, address) in listed.into_iter().flatten() {
        if peers.insert(name.clone(), address.clone()).is_some_and(|other| other != address) {
            return Err(reader.blame("peer", format_args!("it gives {name} two addresses")));
        }
    }
    // It may be among them, so that all nodes can have one list.
    let address = peers.remove(&node).unwrap_or_else(|| match listen.ip().is_unspecified() {
        true => format!("{node}:{}", listen.port()),
        false => listen.to_string(),
    });
    Cluster::check_member(&node, &address).map_err(|cause| reader.blame("node", cause))?;
    if peers.len() >= MEMBERS_MAX {
        return Err(reader.blame("peer", format_args!("a cluster has at most {MEMBERS_MAX} nodes")));
    }
    let own = own_certificate(reader, "cluster_tls_certificate", "cluster_tls_key")?;
    let tls = own.zip(reader.optional("cluster_tls_ca", path)?);
    Ok(Some(ClusterSettings { node, listen, address, peers, secret_file, tls }))
}

fn fixed_address(text: &str) -> Parsed<SocketAddr> {
    listen(text)?.filter(|it| it.port() != 0).ok_or("it needs an address with a fixed port".into())
}

/// A node's name and address.
fn peer(text: &str) -> Parsed<(String, String)> {
    let (name, address) = text.split_once('=').ok_or(format!("'{text}' is not NAME=HOST:PORT"))?;
    Cluster::check_member(name, address).map_err(|cause| format!("'{text}': {cause}"))?;
    Ok((name.into(), address.into()))
}
