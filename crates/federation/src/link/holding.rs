//! What a link makes for itself, and clearing that away when the link is deleted or changed.

use std::time::Duration;

use tokio::time::timeout;
use warren_core::{Binding, Command, Filter, Name, Pattern};
use warren_transport::Complaint;

use super::Side;
use crate::end::{Dialler, Session, length_in};
use crate::plan::{Job, Plan, Work};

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

/// The part of a holding that no link wants any more.
#[derive(Default)]
pub(crate) struct Leavings {
    queue: Option<Name>,
    feeds: Vec<Feed>,
    subscriptions: Vec<Pattern>,
    /// If its link has only changed, no message is deleted.
    is_deleted: bool,
}

impl Leavings {
    /// `heirs` are all the links that should run now.
    pub(crate) fn of<'a>(old: &Plan, heirs: impl Iterator<Item = &'a Plan>) -> Self {
        let Some((work, holding)) = old.work.as_ref().ok().and_then(|it| Some((it, it.holding()?)))
        else {
            return Self::default();
        };
        let Holding { queue, feeds, subscriptions } = holding;
        let mut left = Self { queue: Some(queue.clone()), feeds, subscriptions, is_deleted: true };
        for heir in heirs.filter(|heir| heir.id.kind == old.id.kind) {
            let is_successor = heir.id == old.id;
            left.is_deleted &= !is_successor;
            match &heir.work {
                // It may be mended.
                Err(_) if is_successor => return Self::default(),
                Ok(next) if is_successor || have_same_source(work, next) => match next.holding() {
                    Some(kept) if kept.queue == queue => {
                        left.queue = None;
                        left.feeds.retain(|it| !kept.feeds.contains(it));
                        left.subscriptions.retain(|it| !kept.subscriptions.contains(it));
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        left
    }

    /// It tries once, since an end that is out of reach may be gone for good.
    pub(crate) async fn clear(self, dialler: Dialler<'_>) {
        let (at_source, at_destination) = tokio::join!(
            timeout(CLEAR_TIME_MAX, self.clear_source(dialler)),
            timeout(CLEAR_TIME_MAX, self.clear_destination(dialler)),
        );
        for result in [at_source, at_destination] {
            if let Err(reason) = result.unwrap_or_else(|late| Err(Complaint::of(late))) {
                let (id, queue, reason) = (dialler.id, &self.queue, reason.to_string());
                tracing::warn!(vhost = ?id.vhost, link = ?id.name, ?queue, ?reason, "a link has left its queue or session behind");
            }
        }
    }

    async fn clear_source(&self, dialler: Dialler<'_>) -> Result<(), Complaint> {
        if self.queue.is_none() && self.feeds.is_empty() {
            return Ok(());
        }
        let mut end =
            dialler.open(Side::Source, Session::AsDefined).await.map_err(Complaint::Other)?;
        for feed in &self.feeds {
            end.find(match feed {
                Feed::Binding(binding) => Command::Unbind(Box::new(binding.clone())),
                Feed::Exchange(name) => {
                    Command::DeleteExchange { name: name.clone(), if_unused: false }
                }
            })
            .await?;
        }
        if let Some(name) = self.queue.clone() {
            // RabbitMQ's quorum queues know no `if_empty`.
            if !self.is_deleted
                && end.find(Command::InspectQueue(name.clone())).await?.map(length_in) > Some(0)
            {
                return Err(Complaint::of("it still has messages"));
            }
            end.find(Command::DeleteQueue { name, if_unused: false, if_empty: false }).await?;
        }
        end.leave().await;
        Ok(())
    }

    async fn clear_destination(&self, dialler: Dialler<'_>) -> Result<(), Complaint> {
        let has_session =
            matches!(&dialler.work.route.job, Job::Bridge(bridge) if !bridge.is_clean);
        if !has_session || (!self.is_deleted && self.subscriptions.is_empty()) {
            return Ok(());
        }
        let session = if self.is_deleted { Session::Ended } else { Session::AsDefined };
        let mut end = dialler.open(Side::Destination, session).await.map_err(Complaint::Other)?;
        for pattern in self.subscriptions.iter().filter(|_| !self.is_deleted).cloned() {
            end.ask(Command::Unsubscribe(vec![Filter { pattern, shared_queue: None }])).await?;
        }
        end.leave().await;
        Ok(())
    }
}

fn have_same_source(one: &Work, other: &Work) -> bool {
    let [ours, theirs] = [one, other].map(|work| &work.route.addresses[Side::Source as usize]);
    ours.iter().any(|address| theirs.iter().any(|it| it.is_same_place(address)))
}
