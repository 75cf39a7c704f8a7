//! What makes the broker a node of a cluster.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use warren_cluster::{Cluster, MEMBERS_MAX};
use warren_transport::TlsSettings;

use super::SettingsError;
use super::layer::Layer;
use super::trust::{check_needs, path};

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

/// A node's name and address.
#[derive(Clone, Debug)]
pub(super) struct Peer(String, String);

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, address) =
            text.split_once('=').ok_or(format!("'{text}' is not NAME=HOST:PORT"))?;
        Cluster::check_member(name, address).map_err(|cause| format!("'{text}': {cause}"))?;
        Ok(Self(name.into(), address.into()))
    }
}

pub(super) fn cluster(layer: &mut Layer) -> Result<Option<ClusterSettings>, SettingsError> {
    check_needs!(layer:
        node needs cluster,
        peer needs cluster,
        cluster_secret_file needs cluster,
        cluster_tls_certificate needs cluster,
        cluster needs node,
        cluster needs cluster_secret_file,
        cluster_tls_key needs cluster_tls_certificate,
        cluster_tls_ca needs cluster_tls_certificate,
        cluster_tls_certificate needs cluster_tls_ca,
    );
    let (Some(node), Some(listen), Some(secret_file)) =
        (layer.node.take(), layer.cluster.take(), path(&layer.cluster_secret_file))
    else {
        return Ok(None);
    };
    let (node, listen) = (node.0.0, listen.0.0.filter(|it| it.port() != 0));
    let listen =
        listen.ok_or(SettingsError("cluster needs an address with a fixed port".into()))?;
    if layer.max_message_size.as_ref().is_some_and(|size| size.0.0 > MESSAGE_BYTES_MAX) {
        return Err(SettingsError("max_message_size can be at most 64MiB in a cluster".into()));
    }
    let mut peers = BTreeMap::new();
    for Peer(name, address) in layer.peer.take().into_iter().flat_map(|list| list.0) {
        if peers.insert(name.clone(), address.clone()).is_some_and(|other| other != address) {
            return Err(SettingsError(format!("peer gives {name} two addresses")));
        }
    }
    // It may be among them, so that all nodes can have one list.
    let address = peers.remove(&node).unwrap_or_else(|| match listen.ip().is_unspecified() {
        true => format!("{node}:{}", listen.port()),
        false => listen.to_string(),
    });
    Cluster::check_member(&node, &address)
        .map_err(|cause| SettingsError(format!("node: {cause}")))?;
    if peers.len() >= MEMBERS_MAX {
        return Err(SettingsError(format!("peer: a cluster has at most {MEMBERS_MAX} nodes")));
    }
    let own = path(&layer.cluster_tls_certificate).map(|certificate| TlsSettings {
        key: path(&layer.cluster_tls_key).unwrap_or_else(|| certificate.clone()),
        certificate,
        clients: None,
    });
    let tls = own.zip(path(&layer.cluster_tls_ca));
    Ok(Some(ClusterSettings { node, listen, address, peers, secret_file, tls }))
}
