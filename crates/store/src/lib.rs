//! Warren's storage: an append-only log of messages that all queues share, and a database of
//! definitions. `docs/storage.md` describes the folder and what it promises.
//!
//! The broker's threads only ever touch the [`intake`]. The disk is left to three others: the
//! [`writer`], the [`reader`] and the [`keeper`].

mod catalog;
mod check;
mod definitions;
mod disk;
mod error;
mod fold;
mod format;
mod frame;
#[cfg(feature = "simulation")]
pub mod fuzzing;
mod index;
mod intake;
mod keeper;
mod node;
mod reader;
mod record;
mod recovery;
mod room;
mod segment;
#[cfg(any(test, feature = "simulation"))]
mod simulated;
mod threads;
mod wakers;
mod writer;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use parking_lot::Mutex;
use warren_core::Encoding;

pub use self::check::{Loss, Report, check, repair};
pub use self::error::{Damage, Error};
pub use self::node::{Chunk, Draft, Export, Import, LogEdit, NodeFolder, RaftLogs, Replica};
pub use self::room::usual_free_bytes_min;
#[cfg(any(test, feature = "simulation"))]
pub use self::simulated::SimulatedVolume;
pub use self::threads::DataFolder;

#[derive(Clone)]
pub struct Options {
    /// Every encoding that a stored message's properties can have.
    pub encodings: Vec<&'static Encoding>,
    /// The disk is short when less than this is free. `None` goes by the volume's size.
    pub free_bytes_min: Option<u64>,
}

/// What the writer, the reader and the keeper have in common.
struct Shared {
    intake: Arc<intake::Intake>,
    catalog: Mutex<catalog::Catalog>,
    room: Arc<room::Room>,
    /// A segment is sealed after the batch that takes it past this.
    segment_bytes: u64,
}
