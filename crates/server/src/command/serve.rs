//! `warren serve`: the broker as a process, with its signals.

use std::error::Error;
use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use warren_transport::Certificates;

use super::{banner, log};
use crate::server::{Server, on_own_runtime};
use crate::settings::Settings;

pub(super) fn run(settings: &Settings) -> Result<(), Box<dyn Error>> {
    let _flushed_on_return = log::start(settings.log_level, settings.log_format);
    on_own_runtime(async {
        // Before anybody listens, so that whoever finds the broker up can stop it cleanly.
        let mut signalled = pin!(stop_signal()?);
        let hangup = signal(SignalKind::hangup())?;
        let server = tokio::select! {
            started = Server::start(settings) => started?,
            () = &mut signalled => return Ok(()),
        };
        tokio::spawn(reload_on(hangup, server.certificates()));
        // The broker is of use even if nobody reads its output.
        io::stdout().write_all(banner::render(settings, &server).as_bytes()).ok();
        tell_systemd(NotifyState::Ready);
        server
            .run_until(async {
                signalled.await;
                tell_systemd(NotifyState::Stopping)
            })
            .await
    })?
}

/// From this call on, SIGTERM and SIGINT only complete the future.
pub(super) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn reload_on(mut hangup: Signal, all: Vec<Arc<Certificates>>) {
    while hangup.recv().await.is_some() {
        if all.is_empty() {
            tracing::info!("SIGHUP reloads only certificates, and there are none");
            continue;
        }
        match tokio::task::block_in_place(|| all.iter().try_for_each(|it| it.reload())) {
            Ok(()) => tracing::info!("reloaded the certificates"),
            Err(error) => tracing::error!(%error, "kept the old certificates"),
        }
    }
}

/// Does nothing unless systemd has started the process.
fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
