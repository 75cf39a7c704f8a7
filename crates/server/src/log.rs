//! The log, on stderr.

use std::io;

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const WAITING_LINES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LogFormat {
    Text,
    /// One object on each line.
    Json,
}

/// What is waiting is written when the guard is dropped.
pub(crate) fn start(level: Level, format: LogFormat) -> WorkerGuard {
    // Lines are dropped while nobody takes them, since a full pipe must not stop the broker.
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(WAITING_LINES_MAX).finish(io::stderr());
    // openraft reports each retry, in its own terms. What matters of that, the cluster says itself.
    let of_raft = if level == Level::TRACE { LevelFilter::INFO } else { LevelFilter::OFF };
    let targets = Targets::new().with_default(level).with_target("openraft", of_raft);
    let log =
        tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(writer);
    match format {
        LogFormat::Text => log.finish().with(targets).init(),
        LogFormat::Json => log.json().flatten_event(true).finish().with(targets).init(),
    }
    guard
}
