//! The log, on stderr.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::{io, panic};

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::settings::LogFormat;

const WAITING_LINES_MAX: usize = 4096;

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
    // The usual report is not in the log's format, and waits while nobody reads stderr.
    panic::set_hook(Box::new(|panic| {
        let (at, cause) = (panic.location().map(ToString::to_string), panic.payload_as_str());
        let trace =
            Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
        tracing::error!(at, cause, backtrace = trace.map(|it| it.to_string()), "panicked");
    }));
    guard
}
