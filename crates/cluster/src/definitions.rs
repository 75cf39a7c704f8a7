//! The state machine of the group that all nodes are in: the roster, and through its motions the
//! broker itself. It is in memory, and a start rebuilds it from a snapshot and the log.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use openraft::EntryPayload;
use openraft::type_config::alias::StoredMembershipOf;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warren_core::cluster::{Item, Motion, Mover};
use warren_store::{Export, NodeFolder, Replica};

use crate::host::folder_note;
use crate::node::{Node, decode, encode, offload, random};
use crate::raft::{Building, Entry, Meta, Proposal, Types};
use crate::roster::Roster;

pub(crate) const LABEL: &str = "definitions";

#[derive(Clone)]
pub(crate) struct Machine {
    node: Weak<Node>,
    header: Arc<Mutex<Header>>,
    /// The newest snapshot, and its folder. It stays locked while that is replaced.
    stored: Arc<tokio::sync::Mutex<Option<(Meta, String)>>>,
}

/// The first item of a snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) meta: Meta,
    pub(crate) roster: Roster,
    /// See [`Node::applied`].
    pub(crate) applied: u64,
}

pub(crate) fn write(
    files: &NodeFolder,
    header: &Header,
    items: Vec<Item>,
) -> Result<String, warren_store::Error> {
    let folder = NodeFolder::folder_of(LABEL, random());
    let items = [encode(header)].into_iter().chain(items.into_iter().map(|item| encode(&item)));
    files.write_items(&folder, items).map(|()| folder)
}

/// No client or site may be using the broker.
fn restore(node: &Node, folder: &str) -> Result<Header, warren_store::Error> {
    let mut header = None;
    node.broker.clear();
    node.folder.read_items(folder, |bytes| match header {
        None => decode(bytes).ok().map(|first: Header| header = Some(first)),
        Some(_) => node.broker.restore(decode(bytes).ok()?).ok(),
    })?;
    Ok(header.unwrap_or_default())
}

impl Machine {
    pub(crate) async fn open(node: &Arc<Node>) -> Result<Self, warren_store::Error> {
        let machine =
            Self { node: Arc::downgrade(node), header: Arc::default(), stored: Arc::default() };
        if let Some(folder) = node.folder_in_use(node.disk)? {
            *machine.stored.lock().await = Some((machine.load(node, &folder).await?, folder));
        }
        Ok(machine)
    }

    async fn load(&self, node: &Arc<Node>, folder: &str) -> Result<Meta, warren_store::Error> {
        let (host, folder) = (Arc::clone(node), folder.to_owned());
        let header = offload(move || restore(&host, &folder)).await?;
        publish(node, &header);
        *self.header.lock() = header;
        Ok(self.meta())
    }

    fn node(&self) -> io::Result<Arc<Node>> {
        self.node.upgrade().ok_or_else(|| io::Error::other("the node has stopped"))
    }

    pub(crate) fn meta(&self) -> Meta {
        self.header.lock().meta.clone()
    }

    pub(crate) async fn apply(&self, entries: Vec<Entry>) -> io::Result<Vec<bool>> {
        let (node, header) = (self.node()?, Arc::clone(&self.header));
        offload(move || {
            let header = &mut *header.lock();
            let counted = entries.into_iter().map(|entry| apply(&node, header, entry)).collect();
            publish(&node, header);
            Ok(counted)
        })
        .await
    }

    pub(crate) async fn start_snapshot(&self) -> Building {
        let (machine, header) = (self.clone(), self.header.lock().clone());
        let captured = match self.node() {
            Ok(node) => offload(move || Ok::<_, io::Error>((node.broker.snapshot(), node))).await,
            Err(error) => Err(error),
        };
        Box::new(move || {
            Box::pin(async move {
                let ((items, node), meta) = (captured?, header.meta.clone());
                let files = Arc::clone(&node.folder);
                let folder = offload(move || write(&files, &header, items))
                    .await
                    .map_err(io::Error::other)?;
                machine.keep(&node, meta.clone(), folder).await.map(|()| meta)
            })
        })
    }

