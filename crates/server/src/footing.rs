//! What a broker stands on: a data folder of its own, or its cluster.

use std::error::Error;
use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use warren_cluster::Cluster;
use warren_core::{Broker, Change};
use warren_store::{DataFolder, NodeFolder, Options};
use warren_transport::{Certificates, wall_time};

use crate::peers::Sockets;
use crate::secret::read_secret;
use crate::seed::Seed;
use crate::server::StartError;
use crate::settings::{ClusterSettings, Settings};

#[derive(Debug, thiserror::Error)]
#[error("cannot use the data folder {path}: {cause}{advice}")]
pub(crate) struct FolderError {
    path: PathBuf,
    cause: warren_store::Error,
    advice: &'static str,
}

impl FolderError {
    pub(crate) fn new(path: &Path, cause: warren_store::Error) -> Self {
        let is_damage = matches!(cause, warren_store::Error::Damage(_));
        let advice =
            if is_damage { "; 'warren check --repair' salvages what is whole" } else { "" };
        Self { path: path.into(), cause, advice }
    }
}

pub(crate) struct Footing {
    pub(crate) broker: Arc<Broker>,
    kind: Kind,
    /// Has the reason, unless `stop` will give it.
    failure: watch::Receiver<Option<String>>,
}

enum Kind {
    Alone(DataFolder),
    Node { cluster: Cluster, certificates: Option<Arc<Certificates>>, task: JoinHandle<()> },
}

impl Footing {
    /// A single broker has its seed by then. A node gets it once it has joined.
    pub(crate) async fn open(settings: &Settings) -> Result<Self, StartError> {
        let seed = Seed::read(settings)?;
        match &settings.cluster {
            Some(cluster) => Self::in_cluster(settings, cluster, seed).await,
            None => Self::alone(settings, seed).await,
        }
    }

    async fn alone(settings: &Settings, seed: Seed) -> Result<Self, StartError> {
        let (fail, failure) = watch::channel(None);
        let notify = move || _ = fail.send_replace(None);
        let (folder, recovered) = DataFolder::open(&settings.data_dir, options(settings), notify)
            .map_err(|cause| FolderError::new(&settings.data_dir, cause))?;
        let broker = Broker::recover(settings.limits, folder.store(), recovered, wall_time())?;
        seed.apply(&broker).await?;
        broker.apply(Change::SetSecret(broker.secret()))?;
        let (store, settled) = (folder.store(), folder.store().define(vec![]).ticket);
        poll_fn(|cx| store.poll_synced(settled, cx.waker()))
            .await
            .map_err(warren_core::Error::Store)?;
        Ok(Self { broker, kind: Kind::Alone(folder), failure })
    }

    async fn in_cluster(
        settings: &Settings,
        given: &ClusterSettings,
        seed: Seed,
    ) -> Result<Self, StartError> {
        let own = warren_cluster::Settings {
            name: given.node.clone(),
            address: given.address.clone(),
            peers: given.peers.clone(),
            secret: read_secret(&given.secret_file)?,
            clock: wall_time,
        };
        let (sockets, path) = (Sockets::open(given).await?, &settings.data_dir);
        let certificates = sockets.certificates();
        let folder =
            NodeFolder::open(path, options(settings)).map_err(|it| FolderError::new(path, it))?;
        let cluster = Cluster::start(own, folder, settings.limits, Box::new(sockets)).await;
        let cluster = cluster.map_err(|cause| StartError::Node { folder: path.clone(), cause })?;
        let ((fail, failure), node) = (watch::channel(None), cluster.clone());
        let task = tokio::spawn(async move {
            fail.send_replace(Some(tokio::select! {
                reason = node.failed() => reason,
                Err(error) = seed.apply_once_joined(&node) => error.to_string(),
            }));
        });
        let broker = Arc::clone(cluster.broker());
        Ok(Self { broker, kind: Kind::Node { cluster, certificates, task }, failure })
    }

    pub(crate) fn cluster(&self) -> Option<&Cluster> {
        if let Kind::Node { cluster, .. } = &self.kind { Some(cluster) } else { None }
    }

    /// Those that it shows other nodes.
    pub(crate) fn certificates(&self) -> Option<Arc<Certificates>> {
        if let Kind::Node { certificates, .. } = &self.kind { certificates.clone() } else { None }
    }

    /// Returns if storage fails: after a failed sync, only a restart can tell what is stored.
    pub(crate) async fn failed(&self) {
        self.failure.clone().changed().await.ok();
    }

    /// `clients` ends when they have all gone.
    pub(crate) async fn stop(
        self,
        clients: impl Future<Output = ()>,
    ) -> Result<(), Box<dyn Error>> {
        match self.kind {
            Kind::Alone(folder) => {
                folder.give_up_waiting();
                clients.await;
                Ok(folder.close()?)
            }
            Kind::Node { cluster, task, .. } => {
                task.abort();
                clients.await;
                let stopped = cluster.stop().await;
                let failure = self.failure.borrow().clone();
                failure.map_or(stopped.map_err(Into::into), |reason| Err(reason.into()))
            }
        }
    }
}

fn options(settings: &Settings) -> Options {
    let encodings: [&[_]; 6] = [
        &warren_core::ENCODINGS,
        &warren_amqp::ENCODINGS,
        &warren_http::ENCODINGS,
        &warren_mqtt::ENCODINGS,
        &warren_stomp::ENCODINGS,
        &warren_ws_json::ENCODINGS,
    ];
    Options { encodings: encodings.concat(), free_bytes_min: settings.min_free_disk }
}
