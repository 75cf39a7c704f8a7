//! How a node with a new data folder comes into a cluster: it is taken into one that counts it as a
//! member, or it founds one once a majority of its members back it to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use warren_core::cluster::{GROUPS, Item};
use warren_core::storage::Recovered;
use warren_store::NodeFolder;

use crate::definitions::{self, Header};
use crate::gossip::{Candidacy, INTERVAL, Peer};
use crate::host::{SEATS_NOTE, Seats, folder_note, label};
use crate::node::{Node, offload, random};
use crate::raft::{Logs, first_meta};
use crate::roster::Roster;
use crate::start::{IDENTITY_NOTE, Identity, StartError};

/// How long a majority waits for the other members, of which one may have data to bring.
const GATHERING_TIME: Duration = Duration::from_secs(5);
/// How long a node without peers waits for a call from a cluster that it has been in.
const LISTENING_TIME: Duration = Duration::from_secs(1);
/// How long a node stands by a choice that has come to nothing.
const BACKING_TIME: Duration = Duration::from_secs(10);

/// With `may_found` false, it only waits to be taken in. Returns the cluster's id.
pub(crate) async fn find_cluster(
    node: &Arc<Node>,
    legacy: Option<Recovered>,
    may_found: bool,
) -> Result<u64, StartError> {
    let (name, mut changed) = (&node.settings.name, node.changed.subscribe());
    let members = BTreeSet::from_iter(node.settings.peers.keys().chain([name]).cloned());
    let own = Candidacy { members: members.clone(), has_data: legacy.is_some(), backs: None };
    node.edit_bulletin(|bulletin| bulletin.candidacy = Some(own).filter(|_| may_found));
    let (mut gathering, mut backing) = (Instant::now(), None::<(String, Instant)>);
    tracing::info!(?members, "waiting for the other nodes");
    if members.len() == 1 && legacy.is_none() {
        sleep(LISTENING_TIME).await;
    }
    loop {
        let peers = node.peers.all.lock().clone();
        let formed = |peer: &&Peer| peer.is_reached && peer.bulletin.cluster.is_some();
        let has_called = |peer: &Peer| peer.heard.is_some() && peer.bulletin.cluster.is_some();
        let is_formed = peers.values().any(|peer| formed(&peer) || has_called(peer));
        let ours = peers.values().filter(formed).find(|peer| peer.counts_us_in);
        if let Some(cluster) = ours.and_then(|peer| peer.bulletin.cluster) {
            if legacy.is_some() {
                return Err(StartError::HasData);
            }
            return commit(node, cluster, vec![]).await;
        }
        let fellows =
            node.bulletins().into_iter().filter_map(|(name, it)| Some((name, it.candidacy?)));
        let fellows =
            BTreeMap::from_iter(fellows.filter(|(_, it)| it.members == members && !is_formed));
        let with_data = Vec::from_iter(fellows.iter().filter(|it| it.1.has_data).map(|it| it.0));
        if with_data.len() > 1 && legacy.is_some() {
            return Err(StartError::SeveralHaveData(with_data.into_iter().cloned().collect()));
        }
        if 2 * fellows.len() <= members.len() {
            gathering = Instant::now();
        }
        backing.take_if(|(_, since)| since.elapsed() > BACKING_TIME);
        if backing.is_none()
            && (fellows.len() == members.len() || gathering.elapsed() > GATHERING_TIME)
        {
            let backed = fellows
                .values()
                .filter_map(|it| it.backs.as_ref())
                .filter(|it| fellows.contains_key(*it))
                .min();
            let choice = with_data.first().copied().or(backed).or(fellows.keys().next());
            backing = choice.map(|choice| (choice.clone(), Instant::now()));
        }
        let backs = backing.as_ref().map(|(choice, _)| choice.clone());
        node.edit_bulletin(|bulletin| {
            bulletin.candidacy.iter_mut().for_each(|it| it.backs.clone_from(&backs))
        });
        if 2 * fellows.values().filter(|it| it.backs.as_ref() == Some(name)).count() > members.len()
        {
            return found(node, legacy).await;
        }
        timeout(INTERVAL, changed.changed()).await.ok();
    }
}

/// A single broker's log becomes the first group's, at the next start if not at this one.
async fn found(node: &Arc<Node>, legacy: Option<Recovered>) -> Result<u64, StartError> {
    let settings = &node.settings;
    let addresses = settings
        .peers
        .clone()
        .into_iter()
        .chain([(settings.name.clone(), settings.address.clone())]);
    let roster = Roster::founded_by(&settings.name, node.disk, addresses.collect());
    let seats =
        BTreeMap::from_iter((0..GROUPS).map(|group| (roster.plan.seats[group][0].id, group)));
    let folders = Vec::from_iter(
        seats.iter().map(|(&id, &it)| (id, NodeFolder::folder_of(&label(Some(it)), random()))),
    );
    let mut notes =
        Vec::from_iter(folders.iter().map(|(id, folder)| Logs::note(&folder_note(*id), folder)));
    notes.push(Logs::note(
        SEATS_NOTE,
        &Seats { groups: seats, last: roster.plan.last_seat, is_founder: true },
    ));

    let (has_data, files) = (legacy.is_some(), Arc::clone(&node.folder));
    let header = Header { meta: first_meta(node.disk, &settings.name), roster, applied: 0 };
    let items = Item::of_founder(legacy, node.now())?;
    let folder = offload(move || {
        folders
            .iter()
            .skip(has_data.into())
            .try_for_each(|(_, it)| files.replica(it, true).map(drop))?;
        definitions::write(&files, &header, items)
    })
    .await?;
    notes.push(Logs::note(&folder_note(node.disk), &folder));
    tracing::info!(has_data, "founding the cluster");
    commit(node, random(), notes).await
}

async fn commit(
    node: &Node,
    cluster: u64,
    mut notes: Vec<warren_store::LogEdit>,
) -> Result<u64, StartError> {
    notes.push(Logs::note(
        IDENTITY_NOTE,
        &Identity { name: node.settings.name.clone(), disk: node.disk, cluster },
    ));
    node.logs.write(notes).await?;
    let files = Arc::clone(&node.folder);
    offload(move || files.commit()).await?;
    Ok(cluster)
}