    /// Deletes the older of this snapshot and the last.
    async fn keep(&self, node: &Node, meta: Meta, folder: String) -> io::Result<()> {
        let mut stored = self.stored.lock().await;
        let obsolete = if stored.as_ref().is_some_and(|it| it.0.last_log_id > meta.last_log_id) {
            Some(folder)
        } else {
            node.logs.put(&folder_note(node.disk), &folder).await?;
            stored.replace((meta, folder)).map(|old| old.1)
        };
        let files = Arc::clone(&node.folder);
        offload(move || obsolete.iter().try_for_each(|it| files.remove(it)))
            .await
            .map_err(io::Error::other)
    }

    /// The node first leaves the cluster, if it has not been put out long ago.
    pub(crate) async fn install(
        &self,
        meta: &Meta,
        folder: String,
        _: Option<Box<Replica>>,
    ) -> io::Result<()> {
        let node = self.node()?;
        node.is_replacing.store(true, SeqCst);
        node.announce();
        let unused = node.in_use.write().await;
        self.load(&node, &folder).await.map_err(io::Error::other)?;
        node.is_replacing.store(false, SeqCst);
        drop(unused);
        node.announce();
        self.keep(&node, meta.clone(), folder).await
    }

    pub(crate) async fn export(&self) -> io::Result<Option<(Meta, Export)>> {
        let (node, stored) = (self.node()?, self.stored.lock().await);
        let (Some((meta, folder)), files) = (stored.clone(), Arc::clone(&node.folder)) else {
            return Ok(None);
        };
        let export = move || {
            files.read_items(&folder, |_| Some(())).and_then(|()| files.export_items(&folder))
        };
        Ok(Some((meta, offload(export).await.map_err(io::Error::other)?)))
    }
}

fn apply(
    node: &Node,
    Header { meta, roster, applied }: &mut Header,
    Entry { log_id, payload }: Entry,
) -> bool {
    meta.last_log_id = Some(log_id);
    match payload {
        EntryPayload::Normal(Proposal::Motions { from, serial, motions, .. }) => {
            let is_next =
                |it: &&mut crate::roster::Member| it.home == Some(from) && it.serial + 1 == serial;
            let Some(member) = roster.members.values_mut().find(is_next) else { return false };
            member.serial = serial;
            node.applying.store(log_id.index, SeqCst);
            let disk = member.disk;
            let leads = |group: &usize| roster.plan.seats[*group].first().map(|it| it.disk) == disk;
            let near = Vec::from_iter((0..roster.plan.seats.len()).filter(leads));
            let decide =
                |it: &Motion| node.broker.decide(Mover { home: from, near: &near }, it.clone());
            let decisions = motions.iter().map(decide).collect();
            if node.bulletin.borrow().home == Some(from) {
                *node.decisions.lock() = Some((serial, decisions));
            }
        }
        EntryPayload::Normal(Proposal::Roster(change)) => {
            roster.apply(change).into_iter().for_each(|home| node.broker.expel(home));
        }
        EntryPayload::Membership(membership) => {
            meta.last_membership = StoredMembershipOf::<Types>::new(Some(log_id), membership);
            return true;
        }
        EntryPayload::Blank | EntryPayload::Normal(_) => return false,
    }
    *applied = log_id.index;
    true
}

fn publish(node: &Node, header: &Header) {
    // Serials change with each sitting, and nobody else needs them.
    let mut roster = header.roster.clone();
    roster.members.values_mut().for_each(|member| member.serial = 0);
    if **node.roster.borrow() != roster {
        let (roster, mut newest) = (Arc::new(roster), node.newest_roster.lock());
        if header.applied >= newest.0 {
            *newest = (header.applied, Arc::clone(&roster));
        }
        drop(newest);
        node.roster.send_replace(roster);
        node.announce();
    }
    node.applying.store(header.applied, SeqCst);
    node.applied.send_if_modified(|it| std::mem::replace(it, header.applied) != header.applied);
}
