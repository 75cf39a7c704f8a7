//! What the commands that wait for messages or input have in common.

use std::future::pending;
use std::num::NonZeroU64;
use std::thread;
use std::time::Duration;

use tokio::runtime;
use tokio::sync::mpsc::{Receiver, channel};
use tokio::time::sleep;

use crate::failure::{Cause, Failure, Result};
use crate::terminal::wait_for_reader_to_leave;

#[derive(clap::Args)]
pub(super) struct Until {
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    pub(super) count: Option<NonZeroU64>,
    /// Stop after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

impl Until {
    pub(super) fn is_reached(&self, messages: u64) -> bool {
        self.count.is_some_and(|count| messages >= count.get())
    }

    /// Returns when the time is up, or nobody reads the output any more.
    pub(super) async fn cut_short(&self) -> Result {
        let mut has_left = in_thread(std::iter::once_with(wait_for_reader_to_leave));
        let time_is_up = async {
            match self.timeout {
                Some(time) => sleep(time).await,
                None => pending().await,
            }
        };
        tokio::select! {
            Some(true) = has_left.recv() => Ok(()),
            () = time_is_up => match self.count {
                Some(_) => Err(Cause::TimedOut.saying("--timeout came before --count")),
                None => Ok(()),
            },
        }
    }
}

/// Takes items that block on a thread of their own, which does not keep the process from ending.
pub(super) fn in_thread<T: Send + 'static>(
    mut items: impl Iterator<Item = T> + Send + 'static,
) -> Receiver<T> {
    let (sender, receiver) = channel(1);
    thread::spawn(move || items.try_for_each(|item| sender.blocking_send(item)).ok());
    receiver
}

pub(super) fn block_on(work: impl Future<Output = Result>) -> Result {
    runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Failure::other)?
        .block_on(work)
}
