//! The clock on the wall, and the task that runs the core's timekeeper by it.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};
use warren_core::{Broker, Timekeeper, UnixMillis};

/// A timer does not notice when the clock is set, or the machine has slept.
const SLEEP_TIME_MAX: Duration = Duration::from_secs(1);

pub fn wall_time() -> UnixMillis {
    UnixMillis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

/// A panic over one queue must not end expiry, delays and dead letters for all.
pub(crate) async fn keep_time(broker: Arc<Broker>) {
    loop {
        AssertUnwindSafe(run_timekeeper(Arc::clone(&broker))).catch_unwind().await.ok();
        sleep(SLEEP_TIME_MAX).await;
    }
}

async fn run_timekeeper(broker: Arc<Broker>) {
    let (mut timekeeper, mut timer) = (Timekeeper::new(broker), pin!(sleep(Duration::ZERO)));
    loop {
        poll_fn(|cx| {
            let now = wall_time();
            match timekeeper.advance(now, cx.waker()) {
                UnixMillis::NEVER => Poll::Pending,
                next if next <= now => Poll::Ready(()),
                next => {
                    let wait = Duration::from_millis(next.0 - now.0).min(SLEEP_TIME_MAX);
                    timer.as_mut().reset(Instant::now() + wait);
                    timer.as_mut().poll(cx)
                }
            }
        })
        .await;
        yield_now().await;
    }
}
