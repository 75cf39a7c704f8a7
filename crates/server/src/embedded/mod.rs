//! A broker on threads of its own, within another program.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::server::{Server, on_own_runtime};
use crate::settings::{Given, Ports, Protocol, Settings};

type Listening = Vec<(Protocol, SocketAddr)>;
/// The thread ends when the sender is dropped.
type Running = (oneshot::Sender<()>, JoinHandle<Result<(), Error>>);

/// A running broker. Dropping it stops it, as [`stop`](Self::stop) does.
#[derive(Debug)]
#[must_use = "the broker stops when this is dropped"]
pub struct Broker {
    listening: Listening,
    running: Option<Running>,
    /// Removed once the broker has stopped.
    _temporary_folder: Option<TempDir>,
}

/// The settings of a broker that is still to be started.
#[derive(Clone, Default)]
#[must_use = "it does nothing until `start`"]
pub struct Builder {
    data_dir: Option<PathBuf>,
    settings: Vec<(String, String)>,
}

/// Why a broker could not start, or did not stop cleanly. Its text is for people, and may change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn of(cause: impl Display) -> Self {
        Self(cause.to_string())
    }
}

impl Broker {
    /// Starts a broker on free ports of `127.0.0.1`, with its data in a temporary folder. Its one
    /// user is `guest`, with the password `guest`.
    ///
    /// It blocks until every listener is open.
    pub fn start() -> Result<Self, Error> {
        Self::builder().start()
    }

    /// For a broker with other settings than those of [`start`](Self::start).
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Where it listens for a protocol, or `None` if that is off. Of several addresses, the first.
    pub fn address(&self, protocol: Protocol) -> Option<SocketAddr> {
        self.listening.iter().find(|it| it.0 == protocol).map(|it| it.1)
    }

    /// The same as a URL without a login, such as `amqp://127.0.0.1:40123` or
    /// `ws://127.0.0.1:40125/ws`.
    pub fn url(&self, protocol: Protocol) -> Option<String> {
        self.address(protocol).map(|address| protocol.url(address))
    }

    /// Tells each client why it is closed, saves the data, and frees the ports and the folder.
    ///
    /// It blocks meanwhile: up to 5 s for clients that do not leave. An error says that storage has
    /// failed, in which case the broker had already stopped by itself.
    pub fn stop(mut self) -> Result<(), Error> {
        self.finish()
    }

    fn finish(&mut self) -> Result<(), Error> {
        let Some((keep_running, thread)) = self.running.take() else { return Ok(()) };
        drop(keep_running);
        thread.join().unwrap_or_else(|_| Err(Error::of("the broker's thread has panicked")))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            tracing::error!(%error, "the broker did not stop cleanly");
        }
    }
}

impl Builder {
    /// Keeps the data in this folder, which is created if missing, and stays for the next start.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }

    /// Sets a key of the settings file, such as `max_message_size` to `1MiB` or `stomp` to `off`.
    /// A list has commas between its items. A mistake is reported by [`start`](Self::start).
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.settings.push((key.into(), value.to_string()));
        self
    }

    /// Blocks until every listener is open. One that is given no address takes a free port.
    pub fn start(self) -> Result<Broker, Error> {
        let (settings, temporary_folder) = self.into_settings()?;
        let ((keep_running, stopping), (report, started)) = (oneshot::channel(), mpsc::channel());
        let serve = move || serve(&settings, &report, stopping);
        let thread =
            thread::Builder::new().name("warren".into()).spawn(serve).map_err(Error::of)?;
        let (listening, running) = (started.recv(), Some((keep_running, thread)));
        let has_started = listening.is_ok();
        let listening = listening.unwrap_or_default();
        let mut broker = Broker { listening, running, _temporary_folder: temporary_folder };
        if !has_started {
            broker.finish()?;
        }
        Ok(broker)
    }

    fn into_settings(self) -> Result<(Settings, Option<TempDir>), Error> {
        let mut given = Given::default();
        for (key, value) in self.settings {
            given.set(&key, value).map_err(Error::of)?;
        }
        let mut settings = Settings::read(&given, Ports::Free).map_err(Error::of)?;
        let temporary = (self.data_dir.is_none() && !given.has("data_dir"))
            .then(|| TempDir::with_prefix("warren-"))
            .transpose()
            .map_err(|error| Error::of(format_args!("cannot make a temporary folder: {error}")))?;
        if let Some(path) = self.data_dir.or(temporary.as_ref().map(|it| it.path().into())) {
            settings.data_dir = path;
        }
        Ok((settings, temporary))
    }
}

fn serve(
    settings: &Settings,
    report: &mpsc::Sender<Listening>,
    stopping: oneshot::Receiver<()>,
) -> Result<(), Error> {
    on_own_runtime(async {
        let server = Server::start(settings).await.map_err(Error::of)?;
        report.send(server.listening().to_vec()).ok();
        server.run_until(stopping).await.map_err(Error::of)
    })
    .map_err(Error::of)?
}

#[cfg(test)]
mod tests;
