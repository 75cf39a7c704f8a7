//! From a message to the queues that it belongs in.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Exchange, Topology};
use crate::error::Resource;
use crate::queue::Queue;
use crate::{ClientId, DEFAULT_EXCHANGE, Destination, Error, Marks, Message, Name, Separator};

pub(crate) struct Target<'a> {
    pub(crate) queue: &'a Arc<Queue>,
    pub(crate) marks: Marks,
}

impl Topology {
    /// Fills `targets` with the queues that the message reaches, each once. Returns the work
    /// that it took to find them, in steps that cost about as much as one delivery.
    #[inline]
    pub(crate) fn route<'a>(
        &'a self,
        message: &Message,
        publisher: ClientId,
        targets: &mut Vec<Target<'a>>,
    ) -> Result<usize, Error> {
        targets.clear();
        if message.exchange == DEFAULT_EXCHANGE {
            if let Some(queue) = self.queues.get(&*message.subject.written_with(Separator::Dot)) {
                targets.push(Target { queue, marks: Marks::default() });
            }
            return Ok(1);
        }
        let first = self.exchange(&message.exchange)?;
        if first.spec.internal {
            return Err(Error::InternalExchange(Resource::exchange(&first.spec.name, &self.vhost)));
        }

        let mut onward = vec![];
        let mut steps = first.route(message, publisher, targets, &mut onward);
        if !onward.is_empty() {
            let mut visited = HashSet::from_iter([&first.spec.name]);
            while let Some(name) = onward.pop() {
                if visited.insert(name) {
                    steps += self.exchange(name)?.route(message, publisher, targets, &mut onward);
                }
            }
        }

        steps += targets.len();
        targets.sort_unstable_by_key(|target| target.queue.spec.id);
        targets.dedup_by(|repeat, kept| {
            let is_same = Arc::ptr_eq(repeat.queue, kept.queue);
            if is_same {
                kept.marks.merge(&repeat.marks);
            }
            is_same
        });
        Ok(steps)
    }
}

impl Exchange {
    /// Adds the queues that match to `targets`, and the exchanges to `onward`.
    fn route<'a>(
        &'a self,
        message: &Message,
        publisher: ClientId,
        targets: &mut Vec<Target<'a>>,
        onward: &mut Vec<&'a Name>,
    ) -> usize {
        self.index.find(message, |route| match &route.queue {
            Some(queue) if route.options.no_local && queue.spec.owner == Some(publisher) => {}
            Some(queue) => targets.push(Target { queue, marks: route.options.marks.clone() }),
            None => {
                let (Destination::Exchange(name) | Destination::Queue(name)) =
                    &route.binding.destination;
                onward.push(name);
            }
        })
    }
}
