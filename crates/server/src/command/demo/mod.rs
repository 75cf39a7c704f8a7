//! `warren demo`: a throwaway broker, and simulated clients on real connections to it.

mod actor;
mod cast;
mod welcome;

use std::error::Error;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::Level;
use warren_bench::client::{self, Client};
use warren_core::{Broker, Hashing, Operator};

use super::log;
use super::serve::stop_signal;
use crate::server::{Server, on_own_runtime};
use crate::settings::{Given, Ports, Protocol, Settings, SettingsError};

const DEFINITIONS: &[u8] = include_bytes!("definitions.json");

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Listen on free ports, as it does anyway if one of the usual ones is taken
    #[arg(long)]
    free_ports: bool,
}

/// The users, exchanges and queues that the actors need.
#[derive(Clone)]
struct Stage(Arc<Broker>);

impl Stage {
    async fn set(&self) -> Result<(), String> {
        let operator = Operator::system(Arc::clone(&self.0));
        let imported = warren_http::import_definitions(&operator, DEFINITIONS).await;
        imported.map(drop).map_err(|error| error.to_string())
    }
}

pub(crate) fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    on_own_runtime(async {
        // Before there is a folder, so that no signal leaves it behind.
        let (stopped, mut hangup) = (stop_signal()?, signal(SignalKind::hangup())?);
        let folder = tempfile::Builder::new().prefix("warren-demo-").tempdir();
        let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        let settings = settings(folder.path(), options.free_ports)?;
        let _flushed_on_return = log::start(settings.log_level, settings.log_format);
        let server = Server::start(&settings).await?;
        let mut actors = start_actors(&server).await?;
        io::stdout().write_all(welcome::render(&server).as_bytes()).ok();
        let end = async {
            tokio::select! {
                () = stopped => {}
                _ = hangup.recv() => {}
            }
            actors.shutdown().await;
        };
        server.run_until(end).await
    })?
}

/// The defaults, whatever the variables say of a real broker.
fn settings(folder: &Path, wants_free_ports: bool) -> Result<Settings, SettingsError> {
    let mut settings = Settings::read(&Given::default(), Ports::Usual)?;
    // All or none, so that no client takes the demo for the broker that has the other ports.
    if wants_free_ports || settings.listeners.iter().any(|(_, it)| TcpListener::bind(it).is_err()) {
        settings = Settings::read(&Given::default(), Ports::Free)?;
    }
    // Its passwords are no secret, and are set again whenever an actor comes back.
    settings.limits.hashing = Hashing::Sha256;
    Ok(Settings { data_dir: folder.into(), log_level: Level::ERROR, ..settings })
}

/// Returns when all are connected.
async fn start_actors(server: &Server) -> Result<JoinSet<()>, Box<dyn Error>> {
    let (stage, mut running) = (Stage(server.broker()), JoinSet::new());
    stage.set().await?;
    let listener = |protocol| match protocol {
        client::Protocol::Amqp => address_of(server, Protocol::Amqp),
        client::Protocol::Mqtt => address_of(server, Protocol::Mqtt),
        client::Protocol::Stomp => address_of(server, Protocol::Stomp),
        client::Protocol::Json => address_of(server, Protocol::WebSocket),
    };
    for actor in cast::actors(listener) {
        let connection = Client::open(&actor.part, None).await?;
        running.spawn(actor.perform(connection, stage.clone()));
    }
    Ok(running)
}

fn address_of(server: &Server, protocol: Protocol) -> SocketAddr {
    let listener = server.listening().iter().find(|it| it.0 == protocol);
    listener.expect("the defaults have a listener for each protocol").1
}
