//! openraft's own tests of a log and a state machine.

use std::io;
use std::sync::Arc;

use openraft::StorageError;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::type_config::alias::StoredMembershipOf;
use warren_store::{NodeFolder, SimulatedVolume};

use crate::group;
use crate::node::random;
use crate::raft::{Builder, Files, Log, LogId, Logs, Machine, Meta, Snapshot, Types};

struct NewSeat;

/// A data group's machine, with the copying of a snapshot's files that a link would do.
struct Receiving(Machine, Arc<NodeFolder>);

impl StoreBuilder<Types, Log, Receiving> for NewSeat {
    async fn build(&self) -> Result<((), Log, Receiving), StorageError<Types>> {
        let files = Arc::new(super::folder_on(SimulatedVolume::default()));
        let (logs, write) = Logs::new(files.raft_logs().unwrap());
        tokio::spawn(write);
        let folder = NodeFolder::folder_of("group", random());
        files.replica(&folder, true).unwrap();
        let machine = group::Machine::open((&files, &logs), (1, folder), None).unwrap();
        Ok(((), Log::open(&logs, 1).unwrap(), Receiving(Machine::Group(machine), files)))
    }
}

impl RaftStateMachine<Types> for Receiving {
    type SnapshotData = Files;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        self.0.applied_state().await
    }

    async fn apply<Entries>(&mut self, entries: Entries) -> io::Result<()>
    where
        Entries: futures_util::Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        self.0.apply(entries).await
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        self.0.get_snapshot_builder().await
    }

    async fn install_snapshot(&mut self, meta: &Meta, files: Files) -> io::Result<()> {
        let Files::Outgoing(mut export) = files else { panic!("the suite installs a current one") };
        let folder = NodeFolder::folder_of("group", random());
        let mut import = self.1.import(&folder).unwrap();
        while let Some(chunk) = export.next_chunk().unwrap() {
            import.write(chunk).unwrap();
        }
        import.finish().unwrap();
        let replica = self.1.replica(&folder, false).unwrap();
        self.0.install_snapshot(meta, Files::Received(folder, Some(replica.into()))).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.0.get_current_snapshot().await
    }
}

#[tokio::test]
async fn the_log_store_passes_the_suite() {
    Suite::test_all(NewSeat).await.unwrap();
}
