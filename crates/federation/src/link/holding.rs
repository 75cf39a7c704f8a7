//! What a link makes for itself, and clearing that away when the link is deleted or changed.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use warren_core::{
    Author, Binding, Broker, Command, DeclareQueue, Filter, NAME_BYTES_MAX, Name, PURPOSE_ARGUMENT,
    Pattern, QueueName, Table,
};
use warren_transport::Complaint;
use xxhash_rust::xxh3::xxh3_64;

use super::Side;
use crate::end::{Dialler, End, Session, length_in};
use crate::plan::{LinkId, Plan};
use crate::work::{Job, Work};

const CLEAR_TIME_MAX: Duration = Duration::from_secs(10);

/// A queue at the source, and what fills it.
pub(crate) struct Holding {
    pub(crate) queue: Name,
    pub(crate) feeds: Vec<Feed>,
    /// At a bridge's destination.
    pub(crate) subscriptions: Vec<Pattern>,
}

#[derive(PartialEq)]
pub(crate) enum Feed {
    Binding(Binding),
    Exchange(Name),
}

/// What feeds a link's queue or session, and is no longer wanted.
#[derive(Default)]
pub(crate) struct Leavings {
    feeds: Vec<Feed>,
    subscriptions: Vec<Pattern>,
}

/// What is to be cleared away after a link has ended.
pub(crate) struct Estate {
    work: Arc<Work>,
    leavings: Leavings,
    queue: Option<Name>,
    ends_session: bool,
    /// If its link has only changed, no queue that has messages is deleted.
    is_deleted: bool,
}

impl Leavings {
    /// It does not wait for a bridge's other broker, whose answers may be behind a long backlog.
    pub(super) async fn detach(&mut self, side: Side, end: &mut End) -> Result<(), Complaint> {
        if side == Side::Destination {
            for pattern in self.subscriptions.iter().cloned() {
                end.send(Command::Unsubscribe(vec![Filter { pattern, shared_queue: None }]));
            }
            return Ok(());
        }
        while let Some(feed) = self.feeds.pop() {
            end.find(match feed {
                Feed::Binding(binding) => Command::Unbind(Box::new(binding)),
                Feed::Exchange(name) => Command::DeleteExchange { name, if_unused: false },
            })
            .await?;
        }
        Ok(())
    }
}

impl Estate {
    /// `heirs` are all the links that should run now. The leavings are for the one with this id.
    pub(crate) fn divide<'a>(
        (id, work): (&LinkId, Arc<Work>),
        heirs: impl Iterator<Item = &'a Plan>,
    ) -> Option<(Self, Leavings)> {
        let Holding { queue, mut feeds, mut subscriptions } = work.holding()?;
        let (mut is_deleted, mut is_queue_kept, mut inherited) = (true, false, Leavings::default());
        let mut ends_session = lasting_session(&work).is_some();
        for heir in heirs.filter(|heir| heir.id.kind == id.kind) {
            let is_successor = heir.id == *id;
            is_deleted &= !is_successor;
            let Ok(next) = &heir.work else { continue };
            let kept = (is_successor || have_same_source(&work, next)).then(|| next.holding());
            let Some(kept) = kept.flatten().filter(|it| it.queue == queue) else { continue };
            is_queue_kept = true;
            feeds.retain(|it| !kept.feeds.contains(it));
            subscriptions.retain(|it| !kept.subscriptions.contains(it));
            if is_successor {
                ends_session &= lasting_session(next) != lasting_session(&work);
                let (feeds, subscriptions) = (mem::take(&mut feeds), mem::take(&mut subscriptions));
                inherited = Leavings { feeds, subscriptions };
            }
        }
        let (leavings, queue) =
            (Leavings { feeds, subscriptions }, (!is_queue_kept).then_some(queue));
        Some((Self { work, leavings, queue, ends_session, is_deleted }, inherited))
    }

    /// It tries once, since an end that is out of reach may be gone for good.
    pub(crate) async fn clear(mut self, broker: &Arc<Broker>, own_ports: &[u16], id: &LinkId) {
        // Its author may be gone too, and all that it touches has this link's name.
        let dialler = Dialler { broker, own_ports, id, work: &self.work, author: &Author::Broker };
        let clear_source = async {
            if self.queue.is_some() || !self.leavings.feeds.is_empty() {
                let opening = dialler.open(Side::Source, Session::AsDefined);
                let mut end = opening.await.map_err(Complaint::Other)?;
                self.leavings.detach(Side::Source, &mut end).await?;
                if let Some(name) = &self.queue {
                    delete_queue(name.clone(), !self.is_deleted, &mut end).await?;
                }
                end.leave().await;
            }
            Ok(())
        };
        let clear_destination = async {
            if self.ends_session {
                let opening = dialler.open(Side::Destination, Session::Ended);
                opening.await.map_err(Complaint::Other)?.leave().await;
            }
            Ok(())
        };
        let (at_source, at_destination) = tokio::join!(
            timeout(CLEAR_TIME_MAX, clear_source),
            timeout(CLEAR_TIME_MAX, clear_destination),
        );
        for result in [at_source, at_destination] {
            if let Err(reason) = result.unwrap_or_else(|late| Err(Complaint::of(late))) {
                let (queue, reason) = (&self.queue, reason.to_string());
                tracing::warn!(vhost = ?id.vhost, link = ?id.name, ?queue, ?reason, "a link has left its queue or session behind");
            }
        }
    }
}

async fn delete_queue(name: Name, if_empty: bool, end: &mut End) -> Result<(), Complaint> {
    // RabbitMQ's quorum queues do not take the condition.
    if if_empty && end.find(Command::InspectQueue(name.clone())).await?.map(length_in) > Some(0) {
        return Err(Complaint::of("it still has messages"));
    }
    end.find(Command::DeleteQueue { name, if_unused: false, if_empty: false }).await.map(drop)
}

/// Its client id.
fn lasting_session(work: &Work) -> Option<&str> {
    match &work.route.job {
        Job::Bridge(bridge) if !bridge.is_clean => Some(&bridge.client_id),
        _ => None,
    }
}

fn have_same_source(one: &Work, other: &Work) -> bool {
    let [ours, theirs] = [one, other].map(|work| &work.route.addresses[Side::Source as usize]);
    ours.iter().any(|address| theirs.iter().any(|it| it.is_same_place(address)))
}

pub(crate) fn durable_queue(name: &Name, arguments: &Table) -> DeclareQueue {
    let (name, arguments) = (QueueName::Chosen(name.clone()), arguments.clone());
    DeclareQueue { name, durable: true, exclusive: false, auto_delete: false, arguments }
}

/// The arguments of what a link makes for itself.
pub(crate) fn for_purpose(purpose: &str, mut arguments: Table) -> Table {
    arguments.set(PURPOSE_ARGUMENT, purpose);
    arguments
}

/// A long one is cut and stays unique. There is room for two more bytes.
pub(crate) fn own_queue_name(name: &str) -> Name {
    const KEPT_BYTES: usize = NAME_BYTES_MAX - 32;
    match name.len() + 2 > NAME_BYTES_MAX {
        true => format!(
            "{} {:016x}",
            &name[..name.floor_char_boundary(KEPT_BYTES)],
            xxh3_64(name.as_bytes())
        )
        .into(),
        false => name.into(),
    }
}
