//! Reading a queue's messages without taking them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use futures_channel::oneshot;

use super::{Inspector, PAGE_BYTES_MAX};
use crate::queue::{Entry, Lent, Queue};
use crate::storage::{Load, Loaded, Sequence};
use crate::{Error, Message, Stamp};

/// The log's reader also serves consumers, who get their turn between two loads.
const LOAD_BYTES_MAX: usize = 1 << 20;

/// A message as its next delivery would have it.
pub struct Browsed {
    pub message: Arc<Message>,
    pub redelivered: bool,
    pub stamp: Option<Stamp>,
    /// How many are behind it.
    pub remaining: u64,
}

impl Inspector {
    /// In the order in which they will be delivered, without those that await an ack.
    pub async fn browse(&self, queue: &str, range: Range<u64>) -> Result<Vec<Browsed>, Error> {
        let queue = self.readable_queue(queue)?;
        let page = queue.page(range.clone());
        let entries = self.fill(&queue, &page.entries, PAGE_BYTES_MAX).await?;
        let browsed = |(offset, entry): (u64, Option<Entry>)| {
            let Entry { message, place } = entry?;
            let (stamp, remaining) = (queue.stamp(&place), page.total - offset - 1);
            Some(Browsed { message, redelivered: place.redelivered, stamp, remaining })
        };
        Ok(range.zip(entries).filter_map(browsed).collect())
    }

    pub(super) fn readable_queue(&self, name: &str) -> Result<Arc<Queue>, Error> {
        let topology = self.vhost.topology.read();
        self.check_peek(name, &topology)?;
        let queue = topology.queue(name)?;
        self.courier_for(queue).map(|_| Arc::clone(queue))
    }

    /// Gives the first entries their messages, up to the one that reaches `bytes_max`. `None` stands
    /// for one that has left the log meanwhile, or is damaged.
    pub(super) async fn fill(
        &self,
        queue: &Queue,
        entries: &[Lent],
        bytes_max: usize,
    ) -> Result<Vec<Option<Entry>>, Error> {
        let (mut filled, mut bytes, mut loaded) = (vec![], 0, VecDeque::new());
        for (index, Lent { message, place }) in entries.iter().enumerate() {
            if bytes >= bytes_max {
                break;
            }
            if message.is_none() && loaded.is_empty() {
                loaded = Self::load(queue, ascending_stubs(&entries[index..])).await?.into();
            }
            let message = message.clone().or_else(|| Some(loaded.pop_front()?.1.ok()?.0));
            bytes += message.as_ref().map_or(0, |it| it.footprint());
            filled.push(message.map(|message| Entry { message, place: place.clone() }));
        }
        Ok(filled)
    }

    /// A store that ends, as a group's does with its leader, drops what it was to load.
    async fn load(queue: &Queue, sequences: Vec<Sequence>) -> Result<Vec<Loaded>, Error> {
        let (sender, receiver) = oneshot::channel();
        let loaded = Box::new(move |it| drop(sender.send(it)));
        let load = Load { queue: queue.spec.id, sequences, bytes_max: LOAD_BYTES_MAX, loaded };
        queue.store().ok_or(Error::Unavailable)?.load(load);
        receiver.await.map_err(|_| Error::Unavailable)
    }
}

/// The stubs at the start, as far as the log has them in the same order.
fn ascending_stubs(entries: &[Lent]) -> Vec<Sequence> {
    let mut last = 0;
    let stubs = entries.iter().filter_map(Lent::missing);
    stubs.take_while(|&sequence| std::mem::replace(&mut last, sequence) < sequence).collect()
}
