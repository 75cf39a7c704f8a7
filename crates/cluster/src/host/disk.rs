//! Noticing a disk that is short, or has stopped answering.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use warren_core::Shortage;

use super::ROUND_TIME;
use crate::node::{Node, offload};

/// A node hands on its groups once a sync has taken so long.
const SYNC_TIME_MAX: Duration = Duration::from_secs(3);

/// When each of the syncs that are under way began.
#[derive(Default)]
pub(crate) struct Waits(Mutex<Vec<Instant>>);

struct Wait<'a>(&'a Waits, Instant);

impl Waits {
    pub(crate) async fn offload<T: Send + 'static, E: From<io::Error> + Send + 'static>(
        &self,
        sync: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let wait = Wait(self, Instant::now());
        self.0.lock().push(wait.1);
        offload(sync).await
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut starts = self.0.0.lock();
        starts.iter().position(|&start| start == self.1).map(|place| starts.remove(place));
    }
}

pub(crate) async fn watch_disk(node: Arc<Node>) {
    // Apart, since a look at the disk may hang too.
    let watch_syncs = async {
        loop {
            let is_stalled =
                node.logs.waits.0.lock().first().is_some_and(|it| it.elapsed() > SYNC_TIME_MAX);
            match (node.bulletin.borrow().is_stalled, is_stalled) {
                (false, true) => tracing::warn!("the disk does not answer, or is full"),
                (true, false) => tracing::info!("the disk answers again"),
                _ => {}
            }
            node.edit_bulletin(|bulletin| bulletin.is_stalled = is_stalled);
            node.core().gate.call_newcomers();
            sleep(ROUND_TIME).await;
        }
    };
    let watch_room = async {
        loop {
            let files = Arc::clone(&node.folder);
            let shortage = match offload(move || files.is_short()).await {
                Ok(true) => Some(Shortage::Disk),
                Ok(false) => node.broker.is_short_of_memory().then_some(Shortage::Memory),
                Err(error) => return node.fail(error),
            };
            node.edit_bulletin(|bulletin| bulletin.shortage = shortage);
            node.open_gate();
            sleep(ROUND_TIME).await;
        }
    };
    tokio::select! { () = watch_syncs => {}, () = watch_room => {} }
}
